#include "artifacts/client.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "artifacts/chunk.h"
#include "artifacts/http.h"
#include "artifacts/reference.h"
#include "artifacts/url.h"
#include "base/environment.h"
#include "base/integer.h"
#include "base/random.h"
#include "base/stopwatch.h"

enum {
    SILENCE_SECONDS = 60, // longer than any long poll
    REPLY_LIMIT_BYTES = 2 * BLOB_LIMIT_BYTES,
};

static const double FIRST_PAUSE_SECONDS = 0.02;
static const double SHORTEST_SILENCE_SECONDS = 2;

// A request and its reply, over any number of tries.
typedef struct {
    HttpHeaders headers;
    bool is_get;
    bool is_prompt; // the farm answers it at once, so silence is a fault
    Buffer *body;   // holds the reply from `offset` on
    int64_t offset;
    size_t read_bytes;      // of the body, which the caller has had
    int64_t furthest_bytes; // that any try has reached
    Buffer tag;             // the reply's ETag, without which it cannot be resumed
    double give_up_at, pause_seconds;
    bool ended;
    // Of the current try:
    HttpHeaders try_headers;
    bool running, has_headers, succeeds;
    bool reconnects;    // it is a retry, and has had no sign of life yet
    int64_t skip_bytes; // that the caller has had from an earlier one
    double began_at, heard_at;
    Buffer refusal;
} Transfer;

struct Client {
    FarmAddress address;
    CURL *curl;
    CURLM *session;    // keeps the connection
    Buffer base;       // of every URL
    const char *shown; // what messages call the farm
    char fault[CURL_ERROR_SIZE];
    Buffer sent;
    Buffer packed;
    Transfer transfer;
    int64_t downloaded_bytes;
    Client *first;              // of those that are joined; or itself
    _Atomic double received_at; // in the first: when any of them last received anything
    atomic_bool is_offered_urls, forgoes_urls; // in the first too
};

FarmAddress farm_address_from_environment(const char *url) {
    return (FarmAddress){
        .url = url,
        .token = environment_text("CROFT_TOKEN", NULL),
        .authorities = environment_text("CROFT_CA_FILE", NULL),
        .allow_clear_token = strcmp(environment_text("CROFT_INSECURE_HTTP", ""), "1") == 0,
        .patience_seconds = strtod(environment_text("CROFT_PATIENCE", "30"), NULL),
    };
}

static Status aim_at_url(Client *client, Error *error) {
    const char *url = client->address.url;
    SCOPED(Arena) arena = {0};
    Url parsed = {0};
    Status status =
        strpbrk(url, "?#") ? STATUS_INVALID : url_parse(&arena, NULL, url, &parsed, error);
    if (status == STATUS_INVALID) {
        return FAIL(error, STATUS_USAGE, "\"%s\" is not a farm's URL, such as https://host:7420",
                    url);
    }
    TRY(status);
    if (!parsed.is_secure && !parsed.is_loopback && client->address.token &&
        !client->address.allow_clear_token) {
        return FAIL(error, STATUS_INVALID,
                    "the token would be sent unencrypted to %s: use https://, or set "
                    "CROFT_INSECURE_HTTP=1 on a network that you trust",
                    url);
    }
    if (parsed.is_loopback) {
        // A proxy is another host, and its loopback is not ours.
        libcurl.easy_setopt(client->curl, CURLOPT_PROXY, "");
    }
    size_t length = strlen(url);
    while (url[length - 1] == '/') {
        length--;
    }
    buffer_append(&client->base, url, length);
    client->shown = url;
    return buffer_status(&client->base, error);
}

socklen_t private_socket_address(const char *url, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    char *name = address->sun_path + 1;
    snprintf(name, sizeof address->sun_path - 1, "%s", url + strlen(PRIVATE_SCHEME));
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name));
}

static bool is_private(const Client *client) {
    return strncmp(client->address.url, PRIVATE_SCHEME, strlen(PRIVATE_SCHEME)) == 0;
}

