// Dynamic sizes that are spelled in two ways, and that the model's own checks show to be equal.
// Each translation learns some, and the next one uses the simpler spelling throughout.
#pragma once

#include "compiler/import/onnx/call.h"

typedef struct {
    const Expr *size, *simpler;
    const Expr *when; // the condition of the case in which it holds
} Equality;

typedef struct {
    LIST(Equality) known;
    ExprList conditions; // of the cases that are open, from the model's own, which is true
    // The first symbols are the inputs' sizes, and then abbreviations. Equalities are over those.
    int input_symbols;
    ExprList abbreviations; // as in Graph
    int between_axes;       // how many equalities_drop_stale last found
} Equalities;

// Follows the making of the inputs' symbols, and keeps the next numbers for abbreviations.
void equalities_start(Equalities *equalities, Graph *graph);
// The simplest spelling of a size in the open cases.
const Expr *equalities_simplest(const Equalities *equalities, const Expr *size);
// Notes that two sizes are equal in the innermost case.
void equalities_add(Equalities *equalities, Arena *arena, const Expr *a, const Expr *b);
// Notes what the block of the innermost case checks.
void equalities_learn(Equalities *equalities, ExprPool *pool, const Block *block);
// Forgets all but those between two axes of inputs, if there are more of them than at its last
// call: the others may be spelled with a size that has now gone.
void equalities_drop_stale(Equalities *equalities);
// Whether the block, or one inside it, checks something that the equalities make sure of.
bool equalities_settle_a_check(const Equalities *equalities, ExprPool *pool, const Block *block);

// The size, or a simpler one that the model needs it to equal, which is then checked.
const Expr *call_simplest_size(const Call *call, const Expr *size);
// The same, but as a symbol that is short for it, so that sizes do not grow from layer to layer.
const Expr *call_abbreviate(const Call *call, const Expr *size);
// What a size is short for, or else that size.
const Expr *call_spelled_out(const Call *call, const Expr *size);
// As build_size_value, and simplified like that.
const Expr *call_size_value(const Call *call, Tensor *tensor, int64_t address);
