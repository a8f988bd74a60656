// A fold with few results and many steps leaves most of a device idle. It becomes two: one folds
// pieces of the steps side by side, and the other folds those.
#include "base/integer.h"
#include "compiler/graph/fold.h"
#include "compiler/passes/passes.h"

enum {
    // A CPU splits a reduction only to keep its threads busy.
    CPU_FEW_RESULTS = 64,
    CPU_LONG_STEPS = 32768,
    CPU_PIECE_STEPS = 8192,
    // A GPU also has to bound the trips of one invocation.
    GPU_LONG_STEPS = 8192,
    GPU_PIECE_STEPS = 2048,
    GPU_ORDERED_PIECE_STEPS = 64, // which one invocation takes alone
    GPU_FEW_RESULTS = 4,
};

typedef struct {
    Graph *graph;
    const Target *target;
} Splitter;

// Whole rows of the inner steps if they fit, and a divisor of the total if one is near.
static int64_t piece_length(Shape steps, const Expr *total, int64_t wanted) {
    int64_t unit = 1;
    for (int i = steps.rank - 1; i > 0; i--) {
        if (!expr_is_constant(steps.dims[i]) || unit * steps.dims[i]->value > wanted) {
            break;
        }
        unit *= steps.dims[i]->value;
    }
    int64_t most = wanted / unit * unit;
    for (int64_t length = most; expr_is_constant(total) && length > most / 2; length -= unit) {
        if (total->value % length == 0 && length % 16 == 0) {
            return length;
        }
    }
    return most;
}

// With no identity to start from, a piece starts from its first item and takes the rest in order.
static void start_from_first_item(Graph *graph, Node *partial, const Expr *valid) {
    ExprPool *pool = graph->pool;
    const Expr *zero = expr_size(pool, 0);
    const Expr *step = expr_counter(pool, OP_STEP, 0, partial->steps.dims[0]);
    const Expr *counts = expr_and(pool, valid, expr_less(pool, zero, step));
    const Expr **items = NEW_ARRAY(graph->arena, const Expr *, partial->folds.count);
    for (int i = 0; i < partial->folds.count; i++) {
        items[i] = partial->folds.items[i].item;
    }
    for (int i = 0; i < partial->folds.count; i++) {
        Fold *fold = &partial->folds.items[i];
        const Expr *next = expr_substitute(pool, fold->next, (Bindings){.items = items});
        fold->initial = expr_substitute(pool, fold->item, (Bindings){.steps = &zero});
        fold->next = expr_select(pool, counts, next, expr_leaf(pool, OP_STATE, next->type, i));
        fold->item = NULL;
    }
    partial->ordered = true;
}

// A product stays one, so that a contraction's pieces are tiled too.
static const Expr *mask_item(ExprPool *pool, const Node *node, Fold piece, const Expr *valid) {
    const Expr *factors[2];
    if (!fold_factors(node, factors) || piece.item->op != OP_MULTIPLY) {
        return expr_select(pool, valid, piece.item, piece.initial);
    }
    const Expr *zero = expr_integer(pool, piece.item->type, 0);
    const Expr *left = expr_select(pool, valid, piece.item->operands[0], piece.initial);
    return expr_multiply(pool, left, expr_select(pool, valid, piece.item->operands[1], zero));
}

Node *add_partial_node(Graph *graph, const Node *node, const Expr *pieces, Shape steps) {
    const Expr *dims[MAX_LOOPS] = {pieces};
    for (int i = 0; i < node->domain.rank; i++) {
        dims[i + 1] = node->domain.dims[i];
    }
    Node *partial = graph_node(graph, NODE_COMPUTE);
    partial->domain = shape_of(graph, node->domain.rank + 1, dims);
    partial->steps = shape_of(graph, steps.rank, steps.dims);
    return partial;
}

