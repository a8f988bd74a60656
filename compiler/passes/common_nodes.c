#include "compiler/passes/common_nodes.h"

struct CommonNode {
    Node *node;
    const Block *block;
    CommonNode *next;
};

CommonNodes common_nodes_start(Graph *graph) {
    return (CommonNodes){graph, NEW_ARRAY(graph->arena, CommonNode *, graph->tensor_count + 1),
                         (uint64_t)graph->tensor_count + 1};
}

static ExprList signature(Graph *graph, Node *node) {
    ExprList exprs = {0};
    ExprSlots slots = {0};
    node_slots(graph, node, &slots);
    FOR_EACH (slot, slots) {
        PUSH(graph->arena, &exprs, **slot);
    }
    FOR_EACH (operand, node->operands) {
        PUSH(graph->arena, &exprs, read_in_place(graph->pool, *operand));
    }
    for (int i = 0; i < node->domain.rank + node->steps.rank; i++) {
        PUSH(graph->arena, &exprs,
             i < node->domain.rank ? node->domain.dims[i]
                                   : node->steps.dims[i - node->domain.rank]);
    }
    return exprs;
}

static CommonNode **bucket_of(const CommonNodes *common, const ExprList *exprs) {
    uint64_t hash = 0;
    FOR_EACH (expr, *exprs) {
        hash = (hash * 31) + (*expr)->hash;
    }
    return &common->buckets[hash % common->bucket_count];
}

static bool is_twin(const CommonNodes *common, const CommonNode *equal, const Node *node,
                    const ExprList *exprs) {
    bool in_scope = !equal->block;
    FOR_EACH (block, common->open_blocks) {
        in_scope |= *block == equal->block;
    }
    const Node *other = equal->node;
    if (!in_scope || other->kind != node->kind || other->domain.rank != node->domain.rank ||
        other->ordered != node->ordered || other->folds.count != node->folds.count ||
        other->values.count != node->values.count) {
        return false;
    }
    ExprList others = signature(common->graph, equal->node);
    return shape_equal((Shape){others.count, others.items}, (Shape){exprs->count, exprs->items});
}

Node *common_nodes_find(const CommonNodes *common, Node *node) {
    ExprList exprs = signature(common->graph, node);
    for (const CommonNode *equal = *bucket_of(common, &exprs); equal; equal = equal->next) {
        if (is_twin(common, equal, node, &exprs)) {
            return equal->node;
        }
    }
    return NULL;
}

void common_nodes_add(CommonNodes *common, Node *node, const Block *block) {
    ExprList exprs = signature(common->graph, node);
    CommonNode **bucket = bucket_of(common, &exprs);
    CommonNode *equal = NEW(common->graph->arena, CommonNode);
    *equal = (CommonNode){node, block, *bucket};
    *bucket = equal;
}
