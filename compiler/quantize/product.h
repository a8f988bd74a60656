// Products of activations with a weight, and how they are taken in integers.
#pragma once

#include "compiler/graph/graph.h"

typedef struct {
    const Expr *activations; // one factor
    const Expr *weights;     // the read that the other is converted from
} WeightProduct;

// The read of a weight that a build supplies, if the expression is only conversions of that between
// floats, in maps or not. Otherwise NULL.
const Expr *weight_read_behind(ExprPool *pool, const Expr *expr);
// The type of a weight's tensor. It is of no float if it has too many dimensions.
TensorType weight_type(const Tensor *tensor);

// Whether the node sums such products in f32, and the weight has columns: dimensions that the
// activations do not vary along. A grouped convolution has none.
bool weight_product_find(ExprPool *pool, const Node *node, WeightProduct *product);

// The weights of a product as i8, each read at the node's counters.
typedef struct {
    const Expr *code;
    const Expr *place;   // of the code in its row
    const Expr *length;  // of a row
    const Expr *scale;   // the row's
    const Expr *row_sum; // of its codes
} CodedWeights;

// Rounds the activations to bytes in each call, in nodes that it adds, and makes the node multiply
// bytes. Returns false, and changes nothing, if that cannot be done.
bool weight_product_take_in_integers(Graph *graph, Node *node, const Expr *activations,
                                     const CodedWeights *weights);
