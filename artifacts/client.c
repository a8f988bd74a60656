#include "artifacts/client.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "artifacts/chunk.h"
#include "artifacts/http.h"
#include "artifacts/reference.h"
#include "base/environment.h"
#include "base/random.h"
#include "base/stopwatch.h"

enum {
    SILENCE_SECONDS = 60, // longer than any long poll
    REPLY_LIMIT_BYTES = 2 * BLOB_LIMIT_BYTES,
};

struct Client {
    FarmAddress address;
    CURL *curl;
    CURLM *session;    // keeps the connection
    Buffer base;       // of every URL
    const char *shown; // what messages call the farm
    char fault[CURL_ERROR_SIZE];
    Buffer sent;
    Buffer packed;
    int64_t downloaded_bytes;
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

static bool is_loopback(const char *host) {
    struct in_addr address;
    return strcmp(host, "localhost") == 0 || strcmp(host, "[::1]") == 0 ||
           (inet_pton(AF_INET, host, &address) == 1 && ntohl(address.s_addr) >> 24 == 127);
}

static Status aim_at_url(Client *client, Error *error) {
    const char *url = client->address.url;
    CURLU *parts = curl_url();
    char *scheme = NULL;
    char *host = NULL;
    bool valid = parts && curl_url_set(parts, CURLUPART_URL, url, 0) == CURLUE_OK &&
                 curl_url_get(parts, CURLUPART_SCHEME, &scheme, 0) == CURLUE_OK &&
                 curl_url_get(parts, CURLUPART_HOST, &host, 0) == CURLUE_OK;
    bool clear = valid && strcmp(scheme, "http") == 0;
    valid = valid && (clear || strcmp(scheme, "https") == 0) && !strpbrk(url, "?#");
    bool local = valid && is_loopback(host);
    curl_free(scheme);
    curl_free(host);
    curl_url_cleanup(parts);
    if (!valid) {
        return FAIL(error, STATUS_USAGE, "\"%s\" is not a farm's URL, such as https://host:7420",
                    url);
    }
    if (clear && !local && client->address.token && !client->address.allow_clear_token) {
        return FAIL(error, STATUS_INVALID,
                    "the token would travel in clear to %s: use https://, or set "
                    "CROFT_INSECURE_HTTP=1 on a network that you trust",
                    url);
    }
    if (local) {
        // A proxy is another host, and its loopback is not ours.
        curl_easy_setopt(client->curl, CURLOPT_PROXY, "");
    }
    size_t length = strlen(url);
    while (url[length - 1] == '/') {
        length--;
    }
    buffer_append(&client->base, url, length);
    client->shown = url;
    return STATUS_OK;
}

socklen_t private_socket_address(const char *url, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    char *name = address->sun_path + 1;
    snprintf(name, sizeof address->sun_path - 1, "%s", url + strlen(PRIVATE_SCHEME));
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name));
}

static Status aim(Client *client, Error *error) {
    if (strncmp(client->address.url, PRIVATE_SCHEME, strlen(PRIVATE_SCHEME)) != 0) {
        return aim_at_url(client, error);
    }
    curl_easy_setopt(client->curl, CURLOPT_ABSTRACT_UNIX_SOCKET,
                     client->address.url + strlen(PRIVATE_SCHEME));
    // libcurl 7.88 never uses such a connection twice, and would keep it open all the same.
    curl_easy_setopt(client->curl, CURLOPT_FORBID_REUSE, 1L);
    curl_easy_setopt(client->curl, CURLOPT_PROXY, "");
    buffer_format(&client->base, "http://localhost");
    client->shown = "this machine";
    return STATUS_OK;
}

static size_t receive(const char *data, size_t size, size_t count, void *context) {
    Buffer *body = context;
    if (body->size + (size * count) > REPLY_LIMIT_BYTES) {
        return 0;
    }
    buffer_append(body, data, size * count);
    return body->failed ? 0 : size * count;
}

Status client_open(const FarmAddress *address, Client **client, Error *error) {
    for (const char *letter = address->token; letter && *letter; letter++) {
        if (*letter <= ' ' || *letter > '~') {
            return FAIL(error, STATUS_INVALID, "CROFT_TOKEN holds a space or a line break");
        }
    }
    TRY(http_load_library(error));
    *client = calloc(1, sizeof **client);
    CURL *curl = *client ? http_handle_create(SILENCE_SECONDS, address->authorities) : NULL;
    if (!curl) {
        return FAIL(error, STATUS_EXHAUSTED, "cannot start libcurl");
    }
    **client = (Client){.address = *address, .curl = curl, .session = curl_multi_init()};
    if (!(*client)->session) {
        return FAIL(error, STATUS_EXHAUSTED, "cannot start libcurl");
    }
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, (*client)->fault);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    return aim(*client, error);
}

