#include "cli/pulling.h"

#include <unistd.h>

#include "runner/opening.h"
#include "terminal/streams.h"

static void show_progress(int64_t done_bytes, int64_t total_bytes) {
    terminal_clear_line();
    fprintf(stderr, "pulling weights: %s of %s", size_text(done_bytes).text,
            size_text(total_bytes).text);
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
