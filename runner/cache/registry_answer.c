#include "runner/cache/registry_answer.h"

#include <string.h>

#include "registry/succession.h"
#include "runner/cache/headroom.h"
#include "runner/cache/trust.h"

// A note is the digest of its JSON, since a bit that made a number larger would refuse every later
// answer, and then the JSON.
static Status encode_note(const Succession *taken, Buffer *note, Error *error) {
    SCOPED(Json) json = json_of_succession(taken);
    SCOPED(Buffer) text = {0};
    TRY(json_append(json, &text, error));
    Digest check = digest_of(buffer_bytes(&text));
    buffer_format(note, "%s %s", digest_text(&check).text, buffer_text(&text));
    return buffer_status(note, error);
}

// All zeros if it is empty or damaged.
static Succession decode_note(const char *note) {
    const char *text = strchr(note, ' ');
    text = text ? text + 1 : "";
    Digest check = digest_of(bytes_of_text(text));
    SCOPED(Json) json = json_loads(text, 0, NULL);
    return strncmp(note, digest_text(&check).text, sizeof(DigestText) - 1) == 0
               ? json_read_succession(json)
               : (Succession){0};
}

static Status note_move(const Cache *cache, const Artifact *artifact, Error *error) {
    SCOPED(Arena) arena = {0};
    Manifest manifest;
    TRY(manifest_decode(&arena, artifact->manifest, &manifest, error));
    const RegistryAddress *address = repository_address(artifact->repository);
    Digest name = digest_of(bytes_of_text(address->text));
    Path path = cache_digest_path(cache, CACHE_MOVES, &name);
    SCOPED(Buffer) old = {0};
    Status status = file_read(path.text, &old, error);
    TRY(status == STATUS_NOT_FOUND ? STATUS_OK : status);
    Succession taken = decode_note(buffer_text(&old));
    TRY(succession_follow(&taken, address, &artifact->answer, manifest.build, error));
    SCOPED(Buffer) note = {0};
    TRY(encode_note(&taken, &note, error));
    if (strcmp(buffer_text(&note), buffer_text(&old)) == 0) {
        return STATUS_OK;
    }
    TRY(file_make_folders(cache_path(cache, CACHE_MOVES, "").text, error));
    return headroom_replace_file(cache, &path, buffer_bytes(&note), error);
}

Status registry_answer_take(const Cache *cache, const Artifact *artifact, Buffer *manifest,
                            Error *error) {
    const RegistryAddress *address = repository_address(artifact->repository);
    // As a bundle does, it never pins its own key.
    SignedDocument document = {ANSWER_KIND, artifact->document, .bundle = address->text};
    SCOPED(FileLock) lock = {0};
    TRY(cache_lock(cache, &lock, error));
    TRY(trust_adopt(cache, &document, error));
    Digest digest = digest_of(artifact->manifest);
    if (!digest_equal(&digest, &artifact->answer.manifest)) {
        return FAIL(error, STATUS_DAMAGED, "the manifest of %s is not the one that the farm signed",
                    address->text);
    }
    TRY(address->is_digest ? STATUS_OK : note_move(cache, artifact, error));
    buffer_append(manifest, artifact->manifest.data, artifact->manifest.size);
    return buffer_status(manifest, error);
}
