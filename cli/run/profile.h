// Where the time of a call goes, as `bench --profile` shows it.
#pragma once

#include <jansson.h>

#include "compiler/import/import.h"
#include "runner/library/croft.h"

// The figures are for one call of the model.
typedef struct {
    CroftKernelProfile kernel;
    const char *node; // of an ONNX file, where it is first used; or NULL
    double dispatches;
    double seconds;
    double flops; // 0 if the compiler could not count them
    double bytes;
} ProfileRow;

typedef LIST(ProfileRow) Profile;

// The mean of the `calls` that were profiled, slowest first. `source` names the nodes, and is {0}
// for a build.
Profile profile_read(Arena *arena, CroftModel *model, const Model *source, int calls);
void profile_print(const Profile *profile);
json_t *profile_json(const Profile *profile);
