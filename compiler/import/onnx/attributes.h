// Holds a node's attributes to those that its operator has in the model's opset.
//
// An Operator lists them as words like `axis:i`, `axes:I-17`, `scales:F7-8!`:
//   word := name ':' type [ [first opset] '-' [last opset] ] [ '!' if it is required ]
//   type := i integer | b 0 or 1 | f float | s string | I F S lists of those
//         | t tensor | p sparse tensor | g graph | y type
#pragma once

#include "compiler/import/onnx/call.h"

// `words` may be NULL, for none.
void attributes_check(const Call *call, const char *words);
