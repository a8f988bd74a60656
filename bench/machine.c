// Measures what the machine can do at best, on every CPU that this process may use, and prints it
// as JSON: the rate of f32 multiply-adds, and the rate of reading for each size of working set.
// Build it with -ffp-contract=fast and the -march that is to be measured.
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/stopwatch.h"

#ifdef __AVX512F__
enum { LANES = 16 };
#elif defined(__aarch64__)
enum { LANES = 4 };
#else
enum { LANES = 8 };
#endif

enum {
    // More than the latency of a multiply-add times the number of its units.
    CHAINS = LANES == 4 ? 24 : 12,
    STEPS = 1 << 22,
    MOST_STREAMS = 8,
    SMALLEST_BYTES = 1 << 15,
    LARGEST_BYTES = 1 << 30,
    TRIAL_BYTES = 1 << 28, // small sets are read again until this much has been
    FMA_TRIALS = 40,
    READ_TRIALS = 5,
};

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

typedef struct Member Member;
typedef float Work(const Member *member);

// One thread's share of a measurement.
struct Member {
    pthread_t thread;
    pthread_barrier_t *barrier;
    int cpu;
    Work *work;
    int trials;
    const Vector *vectors;
    int64_t count;
    int64_t passes;
    double starts[FMA_TRIALS];
    double ends[FMA_TRIALS];
    float result; // kept, so that the work cannot be optimized away
};

typedef struct {
    Member *members;
    int count;
} Threads;

static float total(const Vector *vectors, int count) {
    Vector sum = {0};
    for (int i = 0; i < count; i++) {
        sum += vectors[i];
    }
    float result = 0;
    for (int lane = 0; lane < LANES; lane++) {
        result += sum[lane];
    }
    return result;
}

static float multiply_and_add(const Member *member) {
    Vector scale = member->vectors[0] + 0.5F;
    Vector shift = member->vectors[1] + 0.25F;
    Vector chains[CHAINS];
    memcpy(chains, member->vectors, sizeof chains);
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll CHAINS
        for (int i = 0; i < CHAINS; i++) {
#ifdef __aarch64__ // its multiply-add can replace only the addend
            __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(chains[i]) : "w"(scale), "w"(shift));
#else
            chains[i] = chains[i] * scale + shift;
#endif
        }
    }
    return total(chains, CHAINS);
}

// Reads from `streams` places at once. Which number is fastest depends on the prefetchers.
static inline __attribute__((always_inline)) float read_streams(const Member *member, int streams) {
    int64_t stretch = member->count / streams;
    int width = MOST_STREAMS / streams;
    Vector sums[MOST_STREAMS] = {0};
    for (int64_t pass = 0; pass < member->passes; pass++) {
        for (int64_t at = 0; at < stretch; at += width) {
#pragma GCC unroll MOST_STREAMS
            for (int i = 0; i < MOST_STREAMS; i++) {
                sums[i] += member->vectors[i / width * stretch + at + i % width];
            }
        }
    }
    return total(sums, MOST_STREAMS);
}

static float read_one_stream(const Member *member) {
    return read_streams(member, 1);
}

static float read_many_streams(const Member *member) {
    return read_streams(member, MOST_STREAMS);
}

static void *run_member(void *argument) {
    Member *member = argument;
    cpu_set_t own;
    CPU_ZERO(&own);
    CPU_SET(member->cpu, &own);
    pthread_setaffinity_np(pthread_self(), sizeof own, &own);
    for (int trial = 0; trial < member->trials; trial++) {
        pthread_barrier_wait(member->barrier);
        member->starts[trial] = stopwatch_seconds();
        member->result += member->work(member);
        member->ends[trial] = stopwatch_seconds();
    }
    return NULL;
}

static void require(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "machine: cannot %s\n", what);
        exit(1);
    }
}

// The shortest time, over the trials, from the first member's start to the last one's end.
static double best_seconds(const Threads *threads, Work *work, int trials) {
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, (unsigned)threads->count);
    for (Member *member = threads->members; member < threads->members + threads->count; member++) {
        member->barrier = &barrier;
        member->work = work;
        member->trials = trials;
        require(pthread_create(&member->thread, NULL, run_member, member) == 0, "start a thread");
    }
    for (int i = 0; i < threads->count; i++) {
        pthread_join(threads->members[i].thread, NULL);
    }
    pthread_barrier_destroy(&barrier);
    double best = INFINITY;
    for (int trial = 0; trial < trials; trial++) {
        double start = INFINITY;
        double end = 0;
        for (int i = 0; i < threads->count; i++) {
            start = fmin(start, threads->members[i].starts[trial]);
            end = fmax(end, threads->members[i].ends[trial]);
        }
        best = fmin(best, end - start);
    }
    return best;
}

static double read_bytes_per_second(const Threads *threads, const Vector *memory, int64_t bytes) {
    int64_t count = bytes / (int64_t)sizeof(Vector) / threads->count / MOST_STREAMS * MOST_STREAMS;
    int64_t passes = bytes < TRIAL_BYTES ? TRIAL_BYTES / bytes : 1;
    for (int i = 0; i < threads->count; i++) {
        threads->members[i].vectors = memory + i * count;
        threads->members[i].count = count;
        threads->members[i].passes = passes;
    }
    double one = best_seconds(threads, read_one_stream, READ_TRIALS);
    double many = best_seconds(threads, read_many_streams, READ_TRIALS);
    return (double)(count * passes * threads->count) * sizeof(Vector) / fmin(one, many);
}

int main(void) {
    cpu_set_t allowed;
    require(sched_getaffinity(0, sizeof allowed, &allowed) == 0, "list the CPUs");
    Vector *memory =
        mmap(NULL, LARGEST_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    Threads threads = {.members = calloc(CPU_SETSIZE, sizeof(Member))};
    require(memory != MAP_FAILED && threads.members, "allocate memory");
    madvise(memory, LARGEST_BYTES, MADV_HUGEPAGE);
    // Not zeros, which a hypervisor may back with one shared page.
    memset(memory, 0x3c, LARGEST_BYTES);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed)) {
            threads.members[threads.count++] = (Member){.cpu = cpu, .vectors = memory};
        }
    }
    double flops = 2.0 * LANES * CHAINS * STEPS * threads.count;
    printf("{\"flops_per_second\": %g, \"reads\": [",
           flops / best_seconds(&threads, multiply_and_add, FMA_TRIALS));
    for (int64_t bytes = SMALLEST_BYTES; bytes <= LARGEST_BYTES; bytes *= 2) {
        printf("[%lld, %g]%s", (long long)bytes, read_bytes_per_second(&threads, memory, bytes),
               bytes < LARGEST_BYTES ? ", " : "]}\n");
    }
    free(threads.members);
    return 0;
}
