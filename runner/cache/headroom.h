// A device keeps a little of its disk back in a file, so that it can switch to a build that it
// holds when the disk is full. The caller of each function holds the cache's lock.
#pragma once

#include "runner/cache/cache.h"

// Makes the file as whole as the disk allows.
void headroom_refill(const Cache *cache);
// Whether a small write that ended with `status` is worth another try, since a block was freed for
// it. It frees no more, because whatever filled the disk may take the rest.
bool headroom_spend(const Cache *cache, Status status);
// file_replace, with the headroom that it takes.
Status headroom_replace_file(const Cache *cache, const Path *path, Bytes contents, Error *error);
