// The coordinator as a service of http/: it finds each request's route, checks its token and its
// size, and calls the handler, which may wait for the disk.
#pragma once

#include "coordinator/state.h"
#include "http/server.h"

struct Server {
    HttpServer *http;
    Listening public_endpoint, private_endpoint;
    ParkingQueue polls[EVENT_NONE];
    pthread_t relay; // from the events to the polls
    bool relaying;
};

// Sets coordinator->server, even if it fails.
Status server_start(Coordinator *coordinator, Error *error);
// Waits for the handlers. The coordinator is stopping by now, and has signalled every event.
void server_stop(Server *server);
const char *server_url(const Server *server, bool of_private_socket);