void OpenClient_release(OpenClient *client) {
    if (*client) {
        curl_easy_cleanup((*client)->curl);
        curl_multi_cleanup((*client)->session);
        Buffer_release(&(*client)->base);
        Buffer_release(&(*client)->sent);
        Buffer_release(&(*client)->packed);
    }
    free(*client);
    *client = NULL;
}

static Status explain_transfer(const Client *client, CURLcode code, Error *error) {
    const char *cause = client->fault[0] ? client->fault : curl_easy_strerror(code);
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
        return FAIL(error, STATUS_FAILED,
                    "the farm at %s is not trusted: %s (CROFT_CA_FILE names your own authority)",
                    client->shown, cause);
    }
    if (code == CURLE_WRITE_ERROR) {
        return FAIL(error, STATUS_TOO_LARGE, "the reply of the farm at %s is too large",
                    client->shown);
    }
    bool may_want_tls = code == CURLE_GOT_NOTHING && strncmp(client->shown, "http:", 5) == 0;
    return FAIL(error, STATUS_UNREACHABLE, "the farm at %s is unreachable: %s%s", client->shown,
                cause, may_want_tls ? " (does it serve https?)" : "");
}

static Status explain_reply(Client *client, Bytes body, Error *error) {
    long code = http_code(client->curl);
    struct curl_header *header = NULL;
    if (curl_easy_header(client->curl, "Croft-Version", 0, CURLH_HEADER, -1, &header) !=
        CURLHE_OK) {
        // A proxy may pass on a refusal in words of its own. Anything else never reached a farm.
        Status status =
            code == 401 || code == 403 || code == 413 ? status_from_http(code) : STATUS_UNREACHABLE;
        return FAIL(error, status, "%s answered with HTTP %ld, and not as a croft farm does",
                    client->shown, code);
    }
    client->address.answered = true;
    if (code == 200) {
        return STATUS_OK;
    }
    SCOPED(Json) json = json_loadb((const char *)body.data, body.size, 0, NULL);
    return json_read_error(json_object_get(json, "error"), error);
}

static Status await_reply(Client *client, CURLcode *code, Error *error) {
    const FarmAddress *address = &client->address;
    double started = stopwatch_seconds();
    int running = 0;
    while (curl_multi_perform(client->session, &running) == CURLM_OK && running > 0) {
        TRY(interruption_check(&address->interruption, error));
        if (address->answer_seconds > 0 && http_code(client->curl) == 0 &&
            stopwatch_seconds() - started > address->answer_seconds) {
            return FAIL(error, STATUS_UNREACHABLE,
                        "the farm at %s is unreachable: no answer in %g seconds", client->shown,
                        address->answer_seconds);
        }
        double seconds = address->interruption.asked || address->answer_seconds > 0
                             ? INTERRUPTION_POLL_SECONDS
                             : 1;
        curl_multi_poll(client->session, NULL, 0, (int)(1000 * seconds), NULL);
    }
    const CURLMsg *message = curl_multi_info_read(client->session, &(int){0});
    *code = message ? message->data.result : CURLE_OUT_OF_MEMORY;
    return STATUS_OK;
}

static Status perform(Client *client, Buffer *body, Error *error) {
    CURLcode code = CURLE_OK;
    client->fault[0] = 0;
    curl_multi_add_handle(client->session, client->curl);
    Status status = await_reply(client, &code, error);
    curl_multi_remove_handle(client->session, client->curl);
    TRY(status);
    return code == CURLE_OK ? explain_reply(client, buffer_bytes(body), error)
                            : explain_transfer(client, code, error);
}

static Status pause_for(const Client *client, double seconds, Error *error) {
    double end = stopwatch_seconds() + seconds;
    while (stopwatch_seconds() < end) {
        TRY(interruption_check(&client->address.interruption, error));
        struct timespec step =
            timespec_of_seconds(fmin(end, stopwatch_seconds() + INTERRUPTION_POLL_SECONDS));
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &step, NULL);
    }
    return STATUS_OK;
}

