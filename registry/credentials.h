// The credentials for a registry, from where `docker login` keeps them.
#pragma once

#include "base/buffer.h"

// Each is NULL if there is none.
typedef struct {
    const char *basic;         // the value of an Authorization header
    const char *refresh_token; // which Docker calls an identity token
    const char *bearer;        // a token for the registry itself
    const char *file;          // that was looked in
} Credentials;

// Reads $REGISTRY_AUTH_FILE, or config.json in $DOCKER_CONFIG or ~/.docker, and runs the credential
// helper that it names for the host, if any. The texts live in `arena`.
Status credentials_find(const char *host, Arena *arena, Credentials *credentials, Error *error);