static Status aim(Client *client, Error *error) {
    if (!is_private(client)) {
        return aim_at_url(client, error);
    }
    libcurl.easy_setopt(client->curl, CURLOPT_ABSTRACT_UNIX_SOCKET,
                        client->address.url + strlen(PRIVATE_SCHEME));
    // libcurl 7.88 never uses such a connection twice, and would keep it open all the same.
    libcurl.easy_setopt(client->curl, CURLOPT_FORBID_REUSE, 1L);
    libcurl.easy_setopt(client->curl, CURLOPT_PROXY, "");
    buffer_format(&client->base, "http://localhost");
    client->shown = "this machine";
    return STATUS_OK;
}

static void take_headers(Client *client, long code) {
    Transfer *transfer = &client->transfer;
    bool from_farm = http_reply_header(client->curl, "Croft-Version", 0) != NULL;
    client->address.answered |= from_farm;
    if (from_farm && http_reply_header(client->curl, SIGNED_URLS_HEADER, 0)) {
        client->first->is_offered_urls = true;
    }
    transfer->has_headers = true;
    transfer->succeeds = from_farm && (code == 200 || (code == 206 && transfer->tag.size > 0));
    if (transfer->succeeds && code == 200) {
        transfer->skip_bytes = transfer->offset += (int64_t)transfer->read_bytes;
        transfer->read_bytes = 0;
        buffer_clear(transfer->body);
        const char *tag = transfer->is_get ? http_reply_header(client->curl, "ETag", 0) : NULL;
        buffer_clear(&transfer->tag);
        buffer_format(&transfer->tag, "%s", tag ? tag : "");
    }
}

static void note_life(Client *client) {
    Transfer *transfer = &client->transfer;
    transfer->heard_at = stopwatch_seconds();
    // A proxy may accept a retry and pass nothing on, which must not keep the others waiting.
    if (!transfer->reconnects) {
        client->first->received_at = transfer->heard_at;
    }
    transfer->reconnects = false;
}

// libcurl takes a connection that is cut among the headers for an empty reply, so this looks for
// the blank line that ends them.
static size_t receive_header(const char *line, size_t size, size_t count, void *context) {
    Client *client = context;
    long code = http_code(client->curl);
    note_life(client);
    if (size * count > 0 && (line[0] == '\r' || line[0] == '\n') && code >= 200) {
        take_headers(client, code);
    }
    return size * count;
}

static size_t receive(const char *data, size_t size, size_t count, void *context) {
    Client *client = context;
    Transfer *transfer = &client->transfer;
    note_life(client);
    Buffer *body = transfer->succeeds ? transfer->body : &transfer->refusal;
    if (body->size + (size * count) > REPLY_LIMIT_BYTES) {
        return 0;
    }
    size_t skipped = (size_t)smaller(transfer->skip_bytes, (int64_t)(size * count));
    transfer->skip_bytes -= (int64_t)skipped;
    buffer_append(body, data + skipped, (size * count) - skipped);
    return body->failed ? 0 : size * count;
}

static void end_try(Client *client) {
    Transfer *transfer = &client->transfer;
    if (transfer->running) {
        libcurl.multi_remove_handle(client->session, client->curl);
    }
    transfer->running = false;
    HttpHeaders_release(&transfer->try_headers);
}

static void end_transfer(Client *client) {
    Transfer *transfer = &client->transfer;
    end_try(client);
    HttpHeaders_release(&transfer->headers);
    Buffer_release(&transfer->tag);
    Buffer_release(&transfer->refusal);
    *transfer = (Transfer){0};
}

Status client_open(const FarmAddress *address, Client **client, Error *error) {
    for (const char *letter = address->token; letter && *letter; letter++) {
        if (*letter <= ' ' || *letter > '~') {
            return FAIL(error, STATUS_INVALID,
                        "CROFT_TOKEN contains a space, a line break or a non-ASCII character");
        }
    }
    TRY(http_load_library(error));
    *client = calloc(1, sizeof **client);
    CURL *curl = *client ? http_handle_create(SILENCE_SECONDS, address->authorities) : NULL;
    if (!curl) {
        return FAIL(error, STATUS_EXHAUSTED, "cannot start libcurl");
    }
    **client = (Client){
        .address = *address, .curl = curl, .session = libcurl.multi_init(), .first = *client};
    if (!(*client)->session) {
        return FAIL(error, STATUS_EXHAUSTED, "cannot start libcurl");
    }
    libcurl.easy_setopt(curl, CURLOPT_ERRORBUFFER, (*client)->fault);
    libcurl.easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    libcurl.easy_setopt(curl, CURLOPT_WRITEDATA, *client);
    libcurl.easy_setopt(curl, CURLOPT_HEADERFUNCTION, receive_header);
    libcurl.easy_setopt(curl, CURLOPT_HEADERDATA, *client);
    libcurl.easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    return aim(*client, error);
}

