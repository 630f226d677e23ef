/* The kernel as a Python function. It checks everything that memory safety rests on. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include "kernel.h"

static const double SLACK = 0.01; /* how far rounding may have pushed a box past the edge, in pixels */

static Picture as_picture(const Py_buffer *buffer) {
    const Py_ssize_t *shape = buffer->shape, *strides = buffer->strides;
    return (Picture){buffer->buf, shape[0], shape[1], shape[2], strides[0], strides[1], strides[2]};
}

static SampleType find_type(int kind, Py_ssize_t size) {
    if (kind == 'u') return size == 1 ? UINT8 : size == 2 ? UINT16 : size == 4 ? UINT32 : OPAQUE;
    if (kind == 'i') return size == 1 ? INT8 : size == 2 ? INT16 : size == 4 ? INT32 : OPAQUE;
    if (kind == 'f') return size == 4 ? FLOAT32 : size == 8 ? FLOAT64 : OPAQUE;
    return OPAQUE;
}

static bool is_inside(double start, double length, ptrdiff_t limit) {
    return limit > 0 && start >= -SLACK && length > 0 && start + length <= limit + SLACK;
}

static bool has_a_float_each(const Py_buffer *buffer, ptrdiff_t channels) {
    return buffer->obj && !strcmp(buffer->format, "f") && (uintptr_t)buffer->buf % sizeof(float) == 0 &&
           buffer->len == channels * (ptrdiff_t)sizeof(float);
}

enum { SOURCE, OUT, SCALE, OFFSET, BUFFERS };

/* Fills in the rest of the job, or says what is wrong with it. */
static const char *complete(Job *job, const Py_buffer *buffers, int kind) {
    if (buffers[SOURCE].ndim != 3 || buffers[OUT].ndim != 3) return "the arrays must be (H, W, C)";
    job->source = as_picture(&buffers[SOURCE]);
    job->out = as_picture(&buffers[OUT]);
    job->sample_size = buffers[SOURCE].itemsize;
    job->type = find_type(kind, job->sample_size);
    job->scale = buffers[SCALE].buf;
    job->offset = buffers[OFFSET].buf;
    bool normalizes = buffers[SCALE].obj || buffers[OFFSET].obj;
    ptrdiff_t channels = job->out.channels;
    if (job->source.channels != channels && job->source.channels != 1) return "the channels do not match";
    if (!is_inside(job->top, job->height, job->source.height) ||
        !is_inside(job->left, job->width, job->source.width))
        return "the box must lie inside the picture";
    if (buffers[OUT].itemsize != (normalizes ? (ptrdiff_t)sizeof(float) : job->sample_size))
        return "`out` has the wrong dtype";
    if (normalizes &&
        !(has_a_float_each(&buffers[SCALE], channels) && has_a_float_each(&buffers[OFFSET], channels)))
        return "`normalize` needs a float32 scale and offset for each channel";
    if ((job->type != UINT8 && (normalizes || job->alpha)) || (job->type == OPAQUE && job->filter != NEAREST))
        return "the kernel cannot do that with this dtype";
    return NULL;
}

static void run(const Job *job) {
    if (!job->out.height || !job->out.width || !job->out.channels) return;
    /* Handing the GIL over costs more than a thumbnail does. */
    bool is_small = job->height * job->width <= 1024 && job->out.height * job->out.width <= 1024;
    PyThreadState *state = is_small ? NULL : PyEval_SaveThread();
    bool is_done = resize(job);
    if (state) PyEval_RestoreThread(state);
    if (!is_done) PyErr_NoMemory();
}

static PyObject *resize_slice(PyObject *module, PyObject *arguments) {
    enum { FLOATS = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT };
    static const int requests[BUFFERS] = {PyBUF_STRIDES, PyBUF_STRIDES | PyBUF_WRITABLE, FLOATS, FLOATS};
    PyObject *arrays[BUFFERS];
    Py_buffer buffers[BUFFERS] = {{0}};
    Job job;
    int kind, filter, flip, alpha, simd = 1;
    if (!PyArg_ParseTuple(arguments, "OOC(dddd)ippOO|p", &arrays[SOURCE], &arrays[OUT], &kind, &job.top,
                          &job.left, &job.height, &job.width, &filter, &flip, &alpha, &arrays[SCALE],
                          &arrays[OFFSET], &simd))
        return NULL;
    job.filter = filter == BICUBIC ? BICUBIC : filter == BILINEAR ? BILINEAR : NEAREST;
    job.flip = flip;
    job.alpha = alpha;
    job.simd = simd;
    int held = 0;
    while (held < BUFFERS && ((held >= SCALE && arrays[held] == Py_None) ||
                              !PyObject_GetBuffer(arrays[held], &buffers[held], requests[held])))
        held++;
    if (held == BUFFERS) {
        const char *fault = complete(&job, buffers, kind);
        if (fault) PyErr_SetString(PyExc_ValueError, fault);
        else run(&job);
    }
    while (held--) PyBuffer_Release(&buffers[held]);
    return PyErr_Occurred() ? NULL : Py_BuildValue("");
}

static PyMethodDef methods[] = {
    {"resize_slice", resize_slice, METH_VARARGS,
     "resize_slice(array, out, dtype_kind, box, filter, flip, alpha, scale, offset, simd=True): fill `out`."},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "resize_kernel", NULL, 0, methods};

PyMODINIT_FUNC PyInit_resize_kernel(void) { return PyModuleDef_Init(&definition); }
