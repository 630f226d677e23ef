/* Reads a JPEG's segments up to its scan. Whatever libjpeg would warn of, or might, is declined. */
#include "decoder.h"

enum {
    BASELINE = 0xC0, EXTENDED = 0xC1, HUFFMAN_TABLES = 0xC4, START = 0xD8, END = 0xD9, SCAN = 0xDA,
    QUANTISERS = 0xDB, RESTART_INTERVAL = 0xDD, JFIF = 0xE0, ADOBE = 0xEE, LAST_APPLICATION = 0xEF,
    COMMENT = 0xFE, LONGEST_SIDE = 65500,
};

/* Where the latest segment or table of each kind lies. */
typedef struct {
    const uint8_t *frame, *scan, *adobe, *quantisers[4], *huffman[2][4];
    bool has_jfif;
    int restart_interval;
} Found;

static int two_bytes(const uint8_t *at) { return at[0] << 8 | at[1]; }

static bool find_quantisers(Found *found, const uint8_t *at, size_t left) {
    for (size_t size; left; at += size, left -= size) {
        size = at[0] & 0x10 ? 129 : 65;
        if (at[0] & ~0x13 || size > left) return false;
        found->quantisers[at[0] & 3] = at;
    }
    return true;
}

static bool find_huffman_tables(Found *found, const uint8_t *at, size_t left) {
    for (size_t size; left; at += size, left -= size) {
        if (left < 17 || at[0] & ~0x13) return false;
        size = 17 + count_symbols(at + 1);
        if (size > 17 + 256 || size > left) return false;
        found->huffman[at[0] >> 4][at[0] & 3] = at + 1;
    }
    return true;
}

static bool note_segment(Found *found, int marker, const uint8_t *body, size_t size) {
    switch (marker) {
    case BASELINE:
    case EXTENDED:
        if (found->frame || size < 6 || size != 6 + 3u * body[5]) return false;
        found->frame = body;
        return true;
    case SCAN:
        found->scan = body;
        return found->frame && size == 4 + 2u * found->frame[5] && body[0] == found->frame[5];
    case QUANTISERS: return find_quantisers(found, body, size);
    case HUFFMAN_TABLES: return find_huffman_tables(found, body, size);
    case RESTART_INTERVAL:
        if (size == 2) found->restart_interval = two_bytes(body);
        return size == 2;
    case JFIF:
        if (size < 14 || memcmp(body, "JFIF", 5)) return true;
        found->has_jfif = true;
        return body[5] == 1; /* the major version */
    case ADOBE:
        if (size >= 12 && !memcmp(body, "Adobe", 5)) found->adobe = body;
        return true;
    default: return (marker > JFIF && marker <= LAST_APPLICATION) || marker == COMMENT;
    }
}

/* Notes each segment up to the marker `last`, and gives what follows it; NULL for any oddity. */
static const uint8_t *find_segments(Found *found, const uint8_t *data, size_t size, int last) {
    if (size < 2 || data[0] != 0xFF || data[1] != START) return NULL;
    for (size_t at = 2, length; size - at >= 2 && data[at] == 0xFF; at += 2 + length) {
        int marker = data[at + 1];
        if (marker == END) return last == END ? data + at + 2 : NULL;
        if (size - at < 4 || (length = two_bytes(data + at + 2)) < 2 || length > size - at - 2) break;
        if (!note_segment(found, marker, data + at + 4, length - 2)) break;
        if (marker == SCAN) return last == SCAN ? data + at + 2 + length : NULL;
    }
    return NULL;
}

/* Gives a table one of the two slots from `first` on; -1 if it is missing, or a third. */
static int take_slot(Frame *frame, int first, const uint8_t *table) {
    for (int slot = first; table && slot < first + 2; slot++) {
        if (!frame->huffman[slot]) frame->huffman[slot] = table;
        if (frame->huffman[slot] == table) return slot;
    }
    return -1;
}

static bool read_component(Frame *frame, const Found *found, int index) {
    const uint8_t *described = found->frame + 6 + 3 * index, *scanned = found->scan + 1 + 2 * index;
    int across = described[1] >> 4, down = described[1] & 15, most = frame->channels == 1 ? 4 : index ? 1 : 2;
    if (across < 1 || across > most || down < 1 || down > most) return false;
    if (described[0] != scanned[0] || described[2] > 3 || scanned[1] & ~0x33) return false;
    for (int other = 0; other < index; other++)
        if (found->frame[6 + 3 * other] == described[0]) return false;
    if (frame->channels == 1) across = down = 1; /* a lone component is coded block by block */
    Component *component = &frame->components[index];
    *component = (Component){across, down, found->quantisers[described[2]],
                             take_slot(frame, 0, found->huffman[0][scanned[1] >> 4]),
                             take_slot(frame, 2, found->huffman[1][scanned[1] & 3])};
    return component->quantiser && component->dc_slot >= 0 && component->ac_slot >= 0;
}

/* A file need not say what its three components are. These are libjpeg's guesses, in its order. */
static bool read_colours(Frame *frame, const Found *found, Colours colours) {
    const uint8_t *names = found->frame + 6;
    if (colours != COLOURS_AS_MARKED) frame->is_rgb = colours == COLOURS_RGB;
    else if (found->has_jfif) frame->is_rgb = false;
    else if (found->adobe && found->adobe[11] > 1) return false;
    else if (found->adobe) frame->is_rgb = found->adobe[11] == 0;
    else frame->is_rgb = names[0] == 'R' && names[3] == 'G' && names[6] == 'B';
    return !frame->is_rgb || frame->components[0].across * frame->components[0].down == 1;
}

bool read_frame(Frame *frame, const JpegJob *job) {
    Found found = {0};
    if (job->tables_size && (!find_segments(&found, job->tables, job->tables_size, END) || found.frame ||
                             found.restart_interval))
        return false;
    found.has_jfif = false, found.adobe = NULL; /* only tables carry over */
    const uint8_t *scan = find_segments(&found, job->data, job->size, SCAN);
    if (!scan) return false;
    *frame = (Frame){two_bytes(found.frame + 1), two_bytes(found.frame + 3), found.frame[5],
                     found.restart_interval, .scan = scan};
    if (found.frame[0] != 8 || (frame->channels != 1 && frame->channels != 3)) return false;
    if (LESSER(frame->height, frame->width) < 1 || GREATER(frame->height, frame->width) > LONGEST_SIDE)
        return false;
    if (memcmp(scan - 3, "\0\x3F\0", 3)) return false; /* every bit of all 64 coefficients */
    for (int index = 0; index < frame->channels; index++)
        if (!read_component(frame, &found, index)) return false;
    return frame->channels == 1 || read_colours(frame, &found, job->colours);
}
