/* Resizes 8-bit pictures, in strips of LANES result rows that stay in the cache.
 *
 * Blending rows suits SIMD and blending columns does not. So a strip is blended down, transposed, blended
 * down again and transposed back. While it is transposed, each sample of a row is a block that can go
 * anywhere, so flipping and putting the channels first cost nothing.
 */
#include "resize.h"

typedef struct {
    const Job *job;
    const Taps *down, *across;
    const Loops *loops;
    ptrdiff_t in_length, out_length; /* samples in a row, of the source's columns in use and of the result */
    ptrdiff_t in_step, out_step;     /* the same, padded to whole blocks */
    ptrdiff_t column_gap, channel_gap; /* the order of a finished row's samples, which follows `out` */
    uint8_t *rows, *columns;
    uint8_t *packed;       /* a strip's source rows, if they cannot be blended where they lie */
    float *scale, *offset; /* for each sample of a finished row */
} Strip;

/* An odd number of blocks, or the rows would compete for a few sets of the cache. */
static ptrdiff_t padded(ptrdiff_t length) { return (length + LANES - 1) / LANES * LANES | LANES; }

/* The source rows that the result rows from `top` to `bottom` use. */
static ptrdiff_t count_rows(const Taps *down, ptrdiff_t top, ptrdiff_t bottom, ptrdiff_t *first) {
    ptrdiff_t start = down->end, end = 0;
    for (ptrdiff_t y = top; y < bottom; y++) {
        start = LESSER(start, down->first[y]);
        end = GREATER(end, down->first[y] + down->count[y]);
    }
    *first = start;
    return end - start;
}

INLINE void pack_pixels(const uint8_t *restrict in, ptrdiff_t column_step, ptrdiff_t channel_step,
                        uint8_t *restrict out, ptrdiff_t width, ptrdiff_t channels, bool alpha) {
    for (ptrdiff_t x = 0; x < width; x++, out += channels) {
        const uint8_t *pixel = in + x * column_step;
        for (ptrdiff_t c = 0; c < channels; c++) {
            uint8_t value = pixel[c * channel_step];
            if (alpha && c < channels - 1) {
                uint16_t product = value * pixel[(channels - 1) * channel_step] + 128;
                value = (uint16_t)(product + (product >> 8)) >> 8; /* over 255, rounded */
            }
            out[c] = value;
        }
    }
}

typedef uint16_t Pairs __attribute__((vector_size(16)));
typedef uint32_t Quads __attribute__((vector_size(16)));

INLINE Pairs over_255(Pairs products) { return (products + 128 + ((products + 128) >> 8)) >> 8; }

/* As `pack_pixels` with alpha, for adjacent pixels of two or four channels. Returns how many it did. */
INLINE ptrdiff_t multiply_by_alpha(const uint8_t *in, uint8_t *out, ptrdiff_t width, ptrdiff_t channels) {
    ptrdiff_t x = 0, count = sizeof(Pairs) / channels;
    for (; __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && x + count <= width; x += count) {
        Pairs pairs;
        memcpy(&pairs, in + x * channels, sizeof pairs);
        Pairs even = pairs & 255, odd = pairs >> 8;
        if (channels == 4) {
            Quads alpha = (Quads)odd >> 16;
            even = over_255(even * (Pairs)(alpha | alpha << 16));
            odd = over_255(odd * (Pairs)(alpha | 255 << 16));
        } else {
            even = over_255(even * odd);
        }
        pairs = even | odd << 8;
        memcpy(out + x * channels, &pairs, sizeof pairs);
    }
    return x;
}

