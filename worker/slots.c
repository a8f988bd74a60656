#include "worker/slots.h"

#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/stopwatch.h"
#include "compiler/variant.h"
#include "worker/job.h"
#include "worker/sandbox.h"

enum { POLL_SECONDS = 20, RETRY_MICROSECONDS = 500000 };

typedef struct {
    WorkerOptions options;
    char name[300];
    Digest compiler;
    pthread_mutex_t children_lock;
    int ended; // an eventfd: the worker is to end
    atomic_int slots_left;
    atomic_int busy_slots;
    _Atomic double last_busy;
    atomic_bool answered; // the farm has, ever
    atomic_bool failing;  // its last answer was a failure, which has been reported
    atomic_flag failed;
    Error failure;
} Worker;

typedef struct {
    Worker *worker;
    Client *client;
    Sandbox sandbox;
} Slot;

// A farm that does not answer may yet come back, so the job goes on.
static bool lease_is_held(const Slot *slot, json_int_t lease) {
    SCOPED(Message) reply = {0};
    Error error;
    json_t *heartbeat = json_pack("{s:I, s:o}", "lease", lease, "compiler",
                                  json_of_digest(&slot->worker->compiler));
    return client_post(slot->client, "/v1/work/heartbeat", heartbeat, &reply, &error) !=
               STATUS_OK ||
           !json_is_false(json_object_get(reply.json, "held"));
}

typedef enum {
    ENDED_WITH_RESULT,
    ENDED_IN_CRASH,
    ENDED_IN_FAILURE,
    ENDED_UNWANTED,
    ENDED_UNTRIED, // the fault is this worker's, and another may do the job
} Ending;

static Ending attempt(Slot *slot, Bytes job, json_int_t lease, double lease_seconds,
                      Message *result, Error *error) {
    if (sandbox_begin(&slot->sandbox, job, error) != STATUS_OK) {
        return ENDED_UNTRIED;
    }
    double limit = slot->worker->options.job_seconds;
    double deadline = stopwatch_seconds() + limit;
    for (;;) {
        Bytes wire = {0};
        double beat = stopwatch_seconds() + (lease_seconds / 4);
        SandboxState state = sandbox_wait(&slot->sandbox, fmin(beat, deadline), &wire, error);
        if (state == SANDBOX_CRASHED) {
            return ENDED_IN_CRASH;
        }
        if (state == SANDBOX_DONE) {
            return message_decode(wire, result, error) == STATUS_OK ? ENDED_WITH_RESULT
                                                                    : ENDED_IN_FAILURE;
        }
        if (stopwatch_seconds() >= deadline) {
            Sandbox_release(&slot->sandbox);
            error_set(error, STATUS_FAILED,
                      "the compiler took more than %g seconds, which is the worker's --job-seconds",
                      limit);
            return ENDED_IN_FAILURE;
        }
        if (!lease_is_held(slot, lease)) {
            Sandbox_release(&slot->sandbox);
            return ENDED_UNWANTED;
        }
    }
}

// Leaves `result` empty if the lease was lost meanwhile.
static Status do_job(Slot *slot, const Message *job, Message *result, Error *error) {
    json_int_t lease = 0;
    double lease_seconds = 0;
    TRY(json_read(job->json, "the job", error, "{s:{s:I, s:F}}", "job", "lease", &lease,
                  "lease_seconds", &lease_seconds));
    double started = stopwatch_seconds();
    Error cause;
    Ending ending = attempt(slot, buffer_bytes(&job->wire), lease, lease_seconds, result, &cause);
    if (ending == ENDED_IN_CRASH) {
        // The job is to blame only if it also crashes a process that has run no other.
        ending = attempt(slot, buffer_bytes(&job->wire), lease, lease_seconds, result, &cause);
    }
    if (ending == ENDED_UNTRIED) {
        *error = cause;
        return error->status;
    }
    if (ending == ENDED_IN_CRASH || ending == ENDED_IN_FAILURE) {
        job_fail(&cause, result);
    }
    json_object_set_new(result->json, "lease", json_integer(lease));
    json_object_set_new(result->json, "seconds", json_real(stopwatch_seconds() - started));
    return STATUS_OK;
}

static double idle_seconds_left(const Worker *worker) {
    double idle = worker->busy_slots > 0 ? 0 : stopwatch_seconds() - worker->last_busy;
    return worker->options.idle_seconds - idle;
}

static Status ask_for_job(Slot *slot, const Message *result, Message *job, Error *error) {
    Worker *worker = slot->worker;
    // With no idle time allowed, a slot still waits a moment for what the others may bring.
    double least = worker->busy_slots > 0 ? 0.1 : 0;
    double wait_seconds = fmin(fmax(idle_seconds_left(worker), least), POLL_SECONDS);
    SCOPED(Json) json = NULL;
    json = json_pack("{s:o, s:o, s:f, s:O*}", "worker", json_of_text(worker->name), "compiler",
                     json_of_digest(&worker->compiler), "wait_seconds", wait_seconds, "result",
                     result->json);
    Message request = {.json = json, .attachments = result->attachments};
    return client_call(slot->client, "POST", "/v1/work", &request, job, error);
}

