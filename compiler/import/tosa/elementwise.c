// TOSA's operations on single elements: arithmetic, comparisons, casts, tables and rescaling.
#include "compiler/import/decompose/formula.h"
#include "compiler/import/tosa/tosa.h"

typedef struct {
    Shape domain;
    const Expr *x[3];
} Elements;

// The first `count` operands, whose dimensions of size 1 stretch.
static Elements read_elements(Importer *importer, const Operation *op, int count) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    int rank = result_type(op, 0)->dims.count;
    Elements elements = {build_shape(builder, integers_repeat(importer->arena, rank, 1))};
    for (int i = 0; i < count; i++) {
        Shape shape = importer_tensor(importer, op, i)->shape;
        for (int axis = 0; axis < shape.rank; axis++) {
            const Expr **size = &elements.domain.dims[rank - shape.rank + axis];
            const Expr *own = shape.dims[axis];
            bool fixed = expr_is_constant(own) && own->value != 1;
            const Expr *stretches = EQUAL(*size, expr_size(pool, 1));
            if (!expr_is(own, 1)) {
                *size = fixed ? own : SELECT(stretches, own, *size);
            }
        }
    }
    const Expr **indices = build_indices(builder, elements.domain);
    for (int i = 0; i < count; i++) {
        Tensor *tensor = importer_tensor(importer, op, i);
        if (!shape_equal(tensor->shape, elements.domain)) {
            Integers axes = integers_range(importer->arena, rank - tensor->shape.rank, rank);
            tensor = build_broadcast(builder, tensor, elements.domain, axes);
        }
        elements.x[i] = build_read(builder, tensor, indices);
    }
    return elements;
}

// Defines translate_NAME, which maps the formula that follows over the first `count` operands.
#define FORMULA(name, count)                                                                      \
    static const Expr *name##_formula(Importer *, ExprPool *, const Operation *,                  \
                                      const Expr *const *);                                       \
    static TensorList translate_##name(Importer *importer, const Operation *op) {                 \
        Elements elements = read_elements(importer, op, count);                                   \
        return tosa_map(importer, op, elements.domain,                                            \
                        name##_formula(importer, importer->pool, op, elements.x));                \
    }                                                                                             \
    static const Expr *name##_formula(Importer *importer __attribute__((unused)), ExprPool *pool, \
                                      const Operation *op __attribute__((unused)),                \
                                      const Expr *const *x)

FORMULA(function, op->operands.count) {
    return number_apply(pool, (Function)op->definition->variant, (Number){x[0]}, (Number){x[1]})
        .real;
}

FORMULA(comparison, 2) {
    return number_compare(pool, (Comparison)op->definition->variant, (Number){x[0]},
                          (Number){x[1]});
}

FORMULA(extreme, 2) {
    Op extreme = (Op)op->definition->variant;
    return tosa_ignores_nan(op) ? number_extreme(pool, extreme, x[0], x[1])
                                : expr_binary(pool, extreme, x[0], x[1]);
}

FORMULA(select, 3) {
    return SELECT(x[0], x[1], x[2]);
}

FORMULA(reciprocal, 1) {
    return OVER(1, x[0]);
}

FORMULA(right_shift, 2) {
    const Expr *shifted = BINARY(SHIFT_RIGHT_ARITHMETIC, x[0], x[1]);
    if (!mlir_integer_or(op, "round", 0)) {
        return shifted;
    }
    const Expr *last = WITH(AND, BINARY(SHIFT_RIGHT_ARITHMETIC, x[0], WITH(SUBTRACT, x[1], 1)), 1);
    return SELECT(ABOVE(x[1], 0), ADD(shifted, last), shifted);
}

static bool verify_multiply(const Operation *op) {
    return tosa_verify(op) &&
           (mlir_is_integer(operand_type(op, 0)->element) ==
                mlir_is_integer(result_type(op, 0)->element) ||
            mlir_invalid(op, "its result and its operands must be all floats or all integers"));
}

