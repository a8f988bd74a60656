#include "artifacts/url.h"

#include <errno.h>
#include <string.h>

#include "artifacts/http.h"
#include "base/integer.h"
#include "base/loopback.h"

typedef CURLU *UrlParts;
typedef char *CurlText;

static void UrlParts_release(UrlParts *parts) {
    libcurl.url_cleanup(*parts);
}

static void CurlText_release(CurlText *text) {
    libcurl.free(*text);
}

// "" if it has none, or if libcurl has no memory.
static const char *url_part(Arena *arena, CURLU *parts, CURLUPart which) {
    SCOPED(CurlText) text = NULL;
    libcurl.url_get(parts, which, &text, which == CURLUPART_PORT ? CURLU_DEFAULT_PORT : 0);
    return arena_format(arena, "%s", text ? text : "");
}

Status url_parse(Arena *arena, const char *base, const char *text, Url *url, Error *error) {
    TRY(http_load_library(error));
    errno = 0;
    SCOPED(UrlParts) parts = libcurl.url();
    bool valid = parts && (!base || libcurl.url_set(parts, CURLUPART_URL, base, 0) == CURLUE_OK) &&
                 libcurl.url_set(parts, CURLUPART_URL, text, 0) == CURLUE_OK;
    const char *scheme = url_part(arena, parts, CURLUPART_SCHEME);
    const char *host = url_part(arena, parts, CURLUPART_HOST);
    const char *port = url_part(arena, parts, CURLUPART_PORT);
    *url = (Url){url_part(arena, parts, CURLUPART_URL),
                 arena_format(arena, "%s://%s:%s", scheme, host, port),
                 strcmp(scheme, "https") == 0, authority_is_loopback(host)};
    if (valid && host[0] && port[0] && url->url[0] &&
        (url->is_secure || strcmp(scheme, "http") == 0)) {
        return STATUS_OK;
    }
    // A query may hold a secret.
    error_set(error, STATUS_INVALID, "\"%.*s\" is not an http:// or https:// URL",
              (int)smaller((int64_t)strcspn(text, "?"), 200), text);
    return error_unless_no_memory(error);
}
