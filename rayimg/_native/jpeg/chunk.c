/* Takes a chunk of JPEG files, or of a container's tiles, from their bytes to their places. */
#include "../targets.h"
#include "jpeg.h"

typedef struct {
    const Chunk *chunk;
    const JpegJob *jobs;
} Context;

/* The same rule as `decode_reduced` in formats/jpeg/codec.py. */
static int choose_factor(const Chunk *chunk, ptrdiff_t file) {
    double most = LESSER(chunk->stored[file].height, chunk->stored[file].width) / 8.0;
    for (ptrdiff_t i = 0; i < chunk->targets_each; i++)
        most = LESSER(most, chunk->targets[file * chunk->targets_each + i].most_reduced);
    return most >= 8 ? 8 : most >= 4 ? 4 : most >= 2 ? 2 : 1;
}

static bool finish(void *context, size_t file, const uint8_t *pixels) {
    const JpegJob *job = &((Context *)context)->jobs[file];
    return fill_targets(((Context *)context)->chunk, file, job->factor, job->window, pixels);
}

EXPORT void rayimg_decode_jpegs(const Chunk *chunk) {
    JpegJob *jobs = calloc(chunk->count, sizeof *jobs);
    if (!jobs) return;
    for (ptrdiff_t i = 0; i < chunk->count; i++) {
        const Stored *stored = &chunk->stored[i];
        JpegJob *job = &jobs[i];
        *job = (JpegJob){.data = chunk->files[i], .size = chunk->sizes[i], .out = place_as_stored(chunk, i),
                         .height = stored->height, .width = stored->width, .channels = stored->channels,
                         .factor = 1, .window = {0, 0, stored->height, stored->width}};
        if (job->out || !job->size) continue;
        job->factor = choose_factor(chunk, i);
        job->window = window_of_targets(chunk, i, job->factor);
    }
    jpeg_decode(jobs, chunk->count, finish, &(Context){chunk, jobs});
    for (ptrdiff_t i = 0; i < chunk->count; i++) chunk->is_done[i] = jobs[i].is_done;
    free(jobs);
}

/* What all the tiles of a container share. */
typedef struct {
    const uint8_t *tables;
    ptrdiff_t tables_size, height, width, channels, factor, colours;
} Tiles;

EXPORT void rayimg_decode_jpeg_tiles(const Tiles *tiles, ptrdiff_t count, const uint8_t *const *data,
                                     const ptrdiff_t *sizes, uint8_t *const *outs, bool *is_done) {
    JpegJob *jobs = calloc(count, sizeof *jobs);
    if (!jobs) return;
    Window whole = {0, 0, divide_up(tiles->height, tiles->factor), divide_up(tiles->width, tiles->factor)};
    for (ptrdiff_t i = 0; i < count; i++)
        jobs[i] = (JpegJob){.data = data[i], .size = sizes[i], .out = outs[i], .colours = tiles->colours,
                            .tables = tiles->tables, .tables_size = tiles->tables_size,
                            .height = tiles->height, .width = tiles->width, .channels = tiles->channels,
                            .factor = tiles->factor, .window = whole};
    jpeg_decode(jobs, count, NULL, NULL);
    for (ptrdiff_t i = 0; i < count; i++) is_done[i] = jobs[i].is_done;
    free(jobs);
}