FORMULA(multiply, 2) {
    ElementType type = tosa_result_element(op);
    const Expr *shift = tosa_parameter(importer, op, 2, "shift", ELEMENT_I64);
    if (element_is_float(type) || expr_is(shift, 0)) {
        return MULTIPLY(expr_convert(pool, type, x[0]), expr_convert(pool, type, x[1]));
    }
    return tosa_apply_scale(pool, x[0], x[1], shift, false);
}

FORMULA(negate, 1) {
    ElementType type = x[0]->type;
    if (element_is_float(type) || element_info(type)->bits >= 32) {
        return NEGATE(x[0]);
    }
    const Expr *input_zero =
        tosa_parameter(importer, op, 1, "quantization_info.input_zp", ELEMENT_I32);
    const Expr *output_zero =
        tosa_parameter(importer, op, 2, "quantization_info.output_zp", ELEMENT_I32);
    const Expr *negated = SUBTRACT(input_zero, expr_convert(pool, ELEMENT_I32, x[0]));
    return tosa_clip(pool, ADD(negated, output_zero), type);
}

// `side` is "min" or "max".
static const Attribute *clamp_bound(const Operation *op, const char *side) {
    Arena *arena = op->module->arena;
    bool floats = operand_type(op, 0)->element->number == KIND_FLOAT;
    const char *older = arena_format(arena, "%s_%s", side, floats ? "fp" : "int");
    return mlir_attribute(op, mlir_has(op, older) ? older : arena_format(arena, "%s_val", side),
                          floats ? ATTRIBUTE_FLOAT : ATTRIBUTE_INTEGER);
}

static bool verify_clamp(const Operation *op) {
    CHECK(tosa_verify(op));
    const Attribute *low = clamp_bound(op, "min");
    const Attribute *high = clamp_bound(op, "max");
    REQUIRE(low->real <= high->real && low->integer <= high->integer,
            "its lower bound must not be above its upper one");
    return true;
}

static const Expr *bound_value(ExprPool *pool, ElementType type, const Attribute *bound) {
    if (bound->kind == ATTRIBUTE_FLOAT) {
        return expr_float(pool, type, bound->real);
    }
    return expr_convert(pool, type,
                        tosa_clip(pool, expr_integer(pool, ELEMENT_I64, bound->integer), type));
}

FORMULA(clamp, 1) {
    const Expr *low = bound_value(pool, x[0]->type, clamp_bound(op, "min"));
    const Expr *high = bound_value(pool, x[0]->type, clamp_bound(op, "max"));
    const Expr *clamped = MINIMUM(MAXIMUM(x[0], low), high);
    return tosa_ignores_nan(op) ? SELECT(NOT_EQUAL(x[0], x[0]), low, clamped) : clamped;
}

FORMULA(cast, 1) {
    bool rounds = element_is_float(x[0]->type) && mlir_is_integer(result_type(op, 0)->element);
    return rounds ? UNARY(ROUND_EVEN, x[0]) : x[0];
}

enum { BYTE_TABLE_LENGTH = 256, WORD_TABLE_LENGTH = 513, FRACTION_BITS = 7 };

static bool verify_table(const Operation *op) {
    CHECK(tosa_verify(op));
    int bits = operand_type(op, 0)->element->bits;
    REQUIRE(bits == 8 || bits == 16, "it takes i8 or i16");
    return mlir_check_size_vector(op, 1, bits == 8 ? BYTE_TABLE_LENGTH : WORD_TABLE_LENGTH);
}

static const Expr *look_up(Importer *importer, const Operation *op, const Expr *entry) {
    const Expr *position = expr_convert(importer->pool, ELEMENT_INDEX, entry);
    return expr_convert(importer->pool, ELEMENT_I32,
                        build_read(importer->builder, importer_tensor(importer, op, 1), &position));
}

