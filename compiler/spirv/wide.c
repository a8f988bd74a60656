#include "compiler/spirv/wide.h"

#define TWO_TO_32 4294967296.0

static Term *plus(Module *module, Term *a, Term *b) {
    return term_binary(module, SpvOpIAdd, a, b);
}

static Term *minus(Module *module, Term *a, Term *b) {
    return term_binary(module, SpvOpISub, a, b);
}

static Term *times(Module *module, Term *a, Term *b) {
    return term_binary(module, SpvOpIMul, a, b);
}

static Term *either(Module *module, Term *a, Term *b) {
    return term_binary(module, a->type == TYPE_BOOL ? SpvOpLogicalOr : SpvOpBitwiseOr, a, b);
}

static Term *below(Module *module, Term *a, Term *b) {
    return term_compare(module, SpvOpULessThan, a, b);
}

static Term *is_zero(Module *module, Term *a) {
    return term_compare(module, SpvOpIEqual, a, term_word(module, 0));
}

static Term *opposite(Module *module, Term *condition) {
    return term_unary(module, SpvOpLogicalNot, TYPE_BOOL, condition);
}

static Term *one_if(Module *module, Term *condition) {
    return term_select(module, condition, term_word(module, 1), term_word(module, 0));
}

static Lane widen(Module *module, Term *word) {
    return (Lane){word, term_word(module, 0)};
}

Term *word_leading_zeros(Module *module, Term *word) {
    Term *highest = term_library(module, GLSLstd450FindUMsb, word, NULL, NULL); // -1 for zero
    return minus(module, term_word(module, 31), highest);
}

static Lane add(Module *module, Lane a, Lane b) {
    Term *low = plus(module, a.low, b.low);
    Term *carry = one_if(module, below(module, low, a.low));
    return (Lane){low, plus(module, plus(module, a.high, b.high), carry)};
}

static Lane subtract(Module *module, Lane a, Lane b) {
    Term *borrow = one_if(module, below(module, a.low, b.low));
    return (Lane){minus(module, a.low, b.low),
                  minus(module, minus(module, a.high, b.high), borrow)};
}

static Lane multiply(Module *module, Lane a, Lane b) {
    Term *product = term_binary(module, SpvOpUMulExtended, a.low, b.low);
    product->type = TYPE_WORD_PAIR;
    Term *crossed = plus(module, times(module, a.low, b.high), times(module, a.high, b.low));
    return (Lane){term_component(module, product, 0),
                  plus(module, term_component(module, product, 1), crossed)};
}

static Lane negate(Module *module, Lane a) {
    return subtract(module, lane_constant(module, ELEMENT_U64, 0), a);
}

static Lane negate_if(Module *module, Term *condition, Lane a) {
    return lane_select(module, condition, negate(module, a), a);
}

static Term *is_negative(Module *module, Lane a) {
    return term_compare(module, SpvOpSLessThan, a.high, term_word(module, 0));
}

static Lane magnitude(Module *module, bool is_signed, Lane a) {
    return is_signed ? negate_if(module, is_negative(module, a), a) : a;
}

static Term *equal(Module *module, Lane a, Lane b) {
    return term_and(module, term_compare(module, SpvOpIEqual, a.low, b.low),
                    term_compare(module, SpvOpIEqual, a.high, b.high));
}

static Term *less(Module *module, bool is_signed, Lane a, Lane b) {
    SpvOp order = is_signed ? SpvOpSLessThan : SpvOpULessThan;
    return term_select(module, term_compare(module, SpvOpIEqual, a.high, b.high),
                       below(module, a.low, b.low), term_compare(module, order, a.high, b.high));
}

// `op` is one of SPIR-V's three shifts, and `amount` is below 64.
static Lane shift(Module *module, SpvOp op, Lane a, Term *amount) {
    bool left = op == SpvOpShiftLeftLogical;
    SpvOp along = left ? op : SpvOpShiftRightLogical;
    SpvOp against = left ? SpvOpShiftRightLogical : SpvOpShiftLeftLogical;
    Term *giver = left ? a.low : a.high;
    Term *taker = left ? a.high : a.low;
    Term *bits = term_with(module, SpvOpBitwiseAnd, amount, 31);
    // In two steps, since a shift by 32 is undefined.
    Term *crossing = term_binary(module, against, term_with(module, against, giver, 1),
                                 term_with(module, SpvOpBitwiseXor, bits, 31));
    Term *given = term_binary(module, op, giver, bits);
    Term *taken = either(module, term_binary(module, along, taker, bits), crossing);
    Term *fill =
        op == SpvOpShiftRightArithmetic ? term_with(module, op, giver, 31) : term_word(module, 0);
    Term *near = below(module, amount, term_word(module, 32));
    giver = term_select(module, near, given, fill);
    taker = term_select(module, near, taken, given);
    return left ? (Lane){giver, taker} : (Lane){taker, giver};
}

