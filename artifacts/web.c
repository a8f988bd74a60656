#include "artifacts/web.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "artifacts/http.h"
#include "base/environment.h"
#include "base/integer.h"
#include "base/stopwatch.h"

enum { REDIRECT_LIMIT = 5, REFUSAL_LIMIT_BYTES = 64 << 10 };

static const double FIRST_PAUSE_SECONDS = 0.05;
static const double LONGEST_PAUSE_SECONDS = 2;

struct Web {
    CURL *curl;
    CURLM *session;
    Interruption interruption;
    char fault[CURL_ERROR_SIZE];
};

// One try of a request.
typedef struct {
    Web *web;
    const WebRequest *request;
    Buffer *body;          // holds what earlier tries got
    int64_t start;         // of what this one asks for
    int64_t arrived_bytes; // of this one's reply
    bool is_too_large;
    Buffer refusal; // the body of any reply but a success
    HttpHeaders headers;
} Attempt;

static void Attempt_release(Attempt *attempt) {
    libcurl.multi_remove_handle(attempt->web->session, attempt->web->curl);
    Buffer_release(&attempt->refusal);
    HttpHeaders_release(&attempt->headers);
}

static bool is_success(long code) {
    return code >= 200 && code < 300;
}

static bool has_whole_part(const Attempt *attempt) {
    return attempt->request->bytes && (int64_t)attempt->body->size == attempt->request->bytes;
}

// A service may ignore a range, and send everything.
static size_t receive(const char *data, size_t size, size_t count, void *context) {
    Attempt *attempt = context;
    const WebRequest *request = attempt->request;
    int64_t bytes = (int64_t)(size * count);
    long code = http_code(attempt->web->curl);
    if (!is_success(code)) {
        buffer_append(&attempt->refusal, data, (size_t)bytes);
        return attempt->refusal.size > REFUSAL_LIMIT_BYTES ? 0 : (size_t)bytes;
    }
    int64_t skipped =
        code == 206 ? 0 : smaller(larger(attempt->start - attempt->arrived_bytes, 0), bytes);
    attempt->arrived_bytes += bytes;
    int64_t room =
        (request->bytes ? request->bytes : request->limit_bytes) - (int64_t)attempt->body->size;
    buffer_append(attempt->body, data + skipped, (size_t)smaller(bytes - skipped, room));
    attempt->is_too_large = bytes - skipped > room;
    return attempt->body->failed || attempt->is_too_large ? 0 : (size_t)bytes;
}

Status web_open(Interruption interruption, Web **web, Error *error) {
    TRY(http_load_library(error));
    *web = calloc(1, sizeof **web);
    if (!*web) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    CURL *curl = http_handle_create(0, NULL);
    **web = (Web){curl, curl ? libcurl.multi_init() : NULL, interruption};
    if (!(*web)->session) {
        return FAIL(error, STATUS_EXHAUSTED, "cannot start libcurl");
    }
    // The system's folder of authorities stays in use.
    const char *authorities = environment_text("CROFT_CA_FILE", NULL);
    if (authorities) {
        libcurl.easy_setopt(curl, CURLOPT_CAINFO, authorities);
    }
    libcurl.easy_setopt(curl, CURLOPT_ERRORBUFFER, (*web)->fault);
    libcurl.easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    libcurl.easy_setopt(curl, CURLOPT_MAXREDIRS, (long)REDIRECT_LIMIT);
    return STATUS_OK;
}

void OpenWeb_release(OpenWeb *web) {
    if (*web) {
        libcurl.easy_cleanup((*web)->curl);
        libcurl.multi_cleanup((*web)->session);
    }
    free(*web);
    *web = NULL;
}

static Status add_headers(Attempt *attempt, Error *error) {
    const WebRequest *request = attempt->request;
    char range[64];
    int length = snprintf(range, sizeof range, "%" PRId64 "-", attempt->start);
    if (request->bytes) {
        snprintf(range + length, sizeof range - (size_t)length, "%" PRId64,
                 request->offset + request->bytes - 1);
    }
    const char *const lines[][2] = {
        {"Authorization: ", request->authorization},
        {"Accept: ", request->accept},
        {"Content-Type: ", request->content_type},
        {"Range: bytes=", attempt->start || request->bytes ? range : NULL},
        {"Expect:", ""}, // it would cost each upload a round trip
    };
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        TRY(lines[i][1] ? http_add_header(&attempt->headers, lines[i][0], lines[i][1], error)
                        : STATUS_OK);
    }
    return STATUS_OK;
}

