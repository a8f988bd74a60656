// Looking for damage: in the databases, in each blob, and in the compiler's promise that one key
// gives the same bytes anywhere.
#include <inttypes.h>
#include <string.h>

#include "artifacts/chunk.h"
#include "coordinator/names.h"
#include "coordinator/queue.h"
#include "coordinator/repair.h"
#include "coordinator/request.h"

enum { MOST_PROBLEMS = 1000, RECHECK_SAMPLE = 32 };

typedef struct {
    Request *request;
    Database *index, *weights; // while builds are checked
    int64_t blobs, builds;
    json_t *problems;
    bool lost_blobs;
} Inspection;

static void add_problem(const Inspection *inspection, const Error *problem) {
    if (json_array_size(inspection->problems) < MOST_PROBLEMS) {
        json_array_append_new(inspection->problems, json_of_text(problem->message));
    }
}

static Status check_structure(const Inspection *inspection, DatabasePool *pool, const char *name,
                              Error *error) {
    SCOPED(BorrowedDatabase) database = NULL;
    TRY(database_borrow(pool, &database, error));
    SCOPED(Rows) rows = SELECT(database, QUERY_INTEGRITY);
    while (rows_next(&rows)) {
        if (strcmp(rows_text(&rows, 0), "ok") != 0) {
            error_set(error, STATUS_DAMAGED, "the %s database: %s", name, rows_text(&rows, 0));
            add_problem(inspection, error);
        }
    }
    if (database_status(database, error) != STATUS_OK) {
        add_problem(inspection, error);
    }
    return STATUS_OK;
}

// Moves `id` on to the next blob; 0 if there is none.
static Status next_blob(DatabasePool *pool, int64_t *id, Digest *digest, Error *error) {
    SCOPED(BorrowedDatabase) database = NULL;
    TRY(database_borrow(pool, &database, error));
    SCOPED(Rows) next = SELECT(database, QUERY_BLOB_AFTER, *id);
    *id = rows_next(&next) ? rows_integer(&next, 0) : 0;
    *digest = *id ? rows_digest(&next, 1) : (Digest){0};
    return database_status(database, error);
}

// One at a time, so that no long read keeps the log from being emptied.
static Status check_blobs(Inspection *inspection, DatabasePool *pool, Error *error) {
    Coordinator *coordinator = inspection->request->coordinator;
    SCOPED(Buffer) packed = {0};
    SCOPED(Buffer) plain = {0};
    for (int64_t id = 0;; inspection->blobs++) {
        Digest digest;
        TRY(next_blob(pool, &id, &digest, error));
        if (!id) {
            return STATUS_OK;
        }
        buffer_clear(&packed);
        buffer_clear(&plain);
        Status status = repair_read_blob(coordinator, pool, &digest, &packed, error);
        if (status == STATUS_OK) {
            status = chunk_unpack(buffer_bytes(&packed), &digest, &plain, error);
            if (status == STATUS_DAMAGED) {
                repair_discard(coordinator, pool, &digest);
            }
        }
        // One that is not found was collected just now, or is missed by the builds that need it.
        if (status == STATUS_DAMAGED) {
            inspection->lost_blobs = true;
            add_problem(inspection, error);
        } else if (status != STATUS_NOT_FOUND) {
            TRY(status);
        }
    }
}

static Status check_build(Inspection *inspection, int64_t id, const char *name, Error *error) {
    Database *index = inspection->index;
    SCOPED(Arena) arena = {0};
    LIST(Digest) missing = {0};
    SCOPED(Rows) rows = SELECT(index, QUERY_BLOBS_OF_BUILD, id);
    while (rows_next(&rows)) {
        Digest digest = rows_digest(&rows, 0);
        BlobSizes sizes;
        if (rows_integer(&rows, 2) &&
            !blob_find(rows_integer(&rows, 1) ? inspection->weights : index, &digest, &sizes)) {
            PUSH(&arena, &missing, digest);
        }
    }
    TRY(database_status(inspection->weights, error));
    // It may have been collected meanwhile.
    FoundBuild build;
    if (missing.count == 0 || !build_find(index, id, &build) || strcmp(build.state, "ready") != 0) {
        return STATUS_OK;
    }
    error_set(error, STATUS_DAMAGED, "%s@%" PRId64 " lacks %d of its blobs, such as %s", name, id,
              missing.count, digest_text(&missing.items[0]).text);
    inspection->lost_blobs = true;
    add_problem(inspection, error);
    Coordinator *coordinator = inspection->request->coordinator;
    // An embedded farm would end before its worker did. It makes them again when they are pulled.
    for (int i = 0; !coordinator->owner && i < missing.count; i++) {
        bool repairing = false;
        TRY(repair_start(coordinator, index, &missing.items[i], &repairing, error));
    }
    return STATUS_OK;
}

