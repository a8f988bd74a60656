// What passes need to know of networks that keep their activations in bytes.
#pragma once

#include "compiler/passes/passes.h"

// i8 or ui8.
bool element_is_byte(ElementType type);
// Whether it reads or works out bytes that are not weights.
bool node_has_bytes(Graph *graph, Node *node);
// Whether it is a map that makes floats of such bytes, with a scale and a zero point.
bool node_dequantizes(const Node *node);
// Whether it is the same in each call and in each step, as a scale or a bias is.
bool expr_is_parameter(ExprPool *pool, const Expr *expr);
// Whether a node's values have its state only within this part.
bool sums_only_in(ExprPool *pool, const Node *node, const Expr *part);

// Gives each read of dequantised activations a map of its own, which fusion then takes in.
Pass pass_dequantize;
