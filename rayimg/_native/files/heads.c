/* Reads the first bytes of many files with one release of the GIL.
 *
 * Python hands the GIL over at every open, read and close. For small files that costs more than they do.
 */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../common.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

typedef struct {
    int64_t end;           /* of its bytes in the room, where the next file's start */
    int64_t size, version; /* of the file; the size is -1 after any failure */
} Head;

static uint64_t nanoseconds(struct timespec time) {
    return (uint64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

/* The same sum as `_version` in local.py. */
static int64_t version_of(const struct stat *status) {
    uint64_t mark = 31 * nanoseconds(status->st_mtim) + nanoseconds(status->st_ctim);
    return ((uint64_t)status->st_size & 0x7FFFFFFF) << 32 | (mark % 4294967291u + 1);
}

enum { FOR_READING = O_RDONLY | O_CLOEXEC | O_NONBLOCK };

/* An open folder, which spares the system from walking the same path for each file in it. */
typedef struct {
    const char *path;
    size_t length; /* with its last slash */
    int descriptor;
} Folder;

static bool is_in(const Folder *folder, const char *path) {
    return folder->length && !strncmp(path, folder->path, folder->length) &&
           !strchr(path + folder->length, '/');
}

static void leave(Folder *folder) {
    if (folder->descriptor >= 0) close(folder->descriptor);
    folder->descriptor = -1;
}

/* A folder is opened only for a second file in a row, since shuffled files seldom share one. */
static int open_in(Folder *folder, const char *path) {
    if (!is_in(folder, path)) {
        const char *slash = strrchr(path, '/');
        leave(folder);
        folder->path = path, folder->length = slash ? slash + 1 - path : 0;
    } else if (folder->descriptor < 0) {
        char *name = strndup(path, folder->length);
        if (name) folder->descriptor = open(name, FOR_READING | O_DIRECTORY);
        free(name);
    }
    return folder->descriptor < 0 ? open(path, FOR_READING)
                                  : openat(folder->descriptor, path + folder->length, FOR_READING);
}

static Head read_head(int descriptor, char *room, int64_t start, ptrdiff_t most) {
    Head head = {start, -1, 0};
    struct stat status;
    if (descriptor < 0) return head;
    /* The version comes first, so that a write during the read makes every later read fail. */
    if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) {
        ssize_t wanted = LESSER(status.st_size, most);
        if (read(descriptor, room + start, most) == wanted)
            head = (Head){start + wanted, status.st_size, version_of(&status)};
    }
    close(descriptor);
    return head;
}

/* Each of `paths` ends in a zero. Gives the room that holds the bytes, for `rayimg_free`; NULL without
 * memory. */
EXPORT char *rayimg_read_heads(const char *paths, ptrdiff_t count, ptrdiff_t most, Head *heads) {
    char *room = malloc(count * most);
    Folder folder = {.descriptor = -1};
    for (ptrdiff_t i = 0; room && i < count; i++, paths += strlen(paths) + 1)
        heads[i] = read_head(open_in(&folder, paths), room, i ? heads[i - 1].end : 0, most);
    leave(&folder);
    return room;
}

EXPORT void rayimg_copy_heads(const char *room, ptrdiff_t count, const Head *heads, char *const *copies) {
    for (int64_t i = 0, start = 0; i < count; start = heads[i++].end)
        memcpy(copies[i], room + start, heads[i].end - start);
}

EXPORT void rayimg_free(void *room) { free(room); }

/* False on any failure, and if the file is no longer that version. */
EXPORT bool rayimg_read_part(const char *path, int64_t start, ptrdiff_t length, int64_t version, char *out) {
    struct stat status;
    int descriptor = open(path, FOR_READING);
    if (descriptor < 0) return false;
    ssize_t done = 0, count;
    while (done < length && (count = pread(descriptor, out + done, length - done, start + done)) > 0)
        done += count;
    bool is_sound = done == length && fstat(descriptor, &status) == 0 && version_of(&status) == version;
    close(descriptor);
    return is_sound;
}
