// The commands that take text hand it to the Python package, python/croft/text/command.py, as one
// JSON object. They use $CROFT_PYTHON, or the python3 beside croft, as in a venv, or else that on
// the PATH.
#pragma once

#include <jansson.h>

#include "base/buffer.h"

// This process becomes Python, so it returns only after a failure.
Status python_become(const json_t *order, Error *error);
// Gives Python `input`, and appends what it prints. Its own messages go to standard error.
Status python_call(const json_t *order, Bytes input, Buffer *output, Error *error);
