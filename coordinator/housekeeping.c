#include "coordinator/housekeeping.h"

#include <math.h>
#include <string.h>

#include "artifacts/reserve.h"
#include "base/stopwatch.h"
#include "coordinator/publish.h"
#include "coordinator/queue.h"
#include "coordinator/rollouts.h"

static const double ROUND_SECONDS = 0.1;

enum {
    // A job that takes down this many workers fails, so that it does not take down all of them.
    LOST_LEASE_LIMIT = 10,
    // Long enough for whoever waits for a served coordinator's unnamed build to see it end.
    UNNAMED_KEEP_SECONDS = 600,
};

// One look at everything. It reads first, so that a quiet farm writes nothing.
typedef struct {
    Coordinator *coordinator;
    Database *index;
    Arena arena;
    double clock; // the stopwatch, which leases go by
    double now;
    double seconds_without_workers;
    bool leaving;
    FleetWatch *fleet; // NULL in an embedded coordinator, which no device follows
    Transaction transaction;
} Round;

static void Round_release(Round *round) {
    Transaction_release(&round->transaction);
    BorrowedDatabase_release(&round->index);
    Arena_release(&round->arena);
}

static Database *writing(Round *round) {
    if (!round->transaction.database) {
        round->transaction = transaction_begin(round->index, TRANSACTION_WRITE);
    }
    return round->index;
}

static bool has_exited(const Round *round, int64_t peer) {
    const Peers *peers = &round->coordinator->peers;
    return peer == peers->self ? round->leaving : peer != 0 && !peers_alive(peers, peer);
}

typedef struct {
    int64_t lease, job;
    double expires;
    bool silent, last_chance;
    const char *worker;
} LostLease;

static void requeue_lost_leases(Round *round) {
    LIST(LostLease) lost = {0};
    SCOPED(Rows) rows = SELECT(round->index, QUERY_LEASES);
    while (rows_next(&rows)) {
        bool orphan = has_exited(round, rows_integer(&rows, 1));
        if (orphan || rows_real(&rows, 2) < round->clock) {
            PUSH(&round->arena, &lost,
                 (LostLease){rows_integer(&rows, 0), rows_integer(&rows, 4), rows_real(&rows, 2),
                             !orphan, rows_integer(&rows, 3) + 1 >= LOST_LEASE_LIMIT,
                             arena_format(&round->arena, "%s", rows_text(&rows, 5))});
        }
    }
    FOR_EACH (lease, lost) {
        if (!EXECUTE(writing(round), QUERY_LEASE_LOSE, lease->lease, lease->expires,
                     lease->silent)) {
            continue;
        }
        round->coordinator->counters[COUNTER_LEASES_LOST]++;
        coordinator_log(round->coordinator, "lease lost",
                        json_pack("{s:s}", "worker", lease->worker));
        if (lease->silent && lease->last_chance) {
            Error cause;
            error_set(&cause, STATUS_FAILED,
                      "%d workers in a row stopped responding during this compile job: do they run "
                      "out of memory?",
                      LOST_LEASE_LIMIT);
            queue_fail_job(round->index, lease->job, &cause, round->now);
        }
    }
}

typedef struct {
    int64_t id, owner;
    Digest compiler;
    bool begun;
    double created;
} RunningBuild;

static void find_workers(Round *round, const RunningBuild *build) {
    Coordinator *coordinator = round->coordinator;
    const CoordinatorOptions *options = &coordinator->options;
    if (worker_groups_alive(&coordinator->workers, &build->compiler, round->clock)) {
        return;
    }
    Digest other;
    if (build->id > 0 && worker_groups_newest(&coordinator->workers, round->clock, &other)) {
        // After a restart, the workers that began it get time to come back.
        if (!build->begun || round->clock - coordinator->started > options->lease_seconds) {
            queue_repin_build(writing(round), build->id, &other);
        }
        return;
    }
    double waited = round->now - build->created;
    waited = build->id > 0 ? fmin(waited, round->seconds_without_workers) : waited;
    if (waited > options->worker_wait_seconds) {
        Error cause;
        error_set(&cause, STATUS_FAILED,
                  "no worker connected within %g seconds: start one with `croft worker`, and "
                  "submit again",
                  options->worker_wait_seconds);
        queue_abort_build(writing(round), build->id, "failed", &cause, round->now);
    }
}

static void check_running_builds(Round *round) {
    LIST(RunningBuild) builds = {0};
    SCOPED(Rows) rows = SELECT(round->index, QUERY_BUILDS_IN_FLIGHT);
    while (rows_next(&rows)) {
        PUSH(&round->arena, &builds,
             (RunningBuild){rows_integer(&rows, 0), rows_integer(&rows, 1), rows_digest(&rows, 2),
                            rows_integer(&rows, 3) > 0, rows_real(&rows, 4)});
    }
    FOR_EACH (build, builds) {
        if (has_exited(round, build->owner)) {
            Error cause;
            error_set(&cause, STATUS_FAILED,
                      "the croft process that was running this build exited");
            queue_abort_build(writing(round), build->id, "cancelled", &cause, round->now);
        } else if (build->owner == 0 && round->coordinator->owner == 0) {
            find_workers(round, build);
        }
    }
}

