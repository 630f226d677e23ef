/* Resizes NumPy's arrays. Reading their shapes here takes a fraction of the time that it takes in Python. */
#include "resize.h"

/* What NumPy's array interface protocol gives as `__array_struct__`. */
typedef struct {
    int two, dimensions;
    char kind;
    int item_size, flags;
    const ptrdiff_t *shape, *strides;
    uint8_t *data;
} Array;

enum { NATIVE_ORDER = 0x200, WRITABLE = 0x400 };

static Picture as_picture(const Array *array) {
    const ptrdiff_t *shape = array->shape, *strides = array->strides;
    return (Picture){array->data, shape[0], shape[1], shape[2], strides[0], strides[1], strides[2]};
}

static SampleType type_of(const Array *array) {
    int kind = array->flags & NATIVE_ORDER ? array->kind : 0, size = array->item_size;
    if (kind == 'u') return size == 1 ? UINT8 : size == 2 ? UINT16 : size == 4 ? UINT32 : OPAQUE;
    if (kind == 'i') return size == 1 ? INT8 : size == 2 ? INT16 : size == 4 ? INT32 : OPAQUE;
    if (kind == 'f') return size == 4 ? FLOAT32 : size == 8 ? FLOAT64 : OPAQUE;
    return OPAQUE;
}

typedef struct {
    const Array *source, *out;
    double top, left, height, width;
    const float *scale, *offset;
    Filter filter;
    bool flip, alpha;
} Request;

EXPORT Resized rayimg_resize_arrays(const Request *asked) {
    const Array *source = asked->source, *out = asked->out;
    if (source->dimensions != 3 || out->dimensions != 3 || !(out->flags & WRITABLE)) return ARRAYS_ARE_UNFIT;
    bool is_alike = type_of(out) == type_of(source) && out->item_size == source->item_size;
    if (asked->scale ? type_of(out) != FLOAT32 : !is_alike) return TYPE_IS_UNFIT;
    return resize(&(Job){as_picture(source), as_picture(out), asked->top, asked->left, asked->height,
                         asked->width, asked->scale, asked->offset, source->item_size, type_of(source),
                         asked->filter, asked->flip, asked->alpha});
}
