// Puts a build's weights and derived buffers in memory. Those of the cache are mapped files. Those
// of a bundle are read, checked and derived anew, so running one writes nothing.
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#include "artifacts/chunk.h"
#include "base/integer.h"
#include "runner/pulled.h"

Status pulled_map_tensor(const Cache *cache, PulledBuild *build, const Digest *key, int64_t bytes,
                         Bytes *contents, Error *error) {
    if (bytes == 0) {
        *contents = bytes_of_text("");
        return STATUS_OK;
    }
    MappedFile file = {0};
    Status status = cache_map_tensor(cache, key, bytes, &file, error);
    PUSH(&build->arena, &build->files, file);
    *contents = file.bytes;
    return status;
}

// Memory that lasts as long as the build.
static Status reserve(PulledBuild *build, int64_t bytes, Bytes *memory, Error *error) {
    size_t mapped_bytes = (size_t)larger(bytes, 1);
    void *data =
        mmap(NULL, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) {
        return error_from_errno(error, "cannot hold a weight of %" PRId64 " bytes", bytes);
    }
    madvise(data, mapped_bytes, MADV_HUGEPAGE);
    PUSH(&build->arena, &build->files, (MappedFile){{data, mapped_bytes}, .mapped = true});
    *memory = (Bytes){data, (size_t)bytes};
    return STATUS_OK;
}

Status pulled_map_weight(const Cache *cache, PulledBuild *build, const ManifestWeight *weight,
                         Bytes *contents, Error *error) {
    if (!build->bundle) {
        Digest key = manifest_weight_digest(weight);
        return pulled_map_tensor(cache, build, &key, weight->bytes, contents, error);
    }
    TRY(reserve(build, weight->bytes, contents, error));
    SCOPED(Buffer) chunk = {0};
    for (int i = 0; i < weight->chunks.count; i++) {
        int64_t offset = (int64_t)i * CHUNK_BYTES;
        buffer_clear(&chunk);
        TRY(bundle_read_blob(build->bundle, &weight->chunks.items[i], &chunk, error));
        if ((int64_t)chunk.size != smaller(weight->bytes - offset, CHUNK_BYTES)) {
            return FAIL(error, STATUS_DAMAGED, "a chunk of %s is not as long as the manifest says",
                        weight->name);
        }
        memcpy((uint8_t *)contents->data + offset, chunk.data, chunk.size);
    }
    return STATUS_OK;
}

void pulled_forget(void *build, Bytes contents) {
    FOR_EACH (file, ((PulledBuild *)build)->files) {
        file_forget(file, contents);
    }
}

typedef struct {
    PulledBuild *build;
    PulledFunction *function;
} Unpacking;

// No file is behind this memory, so what is forgotten is lost.
static void drop_unless_used(void *owner, Bytes contents) {
    const Unpacking *unpacking = owner;
    const PulledFunction *function = unpacking->function;
    for (int i = 0; i < function->plan.buffers.count; i++) {
        if (function->contents[i].data == contents.data && !function->used[i]) {
            pulled_forget(unpacking->build, contents);
        }
    }
}

static Status keep_derived(void *context, int32_t buffer, Bytes contents, Error *error) {
    const Unpacking *unpacking = context;
    Bytes *kept = &unpacking->function->contents[buffer];
    TRY(reserve(unpacking->build, (int64_t)contents.size, kept, error));
    if (contents.size) {
        memcpy((uint8_t *)kept->data, contents.data, contents.size);
    }
    return STATUS_OK;
}

static Status unpack_contents(const BuildRequest *request, PulledBuild *build,
                              PulledFunction *function, Error *error) {
    for (int i = 0; i < function->plan.buffers.count; i++) {
        const PlanBuffer *buffer = &function->plan.buffers.items[i];
        if (buffer->kind == PLAN_BUFFER_WEIGHT) {
            TRY(pulled_map_weight(&request->cache, build,
                                  manifest_weight(&build->manifest, buffer->name),
                                  &function->contents[i], error));
        }
    }
    Unpacking unpacking = {build, function};
    ProgramParts parts = {&function->plan, function->variants, function->contents, drop_unless_used,
                          &unpacking};
    return program_derive(request->device, &parts, keep_derived, &unpacking, error);
}

Status pulled_load_function(const BuildRequest *request, PulledBuild *build, const char *wanted,
                            PulledFunction *function, Error *error) {
    const ManifestFunction *listed = NULL;
    TRY(pulled_find_function(build, wanted, &listed, error));
    TRY(pulled_read_function(&request->cache, build, listed, function, error));
    if (build->bundle) {
        return unpack_contents(request, build, function, error);
    }
    for (int i = 0; i < function->plan.buffers.count; i++) {
        const PlanBuffer *buffer = &function->plan.buffers.items[i];
        if (function->used[i] &&
            (buffer->kind == PLAN_BUFFER_WEIGHT || buffer->kind == PLAN_BUFFER_DERIVED)) {
            TRY(pulled_map_tensor(&request->cache, build, &function->keys[i], buffer->bytes,
                                  &function->contents[i], error));
        }
    }
    return STATUS_OK;
}

ProgramParts pulled_program_parts(PulledBuild *build, const PulledFunction *function,
                                  bool copies_weights) {
    ProgramParts parts = {&function->plan, function->variants, function->contents};
    if (!build->bundle) {
        parts.spent = pulled_forget;
        parts.owner = build;
        parts.copies_weights = copies_weights;
    }
    return parts;
}
