// What the files of `croft pull` share.
#pragma once

#include "cli/device_choice.h"
#include "cli/pulling.h"

Status pull_print_report(const Invocation *invocation, const PullReport *report, Error *error);

// What `pull` does with -o, with --watch, and with --try.
Status pull_to_bundle(const Invocation *invocation, Error *error);
Status pull_watch(const Invocation *invocation, Error *error);
Status pull_try(const Invocation *invocation, Error *error);
