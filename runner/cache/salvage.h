// Saves a pull from downloading what the device has only in packed form.
#pragma once

#include "runner/cache/download.h"
#include "runner/device.h"

// Stages each chunk of the weights that it can unpack from a build on the device, for a download to
// check. The cache is that of a Staging. `device`, unless it is NULL, does the work where it can.
// `whole` says whether no chunk is left to fetch. It fails only if it is interrupted, or cannot
// write.
Status salvage_weights(const Cache *cache, Device *device, const WeightList *weights,
                       const Interruption *interruption, bool *whole, Error *error);
