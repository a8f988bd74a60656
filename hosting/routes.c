// The routes of the Open Inference Protocol and of Triton's extensions, and who may use them.
#include <openssl/crypto.h>
#include <stdlib.h>
#include <strings.h>

#include "base/loopback.h"
#include "base/no_memory.h"
#include "base/stopwatch.h"
#include "hosting/protocol/inflation.h"
#include "hosting/protocol/response.h"
#include "hosting/state.h"

#define MODELS_PATH "/v2/models/"
#define VERSIONS_PATH "/versions/"
#define JSON_TYPE "application/json"

enum {
    // An event thread gets through so much in about the time that it takes to wake another.
    INSTANT_JSON_BYTES = 8 << 10,
    INSTANT_BODY_BYTES = 1 << 20,
    METHOD_NOT_ALLOWED = 405,
};

typedef struct {
    const char *method;
    const char *path; // of a model's route, what follows its name and version
    Status (*handle)(HostRequest *request, Error *error);
    bool is_open; // it needs no key
} Route;

// Takes `json` over.
static Status reply_json(HostRequest *request, int code, json_t *json, Error *error) {
    SCOPED(Json) owned = json;
    SCOPED(Buffer) text = {0};
    TRY(json_append(json, &text, error));
    http_reply(request->exchange, code, JSON_TYPE, &text);
    return STATUS_OK;
}

static Status handle_server(HostRequest *request, Error *error) {
    return reply_json(request, 200,
                      json_pack("{s:s, s:s, s:[s, s, s, s]}", "name", "croft", "version",
                                CROFT_VERSION, "extensions", "binary_tensor_data", "classification",
                                "model_configuration", "statistics"),
                      error);
}

static Status handle_live(HostRequest *request, Error *error) {
    return reply_json(request, 200, json_pack("{s:b}", "live", true), error);
}

// The caller holds the mutex.
static bool is_starting(const Hosting *hosting) {
    bool starting = false;
    for (int i = 0; i < hosting->options.model_count; i++) {
        starting |= !hosting->models[i].served;
    }
    return starting;
}

static Status handle_ready(HostRequest *request, Error *error) {
    SCOPED(Locked) locked = hosting_lock(request->hosting);
    bool ready = !is_starting(locked);
    return reply_json(request, ready ? 200 : 503, json_pack("{s:b}", "ready", ready), error);
}

static Status handle_metrics(HostRequest *request, Error *error) {
    SCOPED(Buffer) text = {0};
    SCOPED(Locked) locked = hosting_lock(request->hosting);
    metrics_print(locked, &text);
    TRY(buffer_status(&text, error));
    http_reply(request->exchange, 200, "text/plain; version=0.0.4", &text);
    return STATUS_OK;
}

static json_t *index_entry(const HostedModel *model) {
    return json_pack("{s:s, s:s, s:s}", "name", model->name, "version",
                     model->served->build->interface.version, "state", "READY");
}

// Describes the request's model, or each one if it has none.
static json_t *list_models(const HostRequest *request,
                           json_t *(*describe)(const HostedModel *model)) {
    SCOPED(Locked) locked = hosting_lock(request->hosting);
    json_t *list = json_array();
    for (int i = 0; i < locked->options.model_count; i++) {
        const HostedModel *model = &locked->models[i];
        if (model->served && (!request->model || request->model == model)) {
            json_array_append_new(list, describe(model));
        }
    }
    return list;
}

static Status handle_index(HostRequest *request, Error *error) {
    return reply_json(request, 200, list_models(request, index_entry), error);
}

static Status handle_statistics(HostRequest *request, Error *error) {
    json_t *list = list_models(request, metrics_statistics);
    return reply_json(request, 200, json_pack("{s:o}", "model_stats", list), error);
}

static Status handle_metadata(HostRequest *request, Error *error) {
    return reply_json(request, 200, interface_metadata(&request->served->build->interface), error);
}

