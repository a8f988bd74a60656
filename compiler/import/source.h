// The canonical source of a model: what is uploaded, and named by its digest. It has no comments,
// locations or paths, and only names the large constants, whose data is in the model's `tensors`.
// Moving the file, CRLF, a byte-order mark, indentation and comments do not change it. That of an
// ONNX model is ONNX again, with only the fields that croft reads, and has no lines.
#pragma once

#include "compiler/import/import.h"

typedef struct {
    Bytes text; // model_parse reads it
    // lines.items[N] is the line of the user's file that line N + 1 of the text came from.
    LIST(int) lines;
} Source;

// The source lives in the model's arena.
Status model_source(Model *model, Source *source, Error *error);
