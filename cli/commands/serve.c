// croft serve: a coordinator for other machines, and some workers beside it.
#include <signal.h>

#include "artifacts/chunk_store.h"
#include "artifacts/client.h"
#include "base/stopwatch.h"
#include "cli/serving.h"
#include "compiler/variant.h"
#include "coordinator/coordinator.h"
#include "embedded/farm.h"
#include "embedded/worker_process.h"
#include "runner/cpu/probe.h"

typedef Coordinator *RunningCoordinator;

static void RunningCoordinator_release(RunningCoordinator *coordinator) {
    coordinator_stop(*coordinator);
}

static Status read_options(const Invocation *invocation, CoordinatorOptions *options,
                           Error *error) {
    int64_t lease_seconds = DEFAULT_LEASE_SECONDS;
    int64_t wait_seconds = DEFAULT_WORKER_WAIT_SECONDS;
    TRY(flag_integer(invocation, FLAG_LEASE_SECONDS, 1, 3600, &lease_seconds, error));
    TRY(flag_integer(invocation, FLAG_WORKER_WAIT, 1, INT32_MAX, &wait_seconds, error));
    *options = (CoordinatorOptions){.listen = flag_text(invocation, FLAG_LISTEN, "127.0.0.1:7420"),
                                    .restored = flag_given(invocation, FLAG_RESTORED),
                                    .signs_urls = flag_given(invocation, FLAG_BLOBS) &&
                                                  !flag_given(invocation, FLAG_RELAY_BLOBS),
                                    .compiler = compiler_identity(),
                                    .lease_seconds = (double)lease_seconds,
                                    .worker_wait_seconds = (double)wait_seconds,
                                    .log = stderr};
    return serving_read_certificate(invocation, &options->certificate, &options->private_key,
                                    error);
}

// Returns at SIGTERM or SIGINT. A worker that dies is replaced.
static Status keep_workers(const Coordinator *coordinator, TiedWorker *worker, int jobs,
                           const sigset_t *awaited, Error *error) {
    for (;;) {
        if (jobs > 0 && !worker->pid) {
            TRY(tied_worker_start(worker, coordinator_private_url(coordinator),
                                  coordinator_private_token(coordinator), jobs, error));
        }
        int caught = 0;
        if (sigwait(awaited, &caught) != 0 || caught != SIGCHLD) {
            return STATUS_OK;
        }
        // A worker that was paused and then killed signals twice.
        sigset_t stops = *awaited;
        sigdelset(&stops, SIGCHLD);
        if (tied_worker_has_ended(worker) &&
            sigtimedwait(&stops, NULL, &(struct timespec){.tv_nsec = 250000000}) > 0) {
            return STATUS_OK;
        }
    }
}

// It waits out an outage as a client waits for its farm, unless a signal comes.
static Status use_bucket(Store *store, const char *url, const sigset_t *awaited, Error *error) {
    double deadline = stopwatch_seconds() + farm_address_from_environment(NULL).patience_seconds;
    Status status = STATUS_OK;
    do {
        status = chunk_store_use_bucket(store, url, error);
    } while (status == STATUS_UNREACHABLE && stopwatch_seconds() < deadline &&
             sigtimedwait(awaited, NULL, &(struct timespec){.tv_nsec = 500000000}) < 0);
    return status;
}

static Status command_serve(const Invocation *invocation, Error *error) {
    CoordinatorOptions options;
    TRY(read_options(invocation, &options, error));
    int64_t jobs = probe_threads();
    TRY(flag_integer(invocation, FLAG_WORKERS, 0, MAX_WORKER_JOBS, &jobs, error));
    Path path;
    TRY(jobs > 0 ? worker_program_path(&path, error) : STATUS_OK);
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGTERM);
    sigaddset(&awaited, SIGINT);
    sigaddset(&awaited, SIGCHLD);
    serving_prepare_process(&awaited);

    Path home;
    TRY(path_of_home(&home, error));
    SCOPED(Store) store = {0};
    TRY(store_open(&store, home.text, error));
    FOR_EACH (url, invocation->flags[FLAG_BLOBS]) {
        TRY(use_bucket(&store, *url, &awaited, error));
    }
    options.store = &store;
    SCOPED(RunningCoordinator) coordinator = NULL;
    TRY(coordinator_start(&options, &coordinator, error));
    TRY(path_format(&path, error, "%s/admin.token", home.text));
    TRY(coordinator_write_admin_token(coordinator, path.text, error));
    TRY(serving_announce(invocation, coordinator_url(coordinator), error));
    SCOPED(TiedWorker) worker = {0};
    return keep_workers(coordinator, &worker, (int)jobs, &awaited, error);
}

const Command COMMAND_SERVE = {
    .name = "serve",
    .operands = "",
    .run = command_serve,
    .summary = "Start a farm: the server that compiles, stores and delivers builds.",
    .details = "It keeps its data in CROFT_HOME. The first start writes an admin token to "
               "CROFT_HOME/admin.token.",
    .examples = "croft serve\n"
                "croft serve --listen=0.0.0.0:7420 --certificate=farm.pem --private-key=farm.key",
    .flags = FLAG_BIT(LISTEN) | FLAG_BIT(WORKERS) | FLAG_BIT(CERTIFICATE) | FLAG_BIT(PRIVATE_KEY) |
             FLAG_BIT(BLOBS) | FLAG_BIT(RELAY_BLOBS) | FLAG_BIT(RESTORED) |
             FLAG_BIT(LEASE_SECONDS) | FLAG_BIT(WORKER_WAIT),
};
