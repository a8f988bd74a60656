// Checks a call's inputs against what a function takes.
#pragma once

#include "base/element.h"

// `name` is "" or NULL if the input has none. A dynamic size of `wanted` takes any size.
Status signature_check_input(int number, const char *name, const TensorType *wanted,
                             const TensorType *given, Error *error);
