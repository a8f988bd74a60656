#include "artifacts/bucket.h"

#include <inttypes.h>
#include <openssl/hmac.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "artifacts/chunk.h"
#include "artifacts/client.h"
#include "artifacts/http.h"
#include "base/arena.h"
#include "base/environment.h"
#include "base/integer.h"
#include "base/random.h"

#define SCHEME "s3://"
#define SIGNING_ALGORITHM "AWS4-HMAC-SHA256"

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
        libcurl.multi_cleanup(buckets->idle[i]);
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
                    "\"%.600s\" is not s3://BUCKET or s3://BUCKET/PREFIX: use only ASCII letters, "
                    "digits and \"._-\"",
                    url);
    }
    return STATUS_OK;
}

const char *bucket_new_url(Arena *arena, const char *prefix, const char *name) {
    const char *slash = prefix[strlen(prefix) - 1] == '/' ? "" : "/";
    return arena_format(arena, "%s%s%s-%.16s", prefix, slash, name, random_text().text);
}

typedef struct {
    const char *endpoint, *region, *signing, *key_id, *secret, *session_token, *authorities;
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
        region,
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
                      "AWS_SECRET_ACCESS_KEY for `croft serve`");
}

static Digest sign_with(Bytes key, const char *text) {
    Digest signature = {0};
    HMAC(EVP_sha256(), key.data, (int)key.size, (const uint8_t *)text, strlen(text),
         signature.bytes, NULL);
    return signature;
}

// Amazon's signature of version 4, in the query. libcurl signs only in headers.
Status bucket_sign_url(Arena *arena, const char *url, double now, int seconds,
                       const char **signed_url, Error *error) {
    Service service;
    TRY(read_service(arena, &service, error));
    const char *whole = arena_format(arena, "%s/%s", service.endpoint, url + strlen(SCHEME));
    const char *authority = strstr(whole, "://") ? strstr(whole, "://") + strlen("://") : whole;
    const char *path = strchr(authority, '/');
    char *host = arena_copy(arena, authority, (size_t)(path - authority));
    // A client leaves the usual port out of its Host header.
    char *port = strrchr(host, ':');
    if (port &&
        strcmp(port, strncmp(whole, "https:", strlen("https:")) == 0 ? ":443" : ":80") == 0) {
        *port = 0;
    }
    char moment[32];
    strftime(moment, sizeof moment, "%Y%m%dT%H%M%SZ",
             gmtime_r(&(time_t){(time_t)now}, &(struct tm){0}));
    const char *parts[] = {arena_copy(arena, moment, 8), service.region, "s3", "aws4_request"};
    const char *scope = arena_format(arena, "%s/%s/%s/%s", parts[0], parts[1], parts[2], parts[3]);
    SCOPED(Buffer) query = {0}; // in order of key
    client_add_query(&query, "X-Amz-Algorithm", SIGNING_ALGORITHM);
    client_add_query(&query, "X-Amz-Credential",
                     arena_format(arena, "%s/%s", service.key_id, scope));
    client_add_query(&query, "X-Amz-Date", moment);
    client_add_query(&query, "X-Amz-Expires", arena_format(arena, "%d", seconds));
    if (service.session_token) {
        client_add_query(&query, "X-Amz-Security-Token", service.session_token);
    }
    client_add_query(&query, "X-Amz-SignedHeaders", "host");
    TRY(buffer_status(&query, error));
    Digest request = digest_of(
        bytes_of_text(arena_format(arena, "GET\n%s\n%s\nhost:%s\n\nhost\nUNSIGNED-PAYLOAD", path,
                                   buffer_text(&query) + 1, host)));
    Digest key = sign_with(bytes_of_text(arena_format(arena, "AWS4%s", service.secret)), parts[0]);
    for (size_t i = 1; i < COUNT_OF(parts); i++) {
        key = sign_with((Bytes){key.bytes, sizeof key}, parts[i]);
    }
    Digest signature = sign_with((Bytes){key.bytes, sizeof key},
                                 arena_format(arena, SIGNING_ALGORITHM "\n%s\n%s\n%s", moment,
                                              scope, digest_text(&request).text));
    *signed_url = arena_format(arena, "%s%s&X-Amz-Signature=%s", whole, buffer_text(&query),
                               digest_text(&signature).text);
    return STATUS_OK;
}

