// A short loop of maps, like the rounds of a random generator, is unrolled so that they fuse.
#include "compiler/passes/passes.h"

enum { MAX_UNROLLED_TRIPS = 8, MAX_UNROLLED_NODES = 400 };

static bool is_short_loop_of_maps(const Node *loop) {
    const Block *body = loop->blocks.items[1];
    if (loop->blocks.items[0] || !expr_is_constant(loop->size) ||
        loop->size->value > MAX_UNROLLED_TRIPS ||
        loop->size->value * body->nodes.count > MAX_UNROLLED_NODES) {
        return false;
    }
    FOR_EACH (node, body->nodes) {
        if ((*node)->kind != NODE_COMPUTE || (*node)->folds.count) {
            return false;
        }
    }
    return true;
}

// One trip of a loop that is being unrolled.
typedef struct {
    ExprPool *pool;
    const Expr *symbol, *number;
    TensorList originals, copies;
    Rewriter rewriter;
} Trip;

static Tensor *in_trip(const Trip *trip, Tensor *tensor) {
    int place = tensor_list_find(&trip->originals, tensor);
    return place < 0 ? tensor : trip->copies.items[place];
}

static const Expr *read_in_trip(void *context, const Expr *expr) {
    Trip *trip = context;
    if (expr->op != OP_READ) {
        return expr == trip->symbol ? trip->number : NULL;
    }
    const Expr *position[MAX_LOOPS];
    for (int i = 0; i < expr->count; i++) {
        position[i] = expr_rewrite(&trip->rewriter, expr->operands[i]);
    }
    return expr_read(trip->pool, in_trip(trip, expr->tensor), position);
}

// Returns what the trip yields.
static TensorList add_trip(Graph *graph, const Node *loop, int64_t number, TensorList carried) {
    const Block *body = loop->blocks.items[1];
    Trip trip = {graph->pool, loop->symbol, expr_size(graph->pool, number), .copies = carried};
    FOR_EACH (parameter, body->parameters) {
        PUSH(graph->arena, &trip.originals, *parameter);
    }
    FOR_EACH (node, body->nodes) {
        graph->location = (*node)->location;
        for (int i = 0; i < (*node)->results.count; i++) {
            trip.rewriter = expr_rewriter(graph->pool, read_in_trip, &trip);
            const Expr *value = expr_rewrite(&trip.rewriter, (*node)->values.items[i]);
            Tensor *copy = graph_map(graph, (*node)->domain, value);
            PUSH(graph->arena, &trip.originals, (*node)->results.items[i]);
            PUSH(graph->arena, &trip.copies, copy);
        }
    }
    TensorList yields = {0};
    FOR_EACH (yield, body->yields) {
        PUSH(graph->arena, &yields, in_trip(&trip, *yield));
    }
    return yields;
}

bool unroll_if_short(Graph *graph, const Node *loop) {
    if (!is_short_loop_of_maps(loop)) {
        return false;
    }
    TensorList carried = node_copy(graph, loop)->operands;
    for (int64_t number = 0; number < loop->size->value; number++) {
        carried = add_trip(graph, loop, number, carried);
    }
    for (int i = 0; i < carried.count; i++) {
        graph_define(graph, loop->results.items[i], read_in_place(graph->pool, carried.items[i]));
    }
    return true;
}
