// A contraction runs on a CPU as tiles of rows by columns, held in registers. The right factor is
// read a vector of columns at a time, so it is copied into panels: all the steps of a tile's
// columns, one after another. For weights, the device does that once.
#include <stdlib.h>

#include "base/integer.h"
#include "compiler/cpu/passes/left_factor.h"
#include "compiler/cpu/passes/pack_choice.h"
#include "compiler/cpu/passes/passes.h"
#include "compiler/graph/polynomial.h"

enum { MIN_STREAMED_STEPS = 128 };

static int panel_columns(const Choice *choice) {
    return choice->shared_panel ? choice->shared_panel : choice->tile.columns;
}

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

// A loop's counter that picks one layer of stacked weights, or NULL. All layers are packed ahead.
static const Expr *layer_counter(Graph *graph, const Node *node, const Expr *load, int64_t packed) {
    if (load->op != OP_LOAD || !tensor_is_fixed(load->tensor) ||
        load->operands[0]->uses != USES_SYMBOL ||
        !expr_is_constant(shape_count(graph->pool, node->steps))) {
        return NULL;
    }
    ExprList parts = {0};
    expr_list_parts(graph->pool, &load, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_SYMBOL && (*part)->min == 0 &&
            (*part)->max < 2 * shape_estimate(load->tensor->shape) / packed) {
            return *part;
        }
    }
    return NULL;
}

// The dimensions of the packed tensor, with the place of the contraction's element along each.
typedef struct {
    const Expr *dims[MAX_LOOPS];
    const Expr *position[MAX_LOOPS];
    int rank;
} Layout;

static const Expr *add_dimension(ExprPool *pool, Layout *layout, const Expr *extent,
                                 const Expr *place) {
    layout->dims[layout->rank] = extent;
    layout->position[layout->rank] = place;
    return expr_counter(pool, OP_INDEX, layout->rank++, extent);
}

// Swaps a packing's panels with its steps, so that it reads whole rows of its source in order.
static void copy_by_steps(Graph *graph, Node *packing) {
    int panel = packing->domain.rank - 3;
    if (panel < 0) {
        return;
    }
    Shape shape = shape_of(graph, packing->domain.rank, packing->domain.dims);
    shape.dims[panel] = packing->domain.dims[panel + 1];
    shape.dims[panel + 1] = packing->domain.dims[panel];
    const Expr **counters = shape_counters(graph->pool, OP_INDEX, shape);
    const Expr *step = counters[panel];
    counters[panel] = counters[panel + 1];
    counters[panel + 1] = step;
    replace_dimensions(graph, packing, OP_INDEX, shape, counters);
}

// Adds the node that packs `source`, and returns the load that takes its place.
static const Expr *pack(Graph *graph, const Node *node, const Choice *choice, const Expr *source) {
    ExprPool *pool = graph->pool;
    int last = node->domain.rank - 1;
    const Expr **indices = shape_counters(pool, OP_INDEX, node->domain);
    const Expr **steps = shape_counters(pool, OP_STEP, node->steps);
    const Expr *column = indices[last];
    const Expr *width = expr_size(pool, panel_columns(choice));
    Layout layout = {0};
    const Expr *layer = layer_counter(graph, node, source, node_estimate(node) / choice->rows);
    const Expr *layers =
        layer ? add_dimension(pool, &layout, expr_size(pool, layer->max + 1), layer) : NULL;
    for (int i = 0; i < last; i++) {
        if (source->indices >> i & 1) {
            indices[i] = add_dimension(pool, &layout, node->domain.dims[i], indices[i]);
        }
    }
    const Expr *panels = expr_ceil_divide(pool, node->domain.dims[last], width->value);
    const Expr *panel = add_dimension(pool, &layout, panels, expr_divide(pool, column, width));
    const Expr *lane = NULL;
    for (int i = 0; i <= node->steps.rank; i++) {
        if (i == node->steps.rank - (node->tile.depth > 0)) {
            lane = add_dimension(pool, &layout, width, expr_remainder(pool, column, width));
        }
        if (i < node->steps.rank && (source->steps >> i & 1 || node->tile.depth)) {
            steps[i] = add_dimension(pool, &layout, node->steps.dims[i], steps[i]);
        }
    }
    indices[last] = expr_add(pool, expr_multiply(pool, panel, width), lane);
    source = expr_substitute(pool, source, (Bindings){indices, steps});
    source = layer ? expr_replace(pool, source, layer, layers) : source;
    const Expr *inside = expr_less(pool, indices[last], node->domain.dims[last]);

    Shape shape = shape_of(graph, layout.rank, layout.dims);
    Tensor *packed = add_flat_map(graph, shape, expr_guard_loads(pool, source, inside));
    if (!packed->node->fixed && is_contiguous_load(pool, source, lane)) {
        copy_by_steps(graph, packed->node);
    }
    packed->padded = true;
    return expr_load(pool, packed, shape_address(pool, shape, layout.position),
                     expr_boolean(pool, true));
}

