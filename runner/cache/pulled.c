#include "runner/cache/pulled.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "artifacts/generation.h"

const char *build_request_kind(const BuildRequest *request) {
    return request->device ? target_device_kind(&request->device->target) : "reference";
}

// A target that may assume more is taken to give faster code.
static bool is_better(const ManifestTarget *built, const ManifestTarget *other) {
    const Target *a = &built->target;
    const Target *b = &other->target;
    if (strcmp(target_text(a).text, target_text(b).text) == 0) {
        return built->hardware != NULL;
    }
    if (a->level != b->level) {
        return a->level > b->level;
    }
    int more = __builtin_popcountll(a->features) - __builtin_popcountll(b->features);
    return more ? more > 0 : !target_fits(a, b, NULL);
}

static bool is_candidate(const BuildRequest *request, const ManifestTarget *built) {
    const Target *target = &built->target;
    if (built->hardware && strcmp(built->hardware, request->device->hardware) != 0) {
        return false;
    }
    return request->forced ? !strcmp(target_text(target).text, target_text(request->forced).text)
                           : target_same_family(target, &request->device->target);
}

static Status refuse_targets(const BuildRequest *request, const PulledBuild *build, Error *error) {
    const Manifest *manifest = &build->manifest;
    const Device *device = request->device;
    SCOPED(Buffer) list = {0};
    FOR_EACH (built, manifest->targets) {
        if (built->hardware) {
            break;
        }
        TargetText missing;
        buffer_format(&list, "%s%s", list.size ? ", " : "", target_text(&built->target).text);
        if (target_same_family(&built->target, &device->target) &&
            !target_fits(&built->demands, &device->target, &missing)) {
            buffer_format(&list, " [the device lacks %s]", missing.text);
        }
    }
    const Target *advice = request->forced;
    if (!advice || !target_fits(advice, &device->target, NULL)) {
        advice = &device->target;
    }
    if (build->bundle) {
        return FAIL(error, STATUS_CONFLICT,
                    "%s has no %s%svariant that %s can run. It holds %s. Make a bundle with a "
                    "--target that `croft devices` lists",
                    bundle_path(build->bundle),
                    request->forced ? target_text(request->forced).text : "",
                    request->forced ? " " : "", device->hardware,
                    list.size ? buffer_text(&list) : "no target");
    }
    return FAIL(
        error, STATUS_CONFLICT,
        "%s@%" PRId64 " has no %s%svariant that %s can run. It was built for %s. Submit it "
        "with --target=%s",
        manifest->name, manifest->build, request->forced ? target_text(request->forced).text : "",
        request->forced ? " " : "", device->hardware, buffer_text(&list), target_text(advice).text);
}

Status pulled_choose_target(const BuildRequest *request, bool held_only, PulledBuild *build,
                            Error *error) {
    build->target = NULL;
    if (!request->device && build->bundle &&
        !bundle_has_blob(build->bundle, &build->manifest.source)) {
        return FAIL(error, STATUS_CONFLICT,
                    "%s lacks the model's source, which --device=reference needs: make the bundle "
                    "without --target",
                    bundle_path(build->bundle));
    }
    if (!request->device) {
        return STATUS_OK;
    }
    FOR_EACH (built, build->manifest.targets) {
        if (is_candidate(request, built) &&
            target_fits(&built->demands, &request->device->target, NULL) &&
            (!build->target || is_better(built, build->target)) &&
            (!held_only || hold_exists(&request->cache, &build->digest, built))) {
            build->target = built;
        }
    }
    if (build->target) {
        return STATUS_OK;
    }
    if (held_only) {
        return FAIL(error, STATUS_NOT_FOUND, "%s has not been pulled for this device and target",
                    build->manifest.name);
    }
    return refuse_targets(request, build, error);
}

Status pulled_read_manifest(const Cache *cache, const Digest *digest, PulledBuild *build,
                            Error *error) {
    Bytes manifest;
    build->digest = *digest;
    // The signature was checked on arrival, and the digest shows that these are the same bytes.
    TRY(cache_read_blob(cache, digest, &build->arena, &manifest, error));
    return manifest_decode(&build->arena, manifest, &build->manifest, error);
}

