// One repository of a registry, by the OCI distribution specification. It logs in when the registry
// asks, with a password or through Docker's token service. Any thread may use it, each with its own
// Web.
#pragma once

#include "artifacts/message.h"
#include "artifacts/web.h"
#include "registry/address.h"

#define OCI_MANIFEST_TYPE "application/vnd.oci.image.manifest.v1+json"

enum { OCI_MANIFEST_LIMIT_BYTES = 4 << 20 };

typedef struct Repository Repository;
typedef Repository *OpenRepository;

// Sends nothing yet. A loopback host is plain HTTP, and any other HTTPS.
Status repository_open(const RegistryAddress *address, bool writes, Repository **repository,
                       Error *error);
void OpenRepository_release(OpenRepository *repository);
const RegistryAddress *repository_address(const Repository *repository);

// `version` is a tag or a digest. Each replaces the contents of its buffer.
Status repository_get_manifest(Repository *repository, Web *web, const char *version,
                               Buffer *manifest, Error *error);
// The digest of that manifest, from its headers alone where the registry gives it there.
Status repository_find_manifest(Repository *repository, Web *web, const char *version,
                                Digest *digest, Error *error);
Status repository_put_manifest(Repository *repository, Web *web, Bytes manifest, Error *error);
// A JSON list of the first page of tags, in lexical order.
Status repository_list_tags(Repository *repository, Web *web, json_t **tags, Error *error);

typedef struct {
    Digest digest;
    int64_t bytes;
} Descriptor;

// Checks it against the digest.
Status repository_get_blob(Repository *repository, Web *web, const Descriptor *blob,
                           Buffer *contents, Error *error);
Status repository_get_part(Repository *repository, Web *web, const Descriptor *blob, int64_t offset,
                           int64_t bytes, Buffer *contents, Error *error);
Status repository_has_blob(Repository *repository, Web *web, const Digest *digest, bool *found,
                           Error *error);
// Sends it unless the repository has it, and sets `sent` if it did.
Status repository_put_blob(Repository *repository, Web *web, Bytes contents, Descriptor *blob,
                           bool *sent, Error *error);
