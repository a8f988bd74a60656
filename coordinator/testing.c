#include "coordinator/testing.h"

#include <inttypes.h>

#include "base/text.h"

Status runner_labels_check(const json_t *labels, Error *error) {
    if (!json_is_array(labels) || json_array_size(labels) > RUNNER_LABEL_LIMIT) {
        return FAIL(error, STATUS_INVALID, "labels are a list of at most %d", RUNNER_LABEL_LIMIT);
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

Status reply_with_tensors(Request *request, int64_t run, bool inputs, Error *error) {
    DatabasePool *pool = request->store->index;
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(pool, &index, error));
    int64_t bytes = SELECT_INTEGER(index, QUERY_TENSORS_SIZE, run, inputs);
    BorrowedDatabase_release(&index);
    TRY(request_reserve(request, 2 * bytes, error));
    TRY(database_borrow(pool, &index, error));
    SCOPED(Rows) rows = SELECT(index, QUERY_TENSORS_GET, run, inputs);
    if (!rows_next(&rows)) {
        TRY(database_status(index, error));
        return FAIL(error, STATUS_NOT_FOUND, "the farm has no tensors of run %" PRId64, run);
    }
    SCOPED(Message) stored = {0};
    TRY(message_decode(rows_bytes(&rows, 0), &stored, error));
    SCOPED(Message) reply = {.json = request->reply.json ? request->reply.json : json_object()};
    request->reply.json = NULL;
    FOR_EACH (attachment, stored.attachments) {
        message_attach(&reply, *attachment);
    }
    request->raw_type = "application/octet-stream";
    return message_encode(&reply, &request->raw, error);
}

void test_end(Database *index, int64_t test, const char *state, bool promoted) {
    EXECUTE(index, QUERY_TEST_END, test, state, promoted);
    EXECUTE(index, QUERY_TEST_DROP_RUNS, test);
    EXECUTE(index, QUERY_TEST_DROP_TENSORS, test);
}

void tests_abandon_expired(Database *index, double now) {
    for (int64_t test = 0; (test = SELECT_INTEGER(index, QUERY_TEST_EXPIRED, now));) {
        test_end(index, test, "abandoned", false);
    }
}
