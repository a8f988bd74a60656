#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/environment.h"

typedef int Descriptor;

static void Descriptor_release(const Descriptor *descriptor) {
    if (*descriptor >= 0) {
        close(*descriptor);
    }
}

Status path_format(Path *path, Error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path->text, sizeof path->text, format, arguments);
    va_end(arguments);
    if (length >= (int)sizeof path->text) {
        return FAIL(error, STATUS_INVALID, "the path %.80s... is too long", path->text);
    }
    return STATUS_OK;
}

Path path_parent(const char *path) {
    Path parent = {"."};
    const char *slash = strrchr(path, '/');
    if (slash) {
        int length = slash == path ? 1 : (int)(slash - path);
        snprintf(parent.text, sizeof parent.text, "%.*s", length, path);
    }
    return parent;
}

Status path_of_home(Path *home, Error *error) {
    static const struct {
        const char *variable;
        const char *suffix;
    } PLACES[] = {
        {"CROFT_HOME", ""},
        {"XDG_DATA_HOME", "/croft"},
        {"HOME", "/.local/share/croft"},
    };
    for (size_t i = 0; i < COUNT_OF(PLACES); i++) {
        const char *value = environment_text(PLACES[i].variable, NULL);
        if (value) {
            return path_format(home, error, "%s%s", value, PLACES[i].suffix);
        }
    }
    return FAIL(error, STATUS_FAILED,
                "HOME is not set, so croft has nowhere to keep its data: set CROFT_HOME");
}

static Status read_to_end(int descriptor, const char *path, Buffer *contents, Error *error) {
    uint8_t block[1 << 16];
    for (;;) {
        ssize_t got = read(descriptor, block, sizeof block);
        if (got == 0 || contents->failed) {
            return buffer_status(contents, error);
        }
        if (got > 0) {
            buffer_append(contents, block, (size_t)got);
        } else if (errno != EINTR) {
            return error_from_errno(error, "cannot read %s", path);
        }
    }
}

// Unlike the time of the last write, this one cannot be set back.
static int64_t change_time(const struct stat *facts) {
    return (facts->st_ctim.tv_sec * 1000000000) + facts->st_ctim.tv_nsec;
}

Status file_map(const char *path, MappedFile *file, Error *error) {
    SCOPED(Descriptor) descriptor = open(path, O_RDONLY | O_CLOEXEC);
    struct stat facts;
    if (descriptor < 0 || fstat(descriptor, &facts) != 0) {
        int cause = errno;
        if (cause == ENOENT && lstat(path, &facts) == 0 && S_ISLNK(facts.st_mode)) {
            return FAIL(error, STATUS_NOT_FOUND, "%s is a link to a file that is missing", path);
        }
        errno = cause;
        return error_from_errno(error, "cannot open %s", path);
    }
    *file = (MappedFile){.changed_nanoseconds = change_time(&facts)};
    if (!S_ISREG(facts.st_mode) || facts.st_size == 0) {
        TRY(read_to_end(descriptor, path, &file->copy, error));
        file->bytes = buffer_bytes(&file->copy);
        return STATUS_OK;
    }
    void *data = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (data == MAP_FAILED) {
        return error_from_errno(error, "cannot map %s", path);
    }
    file->bytes = (Bytes){data, (size_t)facts.st_size};
    file->mapped = true;
    return STATUS_OK;
}

Status file_check_unchanged(const char *path, const MappedFile *file, Error *error) {
    struct stat facts;
    if (file->mapped && (stat(path, &facts) != 0 || (size_t)facts.st_size != file->bytes.size ||
                         change_time(&facts) != file->changed_nanoseconds)) {
        return FAIL(error, STATUS_CONFLICT, "%s changed while it was being read", path);
    }
    return STATUS_OK;
}

void MappedFile_release(MappedFile *file) {
    if (file->mapped) {
        munmap((void *)file->bytes.data, file->bytes.size);
    }
    Buffer_release(&file->copy);
    *file = (MappedFile){0};
}

