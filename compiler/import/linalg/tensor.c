// The operations of the tensor dialect that read, write or make elements.
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/linalg/linalg.h"

static const char *const SLICE_LISTS[] = {"static_offsets", "static_sizes", "static_strides"};

// The variant is the operand that is the whole tensor: 0 to extract, and 1 to insert.
static int whole_operand(const Operation *op) {
    return op->definition->variant;
}

static void parse_tensor_operands(Parser *parser, Operation *op) {
    parse_operand(parser, op);
    if (whole_operand(op)) {
        parser_expect(parser, "into");
        parse_operand(parser, op);
    }
}

static void parse_element_access(Parser *parser, Operation *op) {
    parse_tensor_operands(parser, op);
    parse_operand_list(parser, op, "[]");
    parse_dictionary(parser, &op->attributes);
    parser_expect(parser, ":");
    parse_operand_type(parser, op, whole_operand(op));
    if (!parser->failed) {
        const Type *type = operand_type(op, whole_operand(op));
        parser_add_result(parser, op, whole_operand(op) ? type : mlir_element(type));
    }
}

static bool verify_element_access(const Operation *op) {
    int whole = whole_operand(op);
    REQUIRE(op->operands.count > whole, "it must have a tensor");
    const Type *tensor = operand_type(op, whole);
    return linalg_check_element(op, whole ? operand_type(op, 0) : result_type(op, 0), tensor) &&
           linalg_check_indices(op, whole + 1, tensor->dims.count) &&
           (!whole || mlir_check_result_type(op, 0, tensor));
}

static Tensor *move_element(Importer *importer, const Operation *op) {
    int whole = whole_operand(op);
    Tensor *tensor = importer_tensor(importer, op, whole);
    const Expr *position[MAX_LOOPS];
    for (int i = 0; i < tensor->shape.rank; i++) {
        position[i] = linalg_position(importer, op, whole + 1 + i);
    }
    return whole
               ? build_place(importer->builder, tensor, importer_tensor(importer, op, 0), position)
               : build_view(importer->builder, tensor, (Shape){0}, position);
}

static void parse_slice(Parser *parser, Operation *op) {
    parse_tensor_operands(parser, op);
    for (size_t i = 0; i < COUNT_OF(SLICE_LISTS); i++) {
        parse_mixed(parser, op, SLICE_LISTS[i], "[]");
    }
    parse_dictionary(parser, &op->attributes);
    parser_expect(parser, ":");
    parse_operand_type(parser, op, 0);
    parser_expect(parser, whole_operand(op) ? "into" : "to");
    parser_add_result(parser, op, parse_type(parser));
}

static const Type *slice_type(const Operation *op) {
    return whole_operand(op) ? operand_type(op, 0) : result_type(op, 0);
}

// The dimensions of the whole that the slice keeps. It may drop those of size 1.
static Integers kept_axes(const Operation *op) {
    Integers sizes = mixed_sizes(op, "static_sizes", &(int){0});
    Integers dims = slice_type(op)->dims;
    Integers kept = {0};
    for (int axis = 0; axis < sizes.count; axis++) {
        bool spare = sizes.count - axis > dims.count - kept.count;
        bool wanted = kept.count < dims.count && dims.items[kept.count] == 1;
        if (sizes.items[axis] != 1 || wanted || !spare) {
            PUSH(op->module->arena, &kept, axis);
        }
    }
    return kept;
}

static bool verify_slice(const Operation *op) {
    int whole = whole_operand(op);
    REQUIRE(op->operands.count > whole, "it must have a tensor");
    const Type *tensor = operand_type(op, whole);
    CHECK(linalg_check_tensor(op, tensor, "operand") &&
          linalg_check_element(op, tensor->element, slice_type(op)));
    int count = 0;
    for (size_t i = 0; i < COUNT_OF(SLICE_LISTS); i++) {
        CHECK(mlir_check_length(op, SLICE_LISTS[i], mixed_sizes(op, SLICE_LISTS[i], &count),
                                tensor->dims.count));
    }
    Integers sizes = mixed_sizes(op, "static_sizes", &(int){0});
    Integers dims = kept_axes(op);
    FOR_EACH (axis, dims) {
        *axis = sizes.items[*axis];
    }
    REQUIRE(mlir_shapes_agree(dims, slice_type(op)->dims), "its sizes are not those of %s",
            type_text(op, slice_type(op)));
    return linalg_check_indices(op, whole + 1, count) &&
           (!whole || mlir_check_result_type(op, 0, tensor));
}

