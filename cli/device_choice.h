// The device and the target that a command's flags choose.
#pragma once

#include "cli/command.h"
#include "runner/pull.h"

#define DEVICE_FLAGS (FLAG_BIT(DEVICE) | FLAG_BIT(TARGET) | FLAG_BIT(THREADS))

// Start it as {0}, and do not move it.
typedef struct {
    bool runs_file; // the caller sets it first
    const char *name;
    DeviceOptions options;
    Target forced;
    // Its `device` is NULL for the reference device. Its `reference` is the caller's to fill.
    BuildRequest request;
} DeviceChoice;

// Reads --device, --target, --threads and --guard-pages, and opens the device.
Status device_choice_open(DeviceChoice *choice, const Invocation *invocation, Error *error);
// Opens the device again if it was lost.
Status device_choice_renew(DeviceChoice *choice, Error *error);
void DeviceChoice_release(DeviceChoice *choice);
