// A disk that fails, for LD_PRELOAD. It sees the writes and syncs of a store's databases.
//   FAIL_CALL=N    the Nth fails with EIO, and the folder FAIL_MARK is made when it has
//   FULL_MARK=F    every write fails with ENOSPC for as long as the file F exists
#include <errno.h>

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_database(int descriptor) {
    char name[64];
    char target[4096] = {0};
    snprintf(name, sizeof name, "/proc/self/fd/%d", descriptor);
    return readlink(name, target, sizeof target - 1) > 0 && strstr(target, "/farm/") &&
           !strstr(target, "-shm");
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
    return fails(descriptor, true) ? -1 : syscall(SYS_pwrite64, descriptor, data, size, offset);
}

int fsync(int descriptor) {
    return fails(descriptor, false) ? -1 : (int)syscall(SYS_fsync, descriptor);
}

int fdatasync(int descriptor) {
    return fails(descriptor, false) ? -1 : (int)syscall(SYS_fdatasync, descriptor);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
