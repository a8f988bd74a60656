// A copy of a farm's store, taken while it serves.
#pragma once

#include "artifacts/store.h"

// Makes `home` a CROFT_HOME that holds the store as it was at one moment, with its signing key and
// with the chunks that are in S3. The copy appears whole or not at all, and never replaces another
// store. It has the format of `store`, so the release that wrote the one can serve the other.
Status store_back_up(Store *store, const char *home, Error *error);
