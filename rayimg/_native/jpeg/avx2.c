/* The transform and the colours on vectors of 256 bits. Only loads and stores depend on the width. */
#include "decoder.h"

#ifdef AVX2
#include <immintrin.h>

#define TARGET AVX2
#define OP(name) _mm256_##name
typedef __m256i Vector;

TARGET INLINE Vector load(const void *from) { return _mm256_loadu_si256(from); }
TARGET INLINE void store(void *to, Vector vector) { _mm256_storeu_si256(to, vector); }
TARGET INLINE Vector load_into_each_block(const void *from) {
    return _mm256_broadcastsi128_si256(_mm_loadu_si128(from));
}
TARGET INLINE Vector widen(const void *from) { return _mm256_cvtepu8_epi16(_mm_loadu_si128(from)); }
TARGET INLINE bool is_zero(Vector vector) { return _mm256_testz_si256(vector, vector); }

TARGET INLINE void store_halves(void *first, void *second, Vector vector) {
    _mm_storeu_si128(first, _mm256_castsi256_si128(vector));
    _mm_storeu_si128(second, _mm256_extracti128_si256(vector, 1));
}

/* In these three, each block is squares of four rows of four samples. */
TARGET INLINE void store_rows_of_8(uint8_t *out, ptrdiff_t step, Vector left, Vector right) {
    store_halves(out, out + step, _mm256_permute4x64_epi64(_mm256_unpacklo_epi32(left, right), 0xD8));
    store_halves(out + 2 * step, out + 3 * step,
                 _mm256_permute4x64_epi64(_mm256_unpackhi_epi32(left, right), 0xD8));
}

TARGET INLINE void store_rows_of_4(uint8_t *out, ptrdiff_t step, Vector squares) {
    uint64_t rows[4];
    store(rows, _mm256_permutevar8x32_epi32(squares, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
    for (int y = 0; y < 4; y++) memcpy(out + y * step, &rows[y], sizeof *rows);
}

TARGET INLINE void store_rows_of_2(uint8_t *out, ptrdiff_t step, Vector squares) {
    uint32_t rows[4];
    _mm_storeu_si128((__m128i *)rows, _mm_unpacklo_epi16(_mm256_castsi256_si128(squares),
                                                         _mm256_extracti128_si256(squares, 1)));
    for (int y = 0; y < 2; y++) memcpy(out + y * step, &rows[2 * y], sizeof *rows);
}

static int8_t pick[3][3][16]; /* for each third of 16 pixels: the bytes that each colour gives to it */

__attribute__((constructor)) static void order_pixels(void) {
    memset(pick, -1, sizeof pick);
    for (int i = 0; i < 48; i++) pick[i / 16][i % 3][i % 16] = i / 3 / 2 + i / 3 % 2 * 8;
}

/* Stores at most `count` pixels. Each 16 bytes of a colour are eight even pixels and then eight odd ones. */
TARGET INLINE void store_pixels(uint8_t *out, ptrdiff_t count, Vector red, Vector green, Vector blue) {
    uint8_t spare[96], *to = count < 32 ? spare : out;
    UNROLLED for (int third = 0; third < 3; third++)
        store_halves(to + 16 * third, to + 48 + 16 * third,
                     _mm256_shuffle_epi8(red, load_into_each_block(pick[third][0])) |
                         _mm256_shuffle_epi8(green, load_into_each_block(pick[third][1])) |
                         _mm256_shuffle_epi8(blue, load_into_each_block(pick[third][2])));
    if (count < 32) memcpy(out, spare, 3 * count);
}

#include "idct.h"

#include "colour.h"

const Kernels avx2_kernels = {transform, clear, colour};
#endif
