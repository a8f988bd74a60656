// A user's own SQL, over the views of schema/views.sql and nothing else.
#pragma once

#include "artifacts/message.h"

enum { QUERY_LIMIT_SECONDS = 5, QUERY_LIMIT_BYTES = 8 << 20 };

// Runs one SELECT on a read-only connection of its own to the index at `path`, for at most
// `seconds`. `result` becomes {"columns": [names], "rows": [objects]}.
// It sees only the models that `prefix` covers.
Status query_run(const char *path, const char *prefix, const char *sql, double seconds,
                 json_t **result, Error *error);
