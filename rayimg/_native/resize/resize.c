/* Chooses the way to do a job, and does those that only move samples. */
#include <math.h>

#include "resize.h"

static bool is_packed(const Picture *picture, ptrdiff_t sample_size) {
    return picture->column_step == picture->channels * sample_size &&
           (picture->channels == 1 || picture->channel_step == sample_size);
}

static void copy_rows(const Job *job) {
    const Picture *source = &job->source, *out = &job->out;
    const uint8_t *corner =
        source->data + (ptrdiff_t)job->top * source->row_step + (ptrdiff_t)job->left * source->column_step;
    for (ptrdiff_t y = 0; y < out->height; y++)
        memmove(out->data + y * out->row_step, corner + y * source->row_step, out->width * out->column_step);
}

INLINE void pick_samples(const Job *job, const Taps *down, const Taps *across, ptrdiff_t size) {
    const Picture source = job->source, out = job->out;
    const ptrdiff_t *columns = across->first, step = job->flip ? -out.column_step : out.column_step;
    for (ptrdiff_t y = 0; y < out.height; y++) {
        for (ptrdiff_t c = 0; c < out.channels; c++) {
            const uint8_t *from =
                source.data + down->first[y] * source.row_step + c % source.channels * source.channel_step;
            uint8_t *to = out.data + y * out.row_step + c * out.channel_step;
            if (job->flip) to += (out.width - 1) * out.column_step;
            for (ptrdiff_t x = 0; x < out.width; x++)
                memmove(to + x * step, from + columns[x] * source.column_step, size);
        }
    }
}

static bool resize_by_taps(const Job *job, const Taps *down, const Taps *across) {
    if (job->type == UINT8) return resize_bytes(job, down, across);
    if (job->filter != NEAREST) return resize_deep(job, down, across);
    switch (job->sample_size) { /* a constant size makes each move one instruction */
    case 1: pick_samples(job, down, across, 1); break;
    case 2: pick_samples(job, down, across, 2); break;
    case 4: pick_samples(job, down, across, 4); break;
    case 8: pick_samples(job, down, across, 8); break;
    default: pick_samples(job, down, across, job->sample_size);
    }
    return true;
}

static bool carry_out(const Job *asked) {
    Job job = *asked;
    const Picture *source = &job.source, *out = &job.out;
    if (job.height == out->height && job.width == out->width && job.top == floor(job.top) &&
        job.left == floor(job.left)) {
        job.filter = NEAREST;
        if (!job.flip && !job.scale && source->channels == out->channels &&
            is_packed(source, job.sample_size) && is_packed(out, job.sample_size)) {
            copy_rows(&job);
            return true;
        }
        bool is_planar = out->column_step == (job.scale ? (ptrdiff_t)sizeof(float) : 1);
        if (!job.flip && job.type == UINT8 && source->channels == 3 && is_packed(source, 1) && is_planar)
            return split_planes(&job);
    }
    job.alpha &= job.filter != NEAREST && source->channels > 1;
    Taps down = {0}, across = {0};
    bool is_done = find_taps(&down, job.filter, job.top, job.height, source->height, out->height) &&
                   find_taps(&across, job.filter, job.left, job.width, source->width, out->width) &&
                   resize_by_taps(&job, &down, &across);
    free(down.weights);
    free(across.weights);
    return is_done;
}

static bool is_inside(double start, double length, ptrdiff_t limit) {
    const double slack = 0.01; /* how far rounding may have pushed a box past the edge, in pixels */
    return limit > 0 && start >= -slack && length > 0 && start + length <= limit + slack;
}

Resized resize(const Job *job) {
    const Picture *source = &job->source, *out = &job->out;
    if (source->channels != out->channels && source->channels != 1) return CHANNELS_DIFFER;
    if (!is_inside(job->top, job->height, source->height) || !is_inside(job->left, job->width, source->width))
        return BOX_IS_OUTSIDE;
    if ((job->type != UINT8 && (job->scale || job->alpha)) || (job->type == OPAQUE && job->filter != NEAREST))
        return TYPE_IS_UNFIT;
    return !out->height || !out->width || !out->channels || carry_out(job) ? RESIZED : NO_MEMORY;
}
