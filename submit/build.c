#include "submit/build.h"

#include <inttypes.h>
#include <string.h>

#include "artifacts/chunk.h"
#include "base/stopwatch.h"
#include "embedded/farm.h"
#include "terminal/progress.h"

Status build_submit(Connection *connection, const ModelFile *file, const ModelFunction *functions,
                    int count, json_t *fields, int64_t *build, Error *error) {
    SCOPED(Message) request = {.json = json_incref(fields)};
    json_object_set_new(fields, "source", json_of_digest(&functions[0].recipe.source));
    SCOPED(Buffer) source = {0};
    if (chunk_pack(file->source.text, 1, &source, error) != STATUS_OK) {
        return error_prefix(error, "%s", file->path);
    }
    message_attach(&request, buffer_bytes(&source));
    for (int i = 0; i < count; i++) {
        SCOPED(Buffer) recipe = {0};
        TRY(recipe_encode(&functions[i].recipe, &recipe, error));
        message_attach_copy(&request, buffer_bytes(&recipe));
    }
    SCOPED(Message) reply = {0};
    TRY(client_call(connection->client, "POST", "/v1/builds", &request, &reply, error));
    json_int_t id = 0;
    TRY(json_read(reply.json, "the farm's reply", error, "{s:I}", "build", &id));
    *build = id;
    return STATUS_OK;
}

typedef struct {
    const char *state;
    json_int_t jobs, jobs_left;
    json_t *obstacle;
} BuildState;

static Status ask_state(Connection *connection, int64_t build, double wait_seconds, Message *status,
                        BuildState *state, Error *error) {
    char path[96];
    snprintf(path, sizeof path, "/v1/builds/%" PRId64 "?wait=%g", build, wait_seconds);
    TRY(client_call(connection->client, "GET", path, NULL, status, error));
    return json_read(status->json, "the farm's reply", error, "{s:s, s:I, s:I, s:o}", "state",
                     &state->state, "jobs", &state->jobs, "jobs_left", &state->jobs_left,
                     "obstacle", &state->obstacle);
}

// What keeps the build waiting. It is told once it has lasted, and again only if it changes.
typedef struct {
    char text[256];
    double since;
    bool told;
} Obstacle;

static bool is_news(Obstacle *obstacle, const json_t *reported) {
    const char *text = json_is_string(reported) ? json_string_value(reported) : "";
    if (strncmp(text, obstacle->text, sizeof obstacle->text - 1) != 0) {
        *obstacle = (Obstacle){.since = stopwatch_seconds()};
        snprintf(obstacle->text, sizeof obstacle->text, "%s", text);
    }
    bool news = text[0] && !obstacle->told && stopwatch_seconds() - obstacle->since >= 0.5;
    obstacle->told |= news;
    return news;
}

static Status follow(Connection *connection, int64_t build, Message *status, BuildState *state,
                     Error *error) {
    SCOPED(Progress) progress = progress_begin();
    double wait_seconds = progress.on_terminal || connection->embedded ? 0.2 : 0.6;
    Obstacle obstacle = {0};
    for (;;) {
        TRY(ask_state(connection, build, wait_seconds, status, state, error));
        if (strcmp(state->state, "building") != 0) {
            return STATUS_OK;
        }
        TRY(connection->embedded ? embedded_check_worker(connection->embedded, error) : STATUS_OK);
        if (is_news(&obstacle, state->obstacle)) {
            Progress_release(&progress);
            fprintf(stderr, "build %" PRId64 " is waiting: %s\n", build, obstacle.text);
        }
        progress_show(&progress, "compiling", state->jobs - state->jobs_left, state->jobs, false);
    }
}

Status build_await(Connection *connection, const ModelFile *file, int64_t build, Message *status,
                   Error *error) {
    BuildState state = {0};
    TRY(follow(connection, build, status, &state, error));
    if (connection->embedded) {
        embedded_dismiss_worker(connection->embedded);
    }
    // A collection may have taken it in the moment since it was published.
    if (strcmp(state.state, "ready") == 0 || strcmp(state.state, "collected") == 0) {
        return STATUS_OK;
    }
    json_read_error(json_object_get(status->json, "failure"), error);
    return file ? model_file_locate(file, error) : error->status;
}
