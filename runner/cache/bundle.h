// A bundle carries a build to machines with no network. It is a zip file of these entries:
//
//   manifest        as the farm signed it
//   blobs/DIGEST    the plain bytes of a plan, a variant, the source or a chunk of a weight
//
// It holds every weight, and the code of any of the build's targets.
#pragma once

#include "artifacts/client.h"
#include "artifacts/manifest.h"

#define BUNDLE_MANIFEST "manifest"
#define BUNDLE_BLOBS "blobs/"

typedef struct Bundle Bundle;
typedef Bundle *OpenBundle;

// Whether an operand names a bundle, and not a reference or a model's file.
bool bundle_is_path(const char *text);

// Reading. Any number of threads may read one bundle.
Status bundle_open(const char *path, Bundle **bundle, Error *error);
void OpenBundle_release(OpenBundle *bundle);
const char *bundle_path(const Bundle *bundle);
// Appends the manifest, unchecked.
Status bundle_read_manifest(Bundle *bundle, Buffer *manifest, Error *error);
// Appends a blob. STATUS_DAMAGED unless it has the digest that names it.
Status bundle_read_blob(Bundle *bundle, const Digest *digest, Buffer *plain, Error *error);
bool bundle_has_blob(Bundle *bundle, const Digest *digest);
// Drops the targets whose code the bundle lacks.
void bundle_keep_targets(Bundle *bundle, Manifest *manifest);

typedef struct {
    Bytes signed_manifest;
    const Manifest *manifest; // with only the targets to write
    bool with_source;         // which the reference device runs
    Client *client;
    // Unless it is NULL, it is called as weights arrive.
    void (*progress)(int64_t done_bytes, int64_t total_bytes);
} BundleContents;

// Holds one blob in memory at a time. The file appears whole or not at all, and the same contents
// give the same bytes. It is for commands alone: see base/partial.h.
Status bundle_write(const char *path, const BundleContents *contents, Error *error);
