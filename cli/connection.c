#include "cli/connection.h"

#include <signal.h>
#include <stdlib.h>

#include "artifacts/reference.h"
#include "base/environment.h"
#include "embedded/farm.h"
#include "submit/ci_labels.h"

const char *connection_url(const Invocation *invocation) {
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
    if (has_token && (is_empty || !command_takes(invocation->command, FLAG_DEVICE))) {
        return FAIL(error, STATUS_USAGE,
                    "CROFT_TOKEN is set, and CROFT_FARM is %s: name the farm, or unset both to use "
                    "the embedded one",
                    is_empty ? "empty" : "not");
    }
    return is_empty && ci_service_is_present()
               ? FAIL(error, STATUS_USAGE,
                      "CROFT_FARM is empty in a CI job: name the farm, or unset it to use the "
                      "embedded one")
               : STATUS_OK;
}

Status connection_open(Connection *connection, const Invocation *invocation, Error *error) {
    const char *url = connection_url(invocation);
    if (url) {
        // OpenSSL writes to its socket with no guard against a peer that has hung up.
        signal(SIGPIPE, SIG_IGN);
        connection->address = farm_address_from_environment(url);
    } else {
        TRY(check_embedded_is_meant(invocation, error));
        TRY(embedded_open(&connection->embedded, error));
        TRY(embedded_serve(connection->embedded, &connection->address, error));
    }
    return client_open(&connection->address, &connection->client, error);
}

Status connection_explain(const Connection *connection, Status status, Error *error) {
    return status == STATUS_NOT_FOUND && connection->embedded
               ? error_prefix(error, "CROFT_FARM is not set, so the embedded farm was asked")
               : status;
}

void Connection_release(Connection *connection) {
    OpenClient_release(&connection->client);
    embedded_close(connection->embedded);
    connection->embedded = NULL;
}

Status farm_request(const Invocation *invocation, const char *path, json_t *json, Message *reply,
                    Error *error) {
    SCOPED(Message) request = {.json = json};
    SCOPED(Connection) connection = {0};
    TRY(connection_open(&connection, invocation, error));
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
