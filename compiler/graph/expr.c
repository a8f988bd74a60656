#include "compiler/graph/expr.h"

#include "base/integer.h"
#include "compiler/graph/graph.h"
#include "compiler/graph/intern.h"

// What a dynamic size that has no typical value is taken to be.
enum { TYPICAL_SIZE = 64 };

const Expr *expr_constant(ExprPool *pool, ElementType type, Scalar bits) {
    Expr model = {.op = OP_CONSTANT, .type = type, .value = (int64_t)scalar_wrap(type, bits)};
    return intern(pool, model, NULL);
}

const Expr *expr_integer(ExprPool *pool, ElementType type, int64_t value) {
    if (element_is_float(type)) {
        return expr_float(pool, type, (double)value);
    }
    return expr_constant(pool, type, type == ELEMENT_I1 ? value != 0 : (Scalar)value);
}

const Expr *expr_float(ExprPool *pool, ElementType type, double value) {
    if (element_is_float(type)) {
        return expr_constant(pool, type, element_from_double(type, value));
    }
    return expr_convert(pool, type, expr_float(pool, ELEMENT_F64, value));
}

const Expr *expr_size(ExprPool *pool, int64_t value) {
    return intern(pool, (Expr){.op = OP_CONSTANT, .type = ELEMENT_INDEX, .value = value}, NULL);
}

const Expr *expr_boolean(ExprPool *pool, bool value) {
    return expr_constant(pool, ELEMENT_I1, value);
}

const Expr *expr_symbol(ExprPool *pool, int number, int64_t min, int64_t max) {
    return expr_typical_symbol(pool, number, min, max, 0);
}

const Expr *expr_typical_symbol(ExprPool *pool, int number, int64_t min, int64_t max,
                                int64_t typical) {
    Expr model = {.op = OP_SYMBOL,
                  .type = ELEMENT_INDEX,
                  .value = number,
                  .min = min,
                  .max = max,
                  .typical = typical};
    return intern(pool, model, NULL);
}

const Expr *expr_counter(ExprPool *pool, Op op, int number, const Expr *extent) {
    if (expr_is(extent, 1)) {
        return expr_size(pool, 0);
    }
    Expr model = {.op = op, .type = ELEMENT_INDEX, .count = 1, .value = number};
    return intern(pool, model, &extent);
}

const Expr *expr_leaf(ExprPool *pool, Op op, ElementType type, int number) {
    return intern(pool, (Expr){.op = op, .type = type, .value = number}, NULL);
}

const Expr *expr_read(ExprPool *pool, Tensor *tensor, const Expr *const *position) {
    Expr model = {
        .op = OP_READ, .type = tensor->type, .count = tensor->shape.rank, .tensor = tensor};
    return intern(pool, model, position);
}

const Expr *expr_load(ExprPool *pool, Tensor *tensor, const Expr *address, const Expr *guard) {
    return expr_load_as(pool, tensor->type, tensor, address, guard);
}

const Expr *expr_load_as(ExprPool *pool, ElementType type, Tensor *tensor, const Expr *address,
                         const Expr *guard) {
    if (expr_is(guard, 0)) {
        return expr_constant(pool, type, 0);
    }
    Expr model = {.op = OP_LOAD, .type = type, .count = 2, .tensor = tensor};
    return intern(pool, model, (const Expr *[]){address, guard});
}

const Expr *expr_unary(ExprPool *pool, Op op, const Expr *a) {
    return expr_apply(pool, op, a->type, &a);
}

const Expr *expr_binary(ExprPool *pool, Op op, const Expr *a, const Expr *b) {
    return expr_apply(pool, op, op_is_comparison(op) ? ELEMENT_I1 : a->type,
                      (const Expr *[]){a, b});
}

const Expr *expr_select(ExprPool *pool, const Expr *condition, const Expr *a, const Expr *b) {
    return expr_apply(pool, OP_SELECT, a->type, (const Expr *[]){condition, a, b});
}

const Expr *expr_convert(ExprPool *pool, ElementType type, const Expr *a) {
    return expr_apply(pool, OP_CONVERT, type, &a);
}

const Expr *expr_bitcast(ExprPool *pool, ElementType type, const Expr *a) {
    return expr_apply(pool, OP_BITCAST, type, &a);
}

const Expr *expr_add(ExprPool *pool, const Expr *a, const Expr *b) {
    return expr_binary(pool, OP_ADD, a, b);
}

