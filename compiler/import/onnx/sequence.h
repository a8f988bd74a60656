// Sequences and optionals. They exist only during translation: what reaches the graph is the
// tensors inside them.
#pragma once

#include "compiler/import/onnx/call.h"

// Elements that may differ in size along one axis, one after the other along it.
typedef struct {
    Tensor *tensor;
    int axis;
    Tensor *ends; // of each element, as i64
} Joined;

// The elements along the first axis of `stack`, if there is one, and then `items`.
struct Sequence {
    Tensor *stack; // its length may be dynamic
    TensorList items;
    // Set in a loop's body, for a sequence that the loop carries. There it lacks what earlier
    // iterations appended, so any use but appending raises this flag.
    bool *inspected;
    // If set, it holds the first elements, and `stack` is right only if they have one size.
    const Joined *joined;
};

const OnnxValue *sequence_value(const Call *call, Sequence sequence);
// The elements of `first`, and then those of `more`.
const OnnxValue *sequence_extended(const Call *call, const Sequence *first, Joined more);
// Raises the flag `inspected`, if it has one.
const Sequence *sequence_inspect(const Sequence *sequence);
// All the elements, which must have one shape, along a new first axis. NULL if there are none.
Tensor *sequence_stack(const Call *call, const Sequence *sequence);
