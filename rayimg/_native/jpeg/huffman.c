/* Turns a file's Huffman table into the two forms that decoding uses: one to search, and one to look up. */
#include "decoder.h"

size_t count_symbols(const uint8_t *counts) {
    size_t total = 0;
    for (int i = 0; i < 16; i++) total += counts[i];
    return total;
}

/* `table` has at most 256 symbols. False if libjpeg would refuse it. */
bool read_huffman(Huffman *huffman, const uint8_t *table, bool is_dc) {
    unsigned code = 0, seen = 0;
    memset(huffman->counts, 0xFF, 16); /* so that no file's table is taken for a half-read one */
    for (int length = 1; length <= 16; length++, code *= 2) {
        huffman->firsts[length - 1] = (uint8_t)(seen - code);
        code += table[length - 1], seen += table[length - 1];
        if (code >= 1u << length) return false; /* no code may be all ones */
        huffman->limits[length - 1] = code << (16 - length);
    }
    for (unsigned i = 0; is_dc && i < seen; i++)
        if (table[16 + i] > 15) return false;
    memcpy(huffman->counts, table, 16);
    memcpy(huffman->symbols, table + 16, seen);
    return true;
}

INLINE Entry *repeat(Entry *to, Entry entry, int count) {
    uint32_t word;
    memcpy(&word, &entry, sizeof word);
    for (int i = 0; i < count; i++) memcpy(to + i, &word, sizeof word);
    return to + count;
}

/* The bit after a code is its value's sign, so each code has two runs of entries. */
INLINE void fill(Entry *to, const Huffman *huffman, bool is_dc, int bits, Entry search) {
    const uint8_t *symbol = huffman->symbols;
    Entry *end = to + (1 << bits);
    unsigned code = 0;
    UNROLLED for (int length = 1; length < bits; length++, code *= 2) {
        for (int left = huffman->counts[length - 1]; left; left--, code++, symbol++) {
            bool fits = length + (*symbol & 15) <= 56 / STEPS;
            for (int is_positive = 0; is_positive < 2; is_positive++)
                to = repeat(to, fits ? make_entry(code, length, *symbol, is_dc, is_positive) : search,
                            1 << (bits - length - 1));
        }
    }
    repeat(to, search, end - to);
}

void fill_lookup(Entry *lookup, const Huffman *huffman, bool is_dc, int number) {
    if (is_dc) fill(lookup, huffman, true, DC_BITS, (Entry){.advance = number});
    else fill(lookup, huffman, false, AC_BITS, (Entry){.advance = number});
}
