// A decoder's KV cache on its device, with a row for each sequence. Each of its tensors lies as
// [rows, heads, capacity, head size], and a call takes the first few rows.
#pragma once

#include "runner/library/state.h"

// Their first axis is the batch and their last but one the position; neither has a size here.
typedef LIST(TensorType) CacheTypes;

// Start it with its first two members.
typedef struct {
    CroftDevice *device;
    CacheTypes types;
    CroftBuffer **buffers; // for each type; NULL while there are no rows
    int rows;
    int64_t capacity;
} KvCache;

// The first `length` positions of one row.
typedef struct {
    KvCache *cache;
    int row;
    int64_t length;
} CacheRow;

// Moves it to larger memory, a tensor at a time. `lengths` says how much of each old row to keep.
// After a failure it can only be released.
Status kv_cache_grow(KvCache *cache, int rows, int64_t capacity, const int64_t *lengths,
                     Error *error);
// Copies `from.length` positions.
Status kv_cache_copy(CacheRow from, CacheRow to, Error *error);
// The rows are of one cache.
Status kv_cache_swap(CacheRow first, CacheRow second, Error *error);
// One of its tensors as a call's input, with the positions past `length` as spare room.
CroftTensor kv_cache_view(KvCache *cache, int number, int rows, int64_t length);
// Leaves it as it started.
void KvCache_release(KvCache *cache);
