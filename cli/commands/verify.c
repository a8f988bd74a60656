// croft verify: has the farm look for damage, and perhaps compile a sample again; or checks
// this device's cache.
#include "runner/cache/verify.h"
#include "artifacts/store.h"
#include "cli/pulling.h"
#include "submit/build.h"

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
            json_array_append_new(
                json_object_get(report, "problems"),
                json_sprintf("kernel %s for %s: workers %s and %s compiled it to different bytes",
                             texts[0], texts[1], texts[2], texts[3]));
        }
    }
    return STATUS_OK;
}

static Status print_health(const Invocation *invocation, const CacheHealth *health, Error *error) {
    if (invocation->json) {
        return print_json(json_pack("{s:i, s:o, s:I, s:o}", "builds", health->builds, "repaired",
                                    json_of_texts(health->repaired), "downloaded_bytes",
                                    (json_int_t)health->downloaded_bytes, "problems",
                                    json_of_texts(health->problems)),
                          error);
    }
    FOR_EACH (build, health->repaired) {
        printf("repaired %s\n", *build);
    }
    FOR_EACH (problem, health->problems) {
        printf("%s\n", *problem);
    }
    printf("checked %d build%s, and downloaded %s\n", health->builds,
           health->builds == 1 ? "" : "s", size_text(health->downloaded_bytes).text);
    return STATUS_OK;
}

static Status verify_device(const Invocation *invocation, Error *error) {
    if (flag_given(invocation, FLAG_REBUILD)) {
        return FAIL(error, STATUS_USAGE,
                    "--rebuild checks a farm, so it cannot be used with --local");
    }
    Path home;
    Cache cache;
    TRY(path_of_home(&home, error));
    TRY(cache_open(home.text, &cache, error));
    // Repairs come from the farm that a pull would use.
    Invocation pulling = *invocation;
    pulling.flags[FLAG_LOCAL].count = 0;
    SCOPED(Connection) connection = {0};
    if (farm_url(&pulling) || store_exists(home.text)) {
        TRY(farm_connect(&connection, farm_url(&pulling) ? &pulling : invocation, error));
    }
    CacheHealth health = {0};
    {
        SCOPED(ShownSource) source = pull_source_of(&connection);
        TRY(cache_verify(&cache, &source, invocation->arena, &health, error));
    }
    TRY(print_health(invocation, &health, error));
    return health.problems.count == 0
               ? STATUS_OK
               : FAIL(error, STATUS_DAMAGED, "the device's cache has damage that was not repaired");
}

static Status command_verify(const Invocation *invocation, Error *error) {
    if (flag_given(invocation, FLAG_LOCAL)) {
        return verify_device(invocation, error);
    }
    SCOPED(Connection) connection = {0};
    TRY(farm_connect(&connection, invocation, error));
    SCOPED(Message) reply = {0};
    client_disable_timeout(connection.client);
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
               : FAIL(error, STATUS_DAMAGED, "the store has damage%s",
                      json_is_true(json_object_get(reply.json, "lost_blobs"))
                          ? ". Damaged blobs were dropped. The farm compiles lost code again by "
                            "itself; to restore lost weights, submit the model again"
                          : "");
}

static const FlagHelp VERIFY_HELP[] = {
    {FLAG_LOCAL, "check and repair the builds that this machine has pulled, instead of the farm"},
    {0},
};

const Command COMMAND_VERIFY = {
    .name = "verify",
    .operands = "",
    .run = command_verify,
    .summary = "Check the farm's storage, or this machine's cache, for corruption.",
    .details = "It exits 1 if the farm has any corrupt data, or if --local finds some that it "
               "cannot repair.",
    .examples = "croft verify --rebuild\n"
                "croft verify --local",
    .flags = FLAG_BIT(REBUILD) | FLAG_BIT(LOCAL) | FLAG_BIT(FARM),
    .reworded = VERIFY_HELP,
};
