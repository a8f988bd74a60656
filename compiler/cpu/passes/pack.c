// A contraction runs on a CPU as tiles of rows by columns, held in registers. The right factor is
// read a vector of columns at a time, so it is copied into panels. For weights, the device does
// that once.
#include <stdlib.h>

#include "base/integer.h"
#include "compiler/cpu/passes/left_factor.h"
#include "compiler/cpu/passes/pack_codes.h"
#include "compiler/cpu/passes/panels.h"
#include "compiler/cpu/passes/passes.h"
#include "compiler/cpu/schedule/left_block.h"
#include "compiler/graph/block_format.h"
#include "compiler/graph/polynomial.h"

enum { MIN_STREAMED_STEPS = 128, MIN_STREAM_ELEMENTS = 4096 };

// Puts the batch first, then the rows, then the columns.
static void order_dimensions(Graph *graph, Node *node, const Choice *choice) {
    int64_t keys[MAX_LOOPS];
    int order[MAX_LOOPS];
    for (int i = 0; i < node->domain.rank; i++) {
        keys[i] = i == choice->column ? 2 : choice->row_dimensions >> i & 1;
    }
    node->folds.items[0].item = expr_multiply(graph->pool, choice->left, choice->right);
    sort_dimensions(graph, node, OP_INDEX, keys, order);
}

// A packed factor can follow any order of steps, so they take that of the left one in memory.
static void order_steps(Graph *graph, Node *node) {
    const Expr *left = without_conversions(node->folds.items[0].item->operands[0]);
    const Expr **steps = shape_counters(graph->pool, OP_STEP, node->steps);
    int64_t keys[MAX_LOOPS];
    int order[MAX_LOOPS];
    for (int i = 0; i < node->steps.rank; i++) {
        const Expr *stride = left->op == OP_LOAD
                                 ? polynomial_stride(graph->pool, left->operands[0], steps[i])
                                 : NULL;
        if (!stride || !expr_is_size(stride) || expr_is(stride, 0)) {
            return;
        }
        keys[i] = -llabs(expr_estimate(stride));
    }
    sort_dimensions(graph, node, OP_STEP, keys, order);
}

// What to pack of the right factor. Quantised weights would grow if they were dequantised ahead, so
// their codes and their scales are packed apart.
static ExprList packed_parts(ExprPool *pool, const Node *node, const Expr *right) {
    const Expr *source = without_conversions(right);
    if (node->tile.depth) {
        // A signed byte may be an unsigned one less 128.
        source = (right->op == OP_SUBTRACT ? right->operands[0] : right)->operands[0];
    }
    ExprList parts = {0};
    ExprList packed = {0};
    const Expr *rest = source;
    expr_list_parts(pool, &source, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_CODE && expr_is_weights(pool, source)) {
            PUSH(expr_pool_arena(pool), &packed, code_integer(*part));
            rest = expr_replace(pool, rest, *part, (*part)->operands[1]);
        }
    }
    if (!packed.count) {
        PUSH(expr_pool_arena(pool), &packed, source);
        return packed;
    }
    parts.count = 0;
    expr_list_parts(pool, &rest, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_LOAD && (*part)->indices >> (node->domain.rank - 1) & 1) {
            PUSH(expr_pool_arena(pool), &packed, *part);
        }
    }
    return packed;
}

// Each of a tile's panels is a stream already. Shared panels are narrow, and the start of a stream
// is not prefetched, so they are not cut short.
static int64_t most_streams(const Machine *machine, const Node *node, const Choice *choice) {
    int panel = choice->shared_panel;
    return !panel ? machine->streams
                  : larger(smaller(machine->streams * panel / node->tile.columns,
                                   shape_estimate(node->steps) * panel / MIN_STREAM_ELEMENTS),
                           1);
}

// The steps take turns among several streams from memory.
static void interleave_steps(Graph *graph, Node *node, int64_t most) {
    ExprPool *pool = graph->pool;
    const Expr *extent = node->steps.dims[0];
    int64_t streams = machine_streams(polynomial_divisor(extent), most);
    if (streams == 1 || shape_estimate(node->steps) < MIN_STREAMED_STEPS) {
        return;
    }
    const Expr *dims[MAX_LOOPS] = {expr_divide(pool, extent, expr_size(pool, streams)),
                                   expr_size(pool, streams)};
    for (int i = 1; i < node->steps.rank; i++) {
        dims[i + 1] = node->steps.dims[i];
    }
    Shape steps = shape_of(graph, node->steps.rank + 1, dims);
    const Expr **counters = shape_counters(pool, OP_STEP, steps);
    counters[1] = expr_add(pool, counters[0], expr_multiply(pool, counters[1], dims[0]));
    replace_dimensions(graph, node, OP_STEP, steps, counters + 1);
}

// An instruction may take registers that the choice did not count.
static void fit_rows(const Machine *machine, Node *node, const Choice *choice) {
    int vectors = node->tile.columns / machine_lanes(machine, node);
    int64_t most = machine_tile_rows(machine, node, vectors);
    int64_t rows = choice->fitted_rows ? choice->fitted_rows : choice->rows;
    if (node->tile.rows > most) {
        node->tile.rows = (int)ceil_divide(rows, ceil_divide(rows, most));
    }
}

