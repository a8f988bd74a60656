// Operations that compute each element from those at the same position.
#include "compiler/import/decompose/elementwise.h"

#include <stdlib.h>

#include "compiler/import/hlo/hlo.h"
#include "compiler/import/mlir/parser.h"

// In the order of Comparison.
static const char DIRECTIONS[] = "EQ NE GE GT LE LT";
static const char COMPARISON_TYPES[] = "TOTALORDER FLOAT SIGNED UNSIGNED NOTYPE";

static bool check_accuracy(const Operation *op) {
    const Attribute *accuracy = mlir_find(op->attributes, "result_accuracy");
    if (!accuracy) {
        return true;
    }
    bool tolerance = mlir_has(op, "result_accuracy.mode") &&
                     mlir_choice(op, "result_accuracy.mode", "TOLERANCE DEFAULT HIGHEST") == 0;
    bool any = false;
    FOR_EACH (entry, accuracy->entries) {
        any |= entry->value->real != 0 || entry->value->integer != 0;
        REQUIRE(entry->value->real >= 0 && entry->value->integer >= 0,
                "result_accuracy cannot have a negative tolerance");
    }
    REQUIRE(any == tolerance,
            "result_accuracy must have atol, rtol or ulps if its mode is TOLERANCE, and only then");
    return true;
}

// The operands are of one type, and the result has their shape and this element.
static bool check_elementwise(const Operation *op, const Type *result_element) {
    Integers dims = {0};
    for (int i = 0; i < op->operands.count; i++) {
        CHECK(mlir_check_kind(op, i, op->definition->kinds) && mlir_check_same_element(op, 0, i));
    }
    return mlir_check_same_shape(op, 0, op->operands.count, &dims) &&
           mlir_check_result(op, 0, dims, result_element) && check_accuracy(op);
}

static bool verify_same(const Operation *op) {
    return check_elementwise(op, operand_type(op, 0)->element);
}

static bool verify_part(const Operation *op) {
    const Type *element = operand_type(op, 0)->element;
    return check_elementwise(op, element->part ? element->part : element);
}

static bool verify_predicate(const Operation *op) {
    return check_elementwise(op, scalar_type(op, ELEMENT_I1));
}

static bool verify_convert(const Operation *op) {
    return check_elementwise(op, result_type(op, 0)->element);
}

static bool verify_complex(const Operation *op) {
    const Type *part = result_type(op, 0)->element->part;
    REQUIRE(part && mlir_types_equal(part, operand_type(op, 0)->element),
            "its result must hold complex<%s>", operand_type(op, 0)->element->name);
    return verify_convert(op);
}

static bool verify_compare(const Operation *op) {
    mlir_choice(op, "comparison_direction", DIRECTIONS);
    if (mlir_has(op, "compare_type")) {
        mlir_choice(op, "compare_type", COMPARISON_TYPES);
    }
    return verify_predicate(op);
}

// An operand that has rank 0, or else the shape `dims`.
static bool check_scalar_or_shaped(const Operation *op, int operand, Integers dims) {
    const Type *type = operand_type(op, operand);
    REQUIRE(!type->dims.count || mlir_shapes_agree(type->dims, dims),
            "operand %d is %s, but must have rank 0 or the shape of operand 1", operand,
            type_text(op, type));
    return true;
}

static bool verify_select(const Operation *op) {
    Integers dims = {0};
    return mlir_check_kind(op, 0, BOOLEANS) && mlir_check_same_element(op, 1, 2) &&
           mlir_check_same_shape(op, 1, 2, &dims) && check_scalar_or_shaped(op, 0, dims) &&
           mlir_check_result(op, 0, dims, operand_type(op, 1)->element);
}

static bool verify_clamp(const Operation *op) {
    Integers dims = operand_type(op, 1)->dims;
    return mlir_check_same_element(op, 0, 1) && mlir_check_same_element(op, 1, 2) &&
           check_scalar_or_shaped(op, 0, dims) && check_scalar_or_shaped(op, 2, dims) &&
           mlir_check_result_type(op, 0, operand_type(op, 1));
}