static void delete_unnamed_builds(Round *round) {
    LIST(int64_t) builds = {0};
    SCOPED(Rows) rows = SELECT(round->index, QUERY_UNNAMED_BUILDS_ENDED);
    while (rows_next(&rows)) {
        int64_t owner = rows_integer(&rows, 1);
        if (owner ? has_exited(round, owner)
                  : round->now - rows_real(&rows, 2) > UNNAMED_KEEP_SECONDS) {
            PUSH(&round->arena, &builds, rows_integer(&rows, 0));
        }
    }
    FOR_EACH (build, builds) {
        queue_delete_build(writing(round), *build);
    }
}

// `gap_seconds` is the time since the last round.
static Status run_round(Round *round, double gap_seconds, Error *error) {
    Coordinator *coordinator = round->coordinator;
    TRY(database_borrow(coordinator->options.store->index, &round->index, error));
    // It comes first, so that devices hear of a rollback even when nothing else can be written.
    if (round->fleet) {
        fleet_watch_round(round->fleet, coordinator, round->index, round->clock, round->now);
    }
    double lease_seconds = coordinator->options.lease_seconds;
    if (gap_seconds > lease_seconds / 2) {
        // This process was paused, and could hear no heartbeats.
        EXECUTE(writing(round), QUERY_LEASES_RENEW_ALL, coordinator->peers.self,
                round->clock + lease_seconds);
    }
    requeue_lost_leases(round);
    check_running_builds(round);
    delete_unnamed_builds(round);
    if (round->transaction.database) {
        TRY(transaction_commit(&round->transaction, error));
        peers_notify(&coordinator->peers, EVENT_JOBS);
        peers_notify(&coordinator->peers, EVENT_BUILDS);
    }
    return round->leaving ? STATUS_OK : publish_drained_builds(coordinator, round->index, error);
}

// Returns false once the coordinator is stopping.
static bool rest(Coordinator *coordinator) {
    struct timespec deadline = timespec_of_seconds(stopwatch_seconds() + ROUND_SECONDS);
    pthread_mutex_lock(&coordinator->mutex);
    if (!coordinator->stopping) {
        // NOLINTNEXTLINE(bugprone-spuriously-wake-up-functions,cert-con36-c): early is harmless.
        pthread_cond_clockwait(&coordinator->stop_requested, &coordinator->mutex, CLOCK_MONOTONIC,
                               &deadline);
    }
    pthread_mutex_unlock(&coordinator->mutex);
    return !coordinator->stopping;
}

static void *run_rounds(void *context) {
    Coordinator *coordinator = context;
    double last_round = coordinator->started;
    double worker_last_seen = coordinator->started;
    Status last_status = STATUS_OK;
    FleetWatch fleet = {0};
    while (rest(coordinator)) {
        SCOPED(Round) round = {coordinator, .clock = stopwatch_seconds(), .now = time_now()};
        round.fleet = coordinator->owner ? NULL : &fleet;
        Digest any;
        if (worker_groups_newest(&coordinator->workers, round.clock, &any)) {
            worker_last_seen = round.clock;
        }
        round.seconds_without_workers = round.clock - worker_last_seen;
        Error error;
        Status status = run_round(&round, round.clock - last_round, &error);
        if (status != STATUS_OK && status != last_status) {
            coordinator_log(coordinator, "housekeeping failed",
                            json_pack("{s:o}", "message", json_of_text(error.message)));
        }
        reserve_refill(coordinator->options.store);
        coordinator->store_failing = status != STATUS_OK;
        last_status = status;
        last_round = round.clock;
    }
    return NULL;
}

Status housekeeping_start(Coordinator *coordinator, Error *error) {
    int code = pthread_create(&coordinator->housekeeper, NULL, run_rounds, coordinator);
    coordinator->housekeeping = code == 0;
    return code == 0 ? STATUS_OK
                     : FAIL(error, STATUS_EXHAUSTED, "cannot start a thread: %s", strerror(code));
}

void housekeeping_stop(Coordinator *coordinator) {
    if (!coordinator->housekeeping) {
        return;
    }
    pthread_mutex_lock(&coordinator->mutex);
    pthread_cond_signal(&coordinator->stop_requested);
    pthread_mutex_unlock(&coordinator->mutex);
    pthread_join(coordinator->housekeeper, NULL);
    if (coordinator->owner && coordinator->had_builds) {
        SCOPED(Round) round = {coordinator, .clock = stopwatch_seconds(), .now = time_now()};
        round.leaving = true;
        // If this fails, the next coordinator finds that this one has gone, and does the same.
        Error ignored;
        run_round(&round, 0, &ignored);
    }
}