static Status perform_patiently(Client *client, Buffer *body, Error *error) {
    double pause_seconds = 0.02;
    double deadline = INFINITY;
    for (;;) {
        buffer_clear(body);
        Status status = perform(client, body, error);
        deadline = fmin(deadline, stopwatch_seconds() + client->address.patience_seconds);
        if (!status_info(status)->retry || !client->address.answered ||
            stopwatch_seconds() >= deadline) {
            return status;
        }
        // At random, so that a fleet does not come back to a restarted farm all at once.
        double share = 0.5 + ((double)(random_integer() % 1000) / 2000);
        TRY(pause_for(client, pause_seconds * share, error));
        pause_seconds = fmin(2 * pause_seconds, 1);
    }
}

// Replaces the contents of `body` with the reply's. A GET sends nothing.
static Status transfer(Client *client, const char *method, const char *path, Bytes sent,
                       Buffer *body, Error *error) {
    SCOPED(Buffer) url = {0};
    buffer_format(&url, "%s%s", buffer_text(&client->base), path);
    TRY(buffer_status(&url, error));
    SCOPED(HttpHeaders) headers = NULL;
    if (client->address.token) {
        TRY(http_add_header(&headers, "Authorization: Bearer ", client->address.token, error));
    }
    CURL *curl = client->curl;
    if (strcmp(method, "GET") == 0) {
        curl_easy_setopt(curl, CURLOPT_HTTPGET, 1L);
    } else {
        // Every try carries the same key, so the farm acts on it once.
        TRY(http_add_header(&headers, "Idempotency-Key: ", random_text().text, error));
        TRY(http_add_header(&headers, "Content-Type: ", "application/octet-stream", error));
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)sent.size);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, sent.data);
    }
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(curl, CURLOPT_URL, buffer_text(&url));
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, body);
    return perform_patiently(client, body, error);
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

void client_bear_silence(Client *client) {
    curl_easy_setopt(client->curl, CURLOPT_LOW_SPEED_TIME, 0L);
    curl_easy_setopt(client->curl, CURLOPT_TCP_KEEPALIVE, 1L);
}

void client_add_query(Buffer *path, const char *key, const char *value) {
    char *escaped = curl_easy_escape(NULL, value, 0);
    path->failed |= !escaped;
    buffer_format(path, "%c%s=%s", strchr(buffer_text(path), '?') ? '&' : '?', key,
                  escaped ? escaped : "");
    curl_free(escaped);
}

Status client_get_manifest(Client *client, const char *reference, const Digest *unless,
                           Buffer *manifest, Error *error) {
    Reference checked;
    TRY(reference_parse(reference, &checked, error));
    char path[(2 * NAME_LIMIT_BYTES) + sizeof(DigestText) + 48];
    snprintf(path, sizeof path, "/v1/models/%s/manifest%s%s", reference, unless ? "?unless=" : "",
             unless ? digest_text(unless).text : "");
    TRY(transfer(client, "GET", path, (Bytes){0}, &client->packed, error));
    buffer_append(manifest, client->packed.data, client->packed.size);
    return buffer_status(manifest, error);
}

Status client_get_blob(Client *client, const Digest *digest, Buffer *plain, Error *error) {
    char path[sizeof(DigestText) + 16];
    snprintf(path, sizeof path, "/v1/blobs/%s", digest_text(digest).text);
    // The digest came from the farm, if through another client.
    client->address.answered = true;
    TRY(transfer(client, "GET", path, (Bytes){0}, &client->packed, error));
    client->downloaded_bytes += (int64_t)client->packed.size;
    return chunk_unpack(buffer_bytes(&client->packed), digest, plain, error);
}

Status client_report_pull(Client *client, int64_t build, const char *target,
                          int64_t downloaded_bytes, Error *error) {
    char host[256] = {0};
    gethostname(host, sizeof host - 1);
    const char *name = environment_text("CROFT_DEVICE_NAME", NULL);
    char path[64];
    snprintf(path, sizeof path, "/v1/builds/%" PRId64 "/pulls", build);
    SCOPED(Message) reply = {0};
    return client_post(client, path,
                       json_pack("{s:o, s:s, s:I}", "device", json_of_text(name ? name : host),
                                 "target", target, "downloaded_bytes",
                                 (json_int_t)downloaded_bytes),
                       &reply, error);
}

int64_t client_downloaded_bytes(const Client *client) {
    return client->downloaded_bytes;
}
