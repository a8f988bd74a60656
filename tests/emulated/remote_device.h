// A CPU in another process, which may be in an emulator. A test then compiles and checks at this
// machine's speed, and only the device's own code and the kernels are emulated.
#pragma once

#include "runner/device.h"

// Opens the kind of device that runs `target`. If CROFT_TEST_SERVER is set, the CPU is that of the
// device_server which that shell command starts.
Status test_device_open(const Target *target, const DeviceOptions *options, Device **device,
                        Error *error);
