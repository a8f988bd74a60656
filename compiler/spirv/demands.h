// What a finished module needs of a device.
#pragma once

#include "compiler/spirv/storage.h"

// As spirv_emit describes. `farthest_index` is the largest magnitude of a constant position.
Status demands_find(const Storage *storage, int64_t farthest_index, Target *demands, Error *error);