Status pulled_open(const BuildRequest *request, PulledBuild *build, Error *error) {
    const Reference *reference = &request->reference;
    Record record;
    TRY(record_find(&request->cache, reference, build_request_kind(request), &record, error));
    build->farm = record.farm;
    TRY(pulled_read_manifest(&request->cache, &record.manifest, build, error));
    if (strcmp(build->manifest.name, reference->name) != 0 ||
        (reference->build && reference->build != build->manifest.build)) {
        return FAIL(error, STATUS_DAMAGED, "the record of %s is damaged: pull the build again",
                    reference->name);
    }
    return pulled_choose_target(request, true, build, error);
}

void pulled_note_use(const BuildRequest *request, PulledBuild *build) {
    sums_offer(&build->sums, &request->cache);
    record_note_use(&request->cache, &request->reference, build_request_kind(request));
}

Status pulled_decode(Bytes manifest, PulledBuild *build, Error *error) {
    build->digest = digest_of(manifest);
    TRY(manifest_decode(&build->arena, manifest, &build->manifest, error));
    if (build->bundle) {
        bundle_keep_targets(build->bundle, &build->manifest);
    }
    return STATUS_OK;
}

bool pulled_is_replaced(const BuildRequest *request, const PulledBuild *build) {
    Record record;
    Error ignored;
    return !build->bundle &&
           record_find(&request->cache, &request->reference, build_request_kind(request), &record,
                       &ignored) == STATUS_OK &&
           !digest_equal(&record.manifest, &build->digest);
}

Status pulled_read_blob(const Cache *cache, PulledBuild *build, const Digest *digest, Bytes *blob,
                        Error *error) {
    const DigestList *fetched = &build->fetched;
    const Digest *found = fetched->count ? bsearch(digest, fetched->items, (size_t)fetched->count,
                                                   sizeof(Digest), digest_compare)
                                         : NULL;
    if (found) {
        *blob = build->fetched_contents[found - fetched->items];
        return STATUS_OK;
    }
    if (!build->bundle) {
        return cache_read_blob(cache, digest, &build->arena, blob, error);
    }
    SCOPED(Buffer) plain = {0};
    TRY(bundle_read_blob(build->bundle, digest, &plain, error));
    *blob = buffer_keep(&plain, &build->arena);
    return STATUS_OK;
}

bool pulled_is_best(const BuildRequest *request, const PulledBuild *build) {
    Error ignored;
    PulledBuild best = *build;
    pulled_choose_target(request, false, &best, &ignored);
    return best.target == build->target;
}

void PulledBuild_release(PulledBuild *build) {
    FOR_EACH (file, build->files) {
        MappedFile_release(file);
    }
    Sums_release(&build->sums);
    OpenBundle_release(&build->bundle);
    Arena_release(&build->arena);
    *build = (PulledBuild){0};
}

Status pulled_find_function(const PulledBuild *build, const char *wanted,
                            const ManifestFunction **function, Error *error) {
    SCOPED(Buffer) names = {0};
    FOR_EACH (listed, build->target->functions) {
        if (strcmp(listed->name, wanted ? wanted : "main") == 0 ||
            (!wanted && build->target->functions.count == 1)) {
            *function = listed;
            return STATUS_OK;
        }
        buffer_format(&names, "%s%s", names.size ? ", " : "", listed->name);
    }
    if (function_is_optional(wanted)) {
        return pulled_find_function(build, NULL, function, error);
    }
    return FAIL(error, STATUS_INVALID, "%s has no function '%s': it has %s", build->manifest.name,
                wanted ? wanted : "main", buffer_text(&names));
}

