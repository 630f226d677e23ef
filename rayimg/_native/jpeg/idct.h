/* The inverse DCT, for vectors of any width: avx2.c and avx512.c each include this once.
 *
 * Each 128 bits of a vector belong to one block. The arithmetic is that of libjpeg's "islow" method
 * (Loeffler, Ligtenberg and Moschytz) and of its reduced transforms, with 13-bit weights, so the samples are
 * the same. Where libjpeg-turbo's 16-bit sums would wrap, its samples depend on its shortcuts; such a file is
 * declined.
 */

enum { VECTOR_BLOCKS = sizeof(Vector) / 16 };

/* Four columns, or four rows, of each block. Every 32 bits hold the pair of values that the name gives. */
typedef struct {
    Vector at_0_4, at_2_6, at_7_1, at_3_5;
} Pairs;

TARGET INLINE Vector weigh(Vector pairs, int first, int second) {
    return OP(madd_epi16)(pairs, OP(set1_epi32)((int)((uint16_t)first | (uint32_t)second << 16)));
}

TARGET INLINE Vector plus(Vector a, Vector b) { return OP(add_epi32)(a, b); }
TARGET INLINE Vector minus(Vector a, Vector b) { return OP(sub_epi32)(a, b); }

/* Makes `size` values of eight, along one axis. They are shifted down, and `centre` is added. */
TARGET INLINE void transform_axis(Pairs in, int size, int shift, int centre, Vector *out) {
    shift += size == 8 ? 0 : size == 4 ? 1 : 2;
    Vector even[4], odd[4], bias = OP(set1_epi32)((2 * centre + 1) << (shift - 1));
    if (size == 8) {
        Vector sum = plus(weigh(in.at_0_4, 8192, 8192), bias);
        Vector difference = plus(weigh(in.at_0_4, 8192, -8192), bias);
        Vector outer = weigh(in.at_2_6, 10703, 4433), inner = weigh(in.at_2_6, 4433, -10704);
        even[0] = plus(sum, outer), even[1] = plus(difference, inner);
        even[3] = minus(sum, outer), even[2] = minus(difference, inner);
        Vector crossed = OP(add_epi16)(in.at_7_1, in.at_3_5);
        Vector first = weigh(crossed, 9633, 6437), second = weigh(crossed, -6436, 9633);
        odd[0] = plus(weigh(in.at_7_1, -7373, 4926), first);
        odd[1] = plus(weigh(in.at_3_5, 4177, -20995), second);
        odd[2] = plus(weigh(in.at_3_5, -20995, -4176), first);
        odd[3] = plus(weigh(in.at_7_1, -4927, -7373), second);
    } else if (size == 4) {
        Vector mean = plus(weigh(in.at_0_4, 16384, 0), bias), wave = weigh(in.at_2_6, 15137, -6270);
        even[0] = plus(mean, wave), even[1] = minus(mean, wave);
        odd[0] = plus(weigh(in.at_7_1, -4176, 20995), weigh(in.at_3_5, 7373, -4926));
        odd[1] = plus(weigh(in.at_7_1, -1730, 8697), weigh(in.at_3_5, -17799, 11893));
    } else {
        even[0] = minus(bias, weigh(in.at_0_4, -32768, 0));
        odd[0] = plus(weigh(in.at_7_1, -5906, 29692), weigh(in.at_3_5, -10426, 6967));
    }
    UNROLLED for (int i = 0; i < size / 2; i++) {
        out[i] = OP(srai_epi32)(plus(even[i], odd[i]), shift);
        out[size - 1 - i] = OP(srai_epi32)(minus(even[i], odd[i]), shift);
    }
}

TARGET INLINE Vector dequantise(const int16_t *blocks, const int16_t *quantiser, int vector) {
    return OP(mullo_epi16)(load(blocks + vector * 8 * GROUP), load_into_each_block(quantiser + vector * 8));
}

TARGET INLINE Pairs load_columns(const int16_t *blocks, const int16_t *quantiser, int half) {
    return (Pairs){dequantise(blocks, quantiser, half), dequantise(blocks, quantiser, 2 + half),
                   dequantise(blocks, quantiser, 4 + half), dequantise(blocks, quantiser, 6 + half)};
}