// A start that depends on data is not checked: outside a tensor, nothing is touched.
static void check_slice_fits(Builder *builder, const Expr *start, const Expr *size,
                             const Expr *stride, const Expr *extent) {
    ExprPool *pool = builder->pool;
    const Expr *values[] = {start, ADD(start, MULTIPLY(expr_plus(pool, size, -1), stride)), extent};
    if (expr_is_size(values[1])) {
        const Expr *inside =
            AND(expr_within(pool, start, extent), expr_within(pool, values[1], extent));
        build_check(builder, OR(EQUAL(size, expr_size(pool, 0)), inside),
                    "a slice from {0} to {1} is outside a dimension of size {2}",
                    (ExprList){values, 3});
    }
}

static Tensor *move_slice(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    Tensor *tensor = importer_tensor(importer, op, whole_operand(op));
    int next = whole_operand(op) + 1;
    const Expr **position = mixed_values(importer, op, SLICE_LISTS[0], &next, linalg_position);
    const Expr **sizes = mixed_values(importer, op, SLICE_LISTS[1], &next, linalg_size);
    const Expr **strides = mixed_values(importer, op, SLICE_LISTS[2], &next, linalg_position);
    Integers kept = kept_axes(op);
    Shape shape = {0};
    bool covers = true;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        const Expr *size = build_valid_size(builder, sizes[axis]);
        check_slice_fits(builder, position[axis], size, strides[axis], tensor->shape.dims[axis]);
        covers &= size == tensor->shape.dims[axis] && expr_is(strides[axis], 1);
        if (integers_find(kept, axis) >= 0) {
            const Expr *index = expr_counter(pool, OP_INDEX, shape.rank, size);
            position[axis] = ADD(position[axis], MULTIPLY(index, strides[axis]));
            shape = build_shape_plus(builder, shape, size);
        }
    }
    if (!whole_operand(op)) {
        return build_view(builder, tensor, shape, position);
    }
    Tensor *update = build_conform(builder, importer_tensor(importer, op, 0), shape);
    return covers ? build_reshape(builder, update, tensor->shape)
                  : build_place(builder, tensor, update, position);
}

// That the region makes an element of the result from its position.
static bool check_generator(const Operation *op) {
    const Type *result = result_type(op, 0);
    CHECK(linalg_check_tensor(op, result, "result"));
    TypeList indices = {0};
    for (int i = 0; i < result->dims.count; i++) {
        PUSH(op->module->arena, &indices, linalg_index_type(op->module->arena));
    }
    const Type *element = result->element;
    return mlir_check_region(op, "its body", op->regions.items[0], indices,
                             (TypeList){&element, 1});
}

// What the region yields at each point of `domain`. NULL if that was refused.
static const Expr *generated_value(Importer *importer, const Operation *op, Shape domain) {
    ExprPool *pool = importer->pool;
    ExprList leaves = {0};
    const Expr **indices = build_indices(importer->builder, domain);
    for (int i = 0; i < domain.rank; i++) {
        PUSH(importer->arena, &leaves, expr_leaf(pool, OP_ITEM, ELEMENT_I64, i));
        indices[i] = expr_convert(pool, ELEMENT_I64, indices[i]);
    }
    ExprList parts = {0};
    int outer_count = importer->loop_count;
    importer->loop_count = 0;
    bool inlined = importer_expressions(importer, op, op->regions.items[0], leaves, &parts);
    importer->loop_count = outer_count;
    if (!inlined) {
        return NULL;
    }
    Bindings bindings = {.items = indices};
    return build_lift_positions(importer->builder,
                                expr_substitute(pool, parts.items[importer->part], bindings));
}

static void parse_generate(Parser *parser, Operation *op) {
    parse_operands(parser, op);
    parse_region(parser, op, (ArgumentList){0});
}

static bool verify_generate(const Operation *op) {
    return check_generator(op) && linalg_check_dynamic_sizes(op, 0);
}

static Tensor *move_generate(Importer *importer, const Operation *op) {
    Shape domain = linalg_result_shape(importer, op, 0);
    const Expr *value = generated_value(importer, op, domain);
    return value ? graph_map(importer->builder->graph, domain, value) : NULL;
}

static void parse_pad(Parser *parser, Operation *op) {
    parse_operand(parser, op);
    parser_accept(parser, "nofold");
    parser_expect(parser, "low");
    parse_mixed(parser, op, "static_low", "[]");
    parser_expect(parser, "high");
    parse_mixed(parser, op, "static_high", "[]");
    parse_region(parser, op, (ArgumentList){0});
}

