/* Reads what a row of the table needs from a JPEG's header, on any processor. */
#include "jpeg.h"

enum { BASELINE = 0xC0, PROGRESSIVE = 0xC2, SCAN = 0xDA, EXIF = 0xE1 };

/* The usual frames, tables, the restart interval, application data and comments. */
static bool is_plain(int marker) {
    return (marker >= BASELINE && marker <= PROGRESSIVE) || marker == 0xC4 || marker == 0xDB ||
           marker == 0xDD || (marker >= 0xE0 && marker <= 0xEF) || marker == 0xFE;
}

static const uint8_t *find_frame(const uint8_t *data, ptrdiff_t size, ptrdiff_t *exif) {
    const uint8_t *frame = NULL;
    *exif = 0;
    for (ptrdiff_t at = 2, end; at + 4 <= size && data[at] == 0xFF; at = end) {
        int marker = data[at + 1], length = data[at + 2] << 8 | data[at + 3];
        if (length < 2 || (end = at + 2 + length) > size) break;
        if (marker == SCAN) return frame;
        if (!is_plain(marker) || (marker <= PROGRESSIVE && length < 8)) break;
        if (marker <= PROGRESSIVE) frame = data + at;
        if (marker == EXIF && !*exif && at + 9 <= size && !memcmp(data + at + 4, "Exif", 5)) *exif = at;
    }
    return NULL;
}

int64_t rayimg_jpeg_frame(const uint8_t *data, int size) {
    ptrdiff_t exif;
    const uint8_t *frame = find_frame(data, size, &exif);
    if (!frame) return 0;
    int64_t fields = frame[1];
    for (int i = 4; i < 10; i++) fields = fields << 8 | frame[i];
    return exif ? -fields : fields;
}

int rayimg_jpeg_exif(const uint8_t *data, int size) {
    ptrdiff_t exif;
    return find_frame(data, size, &exif) ? (int)exif : 0;
}
