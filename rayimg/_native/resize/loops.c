/* The inner loops for 8-bit samples: in plain C, in AVX2, in AVX-512 and in NEON. */
#include "resize.h"

enum { HALF = 1 << (FIXED_BITS - 1) };

static void blend(const uint8_t *in, ptrdiff_t in_step, const int16_t *weights, ptrdiff_t count, uint8_t *out,
                  ptrdiff_t out_step, ptrdiff_t blocks) {
    for (ptrdiff_t block = 0; block < blocks; block++, in += LANES) {
        int32_t sums[LANES] = {0};
        for (ptrdiff_t k = 0; k < count; k++)
            for (int i = 0; i < LANES; i++) sums[i] += weights[k] * in[k * in_step + i];
        for (int i = 0; i < LANES; i++) {
            int16_t value = (int16_t)((sums[i] + HALF) >> FIXED_BITS);
            out[block * out_step + i] = value < 0 ? 0 : value > 255 ? 255 : value;
        }
    }
}

static void transpose(const uint8_t *in, ptrdiff_t in_step, uint8_t *out, ptrdiff_t out_step) {
    for (int y = 0; y < LANES; y++)
        for (int x = 0; x < LANES; x++) out[y * out_step + x] = in[x * in_step + y];
}

static void normalize(const uint8_t *in, const float *scale, const float *offset, uint8_t *out,
                      ptrdiff_t length) {
    normalize_apart(in, scale, offset, out, sizeof(float), length);
}

INLINE void split_pixels(const uint8_t *restrict in, uint8_t *restrict red, uint8_t *restrict green,
                         uint8_t *restrict blue, ptrdiff_t width) {
    for (ptrdiff_t x = 0; x < width; x++)
        red[x] = in[3 * x], green[x] = in[3 * x + 1], blue[x] = in[3 * x + 2];
}

static void split(const uint8_t *in, uint8_t *out, ptrdiff_t width) {
    split_pixels(in, out, out + width, out + 2 * width, width);
}

static const Loops plain = {blend, transpose, normalize, split};

/* Interleaving the first eight of sixteen rows with the last eight, four times over, transposes them. */
#define TRANSPOSE_16(Vector, rows, zip_low, zip_high)              \
    _Pragma("GCC unroll 4") for (int pass = 0; pass < 4; pass++) { \
        Vector zipped[16];                                         \
        for (int i = 0; i < 8; i++) {                              \
            zipped[2 * i] = zip_low(rows[i], rows[i + 8]);         \
            zipped[2 * i + 1] = zip_high(rows[i], rows[i + 8]);    \
        }                                                          \
        for (int i = 0; i < 16; i++) rows[i] = zipped[i];          \
    }

#if defined(__x86_64__)
#include <immintrin.h>

#define LOAD(address) _mm256_loadu_si256((const __m256i *)(address))
#define STORE(address, vector) _mm256_storeu_si256((__m256i *)(address), vector)

/* Adds two rows at once: `weights` holds a pair of int16. Packing undoes the order that unpacking makes. */
AVX2 INLINE void add_pair(__m256i sums[4], __m256i first, __m256i second, int32_t weights) {
    __m256i zero = _mm256_setzero_si256(), pair = _mm256_set1_epi32(weights);
    __m256i low = _mm256_unpacklo_epi8(first, second), high = _mm256_unpackhi_epi8(first, second);
    sums[0] = _mm256_add_epi32(sums[0], _mm256_madd_epi16(_mm256_unpacklo_epi8(low, zero), pair));
    sums[1] = _mm256_add_epi32(sums[1], _mm256_madd_epi16(_mm256_unpackhi_epi8(low, zero), pair));
    sums[2] = _mm256_add_epi32(sums[2], _mm256_madd_epi16(_mm256_unpacklo_epi8(high, zero), pair));
    sums[3] = _mm256_add_epi32(sums[3], _mm256_madd_epi16(_mm256_unpackhi_epi8(high, zero), pair));
}

