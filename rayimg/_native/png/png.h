#pragma once

#include "../common.h"

/* Fills `out` from rows that each start with the number of their filter. False if one is unknown.
 * `zeros` is as long as a row of `out`. */
bool unfilter_rows(const uint8_t *rows, const uint8_t *zeros, uint8_t *out, ptrdiff_t height,
                   ptrdiff_t length, int channels);

enum { NONE, SUB, UP, AVERAGE, PAETH }; /* the filters, as the standard numbers them */

enum { BAND_ROWS = 8 };

/* Does the same for one band of rows, whose filters must be known ones. It needs AVX2. */
void unfilter_band(const uint8_t *rows, const uint8_t *above, uint8_t *out, ptrdiff_t length, int channels);