/* Each row is already four pairs of columns, so this moves 32 bits at a time. */
TARGET INLINE Pairs transpose(Vector a, Vector b, Vector c, Vector d) {
    Vector ab_low = OP(unpacklo_epi32)(a, b), ab_high = OP(unpackhi_epi32)(a, b);
    Vector cd_low = OP(unpacklo_epi32)(c, d), cd_high = OP(unpackhi_epi32)(c, d);
    return (Pairs){OP(unpacklo_epi64)(ab_low, cd_low), OP(unpackhi_epi64)(ab_low, cd_low),
                   OP(unpacklo_epi64)(ab_high, cd_high), OP(unpackhi_epi64)(ab_high, cd_high)};
}

/* Clamps four columns of four samples to bytes, and puts them row by row. */
TARGET INLINE Vector to_square(Vector a, Vector b, Vector c, Vector d) {
    static const uint8_t BY_ROWS[16] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    Vector columns = OP(packus_epi16)(OP(packs_epi32)(a, b), OP(packs_epi32)(c, d));
    return OP(shuffle_epi8)(columns, load_into_each_block(BY_ROWS));
}

TARGET INLINE void finish_rows(Pairs rows, int size, uint8_t *out, ptrdiff_t step) {
    Vector x[8];
    transform_axis(rows, size, 18, 128, x);
    if (size == 8) {
        Vector left = to_square(x[0], x[1], x[2], x[3]), right = to_square(x[4], x[5], x[6], x[7]);
        store_rows_of_8(out, step, left, right);
    } else if (size == 4) {
        store_rows_of_4(out, step, to_square(x[0], x[1], x[2], x[3]));
    } else {
        store_rows_of_2(out, step, to_square(x[0], x[1], x[0], x[1]));
    }
}

TARGET static void clear(int16_t *group) {
    Vector zero = {0};
    __asm__("" : "+v"(zero)); /* or the compiler makes this a `rep stos`, which is slow to start */
    UNROLLED for (size_t i = 0; i < 64 * GROUP; i += sizeof(Vector) / 2) store(group + i, zero);
}

TARGET INLINE bool transform_blocks(const int16_t *group, const int16_t *quantiser, int size, uint8_t *out,
                                    ptrdiff_t step) {
    Vector magnitudes = {0};
    for (int block = 0; block < GROUP; block += VECTOR_BLOCKS, out += VECTOR_BLOCKS * size) {
        Vector low[8], high[8], y[8];
        transform_axis(load_columns(group + 8 * block, quantiser, 0), size, 11, 0, low);
        transform_axis(load_columns(group + 8 * block, quantiser, 1), size, 11, 0, high);
        UNROLLED for (int i = 0; i < size; i++) {
            y[i] = OP(packs_epi32)(low[i], high[i]);
            magnitudes |= OP(abs_epi16)(y[i]);
        }
        finish_rows(transpose(y[0], y[1], y[2 % size], y[3 % size]), size, out, step);
        if (size == 8) finish_rows(transpose(y[4], y[5], y[6], y[7]), size, out + 4 * step, step);
    }
    return is_zero(magnitudes & OP(set1_epi16)(-(1 << 14)));
}

/* A block's one sample is its mean. */
TARGET INLINE bool take_means(const int16_t *group, const int16_t *quantiser, uint8_t *out) {
    unsigned spread = 0;
    for (int block = 0; block < GROUP; block++) {
        int mean = (group[8 * block] * quantiser[0] + 4) >> 3;
        spread |= mean + 512;
        out[block] = LESSER(GREATER(mean + 128, 0), 255);
    }
    return spread < 1024;
}

TARGET static bool transform(int16_t *group, const int16_t *quantiser, int size, uint8_t *out,
                             ptrdiff_t step) {
    bool is_sound = size == 8   ? transform_blocks(group, quantiser, 8, out, step)
                    : size == 4 ? transform_blocks(group, quantiser, 4, out, step)
                    : size == 2 ? transform_blocks(group, quantiser, 2, out, step)
                                : take_means(group, quantiser, out);
    clear(group);
    return is_sound;
}
