// The workers' routes. One request hands in a result and takes the next job, with its input, in one
// transaction.
#include <string.h>

#include "artifacts/chunk.h"
#include "coordinator/long_poll.h"
#include "coordinator/publish.h"
#include "coordinator/queue.h"

typedef struct {
    Request *request;
    const char *worker;
    Digest compiler;
} WorkerPoll;

// A result, checked as far as it can be without the database.
typedef struct {
    int64_t lease;
    double seconds;
    Error failure;       // its status is STATUS_OK if there is none
    const char *demands; // NULL for a shard job's
    ShardResult shard;
    LIST(PackedBlob) blobs; // the output, and then a plan's executables
} Result;

static Status check_blobs(Request *request, json_t *output, Result *result, Error *error) {
    Digest digest;
    TRY(json_read_digest(output, &digest, error));
    int count = request->body.attachments.count;
    SCOPED(Buffer) plain = {0};
    for (int i = 0; i <= result->shard.plan.executables.count; i++) {
        if (i == count) {
            return FAIL(error, STATUS_INVALID, "a blob is missing");
        }
        PackedBlob blob = {i == 0 ? digest : result->shard.plan.executables.items[i - 1].digest,
                           request->body.attachments.items[i]};
        buffer_clear(&plain);
        TRY(chunk_unpack(blob.packed, &blob.digest, &plain, error));
        if (i == 0 && !result->demands) {
            TRY(plan_decode(&request->arena, buffer_bytes(&plain), &result->shard.plan, error));
        }
        PUSH(&request->arena, &result->blobs, blob);
    }
    return STATUS_OK;
}

static Status read_result(Request *request, json_t *json, Result *result, Error *error) {
    json_int_t lease = 0;
    json_t *output = NULL;
    json_t *failure = NULL;
    TRY(json_read(json, "the result", error, "{s:I, s:F, s?o, s?s, s?o}", "lease", &lease,
                  "seconds", &result->seconds, "output", &output, "demands", &result->demands,
                  "failure", &failure));
    result->lease = lease;
    if (failure) {
        json_read_error(failure, &result->failure);
    } else if (check_blobs(request, output, result, &result->failure) != STATUS_OK) {
        error_prefix(&result->failure, "the worker sent an invalid result");
    }
    int count = result->shard.plan.executables.count;
    const json_t *targets = json_object_get(json, "targets");
    result->shard.targets = NEW_ARRAY(&request->arena, const char *, count);
    for (int i = 0; i < count; i++) {
        result->shard.targets[i] = json_string_value(json_array_get(targets, (size_t)i));
    }
    const json_t *report = json_object_get(json, "schedules");
    return report ? json_to_text(&request->arena, report, &result->shard.schedules, error)
                  : STATUS_OK;
}

// Whatever a variant demands, the target that it was compiled for must offer.
static Status check_demands(const Job *job, const char *text, Error *error) {
    if (job->shard != (text == NULL)) {
        return FAIL(error, STATUS_INVALID, "the worker sent the result of another kind of job");
    }
    Target target;
    Target demands;
    TRY(target_parse(job->target.text, &target, error));
    TRY(target_parse(text ? text : job->target.text, &demands, error));
    return target_same_family(&demands, &target) && demands.level <= target.level
               ? STATUS_OK
               : FAIL(error, STATUS_INVALID, "the worker compiled a kernel for %s, and not for %s",
                      text, job->target.text);
}

// Returns the event to signal once this is committed, if any. The result of a lease that has ended
// is dropped.
static Event take_result(const WorkerPoll *poll, Database *index, Result *result) {
    Request *request = poll->request;
    Coordinator *coordinator = request->coordinator;
    Job job;
    if (!queue_find_lease(index, result->lease, &job)) {
        return EVENT_NONE;
    }
    if (result->failure.status != STATUS_OK ||
        check_demands(&job, result->demands, &result->failure) != STATUS_OK) {
        queue_fail_job(index, job.id, &result->failure, request->now);
        coordinator->counters[COUNTER_JOBS_FAILED]++;
        coordinator_log(coordinator, "job failed",
                        json_pack("{s:I, s:s, s:o}", "build", (json_int_t)job.build, "worker",
                                  poll->worker, "message", json_of_text(result->failure.message)));
        return EVENT_BUILDS;
    }
    FOR_EACH (blob, result->blobs) {
        blob_put(index, blob, request->now);
    }
    queue_finish_job(index, &job, &result->blobs.items[0].digest, &result->shard, result->demands,
                     result->seconds);
    coordinator->counters[COUNTER_JOBS_DONE]++;
    return job.shard ? EVENT_JOBS : EVENT_NONE;
}

static Status attach_blob(Database *index, const Digest *digest, Message *reply, Error *error) {
    SCOPED(Buffer) packed = {0};
    Status status = blob_get_packed(index, digest, &packed, error);
    if (status == STATUS_DAMAGED) {
        EXECUTE(index, QUERY_BLOB_DELETE, digest);
    }
    TRY(status);
    message_attach_copy(reply, buffer_bytes(&packed));
    return STATUS_OK;
}

