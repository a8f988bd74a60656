// Each thread has a contiguous share of a job's tiles, the same one for every job of that size, so
// that what it wrote last is in its own cache. It claims from the front of its share, and then from
// the back of the others'. A job is done when its tiles are: the caller never waits for a thread
// that has claimed nothing, so one that is asleep or descheduled holds nobody up.
#include "runner/cpu/pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/stopwatch.h"
#include "runner/cpu/processor.h"

enum {
    LINE_PAIR_BYTES = 128, // prefetchers fetch cache lines in pairs
    CLAIM_DIVISOR = 4,     // a claim takes this part of what is left of a share
    SPINS_PER_CLOCK = 64,
};

// A waiting thread offers its core to others after the first, and a worker sleeps after the second.
static const double YIELD_SECONDS = 50e-6;
static const double SLEEP_SECONDS = 1e-3;

// Shares are counted in units of 2^shift tiles, so that both ends fit one atomic word.
typedef struct {
    _Alignas(8) uint32_t first;
    uint32_t end;
} Range;

// The job lies in the cache line that its worker watches, which saves the worker a miss. It is read
// only after a claim: until that claim is reported done, the next job cannot replace it.
typedef struct {
    _Alignas(LINE_PAIR_BYTES) _Atomic Range left;
    PoolJob job;
    int shift;
    int sharers; // threads that have a share of the job
} Share;

typedef struct {
    Pool *pool;
    int number;
    pthread_t thread;
} Worker;

struct Pool {
    _Alignas(LINE_PAIR_BYTES) _Atomic uint32_t done; // units, by the workers, over all jobs

    _Alignas(LINE_PAIR_BYTES) _Atomic uint32_t asleep; // a futex: 1 if any worker may sleep on it
    atomic_bool stopping;
    int threads;
    Worker *workers;
    Share *shares;

    _Alignas(LINE_PAIR_BYTES) uint32_t expected; // `done`, once the workers have caught up
    int started;                                 // workers; negative until they are needed
};

typedef struct {
    uint32_t spins;
    double start_seconds;
} Wait;

// Passes a moment. Returns false once the wait is long.
static bool keep_spinning(Wait *wait) {
    processor_pause();
    if (++wait->spins % SPINS_PER_CLOCK) {
        return true;
    }
    double now = stopwatch_seconds();
    if (wait->spins == SPINS_PER_CLOCK) {
        wait->start_seconds = now;
    }
    if (now - wait->start_seconds > YIELD_SECONDS) {
        sched_yield();
    }
    return now - wait->start_seconds < SLEEP_SECONDS;
}

static bool claim(Share *share, bool own, Range *claimed) {
    Range left = atomic_load_explicit(&share->left, memory_order_relaxed);
    while (left.first < left.end) {
        uint32_t count = (uint32_t)larger((left.end - left.first) / CLAIM_DIVISOR, 1);
        Range rest = left;
        *claimed = left;
        if (own) {
            claimed->end = rest.first += count;
        } else {
            claimed->first = rest.end -= count;
        }
        if (atomic_compare_exchange_weak(&share->left, &left, rest)) {
            return true;
        }
    }
    return false;
}

// Runs what it can claim of a share, and returns how many units that was.
static uint32_t drain(Pool *pool, int owner, int thread) {
    Share *share = &pool->shares[owner];
    uint32_t units = 0;
    for (Range range; claim(share, owner == thread, &range); units += range.end - range.first) {
        const PoolJob *job = &share->job;
        processor_see_new_code();
        int64_t end = (int64_t)((uint64_t)range.end << share->shift);
        job->function(job->bindings, job->scalars, (int64_t)range.first << share->shift,
                      end < 0 ? job->tiles : smaller(end, job->tiles), job->scratch[thread]);
    }
    return units;
}

static bool has_work(const Share *share) {
    Range left = atomic_load_explicit(&share->left, memory_order_relaxed);
    return left.first < left.end;
}

