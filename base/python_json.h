// Reads the JSON files of a Hugging Face folder, which Python wrote and which may not be strict
// JSON.
#pragma once

#include <jansson.h>

#include "base/buffer.h"

// As json_loadb, but it also takes a byte-order mark, NaN and Infinity. Those two become strings,
// so only code that needs a number in their place fails. Every number becomes a real, since
// Python's integers have no limit, and U+0000 becomes U+0001. NULL, with `fault` filled in, if it
// fails.
json_t *python_json_parse(Bytes text, json_error_t *fault);
