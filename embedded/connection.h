// A connection to a farm: the one at a URL, or else an embedded one over CROFT_HOME, which lasts as
// long as the connection.
#pragma once

#include "embedded/farm.h"

// Start it as {0}.
typedef struct {
    const char *url;     // NULL for the embedded farm, whose address is new each time
    FarmAddress address; // for more clients, on other threads
    Client *client;
    Embedded *embedded; // NULL if the farm is another process
} Connection;

// `url` is NULL for the embedded farm. It sends nothing yet, so it succeeds with the farm down.
Status connection_open(Connection *connection, const char *url, Error *error);
// Returns `status`. What the embedded farm lacks is most often on a farm that the user forgot to
// name, so the message says which was asked.
Status connection_explain(const Connection *connection, Status status, Error *error);
void Connection_release(Connection *connection);
