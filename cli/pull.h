// Pulling from the farm that a command names, with progress on a terminal.
#pragma once

#include "cli/command.h"
#include "runner/pull.h"

// With a `report` it is pull_build, and with NULL it is pull_if_behind. If the device `has_build`,
// a farm that is down is not waited for.
Status pull_from_farm(const Invocation *invocation, const BuildRequest *request, bool has_build,
                      PullReport *report, Error *error);
