#include "artifacts/manifest.h"

#include <stdlib.h>
#include <string.h>

#include "artifacts/chunk.h"
#include "artifacts/recipe.h"
#include "base/integer.h"

static const char WHAT[] = "the manifest";

static json_t *json_of_digests(const Digest *digests, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++) {
        json_list_add(&list, json_of_digest(&digests[i]));
    }
    return list;
}

static Status read_digests(Arena *arena, const json_t *list, Digest **digests, int *count,
                           Error *error) {
    *count = (int)json_array_size(list);
    *digests = NEW_ARRAY(arena, Digest, *count);
    for (int i = 0; i < *count; i++) {
        TRY(json_read_digest(json_array_get(list, (size_t)i), &(*digests)[i], error));
    }
    return STATUS_OK;
}

json_t *json_of_weights(ManifestWeights weights) {
    json_t *list = json_array();
    FOR_EACH (weight, weights) {
        json_list_add(&list,
                      json_pack("{s:s, s:s, s:I, s:o}", "name", weight->name, "type", weight->type,
                                "bytes", (json_int_t)weight->bytes, "chunks",
                                json_of_digests(weight->chunks.items, weight->chunks.count)));
    }
    return list;
}

Status json_read_weights(Arena *arena, json_t *json, ManifestWeights *weights, Error *error) {
    *weights = (ManifestWeights){0};
    for (size_t i = 0; i < json_array_size(json); i++) {
        ManifestWeight weight = {0};
        json_int_t bytes = 0;
        json_t *chunks = NULL;
        TRY(json_read(json_array_get(json, i), "a weight", error, "{s:s, s:s, s:I, s:o}", "name",
                      &weight.name, "type", &weight.type, "bytes", &bytes, "chunks", &chunks));
        TRY(read_digests(arena, chunks, &weight.chunks.items, &weight.chunks.count, error));
        if (bytes < 0 || ceil_divide(bytes, CHUNK_BYTES) != weight.chunks.count) {
            return FAIL(error, STATUS_INVALID, "the weight %s has the wrong number of chunks",
                        weight.name);
        }
        if (weights->count > 0 && strcmp(weights->items[i - 1].name, weight.name) >= 0) {
            return FAIL(error, STATUS_INVALID, "the weight %s is out of order", weight.name);
        }
        weight.name = arena_format(arena, "%s", weight.name);
        weight.type = arena_format(arena, "%s", weight.type);
        weight.bytes = bytes;
        PUSH(arena, weights, weight);
    }
    return STATUS_OK;
}

json_t *json_of_lines(LineRuns lines) {
    json_t *list = json_array();
    FOR_EACH (run, lines) {
        json_list_add(&list, json_pack("[i, i]", run->source_line, run->file_line));
    }
    return list;
}

Status json_read_lines(Arena *arena, json_t *json, LineRuns *lines, Error *error) {
    *lines = (LineRuns){0};
    for (size_t i = 0; i < json_array_size(json); i++) {
        LineRun run = {0};
        TRY(json_read(json_array_get(json, i), "the map of lines", error, "[i, i !]",
                      &run.source_line, &run.file_line));
        PUSH(arena, lines, run);
    }
    return STATUS_OK;
}

static json_t *json_of_target(const ManifestTarget *target) {
    json_t *functions = json_array();
    FOR_EACH (function, target->functions) {
        json_list_add(&functions, json_pack("{s:s, s:o, s:s, s:o}", "name", function->name, "plan",
                                            json_of_digest(&function->plan), "demands",
                                            target_text(&function->demands).text, "variants",
                                            json_of_digests(function->variants.items,
                                                            function->variants.count)));
    }
    return json_pack("{s:s, s:s, s:o, s:s*}", "target", target_text(&target->target).text,
                     "demands", target_text(&target->demands).text, "functions", functions,
                     "hardware", target->hardware);
}

static Status read_function(Arena *arena, json_t *json, ManifestFunction *function, Error *error) {
    const char *name = NULL;
    const char *demands = NULL;
    json_t *plan = NULL;
    json_t *variants = NULL;
    TRY(json_read(json, WHAT, error, "{s:s, s:o, s:s, s:o}", "name", &name, "plan", &plan,
                  "demands", &demands, "variants", &variants));
    function->name = arena_format(arena, "%s", name);
    TRY(json_read_digest(plan, &function->plan, error));
    TRY(target_parse(demands, &function->demands, error));
    return read_digests(arena, variants, &function->variants.items, &function->variants.count,
                        error);
}

static Status read_target(Arena *arena, json_t *json, ManifestTarget *target, Error *error) {
    const char *asked = NULL;
    const char *demands = NULL;
    json_t *functions = NULL;
    TRY(json_read(json, WHAT, error, "{s:s, s:s, s:o}", "target", &asked, "demands", &demands,
                  "functions", &functions));
    const char *hardware = json_string_value(json_object_get(json, "hardware"));
    target->hardware = hardware ? arena_format(arena, "%s", hardware) : NULL;
    TRY(target_parse(asked, &target->target, error));
    TRY(target_parse(demands, &target->demands, error));
    for (size_t i = 0; i < json_array_size(functions); i++) {
        ManifestFunction function = {0};
        TRY(read_function(arena, json_array_get(functions, i), &function, error));
        PUSH(arena, &target->functions, function);
    }
    return STATUS_OK;
}