static void pack_factors(const Packer *packer, Node *node, const Choice *choice) {
    Graph *graph = packer->graph;
    if (choice->packs) {
        order_steps(graph, node);
    }
    node->tile = choice->tile;
    node->tile.depth = left_factor_narrow(graph, node, packer->target);
    if (!node->tile.depth && choice->packs) {
        node->tile.depth = left_factor_halves(graph, node, packer->target);
    }
    if (!node->tile.depth) {
        left_factor_prepare(graph, node);
    }
    fit_rows(packer->machine, node, choice);
    if (choice->packs || node->tile.depth) {
        Fold *fold = &node->folds.items[0];
        const Expr *right = fold->item->operands[1];
        ExprList sources = packed_parts(graph->pool, node, right);
        Block *block = graph->block;
        graph->block = choice->hoists ? packer->outsides[node->results.items[0]->id] : block;
        FOR_EACH (source, sources) {
            const Expr *packed = pack_panels(graph, node, choice, *source);
            note_packed_matrix(graph, node, *source, node, packed, packer->packed);
            right = expr_replace(graph->pool, right, *source, packed);
        }
        graph->block = block;
        fold->item = expr_multiply(graph->pool, fold->item->operands[0], right);
    }
    if (choice->packs && !node->tile.depth) {
        merge_dimensions(graph, node, OP_STEP);
    }
}

// One product's epilogue may keep the heads of a weight apart, where another's has all its columns
// as one dimension. This gives the node the dimension that the shared panels are cut from.
static void match_columns(const Packer *packer, Node *node, const Choice *choice) {
    ExprPool *pool = packer->graph->pool;
    const Tensor *weight = largest_weight(pool, choice->right);
    if (!weight || !packer->packings[weight->id].columns) {
        return;
    }
    SharedPacking packing = packer->packings[weight->id];
    uint32_t columns = choice->right->indices & ~choice->left->indices;
    int last = 31 - __builtin_clz(columns);
    const Expr **own = node->domain.dims + last;
    const Expr *halves[] = {expr_divide(pool, *own, packing.extent), packing.extent};
    if (last > 0 && columns >> (last - 1) & 1 &&
        expr_multiply(pool, own[-1], *own) == packing.extent) {
        reshape_dimensions(packer->graph, node, OP_INDEX, last - 1, 2, (Shape){1, &packing.extent});
    } else if (!packing_serves(packing, *own) &&
               expr_multiply(pool, halves[0], halves[1]) == *own) {
        reshape_dimensions(packer->graph, node, OP_INDEX, last, 1, (Shape){2, halves});
    }
}

static bool pack_contraction(void *context, Node *node) {
    const Packer *packer = context;
    Graph *graph = packer->graph;
    Choice choice = {0};
    merge_code_columns(graph, node);
    if (packer->packings && pack_choose(packer, node, &choice)) {
        match_columns(packer, node, &choice);
        choice = (Choice){0};
    }
    if (!pack_choose(packer, node, &choice)) {
        return true;
    }
    order_dimensions(graph, node, &choice);
    const Node *raw = node_copy(graph, node);
    if (pack_codes(packer, node, &choice)) {
        note_packed_matrix(graph, raw, raw->folds.items[0].item->operands[1], node,
                           node->folds.items[0].item->operands[1], packer->packed);
        return true;
    }
    pack_factors(packer, node, &choice);
    if (choice.rows <= node->tile.rows && choice.reused && !has_left_block(graph->pool, node)) {
        interleave_steps(graph, node, most_streams(packer->machine, node, &choice));
    }
    return true;
}

typedef struct {
    const Packer *packer;
    SharedPacking *packings;
} PackingFinder;

static bool note_packing(void *context, Node *node) {
    const PackingFinder *finder = context;
    Choice choice = {0};
    merge_code_columns(finder->packer->graph, node);
    bool is_tiled = pack_choose(finder->packer, node, &choice);
    const Tensor *weight =
        is_tiled ? largest_weight(finder->packer->graph->pool, choice.right) : NULL;
    if (weight && choice.rows > finder->packings[weight->id].rows) {
        finder->packings[weight->id] =
            (SharedPacking){choice.rows, choice.tile.columns, node->domain.dims[choice.column]};
    }
    return true;
}

static void note_homes(const Packer *packer, Block *block, Block *outside) {
    FOR_EACH (parameter, block->parameters) {
        packer->homes[(*parameter)->id] = block;
    }
    FOR_EACH (node, block->nodes) {
        FOR_EACH (result, (*node)->results) {
            packer->homes[(*result)->id] = block;
            packer->outsides[(*result)->id] = outside;
        }
        FOR_EACH (inner, (*node)->blocks) {
            if (*inner) {
                note_homes(packer, *inner, (*node)->kind == NODE_WHILE ? block : NULL);
            }
        }
    }
}

void pass_pack(Graph *graph, const Target *target) {
    mark_fixed_nodes(graph);
    Packer packer = {graph,
                     machine_of(target),
                     target,
                     NEW_ARRAY(graph->arena, const Block *, graph->tensor_count),
                     NEW_ARRAY(graph->arena, Block *, graph->tensor_count),
                     .packed = &(PackedMatrices){0}};
    note_homes(&packer, &graph->body, NULL);
    if (graph->specialized) {
        PackingFinder finder = {&packer,
                                NEW_ARRAY(graph->arena, SharedPacking, graph->tensor_count)};
        visit_nodes(graph, note_packing, &finder);
        packer.packings = finder.packings;
    }
    visit_nodes(graph, pack_contraction, &packer);
    redirect_look_ups(graph, *packer.packed);
}
