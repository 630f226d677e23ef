/* Undoes PNG's row filters for pictures of 8-bit samples, and unpacks smaller samples.
 *
 * Each pixel waits for its left neighbour, so the time is that of the longest chain of instructions. Plain
 * integer code with no branches, on all the channels at once, has a shorter one than libpng's SIMD.
 */
#include "png.h"

/* Whichever of the three is nearest to left + above - corner, with the standard's order for ties. */
static inline int paeth(int left, int above, int corner) {
    int low = left < above ? left : above, high = left < above ? above : left;
    int mark = 3 * corner - above - left;
    int nearest = corner ^ ((corner ^ low) & -(high <= mark));  /* masks, as ?: would become branches */
    return nearest ^ ((nearest ^ high) & -(mark <= low));
}

static inline int predict(int filter, int left, int above, int corner) {
    return filter == SUB ? left : filter == AVERAGE ? (left + above) >> 1 : paeth(left, above, corner);
}

/* A macro, so that each filter and number of channels gets a loop whose state fits the registers. */
#define SAMPLE(filter, n)                                                                 \
    left##n = (uint8_t)(in[x + n] + predict(filter, left##n, above[x + n], corner##n));   \
    corner##n = above[x + n];                                                             \
    out[x + n] = (uint8_t)left##n;
#define ROW(filter, channels)                                                             \
    for (ptrdiff_t x = 0; x < length; x += channels) {                                    \
        SAMPLE(filter, 0)                                                                 \
        if (channels > 1) { SAMPLE(filter, 1) }                                           \
        if (channels > 2) { SAMPLE(filter, 2) }                                           \
        if (channels > 3) { SAMPLE(filter, 3) }                                           \
    }
#define ANY_ROW(filter)                                                                   \
    if (channels == 1) ROW(filter, 1)                                                     \
    else if (channels == 2) ROW(filter, 2)                                                \
    else if (channels == 3) ROW(filter, 3)                                                \
    else ROW(filter, 4)

/* Eight sums at a time, with no carry between them. Masks are mostly rows that repeat the one above. */
static void add_rows(const uint8_t *in, const uint8_t *above, uint8_t *out, ptrdiff_t length) {
    const uint64_t low = 0x7F7F7F7F7F7F7F7F;
    ptrdiff_t x = 0;
    for (uint64_t a, b; x + 8 <= length; x += 8) {
        memcpy(&a, in + x, 8);
        memcpy(&b, above + x, 8);
        a = ((a & low) + (b & low)) ^ ((a ^ b) & ~low);
        memcpy(out + x, &a, 8);
    }
    for (; x < length; x++) out[x] = in[x] + above[x];
}

static int unfilter_row(int filter, const uint8_t *in, const uint8_t *above, uint8_t *out, ptrdiff_t length,
                        int channels) {
    int left0 = 0, left1 = 0, left2 = 0, left3 = 0, corner0 = 0, corner1 = 0, corner2 = 0, corner3 = 0;
    switch (filter) {
    case NONE: memcpy(out, in, length); return 1;
    case UP: add_rows(in, above, out, length); return 1;
    case SUB: ANY_ROW(SUB) return 1;
    case AVERAGE: ANY_ROW(AVERAGE) return 1;
    case PAETH: ANY_ROW(PAETH) return 1;
    }
    return 0;
}

#if defined(__x86_64__)
/* A band takes as long as two or three rows of Paeth, whatever its filters are. Its ends are slow, so short
 * rows gain nothing. */
static bool repays_band(const uint8_t *rows, ptrdiff_t height, ptrdiff_t length, int channels) {
    if (height < BAND_ROWS || length < 12 * BAND_ROWS * channels || rayimg_simd() < SIMD_AVX2) return false;
    int slow = 0;
    for (int y = 0; y < BAND_ROWS; y++, rows += length + 1) {
        if (*rows > PAETH) return false;
        slow += *rows == PAETH;
    }
    return slow > (channels < 3 ? 3 : 2);
}
#endif

bool unfilter_rows(const uint8_t *rows, const uint8_t *zeros, uint8_t *out, ptrdiff_t height,
                   ptrdiff_t length, int channels) {
    for (ptrdiff_t y = 0; y < height;) {
        const uint8_t *in = rows + y * (length + 1), *above = y ? out + (y - 1) * length : zeros;
#if defined(__x86_64__)
        if (repays_band(in, height - y, length, channels)) {
            unfilter_band(in, above, out + y * length, length, channels);
            y += BAND_ROWS;
            continue;
        }
#endif
        if (!unfilter_row(in[0], in + 1, above, out + y++ * length, length, channels)) return false;
    }
    return true;
}

/* Gives 1 if it is done, 0 for an unknown filter, and -1 if memory ran out. */
EXPORT int rayimg_unfilter_png(const uint8_t *rows, uint8_t *out, ptrdiff_t height, ptrdiff_t length,
                               int channels) {
    uint8_t *zeros = calloc(length, 1);
    int outcome = zeros ? unfilter_rows(rows, zeros, out, height, length, channels) : -1;
    free(zeros);
    return outcome;
}

INLINE void unpack_rows(const uint8_t *in, uint8_t *out, ptrdiff_t height, ptrdiff_t width, int depth) {
    const int count = 8 / depth;
    uint8_t samples[256][8];
    for (int byte = 0; byte < 256; byte++)
        for (int n = 0; n < count; n++) samples[byte][n] = (uint8_t)(byte << n * depth) >> (8 - depth);
    for (ptrdiff_t y = 0; y < height; y++, out += width) {
        ptrdiff_t x = 0;
        for (; x + count <= width; x += count) memcpy(out + x, samples[*in++], count);
        if (x < width) memcpy(out + x, samples[*in++], width - x);
    }
}

EXPORT void rayimg_unpack_bits(const uint8_t *in, uint8_t *out, ptrdiff_t height, ptrdiff_t width,
                               int depth) {
    /* A constant depth makes each copy one instruction. */
    if (depth == 1) unpack_rows(in, out, height, width, 1);
    else if (depth == 2) unpack_rows(in, out, height, width, 2);
    else unpack_rows(in, out, height, width, 4);
}