static Status handle_configuration(HostRequest *request, Error *error) {
    return reply_json(request, 200,
                      interface_configuration(&request->served->build->interface,
                                              request->hosting->options.max_batch_rows),
                      error);
}

static Status handle_model_ready(HostRequest *request, Error *error) {
    return reply_json(request, 200,
                      json_pack("{s:s, s:b}", "name", request->model->name, "ready", true), error);
}

static Status refuse_size(Error *error) {
    return FAIL(error, STATUS_TOO_LARGE, "the request's body is larger than the limit of %d MiB",
                BODY_LIMIT_BYTES >> 20);
}

typedef struct {
    HttpExchange *exchange;
    Buffer plain;
} Inflation;

static void Inflation_release(Inflation *inflation) {
    Buffer_release(&inflation->plain);
}

static Status make_room(void *context, int64_t bytes, Error *error) {
    const Inflation *inflation = context;
    return inflation->plain.size > BODY_LIMIT_BYTES
               ? refuse_size(error)
               : http_reserve(inflation->exchange, bytes, error);
}

static Status decode_body(HttpExchange *exchange, Error *error) {
    const char *encoding = http_header(exchange, "Content-Encoding");
    if (!encoding || strcasecmp(encoding, "identity") == 0) {
        return STATUS_OK;
    }
    Buffer *body = http_body(exchange);
    SCOPED(Inflation) inflation = {exchange};
    TRY(body_inflate(encoding, buffer_bytes(body), make_room, &inflation, &inflation.plain, error));
    Buffer packed = *body;
    *body = inflation.plain;
    inflation.plain = packed;
    return STATUS_OK;
}

static Status handle_inference(HostRequest *request, Error *error) {
    HttpExchange *exchange = request->exchange;
    request->arrived = stopwatch_seconds();
    TRY(decode_body(exchange, error));
    Bytes body = buffer_bytes(http_body(exchange));
    TRY(queue_admit(request, (int64_t)body.size, error));
    TRY(inference_prepare(request->served->build, body, http_header(exchange, JSON_LENGTH_HEADER),
                          &request->inference, error));
    http_lend(exchange, queue_add);
    return STATUS_OK;
}

static Status answer_inference(HostRequest *request, Error *error) {
    const Inference *inference = &request->inference;
    if (inference->outcome.status != STATUS_OK) {
        *error = inference->outcome;
        return error->status;
    }
    SCOPED(Buffer) body = {0};
    size_t json_bytes = 0;
    TRY(inference_response_encode(&request->served->build->interface, &inference->request,
                                  inference->results.items, &body, &json_bytes, error));
    if (json_bytes) {
        char length[24];
        snprintf(length, sizeof length, "%zu", json_bytes);
        http_add_reply_header(request->exchange, JSON_LENGTH_HEADER, length);
    }
    http_reply(request->exchange, 200, json_bytes ? "application/octet-stream" : JSON_TYPE, &body);
    return STATUS_OK;
}

static const Route SERVER_ROUTES[] = {
    {"GET", "/v2", handle_server},
    {"GET", "/v2/health/live", handle_live, .is_open = true},
    {"GET", "/v2/health/ready", handle_ready, .is_open = true},
    {"POST", "/v2/repository/index", handle_index},
    {"GET", "/metrics", handle_metrics},
    {"GET", MODELS_PATH "stats", handle_statistics},
    {0},
};

static const Route MODEL_ROUTES[] = {
    {"GET", "", handle_metadata},          {"POST", "/infer", handle_inference},
    {"GET", "/ready", handle_model_ready}, {"GET", "/config", handle_configuration},
    {"GET", "/stats", handle_statistics},  {0},
};

static const Route *find_route(const Route *routes, const char *path) {
    for (const Route *route = routes; route->path; route++) {
        size_t length = strlen(route->path);
        if (strncmp(path, route->path, length) == 0 &&
            (!path[length] || strcmp(path + length, "/") == 0)) {
            return route;
        }
    }
    return NULL;
}

