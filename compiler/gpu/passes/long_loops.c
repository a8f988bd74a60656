// A kernel whose steps are dynamic may loop for longer than a driver allows. The calls for which it
// would take another way: its stages run apart, and each takes several dispatches.
#include <assert.h>

#include "compiler/gpu/passes/passes.h"
#include "compiler/gpu/schedule/machine.h"
#include "compiler/schedule/schedule.h"

typedef struct {
    Graph *graph;
    const Target *target;
    int *readers; // as count_readers gives them
} Guard;

static bool is_used_outside(const Guard *guard, Node *const *stages, int count,
                            const Tensor *tensor) {
    int readers = guard->readers[tensor->id];
    for (int i = 0; i < count; i++) {
        TensorList inputs = node_inputs(guard->graph, stages[i]);
        readers -= tensor_list_find(&inputs, tensor) >= 0;
    }
    return readers > 0;
}

// NULL if the stages have no dynamic steps, or several dispatches would take too many bindings.
static const Expr *trips_of(const Guard *guard, Node *const *stages, int count) {
    Graph *graph = guard->graph;
    ExprPool *pool = graph->pool;
    Graph kernel = *graph;
    kernel.body = (Block){.nodes = {(Node **)stages, count, count}};
    Executable executable = {&kernel, count > 1 ? stages[0]->domain.dims[0] : expr_size(pool, 1)};
    bool is_dynamic = false;
    for (int i = 0; i < count; i++) {
        Node *stage = stages[i];
        if (stage->kind != NODE_COMPUTE || stage->ordered ||
            node_inputs(graph, stage).count + (2 * stage->folds.count) > guard->target->bindings) {
            return NULL;
        }
        is_dynamic |= !expr_is_constant(shape_count(pool, stage->steps));
        FOR_EACH (result, stage->results) {
            const Expr *row =
                expr_divide(pool, shape_count(pool, (*result)->shape), executable.rows);
            if (expr_is_constant(row) && !is_used_outside(guard, stages, count, *result)) {
                PUSH(graph->arena, &executable.locals,
                     graph_tensor(graph, (*result)->type, shape_of(graph, 1, &row)));
            }
        }
    }
    return is_dynamic
               ? gpu_schedule(&executable, guard->target, &(Chooser){graph->arena}).launch.trips
               : NULL;
}

typedef struct {
    ExprPool *pool;
    TensorList originals, copies;
    Rewriter rewriter;
} Copier;

static const Expr *load_copy(void *context, const Expr *expr) {
    Copier *copier = context;
    int place = expr->op == OP_LOAD ? tensor_list_find(&copier->originals, expr->tensor) : -1;
    if (place < 0) {
        return NULL;
    }
    const Expr *address = expr_rewrite(&copier->rewriter, expr->operands[0]);
    return expr_load(copier->pool, copier->copies.items[place], address,
                     expr_rewrite(&copier->rewriter, expr->operands[1]));
}

// A block with a copy of the stages, which yields its copies of `results`.
static Block *copy_stages(Graph *graph, Node *const *stages, int count, TensorList results,
                          bool rare) {
    Block *block = graph->block = NEW(graph->arena, Block);
    block->rare = rare;
    Copier copier = {graph->pool};
    for (int i = 0; i < count; i++) {
        Node *copy = node_copy(graph, stages[i]);
        copier.rewriter = expr_rewriter(graph->pool, load_copy, &copier);
        node_rewrite(graph, copy, &copier.rewriter);
        copy->results.count = 0;
        FOR_EACH (result, stages[i]->results) {
            PUSH(graph->arena, &copier.originals, *result);
            PUSH(graph->arena, &copier.copies,
                 node_add_result(graph, copy, (*result)->type, (*result)->shape));
        }
        copy->joined &= !rare;
        if (rare && !expr_is_constant(shape_count(graph->pool, copy->steps))) {
            fold_over_dispatches(graph, copy);
        }
        PUSH(graph->arena, &block->nodes, copy);
    }
    FOR_EACH (result, results) {
        assert(copier.copies.items);
        PUSH(graph->arena, &block->yields,
             copier.copies.items[tensor_list_find(&copier.originals, *result)]);
    }
    return block;
}

static void add_case(const Guard *guard, Node *const *stages, int count, const Expr *is_long) {
    Graph *graph = guard->graph;
    ExprPool *pool = graph->pool;
    Block *outer = graph->block;
    graph->location = stages[0]->location;
    Node *node = graph_node(graph, NODE_CASE);
    node->size = expr_select(pool, is_long, expr_size(pool, 1), expr_size(pool, 0));
    for (int i = 0; i < count; i++) {
        FOR_EACH (result, stages[i]->results) {
            if (is_used_outside(guard, stages, count, *result)) {
                PUSH(graph->arena, &node->results, *result);
                (*result)->node = node;
            }
        }
    }
    for (int rare = 0; rare < 2; rare++) {
        Block *block = copy_stages(graph, stages, count, node->results, rare);
        PUSH(graph->arena, &node->blocks, block);
    }
    graph->block = outer;
}

static void guard_block(const Guard *guard, Block *block) {
    Graph *graph = guard->graph;
    ExprPool *pool = graph->pool;
    Block old = *block;
    block->nodes = (__typeof__(block->nodes)){0};
    for (int first = 0, end = 1; first < old.nodes.count; first = end++) {
        while (end < old.nodes.count && old.nodes.items[end]->joined) {
            end++;
        }
        Node *const *stages = old.nodes.items + first;
        FOR_EACH (inner, stages[0]->blocks) {
            if (*inner) {
                guard_block(guard, *inner);
            }
        }
        graph->block = block;
        const Expr *trips = trips_of(guard, stages, end - first);
        if (trips && trips->max > GPU_MOST_TRIPS) {
            add_case(guard, stages, end - first,
                     expr_less(pool, expr_size(pool, GPU_MOST_TRIPS), trips));
            continue;
        }
        for (int i = first; i < end; i++) {
            PUSH(graph->arena, &block->nodes, old.nodes.items[i]);
        }
    }
}

void pass_long_loops(Graph *graph, const Target *target) {
    guard_block(&(Guard){graph, target, count_readers(graph)}, &graph->body);
}
