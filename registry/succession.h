// Rollback protection for one tag of a registry. The registry could serve anything that was ever
// pushed to it, so a device accepts only a newer build, or a later move of the same farm tag.
#pragma once

#include "artifacts/answer.h"
#include "registry/address.h"

// What a device has taken from one address. Start it as {0}.
typedef struct {
    Reference last;  // the model, the farm's tag or "", and the build
    MoveOrder order; // the latest of any answer that had a tag
    int64_t highest_build;
    bool was_meant; // some answer was pushed to this very tag, and not copied from another
} Succession;

json_t *json_of_succession(const Succession *taken);
// All zeros if `json` is NULL or malformed.
Succession json_read_succession(json_t *json);

// STATUS_CONFLICT, saying why, unless the answer may follow. Otherwise it takes the answer.
Status succession_follow(Succession *taken, const RegistryAddress *address, const Answer *answer,
                         int64_t build, Error *error);
