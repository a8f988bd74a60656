// How a CPU of any architecture is compiled for.
#include "compiler/backend.h"
#include "compiler/cpu/passes/passes.h"
#include "compiler/passes/attention.h"

static void pass_split_keys(Graph *graph, const Target *target) {
    static const AttentionSplitting SPLITTING = {
        .few_queries = 12, .tile_queries = 64, .enough_tiles = 8, .least_keys = 512};
    attention_split_keys(graph, target, &SPLITTING);
}

static const NamedPass PASSES[] = {
    {"specialize_products", pass_specialize_products},
    {"requantize", pass_requantize},
    {"winograd", pass_winograd},
    {"pooled_products", pass_pooled_products},
    {"split", pass_split_for_threads},
    {"flatten", pass_flatten},
    {"in_place", pass_in_place},
    {"split_keys", pass_split_keys},
    {"pack", pass_pack},
    {"byte_parameters", pass_byte_parameters},
    {"vectors", pass_vectors},
    {"initializers", pass_initializers},
    {"small_loops", pass_small_loops},
    {"group", pass_group},
    {0},
};

// From a register tile's height on, the same kernels serve any number of rows.
static const RowBucket ROW_BUCKETS[] = {{1, 1}, {4, 4}, {0}};

const Pipeline CPU_PIPELINE = {
    .passes = PASSES,
    .row_buckets = ROW_BUCKETS,
    .fusion =
        {
            .fused_bindings = 24,
            .merged_bindings = 16,
            .grouped_bindings = 32,
            .requantized_bindings = 48,
            .most_ordered_fold_cost = 20, // it takes no vectors along such steps
            .least_epilogue_run = 8,
            .row_bytes = 256 << 10,
        },
    .schedule = cpu_schedule,
};
