// croft gc: collects a farm's store, or this machine's and what it has pulled.
#include "artifacts/reserve.h"
#include "base/stopwatch.h"
#include "cli/farm_choice.h"
#include "runner/cache/collect.h"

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

static Status collect_farm(const Invocation *invocation, const Rules *rules, json_t *report,
                           Error *error) {
    SCOPED(Connection) connection = {0};
    TRY(farm_connect(&connection, invocation, error));
    json_t *request = json_pack("{s:I, s:I, s:I, s:b}", "keep", (json_int_t)rules->keep,
                                "keep_days", (json_int_t)rules->keep_days, "max_bytes",
                                (json_int_t)rules->max_bytes, "dry_run", rules->dry_run);
    SCOPED(Message) reply = {0};
    client_disable_timeout(connection.client);
    Status status = client_post(connection.client, "/v1/gc", request, &reply, error);
    if (status == STATUS_FORBIDDEN) {
        return error_prefix(error,
                            "cannot clean up the farm (use --local to clean up this machine)");
    }
    json_object_update(report, reply.json);
    return status;
}

// On a full disk, even starting the embedded coordinator takes some of the reserve.
static Status collect_embedded_farm(const Invocation *invocation, const Path *home,
                                    const Rules *rules, json_t *report, Error *error) {
    SCOPED(Store) store = {0};
    TRY(store_open(&store, home->text, error));
    SCOPED(FileLock) spending = {0};
    if (!rules->dry_run && reserve_is_needed(&store)) {
        reserve_spend(&store, &spending);
    }
    TRY(collect_farm(invocation, rules, report, error));
    FileLock_release(&spending);
    reserve_refill(&store);
    return STATUS_OK;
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

static Status command_gc(const Invocation *invocation, Error *error) {
    Rules rules;
    TRY(read_rules(invocation, &rules, error));
    SCOPED(Json) report = json_object();
    if (farm_url(invocation)) {
        TRY(collect_farm(invocation, &rules, report, error));
    } else {
        Path home;
        TRY(path_of_home(&home, error));
        // First, since it needs no room on the disk to make some.
        TRY(collect_device(&home, &rules, report, error));
        TRY(store_exists(home.text)
                ? collect_embedded_farm(invocation, &home, &rules, report, error)
                : STATUS_OK);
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

const Command COMMAND_GC = {
    .name = "gc",
    .operands = "",
    .run = command_gc,
    .summary = "Delete old builds, to free disk space.",
    .details = "It never deletes a farm's build that is tagged or still compiling, and history is "
               "kept. With no farm, it cleans CROFT_HOME: both the embedded farm and the builds "
               "that this machine has pulled.",
    .examples = "croft gc --max-size=200G --dry-run",
    .flags = FLAG_BIT(MAX_SIZE) | FLAG_BIT(KEEP) | FLAG_BIT(KEEP_DAYS) | FLAG_BIT(DRY_RUN) |
             FLAG_BIT(LOCAL) | FLAG_BIT(FARM),
};
