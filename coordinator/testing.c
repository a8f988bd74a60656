#include "coordinator/testing.h"

#include <math.h>

#include "artifacts/reserve.h"
#include "base/text.h"

enum { SLOWEST_BYTES_PER_SECOND = 100000 };

Status runner_labels_check(const json_t *labels, Error *error) {
    if (!json_is_array(labels) || json_array_size(labels) > RUNNER_LABEL_LIMIT) {
        return FAIL(error, STATUS_INVALID, "the labels must be a list of at most %d",
                    RUNNER_LABEL_LIMIT);
    }
    for (size_t i = 0; i < json_array_size(labels); i++) {
        const char *label = NULL;
        TRY(json_read(json_array_get(labels, i), "a label", error, "s", &label));
        TRY(text_check("a label", label, NAME_LIMIT_BYTES, error));
    }
    return STATUS_OK;
}

const char *failure_line(Arena *arena, const char *text) {
    char *line = arena_format(arena, "%s", text);
    for (char *next = line; *next; next++) {
        text_replace_control(next, ' ');
    }
    return line;
}

void runner_renew(const Request *request, Database *index, const Digest *session, double now,
                  double busy_bytes) {
    double seconds = fmax(0, fmin(busy_bytes, BLOB_LIMIT_BYTES)) / SLOWEST_BYTES_PER_SECOND;
    EXECUTE(index, QUERY_RUNNER_RENEW, session, now,
            now + request->coordinator->options.lease_seconds + seconds);
}

Status runner_read_session(const Request *request, Digest *session, Error *error) {
    return json_read_digest(json_object_get(request->body.json, "session"), session, error);
}

Status run_find_held(Request *request, HeldRun *run, Error *error) {
    Digest session;
    TRY(request_number(request, &run->id, error));
    TRY(runner_read_session(request, &session, error));
    runner_renew(request, request->index, &session, request->now,
                 json_number_value(json_object_get(request->body.json, "busy_bytes")));
    SCOPED(Rows) rows = SELECT(request->index, QUERY_RUN_HELD, run->id, &session, request->now);
    if (rows_next(&rows)) {
        *run = (HeldRun){run->id,
                         rows_integer(&rows, 0),
                         rows_integer(&rows, 1),
                         rows_integer(&rows, 2),
                         true,
                         session,
                         rows_integer(&rows, 3) != 0,
                         arena_format(&request->arena, "%s", rows_text(&rows, 4))};
    }
    request->reply.json = json_pack("{s:b}", "held", run->held);
    return STATUS_OK;
}

Status run_require_held(Request *request, HeldRun *run, Error *error) {
    TRY(run_find_held(request, run, error));
    return run->held ? STATUS_OK
                     : FAIL(error, STATUS_CONFLICT,
                            "the farm cancelled this run, or gave it to another runner");
}

Status test_put_part(Request *request, int64_t test, int64_t run, Error *error) {
    json_int_t part = 0;
    TRY(json_read(request->body.json, "the request", error, "{s:I}", "part", &part));
    const Message *body = &request->body;
    if (body->attachments.count != 1 || body->attachments.items[0].size > CHUNK_BYTES) {
        return FAIL(error, STATUS_INVALID, "a part is one attachment, of at most %d bytes",
                    CHUNK_BYTES);
    }
    TRY(reserve_check_room(request->store, (int64_t)body->attachments.items[0].size, error));
    EXECUTE(request->index, QUERY_PART_PUT, test, run, (int64_t)part, body->attachments.items[0]);
    return STATUS_OK;
}

void test_end(Database *index, int64_t test, const char *state, bool promoted) {
    EXECUTE(index, QUERY_TEST_END, test, state, promoted);
    EXECUTE(index, QUERY_TEST_DROP_RUNS, test);
    EXECUTE(index, QUERY_TEST_DROP_PARTS, test);
}

void tests_abandon_expired(Database *index, double now) {
    for (int64_t test = 0; (test = SELECT_INTEGER(index, QUERY_TEST_EXPIRED, now));) {
        test_end(index, test, "abandoned", false);
    }
}
