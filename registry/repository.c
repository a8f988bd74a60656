#include "registry/repository.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "artifacts/client.h"
#include "base/text.h"
#include "registry/login.h"

enum {
    UPLOAD_TRIES = 3,
    SHORTEST_SILENCE_SECONDS = 2,
    WRITE_SILENCE_SECONDS = 120, // a registry moves a blob into place before it answers
    SMALL_REPLY_BYTES = 64 << 10,
};

#define OCTETS "application/octet-stream"
// A registry answers "not found" for a kind that is not listed, which would hide what is there.
#define ANY_MANIFEST                                                \
    OCI_MANIFEST_TYPE ", application/vnd.oci.image.index.v1+json, " \
                      "application/vnd.docker.distribution.manifest.v2+json"

struct Repository {
    RegistryAddress address;
    Arena arena;
    Url place; // its URL ends with "/v2/REPOSITORY/"
    Login login;
    atomic_bool has_answered; // until then, a request is tried only once
    pthread_mutex_t mutex;    // guards the rest
    Buffer authorization;
    int logins;
};

Status repository_open(const RegistryAddress *address, bool writes, Repository **repository,
                       Error *error) {
    Repository *made = *repository = malloc(sizeof *made);
    if (!made) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    *made = (Repository){*address, .mutex = PTHREAD_MUTEX_INITIALIZER};
    made->login = (Login){&made->address, &made->place, writes,
                          farm_address_from_environment(NULL).patience_seconds};
    Arena *arena = &made->arena;
    bool is_hub = strcmp(address->host, DOCKER_HUB) == 0;
    const char *rest = arena_format(arena, "://%s%s/v2/%s/", is_hub ? "registry-1." : "",
                                    address->host, address->repository);
    TRY(url_parse(arena, NULL, arena_format(arena, "https%s", rest), &made->place, error));
    return made->place.is_loopback
               ? url_parse(arena, NULL, arena_format(arena, "http%s", rest), &made->place, error)
               : STATUS_OK;
}

void OpenRepository_release(OpenRepository *repository) {
    if (*repository) {
        Buffer_release(&(*repository)->authorization);
        Arena_release(&(*repository)->arena);
    }
    free(*repository);
    *repository = NULL;
}

const RegistryAddress *repository_address(const Repository *repository) {
    return &repository->address;
}

// One request, and its reply.
typedef struct {
    Repository *repository;
    Web *web;
    WebRequest request; // its URL may be relative to the repository's
    bool is_tried_once;
    Buffer *body; // NULL if the caller needs none
    long code;
    Arena arena;
    Buffer own_body;
} Call;

static void Call_release(Call *call) {
    Arena_release(&call->arena);
    Buffer_release(&call->own_body);
}

// Returns how many logins there have been.
static int take_authorization(Call *call) {
    Repository *repository = call->repository;
    pthread_mutex_lock(&repository->mutex);
    SCOPED(Buffer) copy = {0};
    buffer_append(&copy, repository->authorization.data, repository->authorization.size);
    int logins = repository->logins;
    pthread_mutex_unlock(&repository->mutex);
    call->request.authorization =
        copy.size ? (const char *)buffer_keep(&copy, &call->arena).data : NULL;
    return logins;
}

// Of the threads that a token's end took by surprise, only the first logs in again.
static Status log_in(Call *call, int logins_before, Error *error) {
    Repository *repository = call->repository;
    Status status = STATUS_OK;
    pthread_mutex_lock(&repository->mutex);
    if (repository->logins == logins_before) {
        status = login_answer(&repository->login, call->web, &repository->authorization, error);
        repository->logins += status == STATUS_OK;
    }
    pthread_mutex_unlock(&repository->mutex);
    return status;
}

static Status send_once(Call *call, Error *error) {
    Repository *repository = call->repository;
    WebRequest *request = &call->request;
    double patience = repository->login.patience_seconds;
    request->patience_seconds = repository->has_answered && !call->is_tried_once ? patience : 0;
    request->silence_seconds = request->content_type
                                   ? WRITE_SILENCE_SECONDS
                                   : (int)fmin(fmax(patience / 2, SHORTEST_SILENCE_SECONDS), 60);
    request->limit_bytes = request->limit_bytes ? request->limit_bytes : SMALL_REPLY_BYTES;
    call->body = call->body ? call->body : &call->own_body;
    TRY(web_request(call->web, request, call->body, &call->code, error));
    repository->has_answered = true;
    return STATUS_OK;
}

