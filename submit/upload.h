// Getting a model's weights to a farm. Several threads each take a few megabytes at a time, hash
// them, ask which chunks the farm lacks, and pack and send those. Nothing is copied whole, and an
// upload that was cut off goes on from where it was.
#pragma once

#include "artifacts/manifest.h"
#include "embedded/connection.h"
#include "submit/model_file.h"

// Lists the weights in the file's arena, and adds what was sent to `uploaded_bytes`.
Status upload_weights(Connection *connection, ModelFile *file, ManifestWeights *weights,
                      int64_t *uploaded_bytes, Error *error);
