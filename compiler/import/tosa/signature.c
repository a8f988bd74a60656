// What all TOSA operations share: their syntax, their signatures, and their small operands.
#include <string.h>

#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/tosa/tosa.h"

const AttributeDefinition TOSA_ATTRIBUTES[] = {
    {"unary_quant", "input_zp output_zp"},
    {"conv_quant", "input_zp weight_zp"},
    {"matmul_quant", "a_zp b_zp"},
    {"pad_quant", "input_zp"},
    {0},
};

void tosa_parse_attributes(Parser *parser, Operation *op) {
    if (!parser_accept(parser, "{")) {
        return;
    }
    for (int count = 0; parser_more(parser, count, "}"); count++) {
        const char *name = parse_name(parser);
        Attribute *value = attribute_create(parser, ATTRIBUTE_UNIT);
        if (parser_accept(parser, "=")) {
            bool bare = parser_peek(parser) >= 'A' && parser_peek(parser) <= 'Z';
            value = bare ? parse_bare_attribute(parser) : parse_attribute(parser);
        }
        parser_add_entry(parser, &op->attributes, name, value);
    }
}

static bool check_word(const Operation *op, const char *what, const Type *type, const char *word) {
    const Type *result = result_type(op, 0);
    int rank = type->dims.count;
    int wanted = word[0] == '=' || word[0] == '<' ? result->dims.count : word[0] - '0';
    REQUIRE(word[0] == '*' || rank == wanted || (word[0] == '<' && rank < wanted),
            "%s is %s, but must have rank %d", what, type_text(op, type), wanted);
    REQUIRE(type->element->number != KIND_COMPLEX, "%s cannot be complex", what);
    REQUIRE(word[1] != 'i' || mlir_is_integer(type->element), "%s is %s, but must hold integers",
            what, type_text(op, type));
    const Type *element = word[1] == 'b' ? scalar_type(op, ELEMENT_I1) : type->element;
    element = word[1] == 'a' ? operand_type(op, 0)->element : element;
    element = word[1] == 'r' ? result->element : element;
    REQUIRE(mlir_types_equal(type->element, element), "%s is %s, but must hold %s", what,
            type_text(op, type), element->name);
    return true;
}

bool tosa_verify(const Operation *op) {
    const char *word = op->definition->detail;
    int count = 0;
    for (bool optional = false; *word != '>'; word += strcspn(word, " ") + 1) {
        optional |= *word == '|';
        REQUIRE(count < op->operands.count || optional, "it lacks operand %d", count);
        if (*word != '|' && count < op->operands.count) {
            const char *what = arena_format(op->module->arena, "operand %d", count);
            CHECK(check_word(op, what, operand_type(op, count++), word));
        }
    }
    REQUIRE(count == op->operands.count, "it has more than %d operands", count);
    for (int i = 0; i < op->results.count; i++) {
        CHECK(check_word(op, "the result", result_type(op, i), word + 2));
    }
    tosa_ignores_nan(op);
    return mlir_check_kind(op, 0, op->definition->kinds);
}

bool tosa_verify_with_axis(const Operation *op) {
    return tosa_verify(op) &&
           mlir_check_axis(op, "axis", mlir_integer(op, "axis"), operand_type(op, 0)->dims.count);
}

bool tosa_check_shape(const Operation *op, int operand, const char *name, int count) {
    if (operand >= op->operands.count) {
        return mlir_check_length(op, name, mlir_integers(op, name), count);
    }
    REQUIRE(mlir_element_count(operand_type(op, operand)->dims) == count,
            "operand %d must have %d entries", operand, count);
    return true;
}

bool tosa_ignores_nan(const Operation *op) {
    return mlir_has(op, "nan_mode") && mlir_choice(op, "nan_mode", "PROPAGATE IGNORE") == 1;
}

ElementType tosa_result_element(const Operation *op) {
    return result_type(op, 0)->element->stored;
}

const Expr **tosa_shape(Importer *importer, const Operation *op, int operand, const char *name) {
    if (operand >= op->operands.count) {
        return build_shape(importer->builder, mlir_integers(op, name)).dims;
    }
    return build_size_values(importer->builder, importer_tensor(importer, op, operand)).items;
}

const Expr *tosa_parameter(Importer *importer, const Operation *op, int operand, const char *name,
                           ElementType type) {
    ExprPool *pool = importer->pool;
    if (operand >= op->operands.count) {
        return expr_integer(pool, type, mlir_integer_or(op, name, 0));
    }
    Tensor *tensor = importer_tensor(importer, op, operand);
    build_equal_size(importer->builder, shape_count(pool, tensor->shape), expr_size(pool, 1));
    const Expr **origin = shape_position(pool, tensor->shape, expr_size(pool, 0));
    return expr_convert(pool, type, build_read(importer->builder, tensor, origin));
}

TensorList tosa_map(Importer *importer, const Operation *op, Shape domain, const Expr *value) {
    value = expr_convert(importer->pool, tosa_result_element(op), value);
    return tensors_of(importer->builder, graph_map(importer->builder->graph, domain, value));
}

const Expr *tosa_apply_scale(ExprPool *pool, const Expr *value, const Expr *multiplier,
                             const Expr *shift, bool double_round) {
    value = expr_convert(pool, ELEMENT_I64, value);
    shift = expr_convert(pool, ELEMENT_I64, shift);
    const Expr *round = WITH(SHIFT_RIGHT_LOGICAL, BINARY(SHIFT_LEFT, CONSTANT(shift, 1), shift), 1);
    if (double_round) {
        const Expr *half = CONSTANT(value, 1 << 30);
        const Expr *outward = SELECT(BELOW(value, 0), NEGATE(half), half);
        round = SELECT(ABOVE(shift, 31), ADD(round, outward), round);
    }
    const Expr *product = MULTIPLY(value, expr_convert(pool, ELEMENT_I64, multiplier));
    return BINARY(SHIFT_RIGHT_ARITHMETIC, ADD(product, round), shift);
}

const Expr *tosa_clip(ExprPool *pool, const Expr *value, ElementType type) {
    if (element_info(type)->bits >= element_info(value->type)->bits) {
        return value;
    }
    // Conversion to an integer saturates.
    const Expr *lowest = expr_convert(pool, value->type, expr_float(pool, type, -INFINITY));
    const Expr *highest = expr_convert(pool, value->type, expr_float(pool, type, INFINITY));
    return MINIMUM(MAXIMUM(value, lowest), highest);
}
