// sort and top_k.
#include "compiler/import/decompose/sorting.h"

#include "compiler/import/hlo/hlo.h"

static int64_t sorted_axis(const Operation *op) {
    int64_t axis = mlir_integer_or(op, "dimension", -1);
    return axis < 0 ? axis + operand_type(op, 0)->dims.count : axis;
}

static bool verify_sort(const Operation *op) {
    Arena *arena = op->module->arena;
    Integers dims = {0};
    REQUIRE(op->operands.count > 0, "it must have an operand");
    CHECK(mlir_check_same_shape(op, 0, op->operands.count, &dims));
    REQUIRE(sorted_axis(op) >= 0 && sorted_axis(op) < dims.count,
            "dimension is %" PRId64 ", and the operands have rank %d",
            mlir_integer_or(op, "dimension", -1), dims.count);
    TypeList arguments = {0};
    for (int i = 0; i < 2 * op->operands.count; i++) {
        PUSH(arena, &arguments, mlir_single_type(arena, operand_type(op, i / 2)->element));
    }
    const Type *verdict = mlir_single_type(arena, scalar_type(op, ELEMENT_I1));
    return mlir_check_region(op, "the comparator", op->regions.items[0], arguments,
                             (TypeList){&verdict, 1}) &&
           mlir_verify_identity(op);
}

static TensorList translate_sort(Importer *importer, const Operation *op) {
    ExprList precedes = {0};
    if (!importer_pairwise(importer, op, op->regions.items[0], true, &precedes)) {
        return (TensorList){0};
    }
    return build_sort(importer->builder, importer_all_operands(importer, op), (int)sorted_axis(op),
                      precedes.items[0]);
}

bool hlo_check_top_k(const Operation *op, int64_t k) {
    CHECK(mlir_check_kind(op, 0, BOOLEANS | INTEGERS | FLOATS));
    const Type *operand = operand_type(op, 0);
    REQUIRE(operand->dims.count > 0, "its operand must have a dimension");
    Integers dims = integers_copy(op->module->arena, operand->dims);
    int64_t *last = &dims.items[dims.count - 1];
    REQUIRE(*last == DYNAMIC_SIZE || k <= *last,
            "k is %" PRId64 ", and the last dimension has size %" PRId64, k, *last);
    *last = k;
    return mlir_check_result(op, 0, dims, operand->element) &&
           mlir_check_result(op, 1, dims, scalar_type(op, ELEMENT_I32));
}

static bool verify_top_k(const Operation *op) {
    REQUIRE(mlir_integer(op, "k") >= 0, "k cannot be negative");
    return hlo_check_top_k(op, mlir_integer(op, "k"));
}

static TensorList translate_top_k(Importer *importer, const Operation *op) {
    return build_top_k(importer->builder, importer_tensor(importer, op, 0),
                       expr_size(importer->pool, mlir_integer(op, "k")),
                       mlir_integer_or(op, "largest", 1));
}

const OpDefinition HLO_SORTING_OPS[] = {
    {"sort", ANY_COUNT, ANY_COUNT, 1, NULL, verify_sort, translate_sort},
    {"topk", 1, 2, 0, "( % , k = $k ?( , largest = $largest )? ) :types", verify_top_k,
     translate_top_k},
    {0},
};

const OpDefinition CHLO_SORTING_OPS[] = {
    {"top_k", 1, 2, 0, "( % , k = $k ?( , is_stable = $is_stable )? ) :types", verify_top_k,
     translate_top_k},
    {0},
};
