/* Takes a chunk of small, plain PNGs from their bytes to their places. */
#include "../targets.h"
#include "png.h"

/* libdeflate_alloc_decompressor, libdeflate_zlib_decompress and libdeflate_free_decompressor */
typedef struct {
    void *(*start)(void);
    int (*inflate)(void *, const void *, size_t, void *, size_t, size_t *);
    void (*end)(void *);
} Libdeflate;

typedef struct {
    const Libdeflate *library;
    void *inflater;
    uint8_t *joined, *rows, *pixels, *zeros;
} Scratch;

/* Copies the content of the IDAT chunks to `joined`. Gives its length, or 0 if a chunk is cut short. */
static size_t join_chunks(const uint8_t *file, size_t size, size_t at, uint8_t *joined) {
    size_t length = 0;
    for (const uint8_t *chunk; at + 8 <= size && !memcmp((chunk = file + at) + 4, "IDAT", 4);) {
        size_t count = (size_t)chunk[0] << 24 | chunk[1] << 16 | chunk[2] << 8 | chunk[3];
        if (count > size || (at += count + 12) > size) return 0;
        memcpy(joined + length, chunk + 8, count);
        length += count;
    }
    return length;
}

static bool decode_png(const Chunk *chunk, ptrdiff_t file, const Scratch *scratch) {
    const Stored *stored = &chunk->stored[file];
    ptrdiff_t length = stored->width * stored->channels;
    size_t packed = join_chunks(chunk->files[file], chunk->sizes[file], stored->start, scratch->joined);
    uint8_t *place = place_as_stored(chunk, file), *pixels = place ?: scratch->pixels;
    size_t size = stored->height * (length + 1);
    const Libdeflate *library = scratch->library;
    if (!packed || library->inflate(scratch->inflater, scratch->joined, packed, scratch->rows, size, NULL))
        return false;
    if (!unfilter_rows(scratch->rows, scratch->zeros, pixels, stored->height, length, stored->channels))
        return false;
    return place || fill_targets(chunk, file, 1, (Window){0, 0, stored->height, stored->width}, pixels);
}

EXPORT void rayimg_decode_pngs(const Chunk *chunk, const Libdeflate *library) {
    ptrdiff_t most = 1, longest = 1; /* bytes of a file or of its filtered rows; bytes of one row */
    for (ptrdiff_t i = 0; i < chunk->count; i++) {
        const Stored *stored = &chunk->stored[i];
        ptrdiff_t length = stored->width * stored->channels;
        longest = GREATER(longest, length);
        most = GREATER(most, GREATER(chunk->sizes[i], stored->height * (length + 1)));
    }
    Scratch scratch = {library, library->start(), malloc(most), malloc(most), malloc(most), calloc(longest, 1)};
    if (scratch.inflater && scratch.joined && scratch.rows && scratch.pixels && scratch.zeros)
        for (ptrdiff_t i = 0; i < chunk->count; i++) chunk->is_done[i] = decode_png(chunk, i, &scratch);
    if (scratch.inflater) library->end(scratch.inflater);
    free(scratch.joined), free(scratch.rows), free(scratch.pixels), free(scratch.zeros);
}
