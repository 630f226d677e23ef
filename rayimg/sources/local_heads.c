/* Reads the first bytes of many files with one release of the GIL.
 *
 * Python hands the GIL over at every open, read and close. For small files that costs more than they do.
 */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    PyObject *encoded;
    const char *path;
    ssize_t count;  /* of bytes read; -1 after any failure */
    off_t size;
} Head;

static void read_head(Head *head, char *room, Py_ssize_t most) {
    int descriptor = head->path ? open(head->path, O_RDONLY | O_CLOEXEC) : -1;
    head->size = head->count = descriptor < 0 ? -1 : read(descriptor, room, most);
    if (head->count == most && (head->size = lseek(descriptor, 0, SEEK_END)) < most) head->count = -1;
    if (descriptor >= 0) close(descriptor);
}

static PyObject *read_heads(PyObject *module, PyObject *arguments) {
    PyObject *paths;
    Py_ssize_t most;
    if (!PyArg_ParseTuple(arguments, "O!n", &PyList_Type, &paths, &most)) return NULL;
    Py_ssize_t count = PyList_Size(paths);
    if (most < 1 || most > PY_SSIZE_T_MAX / (count + 1)) return PyErr_Format(PyExc_ValueError, "bad length");
    Head *heads = calloc(count + 1, sizeof(Head));
    char *room = malloc((count + 1) * most), *next = room;
    PyObject *result = heads && room ? PyList_New(count) : PyErr_NoMemory();
    if (result) {
        for (Py_ssize_t i = 0; i < count; i++) {
            PyObject *path = PyList_GetItem(paths, i);
            if (!path || !PyUnicode_FSConverter(path, &heads[i].encoded)) PyErr_Clear();
            else heads[i].path = PyBytes_AsString(heads[i].encoded);
        }
        Py_BEGIN_ALLOW_THREADS
        for (Head *head = heads; head < heads + count; head++) {
            read_head(head, next, most);
            if (head->count > 0) next += head->count;
        }
        Py_END_ALLOW_THREADS
        next = room;
        for (Py_ssize_t i = 0; i < count; i++) {
            Head *head = heads + i;
            Py_XDECREF(head->encoded);
            if (!result) continue;
            PyObject *item = head->count < 0
                ? Py_NewRef(Py_None)
                : Py_BuildValue("NL", PyBytes_FromStringAndSize(next, head->count), (long long)head->size);
            if (head->count > 0) next += head->count;
            if (item) PyList_SetItem(result, i, item);
            else Py_CLEAR(result);
        }
    }
    free(heads);
    free(room);
    return result;
}

static PyMethodDef methods[] = {
    {"read_heads", read_heads, METH_VARARGS,
     "read_heads(paths, most): for each, up to `most` bytes and its size, or None if it cannot be read."},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "local_heads", NULL, 0, methods};

PyMODINIT_FUNC PyInit_local_heads(void) { return PyModuleDef_Init(&definition); }
