#include "artifacts/batch.h"

#include <stdlib.h>
#include <string.h>

#include "artifacts/chunk.h"
#include "base/integer.h"

static const char HEX[] = "0123456789abcdef";

static void add(Arena *arena, Batch *all, const Digest *digest, int64_t chunk_bytes) {
    PUSH(arena, &all->blobs, (BatchBlob){*digest, all->blobs.count, chunk_bytes});
}

static void add_code(Arena *arena, Batch *all, const Manifest *manifest, bool tuned) {
    FOR_EACH (target, manifest->targets) {
        if ((target->hardware != NULL) != tuned) {
            continue;
        }
        FOR_EACH (function, target->functions) {
            add(arena, all, &function->plan, 0);
            FOR_EACH (variant, function->variants) {
                add(arena, all, variant, 0);
            }
        }
    }
}

Status batch_of_manifest(Arena *arena, Bytes signed_manifest, Batch *all, Error *error) {
    SCOPED(Arena) scratch = {0};
    Manifest manifest;
    TRY(manifest_decode(&scratch, signed_manifest, &manifest, error));
    *all = (Batch){digest_of(signed_manifest)};
    add(arena, all, &manifest.source, 0);
    add_code(arena, all, &manifest, false);
    FOR_EACH (weight, manifest.weights) {
        for (int i = 0; i < weight->chunks.count; i++) {
            add(arena, all, &weight->chunks.items[i],
                smaller(weight->bytes - ((int64_t)i * CHUNK_BYTES), CHUNK_BYTES));
        }
    }
    add_code(arena, all, &manifest, true);
    return STATUS_OK;
}

Batch batch_choose(Arena *arena, const Batch *all, const DigestList *sorted) {
    Batch chosen = {all->manifest};
    bool *taken = NEW_ARRAY(arena, bool, sorted->count);
    for (int i = 0; sorted->count > 0 && i < all->blobs.count; i++) {
        const BatchBlob *blob = &all->blobs.items[i];
        const Digest *found = bsearch(&blob->digest, sorted->items, (size_t)sorted->count,
                                      sizeof(Digest), digest_compare);
        if (found && !taken[found - sorted->items]) {
            taken[found - sorted->items] = true;
            PUSH(arena, &chosen.blobs, *blob);
        }
    }
    return chosen;
}

Batch batch_take(Batch *rest, int64_t bytes) {
    Batch taken = {rest->manifest, {rest->blobs.items}};
    while (rest->blobs.count > 0 && bytes > 0 &&
           rest->blobs.items->number - taken.blobs.items->number < BATCH_SPAN) {
        bytes -= rest->blobs.items->chunk_bytes;
        rest->blobs.items++;
        rest->blobs.count--;
        taken.blobs.count++;
    }
    return taken;
}

static Status refuse_name(Error *error) {
    return FAIL(error, STATUS_INVALID,
                "the URL does not name a batch of blobs: expected MANIFEST.FIRST.BITS");
}

Status batch_read_manifest(const char *name, Digest *manifest, Error *error) {
    DigestText start = {0};
    memcpy(start.text, name, strnlen(name, sizeof start.text - 1));
    return digest_parse(start.text, manifest) && name[sizeof start.text - 1] == '.'
               ? STATUS_OK
               : refuse_name(error);
}

Status batch_read_name(Arena *arena, const char *name, const Batch *all, Batch *named,
                       Error *error) {
    char *digits = NULL;
    long long first = strtoll(name + sizeof(DigestText), &digits, 10);
    if (first < 0 || first >= all->blobs.count || *digits != '.') {
        return refuse_name(error);
    }
    digits++;
    if (digits[strspn(digits, HEX)] || strlen(digits) > BATCH_SPAN / 4) {
        return refuse_name(error);
    }
    *named = (Batch){all->manifest};
    for (int bit = 0; digits[bit / 4]; bit++) {
        if ((strchr(HEX, digits[bit / 4]) - HEX) >> (bit % 4) & 1) {
            if (first + bit >= all->blobs.count) {
                return refuse_name(error);
            }
            PUSH(arena, &named->blobs, all->blobs.items[first + bit]);
        }
    }
    return named->blobs.count > 0 ? STATUS_OK : refuse_name(error);
}

Status batch_append_path(const char *route, const Batch *batch, Buffer *path, Error *error) {
    int first = batch->blobs.items[0].number;
    uint8_t digits[BATCH_SPAN / 4] = {0};
    int count = 0;
    FOR_EACH (blob, batch->blobs) {
        int bit = blob->number - first;
        digits[bit / 4] |= 1 << (bit % 4);
        count = (bit / 4) + 1;
    }
    buffer_format(path, "%s%s.%d.", route, digest_text(&batch->manifest).text, first);
    for (int i = 0; i < count; i++) {
        buffer_append(path, &HEX[digits[i]], 1);
    }
    return buffer_status(path, error);
}
