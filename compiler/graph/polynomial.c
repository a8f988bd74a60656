#include "compiler/graph/polynomial.h"

#include <stdlib.h>

#include "base/integer.h"
#include "compiler/graph/intern.h"

enum { MAX_FACTORS = 24 };

typedef struct {
    const Expr *items[MAX_FACTORS];
    int count;
    bool overflowed;
} Factors;

// A NULL product is 1.
static void add_term(Polynomial *sum, int64_t coefficient, const Expr *product) {
    if (!product) {
        sum->overflowed |= __builtin_add_overflow(sum->constant, coefficient, &sum->constant);
        return;
    }
    for (int i = 0; i < sum->count; i++) {
        Term *term = &sum->terms[i];
        if (term->product == product) {
            sum->overflowed |=
                __builtin_add_overflow(term->coefficient, coefficient, &term->coefficient);
            if (term->coefficient == 0) {
                *term = sum->terms[--sum->count];
            }
            return;
        }
    }
    if (sum->count == MAX_TERMS) {
        sum->overflowed = true;
    } else if (coefficient != 0) {
        sum->terms[sum->count++] = (Term){coefficient, product};
    }
}

static int64_t times(Polynomial *sum, int64_t a, int64_t b) {
    int64_t product = 0;
    sum->overflowed |= __builtin_mul_overflow(a, b, &product);
    return product;
}

static void add_scaled(Polynomial *sum, const Expr *expr, int64_t scale) {
    if (sum->overflowed) {
        return;
    }
    if (expr->op == OP_CONSTANT) {
        add_term(sum, times(sum, scale, expr->value), NULL);
    } else if (expr->op == OP_ADD) {
        add_scaled(sum, expr->operands[0], scale);
        add_scaled(sum, expr->operands[1], scale);
    } else if (expr->op == OP_MULTIPLY && expr->operands[1]->op == OP_CONSTANT) {
        add_scaled(sum, expr->operands[0], times(sum, scale, expr->operands[1]->value));
    } else {
        add_term(sum, scale, expr);
    }
}

Polynomial polynomial_of(const Expr *expr) {
    Polynomial sum;
    sum.count = 0;
    sum.constant = 0;
    sum.overflowed = false;
    add_scaled(&sum, expr, 1);
    return sum;
}

int64_t polynomial_constant(const Expr *expr) {
    const Expr *last = expr->op == OP_ADD ? expr->operands[1] : expr;
    return last->op == OP_CONSTANT ? last->value : 0;
}

// Keeps the factors in order of their hashes.
static void add_factors(Factors *factors, const Expr *product) {
    if (!product || factors->overflowed) {
        return;
    }
    if (product->op == OP_MULTIPLY) {
        add_factors(factors, product->operands[0]);
        add_factors(factors, product->operands[1]);
    } else if (factors->count == MAX_FACTORS) {
        factors->overflowed = true;
    } else {
        int place = factors->count++;
        for (; place > 0 && factors->items[place - 1]->hash > product->hash; place--) {
            factors->items[place] = factors->items[place - 1];
        }
        factors->items[place] = product;
    }
}

static Factors factors_of(const Expr *product) {
    Factors factors = {0};
    add_factors(&factors, product);
    return factors;
}

// Skips the factors that are NULL.
static const Expr *product_of(ExprPool *pool, const Factors *factors) {
    const Expr *product = NULL;
    for (int i = 0; i < factors->count; i++) {
        const Expr *factor = factors->items[i];
        if (factor) {
            product =
                product ? intern_binary(pool, OP_MULTIPLY, ELEMENT_INDEX, product, factor) : factor;
        }
    }
    return product;
}

static bool divide_product(ExprPool *pool, const Expr *product, const Expr *divisor,
                           const Expr **quotient) {
    Factors factors = factors_of(product);
    Factors wanted = factors_of(divisor);
    for (int i = 0; i < wanted.count; i++) {
        int place = 0;
        while (place < factors.count && factors.items[place] != wanted.items[i]) {
            place++;
        }
        if (place == factors.count) {
            return false;
        }
        factors.items[place] = NULL;
    }
    *quotient = product_of(pool, &factors);
    return !factors.overflowed && !wanted.overflowed;
}

static void add_product(ExprPool *pool, Polynomial *sum, Term a, const Polynomial *b) {
    sum->overflowed |= b->overflowed;
    for (int i = 0; i < b->count; i++) {
        Factors factors = factors_of(a.product);
        add_factors(&factors, b->terms[i].product);
        sum->overflowed |= factors.overflowed;
        add_term(sum, times(sum, a.coefficient, b->terms[i].coefficient),
                 product_of(pool, &factors));
    }
    add_term(sum, times(sum, a.coefficient, b->constant), a.product);
}

