#include "coordinator/coordinator.h"

#include <string.h>

#include "artifacts/reserve.h"
#include "base/random.h"
#include "base/stopwatch.h"
#include "coordinator/housekeeping.h"
#include "coordinator/restore.h"
#include "coordinator/server.h"
#include "coordinator/tokens.h"

// A farm that is served has its key checked and noted from the start.
static Status take_key(Coordinator *coordinator, Database *index, Error *error) {
    const Signer *signer = NULL;
    TRY(coordinator_signer(coordinator, index, &signer, error));
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_DURABLE);
    signing_key_note(index, signer);
    TRY(transaction_commit(&transaction, error));
    FarmKey key = signer_key(signer);
    coordinator_log(coordinator, "starting",
                    json_pack("{s:s, s:o}", "version", CROFT_VERSION, "key", json_of_digest(&key)));
    return STATUS_OK;
}

Status coordinator_start(const CoordinatorOptions *options, Coordinator **started, Error *error) {
    Coordinator *coordinator = *started = malloc(sizeof *coordinator);
    if (!coordinator) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    *coordinator = (Coordinator){.options = *options,
                                 .started = stopwatch_seconds(),
                                 .private_token = random_text(),
                                 .heartbeats = HEARTBEATS_INITIALIZER,
                                 .keyring = KEYRING_INITIALIZER,
                                 .mutex = PTHREAD_MUTEX_INITIALIZER,
                                 .stop_requested = PTHREAD_COND_INITIALIZER};
    worker_groups_init(&coordinator->workers, options->lease_seconds);
    reserve_make_way(options->store);
    // A store from a newer release is refused before anything is written beside it.
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(options->store->index, &index, error));
    TRY(options->listen ? take_key(coordinator, index, error) : STATUS_OK);
    TRY(restore_notice(coordinator, index, error));
    BorrowedDatabase_release(&index);
    reserve_refill(options->store);
    TRY(peers_join(&coordinator->peers, options->store->folder.text, error));
    coordinator->owner = options->listen ? 0 : coordinator->peers.self;
    if (options->listen) {
        SCOPED(BorrowedDatabase) weights = NULL;
        TRY(database_borrow(options->store->weights, &weights, error));
    }
    TRY(server_start(coordinator, error));
    return housekeeping_start(coordinator, error);
}

void coordinator_stop(Coordinator *coordinator) {
    if (!coordinator) {
        return;
    }
    coordinator->stopping = true;
    if (coordinator->peers.counters) {
        for (Event event = 0; event < EVENT_NONE; event++) {
            peers_notify(&coordinator->peers, event);
        }
    }
    server_stop(coordinator->server);
    housekeeping_stop(coordinator);
    peers_leave(&coordinator->peers);
    Buffer_release(&coordinator->heartbeats.waiting);
    Keyring_release(&coordinator->keyring);
    free(coordinator);
}

const char *coordinator_url(const Coordinator *coordinator) {
    return server_url(coordinator->server, !coordinator->options.listen);
}

const char *coordinator_private_url(const Coordinator *coordinator) {
    return server_url(coordinator->server, true);
}

const char *coordinator_private_token(const Coordinator *coordinator) {
    return coordinator->private_token.text;
}

Status coordinator_write_admin_token(Coordinator *coordinator, const char *path, Error *error) {
    if (file_exists(path)) {
        return STATUS_OK;
    }
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(coordinator->options.store->index, &index, error));
    NewToken token = {.name = "admin", .scope = SCOPE_ADMIN};
    TRY(token_create(index, &token, "serve", time_now(), error));
    char line[sizeof token.secret + 1];
    snprintf(line, sizeof line, "%s\n", token.secret);
    return file_replace(path, bytes_of_text(line), 0600, error);
}

Status coordinator_signer(Coordinator *coordinator, Database *index, const Signer **signer,
                          Error *error) {
    return keyring_signer(&coordinator->keyring, coordinator->options.store, index, signer, error);
}

Digest coordinator_choose_compiler(Coordinator *coordinator, Database *index) {
    Digest compiler = coordinator->options.compiler;
    if (coordinator->owner ||
        worker_groups_newest(&coordinator->workers, stopwatch_seconds(), &compiler)) {
        return compiler;
    }
    SCOPED(Rows) last = SELECT(index, QUERY_LAST_COMPILER);
    return rows_next(&last) ? rows_digest(&last, 0) : compiler;
}

void coordinator_announce_work(Coordinator *coordinator) {
    peers_notify(&coordinator->peers, EVENT_JOBS);
    if (coordinator->options.on_work) {
        coordinator->options.on_work(coordinator->options.context);
    }
}

void coordinator_log(Coordinator *coordinator, const char *event, json_t *fields) {
    if (coordinator->options.log) {
        SCOPED(Json) entry = json_pack("{s:f, s:s}", "time", time_now(), "event", event);
        json_object_update(entry, fields);
        char *line = json_dumps(entry, JSON_COMPACT | JSON_REAL_PRECISION(13));
        fprintf(coordinator->options.log, "%s\n", line ? line : "{}");
        free(line);
    }
    json_decref(fields);
}
