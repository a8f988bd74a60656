// The TOSA dialect, version 1.0. Where an older version had an attribute in place of an operand,
// that is read too. A value of type !tosa.shape<N> is a tensor of N indices.
#pragma once

#include "compiler/import/decompose/elementwise.h"
#include "compiler/import/decompose/movement.h"
#include "compiler/import/mlir/common.h"
#include "compiler/import/mlir/parser.h"

extern const OpDefinition TOSA_ELEMENTWISE_OPS[];
extern const OpDefinition TOSA_WINDOW_OPS[];
extern const OpDefinition TOSA_MOVEMENT_OPS[];
extern const OpDefinition TOSA_CONTROL_OPS[];
extern const AttributeDefinition TOSA_ATTRIBUTES[];

// An operation's `detail` is its signature: a word for each operand, `|` before those that older
// versions lack, and `>` and a word for the results. A word is a rank and then an element.
//
//   rank      a digit; `=` that of the result; `<` at most that; `*` any
//   element   `a` that of operand 0; `r` that of the result; `i` an integer; `b` i1; `n` any
//
// The definition's `kinds` are those of operand 0.
#define TOSA_OP(name, signature, elements, check, translation, ...) \
    {name,                                                          \
     ANY_COUNT,                                                     \
     1,                                                             \
     0,                                                             \
     "% * :types",                                                  \
     check,                                                         \
     translation,                                                   \
     .parse = tosa_parse_attributes,                                \
     .kinds = (elements),                                           \
     .detail = (signature),                                         \
     __VA_ARGS__}

enum { REALS = INTEGERS | FLOATS, ANY_REAL = BOOLEANS | REALS };

// A dictionary in which a member of an enumeration may stand bare.
void tosa_parse_attributes(Parser *parser, Operation *op);
// Checks the signature.
bool tosa_verify(const Operation *op);
// The same, and that the attribute `axis` is one of the first operand's.
bool tosa_verify_with_axis(const Operation *op);
// That an operand is a shape of `count` entries, or else the attribute `name` has as many.
bool tosa_check_shape(const Operation *op, int operand, const char *name, int count);
bool tosa_ignores_nan(const Operation *op);

ElementType tosa_result_element(const Operation *op);
const Expr **tosa_shape(Importer *importer, const Operation *op, int operand, const char *name);
// The one element of an operand; or else the attribute `name`, or 0. It is converted to `type`.
const Expr *tosa_parameter(Importer *importer, const Operation *op, int operand, const char *name,
                           ElementType type);
// The one result of an operation, as a map.
TensorList tosa_map(Importer *importer, const Operation *op, Shape domain, const Expr *value);

// The specification's apply_scale_32 and apply_scale_16, over i64.
const Expr *tosa_apply_scale(ExprPool *pool, const Expr *value, const Expr *multiplier,
                             const Expr *shift, bool double_round);
// Clips an integer to the range of a narrower type.
const Expr *tosa_clip(ExprPool *pool, const Expr *value, ElementType type);
