// What the commands that run a server share.
#pragma once

#include <signal.h>

#include "cli/command.h"

// Reads the files of --certificate and --private-key. Both stay NULL if neither is given.
Status serving_read_certificate(const Invocation *invocation, const char **certificate,
                                const char **private_key, Error *error);
// Call it before any thread starts. It blocks the signals that the caller is going to wait for.
void serving_prepare_process(const sigset_t *awaited);
// Prints where the server listens.
Status serving_announce(const Invocation *invocation, const char *url, Error *error);
