// A tensor's elements as a JSON list. Jansson would take ten times the memory, and lacks NaN and
// the upper half of UINT64.
#pragma once

#include "base/value.h"

// Fills a value that has only its type. `text` starts with "[" and ends with the bracket that
// closes that. The list is flat, or nested as the shape is.
Status numbers_parse(Bytes text, NamedTensor *value, Error *error);
// Appends a flat list. Its floats read back exactly, and are NaN or Infinity as in Python.
void numbers_print(const HostTensor *tensor, Buffer *text);
// One element of that list.
void numbers_print_element(const HostTensor *tensor, int64_t index, Buffer *text);
