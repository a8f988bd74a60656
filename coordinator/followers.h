// The devices that follow a tag, and whether a move of it would break them.
#pragma once

#include "artifacts/manifest.h"
#include "coordinator/stages.h"

// `offers` is the target of a device, and `forced` the one target that it runs, or "".
bool device_has_variant(const Manifest *manifest, const char *offers, const char *forced);

// STATUS_CONFLICT, naming the devices and the difference, if the move would give some a build with
// other inputs or results, or with no variant for them. A device that an earlier forced move has
// already broken does not count.
Status followers_check_move(Database *index, const TagMove *move, Error *error);
// The same, for only the devices of a stage.
Status followers_check_stage(Database *index, const TagMove *move, const Stage *stage,
                             Error *error);
