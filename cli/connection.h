// The farm that a command talks to: the one that --farm or CROFT_FARM names, or else an embedded
// one over CROFT_HOME, which lasts as long as the connection.
#pragma once

#include "artifacts/client.h"
#include "cli/command.h"

typedef struct Embedded Embedded;

// Start it as {0}.
typedef struct {
    FarmAddress address; // for more clients, on other threads
    Client *client;
    Embedded *embedded; // NULL if the farm is another process
} Connection;

// The URL of the farm that the user named, or NULL for the embedded one. A device files what it
// pulls under this, since the embedded farm's address is new each time.
const char *connection_url(const Invocation *invocation);
// Sends nothing yet, so it succeeds with the farm down. It refuses to take the embedded farm where
// the environment shows that another was meant.
Status connection_open(Connection *connection, const Invocation *invocation, Error *error);
// Returns `status`. What the embedded farm lacks is most often on a farm that the user forgot to
// name, so the message says which was asked.
Status connection_explain(const Connection *connection, Status status, Error *error);
void Connection_release(Connection *connection);

// Opens a connection for one request. It takes over `json`, which is NULL for a GET.
Status farm_request(const Invocation *invocation, const char *path, json_t *json, Message *reply,
                    Error *error);
// The path of a route under the REF that is the first operand. `route` is "" or such as "/tag".
Status reference_path(const Invocation *invocation, const char *route, const char **path,
                      Error *error);
