// LHLO's casts, each of which is another view of the same memory.
#include "compiler/import/buffers/lowering.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/hlo/hlo.h"

void view_parse_cast(Parser *parser, Operation *op) {
    parse_operand(parser, op);
    if (op->definition->variant != CAST_STATIC) {
        parse_operand_list(parser, op, "()");
    }
    if (op->definition->variant == CAST_DYNAMIC) {
        parse_operand_list(parser, op, "[]");
    }
}

// Whether its elements lie in row-major order from the start of the memory.
static bool is_dense(const Memory *memory) {
    bool dense = memory->offset == 0 && !memory->mapped;
    int64_t stride = 1;
    for (int i = memory->strides.count - 1; i >= 0; i--) {
        int64_t size = memory->contents->dims.items[i];
        dense &= size == 1 || (memory->strides.items[i] == stride && stride != DYNAMIC_SIZE);
        stride = hlo_multiply_sizes(stride, size);
    }
    return dense;
}

static bool is_static(const Memory *memory) {
    return memory->contents && mlir_element_count(memory->contents->dims) != DYNAMIC_SIZE;
}

static bool verify_reshape(const Operation *op, const Memory *source, const Memory *result) {
    REQUIRE(op->operands.count == 2, "it must have a buffer and a shape");
    CHECK(lowering_check_buffers(op, 1, 1));
    const Type *shape = operand_type(op, 1)->memory->contents;
    REQUIRE(shape->dims.count == 1 && mlir_is_integer(shape->element),
            "its shape must be a vector of integers");
    REQUIRE(is_dense(source) && is_dense(result),
            "its operand and its result must have the identity layout");
    if (result->contents) {
        REQUIRE(shape->dims.items[0] != DYNAMIC_SIZE,
                "a shape of dynamic length cannot give a result of known rank");
        REQUIRE(shape->dims.items[0] == result->contents->dims.count,
                "its shape has length %" PRId64 ", and its result has rank %d",
                shape->dims.items[0], result->contents->dims.count);
    }
    return true;
}

static bool verify_cast(const Operation *op) {
    REQUIRE(op->operands.count > 0 && operand_type(op, 0)->memory && result_type(op, 0)->memory,
            "its operand and its result must be memrefs");
    const Memory *source = operand_type(op, 0)->memory;
    const Memory *result = result_type(op, 0)->memory;
    REQUIRE(mlir_types_equal(source->element, result->element),
            "its operand holds %s and its result %s, but both must have the same element type",
            source->element->name, result->element->name);
    if (op->definition->variant == CAST_RESHAPE) {
        return verify_reshape(op, source, result);
    }
    REQUIRE(result->contents && !result->mapped && result->offset != DYNAMIC_SIZE,
            "its result must have a known rank, strides and a static offset");
    if (op->definition->variant == CAST_STATIC) {
        REQUIRE(is_static(source), "its operand must have a static shape");
        REQUIRE(is_static(result) && integers_find(result->strides, DYNAMIC_SIZE) < 0,
                "its result must have a static shape and static strides");
        return linalg_check_indices(op, 1, 0);
    }
    int rank = result->contents->dims.count;
    REQUIRE(op->operands.count == 1 + (2 * rank),
            "its result has rank %d, so it must have %d sizes and as many strides", rank, rank);
    return linalg_check_indices(op, 1, 2 * rank);
}

bool view_lower_cast(Lowering *lowering, const Operation *op) {
    CHECK(verify_cast(op));
    const Binding *source = lowering_binding(lowering, op->operands.items[0]);
    // A strided argument is given as its elements, and not as the memory under them.
    if (!source->cast && !is_dense(operand_type(op, 0)->memory)) {
        edit_unsupported(&lowering->editor, "of an argument with strides: pass the whole buffer");
        return false;
    }
    *lowering_binding(lowering, op->results.items[0]) = (Binding){
        NULL, source->storage, op, lowering_read_operands(lowering, op, 1, op->operands.count - 1)};
    return true;
}

typedef struct {
    Shape shape;
    const Expr **position; // in the storage, over the indices of the view
} Placement;

// The operands of `op` are the storage, the view's layout, and what is written, if anything is.
static Placement place_view(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    const Memory *memory = mlir_attribute(op, "view", ATTRIBUTE_TYPE)->type->memory;
    CastKind kind = (CastKind)mlir_integer(op, "kind");
    Shape whole = importer_tensor(importer, op, 0)->shape;
    Shape shape = kind == CAST_RESHAPE
                      ? build_shape_value(builder, importer_tensor(importer, op, 1))
                      : build_shape(builder, memory->contents->dims);
    const Expr **strides = build_shape(builder, memory->strides).dims;
    if (kind == CAST_DYNAMIC) {
        strides = NEW_ARRAY(importer->arena, const Expr *, shape.rank);
        for (int i = 0; i < shape.rank; i++) {
            shape.dims[i] = linalg_size(importer, op, 1 + i);
            strides[i] = linalg_size(importer, op, 1 + shape.rank + i);
        }
    }
    bool strided = kind == CAST_DYNAMIC || (kind == CAST_STATIC && memory->strides.count);
    const Expr **indices = build_indices(builder, shape);
    const Expr *address =
        strided ? expr_size(pool, memory->offset) : shape_address(pool, shape, indices);
    const Expr *end = strided ? expr_plus(pool, address, 1) : shape_count(pool, shape);
    for (int i = 0; strided && i < shape.rank; i++) {
        address = ADD(address, MULTIPLY(indices[i], strides[i]));
        end = ADD(end, MULTIPLY(expr_plus(pool, shape.dims[i], -1), strides[i]));
    }
    const Expr *sizes[] = {end, shape_count(pool, whole)};
    const Expr *empty = EQUAL(shape_count(pool, shape), expr_size(pool, 0));
    build_check(builder,
                kind == CAST_RESHAPE ? EQUAL(end, sizes[1]) : OR(empty, LESS_EQUAL(end, sizes[1])),
                "a view spans {0} elements of a buffer that has {1}", (ExprList){sizes, 2});
    return (Placement){shape, shape_position(pool, whole, address)};
}

