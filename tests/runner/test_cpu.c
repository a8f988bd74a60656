// The parts of the CPU device: its pool, its heap and its loader.
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runner/cpu/elf.h"
#include "runner/cpu/memory.h"
#include "runner/cpu/pool.h"
#include "tests/runner/support.h"

enum { THREADS = 5, MOST_TILES = 300 };

static void count_tiles(void *const *bindings, const int64_t *scalars, int64_t first_tile,
                        int64_t end_tile, void *scratch) {
    for (int64_t tile = first_tile; tile < end_tile; tile++) {
        ((int64_t *)bindings[0])[tile] += scalars[0];
    }
    *(int64_t *)scratch += end_tile - first_tile;
}

TEST(every_tile_runs_once_whether_the_workers_spin_or_sleep) {
    int64_t ran[THREADS] = {0};
    void *scratch[] = {&ran[0], &ran[1], &ran[2], &ran[3], &ran[4]};
    Pool *pool = pool_create(THREADS);
    int64_t total = 0;
    for (int64_t round = 1; round <= 20000; round++) {
        int64_t counts[MOST_TILES] = {0};
        int64_t tiles = 1 + (round * 37 % (round % 2 ? 9 : MOST_TILES));
        pool_run(pool, &(PoolJob){count_tiles, (void *[]){counts}, &round, scratch, tiles});
        for (int64_t tile = 0; tile < MOST_TILES; tile++) {
            if (counts[tile] != (tile < tiles ? round : 0)) {
                fail_msg("tile %d of round %d", (int)tile, (int)round);
            }
        }
        total += tiles;
        if (round % 2000 == 0) {
            usleep(5000);
        }
    }
    pool_destroy(pool);
    assert_int_equal(ran[0] + ran[1] + ran[2] + ran[3] + ran[4], total);
}

static void measure_ranges(void *const *bindings, const int64_t *scalars, int64_t first_tile,
                           int64_t end_tile, void *scratch) {
    (void)scalars;
    (void)scratch;
    atomic_fetch_add((_Atomic int64_t *)bindings[0], end_tile - first_tile);
}

TEST(more_tiles_than_32_bits_can_count_all_run) {
    static const int64_t COUNTS[] = {INT32_MAX, INT64_C(1) << 32, (INT64_C(1) << 40) + 3,
                                     INT64_MAX};
    Pool *pool = pool_create(3);
    for (size_t i = 0; i < COUNT_OF(COUNTS); i++) {
        _Atomic int64_t total = 0;
        pool_run(pool,
                 &(PoolJob){measure_ranges, (void *[]){&total}, NULL, (void *[3]){0}, COUNTS[i]});
        assert_int_equal(total, COUNTS[i]);
    }
    pool_destroy(pool);
}

// Tile scalars[0] ends only after the scalars[1] others have.
static void stall_one_tile(void *const *bindings, const int64_t *scalars, int64_t first_tile,
                           int64_t end_tile, void *scratch) {
    (void)scratch;
    _Atomic int64_t *others = bindings[0];
    bool stalls = first_tile <= scalars[0] && scalars[0] < end_tile;
    *others += end_tile - first_tile - stalls;
    for (int waits = 0; stalls && *others < scalars[1]; waits++) {
        if (waits > 30000) {
            abort();
        }
        usleep(1000);
    }
}

TEST(the_share_of_a_stalled_thread_is_taken_by_the_other) {
    for (int64_t stalled = 0; stalled < 64; stalled += 32) {
        Pool *pool = pool_create(2);
        _Atomic int64_t others = 0;
        pool_run(pool, &(PoolJob){stall_one_tile, (void *[]){&others}, (int64_t[]){stalled, 63},
                                  (void *[2]){0}, 64});
        assert_int_equal(others, 63);
        pool_destroy(pool);
    }
}

TEST(blocks_are_aligned_and_outlive_their_neighbours) {
    static const int64_t SIZES[] = {0, 1, 200000, 3000001, 70000000, 131072, 1500000, 5};
    Error error;
    Heap heap = {0};
    HeapBlock blocks[COUNT_OF(SIZES)];
    for (size_t i = 0; i < COUNT_OF(SIZES); i++) {
        ASSERT_OK(heap_allocate(&heap, SIZES[i], &blocks[i], &error));
        assert_int_equal((uintptr_t)blocks[i].buffer.host % KERNEL_ALIGNMENT, 0);
        memset(blocks[i].buffer.host, (int)i, (size_t)SIZES[i]);
    }
    for (size_t k = 0; k < COUNT_OF(SIZES); k++) {
        size_t i = k * 3 % COUNT_OF(SIZES);
        if (SIZES[i]) {
            assert_int_equal(blocks[i].buffer.host[0], i);
            assert_int_equal(blocks[i].buffer.host[SIZES[i] - 1], i);
        }
        heap_free(&heap, &blocks[i]);
    }
    assert_null(heap.open);
    ASSERT_FAILS(heap_allocate(&heap, INT64_MAX, &blocks[0], &error), "out of memory");
}

TEST(a_guarded_block_ends_at_an_unmapped_page) {
    Error error;
    Heap heap = {.guard_pages = true};
    HeapBlock block;
    ASSERT_OK(heap_allocate(&heap, 12, &block, &error));
    int ends[2]; // the system reports an address that it cannot read, where we would crash
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], block.buffer.host + 11, 1), 1);
    assert_int_equal(write(ends[1], block.buffer.host + 12, 1), -1);
    close(ends[0]);
    close(ends[1]);
    heap_free(&heap, &block);
}

TEST(an_object_that_breaks_the_abi_or_is_cut_short_is_refused) {
    Error error;
    SCOPED(Arena) arena = {0};
    ElfKernel kernel = {0};
    ASSERT_FAILS(elf_kernel_load(read_kernel(&arena, "calls_out"), &kernel, &error), "'abort'");
    Bytes object = read_kernel(&arena, "scale");
    while (object.size-- > 0) {
        ASSERT_FAILS(elf_kernel_load(object, &kernel, &error), "cannot load the kernel");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tile_runs_once_whether_the_workers_spin_or_sleep),
        cmocka_unit_test(more_tiles_than_32_bits_can_count_all_run),
        cmocka_unit_test(the_share_of_a_stalled_thread_is_taken_by_the_other),
        cmocka_unit_test(blocks_are_aligned_and_outlive_their_neighbours),
        cmocka_unit_test(a_guarded_block_ends_at_an_unmapped_page),
        cmocka_unit_test(an_object_that_breaks_the_abi_or_is_cut_short_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
