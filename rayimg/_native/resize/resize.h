/* Crop, resize, flip, reorder and normalise in one pass. */
#pragma once

#include "../common.h"

typedef enum { NEAREST, BILINEAR, BICUBIC } Filter;
typedef enum { UINT8, INT8, UINT16, INT16, UINT32, INT32, FLOAT32, FLOAT64, OPAQUE } SampleType;

/* Steps are in bytes, and may be negative or unaligned. */
typedef struct {
    uint8_t *data;
    ptrdiff_t height, width, channels;
    ptrdiff_t row_step, column_step, channel_step;
} Picture;

typedef struct {
    Picture source, out; /* `out` has the channels of `source`, or repeats its only one */
    double top, left, height, width;
    const float *scale, *offset; /* UINT8 only: if given, one for each channel of `out`, which is float32 */
    ptrdiff_t sample_size;
    SampleType type; /* OPAQUE samples can be picked by NEAREST, but not blended */
    Filter filter;
    bool flip;
    bool alpha; /* UINT8 only: the last channel weighs the others */
} Job;

/* Along one axis, result i is the weighted sum of count[i] source pixels from first[i] on. */
typedef struct {
    ptrdiff_t *first, *count;
    double *weights;      /* result i's start at i * most */
    int16_t *fixed;       /* the same in fixed point */
    ptrdiff_t most;       /* no count is greater */
    ptrdiff_t start, end; /* the source pixels that any result uses */
} Taps;

enum { FIXED_BITS = 14, LANES = 32 };

/* The inner loops for 8-bit samples. Every instruction set gives the same bits. */
typedef struct {
    /* The weighted sum of `count` runs of `blocks` * LANES bytes. Block i goes to out + i * out_step. */
    void (*blend)(const uint8_t *in, ptrdiff_t in_step, const int16_t *weights, ptrdiff_t count, uint8_t *out,
                  ptrdiff_t out_step, ptrdiff_t blocks);
    /* Transposes a square of LANES by LANES bytes. */
    void (*transpose)(const uint8_t *in, ptrdiff_t in_step, uint8_t *out, ptrdiff_t out_step);
    /* Stores in[i] * scale[i] + offset[i] as float32. Other threads see it after `finish_stores`. */
    void (*normalize)(const uint8_t *in, const float *scale, const float *offset, uint8_t *out,
                      ptrdiff_t length);
    /* Makes a row of RGB pixels three rows, one after the other. */
    void (*split)(const uint8_t *in, uint8_t *out, ptrdiff_t width);
} Loops;

INLINE void normalize_apart(const uint8_t *in, const float *scale, const float *offset, uint8_t *restrict out,
                            ptrdiff_t step, ptrdiff_t length) {
    for (ptrdiff_t i = 0; i < length; i++) {
        float value = in[i] * scale[i] + offset[i];
        memcpy(out + i * step, &value, sizeof value);
    }
}

INLINE void finish_stores(void) {
#if defined(__x86_64__)
    __builtin_ia32_sfence();
#endif
}

const Loops *choose_loops(void);

typedef enum { RESIZED, NO_MEMORY, CHANNELS_DIFFER, BOX_IS_OUTSIDE, TYPE_IS_UNFIT, ARRAYS_ARE_UNFIT } Resized;

Resized resize(const Job *job);

/* These return false when memory runs out. */
bool find_taps(Taps *taps, Filter filter, double start, double length, ptrdiff_t limit, ptrdiff_t results);
bool resize_bytes(const Job *job, const Taps *down, const Taps *across);
bool split_planes(const Job *job);
bool resize_deep(const Job *job, const Taps *down, const Taps *across);
