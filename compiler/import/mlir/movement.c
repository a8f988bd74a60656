// Operations that pass their operands on, or join them.
#include "compiler/import/decompose/movement.h"
#include "compiler/import/mlir/common.h"

TensorList mlir_translate_identity(Importer *importer, const Operation *op) {
    return importer_all_operands(importer, op);
}

bool mlir_verify_concatenation(const Operation *op) {
    const char *name = op->definition->detail;
    const Type *result = result_type(op, 0);
    REQUIRE(op->operands.count > 0, "it must have an operand");
    FOR_EACH (operand, op->operands) {
        const Type *type = (*operand)->type;
        REQUIRE(type->kind == TYPE_TENSOR && mlir_types_equal(type->element, result->element) &&
                    type->dims.count == result->dims.count,
                "an operand is %s, but must have the element type and the rank of %s",
                type_text(op, type), type_text(op, result));
    }
    return mlir_check_axis(op, name, mlir_integer(op, name), result->dims.count);
}

Tensor *mlir_move_concatenation(Importer *importer, const Operation *op) {
    TensorList tensors = {0};
    for (int i = 0; i < op->operands.count; i++) {
        PUSH(importer->arena, &tensors, importer_tensor(importer, op, i));
    }
    return build_concatenate(importer->builder, tensors,
                             (int)mlir_integer(op, op->definition->detail));
}
