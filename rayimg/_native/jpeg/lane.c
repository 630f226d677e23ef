/* Takes one file from stop to stop. A lane stops at the end of each run, and at each restart marker. */
#include "decoder.h"

#ifdef AVX2

enum { FIRST_RESTART = 0xD0, END = 0xD9 };

/* The row and the column of each coefficient, in the file's order, as the digits of an octal number. */
static const uint8_t ZIGZAG[64] = {
    000, 001, 010, 020, 011, 002, 003, 012, 021, 030, 040, 031, 022, 013, 004, 005,
    014, 023, 032, 041, 050, 060, 051, 042, 033, 024, 015, 006, 007, 016, 025, 034,
    043, 052, 061, 070, 071, 062, 053, 044, 035, 026, 017, 027, 036, 045, 054, 063,
    072, 073, 064, 055, 046, 037, 047, 056, 065, 074, 075, 066, 057, 067, 076, 077,
};
static uint16_t in_group[64]; /* by the file's order */

__attribute__((constructor)) static void order_coefficients(void) {
    for (int i = 0; i < 64; i++) in_group[i] = coefficient_index(ZIGZAG[i] / 8, ZIGZAG[i] % 8);
}

static unsigned lookup_of(const Lane *lane, int slot) {
    int start = slot < 2 ? slot * DC_ENTRIES - DC_BITS : 2 * DC_ENTRIES + (slot - 2) * AC_ENTRIES - AC_BITS;
    return lane->number * LANE_ENTRIES + 64 + start;
}

/* The place before the first of a run, which only says how to look up the first code. */
static unsigned place_before_run(const Lane *lane) { return lane->number * LANE_PLACES + 63; }

/* Most cameras and all tiles of a slide use the same tables, so those of the lane's last file are kept. */
static bool load_huffman_tables(Decoder *decoder, const Lane *lane) {
    for (int slot = 0; slot < SLOTS; slot++) {
        const uint8_t *table = lane->frame.huffman[slot];
        int number = lane->number * SLOTS + slot;
        Huffman *huffman = &decoder->huffman[number];
        if (!table) continue;
        if (!memcmp(table, huffman->counts, 16) &&
            !memcmp(table + 16, huffman->symbols, count_symbols(table)))
            continue;
        if (!read_huffman(huffman, table, slot < 2)) return false;
        fill_lookup(decoder->entries + lookup_of(lane, slot), huffman, slot < 2, number);
    }
    return true;
}

static void load_quantiser(Plane *plane, const uint8_t *table) {
    for (int i = 0; i < 64; i++) {
        int value = table[0] >> 4 ? table[1 + 2 * i] << 8 | table[2 + 2 * i] : table[1 + i];
        plane->quantiser[in_group[i] / (8 * GROUP) * 8 + in_group[i] % 8] = (int16_t)value;
    }
}

static void lay_out_block(Decoder *decoder, Lane *lane, int block, int index, int position) {
    const Component *component = &lane->frame.components[index];
    Place *places = decoder->places + place_before_run(lane) + 1 + 64 * block;
    int first = (lane->number * RUN_BLOCKS + position / GROUP * GROUP) * 64 + position % GROUP * 8;
    uint16_t lookup = lookup_of(lane, component->ac_slot);
    lane->first_of[block] = first;
    places[-1].lookup = lookup_of(lane, component->dc_slot);
    for (int i = 0; i < 64; i++) places[i] = (Place){first + in_group[i], lookup};
}

/* The file gives a run unit by unit. It is stored by component and then row by row, which makes groups. */
static void lay_out_run(Decoder *decoder, Lane *lane) {
    const Frame *frame = &lane->frame;
    int layout = frame->components[0].across * 2 + frame->components[0].down;
    for (int index = 0; index < frame->channels; index++)
        layout = layout << 4 | frame->components[index].dc_slot << 2 | frame->components[index].ac_slot;
    if (layout == lane->layout) return;
    lane->layout = layout;
    lane->unit_blocks = frame->components[0].across * frame->components[0].down + frame->channels - 1;
    lane->run_units = RUN_BLOCKS / lane->unit_blocks / GROUP * GROUP;
    for (int unit = 0, block = 0; unit < lane->run_units; unit++) {
        for (int index = 0, row = 0; index < frame->channels; index++) {
            int across = frame->components[index].across;
            for (int y = 0; y < frame->components[index].down; y++, row += across * lane->run_units)
                for (int x = 0; x < across; x++)
                    lay_out_block(decoder, lane, block++, index, row + unit * across + x);
        }
    }
}

static int units_in_run(const Lane *lane) {
    return LESSER(lane->run_units, lane->units_across - lane->unit_column);
}

