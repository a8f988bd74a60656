// At ORT_ENABLE_ALL, ONNX Runtime saves convolutions with their channels in blocks of 8 or 16, as
// suits its processor, and does not record which. The wrong one gives wrong outputs.
#pragma once

#include "compiler/import/import.h"

// Gives a verified model its block, if it needs one. `given` is "8", "16", "native" or NULL.
// STATUS_USAGE if none is given, and the model's shapes fit both.
Status channel_block_settle(Model *model, const char *given, Error *error);
