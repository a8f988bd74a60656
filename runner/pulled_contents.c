// Puts a build's weights and derived buffers in memory. Those of the cache are mapped files. Those
// of a bundle are read, checked and derived anew, so running one writes nothing.
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#include "artifacts/chunk.h"
#include "artifacts/kernel_abi.h"
#include "base/integer.h"
#include "runner/pulled.h"

// Most of a model's tensors are biases and scales, which take longer to map than to copy.
enum { SMALL_BYTES = 15 << 10 };

// Memory that lasts as long as the build, which owns it.
static Status reserve(PulledBuild *build, int64_t bytes, MappedFile *memory, Error *error) {
    if (bytes <= SMALL_BYTES) {
        uint8_t *room = arena_allocate(&build->arena, (size_t)bytes + KERNEL_ALIGNMENT, 1);
        room += floor_modulo(-(int64_t)room, KERNEL_ALIGNMENT);
        *memory = (MappedFile){{room, (size_t)bytes}};
        return STATUS_OK;
    }
    void *data =
        mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) {
        return error_from_errno(error, "cannot hold a weight of %" PRId64 " bytes", bytes);
    }
    madvise(data, (size_t)bytes, MADV_HUGEPAGE);
    *memory = (MappedFile){{data, (size_t)bytes}, .mapped = true};
    PUSH(&build->arena, &build->files, *memory);
    return STATUS_OK;
}

static Status load_cached(const Cache *cache, PulledBuild *build, const Digest *key, int64_t bytes,
                          MappedFile *file, Error *error) {
    if (bytes <= SMALL_BYTES) {
        TRY(reserve(build, bytes, file, error));
        return bytes ? cache_read_tensor(cache, key, bytes, (uint8_t *)file->bytes.data, error)
                     : STATUS_OK;
    }
    *file = (MappedFile){0};
    Status status = cache_map_tensor(cache, key, bytes, file, error);
    PUSH(&build->arena, &build->files, *file);
    return status;
}

static Status load_bundled(PulledBuild *build, const ManifestWeight *weight, MappedFile *memory,
                           Error *error) {
    TRY(reserve(build, weight->bytes, memory, error));
    SCOPED(Buffer) chunk = {0};
    for (int i = 0; i < weight->chunks.count; i++) {
        int64_t offset = (int64_t)i * CHUNK_BYTES;
        buffer_clear(&chunk);
        TRY(bundle_read_blob(build->bundle, &weight->chunks.items[i], &chunk, error));
        if ((int64_t)chunk.size != smaller(weight->bytes - offset, CHUNK_BYTES)) {
            return FAIL(error, STATUS_DAMAGED, "a chunk of %s is not as long as the manifest says",
                        weight->name);
        }
        memcpy((uint8_t *)memory->bytes.data + offset, chunk.data, chunk.size);
    }
    return STATUS_OK;
}

Status pulled_load_weight(const Cache *cache, PulledBuild *build, const ManifestWeight *weight,
                          Bytes *contents, Error *error) {
    Digest key = manifest_weight_digest(weight);
    MappedFile file = {0};
    TRY(build->bundle ? load_bundled(build, weight, &file, error)
                      : load_cached(cache, build, &key, weight->bytes, &file, error));
    *contents = file.bytes;
    return STATUS_OK;
}

Status pulled_load_buffer(const Cache *cache, PulledBuild *build, PulledFunction *function,
                          int32_t number, Error *error) {
    const PlanBuffer *buffer = &function->plan.buffers.items[number];
    MappedFile *file = &function->files[number];
    TRY(build->bundle
            ? load_bundled(build, manifest_weight(&build->manifest, buffer->name), file, error)
            : load_cached(cache, build, &function->keys[number], buffer->bytes, file, error));
    function->contents[number] = file->bytes;
    // What must come from the disk is then cached in large pages, which take few faults to map, now
    // and at each later start. Of a table, only some rows are wanted.
    if (!build->bundle && file->mapped && !buffer->looked_up) {
        madvise((void *)file->bytes.data, file->bytes.size, MADV_HUGEPAGE);
    }
    return STATUS_OK;
}

static void forget(void *function, int32_t buffer, Bytes part) {
    file_forget(&((PulledFunction *)function)->files[buffer], part);
}

// No file is behind a bundle's memory, so what is forgotten is lost.
static void forget_unless_used(void *function, int32_t buffer, Bytes part) {
    if (!((PulledFunction *)function)->used[buffer]) {
        forget(function, buffer, part);
    }
}

ProgramParts pulled_program_parts(const PulledBuild *build, PulledFunction *function,
                                  bool copies_weights) {
    return (ProgramParts){.plan = &function->plan,
                          .variants = function->variants,
                          .contents = function->contents,
                          .spent = build->bundle ? forget_unless_used : forget,
                          .owner = function,
                          .copies_weights = copies_weights && !build->bundle};
}

typedef struct {
    PulledBuild *build;
    PulledFunction *function;
    const Interruption *interruption;
} Unpacking;

static Status keep_derived(void *context, int32_t buffer, Bytes contents, Error *error) {
    const Unpacking *unpacking = context;
    MappedFile *kept = &unpacking->function->files[buffer];
    TRY(interruption_check(unpacking->interruption, error));
    TRY(reserve(unpacking->build, (int64_t)contents.size, kept, error));
    if (contents.size) {
        memcpy((uint8_t *)kept->bytes.data, contents.data, contents.size);
    }
    unpacking->function->contents[buffer] = kept->bytes;
    return STATUS_OK;
}

bool pulled_derives(const BuildRequest *request, const PulledBuild *build) {
    return build->bundle && request->device->binds_host_memory;
}

Status pulled_load_function(const BuildRequest *request, PulledBuild *build, const char *wanted,
                            PulledFunction *function, Error *error) {
    const ManifestFunction *listed = NULL;
    TRY(pulled_find_function(build, wanted, &listed, error));
    TRY(pulled_read_function(&request->cache, build, listed, function, error));
    for (int i = 0; i < function->plan.buffers.count; i++) {
        PlanBufferKind kind = function->plan.buffers.items[i].kind;
        bool cached =
            function->used[i] && (kind == PLAN_BUFFER_WEIGHT || kind == PLAN_BUFFER_DERIVED);
        if (build->bundle ? kind == PLAN_BUFFER_WEIGHT : cached) {
            TRY(interruption_check(&request->interruption, error));
            TRY(pulled_load_buffer(&request->cache, build, function, i, error));
        }
    }
    if (!pulled_derives(request, build)) {
        return STATUS_OK;
    }
    ProgramParts parts = pulled_program_parts(build, function, false);
    return program_derive(request->device, &parts, keep_derived,
                          &(Unpacking){build, function, &request->interruption}, error);
}
