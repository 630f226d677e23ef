/* Passes over the codes of any sequential JPEG, on any processor, to find where its data really ends.
 *
 * It is for the files in which libjpeg-turbo has found unread bytes, which may be spare or a sign of damage.
 */
#include "decoder.h"

enum { MOST_TABLES = 20 }; /* a DC and an AC table for each block of a unit */

typedef struct {
    const uint8_t *data;
    size_t size, bit;
    Huffman tables[MOST_TABLES];
    int table_count;
} Walk;

static unsigned byte_at(const Walk *walk, size_t at) { return at < walk->size ? walk->data[at] : 0; }

/* Gives how far the next code advances in its block; 0 if there is none. */
static int pass_code(Walk *walk, const Huffman *huffman, bool is_dc) {
    size_t at = walk->bit / 8;
    unsigned bytes = byte_at(walk, at) << 16 | byte_at(walk, at + 1) << 8 | byte_at(walk, at + 2);
    uint16_t next = bytes >> (8 - walk->bit % 8);
    int length = code_length(huffman, next);
    if (length > 16) return 0;
    Entry entry = make_entry(0, length, symbol_of(huffman, next >> (16 - length), length), is_dc, true);
    walk->bit += entry.bits;
    return walk->bit <= 8 * walk->size ? entry.advance : 0;
}

/* With `is_strict`, zeros that run past their block are a fault too. */
static bool pass_unit(Walk *walk, bool is_strict) {
    for (int table = 0; table < walk->table_count; table += 2) {
        for (int place = 0; place < 64;) {
            int advance = pass_code(walk, &walk->tables[table + (place > 0)], !place);
            if (!advance || (is_strict && advance < 64 && place + advance > 64)) return false;
            place += advance;
        }
    }
    return true;
}

/* An encoder fills the last byte with ones. */
static bool may_end(const Walk *walk) {
    return walk->bit % 8 == 0 || (uint8_t)(walk->data[walk->bit / 8] | 0xFF00 >> walk->bit % 8) == 0xFF;
}

ptrdiff_t rayimg_walk_jpeg(const uint8_t *data, size_t size, const uint8_t *const *tables, int table_count,
                           ptrdiff_t units, bool *has_more_units) {
    Walk walk = {data, size, .table_count = table_count};
    if (table_count < 2 || table_count > MOST_TABLES || table_count % 2) return -1;
    for (int i = 0; i < table_count; i++)
        if (count_symbols(tables[i]) > 256 || !read_huffman(&walk.tables[i], tables[i], i % 2 == 0))
            return -1;
    for (ptrdiff_t unit = 0; unit < units; unit++)
        if (!pass_unit(&walk, true)) return -1;
    if (!may_end(&walk)) return -1;
    ptrdiff_t length = divide_up(walk.bit, 8);
    while (size && !data[size - 1]) size--; /* zeros at the end are padding */
    *has_more_units = false;
    while (!*has_more_units && pass_unit(&walk, false))
        *has_more_units = walk.bit + 8 > 8 * size && may_end(&walk);
    return length;
}
