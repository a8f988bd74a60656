// HTTP requests to a service that is not a farm: a registry, or S3 by a signed URL. They never
// carry the farm's token. One thread at a time uses a Web, which keeps its connections open.
#pragma once

#include "artifacts/url.h"
#include "base/buffer.h"
#include "base/interruption.h"

typedef struct Web Web;
typedef Web *OpenWeb;

// It trusts the system's authorities, and also those of CROFT_CA_FILE.
Status web_open(Interruption interruption, Web **web, Error *error);
void OpenWeb_release(OpenWeb *web);

typedef struct {
    const char *method; // a GET or a HEAD follows redirects, with no credentials to another host
    const char *url;
    const char *authorization, *accept, *content_type; // each may be NULL
    Bytes sent;
    int64_t offset, bytes; // the part to get; all of it if `bytes` is 0
    int64_t limit_bytes;   // of a reply, unless `bytes` is given
    bool is_constant;      // a GET that is cut goes on where it was
    // How long it is tried again with no progress, while the service is away or overloaded.
    double patience_seconds;
    int silence_seconds; // that end a try
} WebRequest;

// Replaces the contents of `body` with the reply's, and sets `code`, which is 200 also for a part.
// STATUS_UNREACHABLE if no reply came but those that say "try later".
Status web_request(Web *web, const WebRequest *request, Buffer *body, long *code, Error *error);
// Number N of that name in the last reply; NULL past the last.
const char *web_header(const Web *web, const char *name, int number);
bool web_was_redirected(const Web *web);
