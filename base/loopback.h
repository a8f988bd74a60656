// Addresses that never leave this machine, and so need no TLS, key or proxy.
#pragma once

#include <stdbool.h>

// Whether "HOST", "HOST:PORT" or "[HOST]:PORT" can only mean this machine. It looks nothing up.
bool authority_is_loopback(const char *authority);