void OpenClient_release(OpenClient *client) {
    if (*client) {
        end_transfer(*client);
        libcurl.easy_cleanup((*client)->curl);
        libcurl.multi_cleanup((*client)->session);
        Buffer_release(&(*client)->base);
        Buffer_release(&(*client)->sent);
        Buffer_release(&(*client)->packed);
    }
    free(*client);
    *client = NULL;
}

void client_limit_patience(Client *client, double seconds) {
    client->address.patience_seconds = fmin(client->address.patience_seconds, seconds);
}

void client_join(Client *client, Client *first) {
    client->first = first;
    client->address.patience_seconds = first->address.patience_seconds;
}

const Interruption *client_interruption(const Client *client) {
    return &client->address.interruption;
}

bool client_uses_signed_urls(const Client *client) {
    return client->first->is_offered_urls && !client->first->forgoes_urls;
}

void client_forgo_signed_urls(Client *client) {
    client->first->forgoes_urls = true;
}

static Status explain_transfer(const Client *client, CURLcode code, Error *error) {
    const char *cause = client->fault[0] ? client->fault : libcurl.easy_strerror(code);
    TRY(http_check_certificate(code, client->shown, cause, error));
    const Transfer *transfer = &client->transfer;
    if (code == CURLE_OUT_OF_MEMORY || transfer->refusal.failed ||
        (transfer->body && transfer->body->failed)) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    if (code == CURLE_WRITE_ERROR) {
        return FAIL(error, STATUS_TOO_LARGE, "the reply of the farm at %s is too large",
                    client->shown);
    }
    bool may_want_tls = code == CURLE_GOT_NOTHING && !client->address.answered &&
                        strncmp(client->shown, "http:", 5) == 0;
    return FAIL(error, STATUS_UNREACHABLE, "the farm at %s is unreachable: %s%s", client->shown,
                cause, may_want_tls ? " (does it serve https?)" : "");
}

static Status explain_reply(Client *client, Error *error) {
    const Transfer *transfer = &client->transfer;
    if (!transfer->has_headers) {
        return FAIL(error, STATUS_UNREACHABLE,
                    "the farm at %s is unreachable: its reply was cut short", client->shown);
    }
    if (transfer->succeeds) {
        return STATUS_OK;
    }
    long code = http_code(client->curl);
    if (!http_reply_header(client->curl, "Croft-Version", 0)) {
        // A proxy may pass on a refusal in words of its own. Anything else never reached a farm.
        Status status =
            code == 401 || code == 403 || code == 413 ? status_from_http(code) : STATUS_UNREACHABLE;
        return FAIL(error, status,
                    "%s answered with HTTP %ld, and the reply is not from a croft farm: check the "
                    "URL and any proxy",
                    client->shown, code);
    }
    SCOPED(Json)
    json = json_loadb(buffer_text(&transfer->refusal), transfer->refusal.size, 0, NULL);
    return json_read_error(json_object_get(json, "error"), error);
}

static int64_t reached_bytes(const Transfer *transfer) {
    return transfer->offset + (int64_t)transfer->body->size;
}

static size_t unread_bytes(const Transfer *transfer) {
    return transfer->body->size - transfer->read_bytes;
}

