// croft gc, verify and backup.
#include <inttypes.h>

#include "artifacts/backup.h"
#include "cli/build.h"

// These take as long as the store is large, and send nothing meanwhile.
static Status post_slow(Connection *connection, const char *path, json_t *request, Message *reply,
                        Error *error) {
    client_bear_silence(connection->client);
    return client_post(connection->client, path, request, reply, error);
}

static Status read_rules(const Invocation *invocation, json_t *rules, Error *error) {
    static const struct {
        Flag flag;
        const char *key;
        int64_t least, most;
    } RULES[] = {
        {FLAG_KEEP, "keep", 1, INT32_MAX},
        {FLAG_KEEP_DAYS, "keep_days", 0, INT32_MAX},
        {FLAG_MAX_SIZE, "max_bytes", 0, INT64_MAX},
    };
    for (size_t i = 0; i < COUNT_OF(RULES); i++) {
        int64_t value = -1;
        TRY(flag_integer(invocation, RULES[i].flag, RULES[i].least, RULES[i].most, &value, error));
        if (value >= 0) {
            json_object_set_new(rules, RULES[i].key, json_integer(value));
        }
    }
    json_object_set_new(rules, "dry_run", json_boolean(flag_given(invocation, FLAG_DRY_RUN)));
    return STATUS_OK;
}

Status command_gc(const Invocation *invocation, Error *error) {
    SCOPED(Json) rules = json_object();
    TRY(read_rules(invocation, rules, error));
    SCOPED(Connection) connection = {0};
    TRY(connection_open(&connection, invocation, error));
    SCOPED(Message) reply = {0};
    TRY(post_slow(&connection, "/v1/gc", json_incref(rules), &reply, error));
    if (invocation->json) {
        return print_json(json_incref(reply.json), error);
    }
    json_t *builds = NULL;
    json_int_t freed = 0;
    json_int_t kept = 0;
    TRY(json_read(reply.json, "the farm's reply", error, "{s:o, s:I, s:I}", "builds", &builds,
                  "freed_bytes", &freed, "kept_bytes", &kept));
    bool dry = flag_given(invocation, FLAG_DRY_RUN);
    for (size_t i = 0; i < json_array_size(builds); i++) {
        printf("%s %s\n", dry ? "would collect" : "collected",
               json_string_value(json_array_get(builds, i)));
    }
    printf("farm: %s %s, and %s %s\n", dry ? "would free" : "freed", size_text(freed).text,
           dry ? "keep" : "kept", size_text(kept).text);
    return STATUS_OK;
}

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

Status command_verify(const Invocation *invocation, Error *error) {
    SCOPED(Connection) connection = {0};
    TRY(connection_open(&connection, invocation, error));
    SCOPED(Message) reply = {0};
    TRY(post_slow(&connection, "/v1/verify", json_object(), &reply, error));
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

Status command_backup(const Invocation *invocation, Error *error) {
    Path home;
    TRY(path_of_home(&home, error));
    Path index;
    TRY(path_format(&index, error, "%s/" STORE_FOLDER "/" STORE_INDEX, home.text));
    if (!file_exists(index.text)) {
        return FAIL(
            error, STATUS_NOT_FOUND,
            "%s holds no farm: run backup on the coordinator's machine, with its CROFT_HOME",
            home.text);
    }
    SCOPED(Store) store = {0};
    TRY(store_open(&store, home.text, error));
    const char *folder = invocation->operands.items[0];
    TRY(store_back_up(&store, folder, error));
    if (invocation->json) {
        return print_json(json_pack("{s:o}", "folder", json_of_text(folder)), error);
    }
    printf("backed up; to restore, serve with CROFT_HOME=%s\n", folder);
    return STATUS_OK;
}
