#include "artifacts/http.h"

#include <math.h>
#include <string.h>

#include "base/buffer.h"
#include "base/lazy_library.h"
#include "base/random.h"
#include "base/stopwatch.h"

enum { CONNECT_SECONDS = 10, TRANSFER_BUFFER_BYTES = 256 << 10 };

Libcurl libcurl;

static const LazyFunction FUNCTIONS[] = {
#define X(name) {"curl_" #name, &libcurl.name},
    LIBCURL_FUNCTIONS(X)
#undef X
};

Status http_load_library(Error *error) {
    static LazyLibrary library = LAZY_LIBRARY("libcurl.so.4", FUNCTIONS);
    return lazy_library_load(&library, error);
}

CURL *http_handle_create(int silence_seconds, const char *authorities) {
    CURL *curl = libcurl.easy_init();
    if (!curl) {
        return NULL;
    }
    libcurl.easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    libcurl.easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    libcurl.easy_setopt(curl, CURLOPT_USERAGENT, "croft/" CROFT_VERSION);
    libcurl.easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    libcurl.easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    libcurl.easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)silence_seconds);
    libcurl.easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)TRANSFER_BUFFER_BYTES);
    libcurl.easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, (long)TRANSFER_BUFFER_BYTES);
    if (authorities) {
        libcurl.easy_setopt(curl, CURLOPT_CAINFO, authorities);
        libcurl.easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
    return curl;
}

long http_code(CURL *handle) {
    long code = 0;
    libcurl.easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

const char *http_reply_header(CURL *handle, const char *name, int number) {
    struct curl_header *header = NULL;
    return libcurl.easy_header(handle, name, (size_t)number, CURLH_HEADER, -1, &header) == CURLHE_OK
               ? header->value
               : NULL;
}

bool http_is_transient(long code) {
    return code >= 500 || code == 408 || code == 429;
}

Status http_check_certificate(CURLcode result, const char *peer, const char *cause, Error *error) {
    if (result != CURLE_PEER_FAILED_VERIFICATION && result != CURLE_SSL_CACERT_BADFILE) {
        return STATUS_OK;
    }
    const char *advice = "For a private certificate authority, set CROFT_CA_FILE to its PEM file";
    if (result == CURLE_SSL_CACERT_BADFILE) {
        advice = "CROFT_CA_FILE must name a readable PEM file of certificates";
    } else if (strstr(cause, "subject name")) { // libcurl has no code of its own for this
        advice =
            "Use a host name that the certificate lists, or add this one to its subjectAltName";
    }
    return FAIL(error, STATUS_FAILED, "cannot verify the TLS certificate of %s: %s. %s", peer,
                cause, advice);
}

Status http_pause(const Interruption *interruption, double seconds, Error *error) {
    double end =
        stopwatch_seconds() + (seconds * (0.5 + ((double)(random_integer() % 1000) / 2000)));
    while (stopwatch_seconds() < end) {
        TRY(interruption_check(interruption, error));
        struct timespec step =
            timespec_of_seconds(fmin(end, stopwatch_seconds() + INTERRUPTION_POLL_SECONDS));
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &step, NULL);
    }
    return STATUS_OK;
}

Status http_add_header(HttpHeaders *headers, const char *start, const char *value, Error *error) {
    SCOPED(Buffer) line = {0};
    buffer_format(&line, "%s%s", start, value);
    HttpHeaders longer = line.failed ? NULL : libcurl.slist_append(*headers, buffer_text(&line));
    *headers = longer ? longer : *headers;
    return longer ? STATUS_OK : FAIL(error, STATUS_EXHAUSTED, "out of memory");
}

void HttpHeaders_release(HttpHeaders *headers) {
    if (*headers) {
        libcurl.slist_free_all(*headers);
    }
    *headers = NULL;
}
