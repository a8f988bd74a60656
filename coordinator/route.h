// The API. Each file in routes/ ends with a table of its handlers, and schema/openapi.json
// describes each row.
#pragma once

#include "artifacts/chunk.h"
#include "coordinator/tokens.h"

typedef struct Request Request;

enum { SMALL_BODY = 64 << 10, MEDIUM_BODY = 4 * CHUNK_BYTES, LARGE_BODY = BLOB_LIMIT_BYTES };

// A failure of request->index takes the place of whatever the handler returns.
typedef Status Handler(Request *request, Error *error);

typedef struct {
    const char *method;
    const char
        *path; // one of its parts may be in braces, and then matches any; {reference} also several
    Handler *handle;
    Scope scope;
    int64_t body_limit_bytes;
    enum {
        ROUTE_PLAIN,
        ROUTE_BORROWS_ITSELF, // it waits or computes, and holds no connection meanwhile
        ROUTE_BULK,           // the same, and it moves blobs, so it may wait long for S3
        ROUTE_PUBLIC,         // it needs no token
        ROUTE_PAGE,           // it holds no data, and is also the body of a 401, to ask for a token
    } mode;
    // The handler shows and changes only what the token's prefix covers: see coordinator/access.h.
    bool filters;
} Route;

// clang-format off
#define ROUTE_FILES(X) \
    X(BLOBS) X(BUILDS) X(COLLECT) X(DASHBOARD) X(DIFF) X(FLEET) X(FOLLOW) X(HISTORY) X(KEY) \
    X(PULLS) X(ROLLOUTS) X(RUNNERS) X(STATUS) X(SUBMIT) X(TAGS) X(TEST_START) X(TEST_VERDICT) \
    X(TOKENS) X(TUNING) X(VERIFY) X(WORK)
// clang-format on

// Each ends with {0}.
#define X(name) extern const Route name##_ROUTES[];
ROUTE_FILES(X)
#undef X

// Of several, it takes that with the shortest operand. STATUS_NOT_FOUND if there is none. The
// operand lives in `arena`.
Status route_find(const char *method, const char *path, Arena *arena, const Route **route,
                  const char **operand, Error *error);
