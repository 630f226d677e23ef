/* A decoder of the usual JPEGs, which works on several files at once and gives libjpeg-turbo's pixels.
 *
 * It takes 8-bit sequential Huffman files of one scan: grey, 4:4:4, 4:2:2, 4:2:0 and 4:4:0. It declines any
 * other file and any oddity, and never says why. The caller gives those to libjpeg-turbo, which does.
 *
 *   chunk.c     makes a job of each file     lockstep.c  decodes the codes of all lanes
 *   decode.c    keeps the lanes full         lane.c      takes one file from run to run of blocks
 *   markers.c   reads its header             strips.c    takes the runs to rows of pixels, by
 *   huffman.c   builds its lookup tables     idct.h      the inverse DCT, and
 *   stream.c    takes its stuffing out       colour.h    upsampling and colour conversion
 */
#pragma once

#include "../common.h"

typedef enum { COLOURS_AS_MARKED, COLOURS_RGB, COLOURS_YCBCR } Colours;

typedef struct {
    const uint8_t *data, *tables; /* `tables` is a stream that is read first, as in TIFF; it may be empty */
    size_t size, tables_size;
    Colours colours;                   /* a container may know better than the file */
    ptrdiff_t height, width, channels; /* the file is declined if its header says otherwise */
    int factor;                        /* 1, 2, 4 or 8: the picture is made this many times smaller */
    Window window;                     /* the part of the smaller picture that is wanted; `left` is even */
    uint8_t *out;                      /* room for the window's packed rows; NULL to borrow some */
    bool is_done;                      /* if not, `out` may be partly written */
} JpegJob;

/* Takes the window of a job that borrowed its room, which is valid until this returns. False declines it. */
typedef bool JpegFinish(void *context, size_t job, const uint8_t *pixels);

void jpeg_decode(JpegJob *jobs, size_t count, JpegFinish *finish, void *context);

/* The frame's marker, bits, height, width and components, as seven bytes; negated if the file has EXIF. It is
 * 0 unless the segments up to the first scan are the usual ones, with nothing between them. */
EXPORT int64_t rayimg_jpeg_frame(const uint8_t *data, int size);
/* Where the EXIF segment of such a file starts. */
EXPORT int rayimg_jpeg_exif(const uint8_t *data, int size);

/* The bytes of unstuffed data that hold `units` units; -1 if they are not as an encoder writes them. `tables`
 * has a DC and an AC table for each block of a unit, as files store them. */
EXPORT ptrdiff_t rayimg_walk_jpeg(const uint8_t *data, size_t size, const uint8_t *const *tables,
                                  int table_count, ptrdiff_t units, bool *has_more_units);
