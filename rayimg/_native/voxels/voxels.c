/* Fills a volume of (D, H, W, C) from another. The caller has checked every index. */
#include "../common.h"

typedef ptrdiff_t Index;
enum { Z, Y, X, CHANNEL };

typedef struct {
    void *buf;
    Index shape[4], strides[4];
} Volume;

/* Nearest neighbour. Where the source's fastest axis is not x, tiles keep both sides in the cache: few
 * columns, since strides that are powers of two all fall in one cache set. */
enum { TILE_COLUMNS = 8, TILE_ROWS = 64 };

#define PICK(T)                                                                                           \
    static void pick_##T(const Volume *source, const Volume *out, const Index *const index[3],            \
                         const Index *restrict offset, void *scratch) {                                   \
        const Index *stride = source->strides, channels = out->shape[CHANNEL];                            \
        const Index length = out->shape[X] * channels, step[2] = {out->shape[Y] * length, length};        \
        T *restrict keep = scratch;                                                                       \
        int is_run = 1;                                                                                   \
        for (Index i = 0; i < length; i++) {                                                              \
            keep[i] = index[X][i / channels] < 0 ? 0 : (T)-1;                                             \
            is_run &= keep[i] && offset[i] == offset[0] + i * (Index)sizeof(T);                           \
        }                                                                                                 \
        int fastest = X;                                                                                  \
        for (int axis = Z; axis < X; axis++)                                                              \
            if (source->shape[axis] > 1 && llabs(stride[axis]) < llabs(stride[fastest])) fastest = axis;  \
        const int inner = fastest == Z ? Z : Y, outer = inner == Z ? Y : Z;                               \
        const Index columns = fastest == X || is_run ? length : TILE_COLUMNS, rows = out->shape[inner];   \
        for (Index o = 0; o < out->shape[outer]; o++) {                                                   \
            T *plane = (T *)out->buf + o * step[outer];                                                   \
            if (o && index[outer][o] == index[outer][o - 1]) {                                            \
                for (Index r = 0; r < rows; r++)                                                          \
                    memcpy(plane + r * step[inner], plane + r * step[inner] - step[outer],                \
                           length * sizeof(T));                                                           \
                continue;                                                                                 \
            }                                                                                             \
            for (Index top = 0; top < rows; top += TILE_ROWS)                                             \
                for (Index left = 0; left < length; left += columns) {                                    \
                    const Index count = LESSER(columns, length - left);                                   \
                    for (Index r = top; r < LESSER(top + TILE_ROWS, rows); r++) {                         \
                        T *restrict to = plane + r * step[inner] + left;                                  \
                        if (index[outer][o] < 0 || index[inner][r] < 0) {                                 \
                            memset(to, 0, count * sizeof(T));                                             \
                            continue;                                                                     \
                        }                                                                                 \
                        const char *from = (const char *)source->buf + index[outer][o] * stride[outer] +  \
                                           index[inner][r] * stride[inner];                               \
                        if (is_run) memcpy(to, from + offset[0], count * sizeof(T));                      \
                        else for (Index i = 0; i < count; i++) {                                          \
                            T value;                                                                      \
                            memcpy(&value, from + offset[left + i], sizeof(T)); /* it may be unaligned */ \
                            to[i] = value & keep[left + i];                                               \
                        }                                                                                 \
                    }                                                                                     \
                }                                                                                         \
        }                                                                                                 \
    }
PICK(uint8_t)
PICK(uint16_t) PICK(uint32_t) PICK(uint64_t)

    /* An index of -1 gives 0. Samples have 1, 2, 4 or 8 bytes. False if memory ran out. */
    EXPORT bool rayimg_pick_voxels(const Volume *source, const Volume *out, Index size,
                                   const Index *const index[3]) {
    const Index channels = out->shape[CHANNEL], length = out->shape[X] * channels;
    uint64_t *scratch = calloc(length, sizeof(uint64_t) + sizeof(Index));
    if (!scratch) return false;
    Index *offset = (Index *)(scratch + length);
    for (Index i = 0; i < length; i++)
        offset[i] =
            GREATER(index[X][i / channels], 0) * source->strides[X] + i % channels * source->strides[CHANNEL];
    (size == 1 ? pick_uint8_t : size == 2 ? pick_uint16_t : size == 4 ? pick_uint32_t : pick_uint64_t)(
        source, out, index, offset, scratch);
    free(scratch);
    return true;
}

/* Linear interpolation. Each source slice is blended along y and x once, and the last two are kept. */
typedef struct { const Index *below, *above; const double *weight; Index count; } Blend;
typedef struct { Blend z, y, x; int has_nodata; double nodata, half; } Job;

#define LINEAR(a, b, w) ((a) + ((b) - (a)) * (w))
#define GUARDED(a, b, w)                                                                                  \
    ((((a) == nodata) | ((b) == nodata) | (LINEAR(a, b, w) != LINEAR(a, b, w))) ? ((w) < half ? (a) : (b)) \
                                                                                : LINEAR(a, b, w))
