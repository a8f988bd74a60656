#include "http/listener.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/loopback.h"

// The kernel would queue megabytes for each slow peer, which would then seem to have stalled.
static const int UNSENT_BYTES = 128 << 10;

static Status open_socket(const struct sockaddr *address, socklen_t length, const char *shown,
                          int *opened, Error *error) {
    *opened = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    // A restarted coordinator takes its port back while old connections are still closing.
    if (*opened >= 0 &&
        setsockopt(*opened, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(*opened, address, length) == 0 && listen(*opened, SOMAXCONN) == 0) {
        return STATUS_OK;
    }
    Status status = error_from_errno(error, "cannot listen on %s", shown);
    if (*opened >= 0) {
        close(*opened);
    }
    *opened = -1;
    return status;
}

Status listen_on_network(const char *address, const char *scheme, Listening *listening,
                         Error *error) {
    const char *colon = strrchr(address, ':');
    char *end = NULL;
    long wanted = colon ? strtol(colon + 1, &end, 10) : -1;
    if (wanted < 0 || wanted > UINT16_MAX || *end || end == colon + 1 || colon == address) {
        return FAIL(error, STATUS_USAGE,
                    "\"%s\" is not an address and a port, such as 127.0.0.1:7420", address);
    }
    int length = (int)(colon - address);
    int brackets = address[0] == '[' && colon[-1] == ']';
    char host[256];
    snprintf(host, sizeof host, "%.*s", length - (2 * brackets), address + brackets);
    struct addrinfo *found = NULL;
    int code = getaddrinfo(host, colon + 1, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (code != 0) {
        return FAIL(error, STATUS_FAILED, "cannot listen on %s: %s", address, gai_strerror(code));
    }
    Status status =
        open_socket(found->ai_addr, found->ai_addrlen, address, &listening->socket, error);
    char port[8] = "";
    if (listening->socket >= 0 &&
        getsockname(listening->socket, found->ai_addr, &found->ai_addrlen) == 0) {
        getnameinfo(found->ai_addr, found->ai_addrlen, NULL, 0, port, sizeof port, NI_NUMERICSERV);
    }
    freeaddrinfo(found);
    // Connections inherit it.
    setsockopt(listening->socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &UNSENT_BYTES, sizeof(int));
    snprintf(listening->url, sizeof listening->url, "%s://%.*s:%s", scheme, length, address, port);
    return status;
}

bool listening_is_loopback(const Listening *listening) {
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof address;
    char host[INET6_ADDRSTRLEN];
    if (getsockname(listening->socket, (struct sockaddr *)&address, &length) != 0 ||
        getnameinfo((struct sockaddr *)&address, length, host, sizeof host, NULL, 0,
                    NI_NUMERICHOST) != 0) {
        return false;
    }
    char authority[sizeof host + 2];
    snprintf(authority, sizeof authority, address.ss_family == AF_INET6 ? "[%s]" : "%s", host);
    return authority_is_loopback(authority);
}

Status listen_on_address(const struct sockaddr *address, socklen_t length, Listening *listening,
                         Error *error) {
    return open_socket(address, length, listening->url, &listening->socket, error);
}
