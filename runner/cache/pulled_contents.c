// Puts a build's weights and derived buffers in memory. Those of the cache are mapped files. Those
// of a bundle are read, checked and derived anew, so running one writes nothing.
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#include "artifacts/chunk.h"
#include "artifacts/kernel_abi.h"
#include "base/integer.h"
#include "runner/cache/pulled.h"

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
    // The list grows first, so that nothing can fail while the memory has no owner.
    PUSH(&build->arena, &build->files, (MappedFile){0});
    void *data =
        mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory for a weight of %" PRId64 " bytes",
                    bytes);
    }
    madvise(data, (size_t)bytes, MADV_HUGEPAGE);
    *memory = (MappedFile){{data, (size_t)bytes}, .mapped = true};
    build->files.items[build->files.count - 1] = *memory;
    return STATUS_OK;
}

CachedTensor pulled_weight_tensor(const ManifestWeight *weight) {
    return (CachedTensor){manifest_weight_digest(weight), weight->bytes, weight};
}

CachedTensor pulled_buffer_tensor(const PulledBuild *build, const PulledFunction *function,
                                  int32_t number) {
    const PlanBuffer *buffer = &function->plan.buffers.items[number];
    bool is_weight = buffer->kind == PLAN_BUFFER_WEIGHT;
    return (CachedTensor){function->keys[number], buffer->bytes,
                          is_weight ? manifest_weight(&build->manifest, buffer->name) : NULL,
                          buffer->looked_up};
}

Status pulled_map_tensor(const Cache *cache, PulledBuild *build, const CachedTensor *tensor,
                         MappedFile *file, Error *error) {
    *file = (MappedFile){0};
    if (tensor->bytes <= SMALL_BYTES) {
        MappedFile copy;
        TRY(reserve(build, tensor->bytes, &copy, error));
        TRY(tensor->bytes ? cache_read_tensor(cache, &tensor->key, tensor->bytes,
                                              (uint8_t *)copy.bytes.data, error)
                          : STATUS_OK);
        *file = copy;
        return STATUS_OK;
    }
    PUSH(&build->arena, &build->files, (MappedFile){0});
    MappedFile *owned = &build->files.items[build->files.count - 1];
    TRY(cache_map_tensor(cache, &tensor->key, tensor->bytes, owned, error));
    *file = *owned;
    // What must come from the disk is then cached in large pages, which take few faults to map, now
    // and at each later start. Of a table, only some rows are wanted.
    if (!tensor->looked_up) {
        madvise((void *)file->bytes.data, file->bytes.size, MADV_HUGEPAGE);
    }
    return STATUS_OK;
}

static bool has_its_chunks(const ManifestWeight *weight, Bytes contents) {
    bool intact = true;
    for (int i = 0; intact && i < weight->chunks.count; i++) {
        int64_t offset = (int64_t)i * CHUNK_BYTES;
        Digest found = digest_of(
            (Bytes){contents.data + offset, (size_t)smaller(weight->bytes - offset, CHUNK_BYTES)});
        intact = digest_equal(&found, &weight->chunks.items[i]);
    }
    return intact;
}

Status pulled_load_tensor(const Cache *cache, PulledBuild *build, const CachedTensor *tensor,
                          MappedFile *file, Error *error) {
    MappedFile found;
    *file = (MappedFile){0};
    TRY(sums_open(&build->sums, cache, error));
    TRY(pulled_map_tensor(cache, build, tensor, &found, error));
    SumVerdict verdict =
        tensor->bytes ? sums_check(&build->sums, &tensor->key, &found) : SUM_MATCHES;
    // The manifest has the last word on a weight, since a sum may be lost or damaged too.
    if (verdict != SUM_MATCHES && tensor->weight && has_its_chunks(tensor->weight, found.bytes)) {
        sums_add(&build->sums, &tensor->key, &found);
        verdict = SUM_MATCHES;
    }
    if (verdict == SUM_MATCHES) {
        *file = found;
    } else if (verdict == SUM_DIFFERS || tensor->weight) {
        Path path = cache_digest_path(cache, CACHE_OBJECTS, &tensor->key);
        return cache_report_damage(&path, error);
    }
    if (tensor->looked_up) {
        file_forget(&found, found.bytes); // it may just have been hashed
    }
    return STATUS_OK;
}

bool pulled_confirm_tensor(const Cache *cache, PulledBuild *build, const CachedTensor *tensor,
                           Bytes contents, MappedFile *file) {
    Error ignored;
    if (pulled_map_tensor(cache, build, tensor, file, &ignored) != STATUS_OK ||
        memcmp(file->bytes.data, contents.data, contents.size) != 0) {
        *file = (MappedFile){0};
        return false;
    }
    sums_add(&build->sums, &tensor->key, file);
    return true;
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

static Status load(const Cache *cache, PulledBuild *build, CachedTensor tensor, MappedFile *file,
                   Error *error) {
    return build->bundle ? load_bundled(build, tensor.weight, file, error)
                         : pulled_load_tensor(cache, build, &tensor, file, error);
}

Status pulled_load_weight(const Cache *cache, PulledBuild *build, const ManifestWeight *weight,
                          Bytes *contents, Error *error) {
    MappedFile file = {0};
    TRY(load(cache, build, pulled_weight_tensor(weight), &file, error));
    *contents = file.bytes;
    return STATUS_OK;
}

Status pulled_load_buffer(const Cache *cache, PulledBuild *build, PulledFunction *function,
                          int32_t number, Error *error) {
    MappedFile *file = &function->files[number];
    TRY(load(cache, build, pulled_buffer_tensor(build, function, number), file, error));
    function->contents[number] = file->bytes;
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
                          .spent =
                              build->bundle && !function->is_copied ? forget_unless_used : forget,
                          .owner = function,
                          .copies_weights = copies_weights && !build->bundle};
}