static Status begin_try(Client *client, Error *error) {
    Transfer *transfer = &client->transfer;
    for (HttpHeaders header = transfer->headers; header; header = header->next) {
        TRY(http_add_header(&transfer->try_headers, header->data, "", error));
    }
    if (transfer->tag.size > 0) {
        char range[32];
        snprintf(range, sizeof range, "%" PRId64 "-", reached_bytes(transfer));
        TRY(http_add_header(&transfer->try_headers, "Range: bytes=", range, error));
        TRY(http_add_header(&transfer->try_headers, "If-Range: ", buffer_text(&transfer->tag),
                            error));
    }
    libcurl.easy_setopt(client->curl, CURLOPT_HTTPHEADER, transfer->try_headers);
    client->fault[0] = 0;
    buffer_clear(&transfer->refusal);
    transfer->has_headers = transfer->succeeds = false;
    transfer->skip_bytes = 0;
    transfer->began_at = stopwatch_seconds();
    transfer->running = libcurl.multi_add_handle(client->session, client->curl) == CURLM_OK;
    return transfer->running ? STATUS_OK : FAIL(error, STATUS_EXHAUSTED, "out of memory");
}

// Each step of making the connection is also a sign of life.
static double silent_seconds(const Client *client) {
    const Transfer *transfer = &client->transfer;
    double connected = 0;
    double secured = 0;
    libcurl.easy_getinfo(client->curl, CURLINFO_CONNECT_TIME, &connected);
    libcurl.easy_getinfo(client->curl, CURLINFO_APPCONNECT_TIME, &secured);
    double heard_at = fmax(transfer->heard_at, client->first->received_at);
    return stopwatch_seconds() - fmax(heard_at, transfer->began_at + fmax(connected, secured));
}

// How much silence ends the current try; INFINITY leaves that to libcurl.
static double timeout_seconds(const Client *client) {
    const FarmAddress *address = &client->address;
    const Transfer *transfer = &client->transfer;
    if (address->answer_seconds > 0) {
        return address->answer_seconds;
    }
    if (!transfer->is_prompt || is_private(client)) {
        return INFINITY;
    }
    // Often only the connection is dead, so half of the patience is left for a new one.
    double seconds = address->patience_seconds / (address->answered ? 2 : 1);
    if (!transfer->succeeds) {
        seconds = fmin(seconds, ceil(transfer->give_up_at - transfer->began_at));
    }
    return fmax(seconds, SHORTEST_SILENCE_SECONDS);
}

// Returns once `wanted` bytes are unread, or the try has ended.
static Status go_on(Client *client, size_t wanted, Error *error) {
    Transfer *transfer = &client->transfer;
    const FarmAddress *address = &client->address;
    TRY(transfer->running ? STATUS_OK : begin_try(client, error));
    int running = 0;
    while (libcurl.multi_perform(client->session, &running) == CURLM_OK && running > 0) {
        TRY(interruption_check(&address->interruption, error));
        if (unread_bytes(transfer) >= wanted) {
            return STATUS_OK;
        }
        double timeout = timeout_seconds(client);
        if (silent_seconds(client) > timeout) {
            return FAIL(error, STATUS_UNREACHABLE,
                        "the farm at %s is unreachable: no answer in %g seconds", client->shown,
                        timeout);
        }
        bool watchful = address->interruption.asked || isfinite(timeout);
        int ready_sockets = 0;
        libcurl.multi_poll(client->session, NULL, 0,
                           (int)(1000 * (watchful ? INTERRUPTION_POLL_SECONDS : 1)),
                           &ready_sockets);
        // TLS hands over only whole records, each of which takes seconds on a slow link.
        if (ready_sockets > 0) {
            note_life(client);
        }
    }
    const CURLMsg *message = libcurl.multi_info_read(client->session, &(int){0});
    CURLcode code = message ? message->data.result : CURLE_OUT_OF_MEMORY;
    TRY(code == CURLE_OK ? explain_reply(client, error) : explain_transfer(client, code, error));
    transfer->ended = true;
    end_try(client);
    return STATUS_OK;
}

