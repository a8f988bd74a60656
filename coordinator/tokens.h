// Tokens: who may do what. Only the digest of a secret is stored.
#pragma once

#include "artifacts/database.h"
#include "artifacts/reference.h"
#include "base/text_list.h"

typedef enum { SCOPE_READ, SCOPE_SUBMIT, SCOPE_WORK, SCOPE_RUN, SCOPE_ADMIN } Scope;

const char *scope_name(Scope scope);
Status scope_parse(const char *name, Scope *scope, Error *error);
// An admin may do all. Those who submit or run may also read.
bool scope_allows(Scope held, Scope needed);

enum { TOKEN_TAGS_LIMIT_BYTES = 512 };

// coordinator/access.h checks the last two.
typedef struct {
    char name[NAME_LIMIT_BYTES + 1];
    Scope scope;
    char prefix[NAME_LIMIT_BYTES + 1];     // of the models that it is for; "" for all
    char tags[TOKEN_TAGS_LIMIT_BYTES + 1]; // that it may move, a space between two; "" for any
} Identity;

// STATUS_UNAUTHORIZED, saying why, unless the secret is that of a token that is good now.
Status token_identify(Database *index, const char *secret, double now, Identity *identity,
                      Error *error);

typedef struct {
    const char *name;
    Scope scope;
    int64_t lifetime_seconds; // 0: until it is revoked
    const char *prefix;       // NULL for all models
    TextList tags;            // none for any
    // token_create fills these in.
    int64_t id;
    char secret[sizeof(DigestText) + 6];
} NewToken;

// Whether its prefix and its tags are well formed, and suit its scope.
Status token_check_limits(const NewToken *token, Error *error);
// It is a transaction.
Status token_create(Database *index, NewToken *token, const char *who, double now, Error *error);