// One step of long division in base 2^16: divides `*rest` followed by `digit`. The divisor has its
// top bit set and exceeds `*rest`, so a guess from its upper half is at most 2 too large.
static Term *divide_digit(Module *module, Term **rest, Term *digit, Term *divisor) {
    Term *upper = term_with(module, SpvOpShiftRightLogical, divisor, 16);
    Term *guess = term_library(module, GLSLstd450UMin, term_binary(module, SpvOpUDiv, *rest, upper),
                               term_word(module, 0xffff), NULL);
    Lane dividend = {either(module, term_with(module, SpvOpShiftLeftLogical, *rest, 16), digit),
                     term_with(module, SpvOpShiftRightLogical, *rest, 16)};
    Lane left =
        subtract(module, dividend, multiply(module, widen(module, guess), widen(module, divisor)));
    for (int i = 0; i < 2; i++) {
        Term *too_large = is_negative(module, left);
        guess = minus(module, guess, one_if(module, too_large));
        left = lane_select(module, too_large, add(module, left, widen(module, divisor)), left);
    }
    *rest = left.low;
    return guess;
}

// The quotient fits a word, since a.high is below the divisor.
static Term *divide_by_word(Module *module, Lane a, Term *divisor) {
    Term *zeros = word_leading_zeros(module, divisor);
    divisor = term_binary(module, SpvOpShiftLeftLogical, divisor, zeros);
    a = shift(module, SpvOpShiftLeftLogical, a, zeros);
    Term *rest = a.high;
    Term *first =
        divide_digit(module, &rest, term_with(module, SpvOpShiftRightLogical, a.low, 16), divisor);
    Term *second =
        divide_digit(module, &rest, term_with(module, SpvOpBitwiseAnd, a.low, 0xffff), divisor);
    return either(module, term_with(module, SpvOpShiftLeftLogical, first, 16), second);
}

// A divisor of one word takes two steps of long division. A longer one gives a quotient of one
// word, which dividing by its leading 32 bits finds to within 1.
static Lane divide_unsigned(Module *module, Lane a, Lane b) {
    Term *one = term_word(module, 1);
    Term *is_short = is_zero(module, b.high);
    Term *zeros = term_with(module, SpvOpBitwiseAnd, word_leading_zeros(module, b.high), 31);
    Term *leading = shift(module, SpvOpShiftLeftLogical, b, zeros).high;
    Term *divisor = term_select(module, is_short, b.low, leading);
    Term *high = term_binary(module, SpvOpUDiv, a.high, divisor);
    Lane rest = {a.low, minus(module, a.high, times(module, high, divisor))};
    Lane half = shift(module, SpvOpShiftRightLogical, a, one);
    Term *low = divide_by_word(module, lane_select(module, is_short, rest, half), divisor);

    Term *guess = term_binary(module, SpvOpShiftRightLogical, low,
                              term_with(module, SpvOpBitwiseXor, zeros, 31));
    guess = minus(module, term_library(module, GLSLstd450UMax, guess, one, NULL), one);
    Lane left = subtract(module, a, multiply(module, widen(module, guess), b));
    guess = plus(module, guess, one_if(module, opposite(module, less(module, false, left, b))));
    return lane_select(module, is_short, (Lane){low, high}, widen(module, guess));
}

static Lane divide(Module *module, bool is_signed, Lane a, Lane b) {
    Lane quotient =
        divide_unsigned(module, magnitude(module, is_signed, a), magnitude(module, is_signed, b));
    if (!is_signed) {
        return quotient;
    }
    Term *signs_differ =
        term_compare(module, SpvOpLogicalNotEqual, is_negative(module, a), is_negative(module, b));
    return negate_if(module, signs_differ, quotient);
}

static Lane leading_zeros(Module *module, Lane a) {
    Term *past_high = term_with(module, SpvOpIAdd, word_leading_zeros(module, a.low), 32);
    return widen(module, term_select(module, is_zero(module, a.high), past_high,
                                     word_leading_zeros(module, a.high)));
}

static Term *compare(Module *module, Op op, bool is_signed, Lane left, Lane right) {
    if (op == OP_LESS) {
        return less(module, is_signed, left, right);
    }
    if (op == OP_LESS_EQUAL) {
        return either(module, less(module, is_signed, left, right), equal(module, left, right));
    }
    Term *same = equal(module, left, right);
    return op == OP_EQUAL ? same : opposite(module, same);
}

