// Shapes a product of bytes for a kernel that copies its left factor itself: see left_block.h and
// centered_bytes.h in cpu/schedule/. Each takes the two narrow factors, before any widening.
#pragma once

#include "artifacts/target.h"
#include "compiler/graph/graph.h"

// Whether a kernel can copy the rows of this left factor.
bool byte_rows_can_be_copied(ExprPool *pool, const Node *node, const Expr *left);
// Makes the steps one row, in words of `depth`, and the item the product of these factors.
void byte_rows_multiply(Graph *graph, Node *node, const Expr *const factors[2], int depth);
// Does that with the left factor centered, if the target and the product gain by it. Returns the
// depth, or else 0.
int byte_rows_center(Graph *graph, Node *node, const Expr *const factors[2], const Target *target);