// Credentials go to the registry alone, and only it may ask for them.
static Status send_call(Call *call, Error *error) {
    Url place;
    const Url *own = &call->repository->place;
    TRY(url_parse(&call->arena, own->url, call->request.url, &place, error));
    if (own->is_secure && !place.is_secure) {
        return FAIL(
            error, STATUS_INVALID,
            "%s redirects uploads to the unencrypted %s: does its proxy set X-Forwarded-Proto?",
            own->origin, place.origin);
    }
    call->request.url = place.url;
    if (strcmp(place.origin, own->origin) != 0) {
        return send_once(call, error);
    }
    int logins = take_authorization(call);
    TRY(send_once(call, error));
    if (call->code != 401 || web_was_redirected(call->web)) {
        return STATUS_OK;
    }
    TRY(log_in(call, logins, error));
    take_authorization(call);
    return send_once(call, error);
}

// The status of the reply, and the registry's first error.
static const char *what_it_said(Call *call) {
    SCOPED(Json) json = json_loadb(buffer_text(call->body), call->body->size, 0, NULL);
    const json_t *first = json_array_get(json_object_get(json, "errors"), 0);
    const char *message = json_string_value(json_object_get(first, "message"));
    char *said = arena_format(&call->arena, "HTTP %ld%s%.300s", call->code, message ? ", " : "",
                              message ? message : "");
    for (char *next = said; *next; next++) {
        text_replace_control(next, ' ');
    }
    return said;
}

// `what` is that which a 404 would find missing.
static Status check_reply(Call *call, const char *what, Error *error) {
    const Repository *repository = call->repository;
    const RegistryAddress *address = &repository->address;
    if (call->code >= 200 && call->code < 300) {
        return STATUS_OK;
    }
    if (call->code == 401 || call->code == 403) {
        return login_explain_refusal(&repository->login, what_it_said(call), error);
    }
    if (call->code == 404) {
        return FAIL(error, STATUS_NOT_FOUND, "%s/%s has no %s (%s)", address->host,
                    address->repository, what, what_it_said(call));
    }
    return FAIL(error, STATUS_FAILED, "%s/%s refused the %s: %s", address->host,
                address->repository, what, what_it_said(call));
}

static Status perform(Call *call, const char *what, Error *error) {
    TRY(send_call(call, error));
    return check_reply(call, what, error);
}

static Status ask_for_manifest(Call *call, const char *version, Error *error) {
    call->request.url = arena_format(&call->arena, "manifests/%s", version);
    call->request.accept = ANY_MANIFEST;
    call->request.limit_bytes = OCI_MANIFEST_LIMIT_BYTES;
    const char *noun = strchr(version, ':') ? "manifest" : "tag";
    return perform(call, arena_format(&call->arena, "%s %s", noun, version), error);
}

Status repository_get_manifest(Repository *repository, Web *web, const char *version,
                               Buffer *manifest, Error *error) {
    SCOPED(Call) call = {repository, web, {"GET"}, .body = manifest};
    return ask_for_manifest(&call, version, error);
}

Status repository_find_manifest(Repository *repository, Web *web, const char *version,
                                Digest *digest, Error *error) {
    SCOPED(Call) call = {repository, web, {"HEAD"}, .is_tried_once = true};
    TRY(ask_for_manifest(&call, version, error));
    const char *header = web_header(web, "Docker-Content-Digest", 0);
    if (header && strncmp(header, DIGEST_ALGORITHM, strlen(DIGEST_ALGORITHM)) == 0 &&
        digest_parse(header + strlen(DIGEST_ALGORITHM), digest)) {
        return STATUS_OK;
    }
    TRY(repository_get_manifest(repository, web, version, call.body, error));
    *digest = digest_of(buffer_bytes(call.body));
    return STATUS_OK;
}

Status repository_put_manifest(Repository *repository, Web *web, Bytes manifest, Error *error) {
    SCOPED(Call)
    call = {repository, web, {"PUT", .content_type = OCI_MANIFEST_TYPE, .sent = manifest}};
    call.request.url = arena_format(&call.arena, "manifests/%s", repository->address.version);
    return perform(&call, "manifest", error);
}