// Puts a job into the reply, if there is one.
static void give_job(const WorkerPoll *poll, Database *index) {
    Coordinator *coordinator = poll->request->coordinator;
    Message *reply = &poll->request->reply;
    double lease_seconds = coordinator->options.lease_seconds;
    Job job;
    while (queue_next(index, &poll->compiler, coordinator->owner, &job)) {
        Error lack;
        if (attach_blob(index, &job.input, reply, &lack) == STATUS_OK &&
            (!job.shard || attach_blob(index, &job.source, reply, &lack) == STATUS_OK)) {
            int64_t lease = queue_lease(index, &job, poll->worker, coordinator->peers.self,
                                        stopwatch_seconds() + lease_seconds, time_now());
            reply->json =
                json_pack("{s:{s:I, s:f, s:s, s:s, s:o}}", "job", "lease", (json_int_t)lease,
                          "lease_seconds", lease_seconds, "kind", job.shard ? "shard" : "compile",
                          "target", job.target.text, "input", json_of_digest(&job.input));
            return;
        }
        Message_release(reply);
        // A lost executable is made again by its shard job. Only the user has a lost source.
        queue_plan_build(index, job.build);
        if (job.shard || !SELECT_INTEGER(index, QUERY_BUILD_WAITS_FOR_SHARD, job.build)) {
            error_prefix(&lack, "submit the model again");
            queue_abort_build(index, job.build, "failed", &lack, time_now());
            peers_notify(&coordinator->peers, EVENT_BUILDS);
        } else {
            EXECUTE(index, QUERY_JOB_DEQUEUE_FROM, job.build, job.id);
        }
    }
}

// `result` may be NULL.
static Status exchange(const WorkerPoll *poll, Result *result, Error *error) {
    Coordinator *coordinator = poll->request->coordinator;
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(coordinator->options.store->index, &index, error));
    Job peeked;
    if (!result && !queue_next(index, &poll->compiler, coordinator->owner, &peeked)) {
        return database_status(index, error);
    }
    SCOPED(Transaction) transaction = transaction_begin(index, TRANSACTION_WRITE);
    Event event = result ? take_result(poll, index, result) : EVENT_NONE;
    give_job(poll, index);
    bool others_drained = result && SELECT_INTEGER(index, QUERY_OTHERS_DRAINED, coordinator->owner);
    TRY(transaction_commit(&transaction, error));
    if (event != EVENT_NONE) {
        peers_notify(&coordinator->peers, event);
    }
    if (others_drained) {
        peers_notify(&coordinator->peers, EVENT_BUILDS);
    }
    // The job must reach the worker whatever happens here. Housekeeping tries again, and logs.
    Error later;
    if (result) {
        publish_drained_builds(coordinator, index, &later);
    }
    return STATUS_OK;
}

static Status wait_for_job(const WorkerPoll *poll, double seconds, Error *error) {
    Request *request = poll->request;
    Coordinator *coordinator = request->coordinator;
    WorkerGroup *group =
        request->poll.group
            ? request->poll.group
            : worker_groups_begin_idle(&coordinator->workers, &poll->compiler, stopwatch_seconds());
    if (!group) {
        return FAIL(error, STATUS_UNREACHABLE,
                    "the farm has workers of too many different croft versions");
    }
    long_poll_look_for_job(request, group, seconds);
    if (request->poll.abandoned || coordinator->stopping) {
        return STATUS_OK;
    }
    TRY(exchange(poll, NULL, error));
    return request->reply.json ? STATUS_OK : long_poll_wait(request);
}

static Status note_worker(Request *request, Digest *compiler, Error *error) {
    Coordinator *coordinator = request->coordinator;
    TRY(json_read_digest(json_object_get(request->body.json, "compiler"), compiler, error));
    if (coordinator->owner && !digest_equal(compiler, &coordinator->options.compiler)) {
        return FAIL(error, STATUS_CONFLICT,
                    "croft and croft-worker are of different versions: install both again");
    }
    worker_groups_see(&coordinator->workers, compiler, stopwatch_seconds());
    return STATUS_OK;
}

static Status handle_work(Request *request, Error *error) {
    WorkerPoll poll = {request};
    double wait_seconds = 0;
    json_t *handed_in = NULL;
    TRY(json_read(request->body.json, "the request", error, "{s:s, s?F, s?o}", "worker",
                  &poll.worker, "wait_seconds", &wait_seconds, "result", &handed_in));
    TRY(text_check("the worker's name", poll.worker, TEXT_LIMIT_BYTES, error));
    TRY(note_worker(request, &poll.compiler, error));
    if (request->poll.looks > 0) {
        return wait_for_job(&poll, wait_seconds, error);
    }
    Result result = {0};
    if (handed_in) {
        TRY(read_result(request, handed_in, &result, error));
    }
    TRY(exchange(&poll, handed_in ? &result : NULL, error));
    if (request->reply.json || wait_seconds <= 0) {
        return STATUS_OK;
    }
    request_free_body(request);
    return wait_for_job(&poll, wait_seconds, error);
}

static Status handle_heartbeat(Request *request, Error *error) {
    json_int_t lease = 0;
    TRY(json_read(request->body.json, "the heartbeat", error, "{s:I}", "lease", &lease));
    Digest compiler;
    TRY(note_worker(request, &compiler, error));
    SCOPED(Transaction) transaction = transaction_begin(request->index, TRANSACTION_WRITE);
    double expires = stopwatch_seconds() + request->coordinator->options.lease_seconds;
    bool held = EXECUTE(request->index, QUERY_LEASE_RENEW, (int64_t)lease, expires);
    request->reply.json = json_pack("{s:b}", "held", held);
    return transaction_commit(&transaction, error);
}

const Route WORK_ROUTES[] = {
    {"POST", "/v1/work", handle_work, SCOPE_WORK, LARGE_BODY, ROUTE_BORROWS_ITSELF},
    {"POST", "/v1/work/heartbeat", handle_heartbeat, SCOPE_WORK, SMALL_BODY},
    {0},
};
