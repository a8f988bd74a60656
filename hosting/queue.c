// The requests that wait for the device. Nothing waits for company: a caller that is free takes the
// oldest request of the next model, with those that came while the device was busy and fit it.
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

Status queue_admit(Visit *visit, int64_t bytes, Error *error) {
    Hosting *hosting = visit->hosting;
    HostedModel *model = visit->model;
    SCOPED(Locked) locked = hosting_lock(hosting);
    visit->is_held = model->held < hosting->options.queue_requests &&
                     hosting->held_bytes + bytes <= QUEUED_LIMIT_BYTES;
    if (!visit->is_held) {
        visit->refusal_code = TOO_MANY_REQUESTS;
        return FAIL(error, STATUS_UNREACHABLE,
                    "the queue is full: %s has %" PRId64 " requests. Try again", model->name,
                    model->held);
    }
    visit->bytes = bytes;
    model->held++;
    hosting->held_bytes += bytes;
    return STATUS_OK;
}

void queue_add(HttpExchange *exchange) {
    Visit *visit = http_state(exchange);
    Hosting *hosting = visit->hosting;
    HostedModel *model = visit->model;
    visit->is_queued = true;
    pthread_mutex_lock(&hosting->mutex);
    *(model->first ? &model->last->next : &model->first) = visit;
    model->last = visit;
    pthread_mutex_unlock(&hosting->mutex);
    pthread_cond_signal(&hosting->queued);
}

static Outcome outcome_of(const Visit *visit, Status status) {
    if (status == STATUS_OK) {
        return OUTCOME_OK;
    }
    if (status == STATUS_UNREACHABLE) {
        return OUTCOME_BUSY;
    }
    // Any client can ask for more memory than there is.
    return status == STATUS_FAILED && visit->is_queued ? OUTCOME_FAILED : OUTCOME_REFUSED;
}

static void count_request(const Visit *visit, Outcome outcome) {
    ModelCounts *counts = &visit->model->counts;
    metrics_count_request(counts, outcome, stopwatch_seconds() - visit->arrived);
    counts->queue_seconds += outcome == OUTCOME_OK ? visit->called - visit->arrived : 0;
    if (outcome == OUTCOME_OK || outcome == OUTCOME_FAILED) {
        HostedUsage *usage = &visit->served->usage;
        usage->requests++;
        usage->failures += outcome == OUTCOME_FAILED;
        usage->seconds += visit->inference.call_seconds;
    }
}

void queue_leave(Visit *visit, Status status) {
    Hosting *hosting = visit->hosting;
    if (!visit->served) {
        return;
    }
    Inference_release(&visit->inference);
    SCOPED(Locked) locked = hosting_lock(hosting);
    if (visit->arrived > 0) {
        count_request(visit, outcome_of(visit, status));
    }
    visit->model->held -= visit->is_held;
    hosting->held_bytes -= visit->bytes;
    if (--visit->served->users == 0 && visit->served != visit->model->served) {
        pthread_cond_broadcast(&hosting->left);
    }
    visit->served = NULL;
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
static int take_batch(HostedModel *model, int64_t most_rows, Visit **batch) {
    Visit *oldest = batch[0] = model->first;
    model->first = oldest->next;
    int count = 1;
    int64_t rows = oldest->inference.rows;
    double room_bytes = most_row_bytes(oldest->served) - (double)oldest->inference.row_bytes;
    Visit *before = NULL;
    for (Visit *visit = model->first; visit && rows > 0 && rows < most_rows && count < MOST_JOINED;
         visit = visit->next) {
        if (visit->served != oldest->served || rows + visit->inference.rows > most_rows ||
            (double)visit->inference.row_bytes > room_bytes ||
            !inferences_fit(oldest->served->build, &oldest->inference, &visit->inference)) {
            before = visit;
            continue;
        }
        *(before ? &before->next : &model->first) = visit->next;
        model->last = visit == model->last ? before : model->last;
        batch[count++] = visit;
        rows += visit->inference.rows;
        room_bytes -= (double)visit->inference.row_bytes;
    }
    return count;
}

static void call_batch(Visit *const *batch, int count, CallCounts *counts) {
    Inference *wanted[MOST_JOINED];
    int wanted_count = 0;
    double now = stopwatch_seconds();
    for (int i = 0; i < count; i++) {
        Visit *visit = batch[i];
        visit->called = now;
        if (now - visit->arrived > IMPATIENT_SECONDS && http_has_hung_up(visit->exchange)) {
            error_set(&visit->inference.outcome, STATUS_UNREACHABLE,
                      "the client closed the connection");
        } else {
            wanted[wanted_count++] = &visit->inference;
        }
    }
    if (wanted_count > 0) {
        hosted_build_call(batch[0]->served->build, wanted, wanted_count, counts);
    }
}

static int await_batch(Hosting *hosting, Visit **batch) {
    SCOPED(Locked) locked = hosting_lock(hosting);
    HostedModel *model = await_model(hosting);
    return model ? take_batch(model, hosting->options.max_batch_rows, batch) : 0;
}

static void count_calls(Hosting *hosting, const Visit *visit, const CallCounts *made) {
    SCOPED(Locked) locked = hosting_lock(hosting);
    HostedModel *model = visit->model;
    Served *served = visit->served;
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
    Visit *batch[MOST_JOINED];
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
