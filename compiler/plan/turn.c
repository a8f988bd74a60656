#include "compiler/plan/turn.h"

static Tensor *stand_in(const Turn *turn, const Tensor *tensor) {
    return storage_stand_in(turn->graph, turn->storage, storage_of(turn->storage, tensor));
}

static const Expr *load_stand_in(void *context, const Expr *expr) {
    Turn *turn = context;
    if (expr->op != OP_LOAD) {
        return expr->uses & USES_TENSOR ? NULL : expr;
    }
    const Expr *address = expr_rewrite(&turn->rewriter, expr->operands[0]);
    return expr_load(turn->graph->pool, stand_in(turn, expr->tensor), address,
                     expr_rewrite(&turn->rewriter, expr->operands[1]));
}

void turn_add_copies(Turn *turn, const Copies *copies) {
    Graph *graph = turn->graph;
    FOR_EACH (copy, *copies) {
        Tensor *from = storage_stand_in(graph, turn->storage, copy->from);
        Tensor *to = storage_stand_in(graph, turn->storage, copy->to);
        Node *stage = NEW(graph->arena, Node);
        *stage =
            (Node){NODE_COMPUTE, .domain = to->shape, .guard = expr_boolean(graph->pool, true)};
        const Expr *address = shape_counters(graph->pool, OP_INDEX, to->shape)[0];
        PUSH(graph->arena, &stage->position, address);
        PUSH(graph->arena, &stage->values, expr_load(graph->pool, from, address, stage->guard));
        PUSH(graph->arena, &stage->results, to);
        PUSH(graph->arena, &turn->stages, stage);
    }
}

void turn_add_block(Turn *turn, const Block *block, const Moves *moves) {
    Graph *graph = turn->graph;
    for (int i = 0; i < block->nodes.count; i++) {
        turn_add_copies(turn, &moves[i].before);
        Node *stage = node_copy(graph, block->nodes.items[i]);
        turn->rewriter = expr_rewriter(graph->pool, load_stand_in, turn);
        node_rewrite(graph, stage, &turn->rewriter);
        FOR_EACH (result, stage->results) {
            *result = stand_in(turn, *result);
        }
        PUSH(graph->arena, &turn->stages, stage);
    }
}

const Expr *turn_load(Turn *turn, const Tensor *tensor) {
    ExprPool *pool = turn->graph->pool;
    return expr_load(pool, stand_in(turn, tensor), expr_size(pool, 0), expr_boolean(pool, true));
}
