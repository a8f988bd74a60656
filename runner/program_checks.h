// The checks of a call that wait for their numbers. A GPU copies each number aside as it works, and
// the host reads them all when it next has to wait anyway, so a check costs no submission.
#pragma once

#include "runner/device.h"

enum { MAX_WAITING_CHECKS = 256 };

// It holds if `low` <= the number < `high`. See PLAN_CHECK.
typedef struct {
    int64_t low, high, shown;
    const char *message;
} Check;

// Start it as {0}.
typedef struct {
    DeviceBuffer *aside;
    int count;
    Check waiting[MAX_WAITING_CHECKS];
    int64_t numbers[MAX_WAITING_CHECKS];
} Checks;

// `view` holds an i64.
Status checks_add(Checks *checks, Device *device, const DeviceView *view, Check check,
                  Error *error);
// Waits for the device, and fails like the first check that does not hold. None waits afterwards.
Status checks_finish(Checks *checks, Device *device, Error *error);
// Nothing is queued on the device.
void checks_release(Checks *checks, Device *device);
