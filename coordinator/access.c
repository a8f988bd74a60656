#include "coordinator/access.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { UPLOAD_MEMORY_SECONDS = 86400 };

Status access_check_name(const Identity *identity, const char *name, Error *error) {
    return prefix_covers(identity->prefix, name)
               ? STATUS_OK
               : FAIL(error, STATUS_FORBIDDEN,
                      "the token %s has no access to %.200s: it is limited to the prefix %s",
                      identity->name, name, identity->prefix);
}

Status access_check_reference(const Identity *identity, const char *text, Error *error) {
    Reference reference;
    TRY(reference_parse(text, &reference, error));
    return access_check_name(identity, reference.name, error);
}

Status access_check_tag(const Identity *identity, const char *tag, Error *error) {
    bool allowed = !identity->tags[0];
    for (const char *rest = identity->tags; *rest && !allowed; rest += strspn(rest, " ")) {
        size_t length = strcspn(rest, " ");
        allowed = length == strlen(tag) && strncmp(rest, tag, length) == 0;
        rest += length;
    }
    return allowed ? STATUS_OK
                   : FAIL(error, STATUS_FORBIDDEN,
                          "the token %s may not move the tag %.200s: it is limited to the tags %s",
                          identity->name, tag, identity->tags);
}

static Status check_number(const Identity *identity, Query query, const char *noun, int64_t number,
                           Store *store, Error *error) {
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(store->index, &index, error));
    bool is_covered = SELECT_INTEGER(index, query, number, identity->prefix);
    TRY(database_status(index, error));
    return is_covered ? STATUS_OK
                      : FAIL(error, STATUS_NOT_FOUND, "%s has no %s %" PRId64, identity->prefix,
                             noun, number);
}

Status access_check_route(const Identity *identity, const Route *route, const char *operand,
                          Store *store, Error *error) {
    if (!access_is_limited(identity)) {
        return STATUS_OK;
    }
    if (strstr(route->path, "{reference}")) {
        Reference reference;
        TRY(reference_parse(operand, &reference, error));
        return strcmp(reference.name, TRIAL_NAME) == 0
                   ? check_number(identity, QUERY_BUILD_IS_COVERED, "build", -reference.build,
                                  store, error)
                   : access_check_name(identity, reference.name, error);
    }
    int64_t number = strtoll(operand, NULL, 10);
    if (strstr(route->path, "{build}")) {
        return check_number(identity, QUERY_BUILD_IS_COVERED, "build", number, store, error);
    }
    if (strstr(route->path, "{test}")) {
        return check_number(identity, QUERY_TEST_IS_COVERED, "test", number, store, error);
    }
    return route->filters ? STATUS_OK
                          : FAIL(error, STATUS_FORBIDDEN,
                                 "%s %s needs a token for the whole farm, and the token %s is "
                                 "limited to the prefix %s",
                                 route->method, route->path, identity->name, identity->prefix);
}

static bool has(Database *index, const Identity *identity, Query query, const Digest *digest) {
    return !access_is_limited(identity) || SELECT_INTEGER(index, query, digest, identity->prefix);
}

bool access_has_code(Database *index, const Identity *identity, const Digest *digest) {
    return has(index, identity, QUERY_CODE_IS_COVERED, digest);
}

bool access_has_chunk(Database *index, const Identity *identity, const Digest *digest) {
    return has(index, identity, QUERY_CHUNK_IS_COVERED, digest);
}

bool access_has_manifest(Database *index, const Identity *identity, const Digest *digest) {
    return has(index, identity, QUERY_MANIFEST_IS_COVERED, digest);
}

Status access_note_chunks(Store *store, const Identity *identity, const PackedBlob *chunks,
                          int count, double now, Error *error) {
    if (!access_is_limited(identity)) {
        return STATUS_OK;
    }
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(store->index, &index, error));
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_WRITE);
    EXECUTE(index, QUERY_CHUNK_UPLOADS_FORGET, now - UPLOAD_MEMORY_SECONDS);
    for (int i = 0; i < count; i++) {
        EXECUTE(index, QUERY_CHUNK_UPLOAD_ADD, &chunks[i].digest, identity->prefix, now);
    }
    return transaction_commit(&transaction, error);
}
