#include "compiler/cpu/passes/byte_windows.h"

#include "compiler/graph/fold.h"
#include "compiler/passes/bytes.h"

// An f32 holds the sum of so many products of bytes, and as many again for a zero point.
enum { MOST_STEPS = (1 << 23) / (UINT8_MAX * UINT8_MAX) };

static bool widens_byte(const Expr *expr) {
    return expr->op == OP_CONVERT && expr->type == ELEMENT_I32 &&
           element_is_byte(expr->operands[0]->type);
}

// Whether the sums start from 0, or from what makes up for a zero point.
static bool starts_small(const Expr *initial) {
    return expr_is(initial, 0) || (initial->op == OP_SUBTRACT && expr_is(initial->operands[0], 0) &&
                                   initial->operands[1]->op == OP_MULTIPLY &&
                                   widens_byte(initial->operands[1]->operands[0]));
}

void take_byte_window_in_floats(Graph *graph, Node *node) {
    ExprPool *pool = graph->pool;
    const Expr *factors[2];
    if (node->tile.rows || !fold_factors(node, factors) || !widens_byte(factors[0]) ||
        !widens_byte(factors[1]) || node->steps.rank == 0 ||
        shape_count(pool, node->steps)->max > MOST_STEPS) {
        return;
    }
    int side = expr_is_fixed(pool, factors[1]);
    const Expr *weights = factors[side];
    ExprList counters = counters_used(graph, node, 0, weights->steps);
    ExprList channels = counters_used(graph, node, weights->indices, 0);
    if (!expr_is_fixed(pool, weights) || (weights->uses & USES_SYMBOL) ||
        (weights->indices & ~factors[1 - side]->indices) ||
        counters_estimate(graph, channels) >= shape_estimate(node->domain)) {
        return;
    }
    FOR_EACH (channel, channels) {
        PUSH(graph->arena, &counters, *channel);
    }
    weights = add_flat_copy(graph, expr_convert(pool, ELEMENT_F32, weights->operands[0]), counters);

    Fold *fold = &node->folds.items[0];
    const Expr *integers = expr_leaf(pool, OP_STATE, ELEMENT_I32, 0);
    const Expr *floats = expr_leaf(pool, OP_STATE, ELEMENT_F32, 0);
    bool stays_float = starts_small(fold->initial) &&
                       sums_only_in(pool, node, expr_convert(pool, ELEMENT_F32, integers));
    const Expr *from = stays_float ? expr_convert(pool, ELEMENT_F32, integers) : integers;
    const Expr *to = stays_float
                         ? floats
                         : expr_add(pool, expr_convert(pool, ELEMENT_I32, floats), fold->initial);
    FOR_EACH (value, node->values) {
        *value = expr_replace(pool, *value, from, to);
    }
    const Expr *image = expr_convert(pool, ELEMENT_F32, factors[1 - side]->operands[0]);
    fold->initial = stays_float ? expr_convert(pool, ELEMENT_F32, fold->initial)
                                : expr_float(pool, ELEMENT_F32, 0);
    fold->item = expr_multiply(pool, image, weights);
    fold->next = expr_add(pool, floats, expr_leaf(pool, OP_ITEM, ELEMENT_F32, 0));
}
