#include "compiler/cpu/schedule/machine.h"

#include "base/integer.h"

// Each row may need a general register for its address, and rows that lie whole pages apart must
// all fit one set of the first level of cache.
enum { MAX_TILE_ROWS = 8 };
// Strands together cost no more than this, so that a kernel stays quick to compile.
enum { STRANDS_COST = 600, LONG_CHAIN = 48 };
enum { MIXED_HEIGHT_STEPS = 192 };

static const Machine MACHINES[] = {
    [2] = {16, 16, false, false, 128 << 10},
    [3] = {32, 16, false, true, 256 << 10},
    [4] = {64, 32, true, true, 512 << 10},
};

Feature machine_byte_feature(const Target *target) {
    return target->level == 4 ? FEATURE_AVX512VNNI : FEATURE_AVXVNNI;
}

bool machine_multiplies_bytes(const Target *target) {
    return target_has(target, machine_byte_feature(target));
}

const Machine *machine_of(const Target *target) {
    return &MACHINES[target->level];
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

int machine_strands(const ExprList *parts) {
    FOR_EACH (part, *parts) {
        if (element_is_float((*part)->type) ? (*part)->op > OP_SQRT : (*part)->depth > LONG_CHAIN) {
            return (int)smaller(larger(STRANDS_COST / expr_cost(parts), 1), MAX_STRANDS);
        }
    }
    return 1;
}

int machine_tile_rows(const Machine *machine, const Node *node, int vectors) {
    // A row of the right factor and an element of the left are in registers too.
    bool fused = machine->fused_multiply_add && element_is_float(node->folds.items[0].next->type);
    int registers = machine->registers - vectors - (fused ? 1 : 2);
    return (int)smaller(larger(registers / vectors, 1), MAX_TILE_ROWS);
}

// Two multiplications and two loads start in a cycle, and a sum is ready after four. The
// vectors come from the second level of cache.
double machine_tile_cycles(int rows, int vectors) {
    int loads = rows + vectors;
    return ((double)larger(larger((int64_t)rows * vectors, loads), 8) / 2) + (loads / 16.0) +
           (vectors / 8.0);
}

bool machine_mixes_heights(int rows, int vectors, int64_t steps) {
    return (rows - 1) * vectors >= 9 && steps >= MIXED_HEIGHT_STEPS;
}

int machine_streams(int64_t steps, int64_t most) {
    int streams = (int)smaller(most, MAX_STREAMS);
    while (steps % streams != 0) {
        streams--;
    }
    return streams;
}
