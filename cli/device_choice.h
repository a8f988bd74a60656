// The device and the target that a command's flags choose.
#pragma once

#include "cli/command.h"
#include "runner/library/private.h"

#define DEVICE_FLAGS (FLAG_BIT(DEVICE) | FLAG_BIT(TARGET) | FLAG_BIT(THREADS))
// For the commands that the reference device cannot serve.
#define HELP_OF_REAL_DEVICE "cpu, vulkan (the best GPU) or vulkan:N (default: cpu)"

// Start it as {0}, and do not move it.
typedef struct {
    const char *name;
    DeviceOptions options;
    Target forced;
    // Its `device` is NULL for the reference device. Its `reference` is the caller's to fill.
    BuildRequest request;
    CroftDevice *library; // the same device, if libcroft opened it
} DeviceChoice;

// Reads --device, --target, --threads and --guard-pages, and opens the device.
Status device_choice_open(DeviceChoice *choice, const Invocation *invocation, Error *error);
// The same, for calls through libcroft. If the command `runs_file`, the file may state the target.
Status device_choice_open_in_library(DeviceChoice *choice, const Invocation *invocation,
                                     bool runs_file, bool copies_weights, Error *error);
// Those of DEVICE_FLAGS that were given, for another process.
TextList device_choice_flags(const Invocation *invocation);
void DeviceChoice_release(DeviceChoice *choice);