Status manifest_encode(const Manifest *manifest, const Signer *signer, Buffer *bytes,
                       Error *error) {
    json_t *targets = json_array();
    SCOPED(Json) tuned = json_array();
    FOR_EACH (target, manifest->targets) {
        json_list_add(target->hardware ? &tuned : &targets, json_of_target(target));
    }
    SCOPED(Json) json = NULL;
    json = json_pack("{s:s, s:I, s:o, s:o, s:o, s:o, s:o}", "name", manifest->name, "build",
                     (json_int_t)manifest->build, "source", json_of_digest(&manifest->source),
                     "compiler", json_of_digest(&manifest->compiler), "lines",
                     json_of_lines(manifest->lines), "weights", json_of_weights(manifest->weights),
                     "targets", targets);
    json_add_quantization(&json, &manifest->quantization);
    // Apart from the others, since croft 0.1.0 would take them on any hardware.
    if (json_array_size(tuned) > 0) {
        json_object_set(json, "tuned", tuned);
    }
    return signer_sign(signer, MANIFEST_KIND, json, bytes, error);
}

Status manifest_decode(Arena *arena, Bytes bytes, Manifest *manifest, Error *error) {
    SCOPED(Json) json = NULL;
    TRY(signed_read_json(MANIFEST_KIND, bytes, &json, error));
    const char *name = NULL;
    json_int_t build = 0;
    json_t *targets = NULL;
    TRY(json_read(json, WHAT, error, "{s:s, s:I, s:o}", "name", &name, "build", &build, "targets",
                  &targets));
    *manifest = (Manifest){.name = arena_format(arena, "%s", name), .build = build};
    TRY(json_read_digest(json_object_get(json, "source"), &manifest->source, error));
    TRY(json_read_digest(json_object_get(json, "compiler"), &manifest->compiler, error));
    TRY(json_read_lines(arena, json_object_get(json, "lines"), &manifest->lines, error));
    TRY(json_read_weights(arena, json_object_get(json, "weights"), &manifest->weights, error));
    TRY(json_read_quantization(arena, json, &manifest->quantization, error));
    json_array_extend(targets, json_object_get(json, "tuned"));
    for (size_t i = 0; i < json_array_size(targets); i++) {
        ManifestTarget target = {0};
        TRY(read_target(arena, json_array_get(targets, i), &target, error));
        PUSH(arena, &manifest->targets, target);
    }
    return STATUS_OK;
}

static int compare_to_weight(const void *name, const void *weight) {
    return strcmp(name, ((const ManifestWeight *)weight)->name);
}

const ManifestWeight *manifest_weight(const Manifest *manifest, const char *name) {
    const ManifestWeights *weights = &manifest->weights;
    return weights->count == 0 ? NULL
                               : bsearch(name, weights->items, (size_t)weights->count,
                                         sizeof(ManifestWeight), compare_to_weight);
}

const char *manifest_file_name(const char *weight) {
    size_t length = strlen(MANIFEST_FILE_PREFIX);
    return strncmp(weight, MANIFEST_FILE_PREFIX, length) == 0 ? weight + length : NULL;
}

json_t *json_take_files(json_t *weights) {
    json_t *files = json_array();
    for (size_t i = 0; i < json_array_size(weights);) {
        json_t *weight = json_array_get(weights, i);
        const char *name = manifest_file_name(json_string_value(json_object_get(weight, "name")));
        if (!name) {
            i++;
            continue;
        }
        json_object_set_new(weight, "name", json_string(name));
        json_object_del(weight, "type");
        json_object_del(weight, "type_before");
        json_array_append(files, weight);
        json_array_remove(weights, i);
    }
    return files;
}

Digest manifest_weight_digest(const ManifestWeight *weight) {
    return digest_of((Bytes){(const uint8_t *)weight->chunks.items,
                             (size_t)weight->chunks.count * sizeof(Digest)});
}

int lines_map(LineRuns lines, int source_line) {
    // ONNX has no lines, and keeps the numbers of its nodes.
    if (lines.count == 0) {
        return source_line;
    }
    int low = 0;
    for (int high = lines.count; low < high;) {
        int middle = low + ((high - low) / 2);
        if (lines.items[middle].source_line <= source_line) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    if (low == 0) {
        return 0;
    }
    const LineRun *run = &lines.items[low - 1];
    return (int)((int64_t)run->file_line + source_line - run->source_line);
}

void lines_map_json(LineRuns lines, const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *line = json_object_get(json_array_get(list, i), "line");
        json_integer_set(line, lines_map(lines, (int)json_integer_value(line)));
    }
}