const Expr *expr_subtract(ExprPool *pool, const Expr *a, const Expr *b) {
    return expr_binary(pool, OP_SUBTRACT, a, b);
}

const Expr *expr_multiply(ExprPool *pool, const Expr *a, const Expr *b) {
    return expr_binary(pool, OP_MULTIPLY, a, b);
}

const Expr *expr_divide(ExprPool *pool, const Expr *a, const Expr *b) {
    return expr_binary(pool, OP_DIVIDE, a, b);
}

const Expr *expr_remainder(ExprPool *pool, const Expr *a, const Expr *b) {
    return expr_binary(pool, OP_REMAINDER, a, b);
}

const Expr *expr_minimum(ExprPool *pool, const Expr *a, const Expr *b) {
    return expr_binary(pool, OP_MINIMUM, a, b);
}

const Expr *expr_maximum(ExprPool *pool, const Expr *a, const Expr *b) {
    return expr_binary(pool, OP_MAXIMUM, a, b);
}

const Expr *expr_less(ExprPool *pool, const Expr *a, const Expr *b) {
    return expr_binary(pool, OP_LESS, a, b);
}

const Expr *expr_and(ExprPool *pool, const Expr *a, const Expr *b) {
    return expr_binary(pool, OP_AND, a, b);
}

const Expr *expr_plus(ExprPool *pool, const Expr *a, int64_t b) {
    return expr_add(pool, a, expr_size(pool, b));
}

const Expr *expr_times(ExprPool *pool, const Expr *a, int64_t b) {
    return expr_multiply(pool, a, expr_size(pool, b));
}

const Expr *expr_ceil_divide(ExprPool *pool, const Expr *a, int64_t b) {
    const Expr *raised = expr_plus(pool, a, b - 1);
    return expr_divide(pool, raised, expr_size(pool, b));
}

const Expr *expr_within(ExprPool *pool, const Expr *position, const Expr *extent) {
    const Expr *above = expr_less(pool, expr_size(pool, -1), position);
    return expr_and(pool, above, expr_less(pool, position, extent));
}

bool expr_is_constant(const Expr *expr) {
    return expr->op == OP_CONSTANT;
}

bool expr_is(const Expr *expr, int64_t bits) {
    return expr->op == OP_CONSTANT && expr->value == bits;
}

bool expr_is_size(const Expr *expr) {
    return !(expr->uses & ~(uint32_t)USES_SYMBOL) && !expr->indices && !expr->steps;
}

// Gives up below `depth` levels, since parts may be shared many times over.
enum { LONG_STRIDE = 64, TYPICAL_FRAMES = 32 };

// Whether it adds up to a symbol that has no typical value, and not to a multiple of one.
static bool is_unknown(const Expr *size, int depth) {
    if (size->op == OP_ADD && depth > 0) {
        return is_unknown(size->operands[0], depth - 1) || is_unknown(size->operands[1], depth - 1);
    }
    return size->op == OP_SYMBOL && !size->typical;
}

static int64_t estimate(const Expr *size, int depth) {
    int64_t guess = size->typical ? size->typical : TYPICAL_SIZE;
    if (size->op == OP_CONSTANT) {
        return size->value;
    }
    if (size->count == 2 && size->op >= OP_ADD && depth > 0) {
        Scalar operands[] = {(Scalar)estimate(size->operands[0], depth - 1),
                             (Scalar)estimate(size->operands[1], depth - 1)};
        guess = (int64_t)scalar_apply(size->op, ELEMENT_INDEX, ELEMENT_INDEX, operands);
        // What a long stride divides, such as samples into frames, is itself long.
        if (size->op == OP_DIVIDE && size->operands[1]->min > LONG_STRIDE &&
            expr_is_constant(size->operands[1]) && is_unknown(size->operands[0], depth)) {
            guess = larger(guess, TYPICAL_FRAMES);
        }
    }
    return larger(smaller(guess, size->max), size->min);
}

int64_t expr_estimate(const Expr *size) {
    int64_t guess = estimate(size, 12);
    return size->op == OP_CONSTANT ? guess : smaller(larger(guess, 1), INDEX_LIMIT);
}

bool expr_estimate_is_close(ExprPool *pool, const Expr *size) {
    ExprList parts = {0};
    expr_list_parts(pool, &size, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_SYMBOL && !(*part)->typical) {
            return false;
        }
    }
    return true;
}
