#include "cli/following.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "artifacts/answer.h"
#include "cli/pulling.h"
#include "runner/cache/registry_source.h"

static const double DEFAULT_INTERVAL_SECONDS = 2;

// A process may have only one embedded farm open at a time, so references take turns at it.
typedef struct {
    const Invocation *invocation;
    pthread_mutex_t turn;
} EmbeddedSource;

static Status ask_embedded(void *context, const BuildRequest *request, Digest *manifest,
                           Error *error) {
    EmbeddedSource *source = context;
    pthread_mutex_lock(&source->turn);
    Status status = pull_ask_farm(source->invocation, request, manifest, error);
    pthread_mutex_unlock(&source->turn);
    return status;
}

static Status pull_embedded(void *context, const BuildRequest *request, PullReport *report,
                            Error *error) {
    EmbeddedSource *source = context;
    pthread_mutex_lock(&source->turn);
    Status status = pull_from_farm(source->invocation, request, report, error);
    pthread_mutex_unlock(&source->turn);
    return status;
}

// Once a registry has served a build, no fault of its ends the watch: someone may mend the tag, or
// renew the credentials.
static Status ask_registry(void *context, const BuildRequest *request, Digest *manifest,
                           Error *error) {
    RegistrySource *source = context;
    bool has_served = source->reference.name[0] != 0;
    Status status = registry_source_ask(source, request->interruption, manifest, error);
    if (status == STATUS_OK &&
        registry_source_accept(source, &request->cache, error) != STATUS_OK) {
        return error->status = STATUS_FAILED;
    }
    bool may_mend = has_served && (status == STATUS_INVALID || status == STATUS_UNAUTHORIZED);
    return may_mend ? error->status = STATUS_FAILED : status;
}

static Status pull_registry(void *context, const BuildRequest *request, PullReport *report,
                            Error *error) {
    return registry_source_pull(context, request, report, error);
}

typedef LIST(RegistrySource *) RegistrySources;

static void RegistrySources_release(RegistrySources *sources) {
    FOR_EACH (source, *sources) {
        RegistrySource_release(*source);
    }
}

static Status follow_registry(Arena *arena, const char *address, RegistrySources *sources,
                              FollowOptions *options, Error *error) {
    RegistrySource *source = NEW(arena, RegistrySource);
    PUSH(arena, sources, source);
    TRY(as_usage(registry_source_open(source, address, error), error));
    TRY(registry_source_recall(source, &options->request->cache, error));
    PUSH(arena, &options->references,
         (Followed){source->reference, ask_registry, pull_registry, source, &source->reference});
    return STATUS_OK;
}

static Status read_interval(const Invocation *invocation, double *seconds, Error *error) {
    const char *text = flag_text(invocation, FLAG_INTERVAL, NULL);
    char *end = "";
    *seconds = text ? strtod(text, &end) : DEFAULT_INTERVAL_SECONDS;
    if (*end || !(*seconds >= 0.01 && *seconds <= 86400)) {
        return FAIL(error, STATUS_USAGE, "--interval takes seconds, from 0.01 to 86400, not \"%s\"",
                    text);
    }
    return STATUS_OK;
}

static Status read_operands(const Invocation *invocation, TextList operands,
                            EmbeddedSource *embedded, RegistrySources *registries,
                            FollowOptions *options, Error *error) {
    if (operands.count > FOLLOW_LIMIT) {
        return FAIL(error, STATUS_USAGE, "one process can follow at most %d models or tags",
                    FOLLOW_LIMIT);
    }
    FOR_EACH (operand, operands) {
        for (const char *const *earlier = operands.items; earlier < operand; earlier++) {
            if (strcmp(*earlier, *operand) == 0) {
                return FAIL(error, STATUS_USAGE, "%s is given twice", *operand);
            }
        }
        if (reference_is_in_registry(*operand)) {
            TRY(follow_registry(invocation->arena, *operand, registries, options, error));
            continue;
        }
        Followed followed = {0};
        if (!options->url) {
            followed = (Followed){.ask = ask_embedded, .pull = pull_embedded, .context = embedded};
        }
        TRY(as_usage(reference_parse(*operand, &followed.reference, error), error));
        PUSH(invocation->arena, &options->references, followed);
    }
    return STATUS_OK;
}

Status following_run(const Invocation *invocation, DeviceChoice *choice, TextList operands,
                     const FollowHooks *hooks, Error *error) {
    FollowOptions options = {.url = farm_url(invocation),
                             .request = &choice->request,
                             .device_name = choice->name,
                             .device_options = choice->options,
                             .device_flags = device_choice_flags(invocation),
                             .hooks = *hooks};
    EmbeddedSource embedded = {invocation, PTHREAD_MUTEX_INITIALIZER};
    SCOPED(RegistrySources) registries = {0};
    TRY(read_interval(invocation, &options.interval_seconds, error));
    TRY(read_operands(invocation, operands, &embedded, &registries, &options, error));
    // OpenSSL writes to its socket with no guard against a peer that has hung up.
    signal(SIGPIPE, SIG_IGN);
    return follow(&options, error);
}