// `e5m10`.
static void parse_format(Parser *parser, Operation *op) {
    const char *start = parser_here(parser);
    const char *word = parse_word(parser);
    char *rest = NULL;
    long exponent = word[0] == 'e' ? strtol(word + 1, &rest, 10) : 0;
    const char *digits = rest && rest > word + 1 && *rest == 'm' ? rest + 1 : NULL;
    long mantissa = digits ? strtol(digits, &rest, 10) : 0;
    if (!digits || rest == digits || *rest) {
        parser_fail_at(parser, STATUS_INVALID, start, "expected a format such as e5m10");
    }
    parser_add_entry(parser, &op->attributes, "exponent_bits",
                     attribute_of_integer(parser, exponent));
    parser_add_entry(parser, &op->attributes, "mantissa_bits",
                     attribute_of_integer(parser, mantissa));
}

static bool verify_reduce_precision(const Operation *op) {
    REQUIRE(mlir_integer(op, "exponent_bits") >= 1, "exponent_bits must be at least 1");
    REQUIRE(mlir_integer(op, "mantissa_bits") >= 0, "mantissa_bits cannot be negative");
    return verify_same(op);
}

static bool verify_map(const Operation *op) {
    Arena *arena = op->module->arena;
    Integers dims = {0};
    REQUIRE(op->operands.count > 0, "it must have an operand");
    CHECK(mlir_check_same_shape(op, 0, op->operands.count, &dims));
    Integers dimensions = mlir_integers(op, "dimensions");
    CHECK(mlir_check_length(op, "dimensions", dimensions, dims.count));
    for (int i = 0; i < dims.count; i++) {
        REQUIRE(dimensions.items[i] == i, "dimensions must count up from 0");
    }
    TypeList arguments = {0};
    FOR_EACH (operand, op->operands) {
        PUSH(arena, &arguments, mlir_single_type(arena, (*operand)->type->element));
    }
    const Type *element = result_type(op, 0)->element;
    const Type *scalar = mlir_single_type(arena, element);
    return mlir_check_region(op, "its body", op->regions.items[0], arguments,
                             (TypeList){&scalar, 1}) &&
           mlir_check_result(op, 0, dims, element);
}

// Maps a formula over the elements of up to three operands.
static TensorList map_formula(Importer *importer, const Operation *op,
                              Number (*formula)(ExprPool *, const Operation *, const Number *)) {
    Builder *builder = importer->builder;
    Shape domain = importer_elementwise_domain(importer, op);
    const Expr **indices = shape_counters(importer->pool, OP_INDEX, domain);
    Number operands[3] = {0};
    for (int i = 0; i < op->operands.count; i++) {
        operands[i] = build_read_array(builder, importer_array(importer, op, i), indices);
    }
    Number value = formula(importer->pool, op, operands);
    if (!value.real) {
        return importer_unsupported(
            importer, op, "%s of complex numbers: apply it to their real parts", op->name);
    }
    return tensors_of_array(builder, build_map_array(builder, domain, value));
}

static Number function_formula(ExprPool *pool, const Operation *op, const Number *x) {
    return number_apply(pool, (Function)op->definition->variant, x[0], x[1]);
}

static Number compare_formula(ExprPool *pool, const Operation *op, const Number *x) {
    Comparison comparison = (Comparison)mlir_choice(op, "comparison_direction", DIRECTIONS);
    if (mlir_has(op, "compare_type") && mlir_choice(op, "compare_type", COMPARISON_TYPES) == 0 &&
        !x[0].imaginary) {
        return (Number){number_compare(pool, comparison,
                                       (Number){number_order_key(pool, x[0].real)},
                                       (Number){number_order_key(pool, x[1].real)})};
    }
    return (Number){number_compare(pool, comparison, x[0], x[1])};
}

static Number select_formula(ExprPool *pool, const Operation *op, const Number *x) {
    (void)op;
    return number_select(pool, x[0].real, x[1], x[2]);
}

static Number clamp_formula(ExprPool *pool, const Operation *op, const Number *x) {
    (void)op;
    return number_apply(pool, FUNCTION_MINIMUM, number_apply(pool, FUNCTION_MAXIMUM, x[1], x[0]),
                        x[2]);
}