// 16 bits interpolate between two entries.
FORMULA(table, 1) {
    int bits = element_info(x[0]->type)->bits;
    const Expr *value = expr_bitcast(pool, element_as_integer(x[0]->type, true), x[0]);
    value = PLUS(expr_convert(pool, ELEMENT_I32, value), 1 << (bits - 1));
    if (bits == 8) {
        return look_up(importer, op, value);
    }
    const Expr *entry = WITH(SHIFT_RIGHT_LOGICAL, value, FRACTION_BITS);
    const Expr *base = look_up(importer, op, entry);
    const Expr *slope = SUBTRACT(look_up(importer, op, PLUS(entry, 1)), base);
    const Expr *fraction = WITH(AND, value, (1 << FRACTION_BITS) - 1);
    return ADD(WITH(SHIFT_LEFT, base, FRACTION_BITS), MULTIPLY(slope, fraction));
}

static bool rounds_twice(const Operation *op) {
    return mlir_choice(op, "rounding_mode", "SINGLE_ROUND INEXACT_ROUND DOUBLE_ROUND") == 2;
}

static bool verify_scaling(const Operation *op) {
    CHECK(tosa_verify(op));
    rounds_twice(op);
    REQUIRE(!mlir_integer_or(op, "per_channel", 0) || result_type(op, 0)->dims.count,
            "a tensor of rank 0 has no channels");
    return true;
}

FORMULA(apply_scale, 3) {
    return tosa_apply_scale(pool, x[0], x[1], x[2], rounds_twice(op));
}

// The type that rescale reads a signless one as.
static ElementType rescaled_type(const Operation *op, ElementType type, const char *flag) {
    return mlir_integer_or(op, flag, 0) ? element_as_integer(type, false) : type;
}

static const Expr *scale_part(Importer *importer, const Operation *op, int operand) {
    if (!mlir_integer_or(op, "per_channel", 0)) {
        return tosa_parameter(importer, op, operand, "", ELEMENT_I64);
    }
    Shape shape = importer_tensor(importer, op, 0)->shape;
    Tensor *parts = importer_tensor(importer, op, operand);
    build_equal_size(importer->builder, parts->shape.dims[0], shape.dims[shape.rank - 1]);
    return build_read(importer->builder, parts,
                      build_indices(importer->builder, shape) + shape.rank - 1);
}

FORMULA(rescale, 1) {
    ElementType input = rescaled_type(op, x[0]->type, "input_unsigned");
    ElementType output = rescaled_type(op, tosa_result_element(op), "output_unsigned");
    const Expr *input_zero =
        expr_convert(pool, ELEMENT_I64, tosa_parameter(importer, op, 3, "", input));
    const Expr *output_zero =
        expr_convert(pool, ELEMENT_I64, tosa_parameter(importer, op, 4, "", output));
    const Expr *value =
        SUBTRACT(expr_convert(pool, ELEMENT_I64, expr_bitcast(pool, input, x[0])), input_zero);
    const Expr *multiplier = scale_part(importer, op, 1);
    const Expr *shift = scale_part(importer, op, 2);
    bool twice = rounds_twice(op) && mlir_integer_or(op, "scale32", 1);
    value = tosa_apply_scale(pool, value, multiplier, shift, twice);
    return tosa_clip(pool, ADD(value, output_zero), output);
}

