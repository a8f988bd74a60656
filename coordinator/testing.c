#include "coordinator/testing.h"

#include "artifacts/reserve.h"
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
