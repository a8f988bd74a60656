#include "embedded/farm.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/integer.h"
#include "compiler/variant.h"
#include "coordinator/coordinator.h"
#include "coordinator/names.h"
#include "embedded/worker_process.h"
#include "runner/cpu/probe.h"

// One model seldom has the executables to keep more busy.
enum { MAX_JOBS = 32 };

struct Embedded {
    Store store;
    Coordinator *coordinator;
    pthread_mutex_t mutex; // guards the rest
    bool worker_wanted;
    TiedWorker worker;
    Error worker_failure;
};

Status embedded_open(Embedded **embedded, Error *error) {
    *embedded = malloc(sizeof **embedded);
    if (!*embedded) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    **embedded = (Embedded){.mutex = PTHREAD_MUTEX_INITIALIZER};
    Path home;
    TRY(path_of_home(&home, error));
    return store_open(&(*embedded)->store, home.text, error);
}

void embedded_close(Embedded *embedded) {
    if (!embedded) {
        return;
    }
    embedded_dismiss_worker(embedded);
    coordinator_stop(embedded->coordinator);
    Store_release(&embedded->store);
    TiedWorker_release(&embedded->worker);
    free(embedded);
}

Store *embedded_store(Embedded *embedded) {
    return &embedded->store;
}

void embedded_start_worker(Embedded *embedded) {
    pthread_mutex_lock(&embedded->mutex);
    if (!embedded->worker_wanted) {
        embedded->worker_wanted = true;
        tied_worker_start(&embedded->worker, coordinator_private_url(embedded->coordinator),
                          coordinator_private_token(embedded->coordinator),
                          (int)smaller(probe_threads(), MAX_JOBS), &embedded->worker_failure);
    }
    pthread_mutex_unlock(&embedded->mutex);
}

static void on_work(void *embedded) {
    embedded_start_worker(embedded);
}

Status embedded_serve(Embedded *embedded, FarmAddress *address, Error *error) {
    CoordinatorOptions options = {.store = &embedded->store,
                                  .compiler = compiler_identity(),
                                  .lease_seconds = DEFAULT_LEASE_SECONDS,
                                  .on_work = on_work,
                                  .context = embedded};
    TRY(coordinator_start(&options, &embedded->coordinator, error));
    *address = farm_address_from_environment(coordinator_url(embedded->coordinator));
    address->token = coordinator_private_token(embedded->coordinator);
    return STATUS_OK;
}

void embedded_expect_source(Embedded *embedded, const Digest *source) {
    SCOPED(BorrowedDatabase) index = NULL;
    // The request that follows meets the same failure, and reports it.
    Error ignored;
    BlobSizes sizes;
    if (database_borrow(embedded->store.index, &index, &ignored) == STATUS_OK &&
        !blob_find(index, source, &sizes)) {
        embedded_start_worker(embedded);
    }
}

Status embedded_check_worker(Embedded *embedded, Error *error) {
    pthread_mutex_lock(&embedded->mutex);
    if (tied_worker_has_ended(&embedded->worker)) {
        error_set(&embedded->worker_failure, STATUS_FAILED,
                  "the compiler (croft-worker) exited before the build finished");
    }
    *error = embedded->worker_failure;
    pthread_mutex_unlock(&embedded->mutex);
    return error->status;
}

void embedded_dismiss_worker(Embedded *embedded) {
    pthread_mutex_lock(&embedded->mutex);
    embedded->worker_wanted = true;
    tied_worker_dismiss(&embedded->worker);
    pthread_mutex_unlock(&embedded->mutex);
}

Status embedded_find_manifest(const Reference *reference, Digest *manifest, Error *error) {
    Path home;
    TRY(path_of_home(&home, error));
    if (!store_exists(home.text)) {
        return FAIL(error, STATUS_NOT_FOUND, "%s holds no farm", home.text);
    }
    SCOPED(Store) store = {0};
    SCOPED(BorrowedDatabase) index = NULL;
    FoundBuild build = {0};
    TRY(store_open(&store, home.text, error));
    TRY(database_borrow(store.index, &index, error));
    TRY(database_outcome(index, reference_resolve_pull(index, reference, &build, error), error));
    *manifest = build.manifest;
    return STATUS_OK;
}