static const Expr *expr_of_term(ExprPool *pool, Term term) {
    if (term.coefficient == 1 && term.product) {
        return term.product;
    }
    const Expr *coefficient = expr_size(pool, term.coefficient);
    return term.product ? intern_binary(pool, OP_MULTIPLY, ELEMENT_INDEX, term.product, coefficient)
                        : coefficient;
}

// Replaces `term * (low + high * divisor)` by `term * whole`, if the sum holds all of the former.
static bool join(ExprPool *pool, Polynomial *sum, Term term, const Expr *low, const Expr *high,
                 const Expr *whole) {
    Polynomial parts = polynomial_of(polynomial_multiply(pool, high, low->operands[1]));
    add_term(&parts, 1, low);
    Polynomial joined = *sum;
    add_product(pool, &joined, (Term){-term.coefficient, term.product}, &parts);
    if (joined.count != sum->count - parts.count) {
        return false;
    }
    Polynomial replacement = polynomial_of(whole);
    add_product(pool, &joined, term, &replacement);
    if (!joined.overflowed) {
        *sum = joined;
    }
    return !joined.overflowed;
}

static bool is_division(const Expr *expr) {
    return expr->op == OP_DIVIDE || expr->op == OP_REMAINDER;
}

// x % d + x / d * d is x, and x % d + x / d % e * d is x % (d * e).
static bool join_remainder(ExprPool *pool, Polynomial *sum, Term term, const Expr *low) {
    const Expr *dividend = low->operands[0];
    const Expr *divisor = low->operands[1];
    const Expr *quotient = polynomial_divide(pool, OP_DIVIDE, dividend, divisor);
    if (!is_division(quotient)) {
        return false;
    }
    if (join(pool, sum, term, low, quotient, dividend)) {
        return true;
    }
    for (int i = 0; i < sum->count; i++) {
        Factors factors = factors_of(sum->terms[i].product);
        for (int j = 0; j < factors.count; j++) {
            const Expr *high = factors.items[j];
            if (high->op == OP_REMAINDER && high->operands[0] == quotient) {
                const Expr *both = polynomial_multiply(pool, divisor, high->operands[1]);
                const Expr *whole = polynomial_divide(pool, OP_REMAINDER, dividend, both);
                return join(pool, sum, term, low, high, whole);
            }
        }
    }
    return false;
}

static bool join_digits(ExprPool *pool, Polynomial *sum) {
    for (int i = 0; sum->count > 1 && i < sum->count; i++) {
        const Expr *product = sum->terms[i].product;
        if (product->op != OP_REMAINDER && product->op != OP_MULTIPLY) {
            continue;
        }
        Factors factors = factors_of(product);
        for (int j = 0; j < factors.count; j++) {
            Term rest = {sum->terms[i].coefficient, NULL};
            if (factors.items[j]->op == OP_REMAINDER &&
                divide_product(pool, product, factors.items[j], &rest.product) &&
                join_remainder(pool, sum, rest, factors.items[j])) {
                return true;
            }
        }
    }
    return false;
}

static int compare_terms(const void *a, const void *b) {
    uint64_t left = ((const Term *)a)->product->hash;
    uint64_t right = ((const Term *)b)->product->hash;
    return (left > right) - (left < right);
}

static const Expr *expr_of(ExprPool *pool, Polynomial *sum) {
    for (int round = 0; round < MAX_TERMS && join_digits(pool, sum); round++) {
    }
    qsort(sum->terms, (size_t)sum->count, sizeof(Term), compare_terms);
    const Expr *total = NULL;
    for (int i = 0; i < sum->count; i++) {
        const Expr *term = expr_of_term(pool, sum->terms[i]);
        total = total ? intern_binary(pool, OP_ADD, ELEMENT_INDEX, total, term) : term;
    }
    if (total && sum->constant == 0) {
        return total;
    }
    const Expr *constant = expr_size(pool, sum->constant);
    return total ? intern_binary(pool, OP_ADD, ELEMENT_INDEX, total, constant) : constant;
}

const Expr *polynomial_add(ExprPool *pool, const Expr *a, const Expr *b) {
    Polynomial sum = polynomial_of(a);
    add_scaled(&sum, b, 1);
    return sum.overflowed ? intern_binary(pool, OP_ADD, ELEMENT_INDEX, a, b) : expr_of(pool, &sum);
}

