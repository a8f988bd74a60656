// croft gc, verify and backup.
#include <inttypes.h>

#include "artifacts/backup.h"
#include "cli/build.h"
#include "runner/collect.h"

// These take as long as the store is large, and send nothing meanwhile.
static Status post_slow(Connection *connection, const char *path, json_t *request, Message *reply,
                        Error *error) {
    client_bear_silence(connection->client);
    return client_post(connection->client, path, request, reply, error);
}

typedef struct {
    int64_t keep, keep_days, max_bytes;
    bool dry_run;
} Rules;

static Status read_rules(const Invocation *invocation, Rules *rules, Error *error) {
    *rules = (Rules){10, 30, INT64_MAX, flag_given(invocation, FLAG_DRY_RUN)};
    TRY(flag_integer(invocation, FLAG_KEEP, 1, INT32_MAX, &rules->keep, error));
    TRY(flag_integer(invocation, FLAG_KEEP_DAYS, 0, INT32_MAX, &rules->keep_days, error));
    return flag_integer(invocation, FLAG_MAX_SIZE, 0, INT64_MAX, &rules->max_bytes, error);
}

static bool home_has_farm(const Path *home) {
    Path index;
    Error too_long;
    return path_format(&index, &too_long, "%s/" STORE_FOLDER "/" STORE_INDEX, home->text) ==
               STATUS_OK &&
           file_exists(index.text);
}

static Status collect_farm(const Invocation *invocation, const Rules *rules, json_t *report,
                           Error *error) {
    SCOPED(Connection) connection = {0};
    TRY(connection_open(&connection, invocation, error));
    json_t *request = json_pack("{s:I, s:I, s:I, s:b}", "keep", (json_int_t)rules->keep,
                                "keep_days", (json_int_t)rules->keep_days, "max_bytes",
                                (json_int_t)rules->max_bytes, "dry_run", rules->dry_run);
    SCOPED(Message) reply = {0};
    Status status = post_slow(&connection, "/v1/gc", request, &reply, error);
    if (status == STATUS_FORBIDDEN) {
        return error_prefix(error, "cannot collect the farm (--local collects this machine)");
    }
    json_object_update(report, reply.json);
    return status;
}

static Status collect_device(const Path *home, const Rules *rules, json_t *report, Error *error) {
    CachePolicy policy = {time_now(), (double)rules->keep_days * 86400, rules->max_bytes,
                          rules->dry_run};
    CacheUsage usage = {0};
    TRY(cache_collect(home->text, &policy, &usage, error));
    json_object_set_new(report, "device",
                        json_pack("{s:I, s:I}", "freed_bytes", (json_int_t)usage.freed_bytes,
                                  "kept_bytes", (json_int_t)usage.kept_bytes));
    return STATUS_OK;
}

static void print_usage(const char *whose, const json_t *usage, bool dry) {
    const json_t *freed = json_object_get(usage, "freed_bytes");
    if (freed) {
        printf("%s: %s %s, and %s %s\n", whose, dry ? "would free" : "freed",
               size_text(json_integer_value(freed)).text, dry ? "keep" : "kept",
               size_text(json_integer_value(json_object_get(usage, "kept_bytes"))).text);
    }
}

Status command_gc(const Invocation *invocation, Error *error) {
    Rules rules;
    TRY(read_rules(invocation, &rules, error));
    SCOPED(Json) report = json_object();
    if (connection_url(invocation)) {
        TRY(collect_farm(invocation, &rules, report, error));
    } else {
        Path home;
        TRY(path_of_home(&home, error));
        // First, since it needs no room on the disk to make some.
        TRY(collect_device(&home, &rules, report, error));
        TRY(home_has_farm(&home) ? collect_farm(invocation, &rules, report, error) : STATUS_OK);
    }
    if (invocation->json) {
        return print_json(json_incref(report), error);
    }
    const json_t *builds = json_object_get(report, "builds");
    for (size_t i = 0; i < json_array_size(builds); i++) {
        printf("%s %s\n", rules.dry_run ? "would collect" : "collected",
               json_string_value(json_array_get(builds, i)));
    }
    print_usage("farm", report, rules.dry_run);
    print_usage("device", json_object_get(report, "device"), rules.dry_run);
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
    if (!home_has_farm(&home)) {
        return FAIL(
            error, STATUS_NOT_FOUND,
            "%s holds no farm: run backup on the coordinator's machine, with its CROFT_HOME",
            home.text);
    }
    SCOPED(Store) store = {0};
    TRY(store_open(&store, home.text, error));
    SCOPED(BorrowedDatabase) index = NULL;
    TRY(database_borrow(store.index, &index, error));
    int64_t newest = SELECT_INTEGER(index, QUERY_BUILD_NEXT_ID) - 1;
    TRY(database_status(index, error));
    BorrowedDatabase_release(&index);
    const char *folder = invocation->operands.items[0];
    TRY(store_back_up(&store, folder, error));
    if (newest == 0) {
        fprintf(
            stderr,
            "croft: warning: the farm in %s has no builds: is that the coordinator's CROFT_HOME?\n",
            home.text);
    }
    if (invocation->json) {
        return print_json(json_pack("{s:o}", "folder", json_of_text(folder)), error);
    }
    printf("backed up %s; to restore, serve with CROFT_HOME=%s\n", home.text, folder);
    return STATUS_OK;
}
