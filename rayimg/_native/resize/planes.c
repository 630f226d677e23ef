/* Puts the channels of packed 8-bit RGB first, and may normalise them, where no pixel is blended. */
#include "resize.h"

bool split_planes(const Job *job) {
    const Picture *source = &job->source, *out = &job->out;
    const Loops *loops = choose_loops();
    ptrdiff_t width = out->width;
    float *scale = malloc(3 * width * (2 * sizeof(float) + 1));
    if (!scale) return false;
    float *offset = scale + 3 * width;
    uint8_t *planes = (uint8_t *)(offset + 3 * width);
    for (int c = 0; job->scale && c < 3; c++)
        for (ptrdiff_t x = c * width; x < (c + 1) * width; x++)
            scale[x] = job->scale[c], offset[x] = job->offset[c];
    const uint8_t *in = source->data + (ptrdiff_t)job->top * source->row_step + (ptrdiff_t)job->left * 3;
    for (ptrdiff_t y = 0; y < out->height; y++) {
        loops->split(in + y * source->row_step, planes, width);
        for (ptrdiff_t c = 0, start = 0; c < 3; c++, start += width) {
            uint8_t *to = out->data + y * out->row_step + c * out->channel_step;
            if (job->scale) loops->normalize(planes + start, scale + start, offset + start, to, width);
            else memcpy(to, planes + start, width);
        }
    }
    finish_stores();
    free(scale);
    return true;
}