const Expr *polynomial_multiply(ExprPool *pool, const Expr *a, const Expr *b) {
    if (expr_is(a, 1) || expr_is(b, 1)) {
        return expr_is(a, 1) ? b : a;
    }
    Polynomial left = polynomial_of(a);
    Polynomial right = polynomial_of(b);
    Polynomial sum = {.overflowed = left.overflowed};
    for (int i = 0; i < left.count; i++) {
        add_product(pool, &sum, left.terms[i], &right);
    }
    add_product(pool, &sum, (Term){left.constant, NULL}, &right);
    return sum.overflowed ? intern_binary(pool, OP_MULTIPLY, ELEMENT_INDEX, a, b)
                          : expr_of(pool, &sum);
}

// The dividend is quotient * divisor + rest.
typedef struct {
    const Expr *quotient, *rest;
} Division;

static Division take_multiples(ExprPool *pool, const Expr *dividend, int64_t divisor) {
    Polynomial sum = polynomial_of(dividend);
    if (sum.overflowed) {
        return (Division){expr_size(pool, 0), dividend};
    }
    Polynomial high = {.constant = floor_divide(sum.constant, divisor)};
    Polynomial low = {.constant = floor_modulo(sum.constant, divisor)};
    for (int i = 0; i < sum.count; i++) {
        Term term = sum.terms[i];
        if (term.coefficient % divisor == 0) {
            add_term(&high, term.coefficient / divisor, term.product);
        } else {
            add_term(&low, term.coefficient, term.product);
        }
    }
    const Expr *quotient = expr_of(pool, &high);
    return (Division){quotient, expr_of(pool, &low)};
}

// Long division by the first term of a divisor that is not constant.
static Division take_symbolic_multiples(ExprPool *pool, const Expr *dividend, const Expr *divisor) {
    Polynomial sum = polynomial_of(dividend);
    Polynomial by = polynomial_of(divisor);
    Division none = {expr_size(pool, 0), dividend};
    if (sum.overflowed || by.overflowed || by.count == 0 || !expr_is_size(divisor) ||
        by.terms[0].coefficient < 1) {
        return none;
    }
    Polynomial high = {0};
    for (int i = 0; i < sum.count; i++) {
        const Expr *product = NULL;
        if (sum.terms[i].coefficient % by.terms[0].coefficient == 0 &&
            divide_product(pool, sum.terms[i].product, by.terms[0].product, &product)) {
            add_term(&high, sum.terms[i].coefficient / by.terms[0].coefficient, product);
        }
    }
    const Expr *quotient = expr_of(pool, &high);
    const Expr *rest = expr_subtract(pool, dividend, expr_multiply(pool, quotient, divisor));
    return polynomial_of(rest).count < sum.count ? (Division){quotient, rest} : none;
}

static int64_t common_divisor(int64_t a, int64_t b) {
    return b == 0 ? llabs(a) : common_divisor(b, a % b);
}

int64_t polynomial_divisor(const Expr *expr) {
    Polynomial sum = polynomial_of(expr);
    int64_t divisor = llabs(sum.constant);
    for (int i = 0; i < sum.count; i++) {
        divisor = common_divisor(divisor, sum.terms[i].coefficient);
    }
    return sum.overflowed ? 1 : larger(divisor, 1);
}

static const Expr *divide_high(ExprPool *pool, Op op, Division parts, const Expr *unit,
                               const Expr *divisor) {
    const Expr *high = expr_binary(pool, op, parts.quotient, expr_divide(pool, divisor, unit));
    return op == OP_DIVIDE ? high : expr_add(pool, expr_multiply(pool, high, unit), parts.rest);
}

// Where the dividend is unit * high + low, with low below a unit that divides the divisor, only
// `high` needs dividing. Returns NULL if there is no such unit.
static const Expr *divide_in_units(ExprPool *pool, Op op, const Expr *dividend, int64_t divisor) {
    Polynomial sum = polynomial_of(dividend);
    for (int i = 0; i < sum.count; i++) {
        int64_t unit = common_divisor(divisor, sum.terms[i].coefficient % divisor);
        if (unit == 1 || unit == divisor) {
            continue;
        }
        Division parts = take_multiples(pool, dividend, unit);
        if (parts.rest->min >= 0 && parts.rest->max < unit) {
            return divide_high(pool, op, parts, expr_size(pool, unit), expr_size(pool, divisor));
        }
    }
    return NULL;
}

