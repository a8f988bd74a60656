// Starting croft-worker, which lies beside this program.
#pragma once

#include <sys/types.h>

#include "artifacts/message.h"
#include "base/file.h"

enum { MAX_WORKER_JOBS = 1024 };

Status worker_program_path(Path *path, Error *error);

// A worker that ends when this process does, however that ends. Start it as {0}.
typedef struct {
    pid_t pid; // 0 if it is not running
    int tie;
} TiedWorker;

Status tied_worker_start(TiedWorker *worker, const char *url, const char *token, int jobs,
                         Error *error);
// Whether it has ended by itself, and so may be started again.
bool tied_worker_has_ended(TiedWorker *worker);
// Tells it to leave, and does not wait.
void tied_worker_dismiss(TiedWorker *worker);
// Dismisses it, and waits.
void TiedWorker_release(TiedWorker *worker);

// Has a worker of its own answer a request of job_dump (worker/job.h).
Status worker_dump(const Message *request, Message *reply, Error *error);