// Returns the try's failure, unless there is to be another. Patience begins anew with any progress.
static Status prepare_retry(Client *client, Status status, Error *error) {
    Transfer *transfer = &client->transfer;
    double now = stopwatch_seconds();
    double patience_ends_at =
        now + client->address.patience_seconds - (transfer->is_prompt ? silent_seconds(client) : 0);
    end_try(client);
    transfer->reconnects = true;
    if (!status_info(status)->retry || !client->address.answered) {
        return status;
    }
    if (transfer->is_get && reached_bytes(transfer) > transfer->furthest_bytes) {
        transfer->furthest_bytes = reached_bytes(transfer);
        transfer->give_up_at = transfer->is_prompt ? patience_ends_at : INFINITY;
        transfer->pause_seconds = FIRST_PAUSE_SECONDS;
        return STATUS_OK;
    }
    transfer->give_up_at = fmin(transfer->give_up_at, patience_ends_at);
    if (now >= transfer->give_up_at) {
        return status;
    }
    double seconds = transfer->pause_seconds;
    transfer->pause_seconds = fmin(2 * transfer->pause_seconds, 1);
    return http_pause(&client->address.interruption, seconds, error);
}

// Returns once `wanted` bytes are unread, or all of the reply has come.
static Status await_reply(Client *client, size_t wanted, Error *error) {
    const Transfer *transfer = &client->transfer;
    while (!transfer->ended && unread_bytes(transfer) < wanted) {
        Status status = go_on(client, wanted, error);
        TRY(status == STATUS_OK ? STATUS_OK : prepare_retry(client, status, error));
    }
    return STATUS_OK;
}

// The reply will replace the contents of `body`. A GET sends nothing.
static Status begin_transfer(Client *client, const char *method, const char *path, Bytes sent,
                             Buffer *body, Error *error) {
    end_transfer(client);
    Transfer *transfer = &client->transfer;
    *transfer = (Transfer){.is_get = strcmp(method, "GET") == 0,
                           .body = body,
                           .give_up_at = INFINITY,
                           .pause_seconds = FIRST_PAUSE_SECONDS};
    buffer_clear(body);
    SCOPED(Buffer) url = {0};
    buffer_format(&url, "%s%s", buffer_text(&client->base), path);
    TRY(buffer_status(&url, error));
    HttpHeaders *headers = &transfer->headers;
    if (client->address.token) {
        TRY(http_add_header(headers, "Authorization: Bearer ", client->address.token, error));
    }
    CURL *curl = client->curl;
    if (transfer->is_get) {
        libcurl.easy_setopt(curl, CURLOPT_HTTPGET, 1L);
    } else {
        // Every try carries the same key, so the farm acts on it once.
        TRY(http_add_header(headers, "Idempotency-Key: ", random_text().text, error));
        TRY(http_add_header(headers, "Content-Type: ", "application/octet-stream", error));
        libcurl.easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)sent.size);
        libcurl.easy_setopt(curl, CURLOPT_POSTFIELDS, sent.data);
    }
    libcurl.easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method);
    libcurl.easy_setopt(curl, CURLOPT_URL, buffer_text(&url));
    return STATUS_OK;
}

static Status transfer(Client *client, const char *method, const char *path, Bytes sent,
                       Buffer *body, Error *error) {
    TRY(begin_transfer(client, method, path, sent, body, error));
    return await_reply(client, SIZE_MAX, error);
}

static Status begin_prompt_transfer(Client *client, const char *method, const char *path,
                                    Bytes sent, Error *error) {
    TRY(begin_transfer(client, method, path, sent, &client->packed, error));
    client->transfer.is_prompt = true;
    return STATUS_OK;
}

Status client_begin_download(Client *client, const char *path, Error *error) {
    // The path came from the farm, if through another client.
    client->address.answered = true;
    return begin_prompt_transfer(client, "GET", path, (Bytes){0}, error);
}

Status client_read(Client *client, size_t bytes, Bytes *part, Error *error) {
    Transfer *transfer = &client->transfer;
    Buffer *body = transfer->body;
    if (unread_bytes(transfer) < bytes && transfer->read_bytes > 0) {
        memmove(body->data, body->data + transfer->read_bytes, unread_bytes(transfer));
        body->size -= transfer->read_bytes;
        transfer->offset += (int64_t)transfer->read_bytes;
        transfer->read_bytes = 0;
    }
    TRY(await_reply(client, bytes, error));
    if (unread_bytes(transfer) < bytes) {
        return FAIL(error, STATUS_DAMAGED, "the reply of the farm at %s is too short",
                    client->shown);
    }
    *part = (Bytes){buffer_bytes(body).data + transfer->read_bytes, bytes};
    transfer->read_bytes += bytes;
    return STATUS_OK;
}

