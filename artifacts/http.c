#include "artifacts/http.h"

#include "base/buffer.h"
#include "base/late.h"

enum { CONNECT_SECONDS = 10, TRANSFER_BUFFER_BYTES = 256 << 10 };

Status http_load_library(Error *error) {
    return late_load(LATE_LIBCURL, error);
}

CURL *http_handle_create(int silence_seconds, const char *authorities) {
    CURL *curl = curl_easy_init();
    if (!curl) {
        return NULL;
    }
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "croft/" CROFT_VERSION);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)silence_seconds);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)TRANSFER_BUFFER_BYTES);
    curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, (long)TRANSFER_BUFFER_BYTES);
    if (authorities) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
    return curl;
}

long http_code(CURL *handle) {
    long code = 0;
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

Status http_add_header(HttpHeaders *headers, const char *start, const char *value, Error *error) {
    SCOPED(Buffer) line = {0};
    buffer_format(&line, "%s%s", start, value);
    HttpHeaders longer = line.failed ? NULL : curl_slist_append(*headers, buffer_text(&line));
    *headers = longer ? longer : *headers;
    return longer ? STATUS_OK : FAIL(error, STATUS_EXHAUSTED, "out of memory");
}

void HttpHeaders_release(HttpHeaders *headers) {
    curl_slist_free_all(*headers);
    *headers = NULL;
}
