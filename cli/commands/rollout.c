// croft rollout: has the farm move a tag in stages, and shows how that goes.
#include <string.h>
#include <time.h>

#include "artifacts/reference.h"
#include "base/stopwatch.h"
#include "cli/farm_choice.h"

static const double LOOK_SECONDS = 0.5;

static const struct {
    Flag flag;
    const char *key;
    int64_t least, otherwise;
} DURATIONS[] = {
    {FLAG_SOAK, "soak_seconds", 0, 600},
    {FLAG_SILENCE, "silence_seconds", 1, 90},
    {FLAG_UPDATE_TIME, "update_seconds", 1, 3600},
};

static const struct {
    Flag flag;
    const char *key, *otherwise;
    double most;
} LIMITS[] = {
    {FLAG_MAX_FAILURES, "max_failures_percent", "1", 100},
    {FLAG_FLEET_SLOWDOWN, "max_slowdown_percent", "25", 1e12},
};

// A last stage of all devices is understood.
static Status read_shares(const Invocation *invocation, json_t *shares, Error *error) {
    char *rest =
        arena_format(invocation->arena, "%s", flag_text(invocation, FLAG_STAGES, "5,25,100"));
    double last = -1;
    for (const char *text = NULL; (text = strsep(&rest, ","));) {
        double share = 0;
        TRY(flag_read_percent(FLAG_STAGES, text, 100, &share, error));
        if (share <= last) {
            return FAIL(error, STATUS_USAGE, "--stages must be increasing, as in 5,25,100");
        }
        json_array_append_new(shares, json_real(share));
        last = share;
    }
    if (last < 100) {
        json_array_append_new(shares, json_real(100));
    }
    return STATUS_OK;
}

static Status read_order(const Invocation *invocation, json_t **order, Error *error) {
    const char *tag = invocation->operands.items[1];
    TRY(as_usage(name_check("tag", tag, error), error));
    *order =
        json_pack("{s:s, s:b, s:o, s:[]}", "tag", tag, "force", flag_given(invocation, FLAG_FORCE),
                  "labels", json_of_texts(invocation->flags[FLAG_DEVICES_ON]), "shares");
    for (size_t i = 0; i < COUNT_OF(DURATIONS); i++) {
        int64_t seconds = DURATIONS[i].otherwise;
        TRY(flag_integer(invocation, DURATIONS[i].flag, DURATIONS[i].least, INT32_MAX, &seconds,
                         error));
        json_object_set_new(*order, DURATIONS[i].key, json_integer(seconds));
    }
    for (size_t i = 0; i < COUNT_OF(LIMITS); i++) {
        double percent = 0;
        const char *text = flag_text(invocation, LIMITS[i].flag, LIMITS[i].otherwise);
        TRY(flag_read_percent(LIMITS[i].flag, text, LIMITS[i].most, &percent, error));
        json_object_set_new(*order, LIMITS[i].key, json_real(percent));
    }
    json_object_set_new(*order, "reports_from",
                        json_of_texts(invocation->flags[FLAG_REPORTS_FROM]));
    return read_shares(invocation, json_object_get(*order, "shares"), error);
}

static json_int_t number_at(const json_t *rollout, const char *key) {
    return json_integer_value(json_object_get(rollout, key));
}

static void print_stage(const json_t *rollout, FILE *stream) {
    fprintf(stream, "%s@%lld goes to %g%% of the devices that follow %s:%s (stage %lld of %zu)\n",
            text_at(rollout, "name"), number_at(rollout, "build"),
            json_number_value(json_object_get(rollout, "share")), text_at(rollout, "name"),
            text_at(rollout, "tag"), number_at(rollout, "stage"),
            json_array_size(json_object_get(rollout, "stages")));
}

// Replaces `rollout` with its state when it has ended.
static Status await_end(Client *client, Json *rollout, Error *error) {
    char path[64];
    snprintf(path, sizeof path, "/v1/rollouts?rollout=%lld", number_at(*rollout, "rollout"));
    for (json_int_t shown = 0; strcmp(text_at(*rollout, "state"), "running") == 0;) {
        if (number_at(*rollout, "stage") != shown) {
            shown = number_at(*rollout, "stage");
            print_stage(*rollout, stderr);
        }
        struct timespec pause = timespec_of_seconds(LOOK_SECONDS);
        nanosleep(&pause, NULL);
        SCOPED(Message) reply = {0};
        if (client_call(client, "GET", path, NULL, &reply, error) != STATUS_OK) {
            return error_prefix(
                error, "the rollout continues on the farm, but this command cannot get its status");
        }
        Json_release(rollout);
        *rollout = json_incref(json_array_get(reply.json, 0));
    }
    return *rollout
               ? STATUS_OK
               : FAIL(error, STATUS_NOT_FOUND, "the farm no longer has a record of this rollout");
}

