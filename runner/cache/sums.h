// The checksums of a cache's tensors, which are too large to hash at every start. A tensor is
// hashed again only if its file has changed, or the machine has restarted, since it was last found
// intact.
//
//   sums  = (key:byte{32} sum:u64 stamp:u64){..}     in the order of their keys
//   sum   = XXH3 of the tensor
//   stamp = XXH3 of the key, the sum, the boot's id, and the file's size and time of last change
#pragma once

#include "runner/cache/cache.h"

typedef struct {
    Digest key;
    uint64_t sum, stamp;
} Sum;

// What the cache had when it was opened, and what this process has found since. Start it as {0}.
typedef struct {
    bool distrusts_stamps; // the caller may set it, to have every tensor hashed
    bool opened;
    MappedFile file;
    Digest boot; // zeros if it is not known
    Arena arena;
    LIST(Sum) news;
    bool added; // some of the news are more than stamps
} Sums;

// Does nothing if it is open.
Status sums_open(Sums *sums, const Cache *cache, Error *error);
void Sums_release(Sums *sums);

typedef enum { SUM_MATCHES, SUM_DIFFERS, SUM_UNKNOWN } SumVerdict;

// A tensor that was read, and not mapped, is always hashed.
SumVerdict sums_check(Sums *sums, const Digest *key, const MappedFile *tensor);
// For a tensor that is known to be right.
void sums_add(Sums *sums, const Digest *key, const MappedFile *tensor);

// Merges the news into the cache, and drops the sums of objects that are gone. It fails only if an
// added sum is lost. The caller holds the lock.
Status sums_save(Sums *sums, const Cache *cache, Error *error);
// The same for a reader, which neither waits nor fails: the next start then only hashes again.
void sums_offer(Sums *sums, const Cache *cache);
