// A croft.json: the models of a repository, for one `croft submit` to build them all.
#pragma once

#include "cli/command.h"

#define PROJECT_FILE "croft.json"

typedef LIST(Invocation) Invocations;

// Turns each model of the file into the command line that would submit it. The flags of
// `invocation` apply to all: --name picks one, --target replaces the targets, and --tag and --label
// add to a model's own.
Status project_read(const char *path, const Invocation *invocation, Invocations *models,
                    Error *error);
