// The inputs and results of a build that is on a farm, with nothing pulled.
#pragma once

#include "artifacts/client.h"
#include "artifacts/manifest.h"
#include "artifacts/plan.h"

// Every target's plan of a function has the same inputs and results, so this reads the first's.
// `function` may be NULL, as for pulled_find_function. No signature is checked.
Status remote_plan_read(Client *client, const char *reference, const char *function, Arena *arena,
                        Manifest *manifest, Plan *plan, Error *error);
// The contents of one of the manifest's files, in `arena`.
Status remote_file_read(Client *client, const ManifestWeight *file, Arena *arena, Bytes *contents,
                        Error *error);
