#include "coordinator/tokens.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/random.h"

static const char *const SCOPE_NAMES[] = {
    [SCOPE_READ] = "read", [SCOPE_SUBMIT] = "submit", [SCOPE_WORK] = "work",
    [SCOPE_RUN] = "run",   [SCOPE_ADMIN] = "admin",
};

const char *scope_name(Scope scope) {
    return SCOPE_NAMES[scope];
}

Status scope_parse(const char *name, Scope *scope, Error *error) {
    for (size_t i = 0; i < COUNT_OF(SCOPE_NAMES); i++) {
        if (strcmp(name, SCOPE_NAMES[i]) == 0) {
            *scope = (Scope)i;
            return STATUS_OK;
        }
    }
    return FAIL(error, STATUS_INVALID,
                "there is no scope \"%.100s\": use read, submit, work, run or admin", name);
}

bool scope_allows(Scope held, Scope needed) {
    return held == needed || held == SCOPE_ADMIN || (needed == SCOPE_READ && held != SCOPE_WORK);
}

Status token_identify(Database *index, const char *secret, double now, Identity *identity,
                      Error *error) {
    Digest digest = digest_of(bytes_of_text(secret));
    SCOPED(Rows) rows = SELECT(index, QUERY_TOKEN_FIND, &digest, now);
    if (!rows_next(&rows)) {
        TRY(database_status(index, error));
        return FAIL(error, STATUS_UNAUTHORIZED, "the farm does not know this token");
    }
    if (rows_integer(&rows, 2) || rows_integer(&rows, 3)) {
        return FAIL(error, STATUS_UNAUTHORIZED, "the token %s %s", rows_text(&rows, 0),
                    rows_integer(&rows, 2) ? "was revoked" : "has expired");
    }
    snprintf(identity->name, sizeof identity->name, "%s", rows_text(&rows, 0));
    snprintf(identity->prefix, sizeof identity->prefix, "%s", rows_text(&rows, 4));
    snprintf(identity->tags, sizeof identity->tags, "%s", rows_text(&rows, 5));
    return scope_parse(rows_text(&rows, 1), &identity->scope, error);
}

Status token_check_limits(const NewToken *token, Error *error) {
    if (token->prefix && (token->scope == SCOPE_WORK || token->scope == SCOPE_ADMIN)) {
        return FAIL(error, STATUS_INVALID,
                    "a token with the scope %s is for the whole farm: --prefix needs the scope "
                    "read, run or submit",
                    scope_name(token->scope));
    }
    if (token->tags.count > 0 && token->scope != SCOPE_SUBMIT) {
        return FAIL(error, STATUS_INVALID,
                    "--tag limits the tags that a token may move, so it needs --scope=submit");
    }
    size_t bytes = 0;
    FOR_EACH (tag, token->tags) {
        TRY(name_check("tag", *tag, error));
        bytes += strlen(*tag) + 1;
    }
    if (bytes > TOKEN_TAGS_LIMIT_BYTES) {
        return FAIL(error, STATUS_INVALID, "a token's tags take at most %d bytes together",
                    TOKEN_TAGS_LIMIT_BYTES);
    }
    return token->prefix ? prefix_check(token->prefix, error) : STATUS_OK;
}

Status token_create(Database *index, NewToken *token, const char *who, double now, Error *error) {
    TRY(token_check_limits(token, error));
    SCOPED(Buffer) tags = {0};
    FOR_EACH (tag, token->tags) {
        buffer_format(&tags, "%s%s", tags.size ? " " : "", *tag);
    }
    TRY(buffer_status(&tags, error));
    // The prefix lets scanners of leaked secrets find it.
    snprintf(token->secret, sizeof token->secret, "croft_%s", random_text().text);
    Digest digest = digest_of(bytes_of_text(token->secret));
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_DURABLE);
    token->id = SELECT_INTEGER(index, QUERY_TOKEN_NEXT_ID);
    char name[NAME_LIMIT_BYTES + 1];
    snprintf(name, sizeof name, "%s-%" PRId64, scope_name(token->scope), token->id);
    const char *chosen = token->name ? token->name : name;
    TRY(name_check("token's name", chosen, error));
    EXECUTE(index, QUERY_TOKEN_ADD, token->id, &digest, chosen, scope_name(token->scope), now,
            token->lifetime_seconds, token->prefix ? token->prefix : "", buffer_text(&tags));
    EXECUTE(index, QUERY_AUDIT_ADD, now, who, "create token", chosen);
    return transaction_commit(&transaction, error);
}
