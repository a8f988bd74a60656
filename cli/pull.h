// Pulling from the farm that a command names, with progress on a terminal.
#pragma once

#include "cli/command.h"
#include "runner/pull.h"

Status pull_from_farm(const Invocation *invocation, const BuildRequest *request, PullReport *report,
                      Error *error);
// Pulls if the farm has something newer than `build`, which it then opens in its place. A farm that
// is slow to answer is not waited for. A failure to pull leaves `build` as it was, with a warning.
Status pull_if_behind(const Invocation *invocation, const BuildRequest *request, PulledBuild *build,
                      Error *error);