void file_forget(const MappedFile *file, Bytes part) {
    size_t offset = (uintptr_t)part.data - (uintptr_t)file->bytes.data;
    if (file->mapped && offset < file->bytes.size && part.size <= file->bytes.size - offset) {
        size_t before = offset % (size_t)getpagesize();
        madvise((void *)(part.data - before), before + part.size, MADV_DONTNEED);
    }
}

Status file_read(const char *path, Buffer *contents, Error *error) {
    SCOPED(Descriptor) descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) {
        return error_from_errno(error, "cannot open %s", path);
    }
    return read_to_end(descriptor, path, contents, error);
}

Status file_read_part(const char *path, int64_t offset, size_t bytes, Buffer *contents,
                      Error *error) {
    SCOPED(Descriptor) descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) {
        return error_from_errno(error, "cannot open %s", path);
    }
    uint8_t *part = buffer_extend(contents, bytes);
    TRY(buffer_status(contents, error));
    for (size_t done = 0; done < bytes;) {
        ssize_t got = pread(descriptor, part + done, bytes - done, offset + (off_t)done);
        if (got > 0) {
            done += (size_t)got;
        } else if (got == 0) {
            return FAIL(error, STATUS_INVALID, "%s is cut short", path);
        } else if (errno != EINTR) {
            return error_from_errno(error, "cannot read %s", path);
        }
    }
    return STATUS_OK;
}

bool file_exists(const char *path) {
    return access(path, F_OK) == 0;
}

int64_t file_room_bytes(const char *path) {
    struct statvfs disk;
    return statvfs(path, &disk) == 0 && disk.f_blocks > 0 ? (int64_t)(disk.f_bavail * disk.f_frsize)
                                                          : INT64_MAX;
}

Status file_make_folders(const char *path, Error *error) {
    if (file_exists(path)) {
        return STATUS_OK;
    }
    Path partial;
    TRY(path_format(&partial, error, "%s/", path));
    for (char *end = strchr(partial.text + 1, '/'); end; end = strchr(end + 1, '/')) {
        *end = 0;
        if (mkdir(partial.text, 0777) != 0 && errno != EEXIST) {
            return error_from_errno(error, "cannot make the folder %s", partial.text);
        }
        *end = '/';
    }
    return STATUS_OK;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts;
    (void)kind;
    (void)place;
    return remove(path);
}

