/* The decoder's own types. A lane holds one file, and decodes a run of its blocks at a time. */
#pragma once

#include "jpeg.h"

enum {
    LANES = 4,
    RUN_BLOCKS = 24, /* at most; the runs and tables of all lanes should fit the first cache */
    GROUP = 4,       /* blocks that lie side by side in the picture, and are transformed together */
    AC_BITS = 10,    /* looked up at once */
    DC_BITS = 8,
    STEPS = 3, /* codes that are taken from one load of 56 bits */
    SLOTS = 4, /* a lane's Huffman tables: two for DC, then two for AC */
};

/* ---- markers.c ---- */

typedef struct {
    int across, down;          /* its blocks in a unit, which the standard calls an MCU */
    const uint8_t *quantiser;  /* the table in the file, from the byte that gives its precision */
    int dc_slot, ac_slot;
} Component;

typedef struct {
    int height, width, channels, restart_interval;
    bool is_rgb;
    Component components[3];
    const uint8_t *huffman[SLOTS]; /* each table in the file: 16 counts, then its symbols; NULL if unused */
    const uint8_t *scan;           /* where the coded data starts */
} Frame;

bool read_frame(Frame *frame, const JpegJob *job);

/* ---- huffman.c ---- */

typedef struct {
    uint16_t limits[16]; /* by length - 1: the first 16 bits that are past all codes of this length */
    uint8_t firsts[16];  /* by length - 1: a code plus this is the place of its symbol, modulo 256 */
    uint8_t counts[16], symbols[256];
} Huffman;

/* What a step does on seeing some bits. With `bits` 0 the step must search for the code in `advance`, which
 * is then the number of a table, or STOP at the end of a run. */
typedef struct {
    uint8_t bits;    /* of the code and of the value after it */
    uint8_t advance; /* the zeros before the coefficient, plus one; 64 ends the block */
    uint16_t offset; /* added to those bits, it takes the code away and gives the value its sign */
} Entry;

enum { STOP = 255 };

size_t count_symbols(const uint8_t *counts);
bool read_huffman(Huffman *huffman, const uint8_t *table, bool is_dc);
void fill_lookup(Entry *lookup, const Huffman *huffman, bool is_dc, int number);

/* The length of the code that `next`, 16 bits, starts with; 17 if there is none. */
INLINE int code_length(const Huffman *huffman, uint16_t next) {
    uint16_t length = 1;
    for (int i = 0; i < 16; i++) length += next >= huffman->limits[i];
    return length;
}

INLINE int symbol_of(const Huffman *huffman, unsigned code, int length) {
    return huffman->symbols[(uint8_t)(code + huffman->firsts[length - 1])];
}

INLINE Entry make_entry(unsigned code, int length, int symbol, bool is_dc, bool is_positive) {
    enum { SIXTEEN_ZEROS = 0xF0 };
    int size = symbol & 15, advance = is_dc || size || symbol == SIXTEEN_ZEROS ? (symbol >> 4) + 1 : 64;
    return (Entry){length + size, advance,
                   (uint16_t)(-(code << size) - (is_positive ? 0 : (1u << size) - 1))};
}

/* ---- stream.c ---- */

enum {
    RUN_BYTES = RUN_BLOCKS * 64 * 4 + 16, /* at most, since a code and its value are under 32 bits */
    STREAM_BYTES = 3 * RUN_BYTES,
};

/* A stretch of the coded data with no stuffed zeros, so that any bits can be had with one load. */
typedef struct {
    const uint8_t *from, *end; /* what is left of the file */
    size_t bit, filled;        /* the next bit to read in `bytes`, and how many of them hold data */
    bool is_at_marker;
    uint8_t bytes[STREAM_BYTES + RUN_BYTES];
} Stream;

void start_stream(Stream *stream, const uint8_t *from, const uint8_t *end);
bool top_up_stream(Stream *stream);
bool pass_marker(Stream *stream, int marker);

/* ---- idct.h and colour.h ---- */

/* The transform multiplies pairs of rows, and then pairs of columns, so they are stored in this order. */
static const uint8_t PAIRED[8] = {0, 5, 2, 6, 1, 7, 3, 4};

/* Where a coefficient lies from its block's first. A group is eight vectors, with 8 values of each block. */
INLINE int coefficient_index(int row, int column) {
    return (PAIRED[row] / 2 * 2 + PAIRED[column] / 4) * 8 * GROUP + PAIRED[column] % 4 * 2 + PAIRED[row] % 2;
}