typedef struct {
    const BucketRequest *request;
    CURL *curl;
    HttpHeaders headers;
    Buffer refusal; // the body of any reply but an object
    size_t received_before;
    CURLcode result;
} Transfer;

static bool has_succeeded(const Transfer *transfer) {
    return http_code(transfer->curl) == (transfer->request->bytes ? 206 : 200);
}

static size_t receive(const char *data, size_t size, size_t count, void *context) {
    Transfer *transfer = context;
    Buffer *object = transfer->request->received;
    Buffer *body = object && has_succeeded(transfer) ? object : &transfer->refusal;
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
    libcurl.easy_setopt(
        curl, CURLOPT_URL,
        arena_format(arena, "%s/%s", service->endpoint, request->url + strlen(SCHEME)));
    if (request->method == BUCKET_PUT) {
        libcurl.easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->sent.size);
        libcurl.easy_setopt(curl, CURLOPT_POSTFIELDS, request->sent.data);
    }
    if (request->bytes) {
        libcurl.easy_setopt(curl, CURLOPT_RANGE,
                            arena_format(arena, "%" PRId64 "-%" PRId64, request->offset,
                                         request->offset + request->bytes - 1));
    }
    libcurl.easy_setopt(curl, CURLOPT_CUSTOMREQUEST, METHODS[request->method]);
    libcurl.easy_setopt(curl, CURLOPT_HTTPHEADER, transfer->headers);
    libcurl.easy_setopt(curl, CURLOPT_AWS_SIGV4, service->signing);
    libcurl.easy_setopt(curl, CURLOPT_USERNAME, service->key_id);
    libcurl.easy_setopt(curl, CURLOPT_PASSWORD, service->secret);
    libcurl.easy_setopt(curl, CURLOPT_PRIVATE, transfer);
    libcurl.easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    libcurl.easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    return true;
}

static bool may_pass(long code, const char *cause) {
    return http_is_transient(code) || strcmp(cause, "RequestTimeout") == 0 ||
           strcmp(cause, "OperationAborted") == 0;
}

// Amazon tells only those who may list a bucket that a key is missing, and denies the others
// access. Its message may name the right that is lacking.
static bool may_hide_missing_key(const Transfer *transfer, const char *cause) {
    const char *right = strstr(buffer_text(&transfer->refusal), "to perform: ");
    return transfer->request->method == BUCKET_GET && strcmp(cause, "AccessDenied") == 0 &&
           (!right || strstr(right, "s3:ListBucket"));
}

// STATUS_FORBIDDEN is for a denial that may hide a missing key.
static Status explain(const Transfer *transfer, const Service *service, Error *error) {
    const BucketRequest *request = transfer->request;
    if (transfer->result != CURLE_OK) {
        return FAIL(error, STATUS_UNREACHABLE, "S3 at %s is unreachable: %s", service->endpoint,
                    libcurl.easy_strerror(transfer->result));
    }
    long code = http_code(transfer->curl);
    char cause[64] = "";
    const char *tag = strstr(buffer_text(&transfer->refusal), "<Code>");
    if (tag) {
        sscanf(tag, "<Code>%63[A-Za-z0-9]", cause);
    }
    bool no_key = code == 404 && strcmp(cause, "NoSuchKey") == 0;
    if (has_succeeded(transfer) || (request->method == BUCKET_DELETE && (code == 204 || no_key))) {
        return STATUS_OK;
    }
    Status status = may_hide_missing_key(transfer, cause) ? STATUS_FORBIDDEN : STATUS_FAILED;
    status = may_pass(code, cause) ? STATUS_UNREACHABLE : status;
    return FAIL(error, no_key ? STATUS_NOT_FOUND : status, "S3 at %s answered HTTP %ld %s for %s",
                service->endpoint, code, cause, request->url);
}

