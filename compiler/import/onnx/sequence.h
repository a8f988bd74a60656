// Sequences and optionals. They exist only during translation: what reaches the graph is the
// tensors inside them.
#pragma once

#include "compiler/import/onnx/call.h"

// The elements along the first axis of `stack`, if there is one, and then `items`.
struct Sequence {
    Tensor *stack; // its length may be dynamic
    TensorList items;
    // Set in a loop's body, for a sequence that the loop carries. There it lacks what earlier turns
    // appended, so any use but appending raises this flag.
    bool *inspected;
};

const Value *sequence_value(const Call *call, Sequence sequence);
// Raises the flag `inspected`, if it has one.
const Sequence *sequence_inspect(const Sequence *sequence);
// All the elements, which must have one shape, along a new first axis. NULL if there are none.
Tensor *sequence_stack(const Call *call, const Sequence *sequence);