AVX2 INLINE void blend_blocks(const uint8_t *in, ptrdiff_t in_step, const int16_t *weights, ptrdiff_t count,
                              uint8_t *restrict out, ptrdiff_t out_step, ptrdiff_t blocks) {
    for (ptrdiff_t block = 0; block < blocks; block++, in += LANES) {
        __m256i half = _mm256_set1_epi32(HALF), sums[4] = {half, half, half, half};
        ptrdiff_t k = 0;
        for (; k + 1 < count; k += 2) {
            int32_t pair;
            memcpy(&pair, weights + k, sizeof pair);
            add_pair(sums, LOAD(in + k * in_step), LOAD(in + (k + 1) * in_step), pair);
        }
        if (k < count) add_pair(sums, LOAD(in + k * in_step), _mm256_setzero_si256(), (uint16_t)weights[k]);
        for (int i = 0; i < 4; i++) sums[i] = _mm256_srai_epi32(sums[i], FIXED_BITS);
        __m256i low = _mm256_packs_epi32(sums[0], sums[1]), high = _mm256_packs_epi32(sums[2], sums[3]);
        STORE(out + block * out_step, _mm256_packus_epi16(low, high));
    }
}

AVX2 static void blend_avx2(const uint8_t *in, ptrdiff_t in_step, const int16_t *weights, ptrdiff_t count,
                            uint8_t *out, ptrdiff_t out_step, ptrdiff_t blocks) {
    switch (count) { /* the usual counts get loops with their weights in registers */
    case 1: for (ptrdiff_t i = 0; i < blocks; i++) STORE(out + i * out_step, LOAD(in + i * LANES)); break;
    case 2: blend_blocks(in, in_step, weights, 2, out, out_step, blocks); break;
    case 3: blend_blocks(in, in_step, weights, 3, out, out_step, blocks); break;
    case 4: blend_blocks(in, in_step, weights, 4, out, out_step, blocks); break;
    default: blend_blocks(in, in_step, weights, count, out, out_step, blocks);
    }
}

AVX2 static void transpose_avx2(const uint8_t *in, ptrdiff_t in_step, uint8_t *out, ptrdiff_t out_step) {
    for (int left = 0; left < LANES; left += 16) {
        __m256i rows[16];
        for (int y = 0; y < 16; y++) {
            __m128i upper = _mm_loadu_si128((const __m128i *)(in + y * in_step + left));
            __m128i lower = _mm_loadu_si128((const __m128i *)(in + (y + 16) * in_step + left));
            rows[y] = _mm256_inserti128_si256(_mm256_castsi128_si256(upper), lower, 1);
        }
        TRANSPOSE_16(__m256i, rows, _mm256_unpacklo_epi8, _mm256_unpackhi_epi8)
        for (int x = 0; x < 16; x++) STORE(out + (left + x) * out_step, rows[x]);
    }
}

/* A batch of floats is larger than the cache, so streaming past it saves a quarter of the whole time. */
AVX2 static void normalize_avx2(const uint8_t *in, const float *scale, const float *offset, uint8_t *out,
                                ptrdiff_t length) {
    bool streams = length >= 64 && (uintptr_t)out % sizeof(__m128) == 0;
    ptrdiff_t i = 0;
    for (; i + 8 <= length; i += 8, out += sizeof(__m256)) {
        __m256 values = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(in + i))));
        values = _mm256_mul_ps(values, _mm256_loadu_ps(scale + i));
        values = _mm256_add_ps(values, _mm256_loadu_ps(offset + i));
        if (streams) {
            _mm_stream_ps((float *)out, _mm256_castps256_ps128(values));
            _mm_stream_ps((float *)out + 4, _mm256_extractf128_ps(values, 1));
        } else {
            STORE(out, _mm256_castps_si256(values));
        }
    }
    normalize_apart(in + i, scale + i, offset + i, out, sizeof(float), length - i);
}

AVX2 static void split_avx2(const uint8_t *in, uint8_t *out, ptrdiff_t width) {
    split_pixels(in, out, out + width, out + 2 * width, width);
}

/* As `add_pair`. One permutation widens and pairs sixteen samples of each row, in the order that packing
 * undoes. */
AVX512 INLINE void add_wide_pair(__m512i sums[2], __m256i first, __m256i second, int32_t weights) {
    __m512i low = _mm512_setr_epi32(0, 1, 2, 3, 8, 9, 10, 11, 16, 17, 18, 19, 24, 25, 26, 27);
    UNROLLED for (int half = 0; half < 2; half++) {
        __m512i places = _mm512_add_epi32(low, _mm512_set1_epi32(4 * half));
        __m512i order = places | _mm512_slli_epi32(places, 16) | _mm512_set1_epi32(64 << 16);
        __m512i pairs = _mm512_maskz_permutex2var_epi8(0x5555555555555555, _mm512_castsi256_si512(first),
                                                       order, _mm512_castsi256_si512(second));
        sums[half] = _mm512_dpwssd_epi32(sums[half], pairs, _mm512_set1_epi32(weights));
    }
}

