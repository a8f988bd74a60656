#include "base/loopback.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

bool authority_is_loopback(const char *authority) {
    bool bracketed = authority[0] == '[';
    char host[INET6_ADDRSTRLEN + 1];
    snprintf(host, sizeof host, "%.*s", (int)strcspn(authority + bracketed, bracketed ? "]" : ":"),
             authority + bracketed);
    struct in_addr short_address;
    struct in6_addr long_address;
    if (bracketed) {
        return inet_pton(AF_INET6, host, &long_address) == 1 && IN6_IS_ADDR_LOOPBACK(&long_address);
    }
    return strcasecmp(host, "localhost") == 0 ||
           (inet_pton(AF_INET, host, &short_address) == 1 &&
            ntohl(short_address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
}
