// What the files of `croft pull` share.
#pragma once

#include "cli/device_choice.h"
#include "cli/pulling.h"

Status pull_print_report(const Invocation *invocation, const char *name, const PullReport *report,
                         Error *error);

// What `pull` does with -o, and with --watch.
Status pull_to_bundle(const Invocation *invocation, Error *error);
Status pull_watch(const Invocation *invocation, DeviceChoice *choice, Error *error);
