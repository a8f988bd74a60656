// Pulling from the farm that a command names, with progress on a terminal.
#pragma once

#include "cli/farm_choice.h"
#include "runner/pull.h"

Status pull_from_farm(const Invocation *invocation, const BuildRequest *request, PullReport *report,
                      Error *error);
// Serves as Opener.ask.
Status pull_ask_farm(const Invocation *invocation, const BuildRequest *request, Digest *manifest,
                     Error *error);

// Progress on a terminal, until the source is released.
typedef PullSource ShownSource;
ShownSource pull_source_of(const Connection *connection);
void ShownSource_release(const ShownSource *source);
