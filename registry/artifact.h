// A build as a registry holds it. Nothing here is trusted: the device checks the signatures, and
// each blob against the signed manifest.
#pragma once

#include "artifacts/answer.h"
#include "registry/layers.h"

// Start it as {0}.
typedef struct Artifact {
    Repository *repository;
    Digest digest; // of its OCI manifest
    Listing listing;
    Bytes document; // the farm's signed answer
    Bytes manifest; // as it was signed
    Answer answer;
    Arena arena;
} Artifact;

// Reads the OCI manifest and the index of a tag or a digest.
Status artifact_list(Repository *repository, Web *web, const char *version, Artifact *artifact,
                     Error *error);
// Then reads the signed documents.
Status artifact_read_answer(Artifact *artifact, Web *web, Error *error);
void Artifact_release(Artifact *artifact);

// The nonce of the answer that is pushed to a tag. A registry cannot get the farm to sign one, and
// so cannot pass off what was pushed to one tag as meant for another.
Digest artifact_nonce(const char *tag);

// A blob in a part.
typedef struct {
    Digest digest;
    int64_t offset, packed_bytes;
} PartBlob;

// A part of a layer, which one request fetches.
typedef struct {
    const Descriptor *layer;
    int64_t offset, bytes;
    LIST(PartBlob) blobs;
} LayerPart;

typedef LIST(LayerPart) LayerParts;

// The parts that hold these blobs, each once, and little else.
Status artifact_find_parts(const Artifact *artifact, const DigestList *sorted, Arena *arena,
                           LayerParts *parts, Error *error);
