// Listening sockets, and the URLs that reach them.
#pragma once

#include <sys/socket.h>

#include "base/error.h"

typedef struct {
    int socket;
    char url[320];
} Listening;

// `address` is "HOST:PORT" or "[HOST]:PORT". Port 0 picks one.
Status listen_on_network(const char *address, const char *scheme, Listening *listening,
                         Error *error);
// Whether only this machine can reach it.
bool listening_is_loopback(const Listening *listening);

// Any other address, which `listening->url` already names.
Status listen_on_address(const struct sockaddr *address, socklen_t length, Listening *listening,
                         Error *error);