static Status check_builds(Inspection *inspection, Error *error) {
    for (int64_t id = 0;; inspection->builds++) {
        SCOPED(Rows) next = SELECT(inspection->index, QUERY_READY_BUILD_AFTER, id);
        if (!rows_next(&next)) {
            return STATUS_OK;
        }
        id = rows_integer(&next, 0);
        char name[NAME_LIMIT_BYTES + 1];
        snprintf(name, sizeof name, "%s", rows_text(&next, 1));
        Rows_release(&next);
        TRY(check_build(inspection, id, name, error));
    }
}

static Status handle_verify(Request *request, Error *error) {
    Store *store = request->store;
    SCOPED(Json) problems = json_array();
    Inspection inspection = {request, .problems = problems};
    TRY(check_structure(&inspection, store->index, "index", error));
    TRY(check_structure(&inspection, store->weights, "weights", error));
    TRY(check_blobs(&inspection, store->index, error));
    TRY(check_blobs(&inspection, store->weights, error));
    SCOPED(BorrowedDatabase) index = NULL;
    SCOPED(BorrowedDatabase) weights = NULL;
    TRY(database_borrow(store->index, &index, error));
    TRY(database_borrow(store->weights, &weights, error));
    SCOPED(OwnedSigner) signer = NULL;
    if (signing_key_expected(index, &(FarmKey){0}) &&
        signing_key_load(store, index, &signer, NULL, error) != STATUS_OK) {
        add_problem(&inspection, error);
    }
    inspection.index = index;
    inspection.weights = weights;
    TRY(database_outcome(index, check_builds(&inspection, error), error));
    request->reply.json = json_pack("{s:I, s:I, s:O, s:b}", "blobs", (json_int_t)inspection.blobs,
                                    "builds", (json_int_t)inspection.builds, "problems", problems,
                                    "lost_blobs", inspection.lost_blobs);
    return STATUS_OK;
}

static Status handle_recheck(Request *request, Error *error) {
    Coordinator *coordinator = request->coordinator;
    Digest compiler = coordinator->options.compiler;
    if (!coordinator->owner &&
        !worker_groups_newest(&coordinator->workers, stopwatch_seconds(), &compiler)) {
        return FAIL(error, STATUS_CONFLICT,
                    "the farm has no worker to recompile with: start one with `croft worker`");
    }
    Database *index = request->index;
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_WRITE);
    int64_t build =
        queue_add_unnamed_build(index, &compiler, coordinator->owner, NO_DIGEST, request->now);
    SCOPED(Rows) jobs = SELECT(index, QUERY_RECHECK_ADD, &compiler, RECHECK_SAMPLE);
    while (rows_next(&jobs)) {
        queue_need_job(index, build, rows_integer(&jobs, 0));
    }
    coordinator->had_builds = true;
    TRY(transaction_commit(&transaction, error));
    coordinator_announce_work(coordinator);
    request->reply.json = json_pack("{s:I}", "build", (json_int_t)build);
    return STATUS_OK;
}

static Status handle_recheck_results(Request *request, Error *error) {
    int64_t build = 0;
    TRY(request_number(request, &build, error));
    request->reply.json = rows_json_list(SELECT(request->index, QUERY_RECHECK_RESULTS, build));
    return STATUS_OK;
}

const Route VERIFY_ROUTES[] = {
    {"POST", "/v1/verify", handle_verify, SCOPE_ADMIN, SMALL_BODY, ROUTE_BORROWS_ITSELF},
    {"POST", "/v1/rechecks", handle_recheck, SCOPE_ADMIN, SMALL_BODY},
    {"GET", "/v1/rechecks/{build}", handle_recheck_results, SCOPE_ADMIN},
    {0},
};
