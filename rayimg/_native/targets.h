/* Where the pixels of a chunk of files go, and how they are cropped and resized on the way. */
#pragma once

#include "resize/resize.h"

/* One result. The fields are those of a resize `Job`; the box is in the upright picture at its full size. */
typedef struct {
    double top, left, height, width;
    double most_reduced; /* a decoder may make the picture up to this many times smaller first */
    ptrdiff_t rows, columns, channels, row_step, column_step, channel_step;
    const float *scale, *offset;
    Filter filter;
    bool flip, alpha;
} Target;

/* A picture of 8-bit samples, as its file stores it. */
typedef struct {
    ptrdiff_t height, width, channels;
    ptrdiff_t start; /* of its coded data in the file, where the format needs that */
    bool swaps_axes, flips_rows, flips_columns; /* the steps that make it upright, in this order */
} Stored;

typedef struct {
    ptrdiff_t count, targets_each;
    const uint8_t *const *files;
    const ptrdiff_t *sizes;
    const Stored *stored;
    const Target *targets; /* `targets_each` for each file, and as many `outs` */
    uint8_t *const *outs;
    bool *is_done;
} Chunk;

/* The one target of a file that wants all of its pixels just as they are stored; else NULL. */
uint8_t *place_as_stored(const Chunk *chunk, ptrdiff_t file);
/* The part of the stored picture, made `factor` times smaller, that a file's targets read. */
Window window_of_targets(const Chunk *chunk, ptrdiff_t file, int factor);
/* Fills a file's targets from the packed pixels of such a part. False if one is not sound, or memory ran out.
 */
bool fill_targets(const Chunk *chunk, ptrdiff_t file, int factor, Window window, const uint8_t *pixels);
