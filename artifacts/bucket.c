#include "artifacts/bucket.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "artifacts/chunk.h"
#include "artifacts/http.h"
#include "base/arena.h"
#include "base/environment.h"
#include "base/integer.h"

#define SCHEME "s3://"

enum { AT_ONCE = 16, MOST_IDLE_SESSIONS = 16, TRIES = 3, SILENCE_SECONDS = 30 };

// A multi handle keeps its connections open, so those that are not in use wait here.
struct Buckets {
    pthread_mutex_t mutex;
    CURLM *idle[MOST_IDLE_SESSIONS];
    int idle_count;
};

Status buckets_create(Buckets **buckets, Error *error) {
    *buckets = malloc(sizeof **buckets);
    if (!*buckets) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    **buckets = (Buckets){PTHREAD_MUTEX_INITIALIZER};
    return STATUS_OK;
}

void buckets_destroy(Buckets *buckets) {
    for (int i = 0; buckets && i < buckets->idle_count; i++) {
        curl_multi_cleanup(buckets->idle[i]);
    }
    free(buckets);
}

Status bucket_check_url(const char *url, Error *error) {
    static const char LETTERS[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/";
    bool valid = strncmp(url, SCHEME, strlen(SCHEME)) == 0 && strlen(url) <= BUCKET_URL_LIMIT_BYTES;
    const char *path = valid ? url + strlen(SCHEME) : "";
    if (!path[0] || path[0] == '/' || path[strspn(path, LETTERS)] || strstr(path, "//") ||
        strstr(url, "/.")) {
        return FAIL(error, STATUS_USAGE,
                    "\"%.600s\" is not s3://BUCKET or s3://BUCKET/PREFIX, in ASCII letters, digits "
                    "and \"._-\"",
                    url);
    }
    return STATUS_OK;
}

typedef struct {
    const char *endpoint, *signing, *key_id, *secret, *session_token, *authorities;
} Service;

static Status read_service(Arena *arena, Service *service, Error *error) {
    const char *region =
        environment_text("AWS_REGION", environment_text("AWS_DEFAULT_REGION", "us-east-1"));
    const char *endpoint = arena_format(arena, "https://s3.%s.amazonaws.com", region);
    endpoint =
        environment_text("AWS_ENDPOINT_URL_S3", environment_text("AWS_ENDPOINT_URL", endpoint));
    int length = (int)strlen(endpoint);
    *service = (Service){
        arena_format(arena, "%.*s", length - (endpoint[length - 1] == '/'), endpoint),
        arena_format(arena, "aws:amz:%s:s3", region),
        environment_text("AWS_ACCESS_KEY_ID", NULL),
        environment_text("AWS_SECRET_ACCESS_KEY", NULL),
        environment_text("AWS_SESSION_TOKEN", NULL),
        environment_text("AWS_CA_BUNDLE", NULL),
    };
    return service->key_id && service->secret
               ? STATUS_OK
               : FAIL(error, STATUS_FAILED,
                      "the farm keeps weights in S3: set AWS_ACCESS_KEY_ID and "
                      "AWS_SECRET_ACCESS_KEY where it runs");
}

typedef struct {
    const BucketRequest *request;
    CURL *curl;
    HttpHeaders headers;
    Buffer refusal; // the body of any reply but an object
    size_t received_before;
    CURLcode result;
} Transfer;

static size_t receive(const char *data, size_t size, size_t count, void *context) {
    Transfer *transfer = context;
    Buffer *object = transfer->request->received;
    Buffer *body = object && http_code(transfer->curl) == 200 ? object : &transfer->refusal;
    buffer_append(body, data, size * count);
    return body->failed || body->size > BLOB_LIMIT_BYTES ? 0 : size * count;
}

static Status add_headers(Transfer *transfer, const Service *service, Error *error) {
    HttpHeaders *headers = &transfer->headers;
    Digest digest = digest_of(transfer->request->sent);
    // libcurl signs this header, and before version 8 does not make it.
    TRY(http_add_header(headers, "x-amz-content-sha256: ", digest_text(&digest).text, error));
    if (service->session_token) {
        TRY(http_add_header(headers, "x-amz-security-token: ", service->session_token, error));
    }
    return http_add_header(headers, "Content-Type: ", "application/octet-stream", error);
}

static bool prepare(Transfer *transfer, const Service *service, Arena *arena) {
    static const char *const METHODS[] = {
        [BUCKET_GET] = "GET", [BUCKET_PUT] = "PUT", [BUCKET_DELETE] = "DELETE"};
    const BucketRequest *request = transfer->request;
    CURL *curl = transfer->curl = http_handle_create(SILENCE_SECONDS, service->authorities);
    Error out_of_memory;
    if (!curl || add_headers(transfer, service, &out_of_memory) != STATUS_OK) {
        return false;
    }
    transfer->received_before = request->received ? request->received->size : 0;
    curl_easy_setopt(
        curl, CURLOPT_URL,
        arena_format(arena, "%s/%s", service->endpoint, request->url + strlen(SCHEME)));
    if (request->method == BUCKET_PUT) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->sent.size);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->sent.data);
    }
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, METHODS[request->method]);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, transfer->headers);
    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, service->signing);
    curl_easy_setopt(curl, CURLOPT_USERNAME, service->key_id);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, service->secret);
    curl_easy_setopt(curl, CURLOPT_PRIVATE, transfer);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    return true;
}