// NULL unless `text` starts with `start`.
static const char *after(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

typedef struct {
    HostedModel *model;
    const Route *route;
    Bytes version; // empty for any
} ModelRoute;

static ModelRoute match_model(HostedModel *model, const char *path) {
    const char *rest = model->served ? after(path, model->name) : NULL;
    const char *version = rest ? after(rest, VERSIONS_PATH) : NULL;
    size_t length = version ? strcspn(version, "/") : 0;
    rest = version ? version + length : rest;
    return (ModelRoute){
        model, rest ? find_route(MODEL_ROUTES, rest) : NULL, {(const uint8_t *)version, length}};
}

static Status refuse_model(const Hosting *hosting, const char *path, Error *error) {
    if (is_starting(hosting)) {
        return FAIL(error, STATUS_UNREACHABLE, "the server is still loading its models");
    }
    SCOPED(Buffer) names = {0};
    for (int i = 0; i < hosting->options.model_count; i++) {
        buffer_format(&names, "%s%s", i ? ", " : "", hosting->models[i].name);
    }
    return FAIL(error, STATUS_NOT_FOUND, "there is no " MODELS_PATH "%.200s: the models are %s",
                path, buffer_text(&names));
}

// A name may hold slashes, so the longest that fits is meant. The request then uses its build.
static Status enter_model(HostRequest *request, const char *path, const Route **route,
                          Error *error) {
    SCOPED(Locked) locked = hosting_lock(request->hosting);
    ModelRoute best = {0};
    for (int i = 0; i < locked->options.model_count; i++) {
        ModelRoute found = match_model(&locked->models[i], path);
        if (found.route && (!best.route || strlen(found.model->name) > strlen(best.model->name))) {
            best = found;
        }
    }
    if (!best.route) {
        return refuse_model(locked, path, error);
    }
    Served *served = best.model->served;
    Bytes version = bytes_of_text(served->build->interface.version);
    if (best.version.size && (best.version.size != version.size ||
                              memcmp(best.version.data, version.data, version.size) != 0)) {
        return FAIL(error, STATUS_NOT_FOUND,
                    "%s is served only at version %s, which is its build number: leave the version "
                    "out of the URL",
                    best.model->name, (const char *)version.data);
    }
    request->model = best.model;
    request->served = served;
    served->users++;
    *route = best.route;
    return STATUS_OK;
}

static bool has_key(const HttpExchange *exchange, const char *key) {
    const char *token = http_bearer_token(exchange);
    if (!token) {
        return false;
    }
    Digest given = digest_of(bytes_of_text(token));
    Digest wanted = digest_of(bytes_of_text(key));
    return CRYPTO_memcmp(&given, &wanted, sizeof given) == 0;
}

static Status check_access(const HostingOptions *options, const HttpExchange *exchange,
                           Error *error) {
    if (options->key) {
        return has_key(exchange, options->key)
                   ? STATUS_OK
                   : FAIL(error, STATUS_UNAUTHORIZED,
                          "the API key is missing or wrong: send \"Authorization: Bearer KEY\"");
    }
    // Any web page can make its visitor's browser call a loopback address.
    const char *host = http_header(exchange, "Host");
    return http_header(exchange, "Origin") || (host && !authority_is_loopback(host))
               ? FAIL(error, STATUS_FORBIDDEN,
                      "requests from a browser or through a proxy need an API key: set %s on the "
                      "server",
                      options->key_source)
               : STATUS_OK;
}

static Status begin_request(HostRequest *request, Error *error) {
    SCOPED(Locked) locked = hosting_lock(request->hosting);
    if (locked->draining) {
        return FAIL(error, STATUS_UNREACHABLE, "the server is stopping");
    }
    locked->open_requests++;
    request->is_counted = true;
    return STATUS_OK;
}

static Status dispatch(void *context, Error *error) {
    HostRequest *request = context;
    if (request->is_queued) {
        return answer_inference(request, error);
    }
    const char *path = http_path(request->exchange);
    const Route *route = find_route(SERVER_ROUTES, path);
    TRY(route && route->is_open
            ? STATUS_OK
            : check_access(&request->hosting->options, request->exchange, error));
    TRY(route && route->handle == handle_live ? STATUS_OK : begin_request(request, error));
    if (!route && !after(path, MODELS_PATH)) {
        return FAIL(error, STATUS_NOT_FOUND, "croft host has no route %.200s", path);
    }
    TRY(route ? STATUS_OK : enter_model(request, after(path, MODELS_PATH), &route, error));
    const char *method = http_method(request->exchange);
    if (strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, route->method) != 0) {
        request->refusal_code = METHOD_NOT_ALLOWED;
        return FAIL(error, STATUS_INVALID, "%.200s takes only %s requests", path, route->method);
    }
    return route->handle(request, error);
}

