/* Reads the first bytes of many files with one release of the GIL.
 *
 * Python hands the GIL over at every open, read and close. For small files that costs more than they do.
 */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

#define WORTH_RELEASING (1 << 20)  /* bytes, whose copying takes longer than a handover of the GIL */

typedef struct {
    PyObject *encoded;
    const char *path;
    char *copy;  /* the content of its bytes object */
    ssize_t count;  /* of bytes read; -1 after any failure */
    long long size, version;
} Head;

static uint64_t nanoseconds(struct timespec time) { return (uint64_t)time.tv_sec * 1000000000 + time.tv_nsec; }

/* The same sum as `_version` in local.py. */
static long long version_of(const struct stat *status) {
    uint64_t mark = 31 * nanoseconds(status->st_mtim) + nanoseconds(status->st_ctim);
    return ((uint64_t)status->st_size & 0x7FFFFFFF) << 32 | (mark % 4294967291u + 1);
}

static void read_head(Head *head, char *room, Py_ssize_t most) {
    struct stat status;
    head->count = -1;
    int descriptor = head->path ? open(head->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (descriptor < 0) return;
    /* The version comes first, so that a write during the read makes every later read fail. */
    if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) {
        ssize_t wanted = status.st_size < most ? status.st_size : most;
        if (read(descriptor, room, most) == wanted) head->count = wanted;
        head->size = status.st_size;
        head->version = version_of(&status);
    }
    close(descriptor);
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
        Py_ssize_t total = next - room;
        for (Py_ssize_t i = 0; i < count; i++) {
            Head *head = heads + i;
            Py_XDECREF(head->encoded);
            if (!result) continue;
            PyObject *data = head->count < 0 ? NULL : PyBytes_FromStringAndSize(NULL, head->count);
            if (data) head->copy = PyBytes_AsString(data);
            PyObject *item = head->count < 0 ? Py_NewRef(Py_None)
                                             : Py_BuildValue("NLL", data, head->size, head->version);
            if (item) PyList_SetItem(result, i, item);
            else Py_CLEAR(result);
        }
        PyThreadState *state = total > WORTH_RELEASING ? PyEval_SaveThread() : NULL;
        next = room;
        for (Head *head = heads; result && head < heads + count; head++) {
            if (head->count > 0) memcpy(head->copy, next, head->count), next += head->count;
        }
        if (state) PyEval_RestoreThread(state);
    }
    free(heads);
    free(room);
    return result;
}

static PyObject *read_part(PyObject *module, PyObject *arguments) {
    PyObject *encoded;
    long long start, version;
    Py_ssize_t length, done = 0;
    if (!PyArg_ParseTuple(arguments, "O&LnL", PyUnicode_FSConverter, &encoded, &start, &length, &version))
        return NULL;
    PyObject *data = PyBytes_FromStringAndSize(NULL, length);
    if (data) {
        const char *path = PyBytes_AsString(encoded);
        char *room = PyBytes_AsString(data);
        struct stat status;
        int is_sound = 0;
        Py_BEGIN_ALLOW_THREADS
        int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (descriptor >= 0) {
            ssize_t count;
            while (done < length && (count = pread(descriptor, room + done, length - done, start + done)) > 0)
                done += count;
            is_sound = done == length && fstat(descriptor, &status) == 0 && version_of(&status) == version;
            close(descriptor);
        }
        Py_END_ALLOW_THREADS
        if (!is_sound) {
            Py_DECREF(data);
            data = Py_NewRef(Py_None);
        }
    }
    Py_DECREF(encoded);
    return data;
}

static PyMethodDef methods[] = {
    {"read_part", read_part, METH_VARARGS,
     "read_part(path, start, length, version): those bytes of that version of the file; or None on any failure."},
    {"read_heads", read_heads, METH_VARARGS,
     "read_heads(paths, most): for each, up to `most` bytes, its size and its version; or None on any failure."},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "local_heads", NULL, 0, methods};

PyMODINIT_FUNC PyInit_local_heads(void) { return PyModuleDef_Init(&definition); }