// A node that folds each piece of `node`'s steps. The piece is its first dimension.
static Node *fold_pieces(Graph *graph, const Node *node, const Expr *total, int64_t length) {
    ExprPool *pool = graph->pool;
    const Expr *extent = expr_size(pool, length);
    Node *partial =
        add_partial_node(graph, node, expr_ceil_divide(pool, total, length), (Shape){1, &extent});
    const Expr **indices = shape_counters(pool, OP_INDEX, partial->domain);
    const Expr *start = expr_times(pool, indices[0], length);
    const Expr *step = expr_add(pool, start, expr_counter(pool, OP_STEP, 0, extent));
    const Expr *valid = expr_less(pool, step, total);
    Bindings moved = {.indices = indices + 1, .steps = shape_position(pool, node->steps, step)};
    bool simple = folds_are_simple(pool, node);
    for (int i = 0; i < node->folds.count; i++) {
        Fold fold = node->folds.items[i];
        fold.item = expr_substitute(pool, fold.item, moved);
        if (simple) {
            Op op = OP_ADD;
            fold.initial = fold_identity(pool, node, i, &op);
            fold.item = mask_item(pool, node, fold, valid);
        }
        PUSH(graph->arena, &partial->folds, fold);
        node_add_value(graph, partial, expr_leaf(pool, OP_STATE, fold.next->type, i));
    }
    if (!simple) {
        start_from_first_item(graph, partial, valid);
    }
    return partial;
}

const Expr **fold_over_pieces(Graph *graph, Node *node, const Node *partial) {
    ExprPool *pool = graph->pool;
    node->steps = shape_of(graph, 1, partial->domain.dims);
    const Expr **position = NEW_ARRAY(graph->arena, const Expr *, partial->domain.rank);
    position[0] = expr_counter(pool, OP_STEP, 0, node->steps.dims[0]);
    for (int i = 0; i < node->domain.rank; i++) {
        position[i + 1] = expr_counter(pool, OP_INDEX, i, node->domain.dims[i]);
    }
    return position;
}

static void split(Graph *graph, Node *node, int64_t wanted) {
    const Expr *total = shape_count(graph->pool, node->steps);
    const Node *partial = fold_pieces(graph, node, total, piece_length(node->steps, total, wanted));
    const Expr **position = fold_over_pieces(graph, node, partial);
    for (int i = 0; i < node->folds.count; i++) {
        node->folds.items[i].item = expr_read(graph->pool, partial->results.items[i], position);
    }
}

static void split_for_gpu(Graph *graph, Node *node) {
    bool simple = folds_are_simple(graph->pool, node);
    // One workgroup must not be left with all of a tensor of unknown size.
    bool may_be_long = shape_estimate(node->domain) <= GPU_FEW_RESULTS &&
                       shape_count(graph->pool, node->steps)->max > GPU_LONG_STEPS;
    for (; may_be_long || shape_estimate(node->steps) > GPU_LONG_STEPS; may_be_long = false) {
        split(graph, node, simple ? GPU_PIECE_STEPS : GPU_ORDERED_PIECE_STEPS);
    }
}

static bool split_if_long(void *context, Node *node) {
    const Splitter *splitter = context;
    if (node->kind != NODE_COMPUTE || node->ordered || node->domain.rank == MAX_LOOPS) {
        return true;
    }
    FOR_EACH (fold, node->folds) {
        if (fold->next->type == ELEMENT_INDEX) {
            return true;
        }
    }
    if (splitter->target->family == TARGET_VULKAN) {
        split_for_gpu(splitter->graph, node);
    } else if (shape_estimate(node->domain) <= CPU_FEW_RESULTS &&
               shape_estimate(node->steps) >= CPU_LONG_STEPS) {
        split(splitter->graph, node, CPU_PIECE_STEPS);
    }
    return true;
}

void pass_split(Graph *graph, const Target *target) {
    Splitter splitter = {graph, target};
    visit_nodes(graph, split_if_long, &splitter);
}
