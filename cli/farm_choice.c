#include "cli/farm_choice.h"

#include <stdlib.h>

#include "artifacts/reference.h"
#include "base/environment.h"
#include "submit/ci_labels.h"

const char *farm_url(const Invocation *invocation) {
    const char *url = flag_text(invocation, FLAG_FARM, getenv("CROFT_FARM"));
    return url && url[0] && !flag_given(invocation, FLAG_LOCAL) ? url : NULL;
}

// A CI service gives a variable that nobody defined as an empty one, or leaves it out. A device may
// keep its token and name the farm to `pull` alone.
static Status check_embedded_is_meant(const Invocation *invocation, Error *error) {
    bool is_empty = flag_text(invocation, FLAG_FARM, getenv("CROFT_FARM")) != NULL;
    bool has_token = environment_text("CROFT_TOKEN", NULL) != NULL;
    if (flag_given(invocation, FLAG_LOCAL)) {
        return STATUS_OK;
    }
    bool is_for_devices = command_takes(invocation->command, FLAG_DEVICE) &&
                          !command_takes(invocation->command, FLAG_TAG);
    if (has_token && (is_empty || !is_for_devices)) {
        return FAIL(error, STATUS_USAGE,
                    "CROFT_TOKEN is set, but CROFT_FARM is %s: set it to the farm's URL, or unset "
                    "both to use the embedded farm",
                    is_empty ? "empty" : "not set");
    }
    return is_empty && ci_service_is_present()
               ? FAIL(error, STATUS_USAGE,
                      "CROFT_FARM is empty in a CI job: set it to the farm's URL, or unset it to "
                      "use the embedded farm")
               : STATUS_OK;
}

Status farm_connect(Connection *connection, const Invocation *invocation, Error *error) {
    const char *url = farm_url(invocation);
    TRY(url ? STATUS_OK : check_embedded_is_meant(invocation, error));
    return connection_open(connection, url, error);
}

Status farm_request(const Invocation *invocation, const char *path, json_t *json, Message *reply,
                    Error *error) {
    SCOPED(Message) request = {.json = json};
    SCOPED(Connection) connection = {0};
    TRY(farm_connect(&connection, invocation, error));
    Status status = client_call(connection.client, json ? "POST" : "GET", path,
                                json ? &request : NULL, reply, error);
    return connection_explain(&connection, status, error);
}

Status reference_path(const Invocation *invocation, const char *route, const char **path,
                      Error *error) {
    Reference checked;
    TRY(as_usage(reference_parse(invocation->operands.items[0], &checked, error), error));
    *path =
        arena_format(invocation->arena, "/v1/models/%s%s", invocation->operands.items[0], route);
    return STATUS_OK;
}
