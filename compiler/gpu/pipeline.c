// How a GPU is compiled for.
#include <limits.h>

#include "compiler/backend.h"
#include "compiler/gpu/passes/passes.h"
#include "compiler/gpu/schedule/attention.h"
#include "compiler/gpu/schedule/contraction.h"
#include "compiler/gpu/schedule/packed_gemv.h"
#include "compiler/graph/fold.h"
#include "compiler/passes/attention.h"

enum { ENOUGH_ROWS = 128, SMALL_ROW_POINTS = 32768, ROW_POINTS = 1 << 19 };

static void pass_split_keys(Graph *graph, const Target *target) {
    static const AttentionSplitting SPLITTING = {.few_queries = 8,
                                                 .tile_queries = 16,
                                                 .enough_tiles = 32,
                                                 .least_keys = 256,
                                                 .most_key_elements = GPU_KEY_ELEMENTS,
                                                 .groups_tokens = true};
    attention_split_keys(graph, target, &SPLITTING);
}

static const NamedPass PASSES[] = {
    {"specialize_products", pass_specialize_products},
    {"gemv_layout", pass_gemv_layout},
    {"gemv_fusion", pass_gemv_fusion},
    {"scatter", pass_scatter},
    {"split", pass_split_for_workgroups},
    {"flatten", pass_flatten},
    {"signed_bytes", pass_signed_bytes},
    {"pack_weights", pass_pack_weights},
    {"bindings", pass_bindings},
    {"in_place", pass_in_place},
    {"ordered_steps", pass_ordered_steps},
    {"split_keys", pass_split_keys},
    {"split_k", pass_split_k},
    {"initializers", pass_initializers},
    {"group", pass_group},
    {"gemv_rows", pass_gemv_rows},
    {"long_loops", pass_long_loops},
    {0},
};

// GEMVs of one row and of a few, and then GEMMs whose tiles are too few to fill the device.
static const RowBucket ROW_BUCKETS[] = {{1, 1}, {8, 4}, {32, 16}, {256, 128}, {0}};

// One workgroup takes a whole row, and has no tiles.
static bool suits_workgroup(Graph *graph, const Target *target, const Node *node,
                            const Expr *rows) {
    const Expr *factors[2];
    GpuContraction contraction;
    // Several vectors must share their loads of packed weights.
    const Expr *packed = packed_gemv_address(graph->pool, node);
    for (int i = 0; packed && i < node->domain.rank; i++) {
        if (!(packed->indices >> i & 1) && !expr_is(node->domain.dims[i], 1)) {
            return false;
        }
    }
    int64_t row_count = expr_estimate(rows);
    bool fills_device = row_count >= ENOUGH_ROWS && !fold_factors(node, factors);
    return node_estimate(node) / row_count <= (fills_device ? ROW_POINTS : SMALL_ROW_POINTS) &&
           (node_estimate(node) <= ROW_POINTS ||
            !gpu_contraction_find(graph->pool, node, target, &contraction));
}

const Pipeline GPU_PIPELINE = {
    .passes = PASSES,
    .row_buckets = ROW_BUCKETS,
    .fusion =
        {
            .free_work = 1 << 14,
            .pads_tiles = true, // on the way into shared memory
            .most_ordered_fold_cost = INT_MAX,
            .row_bytes = 8 << 10,
            .static_rows = true,
            .suits_rows = suits_workgroup,
        },
    .overlaps_kernels = true,
    .schedule = gpu_schedule,
};
