#include "compiler/spirv/lane.h"

#include "compiler/spirv/wide.h"

typedef enum { ON_BOOLEAN, ON_SIGNED, ON_UNSIGNED, ON_FLOAT } Domain;

enum { DOMAIN_COUNT = ON_FLOAT + 1 };

// The operations that are one instruction, or one function of the library, by Domain.
static const SpvOp INSTRUCTIONS[OP_SQRT + 1][DOMAIN_COUNT] = {
    [OP_ADD] = {0, SpvOpIAdd, SpvOpIAdd, SpvOpFAdd},
    [OP_SUBTRACT] = {0, SpvOpISub, SpvOpISub, SpvOpFSub},
    [OP_MULTIPLY] = {0, SpvOpIMul, SpvOpIMul, SpvOpFMul},
    [OP_DIVIDE] = {0, SpvOpSDiv, SpvOpUDiv, SpvOpFDiv},
    [OP_REMAINDER] = {0, 0, SpvOpUMod, 0},
    [OP_NEGATE] = {0, SpvOpSNegate, SpvOpSNegate, 0},
    [OP_EQUAL] = {SpvOpLogicalEqual, SpvOpIEqual, SpvOpIEqual, SpvOpFOrdEqual},
    [OP_NOT_EQUAL] = {SpvOpLogicalNotEqual, SpvOpINotEqual, SpvOpINotEqual, SpvOpFUnordNotEqual},
    [OP_LESS] = {0, SpvOpSLessThan, SpvOpULessThan, SpvOpFOrdLessThan},
    [OP_LESS_EQUAL] = {0, SpvOpSLessThanEqual, SpvOpULessThanEqual, SpvOpFOrdLessThanEqual},
    [OP_AND] = {SpvOpLogicalAnd, SpvOpBitwiseAnd, SpvOpBitwiseAnd, 0},
    [OP_OR] = {SpvOpLogicalOr, SpvOpBitwiseOr, SpvOpBitwiseOr, 0},
    [OP_XOR] = {SpvOpLogicalNotEqual, SpvOpBitwiseXor, SpvOpBitwiseXor, 0},
    [OP_NOT] = {SpvOpLogicalNot, SpvOpNot, SpvOpNot, 0},
    [OP_SHIFT_LEFT] = {0, SpvOpShiftLeftLogical, SpvOpShiftLeftLogical, 0},
    [OP_SHIFT_RIGHT_LOGICAL] = {0, 0, SpvOpShiftRightLogical, 0},
    [OP_SHIFT_RIGHT_ARITHMETIC] = {0, SpvOpShiftRightArithmetic, 0, 0},
};

static const enum GLSLstd450 FUNCTIONS[OP_SQRT + 1][DOMAIN_COUNT] = {
    [OP_MAXIMUM] = {0, GLSLstd450SMax, GLSLstd450UMax, 0},
    [OP_MINIMUM] = {0, GLSLstd450SMin, GLSLstd450UMin, 0},
    [OP_ABS] = {0, GLSLstd450SAbs, 0, GLSLstd450FAbs},
    [OP_MULTIPLY_ADD] = {0, 0, 0, GLSLstd450Fma},
    [OP_FLOOR] = {0, 0, 0, GLSLstd450Floor},
    [OP_CEIL] = {0, 0, 0, GLSLstd450Ceil},
    [OP_ROUND_EVEN] = {0, 0, 0, GLSLstd450RoundEven},
    [OP_SQRT] = {0, 0, 0, GLSLstd450Sqrt},
};

static Domain domain_of(ElementType type) {
    if (type == ELEMENT_I1) {
        return ON_BOOLEAN;
    }
    if (element_is_float(type)) {
        return ON_FLOAT;
    }
    return type == ELEMENT_INDEX || element_is_signed(type) ? ON_SIGNED : ON_UNSIGNED;
}

// How many of a word's bits are above an integer type.
static uint32_t spare_bits(ElementType type) {
    int bits = element_info(type)->bits;
    return bits == 8 || bits == 16 ? 32U - (uint32_t)bits : 0;
}

Type lane_type(ElementType type) {
    if (type == ELEMENT_F32 || type == ELEMENT_F64) {
        return type == ELEMENT_F64 ? TYPE_F64 : TYPE_F32;
    }
    return type == ELEMENT_I1 ? TYPE_BOOL : TYPE_WORD;
}

bool lane_is_wide(ElementType type) {
    return type == ELEMENT_I64 || type == ELEMENT_U64;
}

Lane lane_constant(Module *module, ElementType type, Scalar bits) {
    if (lane_is_wide(type)) {
        return (Lane){term_word(module, (uint32_t)bits), term_word(module, (uint32_t)(bits >> 32))};
    }
    return (Lane){
        term_constant(module, lane_type(type), type == ELEMENT_F64 ? bits : (uint32_t)bits)};
}

