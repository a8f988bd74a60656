#include "coordinator/repair.h"

#include "artifacts/chunk_store.h"
#include "base/stopwatch.h"
#include "coordinator/queue.h"

void repair_discard(Coordinator *coordinator, DatabasePool *pool, const Digest *digest) {
    coordinator->counters[COUNTER_DAMAGED_BLOBS]++;
    coordinator_log(coordinator, "blob damaged",
                    json_pack("{s:o}", "digest", json_of_digest(digest)));
    // If it stays, the next read finds the damage again.
    Error ignored;
    SCOPED(BorrowedDatabase) database = NULL;
    if (database_borrow(pool, &database, &ignored) == STATUS_OK) {
        blob_discard(database, digest, &ignored);
    }
}

static Status read_packed(Store *store, DatabasePool *pool, const Digest *digest, Buffer *packed,
                          Error *error) {
    if (pool == store->weights) {
        return chunk_store_get(store, digest, packed, error);
    }
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(pool, &index, error));
    return blob_get_packed(index, digest, packed, error);
}

Status repair_read_blob(Coordinator *coordinator, DatabasePool *pool, const Digest *digest,
                        Buffer *packed, Error *error) {
    Status status = read_packed(coordinator->options.store, pool, digest, packed, error);
    if (status == STATUS_DAMAGED) {
        repair_discard(coordinator, pool, digest);
    }
    return status;
}

static bool has_workers(Coordinator *coordinator, const Digest *compiler) {
    return coordinator->owner
               ? digest_equal(compiler, &coordinator->options.compiler)
               : worker_groups_alive(&coordinator->workers, compiler, stopwatch_seconds());
}

Status repair_start(Coordinator *coordinator, Database *index, const Digest *digest,
                    bool *repairing, Error *error) {
    *repairing = false;
    SCOPED(Rows) rows = SELECT(index, QUERY_MAKERS_OF_BLOB, digest);
    Digest compiler;
    while (!*repairing && rows_next(&rows)) {
        compiler = rows_digest(&rows, 2);
        *repairing = has_workers(coordinator, &compiler);
    }
    if (!*repairing || SELECT_INTEGER(index, QUERY_JOB_WAITERS, rows_integer(&rows, 0)) ||
        SELECT_INTEGER(index, QUERY_JOB_WAITERS, rows_integer(&rows, 1))) {
        return database_status(index, error);
    }
    // From the shard job on, since a variant's executable may be lost too. What is whole is
    // skipped.
    int64_t shard = rows_integer(&rows, 1);
    Digest source = rows_digest(&rows, 3);
    Rows_release(&rows);
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_WRITE);
    int64_t unnamed =
        queue_add_unnamed_build(index, &compiler, coordinator->owner, &source, time_now());
    queue_need_job(index, unnamed, shard);
    coordinator->had_builds = true;
    TRY(transaction_commit(&transaction, error));
    coordinator_announce_work(coordinator);
    return STATUS_OK;
}
