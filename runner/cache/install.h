// Makes one target of a build whole in a device's cache: it checks what is there, fetches what is
// missing or damaged, and runs the initializers. Both a pull and a repair do this.
#pragma once

#include "runner/cache/download.h"
#include "runner/cache/pulled.h"
#include "runner/cache/staging.h"

typedef struct {
    Staging *staging;
    const PullSource *source; // with no client and no bundle, nothing can be fetched
    Device *device;           // NULL to open one that fits, if there is work for it
    PulledBuild *build;       // with its target chosen
    Bytes manifest;           // as it was signed
    // Hashes every tensor, whatever its stamp says. A build that is new here always has that done.
    bool verifies;

    // install_build fills these in.
    int64_t downloaded_bytes;
    int faults;      // objects that were damaged, or that calls need and were missing
    bool added_sums; // some tensor had no checksum, or a wrong one
} Installation;

// Unless it fails, it returns with the build's hold written and the cache's lock taken, so that the
// caller can make a record lead to the build before any sweep. It looks for room before it fetches
// weights, and if the disk fills all the same, it removes what it has brought.
Status install_build(Installation *installation, FileLock *lock, Error *error);
