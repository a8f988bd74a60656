// Where a build lies in an OCI registry.
//
//   address = "oci://" HOST [":" PORT] "/" REPOSITORY [":" TAG | "@sha256:" HEX]
#pragma once

#include "artifacts/reference.h"

enum { REGISTRY_PART_BYTES = 256 };

typedef struct {
    char host[REGISTRY_PART_BYTES]; // with its port
    char repository[REGISTRY_PART_BYTES];
    char version[NAME_LIMIT_BYTES + 1]; // a tag, which is "latest" if none was given, or a digest
    bool is_digest;
    char text[3 * REGISTRY_PART_BYTES]; // the one spelling of all that
} RegistryAddress;

Status registry_address_parse(const char *text, RegistryAddress *address, Error *error);
// Docker Hub goes by several names. For any of them this gives "docker.io", and else `host`.
const char *registry_usual_host(const char *host);

#define DOCKER_HUB "docker.io"
#define DIGEST_ALGORITHM "sha256:"
