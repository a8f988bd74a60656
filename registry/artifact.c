#include "registry/artifact.h"

#include <stdlib.h>
#include <string.h>

enum {
    GAP_BYTES = 16 << 10, // that cost less than another request
    PART_BYTES = 16 << 20,
};

void Artifact_release(Artifact *artifact) {
    Arena_release(&artifact->arena);
}

static Status blame(const Artifact *artifact, Status status, Error *error) {
    return status == STATUS_OK
               ? STATUS_OK
               : error_prefix(error, "%s", repository_address(artifact->repository)->text);
}

Status artifact_list(Repository *repository, Web *web, const char *version, Artifact *artifact,
                     Error *error) {
    artifact->repository = repository;
    SCOPED(Buffer) text = {0};
    TRY(repository_get_manifest(repository, web, version, &text, error));
    artifact->digest = digest_of(buffer_bytes(&text));
    const char *named = strchr(version, ':');
    if (named && strcmp(named + 1, digest_text(&artifact->digest).text) != 0) {
        return FAIL(error, STATUS_DAMAGED, "the registry sent another manifest than %s", version);
    }
    Listing *listing = &artifact->listing;
    Arena *arena = &artifact->arena;
    TRY(blame(artifact, listing_decode(arena, buffer_bytes(&text), listing, error), error));
    TRY(repository_get_blob(repository, web, &listing->index, &text, error));
    return blame(artifact, listing_decode_index(arena, buffer_bytes(&text), listing, error), error);
}

Status artifact_read_answer(Artifact *artifact, Web *web, Error *error) {
    SCOPED(Buffer) reply = {0};
    TRY(repository_get_blob(artifact->repository, web, &artifact->listing.answer, &reply, error));
    Arena *arena = &artifact->arena;
    Status status =
        answer_split(buffer_keep(&reply, arena), &artifact->document, &artifact->manifest, error);
    TRY(blame(artifact, status, error));
    return blame(artifact, answer_decode(arena, artifact->document, &artifact->answer, error),
                 error);
}

Digest artifact_nonce(const char *tag) {
    char text[NAME_LIMIT_BYTES + 32];
    snprintf(text, sizeof text, "croft-push %s", tag);
    return digest_of(bytes_of_text(text));
}

static void add_to_parts(Arena *arena, const Layer *layer, PartBlob blob, LayerParts *parts) {
    int64_t start = blob.offset - (int64_t)sizeof(uint32_t);
    int64_t end = blob.offset + blob.packed_bytes;
    LayerPart *last = parts->count ? &parts->items[parts->count - 1] : NULL;
    if (!last || last->layer != &layer->stored || start - last->offset - last->bytes > GAP_BYTES ||
        end - last->offset > PART_BYTES) {
        PUSH(arena, parts, (LayerPart){&layer->stored, start});
        last = &parts->items[parts->count - 1];
    }
    last->bytes = end - last->offset;
    blob.offset -= last->offset;
    PUSH(arena, &last->blobs, blob);
}

Status artifact_find_parts(const Artifact *artifact, const DigestList *sorted, Arena *arena,
                           LayerParts *parts, Error *error) {
    Batch all;
    TRY(batch_of_manifest(arena, artifact->manifest, &all, error));
    bool *taken = NEW_ARRAY(arena, bool, sorted->count);
    int missing = sorted->count;
    FOR_EACH (layer, artifact->listing.layers) {
        int64_t offset = 0;
        for (int i = 0; missing > 0 && i < layer->numbers.count; i++) {
            int number = layer->numbers.items[i];
            int64_t bytes = layer->packed_bytes.items[i];
            offset += (int64_t)sizeof(uint32_t) + bytes;
            const Digest *found =
                number < all.blobs.count
                    ? bsearch(&all.blobs.items[number].digest, sorted->items, (size_t)sorted->count,
                              sizeof(Digest), digest_compare)
                    : NULL;
            if (found && !taken[found - sorted->items]) {
                taken[found - sorted->items] = true;
                missing--;
                add_to_parts(arena, layer, (PartBlob){*found, offset - bytes, bytes}, parts);
            }
        }
    }
    return missing == 0 ? STATUS_OK
                        : FAIL(error, STATUS_DAMAGED, "%s lacks %d of the build's blobs",
                               repository_address(artifact->repository)->text, missing);
}
