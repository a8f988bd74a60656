// The life of the server, and of the builds that it serves.
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/stopwatch.h"
#include "hosting/state.h"
#include "runner/cpu/probe.h"

enum { CORES_FOR_AN_EVENT_THREAD = 8 };

// For clients to take their last responses.
static const double DRAIN_SECONDS = 30;

static Status start_listening(Hosting *hosting, Error *error) {
    const HostingOptions *options = &hosting->options;
    Listening *listening = &hosting->listening;
    TRY(listen_on_network(options->listen, options->certificate ? "https" : "http", listening,
                          error));
    if (!options->key && !listening_is_loopback(listening)) {
        close(listening->socket);
        return FAIL(error, STATUS_USAGE,
                    "other machines can reach %s, so the server needs an API key: set %s",
                    options->listen, options->key_source);
    }
    HttpEndpoint endpoint = {*listening, 1 + (probe_threads() / CORES_FOR_AN_EVENT_THREAD),
                             options->certificate, options->private_key};
    return http_server_open(hosting->http, &endpoint, error);
}

Status hosting_start(const HostingOptions *options, Hosting **started, Error *error) {
    Hosting *hosting = *started = malloc(sizeof *hosting);
    if (!hosting) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    *hosting = (Hosting){*options, .mutex = PTHREAD_MUTEX_INITIALIZER,
                         .queued = PTHREAD_COND_INITIALIZER, .left = PTHREAD_COND_INITIALIZER};
    hosting->models = NEW_ARRAY(&hosting->arena, HostedModel, options->model_count);
    while (hosting->callers.count < library_stream_count(options->device)) {
        pthread_t caller;
        errno = pthread_create(&caller, NULL, queue_serve, hosting);
        if (errno != 0) {
            return error_from_errno(error, "cannot start a thread");
        }
        PUSH(&hosting->arena, &hosting->callers, caller);
    }
    HttpService service = routes_service(hosting);
    TRY(http_server_create(&service, &hosting->http, error));
    return start_listening(hosting, error);
}

const char *hosting_url(const Hosting *hosting) {
    return hosting->listening.url;
}

typedef Served *OwnedServed;

static void OwnedServed_release(const OwnedServed *served) {
    if (*served) {
        hosted_build_close((*served)->build);
        free(*served);
    }
}

// Leaves in `served` the build that it replaces, once that has no requests.
static Status swap(Hosting *hosting, HostedModel *model, Served **served, Error *error) {
    const HostedBuild *build = (*served)->build;
    const char *name = build->interface.name;
    (*served)->usage =
        (HostedUsage){croft_model_signature(build->model)->build, build->interface.batches};
    SCOPED(Locked) locked = hosting_lock(hosting);
    for (int i = 0; i < hosting->options.model_count; i++) {
        if (&hosting->models[i] != model && strcmp(hosting->models[i].name, name) == 0) {
            return FAIL(
                error, STATUS_USAGE,
                "two models are called %s, and a server can host only one build of each name",
                name);
        }
    }
    if (strcmp(model->name, name) != 0) {
        snprintf(model->name, sizeof model->name, "%s", name);
    }
    Served *old = model->served;
    model->served = *served;
    model->counts.loads++;
    *served = old;
    while (old && old->users > 0) {
        pthread_cond_wait(&hosting->left, &hosting->mutex);
    }
    return STATUS_OK;
}

Status hosting_load(Hosting *hosting, int number, const char *source, Error *error) {
    const HostingOptions *options = &hosting->options;
    const Served *present = hosting->models[number].served; // only this thread changes it
    if (present && !croft_model_is_replaced(present->build->model)) {
        return STATUS_OK;
    }
    SCOPED(OwnedServed) served = calloc(1, sizeof *served);
    if (!served) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    TRY(hosted_build_open(options->device, source, options->function, options->forced,
                          &served->build, error));
    return swap(hosting, &hosting->models[number], &served, error);
}

void hosting_count_trouble(Hosting *hosting, int number) {
    SCOPED(Locked) locked = hosting_lock(hosting);
    hosting->models[number].counts.update_failures++;
}

HostedUsage hosting_usage(Hosting *hosting, int number) {
    SCOPED(Locked) locked = hosting_lock(hosting);
    const Served *served = hosting->models[number].served;
    return served ? served->usage : (HostedUsage){0};
}

static void drain(Hosting *hosting) {
    SCOPED(Locked) locked = hosting_lock(hosting);
    hosting->draining = true;
    struct timespec deadline = timespec_of_seconds(stopwatch_seconds() + DRAIN_SECONDS);
    while (hosting->open_requests > 0 && pthread_cond_clockwait(&hosting->left, &hosting->mutex,
                                                                CLOCK_MONOTONIC, &deadline) == 0) {
    }
}

void hosting_stop(Hosting *hosting) {
    if (!hosting) {
        return;
    }
    drain(hosting);
    http_server_destroy(hosting->http);
    pthread_mutex_lock(&hosting->mutex);
    hosting->closing = true;
    pthread_cond_broadcast(&hosting->queued);
    pthread_mutex_unlock(&hosting->mutex);
    FOR_EACH (caller, hosting->callers) {
        pthread_join(*caller, NULL);
    }
    for (int i = 0; i < hosting->options.model_count; i++) {
        OwnedServed_release(&hosting->models[i].served);
    }
    Arena_release(&hosting->arena);
    free(hosting);
}
