/* Decodes the Huffman codes of several files in turn.
 *
 * Each code must be known before the next can be found, so one file is a chain of loads that leaves the core
 * mostly idle. The chains of several files overlap, provided that no branch depends on the data. So the same
 * few instructions take a DC, an AC, a run of zeros and the end of a block, in any component.
 */
#include "decoder.h"

#ifdef AVX2

/* The next 56 bits or more, from the top down. A 1 follows them, whose place tells how many have been taken
 * since `*at`. That spares each lane a register. */
AVX2 INLINE uint64_t load_bits(const uint8_t *volatile *at, unsigned taken) {
    const uint8_t *from = *at + taken / 8;
    uint64_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    *at = from;
    return (__builtin_bswap64(bytes) | 1) << taken % 8;
}

AVX2 INLINE uint64_t reload(const uint8_t *volatile *at, uint64_t bits) {
    return load_bits(at, __builtin_ctzll(bits));
}

/* The end of a block advances by 64, and so writes a harmless zero at the block's last place. Zeros that run
 * past the block end there too, as they do in libjpeg. */
AVX2 INLINE void take(Decoder *decoder, const Entry *entry, uint64_t *bits, size_t *place) {
    size_t length = entry->bits, last = (*place + 1) | 63, next = *place + entry->advance;
    uint16_t value = (uint16_t)(*bits >> (-length & 63)) + entry->offset;
    *bits <<= length;
    *place = LESSER(next, last);
    decoder->coefficients[decoder->places[*place].coefficient] = (int16_t)value;
}

/* False at the lane's stop, and at a bad code. */
AVX2 INLINE bool step(Decoder *decoder, const uint8_t *volatile *at, uint64_t *bits, size_t *place) {
    size_t lookup = decoder->places[*place].lookup;
    const Entry *entry = &decoder->entries[lookup + (*bits >> (lookup & 63))];
    if (!RARELY(!entry->bits)) {
        take(decoder, entry, bits, place);
        return true;
    }
    if (entry->advance == STOP) return false;
    const Huffman *huffman = &decoder->huffman[entry->advance];
    *bits = reload(at, *bits);
    int length = code_length(huffman, *bits >> 48);
    if (length > 16) return false;
    unsigned code = *bits >> (64 - length);
    Entry found = make_entry(code, length, symbol_of(huffman, code, length), *place % 64 == 63,
                             *bits >> (63 - length) & 1);
    take(decoder, &found, bits, place);
    *bits = reload(at, *bits);
    return true;
}

/* Unrolled, so that each lane's bits and place stay in registers. */
#define EACH_LANE UNROLLED for (int i = 0; i < LANES; i++) if (i < count)

AVX2 INLINE int run(Decoder *decoder, Lane *const *lanes, int count) {
    const uint8_t *volatile at[LANES]; /* in memory, since the registers are needed for the rest */
    uint64_t bits[LANES];
    size_t places[LANES];
    int halted;
    EACH_LANE {
        at[i] = lanes[i]->stream.bytes;
        bits[i] = load_bits(&at[i], lanes[i]->stream.bit);
        places[i] = lanes[i]->place;
    }
    for (;;) {
        for (int turn = 0; turn < STEPS; turn++) {
            EACH_LANE {
                if (RARELY(!step(decoder, &at[i], &bits[i], &places[i]))) {
                    halted = i;
                    goto halt;
                }
            }
        }
        EACH_LANE bits[i] = reload(&at[i], bits[i]);
    }
halt:
    EACH_LANE {
        lanes[i]->stream.bit = 8 * (at[i] - lanes[i]->stream.bytes) + __builtin_ctzll(bits[i]);
        lanes[i]->place = places[i];
    }
    return halted;
}

AVX2 int run_lanes(Decoder *decoder, Lane *const *lanes, int count) {
    switch (count) { /* each count gets a loop of its own */
    case 1: return run(decoder, lanes, 1);
    case 2: return run(decoder, lanes, 2);
    case 3: return run(decoder, lanes, 3);
    default: return run(decoder, lanes, LANES);
    }
}
#endif