/* Copies a row so that its samples are adjacent, and multiplies its colours by their alpha. */
static void pack_row(const Job *job, const uint8_t *in, uint8_t *out, ptrdiff_t width) {
    ptrdiff_t channels = job->source.channels, step = job->source.column_step, gap = job->source.channel_step;
    ptrdiff_t done = 0;
    if (job->alpha && gap == 1 && step == channels && (channels == 2 || channels == 4))
        done = multiply_by_alpha(in, out, width, channels);
    if (done == width) return;
    in += done * step, out += done * channels, width -= done;
    /* The usual numbers of channels are spelt out so that each gets a loop of its own. */
    if (job->alpha) pack_pixels(in, step, gap, out, width, channels, true);
    else if (channels == 3) pack_pixels(in, step, gap, out, width, 3, false);
    else if (channels == 1) pack_pixels(in, step, gap, out, width, 1, false);
    else pack_pixels(in, step, gap, out, width, channels, false);
}

static void blend_down(const Strip *strip, ptrdiff_t top, ptrdiff_t bottom) {
    const Picture *source = &strip->job->source;
    const Taps *down = strip->down, *across = strip->across;
    ptrdiff_t first, count = count_rows(down, top, bottom, &first);
    ptrdiff_t step = source->row_step, length = strip->in_length;
    const uint8_t *corner = source->data + first * step + across->start * source->column_step;
    if (strip->packed) {
        for (ptrdiff_t y = 0; y < count; y++)
            pack_row(strip->job, corner + y * step, strip->packed + y * strip->in_step,
                     across->end - across->start);
        corner = strip->packed;
        step = strip->in_step;
        length = GREATER(length, LANES);
    }
    for (ptrdiff_t y = top; y < bottom; y++) {
        const uint8_t *in = corner + (down->first[y] - first) * step;
        const int16_t *weights = down->fixed + y * down->most;
        uint8_t *out = strip->rows + (y - top) * strip->in_step;
        strip->loops->blend(in, step, weights, down->count[y], out, LANES, length / LANES);
        ptrdiff_t last = length - LANES; /* overlaps the block before, so nothing is read past the row */
        if (length % LANES) strip->loops->blend(in + last, step, weights, down->count[y], out + last, 0, 1);
    }
}

/* Takes the strip from `rows`, and leaves the finished one in `columns`. */
static void blend_across(const Strip *strip) {
    const Job *job = strip->job;
    const Taps *across = strip->across;
    ptrdiff_t channels = job->source.channels, width = job->out.width;
    for (ptrdiff_t i = 0; i < strip->in_length; i += LANES)
        strip->loops->transpose(strip->rows + i, strip->in_step, strip->columns + i * LANES, LANES);
    for (ptrdiff_t c = 0; c < job->out.channels; c += channels) { /* more than once to repeat grey */
        for (ptrdiff_t x = 0; x < width; x++) {
            ptrdiff_t place = (job->flip ? width - 1 - x : x) * strip->column_gap + c * strip->channel_gap;
            strip->loops->blend(strip->columns + (across->first[x] - across->start) * channels * LANES,
                                channels * LANES, across->fixed + x * across->most, across->count[x],
                                strip->rows + place * LANES, strip->channel_gap * LANES, channels);
        }
    }
    for (ptrdiff_t i = 0; i < strip->out_length; i += LANES)
        strip->loops->transpose(strip->rows + i * LANES, LANES, strip->columns + i, strip->out_step);
}

static void divide_by_alpha(const Strip *strip, uint8_t *row) {
    ptrdiff_t colours = strip->job->out.channels - 1, gap = strip->channel_gap;
    for (ptrdiff_t x = 0, width = strip->job->out.width, step = strip->column_gap; x < width; x++) {
        uint8_t *pixel = row + x * step, alpha = pixel[colours * gap];
        if (alpha == 255) continue;
        uint32_t factor = alpha ? (255u << 16) / alpha : 0;
        for (ptrdiff_t c = 0; c < colours; c++)
            pixel[c * gap] = (LESSER(pixel[c * gap], alpha) * factor + (1 << 15)) >> 16;
    }
}

