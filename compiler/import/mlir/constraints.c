#include "compiler/import/mlir/constraints.h"

#include "base/integer.h"

bool mlir_check_kind(const Operation *op, int operand, unsigned kinds) {
    static const struct {
        unsigned kinds;
        const char *name;
    } NAMES[] = {{BOOLEANS, "i1"},
                 {INTEGERS, "integers"},
                 {FLOATS, "floats"},
                 {COMPLEXES, "complex numbers"}};
    const Type *type = operand_type(op, operand);
    if (type->kind == TYPE_TENSOR && (kinds & (1U << type->element->number))) {
        return true;
    }
    SCOPED(Buffer) allowed = {0};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        if (kinds & NAMES[i].kinds) {
            buffer_format(&allowed, "%s%s", allowed.size ? " or " : "", NAMES[i].name);
        }
    }
    return mlir_invalid(op, "operand %d is %s, but must be a tensor of %s", operand,
                        type_text(op, type), buffer_text(&allowed));
}

bool mlir_check_result_type(const Operation *op, int result, const Type *type) {
    REQUIRE(mlir_types_agree(result_type(op, result), type), "result %d is %s, but must be %s",
            result, type_text(op, result_type(op, result)), type_text(op, type));
    return true;
}

bool mlir_check_result(const Operation *op, int result, Integers dims, const Type *element) {
    return mlir_check_result_type(op, result, mlir_tensor_type(op->module->arena, dims, element));
}

bool mlir_check_same_shape(const Operation *op, int first, int count, Integers *dims) {
    *dims = integers_copy(op->module->arena, operand_type(op, first)->dims);
    for (int i = first + 1; i < first + count; i++) {
        const Type *type = operand_type(op, i);
        REQUIRE(mlir_shapes_agree(*dims, type->dims),
                "operand %d is %s and operand %d is %s, but they must have the same shape", first,
                type_text(op, operand_type(op, first)), i, type_text(op, type));
        for (int axis = 0; axis < dims->count; axis++) {
            dims->items[axis] = larger(dims->items[axis], type->dims.items[axis]);
        }
    }
    return true;
}

bool mlir_check_same_element(const Operation *op, int a, int b) {
    REQUIRE(mlir_types_equal(operand_type(op, a)->element, operand_type(op, b)->element),
            "operand %d holds %s and operand %d holds %s, but they must have the same element type",
            a, operand_type(op, a)->element->name, b, operand_type(op, b)->element->name);
    return true;
}

bool mlir_check_scalar(const Operation *op, int operand, unsigned kinds) {
    CHECK(mlir_check_kind(op, operand, kinds));
    REQUIRE(operand_type(op, operand)->dims.count == 0, "operand %d is %s, but must have rank 0",
            operand, type_text(op, operand_type(op, operand)));
    return true;
}

bool mlir_check_size_vector(const Operation *op, int operand, int count) {
    CHECK(mlir_check_kind(op, operand, INTEGERS));
    Integers dims = operand_type(op, operand)->dims;
    REQUIRE(dims.count == 1 && dims.items[0] == count,
            "operand %d is %s, but must be a vector of length %d", operand,
            type_text(op, operand_type(op, operand)), count);
    return true;
}

bool mlir_check_length(const Operation *op, const char *name, Integers list, int count) {
    REQUIRE(list.count == count, "the length of %s is %d, but must be %d", name, list.count, count);
    return true;
}

bool mlir_check_at_least(const Operation *op, const char *name, Integers list, int64_t least) {
    FOR_EACH (value, list) {
        REQUIRE(*value >= least, "%s holds %" PRId64 ", and each must be at least %" PRId64, name,
                *value, least);
    }
    return true;
}

bool mlir_check_axis(const Operation *op, const char *name, int64_t axis, int rank) {
    REQUIRE(axis >= 0 && axis < rank,
            "%s names dimension %" PRId64 ", which a tensor of rank %d does not have", name, axis,
            rank);
    return true;
}

bool mlir_check_axes(const Operation *op, const char *name, Integers axes, int rank) {
    for (int i = 0; i < axes.count; i++) {
        CHECK(mlir_check_axis(op, name, axes.items[i], rank));
        REQUIRE(integers_find(axes, axes.items[i]) == i, "%s names dimension %" PRId64 " twice",
                name, axes.items[i]);
    }
    return true;
}

bool mlir_check_region(const Operation *op, const char *name, const Region *region,
                       TypeList arguments, TypeList results) {
    Arena *arena = op->module->arena;
    TypeList taken = mlir_value_types(arena, region->arguments);
    TypeList returned = mlir_value_types(arena, mlir_region_yields(region));
    REQUIRE(mlir_type_lists_agree(taken, arguments), "%s takes %s, but must take %s", name,
            mlir_types_text(arena, taken), mlir_types_text(arena, arguments));
    REQUIRE(mlir_type_lists_agree(returned, results), "%s returns %s, but must return %s", name,
            mlir_types_text(arena, returned), mlir_types_text(arena, results));
    return true;
}

bool mlir_verify_identity(const Operation *op) {
    REQUIRE(op->results.count == op->operands.count, "it has %d operands and %d results",
            op->operands.count, op->results.count);
    for (int i = 0; i < op->results.count; i++) {
        CHECK(mlir_check_result_type(op, i, operand_type(op, i)));
    }
    return true;
}
