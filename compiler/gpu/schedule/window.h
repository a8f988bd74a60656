// Depthwise convolutions and pooling on a GPU. An invocation takes a block of neighbouring outputs,
// for four channels where those lie side by side, and loads what their windows share once.
#pragma once

#include "compiler/gpu/schedule/axis.h"
#include "compiler/gpu/schedule/machine.h"
#include "compiler/schedule/schedule.h"

typedef struct {
    const Node *stage;
    int sliding[2]; // the dimensions of the block's rows and columns; the first may be NO_DIMENSION
    int block[2];
    int contiguous, lanes; // the dimension that neighbouring invocations share out
    int invocations;
} GpuWindow;

// False unless the stage folds a small window that slides over what it reads.
bool gpu_window_find(ExprPool *pool, const Node *stage, GpuWindow *window);
// Whether blocks leave invocations enough to fill the device.
bool gpu_window_gains(const GpuWindow *window, const GpuMachine *machine);
Schedule gpu_window_schedule(ExprPool *pool, GpuWindow window, const Target *target,
                             const GpuMachine *machine, Chooser *chooser);
