/* The transform and the colours on vectors of 512 bits. Only loads and stores depend on the width. */
#include "decoder.h"

#ifdef AVX512
#include <immintrin.h>

#define TARGET AVX512
#define OP(name) _mm512_##name
typedef __m512i Vector;

TARGET INLINE Vector load(const void *from) { return _mm512_loadu_si512(from); }
TARGET INLINE void store(void *to, Vector vector) { _mm512_storeu_si512(to, vector); }
TARGET INLINE Vector load_into_each_block(const void *from) {
    return _mm512_broadcast_i32x4(_mm_loadu_si128(from));
}
TARGET INLINE Vector widen(const void *from) { return _mm512_cvtepu8_epi16(_mm256_loadu_si256(from)); }
TARGET INLINE bool is_zero(Vector vector) { return !_mm512_test_epi64_mask(vector, vector); }

TARGET INLINE void store_halves(void *first, void *second, Vector vector) {
    _mm256_storeu_si256(first, _mm512_castsi512_si256(vector));
    _mm256_storeu_si256(second, _mm512_extracti64x4_epi64(vector, 1));
}

/* In these three, each block is squares of four rows of four samples. */
TARGET INLINE void store_rows_of_8(uint8_t *out, ptrdiff_t step, Vector left, Vector right) {
    Vector upper = _mm512_setr_epi32(0, 16, 4, 20, 8, 24, 12, 28, 1, 17, 5, 21, 9, 25, 13, 29);
    Vector lower = _mm512_add_epi32(upper, _mm512_set1_epi32(2));
    store_halves(out, out + step, _mm512_permutex2var_epi32(left, upper, right));
    store_halves(out + 2 * step, out + 3 * step, _mm512_permutex2var_epi32(left, lower, right));
}

TARGET INLINE void store_rows_of_4(uint8_t *out, ptrdiff_t step, Vector squares) {
    uint8_t rows[4][16];
    store(rows, _mm512_permutexvar_epi32(
                    _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), squares));
    for (int y = 0; y < 4; y++) memcpy(out + y * step, rows[y], sizeof *rows);
}

TARGET INLINE void store_rows_of_2(uint8_t *out, ptrdiff_t step, Vector squares) {
    uint64_t rows[8];
    store(rows, _mm512_permutexvar_epi16(_mm512_castsi128_si512(_mm_setr_epi16(0, 8, 16, 24, 2, 10, 18, 26)),
                                         squares));
    for (int y = 0; y < 2; y++) memcpy(out + y * step, &rows[y], sizeof *rows);
}

static uint8_t pick[3][64]; /* for each third of 64 pixels: the byte of its colour, plus 64 for green */

__attribute__((constructor)) static void order_pixels(void) {
    for (int i = 0; i < 192; i++) {
        int pixel = i / 3;
        pick[i / 64][i % 64] = pixel / 16 * 16 + pixel % 16 / 2 + pixel % 2 * 8 + (i % 3 == 1) * 64;
    }
}

/* Stores at most `count` pixels. Each 16 bytes of a colour are eight even pixels and then eight odd ones. */
TARGET INLINE void store_pixels(uint8_t *out, ptrdiff_t count, Vector red, Vector green, Vector blue) {
    static const uint64_t IS_BLUE[3] = {0x4924924924924924, 0x2492492492492492, 0x9249249249249249};
    UNROLLED for (int third = 0; third < 3; third++) {
        Vector order = load(pick[third]), bytes = _mm512_permutex2var_epi8(red, order, green);
        bytes = _mm512_mask_permutexvar_epi8(bytes, IS_BLUE[third], order, blue);
        ptrdiff_t left = 3 * count - 64 * third;
        if (left >= 64) store(out + 64 * third, bytes);
        else if (left > 0) _mm512_mask_storeu_epi8(out + 64 * third, (1ull << left) - 1, bytes);
    }
}

#include "idct.h"

#include "colour.h"

const Kernels avx512_kernels = {transform, clear, colour};
#endif
