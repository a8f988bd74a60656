#include "registry/address.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/digest.h"

#define LOWER_ALPHANUMERICS "abcdefghijklmnopqrstuvwxyz0123456789"

const char *registry_usual_host(const char *host) {
    return strcmp(host, "index." DOCKER_HUB) == 0 || strcmp(host, "registry-1." DOCKER_HUB) == 0
               ? DOCKER_HUB
               : host;
}

// Words with one of "/", ".", "_", "__" or any number of "-" between two.
static bool is_repository(const char *text) {
    for (size_t word = 0; (word = strspn(text, LOWER_ALPHANUMERICS)) > 0;) {
        text += word;
        if (!*text) {
            return true;
        }
        size_t dashes = strspn(text, "-");
        size_t others = strncmp(text, "__", 2) == 0 ? 2 : strchr("/._", *text) != NULL;
        text += dashes + others;
    }
    return false;
}

static Status read_version(const char *text, RegistryAddress *address, Error *error) {
    address->is_digest = text[0] == '@';
    const char *version = text[0] ? text + 1 : "latest";
    if (!address->is_digest) {
        TRY(name_check("tag", version, error));
    } else if (strncmp(version, DIGEST_ALGORITHM, strlen(DIGEST_ALGORITHM)) != 0 ||
               !digest_parse(version + strlen(DIGEST_ALGORITHM), &(Digest){0})) {
        return FAIL(error, STATUS_INVALID,
                    "\"%.200s\" is not " DIGEST_ALGORITHM " and 64 lower-case hex digits", version);
    }
    snprintf(address->version, sizeof address->version, "%s", version);
    return STATUS_OK;
}

Status registry_address_parse(const char *text, RegistryAddress *address, Error *error) {
    *address = (RegistryAddress){0};
    bool has_scheme = reference_is_in_registry(text);
    const char *given = text + (has_scheme ? strlen(REGISTRY_SCHEME) : 0);
    char host[REGISTRY_PART_BYTES] = {0};
    size_t host_bytes = strcspn(given, "/");
    for (size_t i = 0; i < host_bytes && i + 1 < sizeof host; i++) {
        host[i] = (char)tolower((uint8_t)given[i]);
    }
    if (!has_scheme || !host_bytes || !given[host_bytes] ||
        strspn(host, LOWER_ALPHANUMERICS ".-:[]") < host_bytes) {
        return FAIL(error, STATUS_INVALID,
                    "\"%.300s\" is not " REGISTRY_SCHEME "HOST/REPOSITORY:TAG", text);
    }
    snprintf(address->host, sizeof address->host, "%s", registry_usual_host(host));
    const char *path = given + host_bytes + 1;
    int length = (int)strcspn(path, ":@");
    if (snprintf(address->repository, sizeof address->repository, "%.*s", length, path) >=
            REGISTRY_PART_BYTES ||
        !is_repository(address->repository)) {
        return FAIL(error, STATUS_INVALID,
                    "\"%s\" cannot be a repository: use up to 255 lower-case letters and digits, "
                    "with \"/\", \".\", \"_\" or \"-\" between them",
                    address->repository);
    }
    if (strcmp(address->host, DOCKER_HUB) == 0 && !strchr(address->repository, '/')) {
        snprintf(address->repository, sizeof address->repository, "library/%.*s", length, path);
    }
    TRY(read_version(path + length, address, error));
    snprintf(address->text, sizeof address->text, REGISTRY_SCHEME "%s/%s%c%s", address->host,
             address->repository, address->is_digest ? '@' : ':', address->version);
    return STATUS_OK;
}
