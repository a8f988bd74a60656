// Files: mapped, read whole, or written so that a reader sees all of one or none of it.
// Every error names the path; a missing file is STATUS_NOT_FOUND.
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "base/buffer.h"

typedef struct {
    char text[PATH_MAX];
} Path;

Status path_format(Path *path, Error *error, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
// The folder that holds `path`: "." if it names none.
Path path_parent(const char *path);
// $CROFT_HOME, or else "croft" under $XDG_DATA_HOME or ~/.local/share. It may not exist yet.
Status path_of_home(Path *home, Error *error);

// Start it as {0}. The bytes are aligned to a page, and never NULL once the file is mapped.
typedef struct {
    Bytes bytes;
    bool mapped; // false for an empty file, and for a pipe, which is read into `copy`
    Buffer copy;
    int64_t changed_nanoseconds;
} MappedFile;

Status file_map(const char *path, MappedFile *file, Error *error);
// STATUS_CONFLICT if the file at `path` was written or replaced since it was mapped.
Status file_check_unchanged(const char *path, const MappedFile *file, Error *error);
void MappedFile_release(MappedFile *file);
// Stops charging this process for the memory of `part`, if that lies in the file. It stays
// readable.
void file_forget(const MappedFile *file, Bytes part);

// Appends the file's contents.
Status file_read(const char *path, Buffer *contents, Error *error);
// STATUS_INVALID if the file ends before the part does.
Status file_read_part(const char *path, int64_t offset, size_t bytes, Buffer *contents,
                      Error *error);
bool file_exists(const char *path);
// The bytes that a user may still write to the disk that holds `path`; INT64_MAX if it does not
// say.
int64_t file_room_bytes(const char *path);
// Makes the folder and those above it, unless they are there.
Status file_make_folders(const char *path, Error *error);
// Removes a folder and all in it, as far as it can. It follows no links.
void file_remove_tree(const char *path);

// A file that is being written lies beside its path, and is named "." FILE_TEMPORARY_PREFIX "...".
#define FILE_TEMPORARY_PREFIX "croft-part-"

// The file appears at its path whole and on disk, in place of whatever was there.
Status file_replace(const char *path, Bytes contents, mode_t mode, Error *error);
// The same, but STATUS_CONFLICT if the path exists: of several writers exactly one succeeds.
Status file_create(const char *path, Bytes contents, mode_t mode, Error *error);
// Writes the parts straight to the path, which may be a pipe or a device, and does not sync.
Status file_write(const char *path, const Bytes *parts, int count, Error *error);

// Writes into a file, which is made if need be, and starts the part on its way to the disk.
Status file_write_part(const char *path, int64_t offset, Bytes part, Error *error);
// Returns once a file's contents, or a folder's list of names, would survive a power cut.
Status file_sync(const char *path, Error *error);

// Opens a file that a folder's users share, such as a lock, to read and write. If root has to make
// it, it belongs to the folder's owner. Returns -1, with errno set, if it fails.
int file_open_shared(const char *path);
// Makes a folder in one that is there, with the same rule for its owner. `path` ends with its name.
Status file_make_shared_folder(const char *path, Error *error);

// If root made the file, it then belongs to the owner of its folder.
void file_give_to_folder_owner(const char *path);

// A lock among processes and threads, which ends with its holder. Start it as {0}.
typedef struct {
    bool held;
    int descriptor;
} FileLock;

typedef enum {
    LOCK_ALONE,
    LOCK_ALONE_IF_FREE, // it does not wait, and fails with STATUS_CONFLICT
    LOCK_SHARED,
} LockMode;

// Makes the file if need be, and waits for the lock.
Status file_lock(const char *path, LockMode mode, FileLock *lock, Error *error);
void FileLock_release(FileLock *lock);
