// libcurl, set up as the clients of the farm, of S3 and of registries all want it.
#pragma once

#include <curl/curl.h>

#include "base/interruption.h"

#define LIBCURL_FUNCTIONS(X) \
    X(easy_cleanup)          \
    X(easy_getinfo)          \
    X(easy_header)           \
    X(easy_init)             \
    X(easy_setopt)           \
    X(easy_strerror)         \
    X(free)                  \
    X(global_init)           \
    X(multi_add_handle)      \
    X(multi_cleanup)         \
    X(multi_info_read)       \
    X(multi_init)            \
    X(multi_perform)         \
    X(multi_poll)            \
    X(multi_remove_handle)   \
    X(multi_setopt)          \
    X(slist_append)          \
    X(slist_free_all)        \
    X(url)                   \
    X(url_cleanup)           \
    X(url_get)               \
    X(url_set)

typedef struct {
#define X(name) __typeof__(curl_##name) *name;
    LIBCURL_FUNCTIONS(X)
#undef X
} Libcurl;

// `libcurl.easy_init` is curl_easy_init, once the library is loaded.
extern Libcurl libcurl;

// Call it before anything else here.
Status http_load_library(Error *error);
// A handle for any thread, which gives up on a peer that has fallen silent. `authorities` is a PEM
// file to trust in place of the system's, or NULL. Returns NULL if libcurl cannot start.
CURL *http_handle_create(int silence_seconds, const char *authorities);
// The status of the last reply; 0 if there was none.
long http_code(CURL *handle);

// Header number `number` of that name in the last reply; NULL past the last.
const char *http_reply_header(CURL *handle, const char *name, int number);
// Whether a request that got this status may succeed if it is sent again.
bool http_is_transient(long code);
// Fails if `result` says that the certificate of `peer` was refused. `cause` is libcurl's account.
Status http_check_certificate(CURLcode result, const char *peer, const char *cause, Error *error);

// Waits for half of `seconds` to all of it, at random, so that a fleet does not come back to a
// restarted service all at once.
Status http_pause(const Interruption *interruption, double seconds, Error *error);

// Start it as NULL.
typedef struct curl_slist *HttpHeaders;

Status http_add_header(HttpHeaders *headers, const char *start, const char *value, Error *error);
void HttpHeaders_release(HttpHeaders *headers);
