// libcurl, set up as the clients of the farm and of S3 both want it.
#pragma once

#include <curl/curl.h>

#include "base/error.h"

// Call it before anything else here or in libcurl: see base/late.h.
Status http_load_library(Error *error);
// A handle for any thread, which gives up on a peer that has fallen silent. `authorities` is a PEM
// file to trust in place of the system's, or NULL. Returns NULL if libcurl cannot start.
CURL *http_handle_create(int silence_seconds, const char *authorities);
// The status of the last reply; 0 if there was none.
long http_code(CURL *handle);

// Start it as NULL.
typedef struct curl_slist *HttpHeaders;

Status http_add_header(HttpHeaders *headers, const char *start, const char *value, Error *error);
void HttpHeaders_release(HttpHeaders *headers);