// Returns the failure if it is one to give up at.
static Status tolerate_failure(Worker *worker, const Error *error) {
    Status status = error->status;
    bool passing = status == STATUS_UNREACHABLE || worker->answered;
    bool expected = worker->answered || stopwatch_seconds() - worker->last_busy <
                                            fmin(worker->options.address.patience_seconds,
                                                 worker->options.idle_seconds);
    if (worker->options.tied || !passing || !expected || status == STATUS_UNAUTHORIZED ||
        status == STATUS_FORBIDDEN) {
        return status;
    }
    if (!atomic_exchange(&worker->failing, true)) {
        fprintf(stderr, "croft-worker: %s; trying again\n", error->message);
    }
    usleep(RETRY_MICROSECONDS);
    return STATUS_OK;
}

static Status work(Slot *slot, Error *error) {
    Worker *worker = slot->worker;
    TRY(sandbox_prepare(&slot->sandbox, error));
    // This loop does the retrying, and a heartbeat must not hold up its job.
    FarmAddress address = worker->options.address;
    address.patience_seconds = 0;
    SCOPED(OpenClient) client = NULL;
    TRY(client_open(&address, &client, error));
    slot->client = client;
    SCOPED(Message) result = {0};
    for (;;) {
        SCOPED(Message) job = {0};
        Status status = ask_for_job(slot, &result, &job, error);
        if (status != STATUS_UNREACHABLE) {
            Message_release(&result);
        }
        if (status != STATUS_OK) {
            TRY(tolerate_failure(worker, error));
        } else {
            worker->answered = true;
            worker->failing = false;
        }
        if (status == STATUS_OK && json_object_get(job.json, "job")) {
            worker->busy_slots++;
            status = do_job(slot, &job, &result, error);
            worker->last_busy = stopwatch_seconds();
            worker->busy_slots--;
            TRY(status);
        } else if (worker->answered && worker->busy_slots == 0 && idle_seconds_left(worker) <= 0) {
            return STATUS_OK;
        }
    }
}

static void *run_slot(void *context) {
    Slot *slot = context;
    Worker *worker = slot->worker;
    Error error;
    bool failed = work(slot, &error) != STATUS_OK;
    Sandbox_release(&slot->sandbox);
    bool first_failure = failed && !atomic_flag_test_and_set(&worker->failed);
    if (first_failure) {
        pthread_mutex_lock(&worker->children_lock);
        worker->failure = error;
        pthread_mutex_unlock(&worker->children_lock);
    }
    if (first_failure || (!failed && --worker->slots_left == 0)) {
        eventfd_write(worker->ended, 1);
    }
    return NULL;
}

static Status start_slots(Worker *worker, Slot *slots, Error *error) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    int code = 0;
    for (int i = 0; code == 0 && i < worker->options.slots; i++) {
        slots[i] =
            (Slot){worker, .sandbox = {&worker->children_lock, worker->options.job_memory_bytes}};
        pthread_t thread;
        code = pthread_create(&thread, &attributes, run_slot, &slots[i]);
    }
    pthread_attr_destroy(&attributes);
    return code == 0 ? STATUS_OK
                     : FAIL(error, STATUS_EXHAUSTED, "cannot start a thread: %s", strerror(code));
}

// Keeps the lock, so that no slot starts another child, or reports this one's end as a crash.
static void end_children(Worker *worker, const Slot *slots) {
    pthread_mutex_lock(&worker->children_lock);
    for (int i = 0; i < worker->options.slots; i++) {
        if (slots[i].sandbox.child) {
            kill(slots[i].sandbox.child, SIGKILL);
        }
    }
    while (wait(NULL) > 0) {
    }
}

Status slots_run(const WorkerOptions *options, Error *error) {
    // Never released: the slots' threads use it until the process ends.
    Arena arena = {0};
    Worker *worker = NEW(&arena, Worker);
    *worker = (Worker){.options = *options,
                       .compiler = compiler_identity(),
                       .children_lock = PTHREAD_MUTEX_INITIALIZER,
                       .ended = eventfd(0, EFD_CLOEXEC),
                       .slots_left = options->slots,
                       .last_busy = stopwatch_seconds(),
                       .failed = ATOMIC_FLAG_INIT};
    char host[200] = {0};
    gethostname(host, sizeof host - 1);
    snprintf(worker->name, sizeof worker->name, "%s:%d", host, getpid());

    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    pthread_sigmask(SIG_BLOCK, &stops, NULL);
    struct pollfd reasons[] = {{worker->ended, POLLIN},
                               {signalfd(-1, &stops, SFD_CLOEXEC), POLLIN},
                               {options->tied ? STDIN_FILENO : -1, POLLIN}};
    if (reasons[0].fd < 0 || reasons[1].fd < 0) {
        return error_from_errno(error, "cannot start the worker");
    }
    Slot *slots = NEW_ARRAY(&arena, Slot, options->slots);
    Status status = start_slots(worker, slots, error);
    while (status == STATUS_OK && poll(reasons, COUNT_OF(reasons), -1) <= 0) {
    }
    end_children(worker, slots);
    // A farm that stops its own workers may hang up on them first.
    if (status == STATUS_OK && poll(&reasons[1], 2, 0) == 0) {
        *error = worker->failure;
        status = error->status;
    }
    return status;
}
