#include "artifacts/reserve.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/integer.h"

enum {
    RESERVE_BYTES = 8 << 20,
    OPENING_BYTES = 512 << 10,
    INDEX_ROOM_BYTES = 4 << 20,
    AMPLE_BYTES = 256 << 20,
};

// Returns the size of the reserve, or -1 if it cannot be locked.
static int64_t lock_reserve(const Store *store, LockMode mode, FileLock *lock) {
    Path path;
    Error ignored;
    struct stat facts;
    return path_format(&path, &ignored, "%s/reserve", store->folder.text) == STATUS_OK &&
                   file_lock(path.text, mode, lock, &ignored) == STATUS_OK &&
                   fstat(lock->descriptor, &facts) == 0
               ? facts.st_size
               : -1;
}

static void shrink(const FileLock *lock, int64_t bytes) {
    (void)!ftruncate(lock->descriptor, bytes);
}

void reserve_refill(const Store *store) {
    SCOPED(FileLock) lock = {0};
    int64_t bytes = lock_reserve(store, LOCK_ALONE_IF_FREE, &lock);
    if (bytes >= 0 && bytes < RESERVE_BYTES) {
        int64_t more =
            smaller(RESERVE_BYTES - bytes, file_room_bytes(store->folder.text) - OPENING_BYTES);
        if (more > 0) {
            posix_fallocate(lock.descriptor, bytes, more);
        }
    }
}

void reserve_make_way(const Store *store) {
    int64_t lacking = OPENING_BYTES - file_room_bytes(store->folder.text);
    SCOPED(FileLock) lock = {0};
    int64_t bytes = lacking > 0 ? lock_reserve(store, LOCK_ALONE_IF_FREE, &lock) : -1;
    // Half stays, however often the farm starts beside something that takes whatever is freed.
    if (bytes - lacking >= RESERVE_BYTES / 2) {
        shrink(&lock, bytes - lacking);
    }
}

bool reserve_is_needed(const Store *store) {
    return file_room_bytes(store->folder.text) < AMPLE_BYTES;
}

void reserve_spend(const Store *store, FileLock *lock) {
    if (lock_reserve(store, LOCK_SHARED, lock) > 0) {
        shrink(lock, 0);
    }
}

Status reserve_check_room(const Store *store, int64_t bytes, Error *error) {
    // They are written to the log, and then to the database.
    return file_room_bytes(store->folder.text) - (2 * bytes) >= INDEX_ROOM_BYTES
               ? STATUS_OK
               : FAIL(error, STATUS_EXHAUSTED,
                      "the farm's disk is full: run `croft gc` to free space in %s",
                      store->folder.text);
}