/* Sets the next stop. The lockstep never tests for it, but finds a table there that has no codes. */
static bool begin_stretch(Decoder *decoder, Lane *lane) {
    if (!top_up_stream(&lane->stream)) return false;
    lane->units_due = LESSER(units_in_run(lane), lane->units_done + lane->until_restart);
    lane->place = place_before_run(lane) + 64 * lane->unit_blocks * lane->units_done;
    lane->stop = place_before_run(lane) + 64 * lane->unit_blocks * lane->units_due;
    lane->lookup_at_stop = decoder->places[lane->stop].lookup;
    decoder->places[lane->stop].lookup = STOP_LOOKUP;
    return true;
}

static void start_interval(Lane *lane) {
    lane->until_restart = lane->frame.restart_interval ?: lane->units_across * lane->units_down;
    for (int index = 0; index < 3; index++) lane->planes[index].dc = 0;
}

bool open_lane(Decoder *decoder, Lane *lane, JpegJob *job) {
    Frame *frame = &lane->frame;
    if (!read_frame(frame, job)) return false;
    if (frame->height != job->height || frame->width != job->width || frame->channels != job->channels)
        return false;
    lane->job = job;
    lane->units_across = divide_up(frame->width, 8 * frame->components[0].across);
    lane->units_down = divide_up(frame->height, 8 * frame->components[0].down);
    lay_out_run(decoder, lane);
    /* A block takes two bits or more, so a small file cannot claim much memory. */
    if ((size_t)lane->units_across * lane->units_down * lane->unit_blocks / 4 > job->size) return false;
    if (!load_huffman_tables(decoder, lane) || !open_strips(lane)) return false;
    for (int index = 0; index < frame->channels; index++)
        load_quantiser(&lane->planes[index], frame->components[index].quantiser);
    memset(decoder->coefficients + lane->number * RUN_BLOCKS * 64, 0, RUN_BLOCKS * 64 * sizeof(int16_t));
    lane->unit_row = lane->unit_column = lane->units_done = lane->restarts = 0;
    start_interval(lane);
    start_stream(&lane->stream, frame->scan, job->data + job->size);
    return begin_stretch(decoder, lane);
}

enum { MOST_DC = 1 << 12 }; /* four times that of any picture */

/* The file has the difference of each DC from the one before. */
INLINE unsigned add_dc(int16_t *coefficient, int *sum) {
    *coefficient = (int16_t)(*sum += *coefficient);
    return *sum + MOST_DC;
}

static bool add_up_dcs(Decoder *decoder, Lane *lane) {
    int luma_blocks = lane->unit_blocks - lane->frame.channels + 1;
    int luma = lane->planes[0].dc, blue = lane->planes[1].dc, red = lane->planes[2].dc;
    const uint16_t *first = lane->first_of + lane->units_done * lane->unit_blocks;
    unsigned spread = 0;
    for (int unit = lane->units_done; unit < lane->units_due; unit++) {
        for (int block = 0; block < luma_blocks; block++)
            spread |= add_dc(&decoder->coefficients[*first++], &luma);
        if (lane->frame.channels == 1) continue;
        spread |= add_dc(&decoder->coefficients[*first++], &blue);
        spread |= add_dc(&decoder->coefficients[*first++], &red);
    }
    lane->planes[0].dc = luma, lane->planes[1].dc = blue, lane->planes[2].dc = red;
    return spread < 2 * MOST_DC;
}

/* Does what is due when the lockstep has halted at this lane. */
Progress advance_lane(Decoder *decoder, Lane *lane) {
    decoder->places[lane->stop].lookup = lane->lookup_at_stop;
    if (lane->place != lane->stop || !add_up_dcs(decoder, lane)) return DECLINED;
    lane->until_restart -= lane->units_due - lane->units_done;
    lane->units_done = lane->units_due;
    if (lane->units_done == units_in_run(lane)) {
        if (!transform_run(decoder, lane)) return DECLINED;
        lane->unit_column += lane->units_done, lane->units_done = 0;
    }
    if (lane->unit_column == lane->units_across) {
        write_rows(decoder, lane);
        lane->unit_column = 0;
        if (++lane->unit_row == lane->units_down)
            return pass_marker(&lane->stream, END) ? FINISHED : DECLINED;
    }
    if (!lane->until_restart) {
        if (!pass_marker(&lane->stream, FIRST_RESTART + lane->restarts++ % 8)) return DECLINED;
        start_interval(lane);
    }
    return begin_stretch(decoder, lane) ? GOES_ON : DECLINED;
}
#endif