// The same, with a factor of a symbolic divisor as the unit.
static const Expr *divide_in_symbolic_units(ExprPool *pool, Op op, const Expr *dividend,
                                            const Expr *divisor) {
    Polynomial by = polynomial_of(divisor);
    if (by.count != 1 || by.constant != 0 || by.terms[0].coefficient < 1 ||
        !expr_is_size(divisor)) {
        return NULL;
    }
    Division whole = take_multiples(pool, dividend, by.terms[0].coefficient);
    if (by.terms[0].coefficient > 1 && !expr_is_size(dividend) && whole.rest->min >= 0 &&
        whole.rest->max < by.terms[0].coefficient) {
        return divide_high(pool, op, whole, expr_size(pool, by.terms[0].coefficient), divisor);
    }
    Factors factors = factors_of(by.terms[0].product);
    for (int i = 0; i < factors.count; i++) {
        const Expr *unit = factors.items[i];
        Division parts = take_symbolic_multiples(pool, dividend, unit);
        if (unit != divisor && unit->min >= 0 && !expr_is(parts.quotient, 0) &&
            expr_is(expr_within(pool, parts.rest, unit), 1)) {
            return divide_high(pool, op, parts, unit, divisor);
        }
    }
    return NULL;
}

// Divides a quotient or a remainder again. Returns NULL where that gives nothing simpler.
static const Expr *divide_again(ExprPool *pool, Op op, const Expr *dividend, const Expr *divisor) {
    if (!is_division(dividend) || !expr_is_size(dividend->operands[1]) || !expr_is_size(divisor) ||
        divisor->min < 0 || dividend->operands[1]->min < 0) {
        return NULL;
    }
    const Expr *inner = dividend->operands[0];
    const Expr *first = dividend->operands[1];
    if (dividend->op == OP_DIVIDE) {
        return op == OP_DIVIDE ? expr_divide(pool, inner, expr_multiply(pool, first, divisor))
                               : NULL;
    }
    if (!expr_is(expr_remainder(pool, first, divisor), 0)) {
        return NULL;
    }
    const Expr *result = expr_binary(pool, op, inner, divisor);
    return op == OP_DIVIDE ? expr_remainder(pool, result, expr_divide(pool, first, divisor))
                           : result;
}

// The dividend holds no multiple of the divisor.
static const Expr *divide_rest(ExprPool *pool, Op op, const Expr *rest, const Expr *divisor) {
    const Expr *simpler = NULL;
    if (divisor->op == OP_CONSTANT) {
        int64_t quotient = floor_divide(rest->min, divisor->value);
        if (quotient == floor_divide(rest->max, divisor->value)) {
            return op == OP_DIVIDE ? expr_size(pool, quotient)
                                   : expr_plus(pool, rest, -quotient * divisor->value);
        }
        simpler = divide_in_units(pool, op, rest, divisor->value);
    } else if (expr_is(rest, 0) ||
               (rest->min >= 0 && polynomial_at_most(pool, expr_plus(pool, rest, 1), divisor))) {
        return op == OP_DIVIDE ? expr_size(pool, 0) : rest;
    } else {
        simpler = divide_in_symbolic_units(pool, op, rest, divisor);
    }
    simpler = simpler ? simpler : divide_again(pool, op, rest, divisor);
    return simpler ? simpler : intern_binary(pool, op, ELEMENT_INDEX, rest, divisor);
}

const Expr *polynomial_divide(ExprPool *pool, Op op, const Expr *a, const Expr *b) {
    if (b->max <= 1) {
        return op == OP_DIVIDE ? a : expr_size(pool, 0);
    }
    Division parts = b->op == OP_CONSTANT ? take_multiples(pool, a, b->value)
                                          : take_symbolic_multiples(pool, a, b);
    const Expr *result = divide_rest(pool, op, parts.rest, b);
    return op == OP_DIVIDE ? polynomial_add(pool, parts.quotient, result) : result;
}

static const Expr *upper_bound(ExprPool *pool, const Expr *expr, bool uncut);

// An extent that has a counter is not 0, so cutting it off there changes nothing.
static const Expr *when_positive(const Expr *extent) {
    for (int i = 0; extent->op == OP_MAXIMUM && i < 2; i++) {
        if (extent->operands[i]->max <= 0) {
            return extent->operands[1 - i];
        }
    }
    return extent;
}

static const Expr *upper_bound_of_factor(ExprPool *pool, const Expr *factor, bool uncut) {
    const Expr *const *operands = factor->operands;
    if (expr_is_size(factor)) {
        return factor;
    }
    if (factor->op < OP_ADD && factor->count == 1) {
        return expr_plus(pool, uncut ? when_positive(operands[0]) : operands[0], -1);
    }
    if (factor->op == OP_REMAINDER && expr_is_size(operands[1])) {
        return expr_plus(pool, operands[1], -1);
    }
    if (factor->op == OP_DIVIDE && expr_is_size(operands[1])) {
        return expr_divide(pool, upper_bound(pool, operands[0], uncut), operands[1]);
    }
    if (factor->op == OP_MINIMUM && (expr_is_size(operands[0]) || expr_is_size(operands[1]))) {
        return expr_is_size(operands[0]) ? operands[0] : operands[1];
    }
    return expr_size(pool, factor->max);
}

