// Ensembles of decision trees. forest_file.c reads either of ONNX's two encodings into a Forest,
// forest_layout.c turns that into the tables below, and forest_walk.c runs rows through them.
//
// Every test is one comparison of integers: is the row's key in some column above the node's
// threshold? A key is a feature's bits, put in the order of its values, with NaN above all. A
// column may negate its feature, which sends NaN the other way, and may add 1, which makes the test
// strict.
//
// | table   | type               | holds
// | columns | i32 [C]            | 4 * feature + COLUMN_ bits. Column 0 has each row's least key.
// | nodes   | word [N, 2]        | a link and a payload. A word is an i32, or an i64 with f64.
// | roots   | i32 [chunks, T, G] | the trees, in order. Each of G groups has its own targets.
// | leaves  | float [L, W]       | a leaf's numbers, only where it has several.
// | targets | i32 [L, W]         | which targets those are for, only where they are few.
//
// A link has a column in its low `column bits`, and above them how far on the node's first child
// lies. The second child follows the first, and is taken if the key is above the payload. A leaf's
// link is 0, so it leads to itself, and its payload is its number or its row of `leaves`.
#pragma once

#include "compiler/import/onnx/ml/scores.h"

enum { COLUMN_STRICT = 1, COLUMN_NEGATED = 2, COLUMN_KINDS = 4 };
enum { WORD_LINK, WORD_PAYLOAD };

// In the order of TreeEnsemble's numbers.
typedef enum { AGGREGATE_AVERAGE, AGGREGATE_SUM, AGGREGATE_MIN, AGGREGATE_MAX } Aggregate;

// Several nodes may share a child.
typedef struct {
    double threshold;
    int feature;      // -1 in a leaf
    int low, high;    // where a feature goes that is at most the threshold, and one that is above
    int first_weight; // of a leaf: its place in Forest.weights plus 1, or 0 if it has none
    bool strict;      // the threshold itself goes high
    bool missing_goes_low;
} TreeNode;

typedef struct {
    double value;
    int target;
    int next; // of the same leaf, counted as first_weight is
} LeafWeight;

typedef struct {
    LIST(TreeNode) nodes;
    LIST(LeafWeight) weights;
    LIST(int) roots;
    int targets;
    Aggregate aggregate;
    bool has_doubles;
} Forest;

// Both take their attributes from the node, and fill in a forest that has its `targets`. The first
// is for the older operators, whose attributes for leaves start with "class" or "target".
void forest_read_by_ids(Draft *draft, const char *leaf_prefix, Forest *forest);
void forest_read_by_places(Draft *draft, Forest *forest);

void forest_lay_out(Draft *draft, const Forest *forest);

// How the weights of trees are combined.
static inline Op aggregate_op(Aggregate aggregate) {
    static const Op BY_AGGREGATE[] = {OP_ADD, OP_ADD, OP_MINIMUM, OP_MAXIMUM};
    return BY_AGGREGATE[aggregate];
}

// The combined weights for each row and target, in f32 or f64. An average is not yet divided, and
// an extreme of no weights is infinite.
Tensor *forest_walk(const Call *call, Tensor *rows, Aggregate aggregate);
