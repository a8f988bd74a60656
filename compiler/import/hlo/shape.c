// Operations that make a shape, ask for one, or give a tensor another.
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/hlo/hlo.h"

static bool check_keeps_element(const Operation *op) {
    return mlir_check_result(op, 0, result_type(op, 0)->dims, operand_type(op, 0)->element);
}

// The result's shape is static, or else it is given by the operand after the first `skipped`.
static bool check_shape_source(const Operation *op, int skipped) {
    const Type *result = result_type(op, 0);
    if (op->operands.count > skipped) {
        return mlir_check_size_vector(op, skipped, result->dims.count);
    }
    REQUIRE(mlir_element_count(result->dims) != DYNAMIC_SIZE,
            "its result is %s, but must have a static shape", type_text(op, result));
    return true;
}

static Shape result_shape(Importer *importer, const Operation *op, int skipped) {
    Builder *builder = importer->builder;
    Integers declared = result_type(op, 0)->dims;
    if (op->operands.count == skipped) {
        return build_shape(builder, declared);
    }
    Shape shape = build_shape_value(builder, importer_tensor(importer, op, skipped));
    for (int i = 0; i < shape.rank; i++) {
        if (declared.items[i] != DYNAMIC_SIZE) {
            shape.dims[i] = build_equal_size(builder, expr_size(importer->pool, declared.items[i]),
                                             shape.dims[i]);
        }
    }
    return shape;
}

static bool verify_iota(const Operation *op) {
    REQUIRE(result_type(op, 0)->element->number != KIND_BOOLEAN,
            "its result cannot have the element type i1");
    return check_shape_source(op, 0) &&
           mlir_check_axis(op, "iota_dimension", mlir_integer(op, "iota_dimension"),
                           result_type(op, 0)->dims.count);
}

static TensorList translate_iota(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    Shape shape = result_shape(importer, op, 0);
    const Type *element = result_type(op, 0)->element;
    ElementType part = element_part(element->stored);
    const Expr *index = build_indices(builder, shape)[mlir_integer(op, "iota_dimension")];
    Number value = {expr_convert(importer->pool, part, index),
                    element->part ? expr_constant(importer->pool, part, 0) : NULL};
    return tensors_of_array(builder, build_map_array(builder, shape, value));
}

static bool verify_broadcast_in_dim(const Operation *op) {
    Integers from = operand_type(op, 0)->dims;
    Integers to = result_type(op, 0)->dims;
    Integers axes = mlir_integers(op, "broadcast_dimensions");
    CHECK(mlir_check_length(op, "broadcast_dimensions", axes, from.count));
    CHECK(mlir_check_axes(op, "broadcast_dimensions", axes, to.count));
    for (int i = 0; i < from.count; i++) {
        REQUIRE(from.items[i] == 1 || mlir_sizes_agree(from.items[i], to.items[axes.items[i]]),
                "dimension %d, of size %" PRId64 ", cannot be broadcast to size %" PRId64, i,
                from.items[i], to.items[axes.items[i]]);
    }
    Integers hints =
        integers_join(op->module->arena, mlir_integers_or(op, "known_expanding_dimensions", 0, 0),
                      mlir_integers_or(op, "known_nonexpanding_dimensions", 0, 0));
    return mlir_check_axes(op, "the list of known dimensions", hints, from.count) &&
           check_shape_source(op, 1) && check_keeps_element(op);
}

static Tensor *move_broadcast_in_dim(Importer *importer, const Operation *op) {
    return build_broadcast(importer->builder, importer_tensor(importer, op, 0),
                           result_shape(importer, op, 1),
                           mlir_integers(op, "broadcast_dimensions"));
}

static bool verify_broadcast(const Operation *op) {
    const Type *operand = operand_type(op, 0);
    Integers sizes = mlir_integers(op, "broadcast_sizes");
    return mlir_check_at_least(op, "broadcast_sizes", sizes, 0) &&
           mlir_check_result(op, 0, integers_join(op->module->arena, sizes, operand->dims),
                             operand->element);
}

static Tensor *move_broadcast(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    Tensor *tensor = importer_tensor(importer, op, 0);
    Shape shape = build_shape(builder, mlir_integers(op, "broadcast_sizes"));
    int added = shape.rank;
    for (int i = 0; i < tensor->shape.rank; i++) {
        shape = build_shape_plus(builder, shape, tensor->shape.dims[i]);
    }
    return build_view(builder, tensor, shape, build_indices(builder, shape) + added);
}

static bool verify_reshape(const Operation *op) {
    int64_t from = mlir_element_count(operand_type(op, 0)->dims);
    int64_t to = mlir_element_count(result_type(op, 0)->dims);
    REQUIRE(mlir_sizes_agree(from, to),
            "its operand has %" PRId64 " elements, and its result has %" PRId64, from, to);
    return check_shape_source(op, 1) && check_keeps_element(op);
}

static Tensor *move_reshape(Importer *importer, const Operation *op) {
    return build_reshape(importer->builder, importer_tensor(importer, op, 0),
                         result_shape(importer, op, 1));
}

static bool verify_transpose(const Operation *op) {
    const Type *operand = operand_type(op, 0);
    Integers order = mlir_integers(op, "permutation");
    CHECK(mlir_check_length(op, "permutation", order, operand->dims.count));
    CHECK(mlir_check_axes(op, "permutation", order, operand->dims.count));
    Integers dims = {0};
    FOR_EACH (axis, order) {
        PUSH(op->module->arena, &dims, operand->dims.items[*axis]);
    }
    return mlir_check_result(op, 0, dims, operand->element);
}