static bool verify_pad(const Operation *op) {
    REQUIRE(op->operands.count > 0, "it must have a source");
    const Type *source = operand_type(op, 0);
    int count = 0;
    return linalg_check_tensor(op, source, "source") &&
           mlir_check_length(op, "low", mixed_sizes(op, "static_low", &count),
                             source->dims.count) &&
           mlir_check_length(op, "high", mixed_sizes(op, "static_high", &count),
                             source->dims.count) &&
           linalg_check_indices(op, 1, count) &&
           mlir_check_result(op, 0,
                             integers_repeat(op->module->arena, source->dims.count, DYNAMIC_SIZE),
                             source->element) &&
           check_generator(op);
}

static Tensor *move_pad(Importer *importer, const Operation *op) {
    ExprPool *pool = importer->pool;
    Tensor *source = importer_tensor(importer, op, 0);
    int next = 1;
    const Expr **low = mixed_values(importer, op, "static_low", &next, linalg_signed_size);
    const Expr **high = mixed_values(importer, op, "static_high", &next, linalg_signed_size);
    Padding padding[MAX_RANK];
    Shape domain = {0};
    for (int i = 0; i < source->shape.rank; i++) {
        padding[i] = (Padding){low[i], high[i], expr_size(pool, 1)};
        const Expr *size = ADD(source->shape.dims[i], ADD(low[i], high[i]));
        domain = build_shape_plus(importer->builder, domain, MAXIMUM(size, expr_size(pool, 0)));
    }
    const Expr *value = generated_value(importer, op, domain);
    return value ? build_pad(importer->builder, source, padding, value) : NULL;
}

static bool verify_from_elements(const Operation *op) {
    const Type *result = result_type(op, 0);
    CHECK(linalg_check_tensor(op, result, "result"));
    REQUIRE(mlir_element_count(result->dims) == op->operands.count, "it has %d elements for %s",
            op->operands.count, type_text(op, result));
    FOR_EACH (operand, op->operands) {
        CHECK(linalg_check_element(op, (*operand)->type, result));
    }
    return true;
}

static Tensor *move_from_elements(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    Shape shape = build_shape(builder, result_type(op, 0)->dims);
    Shape one = build_shape_plus(builder, (Shape){0}, expr_size(importer->pool, 1));
    TensorList elements = {0};
    for (int i = 0; i < op->operands.count; i++) {
        PUSH(importer->arena, &elements,
             build_view(builder, importer_tensor(importer, op, i), one, NULL));
    }
    return elements.count
               ? build_reshape(builder, build_concatenate(builder, elements, 0), shape)
               : build_zeros(builder, element_part(result_type(op, 0)->element->stored), shape);
}

static bool verify_splat(const Operation *op) {
    REQUIRE(op->operands.count > 0, "it must have an element");
    return linalg_check_element(op, operand_type(op, 0), result_type(op, 0)) &&
           linalg_check_dynamic_sizes(op, 1);
}

static Tensor *move_splat(Importer *importer, const Operation *op) {
    return build_view(importer->builder, importer_tensor(importer, op, 0),
                      linalg_result_shape(importer, op, 1), NULL);
}

#define ACCESS(name, verify, mover, parser, whole) \
    {name,                                         \
     ANY_COUNT,                                    \
     1,                                            \
     0,                                            \
     "*",                                          \
     verify,                                       \
     .move = (mover),                              \
     .parse = (parser),                            \
     .variant = (whole),                           \
     .traits = TRAIT_SCALARS}

const OpDefinition TENSOR_OPS[] = {
    ACCESS("extract", verify_element_access, move_element, parse_element_access, 0),
    ACCESS("insert", verify_element_access, move_element, parse_element_access, 1),
    ACCESS("extract_slice", verify_slice, move_slice, parse_slice, 0),
    ACCESS("insert_slice", verify_slice, move_slice, parse_slice, 1),
    // Within scf.forall, which takes its result.
    ACCESS("parallel_insert_slice", verify_slice, move_slice, parse_slice, 1),
    {"generate", ANY_COUNT, 1, 1, "* :result", verify_generate, .move = move_generate,
     .parse = parse_generate, .traits = TRAIT_SCALARS},
    {"pad", ANY_COUNT, 1, 1, "* :cast", verify_pad, .move = move_pad, .parse = parse_pad,
     .traits = TRAIT_SCALARS},
    {"from_elements", ANY_COUNT, 1, 0, "% :result", verify_from_elements,
     .move = move_from_elements, .traits = TRAIT_SCALARS},
    {"splat", ANY_COUNT, 1, 0, "% ?( [ % ] )? :result", verify_splat, .move = move_splat,
     .traits = TRAIT_SCALARS},
    {"yield", 1, 0, 0, "% {} :operands", .traits = TRAIT_SCALARS | TRAIT_TERMINATOR},
    {0},
};
