// Listening sockets, and the URLs that reach them.
#pragma once

#include "base/error.h"

typedef struct {
    int socket;
    char url[320];
} Listening;

// `address` is "HOST:PORT" or "[HOST]:PORT". Port 0 picks one.
Status listen_on_network(const char *address, const char *scheme, Listening *listening,
                         Error *error);
// An abstract Unix socket with a new name. It leaves no file behind, however the process ends.
Status listen_privately(Listening *listening, Error *error);