static Status handle(void *hosting, HttpExchange *exchange, Error *error) {
    HostRequest *request = http_state(exchange);
    request->hosting = hosting;
    request->exchange = exchange;
    Status status = no_memory_catch(dispatch, request, error);
    bool is_lent = status == STATUS_OK && request->is_held && !request->is_queued;
    if (!is_lent) {
        queue_leave(request, status);
    }
    return status;
}

static Status admit(void *context, HttpExchange *exchange, Error *error) {
    const Hosting *hosting = context;
    TRY(check_access(&hosting->options, exchange, error));
    int64_t bytes = http_body_bytes(exchange);
    return bytes > BODY_LIMIT_BYTES && bytes < INT64_MAX ? refuse_size(error) : STATUS_OK;
}

static void explain(void *hosting, HttpExchange *exchange, const Error *error) {
    (void)hosting;
    const HostRequest *request = http_state(exchange);
    SCOPED(Json) json = json_pack("{s:o}", "error", json_of_text(error->message));
    SCOPED(Buffer) text = {0};
    Error ignored;
    json_append(json, &text, &ignored);
    if (error->status == STATUS_UNAUTHORIZED) {
        http_add_reply_header(exchange, "WWW-Authenticate", "Bearer");
    }
    if (error->status == STATUS_UNREACHABLE) {
        http_add_reply_header(exchange, "Retry-After", "1");
    }
    int code =
        request->refusal_code ? request->refusal_code : status_info(error->status)->http_code;
    http_reply(exchange, code, JSON_TYPE, &text);
}

static void release(void *hosting, HttpExchange *exchange) {
    const HostRequest *request = http_state(exchange);
    if (request->is_counted) {
        SCOPED(Locked) locked = hosting_lock(hosting);
        if (--locked->open_requests == 0 && locked->draining) {
            pthread_cond_broadcast(&locked->left);
        }
    }
}

// So that health is answered however many bodies wait for memory.
static bool is_bulk(void *hosting, HttpExchange *exchange) {
    (void)hosting;
    return http_body_bytes(exchange) > 0;
}

static bool is_instant(void *hosting, HttpExchange *exchange) {
    (void)hosting;
    int64_t bytes = http_body_bytes(exchange);
    const char *json_length = http_header(exchange, JSON_LENGTH_HEADER);
    return !http_header(exchange, "Content-Encoding") && bytes <= INSTANT_BODY_BYTES &&
           (json_length ? strtoll(json_length, NULL, 10) : bytes) <= INSTANT_JSON_BYTES;
}

HttpService routes_service(Hosting *hosting) {
    return (HttpService){.context = hosting,
                         .state_bytes = sizeof(HostRequest),
                         .is_bulk = is_bulk,
                         .is_instant = is_instant,
                         .admit = admit,
                         .handle = handle,
                         .explain = explain,
                         .release = release,
                         // With room for more than the queues hold, so that those answer first.
                         .budget_bytes = 2 * (int64_t)QUEUED_LIMIT_BYTES,
                         .reply_bytes = QUEUED_LIMIT_BYTES / 2,
                         .spool_folder = croft_device_home(hosting->options.device)};
}
