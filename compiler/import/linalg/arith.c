// The arith and index dialects.
#include "compiler/import/decompose/formula.h"
#include "compiler/import/linalg/scalar.h"

static const char INTEGER_PREDICATES[] = "eq ne slt sle sgt sge ult ule ugt uge";

static bool is_whole(Number x) {
    return !element_is_float(x.real->type);
}

// `x` as a number with or without a sign. An i1 becomes 8 bits wide.
static const Expr *read_as(ExprPool *pool, const Expr *x, bool is_signed) {
    ElementType type = element_as_integer(x->type, is_signed);
    if (x->type != ELEMENT_I1) {
        return expr_bitcast(pool, type, x);
    }
    return is_signed ? NEGATE(expr_convert(pool, type, x)) : expr_convert(pool, type, x);
}

Number arith_cast(ExprPool *pool, ElementType type, Number x, bool is_signed) {
    if (x.real->type == type && !x.imaginary) {
        return x;
    }
    if (is_whole(x) && (is_signed || x.real->type != ELEMENT_I1)) {
        x.real = read_as(pool, x.real, is_signed);
    }
    if (element_is_float(element_part(type))) {
        return number_convert(pool, type, x);
    }
    const Expr *whole = expr_convert(
        pool, element_as_integer(type, is_whole(x) ? element_is_signed(type) : is_signed), x.real);
    return (Number){type == ELEMENT_I1 ? expr_convert(pool, type, WITH(AND, whole, 1))
                                       : expr_bitcast(pool, type, whole)};
}

Number arith_apply(ExprPool *pool, Function function, Number x, Number y, bool is_signed) {
    ElementType type = x.real->type;
    bool bitwise = function == FUNCTION_AND || function == FUNCTION_OR || function == FUNCTION_XOR;
    if (!is_whole(x) || bitwise) {
        return number_apply(pool, function, x, y);
    }
    x.real = read_as(pool, x.real, is_signed);
    y.real = y.real ? read_as(pool, y.real, is_signed) : NULL;
    return arith_cast(pool, type, number_apply(pool, function, x, y), is_signed);
}

FORMULA(extreme_number) {
    return (Number){number_extreme(pool, (Op)op->definition->variant, x[0].real, x[1].real)};
}

// Rounds up if the variant is 1, and down if it is -1.
FORMULA(rounded_quotient) {
    bool is_signed = !scalar_rule(op)->is_unsigned;
    const Expr *a = read_as(pool, x[0].real, is_signed);
    const Expr *b = read_as(pool, x[1].real, is_signed);
    const Expr *negative = NOT_EQUAL(BELOW(a, 0), BELOW(b, 0));
    const Expr *inexact = NOT(IS(expr_remainder(pool, a, b), 0));
    const Expr *moves = AND(inexact, op->definition->variant < 0 ? negative : NOT(negative));
    const Expr *quotient = DIVIDE(a, b);
    quotient = SELECT(moves, PLUS(quotient, op->definition->variant), quotient);
    return arith_cast(pool, x[0].real->type, (Number){quotient}, is_signed);
}

FORMULA(extended_sum) {
    Number sum = arith_apply(pool, FUNCTION_ADD, x[0], x[1], false);
    if (result == 0) {
        return sum;
    }
    return (Number){LESS(read_as(pool, sum.real, false), read_as(pool, x[0].real, false))};
}

FORMULA(extended_product) {
    return arith_apply(pool, result ? FUNCTION_MULTIPLY_HIGH : FUNCTION_MULTIPLY, x[0], x[1],
                       !scalar_rule(op)->is_unsigned);
}

FORMULA(compare_integers) {
    static const Comparison ORDERS[] = {COMPARE_LESS, COMPARE_LESS_EQUAL, COMPARE_GREATER,
                                        COMPARE_GREATER_EQUAL};
    int predicate = scalar_predicate(op);
    if (predicate < 2) {
        return (Number){number_compare(pool, (Comparison)predicate, x[0], x[1])};
    }
    bool is_signed = predicate < 2 + (int)COUNT_OF(ORDERS);
    Number a = {read_as(pool, x[0].real, is_signed)};
    Number b = {read_as(pool, x[1].real, is_signed)};
    return (Number){number_compare(pool, ORDERS[(predicate - 2) % 4], a, b)};
}

// Each of the last eight predicates is the negation of one of the first eight.
FORMULA(compare_floats) {
    const Expr *a = x[0].real;
    const Expr *b = x[1].real;
    const Expr *ordered[] = {expr_boolean(pool, false),
                             EQUAL(a, b),
                             LESS(b, a),
                             LESS_EQUAL(b, a),
                             LESS(a, b),
                             LESS_EQUAL(a, b),
                             OR(LESS(a, b), LESS(b, a)),
                             AND(EQUAL(a, a), EQUAL(b, b))};
    static const int NEGATION_OF[] = {6, 5, 4, 3, 2, 1, 7, 0};
    int predicate = scalar_predicate(op);
    return (Number){predicate < 8 ? ordered[predicate] : NOT(ordered[NEGATION_OF[predicate - 8]])};
}