static void run_session(CURLM *session) {
    int running = 0;
    while (libcurl.multi_perform(session, &running) == CURLM_OK && running > 0) {
        libcurl.multi_poll(session, NULL, 0, 1000, NULL);
    }
    int left = 0;
    for (const CURLMsg *message = libcurl.multi_info_read(session, &left); message;
         message = libcurl.multi_info_read(session, &left)) {
        Transfer *transfer = NULL;
        libcurl.easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, (char **)&transfer);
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
            libcurl.multi_add_handle(session, transfers[i].curl);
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
        libcurl.multi_remove_handle(session, transfer->curl);
        libcurl.easy_cleanup(transfer->curl);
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
    if (!session && libcurl.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK) {
        session = libcurl.multi_init();
        libcurl.multi_setopt(session, CURLMOPT_MAXCONNECTS, (long)AT_ONCE);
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
        libcurl.multi_cleanup(session);
    }
}

// At most AT_ONCE.
static Status perform_patiently(Buckets *buckets, const BucketRequest *requests, int count,
                                Error *error) {
    SCOPED(Arena) arena = {0};
    Service service;
    TRY(read_service(&arena, &service, error));
    TRY(http_load_library(error));
    CURLM *session = take_session(buckets);
    if (!session) {
        return FAIL(error, STATUS_EXHAUSTED, "cannot start libcurl");
    }
    Status status = STATUS_UNREACHABLE;
    for (int tried = 0; status == STATUS_UNREACHABLE && tried < TRIES; tried++) {
        usleep((useconds_t)(tried * 100000));
        status = perform_together(session, &service, requests, count, error);
    }
    give_session_back(buckets, session);
    return status;
}

Status buckets_probe(Buckets *buckets, const char *prefix, Error *error) {
    SCOPED(Arena) arena = {0};
    SCOPED(Buffer) read = {0};
    const char *url = bucket_new_url(&arena, prefix, "probe");
    TRY(perform_patiently(buckets, &(BucketRequest){BUCKET_PUT, url, bytes_of_text("croft")}, 1,
                          error));
    Status status =
        perform_patiently(buckets, &(BucketRequest){BUCKET_GET, url, .received = &read}, 1, error);
    BucketRequest removal = {BUCKET_DELETE, url};
    if (status == STATUS_OK) {
        return perform_patiently(buckets, &removal, 1, error);
    }
    Error ignored;
    perform_patiently(buckets, &removal, 1, &ignored);
    return error->status = status == STATUS_FORBIDDEN ? STATUS_FAILED : status;
}

// A key is missing if it is denied both before and after a new one beside it is not.
static Status perform_or_doubt(Buckets *buckets, const BucketRequest *request, Error *error) {
    Status status = perform_patiently(buckets, request, 1, error);
    if (status != STATUS_FORBIDDEN) {
        return status;
    }
    SCOPED(Arena) arena = {0};
    const char *prefix =
        arena_copy(&arena, request->url, (size_t)(strrchr(request->url, '/') - request->url));
    Error other;
    status = buckets_probe(buckets, prefix, &other);
    if (status != STATUS_OK) {
        return error->status = status == STATUS_UNREACHABLE ? status : STATUS_FAILED;
    }
    status = perform_patiently(buckets, request, 1, error);
    return error->status = status == STATUS_FORBIDDEN ? STATUS_NOT_FOUND : status;
}

Status buckets_perform(Buckets *buckets, const BucketRequest *requests, int count, Error *error) {
    for (int done = 0; done < count; done += AT_ONCE) {
        int together = (int)smaller(count - done, AT_ONCE);
        Status status = perform_patiently(buckets, requests + done, together, error);
        for (int i = 0; status == STATUS_FORBIDDEN && i < together; i++) {
            TRY(perform_or_doubt(buckets, &requests[done + i], error));
        }
        TRY(status == STATUS_FORBIDDEN ? STATUS_OK : status);
    }
    return STATUS_OK;
}