static bool is_lacking_derived(const PulledFunction *function, int32_t number) {
    return function->plan.buffers.items[number].kind == PLAN_BUFFER_DERIVED &&
           function->used[number] && !function->contents[number].data;
}

bool pulled_lacks_derived(const PulledFunction *function) {
    bool lacks = false;
    for (int32_t i = 0; i < function->plan.buffers.count; i++) {
        lacks |= is_lacking_derived(function, i);
    }
    return lacks;
}

bool *pulled_find_lacking(const PulledFunction *function, Arena *arena) {
    const Plan *plan = &function->plan;
    bool *lacking = NEW_ARRAY(arena, bool, plan->buffers.count);
    for (int32_t i = 0; i < plan->buffers.count; i++) {
        lacking[i] = is_lacking_derived(function, i);
    }
    for (int i = plan->initializers.count - 1; i >= 0; i--) {
        const PlanStep *step = &plan->initializers.items[i];
        bool runs = false;
        FOR_EACH (view, step->views) {
            runs |= view->written && lacking[view->buffer];
        }
        FOR_EACH (view, step->views) {
            lacking[view->buffer] |=
                runs && !view->written && !function->contents[view->buffer].data;
        }
    }
    return lacking;
}

// What a derived buffer with no sum is made from, so that it can be made again and compared.
static Status load_sources(const BuildRequest *request, PulledBuild *build,
                           PulledFunction *function, Error *error) {
    const bool *lacking = pulled_find_lacking(function, &build->arena);
    for (int32_t i = 0; i < function->plan.buffers.count; i++) {
        if (lacking[i] && function->plan.buffers.items[i].kind == PLAN_BUFFER_WEIGHT) {
            TRY(interruption_check(&request->interruption, error));
            Status status = pulled_load_buffer(&request->cache, build, function, i, error);
            if (status == STATUS_NOT_FOUND) {
                return FAIL(error, STATUS_DAMAGED,
                            "the checksums of %s are damaged: run `croft verify --local`",
                            build->manifest.name);
            }
            TRY(status);
        }
    }
    return STATUS_OK;
}

Status pulled_load_function(const BuildRequest *request, PulledBuild *build, const char *wanted,
                            PulledFunction *function, Error *error) {
    const ManifestFunction *listed = NULL;
    TRY(pulled_find_function(build, wanted, &listed, error));
    TRY(pulled_read_function(&request->cache, build, listed, function, error));
    function->is_copied = !request->device->binds_host_memory;
    for (int i = 0; i < function->plan.buffers.count; i++) {
        PlanBufferKind kind = function->plan.buffers.items[i].kind;
        bool cached =
            function->used[i] && (kind == PLAN_BUFFER_WEIGHT || kind == PLAN_BUFFER_DERIVED);
        if (build->bundle ? kind == PLAN_BUFFER_WEIGHT : cached) {
            TRY(interruption_check(&request->interruption, error));
            TRY(pulled_load_buffer(&request->cache, build, function, i, error));
        }
    }
    return build->bundle ? STATUS_OK : load_sources(request, build, function, error);
}

typedef struct {
    const BuildRequest *request;
    PulledBuild *build;
    PulledFunction *function;
} Derivation;

static Status keep_derived(void *context, int32_t buffer, Bytes contents, Error *error) {
    const Derivation *derivation = context;
    PulledBuild *build = derivation->build;
    MappedFile *kept = &derivation->function->files[buffer];
    CachedTensor tensor = pulled_buffer_tensor(build, derivation->function, buffer);
    TRY(interruption_check(&derivation->request->interruption, error));
    if (build->bundle ||
        !pulled_confirm_tensor(&derivation->request->cache, build, &tensor, contents, kept)) {
        TRY(reserve(build, (int64_t)contents.size, kept, error));
        if (contents.size) {
            memcpy((uint8_t *)kept->bytes.data, contents.data, contents.size);
        }
    }
    derivation->function->contents[buffer] = kept->bytes;
    return STATUS_OK;
}

bool pulled_derives(const BuildRequest *request, const PulledBuild *build,
                    const PulledFunction *function) {
    return (!build->bundle || request->device->binds_host_memory) && pulled_lacks_derived(function);
}

Status pulled_derive(const BuildRequest *request, PulledBuild *build, PulledFunction *function,
                     Error *error) {
    if (!pulled_derives(request, build, function)) {
        return STATUS_OK;
    }
    ProgramParts parts = pulled_program_parts(build, function, false);
    return program_derive(request->device, &parts, keep_derived,
                          &(Derivation){request, build, function}, error);
}