FORMULA(choose) {
    return number_select(pool, x[0].real, x[1], x[2]);
}

FORMULA(cast) {
    ElementType type = mlir_element(result_type(op, 0))->stored;
    return arith_cast(pool, type, x[0], !scalar_rule(op)->is_unsigned);
}

FORMULA(bitcast) {
    return (Number){expr_bitcast(pool, mlir_element(result_type(op, 0))->stored, x[0].real)};
}

static bool verify_constant(const Operation *op) {
    const Type *type = result_type(op, 0);
    if (type->kind == TYPE_TENSOR) {
        return mlir_verify_constant(op);
    }
    REQUIRE(type->number != KIND_COMPLEX, "its result cannot be complex");
    const Attribute *value = mlir_attribute(
        op, "value", type->number == KIND_FLOAT ? ATTRIBUTE_FLOAT : ATTRIBUTE_INTEGER);
    return !value->type || mlir_check_result_type(op, 0, value->type);
}

static TensorList translate_constant(Importer *importer, const Operation *op) {
    const Type *type = result_type(op, 0);
    if (type->kind == TYPE_TENSOR) {
        return mlir_translate_constant(importer, op);
    }
    const Attribute *value = mlir_find(op->attributes, "value");
    const Expr *number = type->number == KIND_FLOAT
                             ? expr_float(importer->pool, type->stored, value->real)
                             : expr_integer(importer->pool, type->stored, value->integer);
    return tensors_of(importer->builder, build_scalar(importer->builder, number));
}

