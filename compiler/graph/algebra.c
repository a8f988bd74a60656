// expr_apply: the identities that simplify an expression as it is built. None changes a result.
#include <math.h>
#include <stdlib.h>

#include "compiler/graph/intern.h"
#include "compiler/graph/polynomial.h"

static const Expr *index_arithmetic(ExprPool *pool, Op op, const Expr *a, const Expr *b) {
    if (op == OP_ADD) {
        return polynomial_add(pool, a, b);
    }
    if (op == OP_SUBTRACT) {
        return polynomial_add(pool, a, expr_times(pool, b, -1));
    }
    if (op == OP_MULTIPLY) {
        return polynomial_multiply(pool, a, b);
    }
    if (op == OP_DIVIDE || op == OP_REMAINDER) {
        return polynomial_divide(pool, op, a, b);
    }
    if (op != OP_MINIMUM && op != OP_MAXIMUM) {
        return NULL;
    }
    if (polynomial_at_most(pool, a, b)) {
        return op == OP_MINIMUM ? a : b;
    }
    if (polynomial_at_most(pool, b, a)) {
        return op == OP_MINIMUM ? b : a;
    }
    return NULL;
}

// x / c < k is x < c * k, and k < x / c is c * k + c - 1 < x. NULL if a < b is neither.
static const Expr *compare_undivided(ExprPool *pool, const Expr *a, const Expr *b) {
    Polynomial difference = polynomial_of(expr_subtract(pool, a, b));
    const Term *term = &difference.terms[0];
    if (difference.overflowed || difference.count != 1 || llabs(term->coefficient) != 1 ||
        term->product->op != OP_DIVIDE || expr_is_size(term->product) ||
        !expr_is_constant(term->product->operands[1])) {
        return NULL;
    }
    const Expr *dividend = term->product->operands[0];
    int64_t divisor = term->product->operands[1]->value;
    return term->coefficient > 0
               ? expr_less(pool, dividend, expr_size(pool, -difference.constant * divisor))
               : expr_less(pool, expr_size(pool, ((difference.constant + 1) * divisor) - 1),
                           dividend);
}

static const Expr *index_comparison(ExprPool *pool, Op op, const Expr *a, const Expr *b) {
    if (op == OP_LESS_EQUAL) {
        return expr_less(pool, a, expr_plus(pool, b, 1));
    }
    bool below = polynomial_at_most(pool, expr_plus(pool, a, 1), b);
    if (op == OP_LESS) {
        return below || polynomial_at_most(pool, b, a) ? expr_boolean(pool, below)
                                                       : compare_undivided(pool, a, b);
    }
    if (a == b || below || polynomial_at_most(pool, expr_plus(pool, b, 1), a)) {
        return expr_boolean(pool, (a == b) == (op == OP_EQUAL));
    }
    return NULL;
}

static bool is_integer(ElementType type) {
    ElementKind kind = element_info(type)->kind;
    return (kind == KIND_SIGNED || kind == KIND_UNSIGNED) && type != ELEMENT_INDEX;
}

static bool fits(const Expr *index, ElementType type) {
    int bits = element_info(type)->bits - element_is_signed(type);
    int64_t limit = bits < 48 ? (int64_t)1 << bits : INDEX_LIMIT + 1;
    return index->max < limit && index->min >= (element_is_signed(type) ? -limit : 0);
}

// The index that an integer equals, or NULL.
static const Expr *as_index(ExprPool *pool, const Expr *integer) {
    const Expr *index = NULL;
    if (integer->op == OP_CONSTANT) {
        index = expr_size(pool, integer->value);
    } else if (integer->op == OP_CONVERT && integer->operands[0]->type == ELEMENT_INDEX) {
        index = integer->operands[0];
    }
    return index && fits(index, integer->type) ? index : NULL;
}

// Integer arithmetic on positions and sizes is done as index, where ranges are known.
static const Expr *lift_to_index(ExprPool *pool, Op op, const Expr *a, const Expr *b) {
    if (op > OP_MINIMUM && !op_is_comparison(op)) {
        return NULL;
    }
    const Expr *left = as_index(pool, a);
    const Expr *right = left ? as_index(pool, b) : NULL;
    if (!right || ((op == OP_DIVIDE || op == OP_REMAINDER) && (left->min < 0 || right->min < 1))) {
        return NULL;
    }
    const Expr *result = expr_binary(pool, op, left, right);
    if (op_is_comparison(op)) {
        return result;
    }
    // A GPU's index has 32 bits.
    bool safe = fits(result, a->type) && (fits(result, ELEMENT_I32) || expr_is_size(result));
    return safe ? expr_convert(pool, a->type, result) : NULL;
}

static const Expr *boolean_identity(Op op, const Expr *a, const Expr *b) {
    if (op != OP_AND && op != OP_OR) {
        return NULL;
    }
    if (b->op == OP_CONSTANT) {
        return (b->value != 0) == (op == OP_AND) ? a : b;
    }
    if (a == b || (a->op == op && (a->operands[0] == b || a->operands[1] == b))) {
        return a;
    }
    return NULL;
}

static const Expr *integer_identity(ExprPool *pool, Op op, const Expr *a, const Expr *b) {
    bool zero_is_neutral = op == OP_ADD || op == OP_SUBTRACT || op == OP_OR || op == OP_XOR;
    if ((zero_is_neutral && expr_is(b, 0)) ||
        ((op == OP_MULTIPLY || op == OP_DIVIDE) && expr_is(b, 1))) {
        return a;
    }
    if ((op == OP_MULTIPLY || op == OP_AND) && expr_is(b, 0)) {
        return b;
    }
    return lift_to_index(pool, op, a, b);
}

