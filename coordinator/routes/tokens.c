// The routes that manage tokens.
#include "coordinator/request.h"

static Status handle_create_token(Request *request, Error *error) {
    NewToken token = {0};
    const char *scope = NULL;
    json_int_t lifetime = 0;
    TRY(json_read(request->body.json, "the token", error, "{s:s, s?s, s?I, s?s, s?[]}", "scope",
                  &scope, "name", &token.name, "lifetime_seconds", &lifetime, "prefix",
                  &token.prefix, "tags"));
    const json_t *tags = json_object_get(request->body.json, "tags");
    for (size_t i = 0; i < json_array_size(tags); i++) {
        const char *tag = NULL;
        TRY(json_read(json_array_get(tags, i), "a tag", error, "s", &tag));
        PUSH(&request->arena, &token.tags, tag);
    }
    TRY(scope_parse(scope, &token.scope, error));
    token.lifetime_seconds = lifetime;
    TRY(token_create(request->index, &token, request->identity.name, request->now, error));
    request->reply.json =
        json_pack("{s:I, s:s, s:s, s:s?, s:o}", "id", (json_int_t)token.id, "scope", scope, "token",
                  token.secret, "prefix", token.prefix, "tags", json_of_texts(token.tags));
    return STATUS_OK;
}

static Status handle_list_tokens(Request *request, Error *error) {
    (void)error;
    request->reply.json = rows_json_list(SELECT(request->index, QUERY_TOKEN_LIST, request->now));
    return STATUS_OK;
}

static Status handle_revoke_token(Request *request, Error *error) {
    const char *wanted = NULL;
    TRY(json_read(request->body.json, "the request", error, "{s:s}", "token", &wanted));
    Digest digest = digest_of(bytes_of_text(wanted));
    Database *index = request->index;
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_DURABLE);
    SCOPED(Rows) rows = SELECT(index, QUERY_TOKEN_MATCHES, wanted, &digest);
    if (!rows_next(&rows)) {
        return FAIL(error, STATUS_NOT_FOUND, "no token has that id, name or secret");
    }
    int64_t id = rows_integer(&rows, 0);
    const char *name = arena_format(&request->arena, "%s", rows_text(&rows, 1));
    if (rows_next(&rows)) {
        return FAIL(error, STATUS_CONFLICT, "several tokens are called %s: give an id", wanted);
    }
    EXECUTE(index, QUERY_TOKEN_REVOKE, id, request->now);
    EXECUTE(index, QUERY_AUDIT_ADD, request->now, request->identity.name, "revoke token", name);
    request->reply.json = json_pack("{s:I, s:s}", "id", (json_int_t)id, "name", name);
    return transaction_commit(&transaction, error);
}

const Route TOKENS_ROUTES[] = {
    {"POST", "/v1/tokens", handle_create_token, SCOPE_ADMIN, SMALL_BODY},
    {"GET", "/v1/tokens", handle_list_tokens, SCOPE_ADMIN},
    {"POST", "/v1/tokens/revoke", handle_revoke_token, SCOPE_ADMIN, SMALL_BODY},
    {0},
};
