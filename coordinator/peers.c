#include "coordinator/peers.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/random.h"

// The file counts the rings of each bell, and in its last word those of all.
enum { FILE_BYTES = 64, ALL_RINGS = (FILE_BYTES / sizeof(atomic_uint)) - 1 };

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
    void *bells = MAP_FAILED;
    // With its block allocated now, a full disk cannot turn a ring into a SIGBUS.
    errno = descriptor < 0 ? errno : posix_fallocate(descriptor, 0, FILE_BYTES);
    if (descriptor >= 0 && errno == 0 && fcntl(descriptor, F_OFD_SETLK, &lock) == 0) {
        bells = mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    }
    if (bells == MAP_FAILED) {
        Status status = error_from_errno(error, "cannot use %s", path.text);
        if (descriptor >= 0) {
            close(descriptor);
        }
        return status;
    }
    peers->descriptor = descriptor;
    peers->bells = bells;
    return STATUS_OK;
}

void peers_leave(Peers *peers) {
    if (peers->bells) {
        munmap((void *)peers->bells, FILE_BYTES);
        close(peers->descriptor);
    }
    peers->bells = NULL;
}

bool peers_alive(const Peers *peers, int64_t peer) {
    struct flock lock = byte_of(peer);
    return peer == peers->self || fcntl(peers->descriptor, F_OFD_GETLK, &lock) != 0 ||
           lock.l_type != F_UNLCK;
}

unsigned peers_rings(const Peers *peers, Bell bell) {
    return atomic_load(&peers->bells[bell]);
}

unsigned peers_all_rings(const Peers *peers) {
    return atomic_load(&peers->bells[ALL_RINGS]);
}

void peers_wait(const Peers *peers, unsigned all_rings) {
    syscall(SYS_futex, &peers->bells[ALL_RINGS], FUTEX_WAIT, all_rings, NULL, NULL, 0);
}

void peers_ring(const Peers *peers, Bell bell) {
    atomic_fetch_add(&peers->bells[bell], 1);
    atomic_fetch_add(&peers->bells[ALL_RINGS], 1);
    syscall(SYS_futex, &peers->bells[ALL_RINGS], FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}
