// Operations that several dialects have, under their own names.
#pragma once

#include "compiler/import/mlir/constraints.h"
#include "compiler/import/mlir/importer.h"

// constant.c: a dense constant in the attribute `value`.
extern const OpDefinition MLIR_CONSTANT_OPS[];
void mlir_parse_constant(Parser *parser, Operation *op);
bool mlir_verify_constant(const Operation *op);
TensorList mlir_translate_constant(Importer *importer, const Operation *op);

// control.c
// Runs the region that `index` names, or the last if there is none such. If it is i1, true names
// the first.
TensorList mlir_branches(Importer *importer, const Operation *op, Tensor *index,
                         TensorList arguments);
// That no region takes anything, and that each returns the operation's results.
bool mlir_check_branches(const Operation *op);
// Region 0 yields one i1 of any rank, and region 1 the next values of the operands.
TensorList mlir_translate_while(Importer *importer, const Operation *op);

// movement.c. A concatenation's `detail` names the attribute that has its axis.
TensorList mlir_translate_identity(Importer *importer, const Operation *op);
bool mlir_verify_concatenation(const Operation *op);
Tensor *mlir_move_concatenation(Importer *importer, const Operation *op);
