// The math and complex dialects.
#include <float.h>

#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/special.h"
#include "compiler/import/linalg/scalar.h"

// A formula of several steps is rounded to 16 bits only once.
static const Expr *wide(ExprPool *pool, Number x) {
    return expr_convert(pool, element_widened(x.real->type), x.real);
}

static Number narrow(ExprPool *pool, Number like, const Expr *value) {
    return (Number){expr_convert(pool, like.real->type, value)};
}

FORMULA(exp2_formula) {
    const Expr *power = wide(pool, x[0]);
    return narrow(pool, x[0], BINARY(POWER, CONSTANT(power, 2), power));
}

// The variant is the base. Near a power of it, the result snaps to the exponent if that is exact.
FORMULA(logarithm) {
    const Expr *value = wide(pool, x[0]);
    double scale = op->definition->variant == 2 ? M_LOG2E : M_LOG10E;
    const Expr *estimate = TIMES(UNARY(LOG, value), scale);
    const Expr *whole = UNARY(ROUND_EVEN, estimate);
    const Expr *power = BINARY(POWER, CONSTANT(value, op->definition->variant), whole);
    const Expr *exact = AND(EQUAL(power, value), ABOVE(ABS(whole), 0));
    return narrow(pool, x[0], SELECT(exact, whole, estimate));
}

FORMULA(copy_sign) {
    return narrow(pool, x[0], special_copy_sign(pool, wide(pool, x[0]), wide(pool, x[1])));
}

FORMULA(truncate_formula) {
    const Expr *value = x[0].real;
    return (Number){SELECT(BELOW(value, 0), UNARY(CEIL, value), UNARY(FLOOR, value))};
}

FORMULA(multiply_add) {
    const Expr *operands[] = {wide(pool, x[0]), wide(pool, x[1]), wide(pool, x[2])};
    return narrow(pool, x[0], expr_apply(pool, OP_MULTIPLY_ADD, operands[0]->type, operands));
}

FORMULA(clamp) {
    return (Number){MAXIMUM(MINIMUM(x[0].real, x[2].real), x[1].real)};
}

// The sign comes from the integer, whose lowest bit a float may not hold.
FORMULA(whole_power) {
    if (x[0].imaginary) {
        ElementType type = mlir_element(result_type(op, 0))->stored;
        return number_apply(pool, FUNCTION_POWER, x[0], number_convert(pool, type, x[1]));
    }
    const Expr *base = wide(pool, x[0]);
    const Expr *exponent = x[1].real;
    if (expr_is(exponent, 2)) {
        return narrow(pool, x[0], MULTIPLY(base, base));
    }
    const Expr *size = BINARY(POWER, ABS(base), expr_convert(pool, base->type, exponent));
    const Expr *odd = IS(WITH(AND, exponent, 1), 1);
    return narrow(pool, x[0], SELECT(odd, special_copy_sign(pool, size, base), size));
}

FORMULA(trailing_zeros) {
    const Expr *bits = x[0].real;
    return (Number){UNARY(POPULATION_COUNT, AND(NOT(bits), WITH(SUBTRACT, bits, 1)))};
}

FORMULA(sine_and_cosine) {
    return number_apply(pool, result ? FUNCTION_COS : FUNCTION_SIN, x[0], x[1]);
}

FORMULA(is_nan) {
    return (Number){NOT_EQUAL(x[0].real, x[0].real)};
}

FORMULA(is_normal) {
    const Expr *size = ABS(x[0].real);
    double least = size->type == ELEMENT_F64 ? DBL_MIN : FLT_MIN;
    least = size->type == ELEMENT_F16 ? 0x1p-14 : least;
    return (Number){AND(LESS_EQUAL(CONSTANT(size, least), size), BELOW(size, INFINITY))};
}

#define FLOAT_FUNCTION(name, function) SCALAR_FUNCTION(name, 1, FLOATS, function)

