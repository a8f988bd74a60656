// The requests that wait for the device. No request is delayed to fill a batch: a thread that is
// free takes the oldest request of the next model, with those that came while the device was busy
// and fit it.
#include <inttypes.h>
#include <math.h>

#include "base/stopwatch.h"
#include "hosting/protocol/response.h"
#include "hosting/state.h"

enum { MOST_JOINED = 1024, TOO_MANY_REQUESTS = 429 };

// After so long a wait, it is worth a system call to see whether the client is still there.
static const double IMPATIENT_SECONDS = 0.1;

// A batch that takes longer than both of these has little left to gain from its size. It would only
// outgrow the caches, and keep other requests waiting.
static const double LONG_CALL_SECONDS = 0.03;
static const double LONG_CALL_FACTOR = 10; // times the quickest call

Status queue_admit(HostRequest *request, int64_t bytes, Error *error) {
    Hosting *hosting = request->hosting;
    HostedModel *model = request->model;
    SCOPED(Locked) locked = hosting_lock(hosting);
    request->is_held = model->held < hosting->options.queue_requests &&
                       hosting->held_bytes + bytes <= QUEUED_LIMIT_BYTES;
    if (!request->is_held) {
        request->refusal_code = TOO_MANY_REQUESTS;
        return FAIL(error, STATUS_UNREACHABLE,
                    "the queue is full: %s has %" PRId64 " requests. Try again", model->name,
                    model->held);
    }
    request->bytes = bytes;
    model->held++;
    hosting->held_bytes += bytes;
    return STATUS_OK;
}

void queue_add(HttpExchange *exchange) {
    HostRequest *request = http_state(exchange);
    Hosting *hosting = request->hosting;
    HostedModel *model = request->model;
    request->is_queued = true;
    pthread_mutex_lock(&hosting->mutex);
    *(model->first ? &model->last->next : &model->first) = request;
    model->last = request;
    pthread_mutex_unlock(&hosting->mutex);
    pthread_cond_signal(&hosting->queued);
}

static Outcome outcome_of(const HostRequest *request, Status status) {
    if (status == STATUS_OK) {
        return OUTCOME_OK;
    }
    if (status == STATUS_UNREACHABLE) {
        return OUTCOME_BUSY;
    }
    // Any client can ask for more memory than there is.
    return status == STATUS_FAILED && request->is_queued ? OUTCOME_FAILED : OUTCOME_REFUSED;
}

static void count_request(const HostRequest *request, Outcome outcome) {
    ModelCounts *counts = &request->model->counts;
    metrics_count_request(counts, outcome, stopwatch_seconds() - request->arrived);
    counts->queue_seconds += outcome == OUTCOME_OK ? request->called - request->arrived : 0;
    if (outcome == OUTCOME_OK || outcome == OUTCOME_FAILED) {
        HostedUsage *usage = &request->served->usage;
        usage->requests++;
        usage->failures += outcome == OUTCOME_FAILED;
        usage->seconds += request->inference.call_seconds;
    }
}

void queue_leave(HostRequest *request, Status status) {
    Hosting *hosting = request->hosting;
    if (!request->served) {
        return;
    }
    Inference_release(&request->inference);
    SCOPED(Locked) locked = hosting_lock(hosting);
    if (request->arrived > 0) {
        count_request(request, outcome_of(request, status));
    }
    request->model->held -= request->is_held;
    hosting->held_bytes -= request->bytes;
    if (--request->served->users == 0 && request->served != request->model->served) {
        pthread_cond_broadcast(&hosting->left);
    }
    request->served = NULL;
}

// The models take turns. NULL once the server is closing. The caller holds the mutex.
static HostedModel *await_model(Hosting *hosting) {
    int count = hosting->options.model_count;
    while (!hosting->closing) {
        for (int i = 0; i < count; i++) {
            HostedModel *model = &hosting->models[hosting->next_model];
            hosting->next_model = (hosting->next_model + 1) % count;
            if (model->first) {
                return model;
            }
        }
        pthread_cond_wait(&hosting->queued, &hosting->mutex);
    }
    return NULL;
}