static Status name_fixed_buffers(const Manifest *manifest, PulledFunction *function, Error *error) {
    for (int i = 0; i < function->plan.buffers.count; i++) {
        const PlanBuffer *buffer = &function->plan.buffers.items[i];
        if (buffer->kind == PLAN_BUFFER_CONSTANT) {
            function->keys[i] = digest_of((Bytes){buffer->data, (size_t)buffer->bytes});
        } else if (buffer->kind == PLAN_BUFFER_WEIGHT) {
            const ManifestWeight *weight = manifest_weight(manifest, buffer->name);
            if (!weight || weight->bytes != buffer->bytes) {
                return FAIL(error, STATUS_INVALID,
                            "the build has no weight '%s' of %" PRId64 " bytes", buffer->name,
                            buffer->bytes);
            }
            function->keys[i] = manifest_weight_digest(weight);
        }
    }
    return STATUS_OK;
}

static void append_integer(Buffer *recipe, int64_t value) {
    buffer_append(recipe, &value, sizeof value);
}

// The place of the first view of the same buffer, which unlike its number is the same in any plan.
static int64_t first_view_of(const PlanStep *step, const PlanView *view) {
    const PlanView *first = step->views.items;
    while (first->buffer != view->buffer) {
        first++;
    }
    return first - step->views.items;
}

static Status name_derived_buffers(const PlanStep *step, const Digest *variant,
                                   PulledFunction *function, Error *error) {
    const Plan *plan = &function->plan;
    const int64_t *registers = plan->registers.items;
    SCOPED(Buffer) recipe = {0};
    buffer_format(&recipe, "croft-derived 1 %d %d\n", step->scalars.count, step->views.count);
    buffer_append(&recipe, variant, sizeof *variant);
    append_integer(&recipe, registers[step->a]);
    FOR_EACH (scalar, step->scalars) {
        append_integer(&recipe, registers[*scalar]);
    }
    FOR_EACH (view, step->views) {
        append_integer(&recipe, view->written ? first_view_of(step, view) : -1);
        append_integer(&recipe, registers[view->offset]);
        append_integer(&recipe, registers[view->length]);
        append_integer(&recipe, plan->buffers.items[view->buffer].bytes);
        buffer_append(&recipe, &function->keys[view->buffer], sizeof(Digest)); // zeros if written
    }
    size_t shared_bytes = recipe.size;
    FOR_EACH (view, step->views) {
        if (view->written) {
            recipe.size = shared_bytes;
            append_integer(&recipe, first_view_of(step, view));
            function->keys[view->buffer] = digest_of(buffer_bytes(&recipe));
        }
    }
    return buffer_status(&recipe, error);
}

Status pulled_read_function(const Cache *cache, PulledBuild *build, const ManifestFunction *listed,
                            PulledFunction *function, Error *error) {
    Arena *arena = &build->arena;
    Plan *plan = &function->plan;
    Bytes encoded;
    TRY(pulled_read_blob(cache, build, &listed->plan, &encoded, error));
    TRY(plan_decode(arena, encoded, plan, error));
    if (plan->executables.count != listed->variants.count) {
        return FAIL(error, STATUS_INVALID, "the build's variants do not match its plan");
    }
    function->variants = NEW_ARRAY(arena, Bytes, plan->executables.count);
    function->keys = NEW_ARRAY(arena, Digest, plan->buffers.count);
    function->used = NEW_ARRAY(arena, bool, plan->buffers.count);
    function->contents = NEW_ARRAY(arena, Bytes, plan->buffers.count);
    function->files = NEW_ARRAY(arena, MappedFile, plan->buffers.count);
    for (int i = 0; i < plan->executables.count; i++) {
        TRY(pulled_read_blob(cache, build, &listed->variants.items[i], &function->variants[i],
                             error));
        PlanExecutable *executable = &plan->executables.items[i];
        executable->line = lines_map(build->manifest.lines, executable->line);
    }
    FOR_EACH (step, plan->steps) {
        // The checks of a model with no lines name their nodes themselves.
        step->line = build->manifest.lines.count ? lines_map(build->manifest.lines, step->line) : 0;
    }
    program_find_used_buffers(plan, function->used);
    TRY(name_fixed_buffers(&build->manifest, function, error));
    FOR_EACH (step, plan->initializers) {
        TRY(name_derived_buffers(step, &listed->variants.items[step->number], function, error));
    }
    return STATUS_OK;
}
