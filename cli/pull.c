#include "cli/pull.h"

#include <inttypes.h>
#include <unistd.h>

#include "artifacts/store.h"
#include "cli/connection.h"
#include "cli/device_choice.h"
#include "coordinator/names.h"

#define CLEAR_LINE "\r\033[K"

enum { ASKING_SECONDS = 2 };

static void show_progress(int64_t done_bytes, int64_t total_bytes) {
    fprintf(stderr, CLEAR_LINE "pulling weights: %s of %s", size_text(done_bytes).text,
            size_text(total_bytes).text);
}

Status pull_from_farm(const Invocation *invocation, const BuildRequest *request, PullReport *report,
                      Error *error) {
    SCOPED(Connection) connection = {0};
    TRY(connection_open(&connection, invocation, error));
    PullSource source = {&connection.address, connection.client, connection_url(invocation),
                         isatty(STDERR_FILENO) ? show_progress : NULL};
    Status status = pull_build(request, &source, report, error);
    fputs(source.progress ? CLEAR_LINE : "", stderr);
    return status;
}

static Status ask_remote_farm(const char *url, const Reference *reference, Digest *manifest,
                              Error *error) {
    FarmAddress address = farm_address_from_environment(url);
    address.limit_seconds = ASKING_SECONDS;
    SCOPED(OpenClient) client = NULL;
    SCOPED(Buffer) bytes = {0};
    TRY(client_open(&address, &client, error));
    TRY(pull_fetch_manifest(client, reference, &bytes, error));
    *manifest = digest_of(buffer_bytes(&bytes));
    return STATUS_OK;
}

// It reads the store, so that running what is cached starts no server.
static Status ask_embedded_farm(const Reference *reference, Digest *manifest, Error *error) {
    Path home;
    TRY(path_of_home(&home, error));
    if (!store_exists(home.text)) {
        return FAIL(error, STATUS_NOT_FOUND, "%s holds no farm", home.text);
    }
    SCOPED(Store) store = {0};
    SCOPED(BorrowedDatabase) index = NULL;
    FoundBuild build = {0};
    TRY(store_open(&store, home.text, error));
    TRY(database_borrow(store.index, &index, error));
    TRY(database_outcome(index, reference_resolve(index, reference, &build, error), error));
    *manifest = build.manifest;
    return STATUS_OK;
}

Status pull_if_behind(const Invocation *invocation, const BuildRequest *request, PulledBuild *build,
                      Error *error) {
    const char *url = connection_url(invocation);
    const Reference *reference = &request->reference;
    Digest farm = pull_farm_name(url);
    bool same_farm = digest_equal(&farm, &build->farm);
    if (same_farm && reference->build) {
        return STATUS_OK;
    }
    Digest newest = {0};
    Status status = url ? ask_remote_farm(url, reference, &newest, error)
                        : ask_embedded_farm(reference, &newest, error);
    if (status == STATUS_OK &&
        !(digest_equal(&newest, &build->digest) && pulled_is_best(request, build))) {
        status = pull_from_farm(invocation, request, &(PullReport){0}, error);
        if (status == STATUS_OK) {
            PulledBuild_release(build);
            return pulled_open(request, build, error);
        }
    }
    // With no farm named, a build from elsewhere is expected to be unknown here.
    if (status != STATUS_OK && (url || same_farm || status != STATUS_NOT_FOUND)) {
        fprintf(stderr, "croft: warning: running %s@%" PRId64 " as it was pulled: %s\n",
                reference->name, build->manifest.build, error->message);
    }
    return STATUS_OK;
}

Status command_pull(const Invocation *invocation, Error *error) {
    SCOPED(DeviceChoice) choice = {0};
    TRY(reference_parse(invocation->operands.items[0], &choice.request.reference, error));
    TRY(device_choice_open(&choice, invocation, error));
    PullReport report;
    TRY(pull_from_farm(invocation, &choice.request, &report, error));
    if (invocation->json) {
        return print_json(json_pack("{s:I, s:s, s:I}", "build", (json_int_t)report.build, "target",
                                    report.target.text, "downloaded_bytes",
                                    (json_int_t)report.downloaded_bytes),
                          error);
    }
    printf("%s@%" PRId64 " is ready for %s; downloaded %s\n", choice.request.reference.name,
           report.build, report.target.text, size_text(report.downloaded_bytes).text);
    return STATUS_OK;
}
