// Finds the work on weights alone, which a device does once.
#include "base/integer.h"
#include "compiler/passes/passes.h"

// Work on weights may give a result this large, however small its inputs are. Past it, a result
// that outgrows its inputs is computed at each call, so that narrow weights stay narrow.
enum { SMALL_FIXED_BYTES = 64 << 10 };
// A table of sines or the like is worth more memory.
enum { COSTLY_FIXED_BYTES = 4 << 20 };

bool tensor_is_fixed(const Tensor *tensor) {
    return tensor->node && (tensor->node->kind == NODE_WEIGHT || tensor->node->fixed);
}

bool expr_is_fixed(ExprPool *pool, const Expr *expr) {
    ExprList parts = {0};
    expr_list_parts(pool, &expr, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->tensor && !tensor_is_fixed((*part)->tensor)) {
            return false;
        }
    }
    return true;
}

const Expr *expr_weights_pick(ExprPool *pool, const Expr *expr) {
    ExprList parts = {0};
    expr_list_parts(pool, &expr, 1, &parts);
    const Expr *pick = NULL;
    int64_t elements = 0;
    FOR_EACH (each, parts) {
        const Expr *part = *each;
        if (part->tensor && tensor_is_fixed(part->tensor)) {
            elements = larger(elements, shape_estimate(part->tensor->shape));
        } else if (!pick && part->op == OP_MINIMUM && part->type == ELEMENT_INDEX &&
                   part->min == 0 && !part->steps && !expr_is_fixed(pool, part)) {
            pick = part;
        }
    }
    return pick && pick->max < elements &&
                   expr_is_fixed(pool, expr_replace(pool, expr, pick, expr_size(pool, 0)))
               ? pick
               : NULL;
}

bool expr_is_weights(ExprPool *pool, const Expr *expr) {
    return expr_is_fixed(pool, expr) || expr_weights_pick(pool, expr);
}

static bool mark_fixed(void *context, Node *node) {
    Graph *graph = context;
    if (node->kind != NODE_COMPUTE || node->fixed || graph->block->rare) {
        return true;
    }
    const Expr *bytes = tensor_bytes(graph->pool, node->results.items[0]);
    bool fixed = expr_is_constant(bytes) && expr_is_constant(shape_count(graph->pool, node->steps));
    // A tensor of no bytes may still have dynamic sizes.
    for (int i = 0; i < node->results.items[0]->shape.rank; i++) {
        fixed &= expr_is_constant(node->results.items[0]->shape.dims[i]);
    }
    int64_t most_bytes = SMALL_FIXED_BYTES;
    ExprList parts = node_parts(graph, node);
    FOR_EACH (part, parts) {
        const Tensor *input = (*part)->tensor;
        fixed &= !((*part)->uses & USES_SYMBOL) && (!input || tensor_is_fixed(input));
        if (fixed && input) {
            most_bytes = larger(most_bytes, tensor_bytes(graph->pool, input)->value);
        }
        if ((*part)->op > OP_RSQRT && __builtin_popcount((*part)->indices) == node->domain.rank) {
            most_bytes = larger(most_bytes, COSTLY_FIXED_BYTES);
        }
    }
    node->fixed = fixed && bytes->value <= most_bytes;
    return true;
}

void mark_fixed_nodes(Graph *graph) {
    visit_nodes(graph, mark_fixed, graph);
}