static void aim(Attempt *attempt, const Url *place) {
    const WebRequest *request = attempt->request;
    CURL *curl = attempt->web->curl;
    bool is_head = strcmp(request->method, "HEAD") == 0;
    bool reads = is_head || strcmp(request->method, "GET") == 0;
    libcurl.easy_setopt(curl, CURLOPT_HTTPGET, 1L);
    libcurl.easy_setopt(curl, CURLOPT_NOBODY, (long)is_head);
    if (!reads) {
        libcurl.easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->sent.size);
        libcurl.easy_setopt(curl, CURLOPT_POSTFIELDS,
                            request->sent.data ? (const char *)request->sent.data : "");
    }
    libcurl.easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    libcurl.easy_setopt(curl, CURLOPT_URL, request->url);
    libcurl.easy_setopt(curl, CURLOPT_FOLLOWLOCATION, (long)reads);
    libcurl.easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR,
                        place->is_secure ? "https" : "http,https");
    // A proxy is another host, and its loopback is not ours.
    libcurl.easy_setopt(curl, CURLOPT_PROXY, place->is_loopback ? "" : NULL);
    libcurl.easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)request->silence_seconds);
    libcurl.easy_setopt(curl, CURLOPT_HTTPHEADER, attempt->headers);
    libcurl.easy_setopt(curl, CURLOPT_WRITEDATA, attempt);
}

static Status explain(const Attempt *attempt, const Url *place, CURLcode result, Error *error) {
    const char *cause =
        attempt->web->fault[0] ? attempt->web->fault : libcurl.easy_strerror(result);
    long code = http_code(attempt->web->curl);
    if (result == CURLE_OUT_OF_MEMORY || attempt->body->failed) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    if (has_whole_part(attempt)) {
        return STATUS_OK;
    }
    if (attempt->is_too_large) {
        return FAIL(error, STATUS_TOO_LARGE, "the reply of %s is too large", place->origin);
    }
    TRY(http_check_certificate(result, place->origin, cause, error));
    if (result != CURLE_OK && result != CURLE_WRITE_ERROR) {
        return FAIL(error, STATUS_UNREACHABLE, "%s is unreachable: %s", place->origin, cause);
    }
    if (http_is_transient(code) || code < 200) {
        return FAIL(error, STATUS_UNREACHABLE, "%s is unavailable: it answered HTTP %ld",
                    place->origin, code);
    }
    return is_success(code) && attempt->request->bytes
               ? FAIL(error, STATUS_DAMAGED, "the reply of %s is too short", place->origin)
               : STATUS_OK;
}

static Status try_once(Web *web, const WebRequest *request, const Url *place, Buffer *body,
                       Error *error) {
    SCOPED(Attempt) attempt = {web, request, body, request->offset + (int64_t)body->size};
    TRY(add_headers(&attempt, error));
    aim(&attempt, place);
    web->fault[0] = 0;
    libcurl.multi_add_handle(web->session, web->curl);
    int running = 0;
    while (libcurl.multi_perform(web->session, &running) == CURLM_OK && running > 0) {
        TRY(interruption_check(&web->interruption, error));
        libcurl.multi_poll(web->session, NULL, 0, (int)(1000 * INTERRUPTION_POLL_SECONDS), NULL);
    }
    const CURLMsg *message = libcurl.multi_info_read(web->session, &(int){0});
    TRY(explain(&attempt, place, message ? message->data.result : CURLE_OUT_OF_MEMORY, error));
    if (!is_success(http_code(web->curl))) {
        buffer_clear(body);
        buffer_append(body, attempt.refusal.data, attempt.refusal.size);
    }
    return buffer_status(body, error);
}

Status web_request(Web *web, const WebRequest *request, Buffer *body, long *code, Error *error) {
    SCOPED(Arena) arena = {0};
    Url place;
    TRY(url_parse(&arena, NULL, request->url, &place, error));
    buffer_clear(body);
    double give_up_at = stopwatch_seconds() + request->patience_seconds;
    for (double pause_seconds = FIRST_PAUSE_SECONDS;;) {
        size_t before = body->size;
        Status status = try_once(web, request, &place, body, error);
        if (status != STATUS_UNREACHABLE) {
            *code = http_code(web->curl) == 206 ? 200 : http_code(web->curl);
            return status;
        }
        if (!request->is_constant) {
            buffer_clear(body);
        }
        if (body->size > before) {
            give_up_at = stopwatch_seconds() + request->patience_seconds;
            pause_seconds = FIRST_PAUSE_SECONDS;
        } else if (stopwatch_seconds() < give_up_at) {
            TRY(http_pause(&web->interruption, pause_seconds, error));
            pause_seconds = fmin(2 * pause_seconds, LONGEST_PAUSE_SECONDS);
        } else {
            return status;
        }
    }
}

const char *web_header(const Web *web, const char *name, int number) {
    return http_reply_header(web->curl, name, number);
}

bool web_was_redirected(const Web *web) {
    long count = 0;
    libcurl.easy_getinfo(web->curl, CURLINFO_REDIRECT_COUNT, &count);
    return count > 0;
}