Lane lane_select(Module *module, Term *condition, Lane a, Lane b) {
    return (Lane){term_select(module, condition, a.low, b.low),
                  a.high ? term_select(module, condition, a.high, b.high) : NULL};
}

static Term *extend(Module *module, Domain domain, uint32_t spare, Term *word) {
    if (spare == 0) {
        return word;
    }
    if (domain == ON_UNSIGNED) {
        return term_with(module, SpvOpBitwiseAnd, word, UINT32_MAX >> spare);
    }
    Term *raised = term_with(module, SpvOpShiftLeftLogical, word, spare);
    return term_with(module, SpvOpShiftRightArithmetic, raised, spare);
}

static Term *wrap(Module *module, ElementType type, Term *word) {
    return extend(module, domain_of(type), spare_bits(type), word);
}

Lane lane_to_words(Module *module, ElementType type, Lane value) {
    if (type == ELEMENT_F64) {
        Term *words = term_unary(module, SpvOpBitcast, TYPE_WORD2, value.low);
        return (Lane){term_component(module, words, 0), term_component(module, words, 1)};
    }
    return (Lane){term_unary(module, SpvOpBitcast, TYPE_WORD, value.low), value.high};
}

Lane lane_from_words(Module *module, ElementType type, Lane words) {
    if (lane_is_wide(type)) {
        return words;
    }
    Term *bits = type == ELEMENT_F64 ? term_vector(module, (Term *[]){words.low, words.high}, 2)
                                     : wrap(module, type, words.low);
    return (Lane){term_unary(module, SpvOpBitcast, lane_type(type), bits)};
}

static Lane convert_to_float(Module *module, Type type, ElementType from, Lane a) {
    bool is_signed = domain_of(from) == ON_SIGNED;
    if (a.high) {
        return (Lane){wide_to_float(module, type, is_signed, a)};
    }
    if (element_is_float(from)) {
        return a.low->type == type ? a : (Lane){term_unary(module, SpvOpFConvert, type, a.low)};
    }
    return (Lane){term_unary(module, is_signed ? SpvOpConvertSToF : SpvOpConvertUToF, type, a.low)};
}

// An f16 is the low half of a word. It only converts to f32, and is cast from ui16.
static Term *widen_f16(Module *module, Term *a) {
    Term *pair = term_unary(module, SpvOpBitcast, TYPE_F16_PAIR, a);
    Term *half = term_unary(module, SpvOpCompositeExtract, TYPE_F16, pair);
    return term_unary(module, SpvOpFConvert, TYPE_F32, half);
}

static Lane convert(Module *module, ElementType type, ElementType from, Lane a) {
    if (from == ELEMENT_F16) {
        return (Lane){widen_f16(module, a.low)};
    }
    if (type == ELEMENT_F16) { // for loop_regroup alone
        return (Lane){term_unary(module, SpvOpFConvert, TYPE_F16, a.low)};
    }
    if (type == ELEMENT_I1) {
        Lane operands[] = {a, lane_constant(module, from, 0)};
        return lane_apply(module, OP_NOT_EQUAL, type, from, operands);
    }
    if (from == ELEMENT_I1) {
        Scalar one = element_is_float(type) ? element_from_double(type, 1) : 1;
        return lane_select(module, a.low, lane_constant(module, type, one),
                           lane_constant(module, type, 0));
    }
    if (element_is_float(type)) {
        return convert_to_float(module, lane_type(type), from, a);
    }
    if (element_is_float(from)) {
        if (lane_is_wide(type)) {
            return wide_from_float(module, a.low);
        }
        SpvOp op = domain_of(type) == ON_SIGNED ? SpvOpConvertFToS : SpvOpConvertFToU;
        a.low = term_unary(module, op, TYPE_WORD, a.low);
    } else if (lane_is_wide(type) && !a.high) {
        a.high = domain_of(from) == ON_SIGNED
                     ? term_with(module, SpvOpShiftRightArithmetic, a.low, 31)
                     : term_word(module, 0);
    }
    return lane_from_words(module, type, a);
}

// A driver may turn a negation into a subtraction from zero, which keeps +0.
static Term *negate_float(Module *module, ElementType type, Term *a) {
    Lane words = lane_to_words(module, type, (Lane){a});
    Term **top = words.high ? &words.high : &words.low;
    *top = term_with(module, SpvOpBitwiseXor, *top, 1U << 31);
    return lane_from_words(module, type, words).low;
}

// The operations that the tables lack.
static Term *compose_float(Module *module, Op op, ElementType type, Term *a, Term *b) {
    if (op == OP_NEGATE) {
        return negate_float(module, type, a);
    }
    SpvOp order = op == OP_MAXIMUM ? SpvOpFOrdGreaterThan : SpvOpFOrdLessThan;
    return term_select(module, term_compare(module, order, a, b), a, b);
}

