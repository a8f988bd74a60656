#include "coordinator/peers.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/random.h"

// The file counts each kind of event, and in its last word all of them.
enum { FILE_BYTES = 64, ALL_EVENTS = (FILE_BYTES / sizeof(atomic_uint)) - 1 };

static struct flock byte_of(int64_t peer) {
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = peer, .l_len = 1};
}

static Status peers_path(const char *folder, Path *path, Error *error) {
    return path_format(path, error, "%s/peers", folder);
}

bool peers_have_met(const char *folder) {
    Path path;
    Error ignored;
    return peers_path(folder, &path, &ignored) == STATUS_OK && file_exists(path.text);
}

Status peers_join(Peers *peers, const char *folder, Error *error) {
    Path path;
    TRY(peers_path(folder, &path, error));
    peers->self = 1 + (random_integer() / 2);
    struct flock lock = byte_of(peers->self);
    int descriptor = file_open_shared(path.text);
    void *counters = MAP_FAILED;
    // With its block allocated now, a full disk cannot turn a notification into a SIGBUS.
    errno = descriptor < 0 ? errno : posix_fallocate(descriptor, 0, FILE_BYTES);
    if (descriptor >= 0 && errno == 0 && fcntl(descriptor, F_OFD_SETLK, &lock) == 0) {
        counters = mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    }
    if (counters == MAP_FAILED) {
        Status status = error_from_errno(error, "cannot use %s", path.text);
        if (descriptor >= 0) {
            close(descriptor);
        }
        return status;
    }
    peers->descriptor = descriptor;
    peers->counters = counters;
    return STATUS_OK;
}

void peers_leave(Peers *peers) {
    if (peers->counters) {
        munmap((void *)peers->counters, FILE_BYTES);
        close(peers->descriptor);
    }
    peers->counters = NULL;
}

bool peers_alive(const Peers *peers, int64_t peer) {
    struct flock lock = byte_of(peer);
    return peer == peers->self || fcntl(peers->descriptor, F_OFD_GETLK, &lock) != 0 ||
           lock.l_type != F_UNLCK;
}

unsigned peers_count(const Peers *peers, Event event) {
    return atomic_load(&peers->counters[event]);
}

unsigned peers_count_all(const Peers *peers) {
    return atomic_load(&peers->counters[ALL_EVENTS]);
}

void peers_wait(const Peers *peers, unsigned all_events) {
    syscall(SYS_futex, &peers->counters[ALL_EVENTS], FUTEX_WAIT, all_events, NULL, NULL, 0);
}

void peers_notify(const Peers *peers, Event event) {
    atomic_fetch_add(&peers->counters[event], 1);
    atomic_fetch_add(&peers->counters[ALL_EVENTS], 1);
    syscall(SYS_futex, &peers->counters[ALL_EVENTS], FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}