static Number convert_formula(ExprPool *pool, const Operation *op, const Number *x) {
    return number_convert(pool, result_type(op, 0)->element->stored, x[0]);
}

static Number complex_formula(ExprPool *pool, const Operation *op, const Number *x) {
    (void)pool;
    (void)op;
    return (Number){x[0].real, x[1].real};
}

static Number precision_formula(ExprPool *pool, const Operation *op, const Number *x) {
    return (Number){number_reduce_precision(pool, x[0].real, mlir_integer(op, "exponent_bits"),
                                            mlir_integer(op, "mantissa_bits"))};
}

#define TRANSLATION(name)                                                         \
    static TensorList translate_##name(Importer *importer, const Operation *op) { \
        return map_formula(importer, op, name##_formula);                         \
    }

TRANSLATION(function)
TRANSLATION(compare)
TRANSLATION(select)
TRANSLATION(clamp)
TRANSLATION(convert)
TRANSLATION(complex)
TRANSLATION(precision)

static TensorList translate_map(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    Shape domain = importer_elementwise_domain(importer, op);
    ExprList elements = build_read_each(builder, importer_all_operands(importer, op),
                                        build_indices(builder, domain));
    ExprList values = {0};
    if (!importer_expressions(importer, op, op->regions.items[0], elements, &values)) {
        return (TensorList){0};
    }
    Number value = {values.items[0], values.count > 1 ? values.items[1] : NULL};
    return tensors_of_array(builder, build_map_array(builder, domain, value));
}

#define FUNCTION(name, arity, check, function, elements) \
    {name,                                               \
     arity,                                              \
     1,                                                  \
     0,                                                  \
     "% :types",                                         \
     check,                                              \
     translate_function,                                 \
     .variant = FUNCTION_##function,                     \
     .kinds = (elements)}
#define UNARY_OP(name, function, elements) FUNCTION(name, 1, verify_same, function, elements)
#define BINARY_OP(name, function, elements) FUNCTION(name, 2, verify_same, function, elements)

