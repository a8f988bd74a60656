// Every GPU's instructions for bytes take signed ones on both sides. So an integer product's
// factors move into that range, and its sums start from what makes up for it. They wrap, and so end
// exact.
#include "compiler/gpu/passes/passes.h"
#include "compiler/gpu/schedule/words.h"
#include "compiler/graph/fold.h"

enum { LEAST_PRODUCTS = 1 << 10 };

// The byte of an i32 that is a byte plus something that no step changes. Otherwise NULL.
static const Expr *byte_behind(const Expr *factor) {
    if ((factor->op == OP_ADD || factor->op == OP_SUBTRACT) && !factor->operands[1]->steps) {
        factor = factor->operands[0];
    }
    const Expr *byte = factor->op == OP_CONVERT ? factor->operands[0] : NULL;
    return byte && (byte->type == ELEMENT_I8 || byte->type == ELEMENT_U8) ? byte : NULL;
}

// Adds to a fold's start the sum of one factor over the steps, times `moved`.
static void make_up_for(Graph *graph, Node *node, const Expr *factor, const Expr *moved) {
    ExprPool *pool = graph->pool;
    if (!expr_is(moved, 0)) {
        const Expr *sums = add_flat_sum(
            graph, factor, counters_used(graph, node, factor->indices, 0),
            counters_used(graph, node, 0, UINT32_MAX), expr_integer(pool, moved->type, 1));
        Fold *fold = &node->folds.items[0];
        fold->initial = expr_add(pool, fold->initial, expr_multiply(pool, sums, moved));
    }
}

// Whether the factors are matrices, or weights and a vector. A depthwise convolution's are neither.
static bool has_columns(ExprPool *pool, const Expr *const *factors) {
    bool own[2];
    for (int side = 0; side < 2; side++) {
        own[side] = factors[side]->indices & ~factors[1 - side]->indices;
        if (own[side] && expr_is_fixed(pool, factors[side])) {
            return true;
        }
    }
    return own[0] && own[1];
}

static bool sign_bytes(void *context, Node *node) {
    Graph *graph = context;
    ExprPool *pool = graph->pool;
    const Expr *factors[2];
    if (node->kind != NODE_COMPUTE || node->fixed || !fold_factors(node, factors) ||
        node_estimate(node) < LEAST_PRODUCTS || factors[0]->type != ELEMENT_I32 ||
        !byte_behind(factors[0]) || !byte_behind(factors[1]) || !has_columns(pool, factors) ||
        !expr_is(expr_remainder(pool, shape_count(pool, node->steps), expr_size(pool, WORD_BYTES)),
                 0)) {
        return true;
    }
    for (int side = 0; side < 2; side++) {
        const Expr *byte = byte_behind(factors[side]);
        bool flips = byte->type == ELEMENT_U8;
        const Expr *moved = expr_replace(pool, factors[side], expr_convert(pool, ELEMENT_I32, byte),
                                         expr_integer(pool, ELEMENT_I32, flips ? -INT8_MIN : 0));
        byte = flips ? expr_binary(pool, OP_XOR, byte, expr_integer(pool, byte->type, -INT8_MIN))
                     : byte;
        factors[side] = expr_convert(pool, ELEMENT_I32, expr_bitcast(pool, ELEMENT_I8, byte));
        make_up_for(graph, node, factors[1 - side], moved);
    }
    node->folds.items[0].item = expr_multiply(pool, factors[0], factors[1]);
    return true;
}

void pass_signed_bytes(Graph *graph, const Target *target) {
    (void)target;
    mark_fixed_nodes(graph);
    visit_nodes(graph, sign_bytes, graph);
}