static Tensor *move_transpose(Importer *importer, const Operation *op) {
    return build_transpose(importer->builder, importer_tensor(importer, op, 0),
                           mlir_integers(op, "permutation"));
}

static bool verify_reverse(const Operation *op) {
    return mlir_check_axes(op, "dimensions", mlir_integers(op, "dimensions"),
                           operand_type(op, 0)->dims.count) &&
           mlir_verify_identity(op);
}

static Tensor *move_reverse(Importer *importer, const Operation *op) {
    return build_reverse(importer->builder, importer_tensor(importer, op, 0),
                         mlir_integers(op, "dimensions"));
}

static bool verify_bitcast(const Operation *op) {
    const Type *from = operand_type(op, 0);
    const Type *to = result_type(op, 0);
    REQUIRE(!from->element->part == !to->element->part,
            "it cannot turn complex numbers into real ones, or real ones into complex");
    const Type *wide = from->element->bits > to->element->bits ? from : to;
    const Type *narrow = wide == from ? to : from;
    int64_t parts = wide->element->bits / narrow->element->bits;
    Integers dims = integers_join(op->module->arena, wide->dims, (Integers){&parts, parts > 1});
    REQUIRE(parts * narrow->element->bits == wide->element->bits &&
                mlir_shapes_agree(dims, narrow->dims),
            "%s cannot be bit-cast to %s: their shapes and element widths do not match",
            type_text(op, from), type_text(op, to));
    return true;
}

static TensorList translate_bitcast(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    Array array = importer_array(importer, op, 0);
    ElementType part = element_part(result_type(op, 0)->element->stored);
    if (!array.imaginary) {
        return tensors_of(builder, build_bitcast(builder, array.real, part));
    }
    // In memory the parts lie side by side, so they are the last dimension on both sides.
    Tensor *bits = build_bitcast(builder, build_join_pairs(builder, array), part);
    return tensors_of_array(builder, build_split_pairs(builder, bits));
}

static bool verify_get_size(const Operation *op) {
    return mlir_check_axis(op, "dimension", mlir_integer(op, "dimension"),
                           operand_type(op, 0)->dims.count) &&
           mlir_check_result(op, 0, (Integers){0}, scalar_type(op, ELEMENT_I32));
}

static TensorList translate_get_size(Importer *importer, const Operation *op) {
    const Expr *size = importer_tensor(importer, op, 0)->shape.dims[mlir_integer(op, "dimension")];
    return tensors_of(
        importer->builder,
        build_scalar(importer->builder, expr_convert(importer->pool, ELEMENT_I32, size)));
}

static bool verify_set_size(const Operation *op) {
    const Type *operand = operand_type(op, 0);
    int64_t axis = mlir_integer(op, "dimension");
    CHECK(mlir_check_axis(op, "dimension", axis, operand->dims.count));
    Integers dims = integers_copy(op->module->arena, operand->dims);
    dims.items[axis] = DYNAMIC_SIZE;
    return mlir_check_scalar(op, 1, INTEGERS) && mlir_check_result(op, 0, dims, operand->element);
}

static Tensor *move_set_size(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    Tensor *tensor = importer_tensor(importer, op, 0);
    int axis = (int)mlir_integer(op, "dimension");
    const Expr *size = build_size_value(builder, importer_tensor(importer, op, 1), 0);
    Shape shape = build_shape_with(builder, tensor->shape, axis, build_valid_size(builder, size));
    const Expr **position = build_indices(builder, shape);
    const Expr *kept = expr_less(pool, position[axis], tensor->shape.dims[axis]);
    return graph_map(builder->graph, shape,
                     expr_select(pool, kept, build_read(builder, tensor, position),
                                 expr_constant(pool, tensor->type, 0)));
}

const OpDefinition HLO_SHAPE_OPS[] = {
    {"iota", 0, 1, 0, "dim = $iota_dimension :types", verify_iota, translate_iota},
    {"dynamic_iota", 1, 1, 0, "% , dim = $iota_dimension :types", verify_iota, translate_iota},
    {"broadcast_in_dim", 1, 1, 0, "% , dims = $broadcast_dimensions :types",
     verify_broadcast_in_dim, .move = move_broadcast_in_dim},
    {"dynamic_broadcast_in_dim", 2, 1, 0, "% , dims = $broadcast_dimensions :types",
     verify_broadcast_in_dim, .move = move_broadcast_in_dim},
    {"broadcast", 1, 1, 0, "% , sizes = $broadcast_sizes :types", verify_broadcast,
     .move = move_broadcast},
    {"reshape", 1, 1, 0, "% :types", verify_reshape, .move = move_reshape},
    {"dynamic_reshape", 2, 1, 0, "% :types", verify_reshape, .move = move_reshape},
    {"transpose", 1, 1, 0, "% , dims = $permutation :types", verify_transpose,
     .move = move_transpose},
    {"reverse", 1, 1, 0, "% , dims = $dimensions :types", verify_reverse, .move = move_reverse},
    {"bitcast_convert", 1, 1, 0, "% :types", verify_bitcast, translate_bitcast},
    {"get_dimension_size", 1, 1, 0, "% , dim = $dimension :types", verify_get_size,
     translate_get_size},
    {"set_dimension_size", 2, 1, 0, "% , dim = $dimension :types", verify_set_size,
     .move = move_set_size},
    {0},
};