static Lane apply_to_bits(Module *module, Op op, Lane a, Lane b) {
    static const SpvOp INSTRUCTIONS[] = {
        [OP_AND] = SpvOpBitwiseAnd,
        [OP_OR] = SpvOpBitwiseOr,
        [OP_XOR] = SpvOpBitwiseXor,
        [OP_NOT] = SpvOpNot,
        [OP_SHIFT_LEFT] = SpvOpShiftLeftLogical,
        [OP_SHIFT_RIGHT_LOGICAL] = SpvOpShiftRightLogical,
        [OP_SHIFT_RIGHT_ARITHMETIC] = SpvOpShiftRightArithmetic,
        [OP_POPULATION_COUNT] = SpvOpBitCount,
    };
    if (op == OP_LEADING_ZEROS) {
        return leading_zeros(module, a);
    }
    if (op >= OP_SHIFT_LEFT && op <= OP_SHIFT_RIGHT_ARITHMETIC) {
        return shift(module, INSTRUCTIONS[op], a, b.low);
    }
    Lane result = {term_binary(module, INSTRUCTIONS[op], a.low, b.low),
                   term_binary(module, INSTRUCTIONS[op], a.high, b.high)};
    return op == OP_POPULATION_COUNT ? widen(module, plus(module, result.low, result.high))
                                     : result;
}

Lane wide_apply(Module *module, Op op, bool is_signed, Lane a, Lane b) {
    if (op_is_comparison(op)) {
        return (Lane){compare(module, op, is_signed, a, b)};
    }
    if (op == OP_ADD || op == OP_SUBTRACT) {
        return op == OP_ADD ? add(module, a, b) : subtract(module, a, b);
    }
    if (op == OP_MULTIPLY) {
        return multiply(module, a, b);
    }
    if (op == OP_DIVIDE || op == OP_REMAINDER) {
        Lane quotient = divide(module, is_signed, a, b);
        return op == OP_DIVIDE ? quotient : subtract(module, a, multiply(module, quotient, b));
    }
    if (op == OP_MAXIMUM || op == OP_MINIMUM) {
        Term *ascending = less(module, is_signed, a, b);
        return lane_select(module, op == OP_MINIMUM ? ascending : opposite(module, ascending), a,
                           b);
    }
    if (op == OP_NEGATE || op == OP_ABS) {
        return op == OP_NEGATE ? negate(module, a) : magnitude(module, is_signed, a);
    }
    return apply_to_bits(module, op, a, b);
}

static Term *unsigned_to_f64(Module *module, Lane a) {
    Term *high = term_unary(module, SpvOpConvertUToF, TYPE_F64, a.high);
    Term *low = term_unary(module, SpvOpConvertUToF, TYPE_F64, a.low);
    return term_library(module, GLSLstd450Fma, high, term_real(module, TYPE_F64, TWO_TO_32), low);
}

// Rounds by hand, since Vulkan lets a conversion round either way.
static Term *unsigned_to_f32(Module *module, Lane a) {
    Term *zeros = leading_zeros(module, a).low;
    Lane normal =
        shift(module, SpvOpShiftLeftLogical, a, term_with(module, SpvOpBitwiseAnd, zeros, 63));
    Term *digits = term_with(module, SpvOpShiftRightLogical, normal.high, 8);
    Term *sticky = one_if(module, opposite(module, is_zero(module, normal.low)));
    Term *dropped = either(module, term_with(module, SpvOpBitwiseAnd, normal.high, 0xff), sticky);
    Term *odd = term_with(module, SpvOpBitwiseAnd, digits, 1);
    Term *up = one_if(module, below(module, term_word(module, 0x80), plus(module, dropped, odd)));
    // The leading digit adds 1 to the exponent.
    Term *exponent = minus(module, term_word(module, 127 + 63 - 1), zeros);
    Term *bits = plus(module, term_with(module, SpvOpShiftLeftLogical, exponent, 23),
                      plus(module, digits, up));
    bits = term_select(module, is_zero(module, normal.high), term_word(module, 0), bits);
    return term_unary(module, SpvOpBitcast, TYPE_F32, bits);
}

Term *wide_to_float(Module *module, Type type, bool is_signed, Lane a) {
    Lane size = magnitude(module, is_signed, a);
    Term *real = type == TYPE_F64 ? unsigned_to_f64(module, size) : unsigned_to_f32(module, size);
    if (!is_signed) {
        return real;
    }
    return term_select(module, is_negative(module, a), term_unary(module, SpvOpFNegate, type, real),
                       real);
}

Lane wide_from_float(Module *module, Term *real) {
    Type type = real->type;
    Term *size = term_library(module, GLSLstd450FAbs, real, NULL, NULL);
    Term *scaled = term_binary(module, SpvOpFMul, size, term_real(module, type, 1 / TWO_TO_32));
    Term *high = term_library(module, GLSLstd450Floor, scaled, NULL, NULL);
    Term *low =
        term_library(module, GLSLstd450Fma, high, term_real(module, type, -TWO_TO_32), size);
    Lane whole = {term_unary(module, SpvOpConvertFToU, TYPE_WORD, low),
                  term_unary(module, SpvOpConvertFToU, TYPE_WORD, high)};
    Term *negative = term_compare(module, SpvOpFOrdLessThan, real, term_real(module, type, 0));
    return negate_if(module, negative, whole);
}