static const Expr *float_identity(Op op, const Expr *a, const Expr *b) {
    if (b->op != OP_CONSTANT) {
        return NULL;
    }
    double value = element_to_double(b->type, (uint64_t)b->value);
    bool neutral =
        ((op == OP_MULTIPLY || op == OP_DIVIDE) && value == 1) ||
        (op == OP_ADD && value == 0 && signbit(value)) || (op == OP_SUBTRACT && b->value == 0) ||
        (op == OP_MAXIMUM && value == -INFINITY) || (op == OP_MINIMUM && value == INFINITY);
    return neutral ? a : NULL;
}

static bool commutes(Op op) {
    return op == OP_ADD || op == OP_MULTIPLY || op == OP_MAXIMUM || op == OP_MINIMUM ||
           op == OP_AND || op == OP_OR || op == OP_XOR;
}

static const Expr *simplify_binary(ExprPool *pool, Op op, const Expr *a, const Expr *b) {
    if (commutes(op) && a->op == OP_CONSTANT && b->op != OP_CONSTANT) {
        return expr_binary(pool, op, b, a);
    }
    if (a->type == ELEMENT_INDEX) {
        return op_is_comparison(op) ? index_comparison(pool, op, a, b)
                                    : index_arithmetic(pool, op, a, b);
    }
    if (a->type == ELEMENT_I1) {
        return boolean_identity(op, a, b);
    }
    return is_integer(a->type) ? integer_identity(pool, op, a, b) : float_identity(op, a, b);
}

// A GPU's index has 32 bits, and its constants leave room for a sum of two.
static bool suits_every_device(const Expr *index) {
    return fits(index, ELEMENT_I32) && (!expr_is_constant(index) || llabs(index->value) <= 1 << 30);
}

static const Expr *simplify_select(ExprPool *pool, const Expr *condition, const Expr *a,
                                   const Expr *b) {
    if (condition->op == OP_CONSTANT || a == b) {
        return expr_is(condition, 0) ? b : a;
    }
    if (a->type == ELEMENT_I1 && expr_is(b, 0)) {
        return expr_and(pool, condition, a);
    }
    if (a->op == OP_LOAD && a->operands[1] == condition && expr_is(b, 0)) {
        return a;
    }
    if (is_integer(a->type) && !(condition->uses & ~(uint32_t)USES_SYMBOL)) {
        const Expr *left = as_index(pool, a);
        const Expr *right = left ? as_index(pool, b) : NULL;
        if (right && suits_every_device(left) && suits_every_device(right)) {
            return expr_convert(pool, a->type, expr_select(pool, condition, left, right));
        }
    }
    return NULL;
}

static const Expr *simplify_conversion(ExprPool *pool, ElementType type, const Expr *a) {
    if (a->type == type) {
        return a;
    }
    const Expr *index = is_integer(a->type) ? as_index(pool, a) : NULL;
    if (index) {
        return expr_convert(pool, type, index);
    }
    // Widening a float and narrowing it again loses nothing.
    if (a->op == OP_CONVERT && a->operands[0]->type == type && element_is_float(type) &&
        element_is_float(a->type) && element_info(a->type)->bits > element_info(type)->bits) {
        return a->operands[0];
    }
    return NULL;
}

static const Expr *simplify_unary(ExprPool *pool, Op op, ElementType type, const Expr *a) {
    if (op == OP_CONVERT) {
        return simplify_conversion(pool, type, a);
    }
    if (op == OP_BITCAST && a->type == type) {
        return a;
    }
    if (op == OP_NEGATE && type == ELEMENT_INDEX) {
        return expr_times(pool, a, -1);
    }
    if ((op == OP_NOT || op == OP_NEGATE) && a->op == op) {
        return a->operands[0];
    }
    return NULL;
}

static const Expr *fold_constants(ExprPool *pool, Op op, ElementType type,
                                  const Expr *const *operands) {
    Scalar values[3] = {0};
    for (int i = 0; i < op_info(op)->arity; i++) {
        if (operands[i]->op != OP_CONSTANT) {
            return NULL;
        }
        values[i] = (Scalar)operands[i]->value;
    }
    // A size that overflows stays as it is, for the plan to refuse.
    bool may_overflow = type == ELEMENT_INDEX && op <= OP_MULTIPLY;
    if (!op_is_exact(op) || may_overflow) {
        return NULL;
    }
    return expr_constant(pool, type, scalar_apply(op, type, operands[0]->type, values));
}

const Expr *expr_apply(ExprPool *pool, Op op, ElementType type, const Expr *const *operands) {
    int count = op_info(op)->arity;
    const Expr *simpler = fold_constants(pool, op, type, operands);
    if (!simpler && count == 1) {
        simpler = simplify_unary(pool, op, type, operands[0]);
    } else if (!simpler && count == 2) {
        simpler = simplify_binary(pool, op, operands[0], operands[1]);
    } else if (!simpler && op == OP_SELECT) {
        simpler = simplify_select(pool, operands[0], operands[1], operands[2]);
    }
    return simpler ? simpler
                   : intern(pool, (Expr){.op = op, .type = type, .count = count}, operands);
}
