// Handing a model to a farm as a build, and waiting for it.
#pragma once

#include "embedded/connection.h"
#include "submit/model_file.h"

// `fields` has the build's "targets", and for a named build its "name", "weights" and so on. The
// source and the recipes of `count` functions are added here.
Status build_submit(Connection *connection, const ModelFile *file, const ModelFunction *functions,
                    int count, json_t *fields, int64_t *build, Error *error);
// Waits until the build ends, showing progress on a terminal, and leaves its state in `status`.
// Unless it ends as ready, this fails as the build did, in terms of `file` if that is not NULL.
Status build_await(Connection *connection, const ModelFile *file, int64_t build, Message *status,
                   Error *error);
