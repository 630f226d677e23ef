/* Upsampling and YCbCr to RGB, for vectors of any width: avx2.c and avx512.c each include this after idct.h.
 *
 * The roundings are those of libjpeg's "fancy" upsampling and of its 16-bit colour weights.
 */

/* The samples of a vector of pixels, widened to 16 bits. Upsampling makes even and odd ones apart anyway. */
typedef struct {
    Vector even, odd;
} Samples;

TARGET INLINE Vector add(Vector a, Vector b) { return OP(add_epi16)(a, b); }
TARGET INLINE Vector each(int value) { return OP(set1_epi16)((int16_t)value); }
TARGET INLINE Vector three_to_one(Vector near, Vector far) { return add(add(near, near), add(near, far)); }

TARGET INLINE Samples split(const uint8_t *from) {
    Vector bytes = load(from);
    return (Samples){bytes & each(255), OP(srli_epi16)(bytes, 8)};
}

TARGET INLINE Vector blend(Vector near, Vector far, int bias, int shift) {
    return OP(srli_epi16)(add(three_to_one(near, far), each(bias)), shift);
}

TARGET INLINE Samples upsample(const SampleRows *rows, int chroma, ptrdiff_t x, Upsampling upsampling) {
    const uint8_t *near = rows->near[chroma], *far = rows->far[chroma];
    if (upsampling == AS_IT_IS || upsampling == NO_CHROMA) return split(near + x);
    if (upsampling == BLEND_DOWN) {
        Samples a = split(near + x), b = split(far + x);
        return (Samples){blend(a.even, b.even, 1 + rows->is_lower, 2),
                         blend(a.odd, b.odd, 1 + rows->is_lower, 2)};
    }
    near += x / 2, far += x / 2;
    Vector before = widen(near - 1), centre = widen(near), after = widen(near + 1);
    if (upsampling == REPEAT_ACROSS) return (Samples){centre, centre};
    if (upsampling == BLEND_ACROSS) return (Samples){blend(centre, before, 1, 2), blend(centre, after, 2, 2)};
    before = three_to_one(before, widen(far - 1));
    centre = three_to_one(centre, widen(far));
    after = three_to_one(after, widen(far + 1));
    return (Samples){blend(centre, before, 8, 4), blend(centre, after, 7, 4)};
}

/* Each weight is split into a whole number and a fraction that fits 16 bits. */
TARGET INLINE void to_rgb(Vector luma, Vector cb, Vector cr, Vector *red, Vector *green, Vector *blue) {
    Vector half = OP(set1_epi32)(1 << 15);
    cb = add(cb, each(-128)), cr = add(cr, each(-128));
    Vector low = OP(srai_epi32)(plus(weigh(OP(unpacklo_epi16)(cb, cr), -22554, 18734), half), 16);
    Vector high = OP(srai_epi32)(plus(weigh(OP(unpackhi_epi16)(cb, cr), -22554, 18734), half), 16);
    *red = add(add(luma, cr), OP(mulhrs_epi16)(cr, each(13172)));
    *green = add(OP(sub_epi16)(luma, cr), OP(packs_epi32)(low, high));
    *blue = add(add(luma, add(cb, cb)), OP(mulhrs_epi16)(cb, each(-7471)));
}

TARGET INLINE void colour_pixels(SampleRows rows, Upsampling upsampling, uint8_t *out, ptrdiff_t width) {
    for (ptrdiff_t x = 0; x < width; x += sizeof(Vector)) {
        Samples r = split(rows.luma + x), g = upsample(&rows, 0, x, upsampling),
                b = upsample(&rows, 1, x, upsampling);
        if (upsampling != NO_CHROMA) {
            to_rgb(r.even, g.even, b.even, &r.even, &g.even, &b.even);
            to_rgb(r.odd, g.odd, b.odd, &r.odd, &g.odd, &b.odd);
        }
        store_pixels(out + 3 * x, width - x, OP(packus_epi16)(r.even, r.odd), OP(packus_epi16)(g.even, g.odd),
                     OP(packus_epi16)(b.even, b.odd));
    }
}

TARGET static void colour(const SampleRows *rows, Upsampling upsampling, uint8_t *out, ptrdiff_t width) {
    switch (upsampling) { /* each gets a loop of its own */
    case AS_IT_IS: colour_pixels(*rows, AS_IT_IS, out, width); break;
    case REPEAT_ACROSS: colour_pixels(*rows, REPEAT_ACROSS, out, width); break;
    case BLEND_ACROSS: colour_pixels(*rows, BLEND_ACROSS, out, width); break;
    case BLEND_DOWN: colour_pixels(*rows, BLEND_DOWN, out, width); break;
    case BLEND_BOTH: colour_pixels(*rows, BLEND_BOTH, out, width); break;
    case NO_CHROMA: colour_pixels(*rows, NO_CHROMA, out, width); break;
    }
}
