#include "cli/pull.h"

#include <inttypes.h>
#include <unistd.h>

#include "cli/connection.h"
#include "cli/device_choice.h"

#define CLEAR_LINE "\r\033[K"

static void show_progress(int64_t done_bytes, int64_t total_bytes) {
    fprintf(stderr, CLEAR_LINE "pulling weights: %s of %s", size_text(done_bytes).text,
            size_text(total_bytes).text);
}

Status pull_from_farm(const Invocation *invocation, const BuildRequest *request, bool has_build,
                      PullReport *report, Error *error) {
    SCOPED(Connection) connection = {0};
    TRY(connection_open(&connection, invocation, error));
    if (has_build) {
        connection.address.patience_seconds = 0;
        OpenClient_release(&connection.client);
        TRY(client_open(&connection.address, &connection.client, error));
    }
    PullSource source = {&connection.address, connection.client, connection_url(invocation),
                         isatty(STDERR_FILENO) ? show_progress : NULL};
    Status status = report ? pull_build(request, &source, report, error)
                           : pull_if_behind(request, &source, error);
    fputs(source.progress ? CLEAR_LINE : "", stderr);
    return status;
}

Status command_pull(const Invocation *invocation, Error *error) {
    SCOPED(DeviceChoice) choice = {0};
    TRY(reference_parse(invocation->operands.items[0], &choice.request.reference, error));
    TRY(device_choice_open(&choice, invocation, error));
    PullReport report;
    TRY(pull_from_farm(invocation, &choice.request, false, &report, error));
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
