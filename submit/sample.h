// Attaching a sample to a model: see artifacts/sample.h.
#pragma once

#include "submit/model_file.h"

// `values` are spelled as for --input, and must suit the function, which may be NULL for the
// default one.
Status model_file_attach_sample(ModelFile *file, const char *function, TextList values,
                                Error *error);
