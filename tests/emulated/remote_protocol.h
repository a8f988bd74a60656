// How remote_device.c asks device_server.c to call a device's methods. Both ends are 64-bit and
// little-endian, so structs travel as they lie, and the server's pointers stand for what they point
// at.
#pragma once

#include <stdio.h>

#include "runner/device.h"

// The server first reads DeviceOptions and writes its Device. Then come requests. Each comment says
// what follows one, and what follows its reply.
typedef enum {
    REMOTE_ALLOCATE, // nothing
    REMOTE_RELEASE,  // nothing
    REMOTE_WRITE,    // the contents
    REMOTE_READ,     // nothing; the contents
    REMOTE_COPY,     // the view to copy to
    REMOTE_LOAD,     // the variant
    REMOTE_UNLOAD,   // nothing
    REMOTE_DISPATCH, // DeviceDispatch, its views and its scalars
} RemoteMethod;

typedef struct {
    RemoteMethod method;
    DeviceView view; // of a buffer; its length is also that of one to allocate
    DeviceKernel *kernel;
    size_t following_bytes;
} RemoteRequest;

// A failure is followed by its Error.
typedef struct {
    Status status;
    void *made; // a buffer or a kernel
    size_t following_bytes;
} RemoteReply;
