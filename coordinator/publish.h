// Publishes a build once it is drained: all of its jobs are done.
#pragma once

#include "coordinator/state.h"

// For each such build of this coordinator's, signs the manifest, stores it and moves the build's
// tags, in one transaction. Whoever empties a build's queue calls this after committing.
Status publish_drained_builds(Coordinator *coordinator, Database *index, Error *error);
// Reads the list of weights that a build's submission stored for its manifest.
Status publish_read_weights(Database *index, const Digest *list, Arena *arena,
                            ManifestWeights *weights, Error *error);
// Moves all the tags that a ready build was submitted with, or none, inside the caller's
// transaction. It does so once: as the build is published or, if they wait for it, `by_client`.
Status publish_move_tags(Database *index, int64_t build, bool by_client, double now, Error *error);
