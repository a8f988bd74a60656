// A named build, from a model's file or from a build that the farm has: uploading what the farm
// lacks, waiting for the build, and moving its tags.
#pragma once

#include "embedded/connection.h"
#include "submit/model_file.h"

// Its texts have been checked.
typedef struct {
    const char *name;
    TextList targets; // a rebuild adds these to the old ones
    TextList tags;
    json_t *labels;   // an object
    bool force;       // moves tags even where that hurts their followers
    bool detach;      // does not wait, and leaves the tags to the farm
    TextList retuned; // the hardware for which a rebuild takes the farm's winners, not the old ones
} BuildOrder;

// Both leave in `summary` what `croft submit --json` prints, which the caller releases even after a
// failure.
Status submit_model(Connection *connection, const BuildOrder *order, ModelFile *file,
                    json_t **summary, Error *error);
Status submit_rebuild(Connection *connection, const BuildOrder *order, const char *reference,
                      json_t **summary, Error *error);
