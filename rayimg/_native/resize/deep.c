/* Resizes samples other than uint8, in double precision, with loops that the compiler vectorises.
 *
 * Four result rows are made together, so that blending across works on vectors too.
 */
#include <math.h>

#include "resize.h"

enum { ROWS = 4 };
typedef double Column __attribute__((vector_size(ROWS * sizeof(double)), aligned(sizeof(double)), may_alias));

#define WHOLE(low, high) rint(LESSER(GREATER(value, low), high))
#define EACH_TYPE(DO)                               \
    DO(INT8, int8_t, WHOLE(INT8_MIN, INT8_MAX))     \
    DO(UINT16, uint16_t, WHOLE(0, UINT16_MAX))      \
    DO(INT16, int16_t, WHOLE(INT16_MIN, INT16_MAX)) \
    DO(UINT32, uint32_t, WHOLE(0, UINT32_MAX))      \
    DO(INT32, int32_t, WHOLE(INT32_MIN, INT32_MAX)) \
    DO(FLOAT32, float, value)                       \
    DO(FLOAT64, double, value)

/* Each loop is there twice, because only the one for adjacent samples can be vectorised. */
#define ADD_LOOP(Type, in_step, sums_step)                \
    for (ptrdiff_t i = 0; i < length; i++) {              \
        Type sample;                                      \
        memcpy(&sample, in + i * in_step, sizeof sample); \
        sums[i * sums_step] += weight * sample;           \
    }
#define ADD(name, Type, rounded)                                                         \
    case name:                                                                           \
        if (step == sizeof(Type) && gap == 1) ADD_LOOP(Type, (ptrdiff_t)sizeof(Type), 1) \
        else ADD_LOOP(Type, step, gap)                                                   \
        break;

INLINE void add_run(SampleType type, const uint8_t *restrict in, ptrdiff_t step, double weight,
                    double *restrict sums, ptrdiff_t gap, ptrdiff_t length) {
    switch (type) { EACH_TYPE(ADD) default: break; }
}

#define STORE_LOOP(Type, rounded, sums_step, out_step)      \
    for (ptrdiff_t i = 0; i < length; i++) {                \
        double value = sums[i * sums_step];                 \
        Type sample = (Type)rounded;                        \
        memcpy(out + i * out_step, &sample, sizeof sample); \
    }
#define STORE(name, Type, rounded)                                                                  \
    case name:                                                                                      \
        if (step == sizeof(Type) && gap == 1) STORE_LOOP(Type, rounded, 1, (ptrdiff_t)sizeof(Type)) \
        else STORE_LOOP(Type, rounded, gap, step)                                                   \
        break;

INLINE void store_run(SampleType type, const double *restrict sums, ptrdiff_t gap, uint8_t *restrict out,
                      ptrdiff_t step, ptrdiff_t length) {
    switch (type) { EACH_TYPE(STORE) default: break; }
}

/* A row is one evenly spaced run of samples if its channels are interleaved, and else one run a channel. */
typedef struct {
    ptrdiff_t count, length, step;
} Runs;

static Runs find_runs(const Picture *picture, ptrdiff_t width) {
    if (picture->column_step == picture->channels * picture->channel_step)
        return (Runs){1, width * picture->channels, picture->channel_step};
    return (Runs){picture->channels, width, picture->column_step};
}

INLINE void blend_down(const Job *job, const Taps *down, const Taps *across, ptrdiff_t y, double *sums) {
    const Picture *source = &job->source;
    Runs runs = find_runs(source, across->end - across->start);
    memset(sums, 0, runs.count * runs.length * sizeof(double));
    for (ptrdiff_t k = 0; k < down->count[y]; k++) {
        const uint8_t *row =
            source->data + (down->first[y] + k) * source->row_step + across->start * source->column_step;
        for (ptrdiff_t c = 0; c < runs.count; c++)
            add_run(job->type, row + c * source->channel_step, runs.step, down->weights[y * down->most + k],
                    sums + c, runs.count, runs.length);
    }
}

INLINE void blend_across(const Job *job, const Taps *across, const Column *columns, double *restrict rows) {
    ptrdiff_t channels = job->source.channels, width = job->out.width, out_channels = job->out.channels;
    for (ptrdiff_t c = 0; c < out_channels; c++) {
        const Column *channel = columns + c % channels;
        for (ptrdiff_t x = 0; x < width; x++) {
            const Column *in = channel + (across->first[x] - across->start) * channels;
            const double *weights = across->weights + x * across->most;
            Column sum = in[0] * weights[0];
            for (ptrdiff_t k = 1; k < across->count[x]; k++) sum += in[k * channels] * weights[k];
            ptrdiff_t place = (job->flip ? width - 1 - x : x) * out_channels + c;
            for (int y = 0; y < ROWS; y++) rows[y * width * out_channels + place] = sum[y];
        }
    }
}

INLINE void blend(const Job *job, const Taps *down, const Taps *across, double *restrict rows,
                  double *restrict columns) {
    const Picture *out = &job->out;
    ptrdiff_t length = (across->end - across->start) * job->source.channels;
    Runs runs = find_runs(out, out->width);
    for (ptrdiff_t top = 0; top < out->height; top += ROWS) {
        ptrdiff_t count = LESSER(ROWS, out->height - top);
        for (ptrdiff_t y = 0; y < count; y++) blend_down(job, down, across, top + y, rows + y * length);
        for (ptrdiff_t i = 0; i < length; i++)
            for (int y = 0; y < ROWS; y++) columns[i * ROWS + y] = rows[y * length + i];
        blend_across(job, across, (const Column *)columns, rows);
        for (ptrdiff_t y = 0; y < count; y++) {
            uint8_t *row = out->data + (top + y) * out->row_step;
            for (ptrdiff_t c = 0; c < runs.count; c++)
                store_run(job->type, rows + y * runs.count * runs.length + c, runs.count,
                          row + c * out->channel_step, runs.step, runs.length);
        }
    }
}

#ifdef AVX2
AVX2 /* on Arm, the plain build has NEON already */
#endif
static void blend_fast(const Job *job, const Taps *down, const Taps *across, double *rows, double *columns) {
    blend(job, down, across, rows, columns);
}

bool resize_deep(const Job *job, const Taps *down, const Taps *across) {
    ptrdiff_t length = (across->end - across->start) * job->source.channels;
    double *rows = calloc(GREATER(length, job->out.width * job->out.channels), sizeof(Column));
    double *columns = malloc(length * sizeof(Column));
    bool has_memory = rows && columns;
    if (has_memory && rayimg_simd()) blend_fast(job, down, across, rows, columns);
    else if (has_memory) blend(job, down, across, rows, columns);
    free(rows);
    free(columns);
    return has_memory;
}