const OpDefinition MATH_OPS[] = {
    FLOAT_FUNCTION("absf", ABS),
    FLOAT_FUNCTION("abs", ABS),
    FLOAT_FUNCTION("acos", ACOS),
    FLOAT_FUNCTION("acosh", ACOSH),
    FLOAT_FUNCTION("asin", ASIN),
    FLOAT_FUNCTION("asinh", ASINH),
    FLOAT_FUNCTION("atan", ATAN),
    FLOAT_FUNCTION("atanh", ATANH),
    FLOAT_FUNCTION("cbrt", CBRT),
    FLOAT_FUNCTION("ceil", CEIL),
    FLOAT_FUNCTION("cos", COS),
    FLOAT_FUNCTION("cosh", COSH),
    FLOAT_FUNCTION("erf", ERF),
    FLOAT_FUNCTION("erfc", ERFC),
    FLOAT_FUNCTION("exp", EXP),
    FLOAT_FUNCTION("expm1", EXPM1),
    FLOAT_FUNCTION("floor", FLOOR),
    FLOAT_FUNCTION("log", LOG),
    FLOAT_FUNCTION("log1p", LOG1P),
    FLOAT_FUNCTION("round", ROUND_AWAY),
    FLOAT_FUNCTION("roundeven", ROUND_EVEN),
    FLOAT_FUNCTION("rsqrt", RSQRT),
    FLOAT_FUNCTION("sin", SIN),
    FLOAT_FUNCTION("sinh", SINH),
    FLOAT_FUNCTION("sqrt", SQRT),
    FLOAT_FUNCTION("tan", TAN),
    FLOAT_FUNCTION("tanh", TANH),
    SCALAR_FUNCTION("atan2", 2, FLOATS, ATAN2),
    SCALAR_FUNCTION("powf", 2, FLOATS, POWER),
    SCALAR_FUNCTION("ipowi", 2, INTEGERS, POWER),
    SCALAR_FUNCTION("absi", 1, INTEGERS, ABS),
    SCALAR_FUNCTION("ctlz", 1, INTEGERS, LEADING_ZEROS),
    SCALAR_FUNCTION("ctpop", 1, INTEGERS, POPULATION_COUNT),
    SCALAR_OP("cttz", 1, 1, INTEGERS, 0, trailing_zeros),
    SCALAR_OP("exp2", 1, 1, FLOATS, 0, exp2_formula),
    SCALAR_OP("log2", 1, 1, FLOATS, 2, logarithm),
    SCALAR_OP("log10", 1, 1, FLOATS, 10, logarithm),
    SCALAR_OP("copysign", 2, 1, FLOATS, 0, copy_sign),
    SCALAR_OP("trunc", 1, 1, FLOATS, 0, truncate_formula),
    SCALAR_OP("fma", 3, 1, FLOATS, 0, multiply_add),
    SCALAR_OP("clampf", 3, 1, FLOATS, 0, clamp),
    SCALAR_OP("fpowi", 2, 1, FLOATS, 0, whole_power, TYPING_POWER),
    SCALAR_OP("sincos", 1, 2, FLOATS, 0, sine_and_cosine),
    SCALAR_OP("isfinite", 1, 1, FLOATS, FUNCTION_IS_FINITE, scalar_function, TYPING_TEST),
    SCALAR_OP("isinf", 1, 1, FLOATS, FUNCTION_IS_INFINITE, scalar_function, TYPING_TEST),
    SCALAR_OP("isnan", 1, 1, FLOATS, 0, is_nan, TYPING_TEST),
    SCALAR_OP("isnormal", 1, 1, FLOATS, 0, is_normal, TYPING_TEST),
    {0},
};

FORMULA(create) {
    return (Number){x[0].real, x[1].real};
}

FORMULA(angle) {
    return (Number){BINARY(ATAN2, x[0].imaginary, x[0].real)};
}

FORMULA(compare) {
    return (Number){number_compare(pool, (Comparison)op->definition->variant, x[0], x[1])};
}