static Status explain(const Transfer *transfer, const Service *service, Error *error) {
    const BucketRequest *request = transfer->request;
    if (transfer->result != CURLE_OK) {
        return FAIL(error, STATUS_UNREACHABLE, "S3 at %s is unreachable: %s", service->endpoint,
                    curl_easy_strerror(transfer->result));
    }
    long code = http_code(transfer->curl);
    char cause[64] = "";
    const char *tag = strstr(buffer_text(&transfer->refusal), "<Code>");
    if (tag) {
        sscanf(tag, "<Code>%63[A-Za-z0-9]", cause);
    }
    bool no_key = code == 404 && strcmp(cause, "NoSuchKey") == 0;
    if (code == 200 || (request->method == BUCKET_DELETE && (code == 204 || no_key))) {
        return STATUS_OK;
    }
    Status status = code >= 500 || code == 429 ? STATUS_UNREACHABLE : STATUS_FAILED;
    return FAIL(error, no_key ? STATUS_NOT_FOUND : status, "S3 at %s answered HTTP %ld %s for %s",
                service->endpoint, code, cause, request->url);
}

static void run_session(CURLM *session) {
    int running = 0;
    while (curl_multi_perform(session, &running) == CURLM_OK && running > 0) {
        curl_multi_poll(session, NULL, 0, 1000, NULL);
    }
    int left = 0;
    for (const CURLMsg *message = curl_multi_info_read(session, &left); message;
         message = curl_multi_info_read(session, &left)) {
        Transfer *transfer = NULL;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, (char **)&transfer);
        transfer->result = message->data.result;
    }
}

// At most AT_ONCE. A failure leaves the receiving buffers as they were.
static Status perform_together(CURLM *session, const Service *service,
                               const BucketRequest *requests, int count, Error *error) {
    SCOPED(Arena) arena = {0};
    Transfer transfers[AT_ONCE];
    for (int i = 0; i < count; i++) {
        transfers[i] = (Transfer){&requests[i], .result = CURLE_OUT_OF_MEMORY};
        if (prepare(&transfers[i], service, &arena)) {
            curl_multi_add_handle(session, transfers[i].curl);
        }
    }
    run_session(session);
    Status status = STATUS_OK;
    for (int i = 0; status == STATUS_OK && i < count; i++) {
        status = explain(&transfers[i], service, error);
    }
    for (Transfer *transfer = transfers; transfer < transfers + count; transfer++) {
        Buffer *received = transfer->request->received;
        if (status != STATUS_OK && received && received->size > transfer->received_before) {
            received->size = transfer->received_before;
            received->data[received->size] = 0;
        }
        curl_multi_remove_handle(session, transfer->curl);
        curl_easy_cleanup(transfer->curl);
        HttpHeaders_release(&transfer->headers);
        Buffer_release(&transfer->refusal);
    }
    return status;
}

static CURLM *take_session(Buckets *buckets) {
    pthread_mutex_lock(&buckets->mutex);
    CURLM *session = buckets->idle_count > 0 ? buckets->idle[--buckets->idle_count] : NULL;
    pthread_mutex_unlock(&buckets->mutex);
    // The multi interface does not start libcurl by itself.
    if (!session && curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK) {
        session = curl_multi_init();
        curl_multi_setopt(session, CURLMOPT_MAXCONNECTS, (long)AT_ONCE);
    }
    return session;
}

static void give_session_back(Buckets *buckets, CURLM *session) {
    pthread_mutex_lock(&buckets->mutex);
    bool kept = buckets->idle_count < MOST_IDLE_SESSIONS;
    if (kept) {
        buckets->idle[buckets->idle_count++] = session;
    }
    pthread_mutex_unlock(&buckets->mutex);
    if (!kept) {
        curl_multi_cleanup(session);
    }
}

Status buckets_perform(Buckets *buckets, const BucketRequest *requests, int count, Error *error) {
    if (count == 0) {
        return STATUS_OK;
    }
    SCOPED(Arena) arena = {0};
    Service service;
    TRY(read_service(&arena, &service, error));
    TRY(http_load_library(error));
    CURLM *session = take_session(buckets);
    if (!session) {
        return FAIL(error, STATUS_EXHAUSTED, "cannot start libcurl");
    }
    Status status = STATUS_OK;
    for (int done = 0; status == STATUS_OK && done < count; done += AT_ONCE) {
        status = STATUS_UNREACHABLE;
        for (int tried = 0; status == STATUS_UNREACHABLE && tried < TRIES; tried++) {
            usleep((useconds_t)(tried * 100000));
            status = perform_together(session, &service, requests + done,
                                      (int)smaller(count - done, AT_ONCE), error);
        }
    }
    give_session_back(buckets, session);
    return status;
}
