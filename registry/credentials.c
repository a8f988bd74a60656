#include "registry/credentials.h"

#include <openssl/evp.h>
#include <string.h>
#include <strings.h>

#include "artifacts/message.h"
#include "base/environment.h"
#include "base/file.h"
#include "base/subprocess.h"
#include "registry/address.h"

// What Docker files Docker Hub's credentials under.
#define DOCKER_HUB_SERVER "https://index.docker.io/v1/"
// A helper's name for the user when its secret is a refresh token.
#define TOKEN_USER "<token>"

// NULL unless there is a text that is not empty.
static const char *text_in(Arena *arena, const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text && text[0] ? arena_format(arena, "%s", text) : NULL;
}

static const char *basic_of(Arena *arena, const char *user, const char *password) {
    const char *pair = arena_format(arena, "%s:%s", user, password ? password : "");
    char *encoded = NEW_ARRAY(arena, char, (2 * strlen(pair)) + 4);
    EVP_EncodeBlock((uint8_t *)encoded, (const uint8_t *)pair, (int)strlen(pair));
    return arena_format(arena, "Basic %s", encoded);
}

// A key is a host, or a URL of one. The host itself goes first.
static json_t *find_entry(Arena *arena, json_t *table, const char *host) {
    json_t *found = json_object_get(table, host);
    const char *key = NULL;
    json_t *entry = NULL;
    json_object_foreach(table, key, entry) {
        const char *scheme_end = strstr(key, "://");
        const char *rest = scheme_end ? scheme_end + strlen("://") : key;
        const char *named = arena_copy(arena, rest, strcspn(rest, "/"));
        if (!found && strcasecmp(registry_usual_host(named), host) == 0) {
            found = entry;
        }
    }
    return found;
}

static Status ask_helper(const char *helper, const char *host, Arena *arena,
                         Credentials *credentials, Error *error) {
    const char *program = arena_format(arena, "docker-credential-%s", helper);
    const char *server = strcmp(host, DOCKER_HUB) == 0 ? DOCKER_HUB_SERVER : host;
    SCOPED(Buffer) printed = {0};
    bool succeeded = false;
    if (subprocess_run((const char *[]){program, "get", NULL}, bytes_of_text(server), &printed,
                       &succeeded, error) != STATUS_OK) {
        error->status = STATUS_FAILED;
        return error_prefix(error, "%s names a credential helper", credentials->file);
    }
    const char *text = buffer_text(&printed);
    if (!succeeded) {
        return strstr(text, "credentials not found")
                   ? STATUS_OK
                   : FAIL(error, STATUS_FAILED, "%s has failed: %.*s", program,
                          (int)strcspn(text, "\n"), text);
    }
    // A parser's message could quote the secret.
    SCOPED(Json) json = json_loads(text, 0, NULL);
    const char *user = text_in(arena, json, "Username");
    const char *secret = text_in(arena, json, "Secret");
    if (!json_is_object(json)) {
        return FAIL(error, STATUS_FAILED, "%s printed no JSON object", program);
    }
    if (user && strcmp(user, TOKEN_USER) == 0) {
        credentials->refresh_token = secret;
    } else if (user) {
        credentials->basic = basic_of(arena, user, secret);
    }
    return STATUS_OK;
}

static void read_entry(const json_t *entry, Arena *arena, Credentials *credentials) {
    const char *encoded = text_in(arena, entry, "auth");
    const char *user = text_in(arena, entry, "username");
    if (encoded) {
        credentials->basic =
            arena_format(arena, "Basic %.*s", (int)strcspn(encoded, "\r\n"), encoded);
    } else if (user) {
        credentials->basic = basic_of(arena, user, text_in(arena, entry, "password"));
    }
    credentials->refresh_token = text_in(arena, entry, "identitytoken");
    credentials->bearer = text_in(arena, entry, "registrytoken");
}

Status credentials_find(const char *host, Arena *arena, Credentials *credentials, Error *error) {
    const char *folder = environment_text(
        "DOCKER_CONFIG", arena_format(arena, "%s/.docker", environment_text("HOME", "")));
    *credentials =
        (Credentials){.file = environment_text("REGISTRY_AUTH_FILE",
                                               arena_format(arena, "%s/config.json", folder))};
    SCOPED(Buffer) contents = {0};
    Status status = file_read(credentials->file, &contents, error);
    Bytes text = bytes_without_mark(buffer_bytes(&contents));
    if (status != STATUS_OK || text.size == 0) {
        return status == STATUS_NOT_FOUND ? STATUS_OK : status;
    }
    json_error_t fault;
    SCOPED(Json) json = json_loadb((const char *)text.data, text.size, 0, &fault);
    if (!json) {
        return FAIL(error, STATUS_INVALID, "%s is not JSON, at line %d", credentials->file,
                    fault.line);
    }
    const char *helper =
        json_string_value(find_entry(arena, json_object_get(json, "credHelpers"), host));
    helper = helper ? helper : text_in(arena, json, "credsStore");
    TRY(helper && helper[0] ? ask_helper(helper, host, arena, credentials, error) : STATUS_OK);
    if (!credentials->basic && !credentials->refresh_token) {
        read_entry(find_entry(arena, json_object_get(json, "auths"), host), arena, credentials);
    }
    return STATUS_OK;
}