// What to pack of the right factor. Quantised weights would grow if they were dequantised ahead, so
// their bytes and their scales are packed apart.
static ExprList packed_parts(ExprPool *pool, const Node *node, const Expr *right) {
    const Expr *source = node->tile.depth ? right->operands[0] : without_conversions(right);
    ExprList parts = {0};
    ExprList loads = {0};
    bool quantized = false;
    expr_list_parts(pool, &source, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_LOAD && (*part)->indices >> (node->domain.rank - 1) & 1) {
            PUSH(expr_pool_arena(pool), &loads, *part);
            quantized |= (*part)->steps && element_is_float(source->type) &&
                         element_info((*part)->type)->bytes < element_info(source->type)->bytes &&
                         !element_is_float((*part)->type);
        }
    }
    if (!quantized || !expr_is_fixed(pool, source)) {
        loads.count = 0;
        PUSH(expr_pool_arena(pool), &loads, source);
    }
    return loads;
}

// The steps take turns among several streams from memory. Each of a tile's panels is one already.
static void interleave_steps(Graph *graph, Node *node, int panels) {
    ExprPool *pool = graph->pool;
    const Expr *extent = node->steps.dims[0];
    int64_t streams = machine_streams(polynomial_divisor(extent), larger(MAX_STREAMS / panels, 1));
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

static bool pack_contraction(void *context, Node *node) {
    const Packer *packer = context;
    Graph *graph = packer->graph;
    Choice choice = {0};
    if (!pack_choose(packer, node, &choice)) {
        return true;
    }
    order_dimensions(graph, node, &choice);
    if (choice.packs) {
        order_steps(graph, node);
    }
    node->tile = choice.tile;
    node->tile.depth = left_factor_narrow(graph, node, packer->multiplies_bytes);
    if (!node->tile.depth) {
        left_factor_prepare(graph, node);
    }
    if (choice.packs || node->tile.depth) {
        Fold *fold = &node->folds.items[0];
        const Expr *right = fold->item->operands[1];
        ExprList sources = packed_parts(graph->pool, node, right);
        Block *block = graph->block;
        graph->block = choice.hoists ? packer->outsides[node->results.items[0]->id] : block;
        FOR_EACH (source, sources) {
            right = expr_replace(graph->pool, right, *source, pack(graph, node, &choice, *source));
        }
        graph->block = block;
        fold->item = expr_multiply(graph->pool, fold->item->operands[0], right);
    }
    if (choice.packs && !node->tile.depth) {
        merge_dimensions(graph, node, OP_STEP);
    }
    if (choice.rows <= node->tile.rows && choice.reused) {
        interleave_steps(graph, node, node->tile.columns / panel_columns(&choice));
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
    bool is_tiled = pack_choose(finder->packer, node, &choice);
    const Tensor *weight =
        is_tiled ? largest_weight(finder->packer->graph->pool, choice.right) : NULL;
    if (weight && choice.rows > finder->packings[weight->id].rows) {
        finder->packings[weight->id] = (SharedPacking){choice.rows, choice.tile.columns};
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
    Packer packer = {graph, machine_of(target), machine_multiplies_bytes(target),
                     NEW_ARRAY(graph->arena, const Block *, graph->tensor_count),
                     NEW_ARRAY(graph->arena, Block *, graph->tensor_count)};
    note_homes(&packer, &graph->body, NULL);
    if (graph->specialized) {
        PackingFinder finder = {&packer,
                                NEW_ARRAY(graph->arena, SharedPacking, graph->tensor_count)};
        visit_nodes(graph, note_packing, &finder);
        packer.packings = finder.packings;
    }
    visit_nodes(graph, pack_contraction, &packer);
}
