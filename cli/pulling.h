// Pulling from the farm that a command names, with progress on a terminal.
#pragma once

#include "cli/farm_choice.h"
#include "runner/cache/opening.h"

Status pull_from_farm(const Invocation *invocation, const BuildRequest *request, PullReport *report,
                      Error *error);
// `manifest` comes in as the one that the device has, and leaves as the farm's.
Status pull_ask_farm(const Invocation *invocation, const BuildRequest *request, Digest *manifest,
                     Error *error);

// Those two, and a warning on standard error when a build cannot be brought up to date.
FarmAccess pull_farm_access(const Invocation *invocation);

// Progress on a terminal, until the source is released.
typedef PullSource ShownSource;
ShownSource pull_source_of(const Connection *connection);
void ShownSource_release(const ShownSource *source);
