// Answering a registry's 401: with the password itself, or with a token from the service that the
// registry names.
#pragma once

#include "artifacts/web.h"
#include "registry/address.h"

typedef struct {
    const RegistryAddress *address;
    const Url *registry;
    bool writes;
    double patience_seconds;
} Login;

// `web` has just had the 401. It replaces the contents of `authorization` with the value of that
// header for later requests.
Status login_answer(const Login *login, Web *web, Buffer *authorization, Error *error);
// Explains a refusal that came after that. `said` is the registry's own account.
Status login_explain_refusal(const Login *login, const char *said, Error *error);