static Tensor *move_read(Importer *importer, const Operation *op) {
    Placement view = place_view(importer, op);
    return build_view(importer->builder, importer_tensor(importer, op, 0), view.shape,
                      view.position);
}

// Strides may let two elements of the view meet, so they are written in order.
static Tensor *move_write(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    Placement view = place_view(importer, op);
    Tensor *whole = importer_tensor(importer, op, 0);
    Tensor *contents =
        build_conform(builder, importer_tensor(importer, op, op->operands.count - 1), view.shape);
    Tensor *updated = build_place(builder, whole, contents, view.position);
    Node *node = updated->node;
    node_substitute(builder->graph, node, (Bindings){.indices = build_steps(builder, view.shape)});
    node->steps = view.shape;
    node->domain = (Shape){0};
    return updated;
}

static TensorList translate_reinterpret(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    const Type *type = result_type(op, 0);
    Shape shape = build_shape(builder, type->dims);
    Array array = importer_array(importer, op, 0);
    Tensor *tensor = array.imaginary ? build_join_pairs(builder, array) : array.real;
    ElementType part = element_part(type->element->stored);
    int parts = element_info(part)->bytes / element_info(tensor->type)->bytes;
    if (parts > 1) {
        const Expr *dims[] = {DIVIDE(shape_count(pool, tensor->shape), expr_size(pool, parts)),
                              expr_size(pool, parts)};
        tensor = build_reshape(builder, tensor, shape_of(builder->graph, 2, dims));
    }
    // In memory, an i1 is a byte.
    tensor = build_convert(builder, tensor, tensor->type == ELEMENT_I1 ? ELEMENT_U8 : tensor->type);
    tensor = build_convert(
        builder, build_bitcast(builder, tensor, part == ELEMENT_I1 ? ELEMENT_U8 : part), part);
    if (part == type->element->stored) {
        return tensors_of(builder, build_reshape(builder, tensor, shape));
    }
    tensor = build_reshape(builder, tensor, build_shape_plus(builder, shape, expr_size(pool, 2)));
    return tensors_of_array(builder, build_split_pairs(builder, tensor));
}

static const OpDefinition READ_VIEW = {"read_view", ANY_COUNT, 1, .move = move_read,
                                       .traits = TRAIT_SCALARS};
static const OpDefinition WRITE_VIEW = {"write_view", ANY_COUNT, 1, .move = move_write,
                                        .traits = TRAIT_SCALARS};
static const OpDefinition REINTERPRET = {"reinterpret", 1, 1, .translate = translate_reinterpret};

MlirValue *view_reinterpret(Lowering *lowering, MlirValue *contents, const Type *type) {
    return edit_result(&lowering->editor, &REINTERPRET, VALUES(contents), type);
}

static Operation *add_access(Lowering *lowering, const Binding *view,
                             const OpDefinition *definition) {
    Editor *editor = &lowering->editor;
    MlirValue *whole = edit_read(editor, view->storage->cell);
    Operation *op = edit_operation(editor, definition, VALUES(whole));
    FOR_EACH (value, view->layout) {
        PUSH(editor->arena, &op->operands, *value);
    }
    Attribute *attributes = NEW_ARRAY(editor->arena, Attribute, 2);
    attributes[0] = (Attribute){ATTRIBUTE_TYPE, .type = result_type(view->cast, 0)};
    attributes[1] = (Attribute){ATTRIBUTE_INTEGER, view->cast->definition->variant};
    PUSH(editor->arena, &op->attributes, (Entry){"view", &attributes[0]});
    PUSH(editor->arena, &op->attributes, (Entry){"kind", &attributes[1]});
    return op;
}

MlirValue *view_read(Lowering *lowering, const Binding *view) {
    const Type *type = result_type(view->cast, 0);
    return edit_add_result(&lowering->editor, add_access(lowering, view, &READ_VIEW),
                           type->memory->contents ? type->memory->contents : type);
}

void view_write(Lowering *lowering, const Binding *view, MlirValue *contents) {
    Editor *editor = &lowering->editor;
    const Memory *memory = result_type(view->cast, 0)->memory;
    const Type *type = view->storage->cell->type;
    int64_t count = type->kind == TYPE_TENSOR ? mlir_element_count(type->dims) : DYNAMIC_SIZE;
    CastKind kind = (CastKind)view->cast->definition->variant;
    bool covers = kind == CAST_RESHAPE || (kind == CAST_STATIC && is_dense(memory) &&
                                           mlir_element_count(memory->contents->dims) == count);
    if (covers && count != DYNAMIC_SIZE) {
        edit_write(editor, view->storage->cell, view_reinterpret(lowering, contents, type));
        return;
    }
    Operation *op = add_access(lowering, view, &WRITE_VIEW);
    PUSH(editor->arena, &op->operands, contents);
    edit_write(editor, view->storage->cell, edit_add_result(editor, op, type));
}
