#include "compiler/cpu/passes/panels.h"

#include "compiler/passes/passes.h"

int panel_columns(const Choice *choice) {
    return choice->shared_panel ? choice->shared_panel : choice->tile.columns;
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

const Expr *pack_panels(Graph *graph, const Node *node, const Choice *choice, const Expr *source) {
    ExprPool *pool = graph->pool;
    int last = node->domain.rank - 1;
    const Expr **indices = shape_counters(pool, OP_INDEX, node->domain);
    const Expr **steps = shape_counters(pool, OP_STEP, node->steps);
    const Expr *column = indices[last];
    const Expr *width = expr_size(pool, panel_columns(choice));
    Layout layout = {0};
    const Expr *layer =
        choice->picks ? expr_weights_pick(pool, source)
                      : layer_counter(graph, node, source, node_estimate(node) / choice->rows);
    const Expr *layers = NULL;
    if (layer) {
        // It stands aside while the other counters are bound.
        const Expr *count = expr_size(pool, layer->max + 1);
        layers = add_dimension(pool, &layout, count, layer);
        const Expr *aside = expr_counter(pool, OP_VALUE, 0, count);
        source = expr_replace(pool, source, layer, aside);
        layer = aside;
    }
    for (int i = 0; i < last; i++) {
        if (source->indices >> i & 1) {
            indices[i] = add_dimension(pool, &layout, node->domain.dims[i], indices[i]);
        }
    }
    const Expr *panels = expr_ceil_divide(pool, node->domain.dims[last], width->value);
    panels = expr_plus(pool, panels, choice->shared_panel && choice->spare_panel);
    const Expr *run = choice->stream_columns ? expr_size(pool, choice->stream_columns) : width;
    const Expr *first = expr_size(pool, 0);
    if (run != width) {
        const Expr *stream = expr_divide(pool, expr_remainder(pool, column, width), run);
        stream = add_dimension(pool, &layout, expr_divide(pool, width, run), stream);
        first = expr_multiply(pool, stream, run);
    }
    const Expr *panel = add_dimension(pool, &layout, panels, expr_divide(pool, column, width));
    first = expr_add(pool, first, expr_multiply(pool, panel, width));
    const Expr *lane = NULL;
    for (int i = 0; i <= node->steps.rank; i++) {
        if (i == node->steps.rank - (node->tile.depth > 0)) {
            lane = add_dimension(pool, &layout, run, expr_remainder(pool, column, run));
        }
        if (i < node->steps.rank && (source->steps >> i & 1 || node->tile.depth)) {
            steps[i] = add_dimension(pool, &layout, node->steps.dims[i], steps[i]);
        }
    }
    indices[last] = expr_add(pool, first, lane);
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
