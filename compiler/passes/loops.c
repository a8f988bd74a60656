// Makes a while loop carry less: what does not change is read from outside, and a counter becomes
// a symbol.
#include <string.h>

#include "base/integer.h"
#include "compiler/passes/optional_updates.h"
#include "compiler/passes/passes.h"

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

static bool simplify_loop(void *context, Node *loop) {
    Loops *loops = context;
    ExprPool *pool = loops->graph->pool;
    if (loop->kind != NODE_WHILE) {
        return true;
    }
    const Block *body = loop->blocks.items[1];
    FOR_EACH (node, body->nodes) {
        loops->changed |= loop_over_optional_update(loops->graph, *node);
    }
    if (loop->blocks.items[0]) {
        count_trips(loops, loop);
    }
    if (unroll_if_short(loops->graph, loop)) {
        loops->changed = true;
        return false;
    }
    for (int i = loop->operands.count - 1; i >= 0; i--) {
        Tensor *operand = loop->operands.items[i];
        if (body->yields.items[i] == body->parameters.items[i]) {
            const Expr *same = read_in_place(pool, operand);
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
        move_assertions_out_of_loops(graph);
        if (!loops.changed) {
            return;
        }
        pass_simplify(graph, target);
    }
}
