// A disk that fails, for LD_PRELOAD. It sees the writes and syncs of a store's databases.
//   FAIL_CALL=N    the Nth fails with EIO, and the folder FAIL_MARK is made when it has
//   FULL_MARK=F    every write fails with ENOSPC for as long as the file F exists
//   PAUSE_MARK=F   a checkpoint of the index waits for as long as F exists, and makes the folder
//   F/in DISK_TYPE=N    statfs gives this type for every file system
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool path_has(int descriptor, const char *part) {
    char name[64];
    char target[4096] = {0};
    snprintf(name, sizeof name, "/proc/self/fd/%d", descriptor);
    return readlink(name, target, sizeof target - 1) > 0 && strstr(target, part);
}

static bool is_database(int descriptor) {
    return path_has(descriptor, "/farm/") && !path_has(descriptor, "-shm");
}

static void pause_checkpoint(int descriptor) {
    const char *mark = getenv("PAUSE_MARK");
    if (mark && path_has(descriptor, "/index.db") && !path_has(descriptor, "/index.db-")) {
        char inside[4096];
        snprintf(inside, sizeof inside, "%s/in", mark);
        for (mkdir(inside, 0700); access(inside, F_OK) == 0;) {
            usleep(1000);
        }
    }
}

static bool fails(int descriptor, bool writes) {
    static atomic_long calls;
    const char *chosen = getenv("FAIL_CALL");
    const char *mark = getenv("FAIL_MARK");
    const char *full = getenv("FULL_MARK");
    if (!is_database(descriptor)) {
        return false;
    }
    if (chosen && mark && ++calls == strtol(chosen, NULL, 10)) {
        mkdir(mark, 0700);
        errno = EIO;
        return true;
    }
    if (writes && full && access(full, F_OK) == 0) {
        errno = ENOSPC;
        return true;
    }
    return false;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
ssize_t pwrite64(int descriptor, const void *data, size_t size, off64_t offset) {
    pause_checkpoint(descriptor);
    return fails(descriptor, true) ? -1 : syscall(SYS_pwrite64, descriptor, data, size, offset);
}

int fsync(int descriptor) {
    return fails(descriptor, false) ? -1 : (int)syscall(SYS_fsync, descriptor);
}

int fdatasync(int descriptor) {
    return fails(descriptor, false) ? -1 : (int)syscall(SYS_fdatasync, descriptor);
}

int statfs(const char *path, struct statfs *disk) {
    const char *type = getenv("DISK_TYPE");
    int result = (int)syscall(SYS_statfs, path, disk);
    disk->f_type = type ? strtol(type, NULL, 0) : disk->f_type;
    return result;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
