// Following references, on the device and from the farm that a command's flags name.
#pragma once

#include "cli/device_choice.h"
#include "follower/follower.h"

// Reads --interval, and returns as `follow` does. It installs no handler of SIGINT or SIGTERM.
Status following_run(const Invocation *invocation, DeviceChoice *choice, TextList operands,
                     const FollowHooks *hooks, Error *error);
