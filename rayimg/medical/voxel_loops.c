/* The inner loops of interpolate.py, on volumes of (D, H, W, C). Every index is checked before any is used. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef Py_ssize_t Index;
enum { Z, Y, X, CHANNEL };

static int holds_indices(const Py_buffer *table, Index count, Index lowest, Index stop) {
    const Index *index = table->buf;
    if (table->len != count * (Index)sizeof(Index)) return 0;
    for (Index i = 0; i < count; i++)
        if (index[i] < lowest || index[i] >= stop) return 0;
    return 1;
}

/* On failure the buffers stay fit to release. */
static int open_volumes(PyObject *from, PyObject *to, Py_buffer *source, Py_buffer *out) {
    if (PyObject_GetBuffer(from, source, PyBUF_STRIDES) < 0) return 0;
    if (PyObject_GetBuffer(to, out, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE) < 0) return 0;
    return source->ndim == 4 && out->ndim == 4 && source->len && out->len &&
           source->itemsize == out->itemsize && source->shape[CHANNEL] == out->shape[CHANNEL] &&
           (uintptr_t)out->buf % out->itemsize == 0;
}

static PyObject *finish(int is_sound, int has_memory) {
    if (PyErr_Occurred()) return NULL;
    if (!is_sound) return PyErr_Format(PyExc_AssertionError, "the volumes and the indices do not fit together");
    return has_memory ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

/* Nearest neighbour. Where the source's fastest axis is not x, tiles keep both sides in the cache: few
 * columns, since strides that are powers of two all fall in one cache set. */
enum { TILE_COLUMNS = 8, TILE_ROWS = 64 };

#define PICK(T)                                                                                           \
    static void pick_##T(const Py_buffer *source, const Py_buffer *out, const Index *const index[3],      \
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
                    const Index count = Py_MIN(columns, length - left);                                   \
                    for (Index r = top; r < Py_MIN(top + TILE_ROWS, rows); r++) {                         \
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
PICK(uint8_t) PICK(uint16_t) PICK(uint32_t) PICK(uint64_t)

static PyObject *pick_voxels(PyObject *module, PyObject *arguments) {
    PyObject *from, *to;
    Py_buffer source = {0}, out = {0}, table[3];
    if (!PyArg_ParseTuple(arguments, "OOy*y*y*", &from, &to, &table[Z], &table[Y], &table[X])) return NULL;
    int is_sound = open_volumes(from, to, &source, &out);
    const Index size = out.itemsize;
    is_sound = is_sound && (size == 1 || size == 2 || size == 4 || size == 8);
    for (int axis = Z; axis <= X; axis++)
        is_sound = is_sound && holds_indices(&table[axis], out.shape[axis], -1, source.shape[axis]);
    const Index length = is_sound ? out.shape[X] * out.shape[CHANNEL] : 0;
    uint64_t *scratch = is_sound ? calloc(length, sizeof(uint64_t) + sizeof(Index)) : NULL;
    if (scratch) {
        const Index *const index[3] = {table[Z].buf, table[Y].buf, table[X].buf}, channels = out.shape[CHANNEL];
        Index *offset = (Index *)(scratch + length);
        Py_BEGIN_ALLOW_THREADS
        for (Index i = 0; i < length; i++)
            offset[i] = Py_MAX(index[X][i / channels], 0) * source.strides[X] +
                        i % channels * source.strides[CHANNEL];
        (size == 1 ? pick_uint8_t : size == 2 ? pick_uint16_t : size == 4 ? pick_uint32_t : pick_uint64_t)(
            &source, &out, index, offset, scratch);
        Py_END_ALLOW_THREADS
    }
    const int has_memory = scratch != NULL;
    free(scratch);
    for (int axis = Z; axis <= X; axis++) PyBuffer_Release(&table[axis]);
    PyBuffer_Release(&source);
    PyBuffer_Release(&out);
    return finish(is_sound, has_memory);
}

/* Linear interpolation. Each source slice is blended along y and x once, and the last two are kept. */
typedef struct { const Index *below, *above; const double *weight; Index count; } Blend;
typedef struct { Blend z, y, x; int has_nodata; double nodata, half; } Job;

#define LINEAR(a, b, w) ((a) + ((b) - (a)) * (w))
#define GUARDED(a, b, w) \
    (((a) == nodata) | ((b) == nodata) | (LINEAR(a, b, w) != LINEAR(a, b, w)) ? ((w) < half ? (a) : (b)) : LINEAR(a, b, w))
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
    static void slice_##T(const Py_buffer *source, Index z, const Job *job, const F *restrict across,     \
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
    static int blend_##T(const Py_buffer *source, void *out, const Job *job) {                            \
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

static const struct { int code; Index size; int (*blend)(const Py_buffer *, void *, const Job *); } types[] = {
    {'b', 1, blend_int8_t},  {'B', 1, blend_uint8_t},  {'h', 2, blend_int16_t}, {'H', 2, blend_uint16_t},
    {'i', 4, blend_int32_t}, {'I', 4, blend_uint32_t}, {'f', 4, blend_float},   {'d', 8, blend_double},
    {0},
};

static PyObject *blend_voxels(PyObject *module, PyObject *arguments) {
    PyObject *from, *to;
    Py_buffer source = {0}, out = {0}, t[9];
    Job job;
    int code, type = 0, has_memory = 0;
    if (!PyArg_ParseTuple(arguments, "OOC(y*y*y*)(y*y*y*)(y*y*y*)pdd", &from, &to, &code, t, t + 1, t + 2, t + 3,
                          t + 4, t + 5, t + 6, t + 7, t + 8, &job.has_nodata, &job.nodata, &job.half))
        return NULL;
    while (types[type].code && types[type].code != code) type++;
    int is_sound = open_volumes(from, to, &source, &out) && out.itemsize == types[type].size &&
                   (source.shape[CHANNEL] == 1 || source.strides[CHANNEL] == source.itemsize) &&
                   (source.shape[X] == 1 || source.strides[X] == source.itemsize * source.shape[CHANNEL]);
    Blend *blends[3] = {&job.z, &job.y, &job.x};
    for (int axis = Z; axis <= X && is_sound; axis++) {
        const Py_buffer *table = t + 3 * axis;
        const Index samples = axis == X ? out.shape[CHANNEL] : 1;
        const Index count = out.shape[axis] * samples, stop = source.shape[axis] * samples;
        is_sound = holds_indices(table, count, 0, stop) && holds_indices(table + 1, count, 0, stop) &&
                   table[2].len == count * (Index)sizeof(double);
        *blends[axis] = (Blend){table[0].buf, table[1].buf, table[2].buf, count};
    }
    if (is_sound) {
        Py_BEGIN_ALLOW_THREADS
        has_memory = types[type].blend(&source, out.buf, &job);
        Py_END_ALLOW_THREADS
    }
    for (int i = 0; i < 9; i++) PyBuffer_Release(t + i);
    PyBuffer_Release(&source);
    PyBuffer_Release(&out);
    return finish(is_sound, has_memory);
}

static PyMethodDef methods[] = {
    {"pick_voxels", pick_voxels, METH_VARARGS,
     "pick_voxels(source, out, z, y, x): fill `out` from those indices of `source`; -1 gives 0."},
    {"blend_voxels", blend_voxels, METH_VARARGS,
     "blend_voxels(source, out, type, z, y, x, has_nodata, nodata, half): each axis is (below, above, weight),\n"
     "and x counts samples. The rows of `source` are contiguous and aligned."},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "voxel_loops", NULL, 0, methods};

PyMODINIT_FUNC PyInit_voxel_loops(void) { return PyModuleDef_Init(&definition); }
