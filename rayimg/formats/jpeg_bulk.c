/* Small JPEGs, where Python and the passing of the GIL cost more than decoding.
 *
 * The decoder is the libjpeg-turbo that imagecodecs has loaded, whose header files are not at hand. Only the
 * first fields of its structures are used. It checks the version and size below, and refuses if they differ.
 */
#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { ABI_VERSION = 80, DECODER_BYTES = 656, MOST_ROWS = 16 };

typedef struct Decoder Decoder;

typedef struct { /* jpeg_error_mgr */
    void (*fail)(Decoder *);
    void (*note)(Decoder *, int level);
    void *rest[64];
    jmp_buf escape;
} Errors;

struct Decoder { /* jpeg_decompress_struct */
    Errors *errors;
    void *memory, *progress, *client;
    int is_decompressor, state;
    void *source;
    unsigned width, height;
    int channels;
    void *rest[DECODER_BYTES / sizeof(void *)];
};

typedef struct {
    void *(*usual_errors)(Errors *);
    void (*create)(Decoder *, int version, size_t size);
    void (*use_bytes)(Decoder *, const uint8_t *, unsigned long);
    int (*read_header)(Decoder *, int needs_picture);
    int (*start)(Decoder *);
    unsigned (*read_rows)(Decoder *, uint8_t **, unsigned);
    int (*finish)(Decoder *);
    void (*destroy)(Decoder *);
} Libjpeg;

typedef struct {
    const uint8_t *file;
    Py_ssize_t size, height, width, channels, offset;
    int is_done;
} Picture;

static void give_up(Decoder *decoder) { longjmp(decoder->errors->escape, 1); }

/* After a warning libjpeg would carry on, and fill what is missing with grey. */
static void give_up_at_warnings(Decoder *decoder, int level) {
    if (level < 0) give_up(decoder);
}

static int decode_picture(const Libjpeg *library, Decoder *decoder, const Picture *picture, uint8_t *out) {
    if (setjmp(decoder->errors->escape)) return 0;
    library->create(decoder, ABI_VERSION, DECODER_BYTES);
    library->use_bytes(decoder, picture->file, picture->size);
    library->read_header(decoder, 1);
    if (decoder->height != picture->height || decoder->width != picture->width ||
        decoder->channels != picture->channels || !library->start(decoder))
        return 0;
    for (Py_ssize_t y = 0, done; y < picture->height; y += done) {
        uint8_t *rows[MOST_ROWS];
        unsigned count = Py_MIN(MOST_ROWS, picture->height - y);
        for (unsigned i = 0; i < count; i++) rows[i] = out + (y + i) * picture->width * picture->channels;
        if (!(done = library->read_rows(decoder, rows, count))) return 0;
    }
    return library->finish(decoder);
}

static void decode_pictures(const Libjpeg *library, Picture *pictures, Py_ssize_t count, uint8_t *out) {
    Errors errors;
    library->usual_errors(&errors);
    errors.fail = give_up, errors.note = give_up_at_warnings;
    for (Picture *picture = pictures; picture < pictures + count; picture++) {
        Decoder decoder = {&errors}; /* a used one would lend its tables to a file that lacks its own */
        picture->is_done = decode_picture(library, &decoder, picture, out + picture->offset);
        library->destroy(&decoder);
    }
}

static PyObject *decode_many(PyObject *module, PyObject *arguments) {
    unsigned long long at[8];
    PyObject *items, *result = NULL;
    Py_buffer out;
    if (!PyArg_ParseTuple(arguments, "(KKKKKKKK)O!w*", at, at + 1, at + 2, at + 3, at + 4, at + 5, at + 6, at + 7,
                          &PyTuple_Type, &items, &out))
        return NULL;
#define FUNCTION(i) (void *)(uintptr_t) at[i]
    Libjpeg library = {FUNCTION(0), FUNCTION(1), FUNCTION(2), FUNCTION(3),
                       FUNCTION(4), FUNCTION(5), FUNCTION(6), FUNCTION(7)};
    Py_ssize_t count = PyTuple_Size(items);
    Picture *pictures = calloc(count + 1, sizeof(Picture));
    if (!pictures) PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++) {
        Picture *one = pictures + i;
        PyObject *file; /* the tuples keep it alive */
        if (!PyArg_ParseTuple(PyTuple_GetItem(items, i), "S(nnn)n", &file, &one->height, &one->width,
                              &one->channels, &one->offset))
            break;
        one->file = (const uint8_t *)PyBytes_AsString(file);
        one->size = PyBytes_Size(file);
        if ((one->channels != 1 && one->channels != 3) || one->height < 1 || one->width < 1 || one->offset < 0 ||
            one->height > (out.len - one->offset) / one->channels / one->width)
            PyErr_SetString(PyExc_ValueError, "a picture does not fit its place");
    }
    if (!PyErr_Occurred() && (result = PyList_New(count))) {
        Py_BEGIN_ALLOW_THREADS
        decode_pictures(&library, pictures, count, out.buf);
        Py_END_ALLOW_THREADS
        for (Py_ssize_t i = 0; i < count; i++) PyList_SetItem(result, i, PyBool_FromLong(pictures[i].is_done));
    }
    free(pictures);
    PyBuffer_Release(&out);
    return result;
}

/* The usual frames, tables, the restart interval, application data and comments. */
static int is_plain(int marker) {
    return (marker >= 0xC0 && marker <= 0xC2) || marker == 0xC4 || marker == 0xDB || marker == 0xDD ||
           (marker >= 0xE0 && marker <= 0xEF) || marker == 0xFE;
}

static PyObject *plain_header(PyObject *module, PyObject *file) {
    const uint8_t *data, *frame = NULL;
    Py_ssize_t size, exif = 0, exif_end = 0;
    if (PyBytes_AsStringAndSize(file, (char **)&data, &size)) return NULL;
    for (Py_ssize_t at = 2, end; at + 4 <= size && data[at] == 0xFF; at = end) {
        int marker = data[at + 1], length = data[at + 2] << 8 | data[at + 3];
        if (length < 2 || (end = at + 2 + length) > size) break;
        if (marker == 0xDA && frame)
            return Py_BuildValue("(iiiii)nn", frame[1], frame[4], frame[5] << 8 | frame[6],
                                 frame[7] << 8 | frame[8], frame[9], exif, exif_end);
        if (!is_plain(marker) || (marker <= 0xC2 && length < 8)) break;
        if (marker <= 0xC2) frame = data + at;
        if (marker == 0xE1 && !exif && at + 9 <= size && !memcmp(data + at + 4, "Exif", 5))
            exif = at + 10, exif_end = end;
    }
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"decode_many", decode_many, METH_VARARGS,
     "decode_many(libjpeg, pictures, out): decode each (file, shape, offset in `out`) with one release of the\n"
     "GIL. Gives whether each was written."},
    {"plain_header", plain_header, METH_O,
     "plain_header(data): (frame marker, bits, height, width, components), and where its EXIF starts and ends.\n"
     "None unless the segments up to the first scan are the usual ones, with nothing between them."},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "jpeg_bulk", NULL, 0, methods};

PyMODINIT_FUNC PyInit_jpeg_bulk(void) { return PyModuleDef_Init(&definition); }
