/* Which source pixels make each result, and with what weights. The geometry is Pillow's. */
#include <math.h>

#include "resize.h"

static double weigh(Filter filter, double distance) {
    double x = fabs(distance);
    if (filter == BILINEAR) return x < 1 ? 1 - x : 0;
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

static ptrdiff_t clamp(double place, ptrdiff_t low, ptrdiff_t high) {
    return place < low ? low : place > high ? high : (ptrdiff_t)place;
}

/* Pillow holds the box as float32 and adds the step up. Both decide a centre that falls on an edge. */
static void pick(Taps *taps, double start, double length, ptrdiff_t limit, ptrdiff_t results) {
    bool is_copy = length == results && start == floor(start);
    double step = is_copy ? 1 : (double)((float)(start + length) - (float)start) / results;
    double centre = (is_copy ? start : (float)start) + step / 2;
    for (ptrdiff_t i = 0; i < results; i++, centre += step) {
        taps->first[i] = clamp(centre, 0, limit - 1);
        taps->count[i] = 1;
        taps->weights[i] = 1;
        taps->fixed[i] = 1 << FIXED_BITS;
    }
}

/* Rounds the running total rather than each weight, so that they sum to one and flat areas stay flat. */
static void scale_to_one(double *weights, int16_t *fixed, ptrdiff_t count, double total) {
    double share = 1 / total, so_far = 1; /* from 1, as casting rounds negative numbers the other way */
    int32_t given = 1 << FIXED_BITS;
    for (ptrdiff_t k = 0; k < count; k++) {
        so_far += weights[k] *= share;
        int32_t due = (int32_t)(so_far * (1 << FIXED_BITS) + 0.5);
        fixed[k] = (int16_t)(due - given);
        given = due;
    }
}

static void spread(Taps *taps, Filter filter, double start, double step, double reach, ptrdiff_t limit,
                   ptrdiff_t results) {
    double narrowing = 1 / GREATER(step, 1);
    for (ptrdiff_t i = 0; i < results; i++) {
        double centre = start + (i + 0.5) * step, total = 0, *weights = taps->weights + i * taps->most;
        centre = LESSER(GREATER(centre, 0), limit);
        ptrdiff_t first = clamp(centre - reach + 0.5, 0, limit - 1), count = 0;
        ptrdiff_t end = clamp(centre + reach + 0.5, first + 1, LESSER(limit, first + taps->most));
        /* Zero weights at either end are dropped: they cost time, and would spread a NaN. */
        for (ptrdiff_t x = first; x < end; x++) {
            double weight = weigh(filter, (x + 0.5 - centre) * narrowing);
            if (count || weight != 0) total += weights[count++] = weight;
            else first++;
        }
        while (weights[count - 1] == 0) count--;
        taps->first[i] = first;
        taps->count[i] = count;
        scale_to_one(weights, taps->fixed + i * taps->most, count, total);
    }
}

/* All the arrays share one allocation, which the caller frees through `weights`. */
bool find_taps(Taps *taps, Filter filter, double start, double length, ptrdiff_t limit, ptrdiff_t results) {
    double step = length / results, reach = (filter == BICUBIC ? 2 : 1) * GREATER(step, 1);
    taps->most = filter == NEAREST ? 1 : clamp(2 * reach + 2, 1, limit);
    ptrdiff_t all = results * taps->most;
    taps->weights = malloc(all * (sizeof(double) + sizeof(int16_t)) + 2 * results * sizeof(ptrdiff_t));
    if (!taps->weights) return false;
    taps->first = (ptrdiff_t *)(taps->weights + all);
    taps->count = taps->first + results;
    taps->fixed = (int16_t *)(taps->count + results);

    if (filter == NEAREST) pick(taps, start, length, limit, results);
    else spread(taps, filter, start, step, reach, limit, results);
    taps->start = limit;
    taps->end = 0;
    for (ptrdiff_t i = 0; i < results; i++) {
        taps->start = LESSER(taps->start, taps->first[i]);
        taps->end = GREATER(taps->end, taps->first[i] + taps->count[i]);
    }
    return true;
}
