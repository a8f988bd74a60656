// A graph's ranks are static, and an ONNX model's may depend on its sizes or its data. Where a node
// needs to know, the rest of the model is translated once for each answer, and a call chooses.
//
// A model may also have a case for usual calls, in which axes of one name have one size, so that
// its kernels need not allow for broadcasts between them.
#pragma once

#include "compiler/import/onnx/call.h"

typedef struct {
    const Expr *condition;
    bool holds;
} Decision;

typedef struct {
    LIST(Decision) decisions; // that lead to the case being translated
    const Expr *question;     // at which a node stopped its translation
    int symbols, tensors;     // how many there were before that node of the main graph
    bool wants_usual_case;
    const Expr *usual; // in that case: what it takes to be true
} Cases;

// The model's outputs. Each has its largest rank, with dimensions of 1 at its end.
typedef struct {
    TensorList tensors;
    ExprList ranks;
} Outputs;

// Translates the nodes of the main graph into the current block.
Status cases_translate(const Call *model, const Scope *scope, Outputs *outputs);
// The same, with a case for usual calls. Its equalities are those known when `names_agree`.
Status cases_translate_with_usual(const Call *model, const Scope *scope, const Expr *names_agree,
                                  Outputs *outputs);

// Whether an i1 over sizes, or over the elements of tensors, holds in this case. If the cases
// cannot tell it apart, the call is checked for the likelier answer.
bool call_decide(const Call *call, const Expr *condition);
// False if call_decide would refuse the model.
bool call_can_decide(const Call *call, const Expr *condition);
// The condition as a constant if it was decided, and otherwise as it is.
const Expr *call_decided(const Call *call, const Expr *condition);
// Whether a condition on sizes, which nearly every call meets, may be taken to hold.
bool call_assume(const Call *call, const Expr *condition);
