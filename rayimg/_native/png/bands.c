/* Undoes PNG's row filters for a band of eight rows at once, with AVX2.
 *
 * A pixel waits for its neighbours to the left and above. So each row has a lane of four bytes, and runs one
 * pixel behind the row above it: the last step's results are then this step's neighbours.
 */
#include "png.h"

#if defined(__x86_64__)
#include <immintrin.h>

typedef struct {
    __m256i left, above;                         /* of the last step */
    __m256i is_sub, is_up, is_average, is_paeth; /* all ones in the lanes of rows with that filter */
} Lanes;

AVX2 INLINE __m256i distance(__m256i a, __m256i b) {
    return _mm256_sub_epi8(_mm256_max_epu8(a, b), _mm256_min_epu8(a, b));
}

AVX2 INLINE __m256i is_at_most(__m256i a, __m256i b) { return _mm256_cmpeq_epi8(_mm256_min_epu8(a, b), a); }

/* This stays within bytes. The corner can only win if left and above lie on opposite sides of it. */
AVX2 INLINE __m256i paeth(__m256i left, __m256i above, __m256i corner) {
    __m256i to_left = distance(above, corner), to_above = distance(left, corner);
    __m256i on_one_side = _mm256_cmpeq_epi8(is_at_most(left, corner), is_at_most(above, corner));
    __m256i to_corner = _mm256_or_si256(distance(to_left, to_above), on_one_side);
    __m256i nearer = _mm256_blendv_epi8(above, left, is_at_most(to_left, to_above));
    return _mm256_blendv_epi8(corner, nearer, is_at_most(_mm256_min_epu8(to_left, to_above), to_corner));
}

/* `top` is the pixel above that of the first row. */
AVX2 INLINE __m256i step(Lanes *lanes, __m256i filtered, uint32_t top) {
    __m256i left = lanes->left, corner = lanes->above;
    __m256i moved_down = _mm256_permutevar8x32_epi32(left, _mm256_setr_epi32(0, 0, 1, 2, 3, 4, 5, 6));
    __m256i above = _mm256_blend_epi32(moved_down, _mm256_set1_epi32(top), 1);
    __m256i rounded_up = (left ^ above) & _mm256_set1_epi8(1);
    __m256i average = _mm256_sub_epi8(_mm256_avg_epu8(left, above), rounded_up);
    __m256i others = (left & lanes->is_sub) | (above & lanes->is_up) | (average & lanes->is_average);
    __m256i nearest = paeth(left, above, corner) & lanes->is_paeth;
    lanes->above = above;
    return lanes->left = _mm256_add_epi8(_mm256_add_epi8(filtered, others), nearest);
}

/* In the middle of the rows, each lane loads and stores four bytes, and later steps replace any spare ones.
 * Near the ends it touches only its own pixel. Before its row begins it gets zeros, and so gives zeros. */
AVX2 INLINE void step_at(Lanes *lanes, ptrdiff_t x, const uint8_t *in, const uint8_t *above, uint8_t *out,
                         ptrdiff_t length, int channels, bool is_near_end) {
    uint32_t pixels[BAND_ROWS] = {0}, top = 0;
    size_t size = is_near_end ? channels : 4;
    if (!is_near_end || x < length) memcpy(&top, above + x, size);
    UNROLLED for (int row = 0; row < BAND_ROWS; row++) {
        ptrdiff_t at = x - row * channels;
        if (!is_near_end || (at >= 0 && at < length))
            memcpy(pixels + row, in + row * (length + 1) + at, size);
    }
    __m256i filtered = _mm256_setr_epi32(pixels[0], pixels[1], pixels[2], pixels[3], pixels[4], pixels[5],
                                         pixels[6], pixels[7]);
    _mm256_storeu_si256((__m256i *)pixels, step(lanes, filtered, top));
    UNROLLED for (int row = 0; row < BAND_ROWS; row++) {
        ptrdiff_t at = x - row * channels;
        if (!is_near_end || (at >= 0 && at < length)) memcpy(out + row * length + at, pixels + row, size);
    }
}

AVX2 INLINE void band_of(const uint8_t *rows, const uint8_t *above, uint8_t *out, ptrdiff_t length,
                         int channels) {
    int32_t filters[BAND_ROWS];
    for (int row = 0; row < BAND_ROWS; row++) filters[row] = rows[row * (length + 1)];
    __m256i chosen = _mm256_loadu_si256((__m256i *)filters);
    Lanes lanes = {
        .is_sub = _mm256_cmpeq_epi32(chosen, _mm256_set1_epi32(SUB)),
        .is_up = _mm256_cmpeq_epi32(chosen, _mm256_set1_epi32(UP)),
        .is_average = _mm256_cmpeq_epi32(chosen, _mm256_set1_epi32(AVERAGE)),
        .is_paeth = _mm256_cmpeq_epi32(chosen, _mm256_set1_epi32(PAETH)),
    };
    ptrdiff_t x = 0, lag = (BAND_ROWS - 1) * channels;
    for (; x < lag; x += channels) step_at(&lanes, x, rows + 1, above, out, length, channels, true);
    for (; x + 4 <= length; x += channels) step_at(&lanes, x, rows + 1, above, out, length, channels, false);
    for (; x < length + lag; x += channels) step_at(&lanes, x, rows + 1, above, out, length, channels, true);
}

AVX2 void unfilter_band(const uint8_t *rows, const uint8_t *above, uint8_t *out, ptrdiff_t length,
                        int channels) {
    if (channels == 1) band_of(rows, above, out, length, 1);
    else if (channels == 2) band_of(rows, above, out, length, 2);
    else if (channels == 3) band_of(rows, above, out, length, 3);
    else band_of(rows, above, out, length, 4);
}
#endif