// Returns false when the pool stops.
static bool await_work(Pool *pool, const Share *own) {
    for (Wait wait = {0}; !has_work(own);) {
        if (atomic_load_explicit(&pool->stopping, memory_order_relaxed)) {
            return false;
        }
        if (!keep_spinning(&wait)) {
            atomic_store(&pool->asleep, 1);
            if (!atomic_load(&pool->stopping) && !has_work(own)) {
                syscall(SYS_futex, &pool->asleep, FUTEX_WAIT_PRIVATE, 1, NULL);
            }
            wait = (Wait){0};
        }
    }
    return true;
}

static void *work(void *argument) {
    const Worker *worker = argument;
    Pool *pool = worker->pool;
    Share *own = &pool->shares[worker->number];
    while (await_work(pool, own)) {
        int sharers = 1;
        // Once the next job has begun, its own share comes first again.
        for (int i = 0; i < sharers && (i == 0 || !has_work(own)); i++) {
            int owner = (worker->number + i) % (i ? sharers : pool->threads);
            uint32_t units = drain(pool, owner, worker->number);
            if (units) {
                sharers = i ? sharers : own->sharers;
                atomic_fetch_add_explicit(&pool->done, units, memory_order_release);
            }
        }
    }
    return NULL;
}

// If the system refuses a thread, the others take its share.
static void start_workers(Pool *pool) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    for (pool->started = 0; pool->started < pool->threads - 1; pool->started++) {
        Worker *worker = &pool->workers[pool->started];
        *worker = (Worker){pool, pool->started + 1};
        if (pthread_create(&worker->thread, NULL, work, worker) != 0) {
            break;
        }
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void wake_workers(Pool *pool) {
    atomic_store(&pool->asleep, 0);
    syscall(SYS_futex, &pool->asleep, FUTEX_WAKE_PRIVATE, INT32_MAX);
}

// Returns the number of units.
static uint32_t deal_shares(Pool *pool, const PoolJob *job, int sharers) {
    int shift = (int)larger(33 - __builtin_clzll((uint64_t)job->tiles), 0);
    uint32_t units = (uint32_t)((job->tiles - 1) >> shift) + 1;
    uint32_t end = units;
    for (int i = sharers - 1; i >= 0; i--) {
        Share *share = &pool->shares[i];
        share->job = *job;
        share->shift = shift;
        share->sharers = sharers;
        Range range = {end - (end / (uint32_t)(i + 1)), end};
        atomic_store_explicit(&share->left, range, memory_order_release);
        end = range.first;
    }
    return units;
}

void pool_run(Pool *pool, const PoolJob *job) {
    int sharers = (int)smaller(job->tiles, pool->threads);
    if (sharers <= 1) {
        processor_see_new_code();
        job->function(job->bindings, job->scalars, 0, job->tiles, job->scratch[0]);
        return;
    }
    pool->expected += deal_shares(pool, job, sharers);
    if (pool->started < 0) {
        start_workers(pool);
    }
    // With no fence here, a worker that is just falling asleep may miss this job, but not the next.
    if (atomic_load_explicit(&pool->asleep, memory_order_relaxed)) {
        wake_workers(pool);
    }
    for (int owner = 0; owner < sharers; owner++) {
        pool->expected -= drain(pool, owner, 0);
    }
    Wait wait = {0};
    while (atomic_load_explicit(&pool->done, memory_order_acquire) != pool->expected) {
        keep_spinning(&wait);
    }
}

Pool *pool_create(int threads) {
    size_t shares_bytes = (size_t)threads * sizeof(Share);
    size_t bytes = sizeof(Pool) + shares_bytes + ((size_t)threads * sizeof(Worker));
    Pool *pool = aligned_alloc(LINE_PAIR_BYTES, (size_t)round_up((int64_t)bytes, LINE_PAIR_BYTES));
    if (pool) {
        memset(pool, 0, bytes);
        pool->threads = threads;
        pool->started = -1;
        pool->shares = (Share *)(pool + 1);
        pool->workers = (Worker *)(pool->shares + threads);
    }
    return pool;
}

void pool_destroy(Pool *pool) {
    if (pool && pool->started > 0) {
        atomic_store(&pool->stopping, true);
        wake_workers(pool);
        for (int i = 0; i < pool->started; i++) {
            pthread_join(pool->workers[i].thread, NULL);
        }
    }
    free(pool);
}
