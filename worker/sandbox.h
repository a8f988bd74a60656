// A child process that runs jobs one after another, so that a crash or a hang of the compiler costs
// one job, and a model that takes the compiler over gains no file, network or privilege.
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "base/buffer.h"

// Start it with `lock` and `memory_bytes`. One thread uses it, and the child dies with that thread.
typedef struct {
    // Held while a child starts or is waited for. Another thread that holds it may end the child.
    pthread_mutex_t *lock;
    int64_t memory_bytes;
    pid_t child; // 0 if there is none
    int socket;
    // Of the job under way.
    Buffer job;
    size_t sent_bytes;
    Buffer result;
} Sandbox;

// Starts the child, if there is none. It gets ready while the caller goes on.
Status sandbox_prepare(Sandbox *sandbox, Error *error);
// Prepares it, and gives it the job.
Status sandbox_begin(Sandbox *sandbox, Bytes job, Error *error);

typedef enum { SANDBOX_WORKING, SANDBOX_DONE, SANDBOX_CRASHED } SandboxState;

// Waits for the job until `deadline`, on the stopwatch. When it is done, `result` is the encoded
// message of job_run, which lasts until the next job. When it has crashed, `error` says how.
SandboxState sandbox_wait(Sandbox *sandbox, double deadline, Bytes *result, Error *error);
// Ends the child, whatever it is doing.
void Sandbox_release(Sandbox *sandbox);
