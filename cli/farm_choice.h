// The farm that a command talks to: the one that --farm or CROFT_FARM names, or else the embedded
// one.
#pragma once

#include "cli/command.h"
#include "embedded/connection.h"

// The URL of the farm that the user named, or NULL for the embedded one.
const char *farm_url(const Invocation *invocation);
// It refuses to take the embedded farm where the environment shows that another was meant.
Status farm_connect(Connection *connection, const Invocation *invocation, Error *error);
// Opens a connection for one request. It takes over `json`, which is NULL for a GET.
Status farm_request(const Invocation *invocation, const char *path, json_t *json, Message *reply,
                    Error *error);
// The path of a route under the REF that is the first operand. `route` is "" or such as "/tag".
Status reference_path(const Invocation *invocation, const char *route, const char **path,
                      Error *error);
