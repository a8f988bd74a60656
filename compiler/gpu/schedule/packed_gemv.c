#include "compiler/gpu/schedule/packed_gemv.h"

#include "compiler/gpu/schedule/axis.h"
#include "compiler/gpu/schedule/words.h"

const Expr *packed_gemv_address(ExprPool *pool, const Node *stage) {
    FOR_EACH (fold, stage->folds) {
        const Expr *word = fold->item ? gpu_packed_word(pool, fold->item) : NULL;
        if (word) {
            return gpu_largest_address(pool, stage, &word, 1);
        }
    }
    return NULL;
}

typedef struct {
    Lowering *lowering;
    ExprPool *pool;
    const Expr *lane; // along the steps
    int steps;
} Run;

static const Expr *at_step(const Run *run, const Expr *expr, int step) {
    return expr_replace(run->pool, expr, run->lane, expr_size(run->pool, step));
}

// The expression over the bytes of word number `word` of the run.
static const Expr *in_word(const Run *run, const Expr *expr, const Expr *word) {
    ExprPool *pool = run->pool;
    const Expr *step =
        expr_add(pool, expr_times(pool, word, WORD_BYTES), gpu_place(pool, WORD_BYTES));
    return expr_replace(pool, expr, run->lane, step);
}

static bool is_same_for_columns(const Run *run, const Expr *expr) {
    return !(at_step(run, expr, 0)->uses & USES_LANE);
}

// Where it can be, it is loaded for all the steps at once.
static const Expr *element_at(const Run *run, const Expr *expr, int step) {
    if (!is_same_for_columns(run, expr)) {
        return at_step(run, expr, step);
    }
    Value all = lower_expr(run->lowering, expr);
    return lower_wrap(run->lowering, expr->type, gpu_lane(run->lowering->kernel, all, step));
}

static const Expr *times(ExprPool *pool, const Expr *a, const Expr *factor) {
    return factor ? expr_multiply(pool, a, factor) : a;
}

// The sum of the products of two factors' bytes, as an i32. `vector` is the same for all columns.
static const Expr *sum_bytes(const Run *run, const Expr *vector, const Expr *weights) {
    ExprPool *pool = run->pool;
    Kernel *kernel = run->lowering->kernel;
    const Expr *place = gpu_place(pool, WORD_BYTES);
    const Expr *words = expr_counter(pool, OP_LANE, 0, expr_size(pool, run->steps / WORD_BYTES));
    Value left = lower_expr(run->lowering, gpu_word(pool, in_word(run, vector, words), place));
    Value sum = loop_integer(kernel, ELEMENT_I32, 0);
    for (int i = 0; i < run->steps / WORD_BYTES; i++) {
        const Expr *word = gpu_word(pool, in_word(run, weights, expr_size(pool, i)), place);
        Value right = lower_expr(run->lowering, word);
        sum = gpu_dot(kernel, gpu_lane(kernel, left, i), right, sum);
    }
    return lower_wrap(run->lowering, ELEMENT_I32, sum);
}

// NULL unless both factors are bytes, which share their scales throughout the run.
static const Expr *sum_in_integers(const Run *run, const Expr *vector, const Expr *weights) {
    ExprPool *pool = run->pool;
    QuantizedElement left;
    QuantizedElement right;
    if (!gpu_as_bytes(vector, &left) || !gpu_as_bytes(weights, &right) || left.zero ||
        left.minimum || !is_same_for_columns(run, vector) ||
        !gpu_shares_scale(pool, &left, run->lane) || !gpu_shares_scale(pool, &right, run->lane)) {
        return NULL;
    }
    const Expr *sum = expr_convert(pool, vector->type, sum_bytes(run, left.code, right.code));
    const Expr *total = NULL;
    if (right.zero || right.minimum) {
        total = sum_bytes(run, left.code, expr_integer(pool, ELEMENT_I8, 1));
        total = expr_convert(pool, ELEMENT_F32, total);
    }
    sum = right.zero ? expr_subtract(pool, sum, expr_multiply(pool, total, right.zero)) : sum;
    sum = times(pool, sum, right.scale);
    sum = right.minimum ? expr_subtract(pool, sum, expr_multiply(pool, total, right.minimum)) : sum;
    return times(pool, sum, left.scale);
}

// A scale that the run shares multiplies the sum.
static const Expr *sum_in_floats(const Run *run, const Expr *vector, const Expr *weights) {
    ExprPool *pool = run->pool;
    QuantizedElement element;
    const Expr *scale = NULL;
    if (gpu_as_bytes(weights, &element) && element.scale && !element.minimum &&
        !gpu_varies(pool, element.scale, run->lane)) {
        scale = element.scale;
        element.scale = NULL;
        weights = expr_dequantize(pool, weights->type, &element);
    }
    const Expr *sum = NULL;
    for (int step = 0; step < run->steps; step++) {
        const Expr *weight = in_word(run, weights, expr_size(pool, step / WORD_BYTES));
        weight = gpu_packed_float(pool, weight, gpu_place(pool, WORD_BYTES), step % WORD_BYTES);
        const Expr *product = expr_multiply(pool, element_at(run, vector, step), weight);
        sum = sum ? expr_add(pool, sum, product) : product;
    }
    return times(pool, sum, scale);
}

Value packed_gemv_item(Lowering *lowering, Op op, const Expr *item, const Expr *lane) {
    ExprPool *pool = lowering->pool;
    Run run = {lowering, pool, lane, (int)lane->max + 1};
    const Expr *all = NULL;
    if (op == OP_ADD && item->op == OP_MULTIPLY && !is_same_for_columns(&run, item)) {
        int side = is_same_for_columns(&run, item->operands[0]);
        all = sum_in_integers(&run, item->operands[1 - side], item->operands[side]);
        all = all ? all : sum_in_floats(&run, item->operands[1 - side], item->operands[side]);
        return lower_expr(lowering, all);
    }
    for (int step = 0; step < run.steps; step++) {
        const Expr *each = element_at(&run, item, step);
        all = all ? expr_binary(pool, op, all, each) : each;
    }
    return lower_expr(lowering, all);
}