AVX512 INLINE void blend_wide_blocks(const uint8_t *in, ptrdiff_t in_step, const int16_t *weights,
                                     ptrdiff_t count, uint8_t *restrict out, ptrdiff_t out_step,
                                     ptrdiff_t blocks) {
    for (ptrdiff_t block = 0; block < blocks; block++, in += LANES) {
        __m512i half = _mm512_set1_epi32(HALF), sums[2] = {half, half};
        ptrdiff_t k = 0;
        for (; k + 1 < count; k += 2) {
            int32_t pair;
            memcpy(&pair, weights + k, sizeof pair);
            add_wide_pair(sums, LOAD(in + k * in_step), LOAD(in + (k + 1) * in_step), pair);
        }
        if (k < count)
            add_wide_pair(sums, LOAD(in + k * in_step), _mm256_setzero_si256(), (uint16_t)weights[k]);
        __m512i values = _mm512_packus_epi32(_mm512_srai_epi32(sums[0], FIXED_BITS),
                                             _mm512_srai_epi32(sums[1], FIXED_BITS));
        STORE(out + block * out_step, _mm512_cvtusepi16_epi8(values));
    }
}

AVX512 static void blend_avx512(const uint8_t *in, ptrdiff_t in_step, const int16_t *weights, ptrdiff_t count,
                                uint8_t *out, ptrdiff_t out_step, ptrdiff_t blocks) {
    switch (count) {
    case 1: for (ptrdiff_t i = 0; i < blocks; i++) STORE(out + i * out_step, LOAD(in + i * LANES)); break;
    case 2: blend_wide_blocks(in, in_step, weights, 2, out, out_step, blocks); break;
    case 3: blend_wide_blocks(in, in_step, weights, 3, out, out_step, blocks); break;
    case 4: blend_wide_blocks(in, in_step, weights, 4, out, out_step, blocks); break;
    default: blend_wide_blocks(in, in_step, weights, count, out, out_step, blocks);
    }
}

static const Loops fast = {blend_avx2, transpose_avx2, normalize_avx2, split_avx2};
static const Loops fastest = {blend_avx512, transpose_avx2, normalize_avx2, split_avx2};

#elif defined(__aarch64__)
#include <arm_neon.h>

static void blend_neon(const uint8_t *in, ptrdiff_t in_step, const int16_t *weights, ptrdiff_t count,
                       uint8_t *out, ptrdiff_t out_step, ptrdiff_t blocks) {
    for (ptrdiff_t block = 0; block < blocks; block++, in += LANES) {
        int32x4_t low[4], high[4];
        for (int i = 0; i < 4; i++) low[i] = high[i] = vdupq_n_s32(0);
        for (ptrdiff_t k = 0; k < count; k++) {
            for (int i = 0; i < 4; i++) {
                int16x8_t values = vreinterpretq_s16_u16(vmovl_u8(vld1_u8(in + k * in_step + 8 * i)));
                low[i] = vmlal_n_s16(low[i], vget_low_s16(values), weights[k]);
                high[i] = vmlal_high_n_s16(high[i], values, weights[k]);
            }
        }
        for (int i = 0; i < 4; i++) {
            uint16x8_t values = vqrshrun_high_n_s32(vqrshrun_n_s32(low[i], FIXED_BITS), high[i], FIXED_BITS);
            vst1_u8(out + block * out_step + 8 * i, vqmovn_u16(values));
        }
    }
}

static void transpose_neon(const uint8_t *in, ptrdiff_t in_step, uint8_t *out, ptrdiff_t out_step) {
    for (int top = 0; top < LANES; top += 16) {
        for (int left = 0; left < LANES; left += 16) {
            uint8x16_t rows[16];
            for (int y = 0; y < 16; y++) rows[y] = vld1q_u8(in + (top + y) * in_step + left);
            TRANSPOSE_16(uint8x16_t, rows, vzip1q_u8, vzip2q_u8)
            for (int x = 0; x < 16; x++) vst1q_u8(out + (left + x) * out_step + top, rows[x]);
        }
    }
}

static const Loops fast = {blend_neon, transpose_neon, normalize, split}; /* the compiler vectorises two */

#else
static const Loops fast = {blend, transpose, normalize, split};
#endif

const Loops *choose_loops(void) {
#ifdef AVX512
    if (rayimg_simd() == SIMD_AVX512) return &fastest;
#endif
    return rayimg_simd() ? &fast : &plain;
}
