/* Takes a lane's runs to pixels, through strips of samples that are small enough to stay in the cache.
 *
 * Only the blocks under the job's window are transformed. The choices of size and upsampling are libjpeg's.
 */
#include "decoder.h"

#ifdef AVX2

static bool make_room(Room *room, size_t size) {
    if (size > room->size) {
        free(room->data);
        room->size = (room->data = malloc(size)) ? size : 0;
    }
    return room->data;
}

static bool is_inside(const Window *window, ptrdiff_t height, ptrdiff_t width) {
    return window->top >= 0 && window->height > 0 && window->height <= height - window->top &&
           window->left >= 0 && window->width > 0 && window->width <= width - window->left &&
           window->left % 2 == 0;
}

/* The blocks that hold some pixels, and the neighbours that upsampling blends with them. */
static void span_blocks(ptrdiff_t start, ptrdiff_t length, bool is_halved, int size, ptrdiff_t *first,
                        ptrdiff_t *count) {
    ptrdiff_t last = start + length - 1;
    if (is_halved) start = GREATER(start / 2 - 1, 0), last = last / 2 + 1;
    *first = start / size;
    *count = last / size + 1 - *first;
}

static Upsampling choose_upsampling(const Lane *lane, bool halves_columns) {
    if (lane->frame.is_rgb) return NO_CHROMA;
    bool blends = lane->job->factor < 8;
    if (!halves_columns) return lane->halves_rows && blends ? BLEND_DOWN : AS_IT_IS;
    return !blends || lane->planes[1].width <= 2 ? REPEAT_ACROSS
           : lane->halves_rows                   ? BLEND_BOTH
                                                 : BLEND_ACROSS;
}

bool open_strips(Lane *lane) {
    const Frame *frame = &lane->frame;
    const JpegJob *job = lane->job;
    const Window *window = &job->window;
    int factor = job->factor, across = frame->components[0].across, down = frame->components[0].down;
    if (factor != 1 && factor != 2 && factor != 4 && factor != 8) return false;
    if (!is_inside(window, divide_up(frame->height, factor), divide_up(frame->width, factor))) return false;
    /* In a smaller 4:2:0 picture, the chroma is reduced less and then needs no upsampling. */
    bool keeps_chroma = across == 2 && down == 2 && factor > 1, halves_columns = across == 2 && !keeps_chroma;
    lane->halves_rows = down == 2 && !keeps_chroma;
    size_t starts[4] = {ROW_MARGIN};
    for (int index = 0; index < frame->channels; index++) {
        const Component *component = &frame->components[index];
        Plane *plane = &lane->planes[index];
        plane->size = (index && keeps_chroma ? 16 : 8) / factor;
        plane->ring = 2 * component->down * plane->size;
        plane->height = divide_up(frame->height * component->down * plane->size, 8 * down);
        plane->width = divide_up(frame->width * component->across * plane->size, 8 * across);
        /* An odd number of cache lines, or the rows would compete for a few sets of the cache. */
        plane->step = 64 * (divide_up(plane->width + 8 * GROUP + ROW_MARGIN, 64) | 1);
        span_blocks(window->top, window->height, index && lane->halves_rows, plane->size, &plane->blocks.top,
                    &plane->blocks.height);
        span_blocks(window->left, window->width, index && halves_columns, plane->size, &plane->blocks.left,
                    &plane->blocks.width);
        starts[index + 1] = starts[index] + plane->ring * plane->step;
    }
    lane->upsampling = frame->channels == 1 ? NO_CHROMA : choose_upsampling(lane, halves_columns);
    lane->next_row = window->top;
    if (!make_room(&lane->strips, starts[frame->channels] + 64)) return false;
    for (int index = 0; index < frame->channels; index++)
        lane->planes[index].samples =
            lane->strips.data + (-(uintptr_t)lane->strips.data & 63) + starts[index];
    if (!job->out && !make_room(&lane->borrowed, window->height * window->width * frame->channels))
        return false;
    lane->out = job->out ?: lane->borrowed.data;
    return true;
}

static uint8_t *row_of(const Plane *plane, ptrdiff_t row) {
    return plane->samples + (row & (plane->ring - 1)) * plane->step;
}

/* Transforms the groups of a finished run, and leaves it all zeros. False if a value would overflow. */
AVX2 bool transform_run(Decoder *decoder, Lane *lane) {
    int16_t *group = decoder->coefficients + lane->number * RUN_BLOCKS * 64;
    bool is_sound = true;
    for (int index = 0; index < lane->frame.channels; index++) {
        const Component *component = &lane->frame.components[index];
        const Plane *plane = &lane->planes[index];
        const Window *needed = &plane->blocks;
        ptrdiff_t top = lane->unit_row * component->down, left = lane->unit_column * component->across;
        for (ptrdiff_t y = top; y < top + component->down; y++) {
            bool is_needed = y >= needed->top && y < needed->top + needed->height;
            uint8_t *row = row_of(plane, y * plane->size);
            for (ptrdiff_t x = left; x < left + lane->run_units * component->across;
                 x += GROUP, group += 64 * GROUP) {
                if (is_needed && x + GROUP > needed->left && x < needed->left + needed->width)
                    is_sound &= decoder->kernels->transform(group, plane->quantiser, plane->size,
                                                            row + x * plane->size, plane->step);
                else decoder->kernels->clear(group);
            }
        }
    }
    return is_sound;
}

/* Blending at the picture's left and right edges takes the edge for its own neighbour. */
static void repeat_edges(const Plane *plane, ptrdiff_t top) {
    for (ptrdiff_t y = top; y < top + plane->size; y++) {
        uint8_t *row = row_of(plane, y);
        row[-1] = row[0], row[plane->width] = row[plane->width - 1];
    }
}

/* Writes the rows of the window that a finished row of units completes. */
void write_rows(const Decoder *decoder, Lane *lane) {
    const Window *window = &lane->job->window;
    const Plane *luma = lane->planes, *chroma = lane->planes + 1;
    Upsampling upsampling = lane->upsampling;
    bool blends_across = upsampling == BLEND_ACROSS || upsampling == BLEND_BOTH;
    bool waits =
        (upsampling == BLEND_DOWN || upsampling == BLEND_BOTH) && lane->unit_row + 1 < lane->units_down;
    ptrdiff_t end = LESSER((lane->unit_row + 1) * luma->ring / 2 - waits, window->top + window->height);
    ptrdiff_t left = blends_across || upsampling == REPEAT_ACROSS ? window->left / 2 : window->left;
    for (int c = 0; blends_across && c < 2; c++) repeat_edges(&chroma[c], lane->unit_row * chroma->size);
    for (; lane->next_row < end; lane->next_row++) {
        ptrdiff_t y = lane->next_row;
        uint8_t *out = lane->out + (y - window->top) * window->width * lane->frame.channels;
        SampleRows rows = {row_of(luma, y) + window->left, .is_lower = y % 2};
        if (lane->frame.channels == 1) {
            memcpy(out, rows.luma, window->width);
            continue;
        }
        ptrdiff_t near = y >> lane->halves_rows;
        ptrdiff_t far = rows.is_lower ? LESSER(near + 1, chroma->height - 1) : GREATER(near - 1, 0);
        for (int c = 0; c < 2; c++)
            rows.near[c] = row_of(&chroma[c], near) + left, rows.far[c] = row_of(&chroma[c], far) + left;
        decoder->kernels->colour(&rows, upsampling, out, window->width);
    }
}
#endif
