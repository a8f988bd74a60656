// Running another program to its end, as a function from its input to its output.
#pragma once

#include "base/buffer.h"

// `words` ends with NULL, and the first is looked up in PATH. It appends what the program printed
// on standard output, and sets `succeeded` by its exit status. STATUS_NOT_FOUND if there is no such
// program.
Status subprocess_run(const char *const *words, Bytes input, Buffer *output, bool *succeeded,
                      Error *error);
