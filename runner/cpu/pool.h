// Threads that share the tiles of one kernel at a time. The calling thread is thread 0.
#pragma once

#include "artifacts/kernel_abi.h"

typedef struct Pool Pool;

typedef struct {
    KernelFunction *function;
    void *const *bindings;
    const int64_t *scalars;
    void *const *scratch; // one for each thread
    int64_t tiles;
} PoolJob;

// NULL if there is no memory. The other threads start when there is first work for them.
Pool *pool_create(int threads);
// Returns when every tile is done. One thread at a time calls it.
void pool_run(Pool *pool, const PoolJob *job);
void pool_destroy(Pool *pool);