static double most_row_bytes(const Served *served) {
    double seconds = fmax(LONG_CALL_SECONDS, LONG_CALL_FACTOR * served->least_call_seconds);
    return served->row_bytes_per_second > 0 ? seconds * served->row_bytes_per_second : INFINITY;
}

// Returns how many it took. The caller holds the mutex.
static int take_batch(HostedModel *model, int64_t most_rows, HostRequest **batch) {
    HostRequest *oldest = batch[0] = model->first;
    model->first = oldest->next;
    int count = 1;
    int64_t rows = oldest->inference.rows;
    double room_bytes = most_row_bytes(oldest->served) - (double)oldest->inference.row_bytes;
    HostRequest *before = NULL;
    for (HostRequest *request = model->first;
         request && rows > 0 && rows < most_rows && count < MOST_JOINED; request = request->next) {
        if (request->served != oldest->served || rows + request->inference.rows > most_rows ||
            (double)request->inference.row_bytes > room_bytes ||
            !inferences_fit(oldest->served->build, &oldest->inference, &request->inference)) {
            before = request;
            continue;
        }
        *(before ? &before->next : &model->first) = request->next;
        model->last = request == model->last ? before : model->last;
        batch[count++] = request;
        rows += request->inference.rows;
        room_bytes -= (double)request->inference.row_bytes;
    }
    return count;
}

static void call_batch(HostRequest *const *batch, int count, CallCounts *counts) {
    Inference *wanted[MOST_JOINED];
    int wanted_count = 0;
    double now = stopwatch_seconds();
    for (int i = 0; i < count; i++) {
        HostRequest *request = batch[i];
        request->called = now;
        if (now - request->arrived > IMPATIENT_SECONDS && http_has_hung_up(request->exchange)) {
            error_set(&request->inference.outcome, STATUS_UNREACHABLE,
                      "the client closed the connection");
        } else {
            wanted[wanted_count++] = &request->inference;
        }
    }
    if (wanted_count > 0) {
        hosted_build_call(batch[0]->served->build, wanted, wanted_count, counts);
    }
}

static int await_batch(Hosting *hosting, HostRequest **batch) {
    SCOPED(Locked) locked = hosting_lock(hosting);
    HostedModel *model = await_model(hosting);
    return model ? take_batch(model, hosting->options.max_batch_rows, batch) : 0;
}

static void count_calls(Hosting *hosting, const HostRequest *request, const CallCounts *made) {
    SCOPED(Locked) locked = hosting_lock(hosting);
    HostedModel *model = request->model;
    Served *served = request->served;
    if (made->calls == 1 && made->row_bytes > 0 && made->seconds > 0) {
        double least = served->least_call_seconds;
        served->least_call_seconds = least > 0 ? fmin(least, made->seconds) : made->seconds;
        served->row_bytes_per_second =
            fmax(served->row_bytes_per_second, (double)made->row_bytes / made->seconds);
    }
    model->counts.calls.calls += made->calls;
    model->counts.calls.rows += made->rows;
    model->counts.calls.seconds += made->seconds;
}

void *queue_serve(void *hosting) {
    HostRequest *batch[MOST_JOINED];
    for (int count = 0; (count = await_batch(hosting, batch)) > 0;) {
        CallCounts made = {0};
        call_batch(batch, count, &made);
        count_calls(hosting, batch[0], &made);
        for (int i = 0; i < count; i++) {
            const Inference *inference = &batch[i]->inference;
            // The device would stand idle while a long response is written.
            bool is_brief =
                inference->outcome.status != STATUS_OK ||
                inference_response_is_brief(&inference->request, inference->results.items);
            http_return(batch[i]->exchange, is_brief);
        }
    }
    return NULL;
}
