// What a Vulkan device offers beyond version 1.1, as a target, and what must be enabled to use it.
#pragma once

#include "runner/vulkan/driver.h"

// Fills in the driver's target and limits from its physical device, and creates its device.
Status features_enable(Driver *driver, Error *error);
