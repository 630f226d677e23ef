/* Undoes PNG's row filters for pictures of 8-bit samples, and unpacks smaller samples.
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

/* Eight sums at a time, with no carry between them. Masks are mostly rows that repeat the one above. */
static void add_rows(const uint8_t *in, const uint8_t *above, uint8_t *out, Py_ssize_t length) {
    const uint64_t low = 0x7F7F7F7F7F7F7F7F;
    Py_ssize_t x = 0;
    for (uint64_t a, b; x + 8 <= length; x += 8) {
        memcpy(&a, in + x, 8);
        memcpy(&b, above + x, 8);
        a = ((a & low) + (b & low)) ^ ((a ^ b) & ~low);
        memcpy(out + x, &a, 8);
    }
    for (; x < length; x++) out[x] = in[x] + above[x];
}

static int unfilter_row(int filter, const uint8_t *in, const uint8_t *above, uint8_t *out, Py_ssize_t length,
                        int channels) {
    int left0 = 0, left1 = 0, left2 = 0, left3 = 0, corner0 = 0, corner1 = 0, corner2 = 0, corner3 = 0;
    switch (filter) {
    case NONE: memcpy(out, in, length); return 1;
    case UP: add_rows(in, above, out, length); return 1;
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

static inline Py_ALWAYS_INLINE void
unpack_rows(const uint8_t *in, uint8_t *out, Py_ssize_t height, Py_ssize_t width, int depth) {
    const int count = 8 / depth;
    uint8_t samples[256][8];
    for (int byte = 0; byte < 256; byte++)
        for (int n = 0; n < count; n++) samples[byte][n] = (uint8_t)(byte << n * depth) >> (8 - depth);
    for (Py_ssize_t y = 0; y < height; y++, out += width) {
        Py_ssize_t x = 0;
        for (; x + count <= width; x += count) memcpy(out + x, samples[*in++], count);
        if (x < width) memcpy(out + x, samples[*in++], width - x);
    }
}

static PyObject *unpack_bits(PyObject *module, PyObject *arguments) {
    Py_buffer rows, out;
    Py_ssize_t height;
    int depth;
    if (!PyArg_ParseTuple(arguments, "y*w*ni", &rows, &out, &height, &depth)) return NULL;
    Py_ssize_t width = height > 0 ? out.len / height : 0;
    if (!width || (depth != 1 && depth != 2 && depth != 4) || width * height != out.len ||
        (width * depth + 7) / 8 * height != rows.len) {
        PyErr_SetString(PyExc_ValueError, "the rows do not fit the picture");
    } else {
        PyThreadState *state = out.len > 65536 ? PyEval_SaveThread() : NULL;
        /* A constant depth makes each copy one instruction. */
        if (depth == 1) unpack_rows(rows.buf, out.buf, height, width, 1);
        else if (depth == 2) unpack_rows(rows.buf, out.buf, height, width, 2);
        else unpack_rows(rows.buf, out.buf, height, width, 4);
        if (state) PyEval_RestoreThread(state);
    }
    PyBuffer_Release(&rows);
    PyBuffer_Release(&out);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

typedef struct {
    void *(*start)(void);
    int (*inflate)(void *, const void *, size_t, void *, size_t, size_t *);
    void (*end)(void *);
} Libdeflate;

typedef struct {
    const uint8_t *file;
    Py_ssize_t size, first_chunk, height, channels, offset, nbytes;
    int is_done;
} Picture;

/* Copies the content of the IDAT chunks to `joined`. Gives its length, or 0 if a chunk is cut short. */
static size_t join_chunks(const Picture *picture, uint8_t *joined) {
    size_t length = 0, at = picture->first_chunk, size = picture->size;
    for (const uint8_t *chunk; at + 8 <= size && !memcmp((chunk = picture->file + at) + 4, "IDAT", 4);) {
        size_t count = (size_t)chunk[0] << 24 | chunk[1] << 16 | chunk[2] << 8 | chunk[3];
        if (count > size || (at += count + 12) > size) return 0;
        memcpy(joined + length, chunk + 8, count);
        length += count;
    }
    return length;
}

static void decode_pictures(Libdeflate library, Picture *pictures, Py_ssize_t count, uint8_t *out) {
    size_t most = 1;  /* bytes of a file, and of a picture's filtered rows */
    for (Picture *picture = pictures; picture < pictures + count; picture++)
        most = Py_MAX(most, (size_t)Py_MAX(picture->size, picture->nbytes + picture->height));
    uint8_t *joined = malloc(most), *rows = malloc(most), *zeros = calloc(most, 1);
    void *inflater = joined && rows && zeros ? library.start() : NULL;
    for (Picture *picture = pictures; inflater && picture < pictures + count; picture++) {
        Py_ssize_t length = picture->nbytes / picture->height;
        size_t packed = join_chunks(picture, joined);
        int is_sound = !library.inflate(inflater, joined, packed, rows, picture->nbytes + picture->height, NULL);
        for (Py_ssize_t y = 0; y < picture->height && is_sound; y++) {
            uint8_t *in = rows + y * (length + 1), *row = out + picture->offset + y * length;
            is_sound = unfilter_row(in[0], in + 1, y ? row - length : zeros, row, length, picture->channels);
        }
        picture->is_done = is_sound;
    }
    if (inflater) library.end(inflater);
    free(joined);
    free(rows);
    free(zeros);
}

static PyObject *decode_many(PyObject *module, PyObject *arguments) {
    unsigned long long addresses[3];
    PyObject *items, *result = NULL;
    Py_buffer out;
    if (!PyArg_ParseTuple(arguments, "(KKK)O!w*", addresses, addresses + 1, addresses + 2, &PyTuple_Type, &items,
                          &out))
        return NULL;
    Libdeflate library = {(void *)(uintptr_t)addresses[0], (void *)(uintptr_t)addresses[1],
                          (void *)(uintptr_t)addresses[2]};
    Py_ssize_t count = PyTuple_Size(items);
    Picture *pictures = calloc(count + 1, sizeof(Picture));
    if (!pictures) PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++) {
        Picture *one = pictures + i;
        PyObject *file;  /* the tuples keep it alive */
        if (!PyArg_ParseTuple(PyTuple_GetItem(items, i), "Snnnnn", &file, &one->first_chunk, &one->height,
                              &one->channels, &one->offset, &one->nbytes))
            break;
        one->file = (const uint8_t *)PyBytes_AsString(file);
        one->size = PyBytes_Size(file);
        if (one->first_chunk < 0 || one->channels < 1 || one->channels > 4 || one->height < 1 ||
            one->height > one->nbytes || one->offset < 0 || one->nbytes > out.len - one->offset ||
            one->nbytes % (one->height * one->channels))
            PyErr_SetString(PyExc_ValueError, "a picture does not fit its place");
    }
    if (!PyErr_Occurred() && (result = PyList_New(count))) {
        Py_BEGIN_ALLOW_THREADS
        decode_pictures(library, pictures, count, out.buf);
        Py_END_ALLOW_THREADS
        for (Py_ssize_t i = 0; i < count; i++) PyList_SetItem(result, i, PyBool_FromLong(pictures[i].is_done));
    }
    free(pictures);
    PyBuffer_Release(&out);
    return result;
}

static PyMethodDef methods[] = {
    {"decode_many", decode_many, METH_VARARGS,
     "decode_many(libdeflate, pictures, out): inflate and unfilter each (file, first IDAT, height, channels,\n"
     "offset in `out`, bytes) with one release of the GIL. Gives whether each was written."},
    {"unfilter", unfilter, METH_VARARGS,
     "unfilter(rows, out, height, channels): fill `out`. False if a row names an unknown filter."},
    {"unpack_bits", unpack_bits, METH_VARARGS,
     "unpack_bits(rows, out, height, depth): fill `out` with a byte for each sample of 1, 2 or 4 bits."},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "png_rows", NULL, 0, methods};

PyMODINIT_FUNC PyInit_png_rows(void) { return PyModuleDef_Init(&definition); }