const OpDefinition HLO_ELEMENTWISE_OPS[] = {
    BINARY_OP("add", ADD, ANY_ELEMENT),
    BINARY_OP("subtract", SUBTRACT, NUMBERS),
    BINARY_OP("multiply", MULTIPLY, ANY_ELEMENT),
    BINARY_OP("divide", DIVIDE, NUMBERS),
    BINARY_OP("remainder", REMAINDER, NUMBERS),
    BINARY_OP("maximum", MAXIMUM, ANY_ELEMENT),
    BINARY_OP("minimum", MINIMUM, ANY_ELEMENT),
    BINARY_OP("power", POWER, NUMBERS),
    BINARY_OP("atan2", ATAN2, INEXACT),
    BINARY_OP("and", AND, BOOLEANS | INTEGERS),
    BINARY_OP("or", OR, BOOLEANS | INTEGERS),
    BINARY_OP("xor", XOR, BOOLEANS | INTEGERS),
    BINARY_OP("shift_left", SHIFT_LEFT, INTEGERS),
    BINARY_OP("shift_right_logical", SHIFT_RIGHT_LOGICAL, INTEGERS),
    BINARY_OP("shift_right_arithmetic", SHIFT_RIGHT_ARITHMETIC, INTEGERS),
    UNARY_OP("not", NOT, BOOLEANS | INTEGERS),
    UNARY_OP("popcnt", POPULATION_COUNT, INTEGERS),
    UNARY_OP("count_leading_zeros", LEADING_ZEROS, INTEGERS),
    UNARY_OP("negate", NEGATE, NUMBERS),
    UNARY_OP("sign", SIGN, NUMBERS),
    UNARY_OP("floor", FLOOR, FLOATS),
    UNARY_OP("ceil", CEIL, FLOATS),
    UNARY_OP("round_nearest_even", ROUND_EVEN, FLOATS),
    UNARY_OP("round_nearest_afz", ROUND_AWAY, FLOATS),
    UNARY_OP("sqrt", SQRT, INEXACT),
    UNARY_OP("rsqrt", RSQRT, INEXACT),
    UNARY_OP("cbrt", CBRT, INEXACT),
    UNARY_OP("exponential", EXP, INEXACT),
    UNARY_OP("exponential_minus_one", EXPM1, INEXACT),
    UNARY_OP("log", LOG, INEXACT),
    UNARY_OP("log_plus_one", LOG1P, INEXACT),
    UNARY_OP("logistic", LOGISTIC, INEXACT),
    UNARY_OP("sine", SIN, INEXACT),
    UNARY_OP("cosine", COS, INEXACT),
    UNARY_OP("tan", TAN, INEXACT),
    UNARY_OP("tanh", TANH, INEXACT),
    FUNCTION("abs", 1, verify_part, ABS, NUMBERS),
    FUNCTION("real", 1, verify_part, REAL, INEXACT),
    FUNCTION("imag", 1, verify_part, IMAGINARY, INEXACT),
    FUNCTION("is_finite", 1, verify_predicate, IS_FINITE, FLOATS),
    {"compare", 2, 1, 0, "$comparison_direction , % ?( , $compare_type )? :types", verify_compare,
     translate_compare, .kinds = ANY_ELEMENT},
    {"select", 3, 1, 0, "% :types", verify_select, translate_select, .kinds = ANY_ELEMENT},
    {"clamp", 3, 1, 0, "% :types", verify_clamp, translate_clamp, .kinds = ANY_ELEMENT},
    {"convert", 1, 1, 0, "% :types", verify_convert, translate_convert, .kinds = ANY_ELEMENT},
    {"complex", 2, 1, 0, "% :result", verify_complex, translate_complex, .kinds = FLOATS},
    {"reduce_precision", 1, 1, 0, "% , format = * :types", verify_reduce_precision,
     translate_precision, .parse = parse_format, .kinds = FLOATS},
    {"map", ANY_COUNT, 1, 1, NULL, verify_map, translate_map},
    {"uniform_quantize", 1, 1, 0, "% :types",
     .advice = "compute on integer tensors, with explicit scales"},
    {"uniform_dequantize", 1, 1, 0, "% :types",
     .advice = "compute on integer tensors, with explicit scales"},
    {0},
};

const OpDefinition CHLO_ELEMENTWISE_OPS[] = {
    UNARY_OP("square", SQUARE, NUMBERS),
    UNARY_OP("conj", CONJUGATE, INEXACT),
    UNARY_OP("tan", TAN, INEXACT),
    UNARY_OP("asin", ASIN, INEXACT),
    UNARY_OP("acos", ACOS, INEXACT),
    UNARY_OP("atan", ATAN, INEXACT),
    UNARY_OP("sinh", SINH, INEXACT),
    UNARY_OP("cosh", COSH, INEXACT),
    UNARY_OP("asinh", ASINH, INEXACT),
    UNARY_OP("acosh", ACOSH, INEXACT),
    UNARY_OP("atanh", ATANH, INEXACT),
    UNARY_OP("erf", ERF, FLOATS),
    UNARY_OP("erfc", ERFC, FLOATS),
    UNARY_OP("erf_inv", ERF_INVERSE, FLOATS),
    UNARY_OP("lgamma", LGAMMA, FLOATS),
    UNARY_OP("digamma", DIGAMMA, FLOATS),
    UNARY_OP("bessel_i1e", BESSEL_I1E, FLOATS),
    BINARY_OP("polygamma", POLYGAMMA, FLOATS),
    BINARY_OP("zeta", ZETA, FLOATS),
    BINARY_OP("next_after", NEXT_AFTER, FLOATS),
    BINARY_OP("mulhi", MULTIPLY_HIGH, INTEGERS),
    FUNCTION("is_inf", 1, verify_predicate, IS_INFINITE, FLOATS),
    FUNCTION("is_pos_inf", 1, verify_predicate, IS_POSITIVE_INFINITY, FLOATS),
    FUNCTION("is_neg_inf", 1, verify_predicate, IS_NEGATIVE_INFINITY, FLOATS),
    {0},
};