Status client_unpack_blob(Client *client, Bytes packed, const Digest *digest, Buffer *plain,
                          Error *error) {
    client->downloaded_bytes += (int64_t)packed.size;
    return chunk_unpack(packed, digest, plain, error);
}

Status client_call(Client *client, const char *method, const char *path, const Message *request,
                   Message *reply, Error *error) {
    buffer_clear(&client->sent);
    if (request) {
        TRY(message_encode(request, &client->sent, error));
    }
    Message_release(reply);
    TRY(transfer(client, method, path, buffer_bytes(&client->sent), &reply->wire, error));
    return message_decode(buffer_bytes(&reply->wire), reply, error);
}

Status client_post(Client *client, const char *path, json_t *json, Message *reply, Error *error) {
    SCOPED(Message) request = {.json = json};
    return client_call(client, "POST", path, &request, reply, error);
}

void client_disable_timeout(Client *client) {
    libcurl.easy_setopt(client->curl, CURLOPT_LOW_SPEED_TIME, 0L);
    libcurl.easy_setopt(client->curl, CURLOPT_TCP_KEEPALIVE, 1L);
}

void client_add_query(Buffer *path, const char *key, const char *value) {
    static const char UNRESERVED[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~";
    buffer_format(path, "%c%s=", strchr(buffer_text(path), '?') ? '&' : '?', key);
    for (const char *letter = value; *letter; letter++) {
        buffer_format(path, strchr(UNRESERVED, *letter) ? "%c" : "%%%02X", (uint8_t)*letter);
    }
}

Status client_get_manifest(Client *client, const char *reference, const Digest *unless,
                           const Digest *nonce, Buffer *manifest, Error *error) {
    return client_get_manifest_for(client, reference, unless, nonce, "", manifest, error);
}

Status client_get_manifest_for(Client *client, const char *reference, const Digest *unless,
                               const Digest *nonce, const char *asker, Buffer *manifest,
                               Error *error) {
    Reference checked;
    TRY(reference_parse(reference, &checked, error));
    SCOPED(Buffer) path = {0};
    buffer_format(&path, "/v1/models/%s/manifest", reference);
    if (unless) {
        client_add_query(&path, "unless", digest_text(unless).text);
    }
    if (nonce) {
        client_add_query(&path, "nonce", digest_text(nonce).text);
    }
    if (asker[0]) {
        client_add_query(&path, "asker", asker);
    }
    TRY(buffer_status(&path, error));
    TRY(begin_prompt_transfer(client, "GET", buffer_text(&path), (Bytes){0}, error));
    TRY(await_reply(client, SIZE_MAX, error));
    buffer_append(manifest, client->packed.data, client->packed.size);
    return buffer_status(manifest, error);
}

Status client_get_blob(Client *client, const Digest *digest, Buffer *plain, Error *error) {
    char path[sizeof(DigestText) + 16];
    snprintf(path, sizeof path, "/v1/blobs/%s", digest_text(digest).text);
    TRY(client_begin_download(client, path, error));
    client->transfer.is_prompt = false; // a worker's job outlasts a farm that is only busy
    TRY(await_reply(client, SIZE_MAX, error));
    return client_unpack_blob(client, buffer_bytes(&client->packed), digest, plain, error);
}

Status client_report_pull(Client *client, int64_t build, json_t *pull, Error *error) {
    char path[64];
    snprintf(path, sizeof path, "/v1/builds/%" PRId64 "/pulls", build);
    SCOPED(Message) request = {.json = pull};
    buffer_clear(&client->sent);
    TRY(message_encode(&request, &client->sent, error));
    TRY(begin_prompt_transfer(client, "POST", path, buffer_bytes(&client->sent), error));
    return await_reply(client, SIZE_MAX, error);
}

int64_t client_downloaded_bytes(const Client *client) {
    return client->downloaded_bytes;
}