static bool verify_complex_constant(const Operation *op) {
    EntryList parts = mlir_attribute(op, "value", ATTRIBUTE_LIST)->entries;
    REQUIRE(result_type(op, 0)->part && parts.count == 2 &&
                parts.items[0].value->kind == ATTRIBUTE_FLOAT &&
                parts.items[1].value->kind == ATTRIBUTE_FLOAT,
            "its result must be complex, and its value two floats");
    return true;
}

static void parse_complex_constant(Parser *parser, Operation *op) {
    parser_add_entry(parser, &op->attributes, "value", parse_attribute(parser));
}

static TensorList translate_complex_constant(Importer *importer, const Operation *op) {
    EntryList parts = mlir_attribute(op, "value", ATTRIBUTE_LIST)->entries;
    ElementType type = result_type(op, 0)->part->stored;
    Number value = {expr_float(importer->pool, type, parts.items[0].value->real),
                    expr_float(importer->pool, type, parts.items[1].value->real)};
    return tensors_of_array(importer->builder,
                            build_map_array(importer->builder, (Shape){0}, value));
}

#define COMPLEX_PART(name, function) \
    SCALAR_OP(name, 1, 1, COMPLEXES, FUNCTION_##function, scalar_function, TYPING_PART)

const OpDefinition COMPLEX_OPS[] = {
    {"constant", 0, 1, 0, "* :result", verify_complex_constant, translate_complex_constant,
     .parse = parse_complex_constant, .traits = TRAIT_SCALARS},
    SCALAR_OP("create", 2, 1, FLOATS, 0, create, TYPING_WHOLE),
    COMPLEX_PART("re", REAL),
    COMPLEX_PART("im", IMAGINARY),
    COMPLEX_PART("abs", ABS),
    SCALAR_OP("angle", 1, 1, COMPLEXES, 0, angle, TYPING_PART),
    SCALAR_OP("eq", 2, 1, COMPLEXES, COMPARE_EQUAL, compare, TYPING_TEST),
    SCALAR_OP("neq", 2, 1, COMPLEXES, COMPARE_NOT_EQUAL, compare, TYPING_TEST),
    SCALAR_OP("powi", 2, 1, COMPLEXES, 0, whole_power, TYPING_POWER),
    SCALAR_FUNCTION("add", 2, COMPLEXES, ADD),
    SCALAR_FUNCTION("sub", 2, COMPLEXES, SUBTRACT),
    SCALAR_FUNCTION("mul", 2, COMPLEXES, MULTIPLY),
    SCALAR_FUNCTION("div", 2, COMPLEXES, DIVIDE),
    SCALAR_FUNCTION("pow", 2, COMPLEXES, POWER),
    SCALAR_FUNCTION("atan2", 2, COMPLEXES, ATAN2),
    SCALAR_FUNCTION("neg", 1, COMPLEXES, NEGATE),
    SCALAR_FUNCTION("conj", 1, COMPLEXES, CONJUGATE),
    SCALAR_FUNCTION("sign", 1, COMPLEXES, SIGN),
    SCALAR_FUNCTION("sqrt", 1, COMPLEXES, SQRT),
    SCALAR_FUNCTION("rsqrt", 1, COMPLEXES, RSQRT),
    SCALAR_FUNCTION("exp", 1, COMPLEXES, EXP),
    SCALAR_FUNCTION("expm1", 1, COMPLEXES, EXPM1),
    SCALAR_FUNCTION("log", 1, COMPLEXES, LOG),
    SCALAR_FUNCTION("log1p", 1, COMPLEXES, LOG1P),
    SCALAR_FUNCTION("sin", 1, COMPLEXES, SIN),
    SCALAR_FUNCTION("cos", 1, COMPLEXES, COS),
    SCALAR_FUNCTION("tan", 1, COMPLEXES, TAN),
    SCALAR_FUNCTION("tanh", 1, COMPLEXES, TANH),
    {0},
};
