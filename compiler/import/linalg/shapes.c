// The operations of the tensor dialect that make, tell or change a shape.
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/linalg/linalg.h"

static bool verify_empty(const Operation *op) {
    return linalg_check_tensor(op, result_type(op, 0), "result") &&
           linalg_check_dynamic_sizes(op, 0);
}

static Tensor *move_empty(Importer *importer, const Operation *op) {
    return build_zeros(importer->builder, element_part(mlir_element(result_type(op, 0))->stored),
                       linalg_result_shape(importer, op, 0));
}

static void parse_initial_sizes(Parser *parser, Operation *op) {
    parse_mixed(parser, op, "static_sizes", "[]");
}

static void parse_query(Parser *parser, Operation *op) {
    parse_operand_type(parser, op, 0);
    parser_add_result(parser, op, linalg_index_type(parser->arena));
}

static bool verify_query(const Operation *op) {
    return linalg_check_tensor(op, operand_type(op, 0), "operand") &&
           linalg_check_indices(op, 1, op->operands.count - 1) &&
           mlir_check_result_type(op, 0, linalg_index_type(op->module->arena));
}

static TensorList translate_dim(Importer *importer, const Operation *op) {
    ExprPool *pool = importer->pool;
    Shape shape = importer_tensor(importer, op, 0)->shape;
    const Expr *values[] = {linalg_position(importer, op, 1), expr_size(pool, shape.rank)};
    if (expr_is_size(values[0])) {
        build_check(importer->builder, expr_within(pool, values[0], values[1]),
                    "there is no dimension {0} in a tensor of rank {1}", (ExprList){values, 2});
    }
    const Expr *size = expr_size(pool, 0);
    for (int axis = 0; axis < shape.rank; axis++) {
        size = SELECT(EQUAL(values[0], expr_size(pool, axis)), shape.dims[axis], size);
    }
    return linalg_index_result(importer, op, size);
}

static TensorList translate_rank(Importer *importer, const Operation *op) {
    return linalg_index_result(importer, op,
                               expr_size(importer->pool, operand_type(op, 0)->dims.count));
}

static bool verify_bitcast(const Operation *op) {
    const Type *source = operand_type(op, 0);
    const Type *element = result_type(op, 0)->element;
    REQUIRE(element->bits == source->element->bits && !element->part && !source->element->part,
            "its element types must be real, and of the same width");
    return mlir_check_result(op, 0, source->dims, element);
}

static Tensor *move_bitcast(Importer *importer, const Operation *op) {
    return build_bitcast(importer->builder, importer_tensor(importer, op, 0),
                         result_type(op, 0)->element->stored);
}

// The number of dimensions in each group of `reassociation`, which must list `rank` in order.
static bool find_groups(const Operation *op, const Type *expanded, const Type *collapsed,
                        Integers *lengths) {
    CHECK(linalg_check_tensor(op, expanded, "operand") &&
          linalg_check_element(op, expanded->element, collapsed));
    EntryList groups = mlir_attribute(op, "reassociation", ATTRIBUTE_LIST)->entries;
    int64_t next = 0;
    FOR_EACH (group, groups) {
        FOR_EACH (axis, group->value->entries) {
            REQUIRE(axis->value->kind == ATTRIBUTE_INTEGER && axis->value->integer == next++,
                    "its reassociation must list the dimensions in order");
        }
        PUSH(op->module->arena, lengths, group->value->entries.count);
    }
    REQUIRE(groups.count == collapsed->dims.count &&
                (next == expanded->dims.count || !groups.count),
            "its reassociation does not map %s to %s", type_text(op, expanded),
            type_text(op, collapsed));
    return true;
}

static bool verify_collapse(const Operation *op) {
    return find_groups(op, operand_type(op, 0), result_type(op, 0), &(Integers){0});
}

// Each group is reshaped by itself, so that a dynamic size in one costs the others no division.
static Tensor *move_collapse(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    Tensor *source = importer_tensor(importer, op, 0);
    Integers lengths = {0};
    find_groups(op, operand_type(op, 0), result_type(op, 0), &lengths);
    if (!lengths.count) {
        return build_reshape(builder, source, (Shape){0});
    }
    Shape shape = {0};
    const Expr *position[MAX_LOOPS];
    int first = 0;
    FOR_EACH (length, lengths) {
        Shape group = {(int)*length, source->shape.dims + first};
        const Expr *size = shape_count(pool, group);
        const Expr **inner =
            shape_position(pool, group, expr_counter(pool, OP_INDEX, shape.rank, size));
        for (int i = 0; i < group.rank; i++) {
            position[first++] = inner[i];
        }
        shape = build_shape_plus(builder, shape, size);
    }
    return build_view(builder, source, shape, position);
}

static void parse_output_shape(Parser *parser, Operation *op) {
    parse_mixed(parser, op, "static_output_shape", "[]");
}