/* Stores `length` samples of a finished row from sample `start` on, `step` bytes apart. */
static void store_run(const Strip *strip, const uint8_t *row, ptrdiff_t start, ptrdiff_t length, uint8_t *out,
                      ptrdiff_t step) {
    const uint8_t *in = row + start;
    if (!strip->scale) {
        if (step == 1) memcpy(out, in, length);
        else for (ptrdiff_t i = 0; i < length; i++) out[i * step] = in[i];
        return;
    }
    const float *scale = strip->scale + start, *offset = strip->offset + start;
    if (step == sizeof(float)) strip->loops->normalize(in, scale, offset, out, length);
    else normalize_apart(in, scale, offset, out, step, length);
}

static void store(const Strip *strip, ptrdiff_t top, ptrdiff_t bottom) {
    const Picture *out = &strip->job->out;
    if (strip->job->alpha)
        for (ptrdiff_t y = top; y < bottom; y++)
            divide_by_alpha(strip, strip->columns + (y - top) * strip->out_step);
    bool is_planar = strip->column_gap == 1;
    for (ptrdiff_t c = 0; c < (is_planar ? out->channels : 1); c++) {
        for (ptrdiff_t y = top; y < bottom; y++) {
            const uint8_t *row = strip->columns + (y - top) * strip->out_step;
            uint8_t *to = out->data + y * out->row_step + c * out->channel_step;
            if (is_planar) store_run(strip, row, c * out->width, out->width, to, out->column_step);
            else store_run(strip, row, 0, strip->out_length, to, out->channel_step);
        }
    }
}

static bool allocate(Strip *strip) {
    const Job *job = strip->job;
    const Picture *source = &job->source, *out = &job->out;
    size_t size = LANES * GREATER(strip->in_step, strip->out_step);
    if (posix_memalign((void **)&strip->rows, LANES, size)) return false;
    if (posix_memalign((void **)&strip->columns, LANES, size)) return false;
    if (job->alpha || strip->in_length < LANES || source->column_step != source->channels ||
        (source->channels > 1 && source->channel_step != 1)) {
        ptrdiff_t most = 1, first;
        for (ptrdiff_t top = 0; top < out->height; top += LANES) {
            ptrdiff_t count = count_rows(strip->down, top, LESSER(top + LANES, out->height), &first);
            most = GREATER(most, count);
        }
        if (!(strip->packed = malloc(most * strip->in_step))) return false;
    }
    if (!job->scale) return true;
    if (!(strip->scale = malloc(2 * strip->out_length * sizeof(float)))) return false;
    strip->offset = strip->scale + strip->out_length;
    for (ptrdiff_t c = 0; c < out->channels; c++) {
        for (ptrdiff_t x = 0; x < out->width; x++) {
            strip->scale[x * strip->column_gap + c * strip->channel_gap] = job->scale[c];
            strip->offset[x * strip->column_gap + c * strip->channel_gap] = job->offset[c];
        }
    }
    return true;
}

bool resize_bytes(const Job *job, const Taps *down, const Taps *across) {
    const Picture *out = &job->out;
    bool is_interleaved = out->column_step == out->channels * out->channel_step;
    Strip strip = {job, down, across, choose_loops(),
                   .in_length = (across->end - across->start) * job->source.channels,
                   .out_length = out->width * out->channels,
                   .column_gap = is_interleaved ? out->channels : 1,
                   .channel_gap = is_interleaved ? 1 : out->width};
    strip.in_step = padded(strip.in_length);
    strip.out_step = padded(strip.out_length);
    bool has_memory = allocate(&strip);
    for (ptrdiff_t top = 0; has_memory && top < out->height; top += LANES) {
        ptrdiff_t bottom = LESSER(top + LANES, out->height);
        blend_down(&strip, top, bottom);
        blend_across(&strip);
        store(&strip, top, bottom);
    }
    finish_stores();
    free(strip.rows);
    free(strip.columns);
    free(strip.packed);
    free(strip.scale);
    return has_memory;
}
