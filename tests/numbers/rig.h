// Runs single operations over arrays, through real generated code on a real device.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "compiler/graph/scalar.h"
#include "runner/device.h"

// Every array has this many elements.
enum { RIG_ELEMENTS = 4096 };

typedef struct {
    Op op;
    ElementType type, from;
    bool has_constant; // the second operand is `constant`, in place of an array's element
    Scalar constant;
    int kept_lanes; // if not 0, a mask keeps the other lanes of each vector from being stored
} Operation;

typedef struct {
    const char *name; // of the target
    Target target;
    bool on_gpu;
    int lanes;
    Device *device;
    DeviceKernel *kernel;
    DeviceBuffer *buffers[3];
    Operation operation;
} Rig;

// The targets, as the initial states of tests.
#define RIG_TEST(test, target) {#test " on " target, test, rig_open, rig_close, (void *)(target)}

// Turns a target's name into a Rig, or into NULL if this machine cannot run the target.
int rig_open(void **state);
int rig_close(void **state);
void rig_compile(Rig *rig, Operation operation);
// `b` is not read if the operation has no use for it. Results that are not stored are zero.
void rig_run(Rig *rig, const Scalar *a, const Scalar *b, Scalar *results);

// Whether CROFT_THOROUGH is set, which asks for far more cases than CI has time for.
bool is_thorough(void);