static Term *compose_integer(Module *module, Op op, ElementType type, Term *a, Term *b) {
    uint32_t spare = spare_bits(type);
    Term *bits = extend(module, ON_UNSIGNED, spare, a);
    if (op == OP_REMAINDER) { // Vulkan leaves OpSRem undefined below zero
        Term *quotient = term_binary(module, SpvOpSDiv, a, b);
        return term_binary(module, SpvOpISub, a, term_binary(module, SpvOpIMul, quotient, b));
    }
    if (op == OP_SHIFT_RIGHT_LOGICAL) {
        return term_binary(module, SpvOpShiftRightLogical, bits, b);
    }
    if (op == OP_SHIFT_RIGHT_ARITHMETIC) {
        return term_binary(module, SpvOpShiftRightArithmetic, extend(module, ON_SIGNED, spare, a),
                           b);
    }
    if (op == OP_POPULATION_COUNT) {
        return term_unary(module, SpvOpBitCount, TYPE_WORD, bits);
    }
    if (op == OP_LEADING_ZEROS) {
        return term_with(module, SpvOpISub, word_leading_zeros(module, bits), spare);
    }
    return a; // the magnitude of an unsigned number
}

static Term *residual(Module *module, Term *a, Term *guess, Term *factor) {
    Term *negated = term_unary(module, SpvOpFNegate, TYPE_F32, guess);
    return term_library(module, GLSLstd450Fma, negated, factor, a);
}

// GPUs divide and take roots to within a few ulp, so that 21 / 7 may fall short of 3. One step of
// Newton's method mends that. It counts only if it lessens the residual, which leaves alone all
// that is not finite, and whatever a driver had right. A NULL divisor stands for a square root.
static Term *refine(Module *module, Term *a, Term *divisor, Term *guess) {
    Term *left = residual(module, a, guess, divisor ? divisor : guess);
    Term *slope = divisor ? divisor : term_binary(module, SpvOpFAdd, guess, guess);
    Term *better =
        term_binary(module, SpvOpFAdd, guess, term_binary(module, SpvOpFDiv, left, slope));
    Term *less = residual(module, a, better, divisor ? divisor : better);
    Term *gains = term_compare(module, SpvOpFOrdLessThan,
                               term_library(module, GLSLstd450FAbs, less, NULL, NULL),
                               term_library(module, GLSLstd450FAbs, left, NULL, NULL));
    return term_select(module, gains, better, guess);
}

// A GPU multiplies by the divisor's reciprocal, which it flushes to zero past 2^126. So both
// operands are made smaller first.
static void shrink_for_division(Module *module, Term **a, Term **b) {
    Term *size = term_library(module, GLSLstd450FAbs, *b, NULL, NULL);
    Term *is_huge =
        term_compare(module, SpvOpFOrdGreaterThan, size, term_real(module, TYPE_F32, 0x1p126));
    Term *scale = term_select(module, is_huge, term_real(module, TYPE_F32, 0.25),
                              term_real(module, TYPE_F32, 1));
    *a = term_binary(module, SpvOpFMul, *a, scale);
    *b = term_binary(module, SpvOpFMul, *b, scale);
}

Lane lane_apply(Module *module, Op op, ElementType type, ElementType from, const Lane *operands) {
    if (op == OP_SELECT) {
        return lane_select(module, operands[0].low, operands[1], operands[2]);
    }
    if (op == OP_CONVERT) {
        return convert(module, type, from, operands[0]);
    }
    if (op == OP_BITCAST) {
        return lane_from_words(module, type, lane_to_words(module, from, operands[0]));
    }
    if (op == OP_FAST_EXP) {
        return (Lane){term_library(module, GLSLstd450Exp, operands[0].low, NULL, NULL)};
    }
    Domain domain = domain_of(from);
    if (lane_is_wide(from)) {
        return wide_apply(module, op, domain == ON_SIGNED, operands[0], operands[1]);
    }
    Term *a = operands[0].low;
    Term *b = operands[1].low;
    if (op_is_comparison(op)) {
        return (Lane){term_compare(module, INSTRUCTIONS[op][domain], a, b)};
    }
    if (type == ELEMENT_F32 && op == OP_DIVIDE) {
        shrink_for_division(module, &a, &b);
    }
    Term *result = NULL;
    if (INSTRUCTIONS[op][domain]) {
        result = term_binary(module, INSTRUCTIONS[op][domain], a, b);
    } else if (FUNCTIONS[op][domain]) {
        result = term_library(module, FUNCTIONS[op][domain], a, b,
                              op == OP_MULTIPLY_ADD ? operands[2].low : NULL);
    } else if (domain == ON_FLOAT) {
        result = compose_float(module, op, type, a, b);
    } else {
        result = compose_integer(module, op, type, a, b);
    }
    if (type == ELEMENT_F32 && (op == OP_DIVIDE || op == OP_SQRT)) {
        result = refine(module, a, b, result);
    }
    return (Lane){wrap(module, type, result)};
}
