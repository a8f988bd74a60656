// Dequantising a byte costs less than loading a float does. So floats that stand for quantised
// activations are not stored for several readers.
#include "compiler/passes/bytes.h"

#include "compiler/graph/block_format.h"
#include "compiler/graph/fold.h"

bool element_is_byte(ElementType type) {
    return type == ELEMENT_I8 || type == ELEMENT_U8;
}

bool expr_is_parameter(ExprPool *pool, const Expr *expr) {
    return !(expr->uses & ~(uint32_t)USES_TENSOR) && !expr->steps && expr_is_fixed(pool, expr);
}

bool node_has_bytes(Graph *graph, Node *node) {
    ExprList parts = node_parts(graph, node);
    FOR_EACH (part, parts) {
        if (element_is_byte((*part)->type) &&
            ((*part)->uses & USES_STATE || !expr_is_fixed(graph->pool, *part))) {
            return true;
        }
    }
    return false;
}

bool node_dequantizes(const Node *node) {
    QuantizedElement element;
    return node_is_map(node) && expr_as_quantized(node->values.items[0], &element) &&
           element.code->op == OP_READ && element_is_byte(element.code->type) &&
           !tensor_is_fixed(element.code->tensor);
}

bool sums_only_in(ExprPool *pool, const Node *node, const Expr *part) {
    const Expr *stand_in = expr_leaf(pool, OP_ITEM, part->type, 0);
    FOR_EACH (value, node->values) {
        if (expr_replace(pool, *value, part, stand_in)->uses & USES_STATE) {
            return false;
        }
    }
    return true;
}

static bool copy_dequantizations(void *context, Node *node) {
    Graph *graph = context;
    const Expr *factors[2];
    if (node->kind != NODE_COMPUTE || fold_factors(node, factors)) {
        return true;
    }
    ExprList parts = node_parts(graph, node);
    FOR_EACH (part, parts) {
        const Node *map = (*part)->op == OP_READ ? (*part)->tensor->node : NULL;
        if (!node_dequantizes(map)) {
            continue;
        }
        Tensor *copy = graph_map(graph, map->domain, map->values.items[0]);
        copy->node->location = map->location;
        const Expr *read = expr_read(graph->pool, copy, (*part)->operands);
        ExprSlots slots = {0};
        node_slots(graph, node, &slots);
        FOR_EACH (slot, slots) {
            **slot = expr_replace(graph->pool, **slot, *part, read);
        }
    }
    return true;
}

void pass_dequantize(Graph *graph, const Target *target) {
    (void)target;
    mark_fixed_nodes(graph);
    visit_nodes(graph, copy_dequantizations, graph);
    remove_dead_nodes(graph);
}
