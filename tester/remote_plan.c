#include "tester/remote_plan.h"

#include "runner/cache/pulled.h"

Status remote_plan_read(Client *client, const char *reference, const char *function, Arena *arena,
                        Manifest *manifest, Plan *plan, Error *error) {
    SCOPED(Buffer) bytes = {0};
    TRY(client_get_manifest(client, reference, NULL, NULL, &bytes, error));
    TRY(manifest_decode(arena, buffer_bytes(&bytes), manifest, error));
    if (manifest->targets.count == 0) {
        return FAIL(error, STATUS_DAMAGED, "the manifest has no target");
    }
    PulledBuild build = {.manifest = *manifest, .target = manifest->targets.items};
    const ManifestFunction *found = NULL;
    TRY(pulled_find_function(&build, function, &found, error));
    buffer_clear(&bytes);
    TRY(client_get_blob(client, &found->plan, &bytes, error));
    return plan_decode(arena, buffer_keep(&bytes, arena), plan, error);
}

Status remote_file_read(Client *client, const ManifestWeight *file, Arena *arena, Bytes *contents,
                        Error *error) {
    SCOPED(Buffer) whole = {0};
    FOR_EACH (chunk, file->chunks) {
        SCOPED(Buffer) part = {0};
        TRY(client_get_blob(client, chunk, &part, error));
        buffer_append(&whole, part.data, part.size);
    }
    *contents = buffer_keep(&whole, arena);
    return buffer_status(&whole, error);
}