Status repository_list_tags(Repository *repository, Web *web, json_t **tags, Error *error) {
    SCOPED(Call)
    call = {repository, web, {"GET", "tags/list", .limit_bytes = OCI_MANIFEST_LIMIT_BYTES}};
    TRY(perform(&call, "list of tags", error));
    SCOPED(Json) json = NULL;
    TRY(json_parse(buffer_bytes(call.body), "the registry's list of tags", &json, error));
    *tags = json_incref(json_object_get(json, "tags"));
    return STATUS_OK;
}

static Status ask_for_blob(Call *call, const Digest *digest, Error *error) {
    DigestText text = digest_text(digest);
    call->request.url = arena_format(&call->arena, "blobs/" DIGEST_ALGORITHM "%s", text.text);
    call->request.is_constant = true;
    return perform(call, arena_format(&call->arena, "blob %s", text.text), error);
}

Status repository_get_part(Repository *repository, Web *web, const Descriptor *blob, int64_t offset,
                           int64_t bytes, Buffer *contents, Error *error) {
    // A cache before the registry is likelier to keep what is asked for whole.
    SCOPED(Call) call = {repository, web, {"GET", .limit_bytes = bytes}, .body = contents};
    if (bytes < blob->bytes) {
        call.request.offset = offset;
        call.request.bytes = bytes;
    }
    TRY(ask_for_blob(&call, &blob->digest, error));
    return (int64_t)contents->size == bytes
               ? STATUS_OK
               : FAIL(error, STATUS_DAMAGED, "the blob %s of %s is cut short",
                      digest_text(&blob->digest).text, repository->address.text);
}

Status repository_get_blob(Repository *repository, Web *web, const Descriptor *blob,
                           Buffer *contents, Error *error) {
    TRY(repository_get_part(repository, web, blob, 0, blob->bytes, contents, error));
    Digest found = digest_of(buffer_bytes(contents));
    return digest_equal(&found, &blob->digest)
               ? STATUS_OK
               : FAIL(error, STATUS_DAMAGED, "the blob %s of %s is damaged",
                      digest_text(&blob->digest).text, repository->address.text);
}

Status repository_has_blob(Repository *repository, Web *web, const Digest *digest, bool *found,
                           Error *error) {
    SCOPED(Call) call = {repository, web, {"HEAD"}};
    Status status = ask_for_blob(&call, digest, error);
    *found = status == STATUS_OK;
    return status == STATUS_NOT_FOUND ? STATUS_OK : status;
}

// An upload that was cut cannot be sent again to the same place.
static Status upload(Repository *repository, Web *web, Bytes contents, const Digest *digest,
                     Error *error) {
    SCOPED(Call) start = {repository, web, {"POST", "blobs/uploads/", .content_type = OCTETS}};
    TRY(perform(&start, "upload", error));
    const char *location = web_header(web, "Location", 0);
    if (!location) {
        return FAIL(error, STATUS_FAILED,
                    "%s answered an upload with no Location header: is it an OCI registry?",
                    repository->address.host);
    }
    Url place;
    TRY(url_parse(&start.arena, start.request.url, location, &place, error));
    const char *url = arena_format(&start.arena, "%s%cdigest=" DIGEST_ALGORITHM "%s", place.url,
                                   strchr(place.url, '?') ? '&' : '?', digest_text(digest).text);
    SCOPED(Call)
    end = {repository, web, {"PUT", url, .content_type = OCTETS, .sent = contents}, true};
    return perform(&end, "upload", error);
}

Status repository_put_blob(Repository *repository, Web *web, Bytes contents, Descriptor *blob,
                           bool *sent, Error *error) {
    *blob = (Descriptor){digest_of(contents), (int64_t)contents.size};
    *sent = false;
    Status status = STATUS_UNREACHABLE;
    for (int tried = 0; status == STATUS_UNREACHABLE && tried < UPLOAD_TRIES; tried++) {
        bool found = false;
        TRY(repository_has_blob(repository, web, &blob->digest, &found, error));
        *sent |= !found;
        status = found ? STATUS_OK : upload(repository, web, contents, &blob->digest, error);
    }
    return status;
}
