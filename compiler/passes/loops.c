#include <string.h>

#include "base/integer.h"
#include "compiler/passes/passes.h"

// A short loop of maps, like the rounds of a random generator, is unrolled so that they fuse.
enum { MAX_UNROLLED_TRIPS = 8, MAX_UNROLLED_NODES = 400 };

typedef struct {
    Graph *graph;
    bool changed;
} Loops;

static void define_first(Graph *graph, Block *block, Tensor *tensor, const Expr *value) {
    Block *outer = graph->block;
    graph->block = block;
    graph_define(graph, tensor, value);
    graph->block = outer;
    memmove((void *)(block->nodes.items + 1), (void *)block->nodes.items,
            (size_t)(block->nodes.count - 1) * sizeof(Node *));
    block->nodes.items[0] = tensor->node;
}

static Tensor *take(TensorList *list, int number) {
    Tensor *taken = list->items[number];
    list->count--;
    memmove((void *)(list->items + number), (void *)(list->items + number + 1),
            (size_t)(list->count - number) * sizeof(Tensor *));
    return taken;
}

// Stops carrying a value: it is `inside` in the body and the condition, and `after` once done.
static void stop_carrying(Loops *loops, Node *loop, int number, const Expr *inside,
                          const Expr *after) {
    take(&loop->operands, number);
    take(&loop->blocks.items[1]->yields, number);
    graph_define(loops->graph, take(&loop->results, number), after);
    FOR_EACH (block, loop->blocks) {
        if (*block) {
            define_first(loops->graph, *block, take(&(*block)->parameters, number), inside);
        }
    }
    loops->changed = true;
}

// The value of a scalar that a map defines, or NULL.
static const Expr *scalar_value(const Tensor *tensor) {
    const Node *node = tensor->node;
    bool is_map = node && node->kind == NODE_COMPUTE && node->folds.count == 0;
    return is_map && tensor->shape.rank == 0 ? node->values.items[0] : NULL;
}

static const Expr *as_size(ExprPool *pool, const Expr *integer) {
    if (!integer || element_is_float(integer->type) || !expr_is_size(integer)) {
        return NULL;
    }
    const Expr *size = expr_convert(pool, ELEMENT_INDEX, integer);
    return size->op != OP_CONVERT && size->min >= INT32_MIN && size->max <= INT32_MAX ? size : NULL;
}

// Where carried value `number` starts at a size and grows by a constant, gives both.
static bool is_counter(ExprPool *pool, const Node *loop, int number, const Expr **start,
                       int64_t *stride) {
    const Block *body = loop->blocks.items[1];
    const Expr *next = scalar_value(body->yields.items[number]);
    *start = as_size(pool, scalar_value(loop->operands.items[number]));
    if (!*start || !next || next->op != OP_ADD || next->type == ELEMENT_I1 ||
        next->operands[0]->tensor != body->parameters.items[number] ||
        !expr_is_constant(next->operands[1])) {
        return false;
    }
    *stride = next->operands[1]->value;
    return *stride >= INT16_MIN && *stride <= INT16_MAX;
}

// Recognises `counter < limit` as the whole condition.
static void count_trips(Loops *loops, Node *loop) {
    ExprPool *pool = loops->graph->pool;
    const Block *condition = loop->blocks.items[0];
    const Expr *test = scalar_value(condition->yields.items[0]);
    if (!test || test->op != OP_LESS || condition->nodes.count != 1) {
        return;
    }
    int number = tensor_list_find(&condition->parameters, test->operands[0]->tensor);
    const Expr *limit = as_size(pool, test->operands[1]);
    const Expr *start = NULL;
    int64_t stride = 0;
    // With a stride of 1, the counter cannot wrap around before it meets the limit.
    if (number >= 0 && limit && is_counter(pool, loop, number, &start, &stride) && stride == 1) {
        loop->size = expr_maximum(pool, expr_subtract(pool, limit, start), expr_size(pool, 0));
        loop->symbol = graph_symbol(loops->graph, 0, larger(loop->size->max - 1, 0));
        loop->blocks.items[0] = NULL;
    }
}

static void drop_counter(Loops *loops, Node *loop, int number) {
    ExprPool *pool = loops->graph->pool;
    const Expr *start = NULL;
    int64_t stride = 0;
    if (is_counter(pool, loop, number, &start, &stride)) {
        ElementType type = loop->operands.items[number]->type;
        const Expr *trips = expr_maximum(pool, loop->size, expr_size(pool, 0));
        const Expr *inside = expr_add(pool, start, expr_times(pool, loop->symbol, stride));
        const Expr *after = expr_add(pool, start, expr_times(pool, trips, stride));
        inside = expr_convert(pool, type, inside);
        stop_carrying(loops, loop, number, inside, expr_convert(pool, type, after));
    }
}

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

static const Expr *whole(ExprPool *pool, Tensor *tensor) {
    return expr_read(pool, tensor, shape_counters(pool, OP_INDEX, tensor->shape));
}

static void unroll(Graph *graph, const Node *loop) {
    TensorList carried = node_copy(graph, loop)->operands;
    for (int64_t number = 0; number < loop->size->value; number++) {
        carried = add_trip(graph, loop, number, carried);
    }
    for (int i = 0; i < carried.count; i++) {
        graph_define(graph, loop->results.items[i], whole(graph->pool, carried.items[i]));
    }
}

static bool simplify_loop(void *context, Node *loop) {
    Loops *loops = context;
    ExprPool *pool = loops->graph->pool;
    if (loop->kind != NODE_WHILE) {
        return true;
    }
    const Block *body = loop->blocks.items[1];
    if (loop->blocks.items[0]) {
        count_trips(loops, loop);
    }
    if (is_short_loop_of_maps(loop)) {
        unroll(loops->graph, loop);
        loops->changed = true;
        return false;
    }
    for (int i = loop->operands.count - 1; i >= 0; i--) {
        Tensor *operand = loop->operands.items[i];
        if (body->yields.items[i] == body->parameters.items[i]) {
            const Expr *same = whole(pool, operand);
            stop_carrying(loops, loop, i, same, same);
        } else if (!loop->blocks.items[0]) {
            drop_counter(loops, loop, i);
        }
    }
    return true;
}

void pass_loops(Graph *graph, const Target *target) {
    // A limit that was carried is seen to be a size only in the next round.
    for (int round = 0; round < 4; round++) {
        Loops loops = {graph, false};
        visit_nodes(graph, simplify_loop, &loops);
        if (!loops.changed) {
            return;
        }
        pass_simplify(graph, target);
    }
}