// A size that `expr` does not exceed, wherever its counters are inside their extents. With `uncut`,
// it is in terms of when_positive's extents.
static const Expr *upper_bound(ExprPool *pool, const Expr *expr, bool uncut) {
    Polynomial sum = polynomial_of(expr);
    if (sum.overflowed) {
        return expr_size(pool, expr->max);
    }
    const Expr *bound = expr_size(pool, sum.constant);
    for (int i = 0; i < sum.count; i++) {
        const Expr *term = expr_of_term(pool, sum.terms[i]);
        Factors factors = factors_of(sum.terms[i].product);
        bool grows = sum.terms[i].coefficient > 0 && !factors.overflowed;
        for (int j = 0; factors.count > 1 && j < factors.count; j++) {
            grows &= factors.items[j]->min >= 0;
        }
        const Expr *most = expr_size(pool, grows ? sum.terms[i].coefficient : term->max);
        for (int j = 0; grows && j < factors.count; j++) {
            most = expr_multiply(pool, most, upper_bound_of_factor(pool, factors.items[j], uncut));
        }
        bound = expr_add(pool, bound, expr_is_size(term) ? term : most);
    }
    return bound;
}

// No less than `size`: a multiple of a quotient gives way to its dividend, as in a strided window.
static const Expr *without_quotients(ExprPool *pool, const Expr *size) {
    Polynomial sum = polynomial_of(size);
    for (int i = 0; !sum.overflowed && i < sum.count; i++) {
        const Expr *quotient = sum.terms[i].product;
        int64_t multiple = sum.terms[i].coefficient;
        const Expr *divisor = quotient->op == OP_DIVIDE ? quotient->operands[1] : NULL;
        if (divisor && expr_is_constant(divisor) && divisor->value > 0 && multiple > 0 &&
            multiple % divisor->value == 0) {
            size = expr_add(pool, expr_subtract(pool, size, expr_of_term(pool, sum.terms[i])),
                            expr_times(pool, quotient->operands[0], multiple / divisor->value));
        }
    }
    return size;
}

// Whether a size is at most 0, given that a maximum which it subtracts is no less than an operand.
static bool is_covered_by_maximum(ExprPool *pool, const Expr *size) {
    Polynomial sum = polynomial_of(size);
    for (int i = 0; !sum.overflowed && i < sum.count; i++) {
        Term term = sum.terms[i];
        for (int j = 0; term.coefficient < 0 && term.product->op == OP_MAXIMUM && j < 2; j++) {
            const Expr *rest = expr_subtract(pool, size, expr_of_term(pool, term));
            if (expr_add(pool, rest, expr_times(pool, term.product->operands[j], term.coefficient))
                    ->max <= 0) {
                return true;
            }
        }
    }
    return false;
}

bool polynomial_at_most(ExprPool *pool, const Expr *a, const Expr *b) {
    if (a->op == OP_CONSTANT && b->op == OP_CONSTANT) {
        return a->value <= b->value;
    }
    const Expr *excess = expr_subtract(pool, a, b);
    if (excess->max <= 0 || excess->min > 0 || !(excess->uses & USES_SYMBOL)) {
        return excess->max <= 0;
    }
    const Expr *bound = upper_bound(pool, excess, false);
    return bound->max <= 0 || is_covered_by_maximum(pool, bound) ||
           without_quotients(pool, upper_bound(pool, excess, true))->max <= 0;
}

static bool may_hold(const Expr *expr, const Expr *counter) {
    if (!expr) {
        return false;
    }
    return counter->op == OP_LANE
               ? (expr->uses & USES_LANE) != 0
               : ((expr->indices & counter->indices) | (expr->steps & counter->steps)) != 0;
}

const Expr *polynomial_stride(ExprPool *pool, const Expr *expr, const Expr *counter) {
    Polynomial sum = polynomial_of(expr);
    Polynomial stride = {0};
    for (int i = 0; i < sum.count; i++) {
        const Expr *rest = NULL;
        if (!may_hold(sum.terms[i].product, counter)) {
            continue;
        }
        if (!divide_product(pool, sum.terms[i].product, counter, &rest) ||
            may_hold(rest, counter)) {
            return NULL;
        }
        add_term(&stride, sum.terms[i].coefficient, rest);
    }
    return sum.overflowed ? NULL : expr_of(pool, &stride);
}