/* Sets `to[i]` for each i below `count`, with a loop of its own for the usual case. */
#define MIX(F, to, count, first, second, weight, STORE)                                                   \
    if (job->has_nodata)                                                                                  \
        for (Index i = 0; i < count; i++) { F a = first, b = second; to[i] = STORE(GUARDED(a, b, weight)); } \
    else                                                                                                  \
        for (Index i = 0; i < count; i++) { F a = first, b = second; to[i] = STORE(LINEAR(a, b, weight)); }

/* Adding 1.5 × 2^23, or 2^52, rounds to even as rint does, but compilers can vectorise it. */
#define AS_IS(value) (value)
#define ROUND_FLOAT(value) (int32_t)((float)((value) + 12582912.0f) - 12582912.0f)
#define ROUND_DOUBLE(value) ((double)((value) + 6755399441055744.0) - 6755399441055744.0)

#define BLEND(T, F, STORE)                                                                                \
    static void slice_##T(const Volume *source, Index z, const Job *job, const F *restrict across,        \
                          int blends_x, F *restrict row, F *restrict to) {                                \
        const Index length = source->shape[X] * source->shape[CHANNEL], count = job->x.count;             \
        const Index *restrict left = job->x.below, *restrict right = job->x.above;                        \
        const char *slice = (const char *)source->buf + z * source->strides[Z];                           \
        const F nodata = job->nodata, half = job->half;                                                   \
        for (Index y = 0; y < job->y.count; y++, to += count) {                                           \
            const T *restrict upper = (const T *)(slice + job->y.below[y] * source->strides[Y]);          \
            const T *restrict lower = (const T *)(slice + job->y.above[y] * source->strides[Y]);          \
            const F weight = job->y.weight[y];                                                            \
            if (!weight) for (Index i = 0; i < length; i++) row[i] = upper[i];                            \
            else MIX(F, row, length, upper[i], lower[i], weight, AS_IS)                                   \
            if (!blends_x) for (Index i = 0; i < count; i++) to[i] = row[left[i]];                        \
            else MIX(F, to, count, row[left[i]], row[right[i]], across[i], AS_IS)                         \
        }                                                                                                 \
    }                                                                                                     \
    static int blend_##T(const Volume *source, void *out, const Job *job) {                               \
        const Index area = job->y.count * job->x.count;                                                   \
        F *slices = malloc((2 * area + job->x.count + source->shape[X] * source->shape[CHANNEL]) * sizeof(F)); \
        if (!slices) return 0;                                                                            \
        F *across = slices + 2 * area, *row = across + job->x.count;                                      \
        const F nodata = job->nodata, half = job->half;                                                   \
        int blends_x = 0;                                                                                 \
        for (Index i = 0; i < job->x.count; i++) blends_x |= (across[i] = job->x.weight[i]) != 0;         \
        Index held[2] = {-1, -1};                                                                         \
        for (Index z = 0; z < job->z.count; z++) {                                                        \
            const Index below = job->z.below[z], above = job->z.above[z];                                 \
            const F weight = job->z.weight[z];                                                            \
            const int slot = held[1] == below;                                                            \
            if (held[slot] != below)                                                                      \
                slice_##T(source, held[slot] = below, job, across, blends_x, row, slices + slot * area);  \
            if (weight && held[!slot] != above)                                                           \
                slice_##T(source, held[!slot] = above, job, across, blends_x, row, slices + !slot * area); \
            const F *restrict first = slices + slot * area, *restrict second = slices + !slot * area;     \
            T *restrict to = (T *)out + z * area;                                                         \
            if (!weight) for (Index i = 0; i < area; i++) to[i] = STORE(first[i]);                        \
            else MIX(F, to, area, first[i], second[i], weight, STORE)                                     \
        }                                                                                                 \
        free(slices);                                                                                     \
        return 1;                                                                                         \
    }
BLEND(int8_t, float, ROUND_FLOAT) BLEND(uint8_t, float, ROUND_FLOAT)
BLEND(int16_t, float, ROUND_FLOAT) BLEND(uint16_t, float, ROUND_FLOAT)
BLEND(int32_t, double, ROUND_DOUBLE) BLEND(uint32_t, double, ROUND_DOUBLE)
BLEND(float, float, AS_IS) BLEND(double, double, AS_IS)

/* `type` is NumPy's letter. Along x, the job counts samples. False if memory ran out. */
EXPORT bool rayimg_blend_voxels(const Volume *source, void *out, int type, const Job *job) {
    switch (type) {
    case 'b': return blend_int8_t(source, out, job);
    case 'B': return blend_uint8_t(source, out, job);
    case 'h': return blend_int16_t(source, out, job);
    case 'H': return blend_uint16_t(source, out, job);
    case 'i': return blend_int32_t(source, out, job);
    case 'I': return blend_uint32_t(source, out, job);
    case 'f': return blend_float(source, out, job);
    default: return blend_double(source, out, job);
    }
}
