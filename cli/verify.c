// croft verify: has the farm look for damage, and perhaps compile a sample again.
#include "cli/build.h"

// Adds "rebuilt" to the report, and a problem for each variant that came out differently.
static Status rebuild_sample(Connection *connection, json_t *report, Error *error) {
    SCOPED(Message) reply = {0};
    TRY(client_post(connection->client, "/v1/rechecks", json_object(), &reply, error));
    json_int_t build = 0;
    TRY(json_read(reply.json, "the farm's reply", error, "{s:I}", "build", &build));
    TRY(build_await(connection, NULL, build, &reply, error));
    char path[64];
    snprintf(path, sizeof path, "/v1/rechecks/%lld", build);
    TRY(client_call(connection->client, "GET", path, NULL, &reply, error));
    json_object_set_new(report, "rebuilt", json_integer((json_int_t)json_array_size(reply.json)));
    for (size_t i = 0; i < json_array_size(reply.json); i++) {
        int same = 0;
        const char *texts[4] = {0};
        TRY(json_read(json_array_get(reply.json, i), "the farm's reply", error,
                      "{s:b, s:s, s:s, s:s, s:s}", "same", &same, "executable", &texts[0], "target",
                      &texts[1], "first_worker", &texts[2], "worker", &texts[3]));
        if (!same) {
            json_array_append_new(json_object_get(report, "problems"),
                                  json_sprintf("the executable %s for %s: %s and %s made different "
                                               "bytes",
                                               texts[0], texts[1], texts[2], texts[3]));
        }
    }
    return STATUS_OK;
}

static Status command_verify(const Invocation *invocation, Error *error) {
    SCOPED(Connection) connection = {0};
    TRY(connection_open(&connection, invocation, error));
    SCOPED(Message) reply = {0};
    client_bear_silence(connection.client);
    TRY(client_post(connection.client, "/v1/verify", json_object(), &reply, error));
    if (flag_given(invocation, FLAG_REBUILD)) {
        TRY(rebuild_sample(&connection, reply.json, error));
    }
    json_int_t blobs = 0;
    json_int_t builds = 0;
    json_int_t rebuilt = 0;
    json_t *problems = NULL;
    TRY(json_read(reply.json, "the farm's reply", error, "{s:I, s:I, s?I, s:o}", "blobs", &blobs,
                  "builds", &builds, "rebuilt", &rebuilt, "problems", &problems));
    if (invocation->json) {
        TRY(print_json(json_incref(reply.json), error));
    } else {
        for (size_t i = 0; i < json_array_size(problems); i++) {
            printf("%s\n", json_string_value(json_array_get(problems, i)));
        }
        printf("checked %lld blobs and %lld builds, and compiled %lld variants again\n", blobs,
               builds, rebuilt);
    }
    return json_array_size(problems) == 0
               ? STATUS_OK
               : FAIL(error, STATUS_DAMAGED,
                      "the store has damage. Damaged blobs were dropped: the farm compiles plans "
                      "and variants again, and submitting a model again restores its weights");
}

const Command COMMAND_VERIFY = {
    .name = "verify",
    .operands = "",
    .run = command_verify,
    .summary = "Check every blob and build of the farm. It exits 1 on any damage.",
    .example = "croft verify --rebuild",
    .flags = FLAG_BIT(REBUILD) | FLAG_BIT(FARM),
};
