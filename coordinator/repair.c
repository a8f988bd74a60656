#include "coordinator/repair.h"

#include "base/stopwatch.h"
#include "coordinator/queue.h"

void repair_discard(Coordinator *coordinator, Database *database, const Digest *digest) {
    coordinator->counters[COUNTER_DAMAGED_BLOBS]++;
    coordinator_log(coordinator, "blob damaged",
                    json_pack("{s:o}", "digest", json_of_digest(digest)));
    // If it stays, the next read finds the damage again.
    Error ignored;
    blob_discard(database, digest, &ignored);
}

bool repair_has_workers(Coordinator *coordinator, const Digest *compiler) {
    return coordinator->owner ? digest_equal(compiler, &coordinator->options.compiler)
                              : crews_alive(&coordinator->crews, compiler, stopwatch_seconds());
}

Status repair_start(Coordinator *coordinator, Database *index, const Digest *digest,
                    bool *repairing, Error *error) {
    int64_t job = 0;
    Digest compiler;
    Digest source;
    SCOPED(Rows) rows = SELECT(index, QUERY_JOB_OF_OUTPUT, digest);
    while (!job && rows_next(&rows)) {
        compiler = rows_digest(&rows, 1);
        source = rows_digest(&rows, 2);
        job = repair_has_workers(coordinator, &compiler) ? rows_integer(&rows, 0) : 0;
    }
    Rows_release(&rows);
    *repairing = job != 0;
    if (!job || SELECT_INTEGER(index, QUERY_JOB_WAITERS, job)) {
        return database_status(index, error);
    }
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_WRITE);
    queue_need_job(
        index, queue_add_errand(index, &compiler, coordinator->owner, &source, time_now()), job);
    coordinator->had_builds = true;
    TRY(transaction_commit(&transaction, error));
    coordinator_announce_work(coordinator);
    return STATUS_OK;
}
