#include "cli/pulling.h"

#include <inttypes.h>
#include <unistd.h>

#include "terminal/streams.h"

static void show_progress(int64_t done_bytes, int64_t total_bytes) {
    terminal_clear_line();
    fprintf(stderr, "weights: %s of %s", size_text(done_bytes).text, size_text(total_bytes).text);
}

ShownSource pull_source_of(const Connection *connection) {
    return (PullSource){&connection->address, connection->client, connection->url,
                        isatty(STDERR_FILENO) ? show_progress : NULL};
}

void ShownSource_release(const ShownSource *source) {
    if (source->progress) {
        terminal_clear_line();
    }
}

Status pull_from_farm(const Invocation *invocation, const BuildRequest *request, PullReport *report,
                      Error *error) {
    SCOPED(Connection) connection = {0};
    TRY(farm_connect(&connection, invocation, error));
    SCOPED(ShownSource) source = pull_source_of(&connection);
    return connection_explain(&connection, pull_build(request, &source, report, error), error);
}

Status pull_ask_farm(const Invocation *invocation, const BuildRequest *request, Digest *manifest,
                     Error *error) {
    const char *url = farm_url(invocation);
    if (!url) {
        return embedded_find_manifest(&request->reference, manifest, error);
    }
    FarmAddress address = farm_address_from_environment(url);
    return build_ask_farm(&address, request, manifest, error);
}

static Status ask_farm(void *invocation, const BuildRequest *request, Digest *manifest,
                       Error *error) {
    return pull_ask_farm(invocation, request, manifest, error);
}

static Status pull(void *invocation, const BuildRequest *request, Error *error) {
    return pull_from_farm(invocation, request, &(PullReport){0}, error);
}

static void warn_of_old_build(void *invocation, const PulledBuild *build, const Error *error) {
    (void)invocation;
    fprintf(stderr, "croft: warning: running %s@%" PRId64 ", which may be out of date: %s\n",
            build->manifest.name, build->manifest.build, error->message);
}

FarmAccess pull_farm_access(const Invocation *invocation) {
    return (FarmAccess){farm_url(invocation), ask_farm, pull, warn_of_old_build,
                        (void *)invocation};
}
