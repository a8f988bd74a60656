// The way from a layer's sums to its bytes takes longer than the products of a narrow layer do.
// This pass shortens it. Only the folding of scales can change a result, where that is a near tie.
#include "compiler/cpu/passes/byte_tables.h"
#include "compiler/cpu/passes/passes.h"
#include "compiler/passes/bytes.h"

typedef struct {
    ExprPool *pool;
    Rewriter rewriter;
} Requantizer;

// A byte that is `exact`, rounded to an integer, plus a zero point, and saturated.
typedef struct {
    const Expr *exact;
    const Expr *zero; // an integer, which may be the constant 0
} Rounding;

static bool as_rounding(ExprPool *pool, const Expr *byte, Rounding *rounding) {
    if (byte->op != OP_CONVERT || !element_is_byte(byte->type) ||
        byte->operands[0]->type != ELEMENT_F32) {
        return false;
    }
    const Expr *rounded = byte->operands[0];
    rounding->zero = expr_integer(pool, ELEMENT_I32, 0);
    if (rounded->op == OP_ADD && rounded->operands[1]->op == OP_CONVERT &&
        element_is_byte(rounded->operands[1]->operands[0]->type)) {
        rounding->zero = rounded->operands[1]->operands[0];
        rounded = rounded->operands[0];
    }
    rounding->exact = rounded->op == OP_ROUND_EVEN ? rounded->operands[0] : NULL;
    return rounding->exact;
}

// Whether it is integer sums or a byte, perhaps less a zero point, as a float.
static bool is_integer(ExprPool *pool, const Expr *x) {
    if (x->op == OP_SUBTRACT && expr_is_parameter(pool, x->operands[1])) {
        x = x->operands[0];
    }
    return x->op == OP_CONVERT &&
           (x->operands[0]->type == ELEMENT_I32 || element_is_byte(x->operands[0]->type));
}

// x / scale with no division but of weights, if x adds up weights and integers that weights scale.
// Otherwise NULL.
static const Expr *scaled_down(Requantizer *requantizer, const Expr *x, const Expr *scale) {
    ExprPool *pool = requantizer->pool;
    if (expr_is_parameter(pool, x)) {
        return expr_divide(pool, x, scale);
    }
    if (x->op == OP_ADD) {
        const Expr *first = scaled_down(requantizer, x->operands[0], scale);
        const Expr *second = first ? scaled_down(requantizer, x->operands[1], scale) : NULL;
        return second ? expr_add(pool, first, second) : NULL;
    }
    for (int side = 0; side < 2 && x->op == OP_MULTIPLY; side++) {
        if (is_integer(pool, x->operands[side]) && expr_is_parameter(pool, x->operands[1 - side])) {
            const Expr *integer = expr_rewrite(&requantizer->rewriter, x->operands[side]);
            return expr_multiply(pool, integer, expr_divide(pool, x->operands[1 - side], scale));
        }
    }
    return NULL;
}

// In an epilogue, one multiplier takes each term to the result's scale, as in QLinearConv.
static const Expr *fold_scales(void *context, const Expr *expr) {
    Requantizer *requantizer = context;
    ExprPool *pool = requantizer->pool;
    const Expr *quotient = expr->op == OP_ROUND_EVEN ? expr->operands[0] : NULL;
    if (!quotient || quotient->op != OP_DIVIDE || !(quotient->uses & USES_STATE) ||
        !expr_is_parameter(pool, quotient->operands[1])) {
        return NULL;
    }
    const Expr *folded = scaled_down(requantizer, quotient->operands[0], quotient->operands[1]);
    return folded ? expr_unary(pool, OP_ROUND_EVEN, folded) : NULL;
}

// Whether floats come into it only as weights and scales. Only a scale of 0 or one that is not
// finite could then make it a NaN.
static bool is_from_integers(ExprPool *pool, const Expr *expr) {
    ExprList parts = {0};
    expr_list_parts(pool, &expr, 1, &parts);
    FOR_EACH (each, parts) {
        const Expr *part = *each;
        bool varies = part->op == OP_STATE ||
                      (part->tensor && part->indices && !tensor_is_fixed(part->tensor));
        if ((varies || part->op >= OP_SQRT) && element_is_float(part->type)) {
            return false;
        }
    }
    return true;
}

// A NaN becomes `least`.
static const Expr *at_least(ExprPool *pool, const Expr *x, double least) {
    const Expr *limit = expr_float(pool, x->type, least);
    return expr_select(pool, expr_less(pool, limit, x), x, limit);
}

// The byte as an f32 or an i32, before it is cut off at the top of its range.
static const Expr *rounded_as(ExprPool *pool, ElementType type, Rounding rounding, int least) {
    const Expr *zero = expr_convert(pool, type, rounding.zero);
    if (type == ELEMENT_F32) {
        const Expr *x = expr_unary(pool, OP_ROUND_EVEN, rounding.exact);
        return at_least(pool, expr_is(zero, 0) ? x : expr_add(pool, x, zero), least);
    }
    // Added to this, a float is rounded to an integer, which is then its low bits.
    const Expr *magic = expr_float(pool, ELEMENT_F32, 0x1.8p23);
    const Expr *x = expr_add(pool, at_least(pool, rounding.exact, -0x1p22), magic);
    x = expr_add(pool, expr_bitcast(pool, type, x),
                 expr_subtract(pool, zero, expr_bitcast(pool, type, magic)));
    return expr_maximum(pool, x, expr_integer(pool, type, least));
}

// A byte that is dequantised at once stays a float. Another is clamped as an integer, which the
// instructions that narrow it do for nothing.
static const Expr *round_cheaply(void *context, const Expr *expr) {
    Requantizer *requantizer = context;
    ExprPool *pool = requantizer->pool;
    bool widens = expr->op == OP_CONVERT && expr->type == ELEMENT_F32;
    const Expr *byte = widens ? expr->operands[0] : expr;
    bool is_signed = element_is_signed(byte->type);
    Rounding rounding;
    // A NaN must become 0, which is the least of unsigned bytes only.
    if (!as_rounding(pool, byte, &rounding) ||
        (is_signed && !is_from_integers(pool, rounding.exact))) {
        return NULL;
    }
    rounding.exact = expr_rewrite(&requantizer->rewriter, rounding.exact);
    int least = is_signed ? INT8_MIN : 0;
    const Expr *x = rounded_as(pool, widens ? ELEMENT_F32 : ELEMENT_I32, rounding, least);
    x = expr_minimum(pool, x, expr_integer(pool, x->type, least + UINT8_MAX));
    return expr_convert(pool, expr->type, x);
}

static void rewrite_values(ExprPool *pool, Node *node, ExprRule *rule) {
    Requantizer requantizer = {pool};
    requantizer.rewriter = expr_rewriter(pool, rule, &requantizer);
    FOR_EACH (value, node->values) {
        *value = expr_rewrite(&requantizer.rewriter, *value);
    }
}

static bool requantize(void *context, Node *node) {
    Graph *graph = context;
    if (node->kind == NODE_COMPUTE && !node->fixed && node_has_bytes(graph, node)) {
        rewrite_values(graph->pool, node, fold_scales);
        tabulate_byte_functions(graph, node);
        rewrite_values(graph->pool, node, round_cheaply);
    }
    return true;
}

void pass_requantize(Graph *graph, const Target *target) {
    (void)target;
    visit_nodes(graph, requantize, graph);
}
