// The files of this folder, as texts. The build generates their definitions, and the enum Query.
#pragma once

#include "schema/queries.h"

extern const char *const QUERY_TEXTS[QUERY_COUNT];

// Item N takes a database from version N to N + 1. NULL ends each list. A released migration is
// never edited: a change is a new file.
extern const char *const INDEX_MIGRATIONS[];
extern const char *const WEIGHTS_MIGRATIONS[];

extern const char OPENAPI_TEXT[];
extern const char VIEWS_TEXT[];
