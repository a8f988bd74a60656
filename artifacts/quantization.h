// What --quantize did to a model's weights, as its recipes and its manifest record it.
#pragma once

#include "base/arena.h"

// A float weight that is stored as rows of codes, under its own name. A row is all that lies along
// `row_axes`, in that order. The rows are in the order of the other axes.
//
// A format with blocks makes it a ui8 tensor of [rows, bytes]. int8 makes it an i8 tensor of
// [rows, codes], with an f32 for each row in a second weight, and has its products taken in
// integers.
typedef struct {
    const char *name;
    const char *format;
    LIST(int) row_axes;
} QuantizedWeight;

typedef struct {
    const char *format; // that was asked for; NULL if the model is not quantised
    LIST(QuantizedWeight) weights;
} Quantization;
