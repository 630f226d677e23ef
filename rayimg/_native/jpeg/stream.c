/* Copies the coded data, a stretch at a time, without the zero that follows each 0xFF in it. */
#include "decoder.h"

#ifdef AVX2
#include <immintrin.h>

void start_stream(Stream *stream, const uint8_t *from, const uint8_t *end) {
    stream->from = from, stream->end = end;
    stream->bit = stream->filled = 0;
    stream->is_at_marker = false;
}

/* Fills the stream, or stops at a marker. False if the file ends first. */
AVX2 static bool unstuff(Stream *stream) {
    const uint8_t *from = stream->from, *end = stream->end;
    uint8_t *to = stream->bytes + stream->filled, *full = stream->bytes + STREAM_BYTES - 64;
    while (to < full) {
        uint64_t marks;
        int count;
        if (end - from > 64) {
            __m256i first = _mm256_loadu_si256((const __m256i *)from), all_ones = _mm256_set1_epi8(-1);
            __m256i second = _mm256_loadu_si256((const __m256i *)from + 1);
            _mm256_storeu_si256((__m256i *)to, first);
            _mm256_storeu_si256((__m256i *)to + 1, second);
            marks = (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(first, all_ones)) |
                    (uint64_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(second, all_ones)) << 32;
            count = (int)_tzcnt_u64(marks);
        } else {
            const uint8_t *mark = end - from < 2 ? NULL : memchr(from, 0xFF, end - from - 1);
            if (!mark) return false;
            marks = 1, count = (int)(mark - from);
            memcpy(to, from, count + 1);
        }
        from += count, to += count;
        if (!marks) continue;
        if ((stream->is_at_marker = from[1] != 0)) break;
        from += 2, to += 1;
    }
    stream->from = from, stream->filled = to - stream->bytes;
    return true;
}

/* Makes sure that a whole run can be read. Past a marker it reads stale bytes, and is declined after. */
bool top_up_stream(Stream *stream) {
    if (stream->bit > 8 * stream->filled) return false;
    size_t used = stream->bit / 8, left = stream->filled - used;
    if (stream->is_at_marker || left >= RUN_BYTES) return true;
    memmove(stream->bytes, stream->bytes + used, left);
    stream->bit %= 8, stream->filled = left;
    return unstuff(stream);
}

/* True if the data has been read to its last byte, and no further, and `marker` follows. */
bool pass_marker(Stream *stream, int marker) {
    if (!stream->is_at_marker || (stream->bit + 7) / 8 != stream->filled || stream->from[1] != marker)
        return false;
    start_stream(stream, stream->from + 2, stream->end);
    return true;
}
#endif
