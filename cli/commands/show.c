// croft show: all that the farm knows of one build.
#include <string.h>

#include "artifacts/manifest.h"
#include "artifacts/recipe.h"
#include "cli/farm_choice.h"
#include "values/ports.h"

// Every target's plan of a function has the same inputs and results, so the first target's serve.
static Status add_signatures(Client *client, json_t *build, Error *error) {
    json_t *functions = json_array();
    json_object_set_new(build, "functions", functions);
    if (strcmp(text_at(build, "state"), "ready") != 0) {
        return STATUS_OK;
    }
    const json_t *plans = json_object_get(build, "plans");
    const char *first_target = text_at(json_array_get(plans, 0), "target");
    for (size_t i = 0; i < json_array_size(plans) &&
                       strcmp(text_at(json_array_get(plans, i), "target"), first_target) == 0 &&
                       !text_at(json_array_get(plans, i), "hardware")[0];
         i++) {
        Digest digest;
        TRY(json_read_digest(json_object_get(json_array_get(plans, i), "plan"), &digest, error));
        SCOPED(Buffer) bytes = {0};
        TRY(client_get_blob(client, &digest, &bytes, error));
        SCOPED(Arena) arena = {0};
        Plan plan;
        TRY(plan_decode(&arena, buffer_bytes(&bytes), &plan, error));
        json_array_append_new(functions, ports_json_of_plan(&plan));
    }
    return STATUS_OK;
}

// The farm's lines are those of the canonical source.
static Status map_lines(Arena *arena, json_t *build, Error *error) {
    LineRuns lines;
    TRY(json_read_lines(arena, json_object_get(build, "lines"), &lines, error));
    json_object_del(build, "lines");
    const json_t *plans = json_object_get(build, "plans");
    for (size_t i = 0; i < json_array_size(plans); i++) {
        lines_map_json(lines, json_object_get(json_array_get(plans, i), "executables"));
    }
    json_t *failure = json_object_get(build, "failure");
    RecipePlace place;
    if (recipe_find_place(text_at(failure, "message"), &place)) {
        json_object_set_new(failure, "message",
                            json_sprintf("line %d:%s", lines_map(lines, place.line), place.rest));
    }
    return STATUS_OK;
}

static void print_build(json_t *build) {
    SCOPED(Json) alone = json_pack("[O]", build);
    print_table(alone,
                (const char *[]){"build", "name", "state", "created", "submitter", "compiled",
                                 "cached", "tags", "labels", NULL},
                "");
    printf("\nsource    %s\ncompiler  %s\n", text_at(build, "source"), text_at(build, "compiler"));
    if (text_at(build, "quantize")[0]) {
        printf("quantize  %s\n", text_at(build, "quantize"));
    }
    const char *failure = text_at(json_object_get(build, "failure"), "message");
    if (failure[0]) {
        printf("failure   %s\n", failure);
    }
    const json_t *functions = json_object_get(build, "functions");
    for (size_t i = 0; i < json_array_size(functions); i++) {
        putchar('\n');
        ports_print_function(json_array_get(functions, i));
    }
    const json_t *plans = json_object_get(build, "plans");
    for (size_t i = 0; i < json_array_size(plans); i++) {
        const json_t *plan = json_array_get(plans, i);
        const char *hardware = text_at(plan, "hardware");
        printf("\n%s for %s%s%s\n", text_at(plan, "function"), text_at(plan, "target"),
               hardware[0] ? ", tuned on " : "", hardware);
        print_table(
            json_object_get(plan, "executables"),
            (const char *[]){"name", "line", "cached", "miss", "seconds", "worker", "digest", NULL},
            "  ");
    }
    print_section(build, "winners", "tuned schedules",
                  (const char *[]){"hardware", "target", "name", "gain", "schedule", NULL});
    print_section(build, "weights", "weights", (const char *[]){"name", "type", "digest", NULL});
    print_section(build, "files", "files", (const char *[]){"name", "bytes", "digest", NULL});
    print_section(build, "runs", "runs",
                  (const char *[]){"time", "runner", "target", "passed", "median_ms",
                                   "new_tokens_per_second", "memory_bytes", "failure", NULL});
    print_section(build, "tag_moves", "tags that moved here",
                  (const char *[]){"time", "tag", "cause", "share", "labels", "who", NULL});
    print_section(build, "pulls", "pulls",
                  (const char *[]){"time", "device", "who", "target", "downloaded_bytes", NULL});
}

static Status command_show(const Invocation *invocation, Error *error) {
    const char *path = NULL;
    TRY(reference_path(invocation, "", &path, error));
    SCOPED(Connection) connection = {0};
    TRY(farm_connect(&connection, invocation, error));
    SCOPED(Message) reply = {0};
    TRY(connection_explain(
        &connection, client_call(connection.client, "GET", path, NULL, &reply, error), error));
    TRY(map_lines(invocation->arena, reply.json, error));
    TRY(add_signatures(connection.client, reply.json, error));
    if (invocation->json) {
        return print_json(json_incref(reply.json), error);
    }
    print_build(reply.json);
    return STATUS_OK;
}

const Command COMMAND_SHOW = {
    .name = "show",
    .operands = "REF",
    .run = command_show,
    .summary = "Show a build's inputs, outputs, kernels, weights, test runs and pulls.",
    .examples = "croft show resnet:prod",
    .flags = FLAG_BIT(FARM),
};
