#include "runner/cache/headroom.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/integer.h"

enum { HEADROOM_BYTES = 128 << 10, BLOCK_BYTES = 4096 };

static Path headroom_path(const Cache *cache) {
    return cache_path(cache, CACHE_TOP, "reserve");
}

static int64_t kept_bytes(const Path *path) {
    struct stat facts;
    return stat(path->text, &facts) == 0 ? facts.st_size : 0;
}

void headroom_refill(const Cache *cache) {
    Path path = headroom_path(cache);
    int64_t bytes = kept_bytes(&path);
    int descriptor = bytes < HEADROOM_BYTES ? file_open_shared(path.text) : -1;
    if (descriptor < 0) {
        return;
    }
    while (bytes < HEADROOM_BYTES && posix_fallocate(descriptor, bytes, BLOCK_BYTES) == 0) {
        bytes += BLOCK_BYTES;
    }
    close(descriptor);
}

bool headroom_spend(const Cache *cache, Status status) {
    Path path = headroom_path(cache);
    int64_t bytes = status == STATUS_EXHAUSTED ? kept_bytes(&path) : 0;
    return bytes > 0 && truncate(path.text, larger(bytes - BLOCK_BYTES, 0)) == 0;
}

Status headroom_replace_file(const Cache *cache, const Path *path, Bytes contents, Error *error) {
    Status status = STATUS_OK;
    do {
        status = file_replace(path->text, contents, 0666, error);
    } while (headroom_spend(cache, status));
    return status;
}
