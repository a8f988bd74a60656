// How a tensor with spare room along one axis lies in a buffer. Each position of the axes before
// that one has a row, and the spare room is at the end of each row.
#pragma once

#include "base/element.h"

typedef struct {
    int64_t rows;        // negative if the sizes were not valid
    int64_t row_bytes;   // that hold elements
    int64_t pitch_bytes; // from the start of one row to that of the next
} Pitch;

// One row, with no room to spare.
Pitch pitch_dense(int64_t bytes);
// For a tensor with `spare` positions to spare along `axis`.
Pitch pitch_of(const TensorType *type, int axis, int64_t spare);
// With the spare room. Negative if the pitch is not valid.
int64_t pitch_span_bytes(Pitch pitch);
// Whether the elements lie otherwise than in a dense tensor.
bool pitch_has_gaps(Pitch pitch);
// The `spare` for which pitch_of gives this pitch, or a negative number if there is none.
int64_t pitch_spare(Pitch pitch, const TensorType *type, int axis);