#define UNSIGNED(name, function) \
    SCALAR_OP(name, 2, 1, WHOLE, FUNCTION_##function, scalar_function, .is_unsigned = true)
#define CAST(name, from, to, without_sign) \
    SCALAR_OP(name, 1, 1, from, 0, cast, TYPING_CAST, without_sign, to)

const OpDefinition ARITH_OPS[] = {
    {"constant", 0, 1, 0, "{} *", verify_constant, translate_constant, .parse = mlir_parse_constant,
     .traits = TRAIT_CONSTANT | TRAIT_SCALARS},
    SCALAR_FUNCTION("addf", 2, FLOATS, ADD),
    SCALAR_FUNCTION("subf", 2, FLOATS, SUBTRACT),
    SCALAR_FUNCTION("mulf", 2, FLOATS, MULTIPLY),
    SCALAR_FUNCTION("divf", 2, FLOATS, DIVIDE),
    SCALAR_FUNCTION("remf", 2, FLOATS, REMAINDER),
    SCALAR_FUNCTION("negf", 1, FLOATS, NEGATE),
    SCALAR_FUNCTION("maximumf", 2, FLOATS, MAXIMUM),
    SCALAR_FUNCTION("minimumf", 2, FLOATS, MINIMUM),
    SCALAR_FUNCTION("maxf", 2, FLOATS, MAXIMUM),
    SCALAR_FUNCTION("minf", 2, FLOATS, MINIMUM),
    SCALAR_OP("maxnumf", 2, 1, FLOATS, OP_MAXIMUM, extreme_number),
    SCALAR_OP("minnumf", 2, 1, FLOATS, OP_MINIMUM, extreme_number),
    SCALAR_FUNCTION("addi", 2, WHOLE, ADD),
    SCALAR_FUNCTION("subi", 2, WHOLE, SUBTRACT),
    SCALAR_FUNCTION("muli", 2, WHOLE, MULTIPLY),
    SCALAR_FUNCTION("divsi", 2, WHOLE, DIVIDE),
    SCALAR_FUNCTION("remsi", 2, WHOLE, REMAINDER),
    SCALAR_FUNCTION("maxsi", 2, WHOLE, MAXIMUM),
    SCALAR_FUNCTION("minsi", 2, WHOLE, MINIMUM),
    SCALAR_FUNCTION("andi", 2, WHOLE, AND),
    SCALAR_FUNCTION("ori", 2, WHOLE, OR),
    SCALAR_FUNCTION("xori", 2, WHOLE, XOR),
    SCALAR_FUNCTION("shli", 2, WHOLE, SHIFT_LEFT),
    SCALAR_FUNCTION("shrsi", 2, WHOLE, SHIFT_RIGHT_ARITHMETIC),
    SCALAR_FUNCTION("shrui", 2, WHOLE, SHIFT_RIGHT_LOGICAL),
    UNSIGNED("divui", DIVIDE),
    UNSIGNED("remui", REMAINDER),
    UNSIGNED("maxui", MAXIMUM),
    UNSIGNED("minui", MINIMUM),
    SCALAR_OP("ceildivsi", 2, 1, WHOLE, 1, rounded_quotient),
    SCALAR_OP("ceildivui", 2, 1, WHOLE, 1, rounded_quotient, .is_unsigned = true),
    SCALAR_OP("floordivsi", 2, 1, WHOLE, -1, rounded_quotient),
    SCALAR_OP("addui_extended", 2, 2, INTEGERS, 0, extended_sum, TYPING_CARRY),
    SCALAR_OP("mulsi_extended", 2, 2, INTEGERS, 0, extended_product),
    SCALAR_OP("mului_extended", 2, 2, INTEGERS, 0, extended_product, .is_unsigned = true),
    SCALAR_OP("cmpi", 2, 1, WHOLE, 0, compare_integers, TYPING_COMPARE,
              .predicates = INTEGER_PREDICATES),
    SCALAR_OP("cmpf", 2, 1, FLOATS, 0, compare_floats, TYPING_COMPARE,
              .predicates = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"),
    SCALAR_OP("select", 3, 1, ANY_ELEMENT, 0, choose, TYPING_SELECT),
    CAST("extf", FLOATS, FLOATS, false),
    CAST("truncf", FLOATS, FLOATS, false),
    CAST("extsi", WHOLE, WHOLE, false),
    CAST("extui", WHOLE, WHOLE, true),
    CAST("trunci", WHOLE, WHOLE, false),
    CAST("index_cast", WHOLE, WHOLE, false),
    CAST("index_castui", WHOLE, WHOLE, true),
    CAST("sitofp", WHOLE, FLOATS, false),
    CAST("uitofp", WHOLE, FLOATS, true),
    CAST("fptosi", FLOATS, WHOLE, false),
    CAST("fptoui", FLOATS, WHOLE, true),
    // Its variant says that the widths must be equal.
    SCALAR_OP("bitcast", 1, 1, WHOLE | FLOATS, 1, bitcast, TYPING_CAST, false, WHOLE | FLOATS),
    {0},
};

// The index dialect leaves out the types that are always `index`.
static void parse_indices(Parser *parser, Operation *op) {
    bool compares = scalar_rule(op)->typing == TYPING_COMPARE;
    if (compares) {
        parser_add_entry(parser, &op->attributes, "predicate", parse_bare_attribute(parser));
        parse_operand_list(parser, op, "()");
    } else {
        parse_operands(parser, op);
    }
    parser_add_result(parser, op,
                      compares ? scalar_type(op, ELEMENT_I1) : linalg_index_type(parser->arena));
}

static void parse_index_constant(Parser *parser, Operation *op) {
    parser_add_entry(parser, &op->attributes, "value", parse_bare_attribute(parser));
    parser_add_result(parser, op, linalg_index_type(parser->arena));
}

#define INDEX_OP(name, number, ...)                                                     \
    {                                                                                   \
        name, 2, 1, 0, "* {}", scalar_verify, scalar_translate, .parse = parse_indices, \
            .traits = TRAIT_SCALARS, .variant = (number), .kinds = INTEGERS,            \
            .detail = &(const Rule) {                                                   \
            __VA_ARGS__                                                                 \
        }                                                                               \
    }
#define INDEX_FUNCTION(name, function, without_sign) \
    INDEX_OP(name, FUNCTION_##function, scalar_function, .is_unsigned = (without_sign))

const OpDefinition INDEX_OPS[] = {
    {"constant", 0, 1, 0, "{} *", verify_constant, translate_constant,
     .parse = parse_index_constant, .traits = TRAIT_SCALARS},
    INDEX_FUNCTION("add", ADD, false),
    INDEX_FUNCTION("sub", SUBTRACT, false),
    INDEX_FUNCTION("mul", MULTIPLY, false),
    INDEX_FUNCTION("divs", DIVIDE, false),
    INDEX_FUNCTION("divu", DIVIDE, true),
    INDEX_FUNCTION("rems", REMAINDER, false),
    INDEX_FUNCTION("remu", REMAINDER, true),
    INDEX_FUNCTION("maxs", MAXIMUM, false),
    INDEX_FUNCTION("maxu", MAXIMUM, true),
    INDEX_FUNCTION("mins", MINIMUM, false),
    INDEX_FUNCTION("minu", MINIMUM, true),
    INDEX_FUNCTION("and", AND, false),
    INDEX_FUNCTION("or", OR, false),
    INDEX_FUNCTION("xor", XOR, false),
    INDEX_FUNCTION("shl", SHIFT_LEFT, false),
    INDEX_FUNCTION("shrs", SHIFT_RIGHT_ARITHMETIC, false),
    INDEX_FUNCTION("shru", SHIFT_RIGHT_LOGICAL, false),
    INDEX_OP("ceildivs", 1, rounded_quotient),
    INDEX_OP("ceildivu", 1, rounded_quotient, .is_unsigned = true),
    INDEX_OP("floordivs", -1, rounded_quotient),
    INDEX_OP("cmp", 0, compare_integers, TYPING_COMPARE, .predicates = INTEGER_PREDICATES),
    CAST("casts", WHOLE, WHOLE, false),
    CAST("castu", WHOLE, WHOLE, true),
    {0},
};

// Lowerings leave this between integers that differ only in their sign.
const OpDefinition CONVERSION_OPS[] = {
    SCALAR_OP("unrealized_conversion_cast", 1, 1, INTEGERS, 1, bitcast, TYPING_CAST, false,
              INTEGERS),
    {0},
};
