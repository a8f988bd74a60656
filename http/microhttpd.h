// The functions of libmicrohttpd, which is loaded when a process first serves.
#pragma once

#include <microhttpd.h>

#include "base/error.h"

#define MICROHTTPD_FUNCTIONS(X)            \
    X(add_response_header)                 \
    X(create_response_from_buffer)         \
    X(create_response_from_callback)       \
    X(create_response_from_fd_at_offset64) \
    X(destroy_response)                    \
    X(get_connection_info)                 \
    X(lookup_connection_value)             \
    X(queue_response)                      \
    X(resume_connection)                   \
    X(start_daemon)                        \
    X(stop_daemon)                         \
    X(suspend_connection)

typedef struct {
#define X(name) __typeof__(MHD_##name) *name;
    MICROHTTPD_FUNCTIONS(X)
#undef X
} Microhttpd;

// `microhttpd.start_daemon` is MHD_start_daemon, once microhttpd_load has succeeded.
extern Microhttpd microhttpd;

Status microhttpd_load(Error *error);
