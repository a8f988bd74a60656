// Dense constants, which are spelled alike in StableHLO, CHLO and arith.
#include "compiler/import/mlir/common.h"
#include "compiler/import/mlir/parser.h"

void mlir_parse_constant(Parser *parser, Operation *op) {
    if (parser_accept(parser, "(")) {
        parser_expect(parser, ")");
        parse_dictionary(parser, &op->attributes);
        parse_signature(parser, op);
        return;
    }
    Attribute *value = parse_attribute(parser);
    parser_add_entry(parser, &op->attributes, "value", value);
    const Type *type = value->type ? value->type : mlir_scalar_type(parser->arena, ELEMENT_I1);
    parser_add_result(parser, op, type);
}

bool mlir_verify_constant(const Operation *op) {
    const Attribute *value = mlir_attribute(op, "value", ATTRIBUTE_DENSE);
    REQUIRE(mlir_types_equal(result_type(op, 0), value->type),
            "its result is %s, and its value is %s", type_text(op, result_type(op, 0)),
            type_text(op, value->type));
    return true;
}

static Number first_element(ExprPool *pool, const Attribute *dense) {
    ElementType part = element_part(dense->type->element->stored);
    Number number = {expr_constant(pool, part, scalar_load(part, dense->data, 0))};
    if (dense->type->element->number == KIND_COMPLEX) {
        number.imaginary = expr_constant(pool, part, scalar_load(part, dense->data, 1));
    }
    return number;
}

TensorList mlir_translate_constant(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    const Attribute *dense = mlir_attribute(op, "value", ATTRIBUTE_DENSE);
    Shape shape = build_shape(builder, dense->type->dims);
    if (dense->splat) {
        return tensors_of_array(
            builder, build_map_array(builder, shape, first_element(importer->pool, dense)));
    }
    if (!dense->data && !dense->weight) {
        mlir_invalid(op, "the file has no data for the resource %s", dense->text);
        return (TensorList){0};
    }
    bool is_complex = dense->type->element->number == KIND_COMPLEX;
    ElementType part = element_part(dense->type->element->stored);
    if (mlir_element_count(dense->type->dims) == 0) {
        Tensor *empty = build_zeros(builder, part, shape);
        return tensors_of_array(builder, (Array){empty, is_complex ? empty : NULL});
    }
    Node *node = graph_node(builder->graph, NODE_WEIGHT);
    node->name = dense->weight;
    node->data = dense->weight ? NULL : dense->data;
    shape = is_complex ? build_shape_plus(builder, shape, expr_size(importer->pool, 2)) : shape;
    Tensor *tensor = node_add_result(builder->graph, node, part, shape);
    return tensors_of_array(builder,
                            is_complex ? build_split_pairs(builder, tensor) : (Array){tensor});
}

const OpDefinition MLIR_CONSTANT_OPS[] = {
    {"constant", 0, 1, 0, "{} *", mlir_verify_constant, mlir_translate_constant,
     .parse = mlir_parse_constant, .traits = TRAIT_CONSTANT | TRAIT_ANY_TYPES},
    {0},
};