static bool verify_expand(const Operation *op) {
    REQUIRE(op->operands.count > 0, "it must have a source");
    CHECK(find_groups(op, result_type(op, 0), operand_type(op, 0), &(Integers){0}));
    int count = 0;
    if (mlir_has(op, "static_output_shape")) {
        CHECK(mlir_check_result(op, 0, mixed_sizes(op, "static_output_shape", &count),
                                operand_type(op, 0)->element));
    }
    return linalg_check_indices(op, 1, count);
}

// A group's dynamic size follows from the source's, if it has only one. `dims` are its declared
// sizes, and `stated` those of `output_shape`, which older MLIR does not have.
static Shape expanded_group(Builder *builder, const Expr *total, Integers dims,
                            const Expr *const *stated) {
    Shape group = build_shape(builder, dims);
    int64_t known = 1;
    int dynamic_count = 0;
    for (int i = 0; i < dims.count; i++) {
        known *= dims.items[i] == DYNAMIC_SIZE ? 1 : dims.items[i];
        dynamic_count += dims.items[i] == DYNAMIC_SIZE;
    }
    const Expr *rest = expr_divide(builder->pool, total, expr_size(builder->pool, known));
    for (int i = 0; i < dims.count; i++) {
        if (dims.items[i] == DYNAMIC_SIZE) {
            group.dims[i] = stated && (dynamic_count > 1 || !known) ? stated[i] : rest;
        }
    }
    build_equal_size(builder, total, shape_count(builder->pool, group));
    return group;
}

static Tensor *move_expand(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    Tensor *source = importer_tensor(importer, op, 0);
    Integers dims = result_type(op, 0)->dims;
    Integers lengths = {0};
    find_groups(op, result_type(op, 0), operand_type(op, 0), &lengths);
    if (!lengths.count) {
        return build_reshape(builder, source,
                             build_shape(builder, integers_repeat(importer->arena, dims.count, 1)));
    }
    const Expr **stated =
        mlir_has(op, "static_output_shape")
            ? mixed_values(importer, op, "static_output_shape", &(int){1}, linalg_size)
            : NULL;
    Shape shape = {0};
    const Expr *position[MAX_LOOPS];
    for (int axis = 0; axis < lengths.count; axis++) {
        int first = shape.rank;
        Shape group = expanded_group(builder, source->shape.dims[axis],
                                     (Integers){dims.items + first, (int)lengths.items[axis]},
                                     stated ? stated + first : NULL);
        for (int i = 0; i < group.rank; i++) {
            shape = build_shape_plus(builder, shape, group.dims[i]);
        }
        position[axis] =
            shape_address(importer->pool, group, build_indices(builder, shape) + first);
    }
    return build_view(builder, source, shape, position);
}

static bool verify_reshape(const Operation *op) {
    return mlir_check_size_vector(op, 1, result_type(op, 0)->dims.count) &&
           linalg_check_element(op, operand_type(op, 0)->element, result_type(op, 0));
}

static Tensor *move_reshape(Importer *importer, const Operation *op) {
    Shape shape = build_shape_value(importer->builder, importer_tensor(importer, op, 1));
    return build_reshape(importer->builder, importer_tensor(importer, op, 0), shape);
}

const OpDefinition TENSOR_SHAPE_OPS[] = {
    {"empty", ANY_COUNT, 1, 0, "% :result", verify_empty, .move = move_empty,
     .traits = TRAIT_SCALARS},
    {"dim", 2, 1, 0, "{} % {} : *", verify_query, translate_dim, .parse = parse_query,
     .traits = TRAIT_SCALARS},
    {"rank", 1, 1, 0, "% {} : *", verify_query, translate_rank, .parse = parse_query,
     .traits = TRAIT_SCALARS},
    {"cast", 1, 1, 0, "% :cast", mlir_verify_identity, mlir_translate_identity},
    {"bitcast", 1, 1, 0, "% :cast", verify_bitcast, .move = move_bitcast},
    {"collapse_shape", 1, 1, 0, "% $reassociation :cast", verify_collapse, .move = move_collapse},
    {"expand_shape", ANY_COUNT, 1, 0, "% $reassociation ?( output_shape * )? :cast", verify_expand,
     .move = move_expand, .parse = parse_output_shape, .traits = TRAIT_SCALARS},
    {"reshape", 2, 1, 0, "% ( % ) :types", verify_reshape, .move = move_reshape},
    {"concat", ANY_COUNT, 1, 0, "dim ( $dim ) % :types", mlir_verify_concatenation,
     .move = mlir_move_concatenation, .detail = "dim"},
    {0},
};

// What tensor.empty was called until 2022.
const OpDefinition LINALG_SHAPE_OPS[] = {
    {"init_tensor", ANY_COUNT, 1, 0, "* :result", verify_empty, .move = move_empty,
     .parse = parse_initial_sizes, .traits = TRAIT_SCALARS},
    {0},
};

static bool verify_poison(const Operation *op) {
    return linalg_check_dynamic_sizes(op, 0);
}

const OpDefinition UNDEFINED_OPS[] = {
    {"poison", 0, 1, 0, ":result", verify_poison, .move = move_empty, .traits = TRAIT_SCALARS},
    {0},
};
