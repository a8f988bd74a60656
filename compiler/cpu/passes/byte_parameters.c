// A quantised layer's epilogue has several numbers for each channel: the scales, the bias, and the
// weights' sum times a zero point. This pass works out what follows from weights alone ahead.
#include "compiler/cpu/passes/byte_windows.h"
#include "compiler/cpu/passes/passes.h"
#include "compiler/passes/bytes.h"

typedef struct {
    Graph *graph;
    const Node *node;
} Layer;

// Where the values take a parameter from integer sums before anything else, the sums start from it.
static void start_from_offset(ExprPool *pool, Node *node) {
    Fold *fold = &node->folds.items[0];
    if (node->folds.count != 1 || node->ordered || fold->next->op != OP_ADD ||
        fold->next->type != ELEMENT_I32 || fold->next->depth != 1) {
        return;
    }
    const Expr *state = expr_leaf(pool, OP_STATE, ELEMENT_I32, 0);
    ExprList parts = {0};
    expr_list_parts(pool, node->values.items, node->values.count, &parts);
    FOR_EACH (each, parts) {
        const Expr *part = *each;
        if (part->op == OP_SUBTRACT && part->operands[0] == state &&
            expr_is_parameter(pool, part->operands[1]) && sums_only_in(pool, node, part)) {
            fold->initial = expr_subtract(pool, fold->initial, part->operands[1]);
            FOR_EACH (value, node->values) {
                *value = expr_replace(pool, *value, part, state);
            }
            return;
        }
    }
}

// The first parameter from the top that is more than a load, and varies along one short dimension.
static const Expr *find_formula(const Layer *layer, const Expr *const *roots, int count) {
    ExprPool *pool = layer->graph->pool;
    ExprList parts = {0};
    expr_list_parts(pool, roots, count, &parts);
    for (int i = parts.count - 1; i >= 0; i--) {
        const Expr *part = parts.items[i];
        if (part->op < OP_ADD || element_info(part->type)->bytes != 4 ||
            !(part->uses & USES_TENSOR) || __builtin_popcount(part->indices) != 1) {
            continue;
        }
        const Expr *extent = layer->node->domain.dims[__builtin_ctz(part->indices)];
        if (expr_is_constant(extent) && extent->value < shape_estimate(layer->node->domain) &&
            expr_is_parameter(pool, part)) {
            return part;
        }
    }
    return NULL;
}

static void store_formulas(const Layer *layer, const Expr **roots, int count) {
    Graph *graph = layer->graph;
    for (const Expr *formula; (formula = find_formula(layer, roots, count));) {
        const Expr *load =
            add_flat_copy(graph, formula, counters_used(graph, layer->node, formula->indices, 0));
        for (int i = 0; i < count; i++) {
            roots[i] = expr_replace(graph->pool, roots[i], formula, load);
        }
    }
}

static bool prepare_layer(void *context, Node *node) {
    Layer layer = {context, node};
    if (node->kind != NODE_COMPUTE || node->fixed || layer.graph->block->rare ||
        !node_has_bytes(layer.graph, node)) {
        return true;
    }
    if (node->folds.count) {
        start_from_offset(layer.graph->pool, node);
        take_byte_window_in_floats(layer.graph, node);
        store_formulas(&layer, &node->folds.items[0].initial, 1);
    }
    store_formulas(&layer, node->values.items, node->values.count);
    return true;
}

void pass_byte_parameters(Graph *graph, const Target *target) {
    (void)target;
    visit_nodes(graph, prepare_layer, graph);
}
