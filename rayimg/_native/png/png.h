#pragma once

#include "../common.h"

/* Fills `out` from rows that each start with the number of their filter. False if one is unknown.
 * `zeros` is as long as a row of `out`. */
bool unfilter_rows(const uint8_t *rows, const uint8_t *zeros, uint8_t *out, ptrdiff_t height,
                   ptrdiff_t length, int channels);
