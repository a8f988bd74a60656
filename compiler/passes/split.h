// Splits a reduction in two: a new node folds parts of the steps side by side, and the old one then
// folds those. Each pipeline says where that pays.
#pragma once

#include "compiler/graph/graph.h"

typedef struct {
    const Expr *parts;
    bool parts_last; // they are the new node's last dimension, and not its first
    Shape steps;     // of one part
    // The old steps, over those of a part and split_part. NULL entries stay as they are.
    const Expr *const *old_steps;
    const Expr *valid; // NULL, or false where the last part runs past the end
} Split;

// The index of the new node that numbers the parts.
const Expr *split_part(Graph *graph, const Node *node, const Split *split);
// Adds the new node, and returns it. `node` may be flattened. Unless its folds have identities, the
// steps of a part are one dimension.
Node *split_reduction(Graph *graph, Node *node, const Split *split);

// Whether split_into_runs takes the node, which is not flattened.
bool can_split(const Node *node);
// Splits all the steps, in their order, into parts of `length` or somewhat fewer.
void split_into_runs(Graph *graph, Node *node, int64_t length);
// The same where an inner step is dynamic or long. A part then stays within one row of that step,
// so that no step is divided. False if there is none such, or the folds have no identities.
bool split_rows(Graph *graph, Node *node, int64_t length);
