#include "targets.h"

#include <math.h>

uint8_t *place_as_stored(const Chunk *chunk, ptrdiff_t file) {
    const Stored *stored = &chunk->stored[file];
    const Target *target = &chunk->targets[file * chunk->targets_each];
    bool is_upright = !stored->swaps_axes && !stored->flips_rows && !stored->flips_columns && !target->flip;
    bool is_whole =
        !target->top && !target->left && target->height == stored->height && target->width == stored->width;
    bool is_alike = target->rows == stored->height && target->columns == stored->width &&
                    target->channels == stored->channels && !target->scale;
    bool is_packed = target->row_step == stored->width * stored->channels &&
                     target->column_step == stored->channels &&
                     (target->channel_step == 1 || stored->channels == 1);
    return chunk->targets_each == 1 && is_upright && is_whole && is_alike && is_packed ? chunk->outs[file]
                                                                                       : NULL;
}

/* The job of a target, on an upright picture that is `factor` times smaller and has no pixels yet. */
static Job job_of(const Target *target, const Stored *stored, int factor) {
    ptrdiff_t height = stored->swaps_axes ? stored->width : stored->height;
    ptrdiff_t width = stored->swaps_axes ? stored->height : stored->width;
    Picture source = {NULL, divide_up(height, factor), divide_up(width, factor), stored->channels};
    /* The last stored row and column stand for less than the others, and a flip puts them first. */
    double top = stored->flips_rows ? source.height - (double)height / factor : 0;
    double left = stored->flips_columns ? source.width - (double)width / factor : 0;
    Picture out = {NULL, target->rows, target->columns, target->channels,
                   target->row_step, target->column_step, target->channel_step};
    return (Job){source,
                 out,
                 top + target->top / factor,
                 left + target->left / factor,
                 target->height / factor,
                 target->width / factor,
                 target->scale,
                 target->offset,
                 1,
                 UINT8,
                 target->filter,
                 target->flip,
                 target->alpha};
}

/* Widens `span` to the stored pixels that the widest filter reaches along one axis. */
static void widen_span(ptrdiff_t span[2], double start, double length, ptrdiff_t results, ptrdiff_t limit,
                       bool is_flipped) {
    double reach = 1.5 * GREATER(length / results, 1) + 2;
    ptrdiff_t first = fmin(fmax(start - reach, 0), limit),
              end = fmin(fmax(start + length + reach + 1, 0), limit);
    span[0] = LESSER(span[0], is_flipped ? limit - end : first);
    span[1] = GREATER(span[1], is_flipped ? limit - first : end);
}

Window window_of_targets(const Chunk *chunk, ptrdiff_t file, int factor) {
    const Stored *stored = &chunk->stored[file];
    ptrdiff_t spans[2][2] = {{INT32_MAX, 0}, {INT32_MAX, 0}}, *down = spans[0], *across = spans[1];
    for (ptrdiff_t i = 0; i < chunk->targets_each; i++) {
        Job job = job_of(&chunk->targets[file * chunk->targets_each + i], stored, factor);
        widen_span(spans[stored->swaps_axes], job.top, job.height, job.out.height, job.source.height,
                   stored->flips_rows);
        widen_span(spans[!stored->swaps_axes], job.left, job.width, job.out.width, job.source.width,
                   stored->flips_columns);
    }
    across[0] -= across[0] % 2; /* chroma comes in pairs of columns */
    return (Window){down[0], across[0], down[1] - down[0], across[1] - across[0]};
}

bool fill_targets(const Chunk *chunk, ptrdiff_t file, int factor, Window window, const uint8_t *pixels) {
    const Stored *stored = &chunk->stored[file];
    ptrdiff_t steps[2] = {window.width * stored->channels, stored->channels};
    for (ptrdiff_t i = file * chunk->targets_each; i < (file + 1) * chunk->targets_each; i++) {
        Job job = job_of(&chunk->targets[i], stored, factor);
        Picture *source = &job.source;
        /* The job sees the whole picture, so that its weights are the same as without a window. */
        ptrdiff_t corner = -window.top * steps[0] - window.left * steps[1];
        source->row_step = steps[stored->swaps_axes], source->column_step = steps[!stored->swaps_axes];
        source->channel_step = 1;
        if (stored->flips_rows) corner += (source->height - 1) * source->row_step, source->row_step *= -1;
        if (stored->flips_columns)
            corner += (source->width - 1) * source->column_step, source->column_step *= -1;
        source->data = (uint8_t *)((uintptr_t)pixels + corner), job.out.data = chunk->outs[i];
        if (resize(&job) != RESIZED) return false;
    }
    return true;
}