/* How a row of chroma is made as wide and as high as the luma. */
typedef enum { AS_IT_IS, REPEAT_ACROSS, BLEND_ACROSS, BLEND_DOWN, BLEND_BOTH, NO_CHROMA } Upsampling;

typedef struct {
    const uint8_t *luma, *near[2], *far[2]; /* `far` is the next nearest row of each chroma */
    bool is_lower;                          /* of the two rows that share `near` */
} SampleRows;

typedef struct {
    /* Writes a group's blocks, of `size` samples a side, and zeroes it. False if a value would overflow. */
    bool (*transform)(int16_t *group, const int16_t *quantiser, int size, uint8_t *out, ptrdiff_t step);
    void (*clear)(int16_t *group);
    /* Writes `width` pixels. It reads up to ROW_MARGIN samples before and after those that it needs. */
    void (*colour)(const SampleRows *rows, Upsampling upsampling, uint8_t *out, ptrdiff_t width);
} Kernels;

enum { ROW_MARGIN = 64 };

extern const Kernels avx2_kernels, avx512_kernels;

/* ---- lane.c ---- */

/* The samples of one component, for the latest two rows of units. */
typedef struct {
    _Alignas(16) int16_t quantiser[64]; /* in the order of one block of a group */
    uint8_t *samples;
    ptrdiff_t step, height, width; /* the last two are of the whole component */
    int size, ring;                /* samples along a block's side; rows that are kept, a power of two */
    Window blocks;                 /* those that the job's window needs */
    int dc;
} Plane;

typedef struct {
    uint8_t *data;
    size_t size;
} Room;

typedef struct {
    JpegJob *job;
    int number;
    Frame frame;
    Plane planes[3];
    Upsampling upsampling;
    bool halves_rows; /* the chroma has one row for two of the luma */
    Room strips, borrowed;
    uint8_t *out;
    ptrdiff_t next_row; /* of the smaller picture */

    int layout; /* what its places were last laid out for */
    int unit_blocks, run_units;
    uint16_t first_of[RUN_BLOCKS]; /* each block's first coefficient */

    int units_across, units_down, unit_row, unit_column; /* the last two are where the run starts */
    int units_done, units_due;                           /* of the run: by the last stop, and by the next */
    int until_restart, restarts;
    unsigned place, stop; /* the latest place that was decoded, and the one to stop at */
    uint16_t lookup_at_stop;
    Stream stream;
} Lane;

/* One coefficient of a run, in the file's order. Looking this up spares a step every branch. */
typedef struct {
    uint16_t coefficient; /* where it goes in `coefficients` */
    uint16_t lookup;      /* where the table for the next code starts in `entries` */
} Place;

/* A table starts at a number whose low six bits are also the shift that leaves the bits to look up. */
enum {
    LANE_PLACES = (RUN_BLOCKS + 1) * 64,
    DC_ENTRIES = 64 + (1 << DC_BITS),
    AC_ENTRIES = 64 + (1 << AC_BITS),
    LANE_ENTRIES = 2 * DC_ENTRIES + 2 * AC_ENTRIES,
    STOP_LOOKUP = LANES * LANE_ENTRIES + 63,
};

/* The lanes share these arrays, so that one register reaches all that a step needs. */
typedef struct {
    _Alignas(64) int16_t coefficients[LANES * RUN_BLOCKS * 64];
    Place places[LANES * LANE_PLACES];
    Entry entries[STOP_LOOKUP + 2];
    Huffman huffman[LANES * SLOTS];
    const Kernels *kernels;
    Lane lanes[LANES];
} Decoder;

typedef enum { GOES_ON, FINISHED, DECLINED } Progress;

bool open_lane(Decoder *decoder, Lane *lane, JpegJob *job);
Progress advance_lane(Decoder *decoder, Lane *lane);

/* ---- strips.c ---- */

bool open_strips(Lane *lane);
bool transform_run(Decoder *decoder, Lane *lane);
void write_rows(const Decoder *decoder, Lane *lane);

/* ---- lockstep.c ---- */

/* Decodes the lanes until one is at its stop or meets a bad code, and gives its place among them. */
int run_lanes(Decoder *decoder, Lane *const *lanes, int count);
