/* Undoes PNG's row filters for pictures of 8-bit samples.
 *
 * Each pixel waits for its left neighbour, so the time is that of the longest chain of instructions. Plain
 * integer code with no branches, on all the channels at once, has a shorter one than libpng's SIMD.
 */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { NONE, SUB, UP, AVERAGE, PAETH };

/* Whichever of the three is nearest to left + above - corner, with the standard's order for ties. */
static inline int paeth(int left, int above, int corner) {
    int low = left < above ? left : above, high = left < above ? above : left;
    int mark = 3 * corner - above - left;
    int nearest = corner ^ ((corner ^ low) & -(high <= mark));  /* masks, as ?: would become branches */
    return nearest ^ ((nearest ^ high) & -(mark <= low));
}

static inline int predict(int filter, int left, int above, int corner) {
    return filter == SUB ? left : filter == AVERAGE ? (left + above) >> 1 : paeth(left, above, corner);
}

/* A macro, so that each filter and number of channels gets a loop whose state fits the registers. */
#define SAMPLE(filter, n)                                                                 \
    left##n = (uint8_t)(in[x + n] + predict(filter, left##n, above[x + n], corner##n));   \
    corner##n = above[x + n];                                                             \
    out[x + n] = (uint8_t)left##n;
#define ROW(filter, channels)                                                             \
    for (Py_ssize_t x = 0; x < length; x += channels) {                                   \
        SAMPLE(filter, 0)                                                                 \
        if (channels > 1) { SAMPLE(filter, 1) }                                           \
        if (channels > 2) { SAMPLE(filter, 2) }                                           \
        if (channels > 3) { SAMPLE(filter, 3) }                                           \
    }
#define ANY_ROW(filter)                                                                   \
    if (channels == 1) ROW(filter, 1)                                                     \
    else if (channels == 2) ROW(filter, 2)                                                \
    else if (channels == 3) ROW(filter, 3)                                                \
    else ROW(filter, 4)

static int unfilter_row(int filter, const uint8_t *in, const uint8_t *above, uint8_t *out, Py_ssize_t length,
                        int channels) {
    int left0 = 0, left1 = 0, left2 = 0, left3 = 0, corner0 = 0, corner1 = 0, corner2 = 0, corner3 = 0;
    switch (filter) {
    case NONE: memcpy(out, in, length); return 1;
    case UP: for (Py_ssize_t x = 0; x < length; x++) out[x] = in[x] + above[x]; return 1;
    case SUB: ANY_ROW(SUB) return 1;
    case AVERAGE: ANY_ROW(AVERAGE) return 1;
    case PAETH: ANY_ROW(PAETH) return 1;
    }
    return 0;
}

static PyObject *unfilter(PyObject *module, PyObject *arguments) {
    Py_buffer rows, out;
    Py_ssize_t height;
    int channels, is_sound = 1;
    if (!PyArg_ParseTuple(arguments, "y*w*ni", &rows, &out, &height, &channels)) return NULL;
    Py_ssize_t length = height > 0 ? out.len / height : 0;
    uint8_t *zeros = NULL;
    if (!length || channels < 1 || channels > 4 || length % channels || length * height != out.len ||
        rows.len - height != out.len) {
        PyErr_SetString(PyExc_ValueError, "the rows do not fit the picture");
    } else if (!(zeros = calloc(length, 1))) {
        PyErr_NoMemory();
    } else {
        /* Handing the GIL over costs more than a thumbnail does. */
        PyThreadState *state = out.len > 4096 ? PyEval_SaveThread() : NULL;
        for (Py_ssize_t y = 0; y < height && is_sound; y++) {
            const uint8_t *in = (const uint8_t *)rows.buf + y * (length + 1);
            uint8_t *row = (uint8_t *)out.buf + y * length;
            is_sound = unfilter_row(in[0], in + 1, y ? row - length : zeros, row, length, channels);
        }
        if (state) PyEval_RestoreThread(state);
    }
    free(zeros);
    PyBuffer_Release(&rows);
    PyBuffer_Release(&out);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(is_sound);
}

static PyMethodDef methods[] = {
    {"unfilter", unfilter, METH_VARARGS,
     "unfilter(rows, out, height, channels): fill `out`. False if a row names an unknown filter."},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "png_rows", NULL, 0, methods};

PyMODINIT_FUNC PyInit_png_rows(void) { return PyModuleDef_Init(&definition); }
