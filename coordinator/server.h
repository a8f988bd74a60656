// HTTP: listens, checks tokens and sizes, and calls the handlers. Each connection has a thread, so
// a handler may wait for the disk or for a job without holding up any other.
#pragma once

#include "coordinator/state.h"

// Sets coordinator->server, even if it fails.
Status server_start(Coordinator *coordinator, Error *error);
// Waits for the handlers.
void server_stop(Server *server);
const char *server_url(const Server *server, bool of_private_socket);