void file_remove_tree(const char *path) {
    enum { OPEN_FOLDERS = 8 };
    nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

static Status write_all(int descriptor, const char *path, Bytes bytes, Error *error) {
    for (size_t done = 0; done < bytes.size;) {
        ssize_t wrote = write(descriptor, bytes.data + done, bytes.size - done);
        if (wrote >= 0) {
            done += (size_t)wrote;
        } else if (errno != EINTR) {
            return error_from_errno(error, "cannot write %s", path);
        }
    }
    return STATUS_OK;
}

static Status temporary_beside(const char *path, Path *temporary, Error *error) {
    uint64_t unique = 0;
    if (getrandom(&unique, sizeof unique, 0) < 0) {
        return error_from_errno(error, "cannot write %s", path);
    }
    return path_format(temporary, error, "%s/." FILE_TEMPORARY_PREFIX "%016" PRIx64,
                       path_parent(path).text, unique);
}

// `place` is rename or link.
static Status publish(const char *path, Bytes contents, mode_t mode,
                      int (*place)(const char *, const char *), Error *error) {
    Path temporary;
    TRY(temporary_beside(path, &temporary, error));
    SCOPED(Descriptor)
    descriptor = open(temporary.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (descriptor < 0) {
        return error_from_errno(error, "cannot write %s", path);
    }
    Status status = write_all(descriptor, path, contents, error);
    if (status == STATUS_OK && (fsync(descriptor) != 0 || place(temporary.text, path) != 0)) {
        status = errno == EEXIST ? FAIL(error, STATUS_CONFLICT, "%s exists", path)
                                 : error_from_errno(error, "cannot write %s", path);
    }
    unlink(temporary.text);
    TRY(status);
    return file_sync(path_parent(path).text, error);
}

Status file_replace(const char *path, Bytes contents, mode_t mode, Error *error) {
    return publish(path, contents, mode, rename, error);
}

Status file_create(const char *path, Bytes contents, mode_t mode, Error *error) {
    return publish(path, contents, mode, link, error);
}

Status file_write(const char *path, const Bytes *parts, int count, Error *error) {
    SCOPED(Descriptor) descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (descriptor < 0) {
        return error_from_errno(error, "cannot write %s", path);
    }
    for (int i = 0; i < count; i++) {
        TRY(write_all(descriptor, path, parts[i], error));
    }
    return STATUS_OK;
}

Status file_write_part(const char *path, int64_t offset, Bytes part, Error *error) {
    SCOPED(Descriptor) descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0 || lseek(descriptor, offset, SEEK_SET) < 0) {
        return error_from_errno(error, "cannot write %s", path);
    }
    TRY(write_all(descriptor, path, part, error));
    sync_file_range(descriptor, offset, (off_t)part.size, SYNC_FILE_RANGE_WRITE);
    return STATUS_OK;
}

Status file_sync(const char *path, Error *error) {
    SCOPED(Descriptor) descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0 || fsync(descriptor) != 0) {
        return error_from_errno(error, "cannot write %s", path);
    }
    return STATUS_OK;
}

// A file system that refuses this has no owners to keep apart.
static void give_to_folder_owner(int descriptor, const char *path) {
    struct stat folder;
    if (descriptor >= 0 && geteuid() == 0 && stat(path_parent(path).text, &folder) == 0) {
        (void)!fchown(descriptor, folder.st_uid, folder.st_gid);
    }
}

void file_give_to_folder_owner(const char *path) {
    SCOPED(Descriptor) descriptor = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    give_to_folder_owner(descriptor, path);
}

int file_open_shared(const char *path) {
    int descriptor = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0) {
        return errno == EEXIST ? open(path, O_RDWR | O_CLOEXEC) : -1;
    }
    give_to_folder_owner(descriptor, path);
    return descriptor;
}

Status file_make_shared_folder(const char *path, Error *error) {
    if (mkdir(path, 0777) != 0) {
        return errno == EEXIST ? STATUS_OK
                               : error_from_errno(error, "cannot make the folder %s", path);
    }
    SCOPED(Descriptor) descriptor = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    give_to_folder_owner(descriptor, path);
    return STATUS_OK;
}

Status file_lock(const char *path, LockMode mode, FileLock *lock, Error *error) {
    static const int OPERATIONS[] = {
        [LOCK_ALONE] = LOCK_EX, [LOCK_ALONE_IF_FREE] = LOCK_EX | LOCK_NB, [LOCK_SHARED] = LOCK_SH};
    *lock = (FileLock){.descriptor = file_open_shared(path)};
    if (lock->descriptor < 0 && errno == EACCES && file_exists(path)) {
        // It is another user's, and a local file system locks a file that is only read.
        lock->descriptor = open(path, O_RDONLY | O_CLOEXEC);
    }
    lock->held = lock->descriptor >= 0;
    while (!lock->held || flock(lock->descriptor, OPERATIONS[mode]) != 0) {
        if (!lock->held || errno != EINTR) {
            Status status = errno == EWOULDBLOCK
                                ? FAIL(error, STATUS_CONFLICT, "%s is locked", path)
                                : error_from_errno(error, "cannot lock %s", path);
            FileLock_release(lock);
            return status;
        }
    }
    return STATUS_OK;
}

void FileLock_release(FileLock *lock) {
    if (lock->held) {
        close(lock->descriptor);
    }
    lock->held = false;
}
