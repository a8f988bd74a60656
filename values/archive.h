// Several values in one file: NumPy's .npz, or safetensors.
#pragma once

#include "base/value.h"

typedef LIST(NamedTensor) NamedTensors;

// Whether a value's text is @FILE, and the file's name has one of those endings.
bool value_is_archive(const char *text);
// Adds a value for each tensor, named by its key. The caller releases them, even after a failure.
Status value_archive_read(const char *path, Arena *arena, NamedTensors *values, Error *error);
