#include "compiler/cpu/schedule/machine.h"

#include <math.h>

#include "base/integer.h"
#include "compiler/cpu/schedule/centered_bytes.h"
#include "compiler/cpu/schedule/paired_bytes.h"

// Interleaved vectors together cost no more than this, so that a kernel stays quick to compile.
enum { INTERLEAVED_COST = 600, LONG_CHAIN = 48 };
enum { MIXED_HEIGHT_STEPS = 192 };

// What the x86-64 levels share. The costs are fitted to a Zen 3.
#define X86_CORE                                                                     \
    .tile_rows = 8, .multiplies = 2, .loads = 2, .multiply_adds = 8, .additions = 4, \
    .prefetch_bytes = 1024, .streams = 4, .run_bytes = 4096, .streamed_cycles = 3,   \
    .last_cache_bytes = 40 << 20, .scattered_cycles = 8, .parallel_cost = 12000,     \
    .task_cost = 4000, .unrolled_cost = 420, .division_cost = 8, .horizontal_cost = 8

// One schedule serves from a Cortex-A72 to a Neoverse V2. The counts are those of the V2, since a
// tile that fills its four pipes fills fewer too. The costs are x86-64's, for vectors half as wide.
#define ARM_CORE                                                                                   \
    .tile_rows = 8, .multiplies = 4, .loads = 3, .multiply_adds = 16, .additions = 8,              \
    .prefetch_bytes = 1024, .streams = 4, .run_bytes = 2048, .streamed_cycles = 1.5,               \
    .last_cache_bytes = 1 << 20, .scattered_cycles = 8, .parallel_cost = 12000, .task_cost = 4000, \
    .unrolled_cost = 420, .division_cost = 8, .horizontal_cost = 6, .step_cycles = 0.75,           \
    .byte_window_vectors = 1

static const Machine MACHINES[][TARGET_LEVELS] = {
    [TARGET_X86][2] = {16, 16, false, false, 128 << 10, X86_CORE, .byte_window_vectors = 1},
    [TARGET_X86][3] = {32, 16, false, true, 256 << 10, X86_CORE, .byte_window_vectors = 1},
    [TARGET_X86][4] = {64, 32, true, true, 512 << 10, X86_CORE, .byte_window_vectors = 2},
    [TARGET_AARCH64][0] = {16, 32, false, true, 256 << 10, true, ARM_CORE},
};

const Machine *machine_of(const Target *target) {
    return &MACHINES[target->family][target->level];
}

bool has_wide_lanes(const Node *node) {
    bool wide = false;
    FOR_EACH (fold, node->folds) {
        wide |= element_info(fold->next->type)->bytes == 8;
    }
    FOR_EACH (result, node->results) {
        wide |= (*result)->type == ELEMENT_F64;
    }
    return wide;
}

int machine_lanes(const Machine *machine, const Node *node) {
    return machine->vector_bytes / (has_wide_lanes(node) ? 8 : 4);
}

int machine_interleave(const ExprList *parts) {
    FOR_EACH (part, *parts) {
        // Requantising divides, rounds, clamps and converts.
        bool is_slow = (*part)->op > OP_SQRT || (*part)->op == OP_ROUND_EVEN;
        if (element_is_float((*part)->type) ? is_slow : (*part)->depth > LONG_CHAIN) {
            return (int)smaller(larger(INTERLEAVED_COST / expr_cost(parts), 1), MAX_INTERLEAVE);
        }
    }
    return 1;
}

int machine_paired_rows(const Machine *machine, int vectors) {
    // Only the two halves of one vector of columns are in registers at a time.
    return (int)smaller((machine->registers - 2) / (vectors + 1), machine->tile_rows) / 2 * 2;
}

int machine_tile_rows(const Machine *machine, const Node *node, int vectors) {
    if (is_paired_tile(node)) {
        return machine_paired_rows(machine, vectors);
    }
    // A row of the right factor and an element of the left are in registers too.
    bool fused = machine->fused_multiply_add && element_is_float(node->folds.items[0].next->type);
    int registers = machine->registers - vectors - (fused ? 1 : 2);
    registers -= is_centered_tile(node); // for the ones that add its pairs up
    int rows = machine->rows_in_lanes ? (registers + 1) / (vectors + 1) : registers / vectors;
    return (int)smaller(larger(rows, 1), machine->tile_rows);
}

// It waits for its multiplications, their latency or its loads. The vectors come from the second
// level of cache.
double machine_tile_cycles(const Machine *machine, int rows, int vectors) {
    double loads = (machine->rows_in_lanes ? rows / 4.0 : rows) + vectors;
    double multiplying =
        (double)larger((int64_t)rows * vectors, machine->multiply_adds) / machine->multiplies;
    return fmax(multiplying, loads / machine->loads) + (loads / 16.0) + (vectors / 8.0) +
           machine->step_cycles;
}

// An odd row costs as much as two, and a shuffle joins each pair.
double machine_paired_cycles(const Machine *machine, int rows, int vectors) {
    int pairs = (rows + 1) / 2;
    return machine_tile_cycles(machine, 2 * pairs, vectors) + ((double)pairs / machine->multiplies);
}

bool machine_mixes_heights(const Machine *machine, int rows, int vectors, int64_t steps) {
    return (rows - 1) * vectors > machine->multiply_adds && steps >= MIXED_HEIGHT_STEPS;
}

int machine_streams(int64_t steps, int64_t most) {
    int streams = (int)smaller(most, MAX_STREAMS);
    while (steps % streams != 0) {
        streams--;
    }
    return streams;
}
