// Pulling from the farm that a command names, with progress on a terminal.
#pragma once

#include "cli/connection.h"
#include "cli/device_choice.h"
#include "runner/pull.h"

Status pull_from_farm(const Invocation *invocation, const BuildRequest *request, PullReport *report,
                      Error *error);
// Serves as Opener.ask.
Status pull_ask_farm(const Invocation *invocation, const BuildRequest *request, Digest *manifest,
                     Error *error);
Status pull_print_report(const Invocation *invocation, const char *name, const PullReport *report,
                         Error *error);

// Progress on a terminal, until the source is released.
typedef PullSource ShownSource;
ShownSource pull_source_of(const Invocation *invocation, const Connection *connection);
void ShownSource_release(const ShownSource *source);

// What `pull` does with -o, and with --watch.
Status pull_to_bundle(const Invocation *invocation, Error *error);
Status pull_watch(const Invocation *invocation, DeviceChoice *choice, Error *error);