static Status report(const Invocation *invocation, json_t *rollout, Error *error) {
    const char *name = text_at(rollout, "name");
    const char *state = text_at(rollout, "state");
    bool is_running = strcmp(state, "running") == 0;
    bool is_done = strcmp(state, "done") == 0;
    if (invocation->json) {
        TRY(print_json(json_incref(rollout), error));
    } else if (is_running) {
        print_stage(rollout, stdout);
    } else if (is_done) {
        printf("%s:%s is now %s@%lld\n", name, text_at(rollout, "tag"), name,
               number_at(rollout, "build"));
    }
    return is_running || is_done
               ? STATUS_OK
               : FAIL(error, STATUS_FAILED, "the rollout of %s@%lld was %s at %g%%: %s", name,
                      number_at(rollout, "build"), state,
                      json_number_value(json_object_get(rollout, "share")),
                      text_at(rollout, "reason"));
}

static Status start_rollout(const Invocation *invocation, Error *error) {
    const char *path = NULL;
    SCOPED(Json) order = NULL;
    TRY(reference_path(invocation, "/rollout", &path, error));
    TRY(read_order(invocation, &order, error));
    SCOPED(Connection) connection = {0};
    SCOPED(Message) reply = {0};
    TRY(farm_connect(&connection, invocation, error));
    TRY(connection_explain(&connection,
                           client_post(connection.client, path, json_incref(order), &reply, error),
                           error));
    SCOPED(Json) rollout = json_incref(reply.json);
    TRY(flag_given(invocation, FLAG_ROLLOUT_DETACH)
            ? STATUS_OK
            : await_end(connection.client, &rollout, error));
    return report(invocation, rollout, error);
}

static Status list_rollouts(const Invocation *invocation, Error *error) {
    Reference reference = {0};
    FOR_EACH (operand, invocation->operands) {
        TRY(as_usage(reference_parse(*operand, &reference, error), error));
    }
    bool means_to_start = reference.build != 0;
    for (Flag flag = 0; flag < FLAG_JSON; flag++) {
        means_to_start |= flag != FLAG_FARM && flag_given(invocation, flag);
    }
    if (means_to_start) {
        return FAIL(error, STATUS_USAGE,
                    "starting a rollout needs REF and TAG, as in `croft rollout resnet@42 prod`");
    }
    SCOPED(Buffer) path = {0};
    buffer_format(&path, "/v1/rollouts");
    if (reference.name[0]) {
        client_add_query(&path, "name", reference.name);
    }
    if (reference.tag[0]) {
        client_add_query(&path, "tag", reference.tag);
    }
    TRY(buffer_status(&path, error));
    SCOPED(Message) reply = {0};
    TRY(farm_request(invocation, buffer_text(&path), NULL, &reply, error));
    return print_rows(reply.json,
                      (const char *[]){"name", "tag", "build", "state", "share", "devices",
                                       "updated", "who", "created", "reason", NULL},
                      invocation->json, error);
}

static Status command_rollout(const Invocation *invocation, Error *error) {
    return invocation->operands.count == 2 ? start_rollout(invocation, error)
                                           : list_rollouts(invocation, error);
}

static const FlagHelp ROLLOUT_HELP[] = {
    {FLAG_DEVICES_ON, "include the devices with this label in every stage"},
    {0},
};

const Command COMMAND_ROLLOUT = {
    .name = "rollout",
    .operands = "[REF] [TAG]",
    .run = command_rollout,
    .summary = "Release a build in stages, and roll back if devices fail or slow down.",
    .details =
        "It moves TAG to the build for a growing percentage of the devices that run `croft pull "
        "--watch` or `croft host`. The rollout continues on the farm if this command is "
        "interrupted; `croft rollback` stops it.\n"
        "Without TAG, it lists the last 100 rollouts: all of them, or those of NAME or NAME:TAG.",
    .examples = "croft rollout resnet@42 prod --stages=5,25,100 --soak=10m\n"
                "croft rollout resnet:prod",
    .flags = FLAG_BIT(STAGES) | FLAG_BIT(DEVICES_ON) | FLAG_BIT(SOAK) | FLAG_BIT(MAX_FAILURES) |
             FLAG_BIT(FLEET_SLOWDOWN) | FLAG_BIT(SILENCE) | FLAG_BIT(UPDATE_TIME) |
             FLAG_BIT(REPORTS_FROM) | FLAG_BIT(ROLLOUT_DETACH) | FLAG_BIT(FORCE) | FLAG_BIT(FARM),
    .repeats = FLAG_BIT(DEVICES_ON) | FLAG_BIT(REPORTS_FROM),
    .reworded = ROLLOUT_HELP,
};
