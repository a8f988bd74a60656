// The message of a check, in which {0}, {1} and so on stand for numbers that only a call can tell.
#pragma once

#include "base/buffer.h"

// Appends the message, with values[N] for each {N}.
void placeholders_fill(Buffer *text, const char *message, const int64_t *values, int count);