#define UNARY_OP(name, function, elements)                              \
    TOSA_OP(name, "=r > =n", elements, tosa_verify, translate_function, \
            .variant = FUNCTION_##function)
#define BINARY_OP(name, function, elements)                                \
    TOSA_OP(name, "<r <r > =n", elements, tosa_verify, translate_function, \
            .variant = FUNCTION_##function)
#define COMPARISON(name, comparison)                                         \
    TOSA_OP(name, "<n <a > =b", ANY_REAL, tosa_verify, translate_comparison, \
            .variant = (comparison))

const OpDefinition TOSA_ELEMENTWISE_OPS[] = {
    UNARY_OP("abs", ABS, REALS),
    UNARY_OP("bitwise_not", NOT, BOOLEANS | INTEGERS),
    UNARY_OP("logical_not", NOT, BOOLEANS),
    UNARY_OP("clz", LEADING_ZEROS, INTEGERS),
    UNARY_OP("ceil", CEIL, FLOATS),
    UNARY_OP("floor", FLOOR, FLOATS),
    UNARY_OP("cos", COS, FLOATS),
    UNARY_OP("sin", SIN, FLOATS),
    UNARY_OP("erf", ERF, FLOATS),
    UNARY_OP("exp", EXP, FLOATS),
    UNARY_OP("log", LOG, FLOATS),
    UNARY_OP("rsqrt", RSQRT, FLOATS),
    UNARY_OP("sigmoid", LOGISTIC, FLOATS),
    UNARY_OP("tanh", TANH, FLOATS),
    BINARY_OP("add", ADD, REALS),
    BINARY_OP("sub", SUBTRACT, REALS),
    BINARY_OP("pow", POWER, FLOATS),
    BINARY_OP("intdiv", DIVIDE, INTEGERS),
    BINARY_OP("int_div", DIVIDE, INTEGERS),
    BINARY_OP("div", DIVIDE, INTEGERS),
    BINARY_OP("bitwise_and", AND, BOOLEANS | INTEGERS),
    BINARY_OP("bitwise_or", OR, BOOLEANS | INTEGERS),
    BINARY_OP("bitwise_xor", XOR, BOOLEANS | INTEGERS),
    BINARY_OP("logical_and", AND, BOOLEANS),
    BINARY_OP("logical_or", OR, BOOLEANS),
    BINARY_OP("logical_xor", XOR, BOOLEANS),
    BINARY_OP("logical_left_shift", SHIFT_LEFT, INTEGERS),
    BINARY_OP("logical_right_shift", SHIFT_RIGHT_LOGICAL, INTEGERS),
    COMPARISON("equal", COMPARE_EQUAL),
    COMPARISON("greater", COMPARE_GREATER),
    COMPARISON("greater_equal", COMPARE_GREATER_EQUAL),
    TOSA_OP("maximum", "<r <r > =n", REALS, tosa_verify, translate_extreme, .variant = OP_MAXIMUM),
    TOSA_OP("minimum", "<r <r > =n", REALS, tosa_verify, translate_extreme, .variant = OP_MINIMUM),
    TOSA_OP("select", "<b <r <r > =n", BOOLEANS, tosa_verify, translate_select),
    TOSA_OP("reciprocal", "=r > =n", FLOATS, tosa_verify, translate_reciprocal),
    TOSA_OP("arithmetic_right_shift", "<r <r > =n", INTEGERS, tosa_verify, translate_right_shift),
    TOSA_OP("mul", "<n <a | *i > =n", REALS, verify_multiply, translate_multiply),
    TOSA_OP("negate", "=r | *r *r > =n", REALS, tosa_verify, translate_negate),
    TOSA_OP("clamp", "=r > =n", REALS, verify_clamp, translate_clamp),
    TOSA_OP("cast", "=n > =n", ANY_REAL, tosa_verify, translate_cast),
    TOSA_OP("table", "=i 1a > =i", INTEGERS, verify_table, translate_table),
    TOSA_OP("apply_scale", "<i <i <i > =i", INTEGERS, verify_scaling, translate_apply_scale),
    TOSA_OP("rescale", "=i 1i 1i *i *i > =i", INTEGERS, verify_scaling, translate_rescale,
            .traits = TRAIT_I48),
    BINARY_OP("add_shape", ADD, INTEGERS),
    BINARY_OP("sub_shape", SUBTRACT, INTEGERS),
    BINARY_OP("mul_shape", MULTIPLY, INTEGERS),
    BINARY_OP("div_floor_shape", DIVIDE, INTEGERS),
    BINARY_OP("mod_shape", REMAINDER, INTEGERS),
    BINARY_OP("max_shape", MAXIMUM, INTEGERS),
    BINARY_OP("min_shape", MINIMUM, INTEGERS),
    {0},
};
