// The API. schema/openapi.json describes each row.
#include <string.h>

#include "artifacts/chunk.h"
#include "coordinator/request.h"

enum { SMALL = 64 << 10, CHUNKS = 4 * CHUNK_BYTES, LARGE = BLOB_LIMIT_BYTES };

static const Route ROUTES[] = {
    {"GET", "/healthz", handle_health, SCOPE_READ, 0, ROUTE_PUBLIC},
    {"GET", "/metrics", handle_metrics, SCOPE_READ},
    {"GET", "/v1/openapi.json", handle_openapi, SCOPE_READ},
    {"GET", "/v1/farm", handle_farm, SCOPE_READ},
    {"GET", "/", handle_dashboard, SCOPE_READ, 0, ROUTE_PAGE},
    {"GET", "/v1/overview", handle_overview, SCOPE_READ},

    {"GET", "/v1/blobs/{digest}", handle_get_blob, SCOPE_READ, 0, ROUTE_BORROWS_ITSELF},
    {"POST", "/v1/chunks/missing", handle_missing_chunks, SCOPE_SUBMIT, SMALL,
     ROUTE_BORROWS_ITSELF},
    {"POST", "/v1/chunks", handle_put_chunks, SCOPE_SUBMIT, CHUNKS, ROUTE_BORROWS_ITSELF},

    {"POST", "/v1/builds", handle_submit, SCOPE_SUBMIT, LARGE, ROUTE_BORROWS_ITSELF},
    {"GET", "/v1/builds", handle_history, SCOPE_READ},
    {"GET", "/v1/builds/{build}", handle_build_status, SCOPE_READ, 0, ROUTE_BORROWS_ITSELF},
    {"POST", "/v1/builds/{build}/pulls", handle_pull, SCOPE_READ, SMALL},

    {"GET", "/v1/models/{reference}", handle_show, SCOPE_READ},
    {"GET", "/v1/models/{reference}/manifest", handle_get_manifest, SCOPE_READ},
    {"POST", "/v1/models/{reference}/tag", handle_tag, SCOPE_SUBMIT, SMALL},
    {"POST", "/v1/models/{reference}/rollback", handle_rollback, SCOPE_SUBMIT, SMALL},
    {"POST", "/v1/models/{reference}/cancel", handle_cancel, SCOPE_SUBMIT, SMALL},
    {"POST", "/v1/models/{reference}/rebuild", handle_rebuild, SCOPE_SUBMIT, CHUNKS,
     ROUTE_BORROWS_ITSELF},
    {"GET", "/v1/models/{reference}/diff", handle_diff, SCOPE_READ},
    {"POST", "/v1/query", handle_query, SCOPE_READ, SMALL, ROUTE_BORROWS_ITSELF},

    {"POST", "/v1/models/{reference}/test", handle_start_test, SCOPE_SUBMIT, LARGE,
     ROUTE_BORROWS_ITSELF},
    {"GET", "/v1/tests/{test}", handle_test_status, SCOPE_SUBMIT, 0, ROUTE_BORROWS_ITSELF},
    {"GET", "/v1/runs/{run}/results", handle_run_results, SCOPE_SUBMIT, 0, ROUTE_BORROWS_ITSELF},
    {"POST", "/v1/tests/{test}/verdict", handle_verdict, SCOPE_SUBMIT, CHUNKS},
    {"POST", "/v1/runs", handle_take_run, SCOPE_RUN, SMALL, ROUTE_BORROWS_ITSELF},
    {"POST", "/v1/runs/{run}/heartbeat", handle_run_heartbeat, SCOPE_RUN, SMALL},
    {"POST", "/v1/runs/{run}", handle_end_run, SCOPE_RUN, LARGE},
    {"POST", "/v1/runners/forget", handle_forget_runner, SCOPE_SUBMIT, SMALL},

    {"POST", "/v1/work", handle_work, SCOPE_WORK, LARGE, ROUTE_BORROWS_ITSELF},
    {"POST", "/v1/work/heartbeat", handle_heartbeat, SCOPE_WORK, SMALL},

    {"POST", "/v1/tokens", handle_create_token, SCOPE_ADMIN, SMALL},
    {"GET", "/v1/tokens", handle_list_tokens, SCOPE_ADMIN},
    {"POST", "/v1/tokens/revoke", handle_revoke_token, SCOPE_ADMIN, SMALL},
    {"GET", "/v1/audit", handle_audit, SCOPE_ADMIN},
    {"POST", "/v1/gc", handle_collect, SCOPE_ADMIN, SMALL},
    {"POST", "/v1/verify", handle_verify, SCOPE_ADMIN, SMALL, ROUTE_BORROWS_ITSELF},
    {"POST", "/v1/rechecks", handle_recheck, SCOPE_ADMIN, SMALL},
    {"GET", "/v1/rechecks/{build}", handle_recheck_results, SCOPE_ADMIN},
};

static bool matches(const char *pattern, const char *path, Bytes *operand) {
    size_t before = strcspn(pattern, "{");
    if (!pattern[before]) {
        return strcmp(pattern, path) == 0;
    }
    if (strncmp(pattern, path, before) != 0) {
        return false;
    }
    size_t length = strcspn(path + before, "/");
    *operand = (Bytes){(const uint8_t *)path + before, length};
    return length > 0 && strcmp(strchr(pattern, '}') + 1, path + before + length) == 0;
}

Status route_find(const char *method, const char *path, Arena *arena, const Route **route,
                  const char **operand, Error *error) {
    for (size_t i = 0; i < COUNT_OF(ROUTES); i++) {
        Bytes found = bytes_of_text("");
        if (strcmp(method, ROUTES[i].method) == 0 && matches(ROUTES[i].path, path, &found)) {
            *route = &ROUTES[i];
            *operand = arena_copy(arena, found.data, found.size);
            return STATUS_OK;
        }
    }
    return FAIL(error, STATUS_NOT_FOUND, "croft " CROFT_VERSION " has no route %.10s %.200s",
                method, path);
}
