#include "embedded/connection.h"

#include <signal.h>

Status connection_open(Connection *connection, const char *url, Error *error) {
    connection->url = url;
    if (url) {
        // OpenSSL writes to its socket with no guard against a peer that has hung up.
        signal(SIGPIPE, SIG_IGN);
        connection->address = farm_address_from_environment(url);
    } else {
        TRY(embedded_open(&connection->embedded, error));
        TRY(embedded_serve(connection->embedded, &connection->address, error));
    }
    return client_open(&connection->address, &connection->client, error);
}

Status connection_explain(const Connection *connection, Status status, Error *error) {
    return status == STATUS_NOT_FOUND && connection->embedded
               ? error_prefix(error, "CROFT_FARM is not set, so croft looked only on this machine")
               : status;
}

void Connection_release(Connection *connection) {
    OpenClient_release(&connection->client);
    embedded_close(connection->embedded);
    connection->embedded = NULL;
}
