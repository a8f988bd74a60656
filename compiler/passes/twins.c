#include "compiler/passes/twins.h"

struct Twin {
    Node *node;
    const Block *block;
    Twin *next;
};

Twins twins_start(Graph *graph) {
    return (Twins){graph, NEW_ARRAY(graph->arena, Twin *, graph->tensor_count + 1),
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

static Twin **bucket_of(const Twins *twins, const ExprList *exprs) {
    uint64_t hash = 0;
    FOR_EACH (expr, *exprs) {
        hash = (hash * 31) + (*expr)->hash;
    }
    return &twins->buckets[hash % twins->bucket_count];
}

static bool is_twin(const Twins *twins, const Twin *twin, const Node *node, const ExprList *exprs) {
    bool in_scope = !twin->block;
    FOR_EACH (block, twins->open_blocks) {
        in_scope |= *block == twin->block;
    }
    const Node *other = twin->node;
    if (!in_scope || other->kind != node->kind || other->domain.rank != node->domain.rank ||
        other->ordered != node->ordered || other->folds.count != node->folds.count ||
        other->values.count != node->values.count) {
        return false;
    }
    ExprList others = signature(twins->graph, twin->node);
    return shape_equal((Shape){others.count, others.items}, (Shape){exprs->count, exprs->items});
}

Node *twins_find(const Twins *twins, Node *node) {
    ExprList exprs = signature(twins->graph, node);
    for (const Twin *twin = *bucket_of(twins, &exprs); twin; twin = twin->next) {
        if (is_twin(twins, twin, node, &exprs)) {
            return twin->node;
        }
    }
    return NULL;
}

void twins_add(Twins *twins, Node *node, const Block *block) {
    ExprList exprs = signature(twins->graph, node);
    Twin **bucket = bucket_of(twins, &exprs);
    Twin *twin = NEW(twins->graph->arena, Twin);
    *twin = (Twin){node, block, *bucket};
    *bucket = twin;
}
