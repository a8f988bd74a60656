#include "submit/model_file.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "artifacts/generation.h"
#include "compiler/import/environment.h"
#include "compiler/import/language/language.h"
#include "compiler/import/weights.h"
#include "compiler/quantize/quantize.h"
#include "submit/attachments.h"
#include "submit/channel_block.h"
#include "submit/declared.h"
#include "submit/model_folder.h"
#include "submit/onnx_folder.h"
#include "submit/quantization.h"

static Status bind_weights(ModelFile *file, Error *error) {
    Arena *arena = &file->arena;
    const Checkpoint *checkpoint = &file->checkpoint;
    WeightOffer *offers = NEW_ARRAY(arena, WeightOffer, checkpoint->tensors.count);
    bool *offering = NEW_ARRAY(arena, bool, checkpoint->origins.count);
    for (int i = 0; i < checkpoint->tensors.count; i++) {
        const CheckpointTensor *tensor = &checkpoint->tensors.items[i];
        offers[i] = (WeightOffer){.key = tensor->key,
                                  .type = tensor->type,
                                  .file = checkpoint->origins.items[tensor->origin],
                                  .foreign_type = tensor->foreign_type};
        offering[tensor->origin] = true;
    }
    for (int i = 0; i < checkpoint->origins.count; i++) {
        if (!offering[i]) {
            return FAIL(error, STATUS_INVALID, "%s holds no tensors", checkpoint->origins.items[i]);
        }
    }
    Graph **graphs = NEW_ARRAY(arena, Graph *, file->functions.count);
    for (int i = 0; i < file->functions.count; i++) {
        graphs[i] = file->functions.items[i].graph;
    }
    WeightBindings bindings = {0};
    TRY(weights_bind(arena, graphs, file->functions.count, offers, checkpoint->tensors.count,
                     &bindings, error));
    FOR_EACH (binding, bindings) {
        PUSH(arena, &file->functions.items[binding->graph].recipe.weights,
             (RecipeWeight){binding->argument, offers[binding->tensor].key});
    }
    return STATUS_OK;
}

static int compare_tensors(const void *a, const void *b) {
    return strcmp(((const ModelTensor *)a)->name, ((const ModelTensor *)b)->name);
}

void model_file_add_weights(ModelFile *file, ModelTensors tensors) {
    FOR_EACH (tensor, tensors) {
        PUSH(&file->arena, &file->weights, *tensor);
    }
    if (file->weights.count == 0) {
        return;
    }
    ModelTensor *weights = file->weights.items;
    qsort(weights, (size_t)file->weights.count, sizeof *weights, compare_tensors);
    int kept = 1;
    for (int i = 1; i < file->weights.count; i++) {
        if (compare_tensors(&weights[kept - 1], &weights[i]) != 0) {
            weights[kept++] = weights[i];
        }
    }
    file->weights.count = kept;
}

// Several arguments may share a tensor.
static void list_weights(ModelFile *file) {
    ModelTensors tensors = {0};
    FOR_EACH (tensor, file->model.tensors) {
        PUSH(&file->arena, &tensors, *tensor);
    }
    FOR_EACH (function, file->functions) {
        FOR_EACH (weight, function->recipe.weights) {
            const CheckpointTensor *tensor = checkpoint_find(&file->checkpoint, weight->name);
            PUSH(&file->arena, &tensors, (ModelTensor){tensor->key, tensor->type, tensor->bytes});
        }
    }
    model_file_add_weights(file, tensors);
}

// Splits NAME=NUMBER. False unless it is that, with a number from 0 to `most`.
static bool split_setting(Arena *arena, const char *setting, int most, const char **name,
                          int *number) {
    const char *equals = strrchr(setting, '=');
    char *end = NULL;
    long long parsed = equals ? strtoll(equals + 1, &end, 10) : -1;
    if (parsed < 0 || parsed > most || end == equals + 1 || *end) {
        return false;
    }
    *name = arena_copy(arena, setting, (size_t)(equals - setting));
    *number = (int)parsed;
    return true;
}

static Status change_inputs(ModelFile *file, const ModelOptions *options, Error *error) {
    const char *name = NULL;
    int number = 0;
    TRY(options->overrides.count
            ? model_override_initializers(&file->model, options->overrides, error)
            : STATUS_OK);
    FOR_EACH (setting, options->ranks) {
        if (!split_setting(&file->arena, *setting, MAX_RANK, &name, &number)) {
            return FAIL(error, STATUS_USAGE,
                        "--rank takes an input's name and a rank up to %d, such as x=2, not %s",
                        MAX_RANK, *setting);
        }
        TRY(model_declare_rank(&file->model, name, number, error));
    }
    if (options->call.list && file->model.onnx) {
        GivenInputs given = {0};
        TRY(options->call.list(options->call.context, &given, error));
        model_expect_inputs(&file->model, given);
    }
    FOR_EACH (setting, options->dimensions) {
        if (!split_setting(&file->arena, *setting, INT32_MAX, &name, &number)) {
            return FAIL(error, STATUS_USAGE,
                        "--dim takes a name and a size, such as batch=1, not %s", *setting);
        }
        TRY(model_fix_dimension(&file->model, name, number, error));
    }
    return STATUS_OK;
}

// `folder` holds the model itself.
static void list_folders(ModelFile *file, const char *folder, bool is_named) {
    const char *top = folder_above_onnx(&file->arena, folder);
    if (top) {
        PUSH(&file->arena, &file->folders, top);
    }
    if (top || is_named) {
        PUSH(&file->arena, &file->folders, folder);
    }
}

static Status parse_folder(ModelFile *file, Error *error) {
    const char *folder = file->path;
    const char *inner = arena_format(&file->arena, "%s/onnx", folder);
    list_folders(file, folder, true);
    if (onnx_folder_is_one(folder)) {
        return onnx_folder_parse(file, folder, error);
    }
    if (language_is_folder(folder)) {
        model_start_folder(folder, &file->model);
        return STATUS_OK;
    }
    if (!onnx_folder_is_one(inner)) {
        return folder_refuse(&file->arena, folder, error);
    }
    PUSH(&file->arena, &file->folders, inner);
    return onnx_folder_parse(file, inner, error);
}

static Status parse(ModelFile *file, Error *error) {
    if (file_exists(arena_format(&file->arena, "%s/.", file->path))) {
        return parse_folder(file, error);
    }
    const char *folder = arena_format(&file->arena, "%s", path_parent(file->path).text);
    TRY(file_map(file->path, &file->file, error));
    bool has_settings = file_exists(arena_format(&file->arena, "%s/config.json", folder));
    if ((fnmatch("*.safetensors", file->path, 0) == 0 && has_settings) ||
        fnmatch("*.safetensors.index.json", file->path, 0) == 0) {
        return FAIL(error, STATUS_INVALID,
                    "%s holds only weights: use its folder, %s, as the model, or give the file "
                    "with --weights",
                    file->path, folder);
    }
    list_folders(file, folder, false);
    return model_parse(file->path, file->file.bytes, &file->model, error);
}

// A folder of a family that croft does not build may hold an export as well.
static Status verify(ModelFile *file, Error *error) {
    Status status = model_verify(&file->model, error);
    const char *inner = arena_format(&file->arena, "%s/onnx", file->path);
    if (status == STATUS_UNSUPPORTED && file->model.language && onnx_folder_is_one(inner)) {
        const char *cause = arena_format(&file->arena, "%s", error->message);
        return FAIL(error, status, "%s\nIt has an ONNX export: use %s instead", cause, inner);
    }
    return status;
}

static Status attach_files(ModelFile *file, TextList paths, Error *error) {
    FOR_EACH (attachment, file->model.attachments) {
        TRY(model_file_attach(file, attachment->name, attachment->contents, error));
    }
    FOR_EACH (folder, file->folders) {
        TRY(model_file_attach_folder(file, *folder, error));
    }
    TRY(model_file_attach_paths(file, paths, error));
    TRY(declared_attach(file, error));
    return model_file_check_contents(file, error);
}

static Status add_function(ModelFile *file, const Digest *source, const char *name, Error *error) {
    ModelFunction function = {.recipe = {*source, name}};
    TRY(model_import(&file->model, name, &file->arena, &function.graph, error));
    PUSH(&file->arena, &file->functions, function);
    return STATUS_OK;
}

static bool has_port(const Port *ports, int count, const char *start) {
    bool found = false;
    for (const Port *port = ports; port < ports + count; port++) {
        found |= strncmp(port->name, start, strlen(start)) == 0;
    }
    return found;
}

static bool is_decoder(const Graph *graph) {
    return has_port(graph->arguments.items, graph->arguments.count, "input_ids") &&
           has_port(graph->arguments.items, graph->arguments.count, "past") &&
           has_port(graph->results.items, graph->results.count, "logits");
}

// A bare ONNX file gets none for a generator, since it may as well be called by hand.
static Status add_functions(ModelFile *file, const ModelOptions *options, Error *error) {
    Digest source = digest_of(file->source.text);
    FOR_EACH (name, file->model.functions) {
        TRY(add_function(file, &source, *name, error));
    }
    if (file->functions.count == 0) {
        return FAIL(error, STATUS_INVALID, "%s has no public function", file->path);
    }
    bool is_onnx_decoder = file->model.onnx && is_decoder(file->functions.items[0].graph) &&
                           (file->folders.count || options->files.count || options->generates);
    TRY(is_onnx_decoder ? add_function(file, &source, GENERATE_FUNCTION, error) : STATUS_OK);
    return is_onnx_decoder || file->model.language
               ? add_function(file, &source, SAMPLER_FUNCTION, error)
               : STATUS_OK;
}

Status model_file_parse(ModelFile *file, const char *path, Error *error) {
    file->path = path;
    return parse(file, error);
}

Status model_file_open(ModelFile *file, const ModelOptions *options, Error *error) {
    const BlockFormat *format = NULL;
    TRY(options->quantize ? quantize_format(options->quantize, &format, error) : STATUS_OK);
    TRY(model_file_parse(file, options->path, error));
    model_expect_quantization(&file->model, format);
    TRY(change_inputs(file, options, error));
    TRY(options->replicas ? model_choose_replicas(&file->model, options->replicas, error)
                          : STATUS_OK);
    TRY(verify(file, error));
    TRY(channel_block_settle(&file->model, options->channel_block, error));
    TRY(model_source(&file->model, &file->source, error));
    TRY(add_functions(file, options, error));
    FOR_EACH (path, options->weights) {
        TRY(checkpoint_add(&file->checkpoint, *path, error));
    }
    TRY(bind_weights(file, error));
    list_weights(file);
    TRY(attach_files(file, options->files, error));
    return format ? model_file_quantize(file, format, error) : STATUS_OK;
}

Status model_file_target(const ModelFile *file, const char *text, Target *target, Error *error) {
    if (strcmp(text, TARGET_FROM_SOURCE) != 0) {
        return target_parse(text, target, error) == STATUS_OK ? STATUS_OK
                                                              : (error->status = STATUS_USAGE);
    }
    Status status = model_environment(&file->model, target, error);
    return status == STATUS_OK ? status : error_prefix(error, "%s", file->path);
}

Status model_file_function(const ModelFile *file, const char *wanted,
                           const ModelFunction **function, Error *error) {
    FOR_EACH (each, file->functions) {
        if (wanted && strcmp(each->recipe.function, wanted) == 0) {
            *function = each;
            return STATUS_OK;
        }
    }
    const char *name = NULL;
    TRY(model_choose_function(&file->model, function_is_optional(wanted) ? NULL : wanted, &name,
                              error));
    return model_file_function(file, name, function, error);
}

ModelTensor *model_file_find_weight(const ModelFile *file, const char *name) {
    return file->weights.count == 0
               ? NULL
               : bsearch(&(ModelTensor){name}, file->weights.items, (size_t)file->weights.count,
                         sizeof(ModelTensor), compare_tensors);
}

void model_file_forget(const ModelFile *file, Bytes part) {
    checkpoint_forget(&file->checkpoint, part);
    file_forget(&file->file, part);
    model_forget(&file->model, part);
}

Status model_file_weight(const ModelFile *file, const char *name, ModelTensor *weight,
                         Error *error) {
    const ModelTensor *found = model_file_find_weight(file, name);
    if (!found) {
        return FAIL(error, STATUS_NOT_FOUND, "%s has no weight called %s", file->path, name);
    }
    *weight = *found;
    return STATUS_OK;
}

int model_file_line(const ModelFile *file, int source_line) {
    bool known = source_line > 0 && source_line <= file->source.lines.count;
    return known ? file->source.lines.items[source_line - 1] : 0;
}

static Bytes line_of(Bytes text, int line) {
    const uint8_t *end = text.data + text.size;
    const uint8_t *start = text.data;
    for (;;) {
        const uint8_t *newline = memchr(start, '\n', (size_t)(end - start));
        if (--line == 0 || !newline) {
            size_t length = (size_t)((newline ? newline : end) - start);
            return (Bytes){start, length - (length > 0 && start[length - 1] == '\r')};
        }
        start = newline + 1;
    }
}

Status model_file_locate(const ModelFile *file, Error *error) {
    enum { SHOWN_BYTES = 200 };
    RecipePlace place = {0};
    int line = recipe_find_place(error->message, &place) ? model_file_line(file, place.line) : 0;
    SCOPED(Arena) arena = {0};
    const char *node = model_describe_node(&file->model, &arena, place.line);
    if (node) {
        const char *cause = strstr(place.rest, "error: ");
        cause = arena_format(&arena, "%s", cause ? cause + strlen("error: ") : place.rest);
        error_set(error, error->status, "%s: error: %s: %s", file->path, node, cause);
        error->located = true;
    }
    if (line == 0) {
        return error->status;
    }
    Bytes shown = line_of(file->file.bytes, line);
    size_t indent = 0;
    while (indent < shown.size && (shown.data[indent] == ' ' || shown.data[indent] == '\t')) {
        indent++;
    }
    error_set(error, error->status, "%s:%d:%zu:%.*s\n%.*s", file->path, line, indent + 1,
              (int)strcspn(place.rest, "\n"), place.rest,
              shown.size < SHOWN_BYTES ? (int)shown.size : SHOWN_BYTES, (const char *)shown.data);
    error->located = true;
    return error->status;
}

void ModelFile_release(ModelFile *file) {
    FOR_EACH (memory, file->rounded) {
        free(*memory);
    }
    FOR_EACH (attached, file->attached) {
        MappedFile_release(&attached->file);
    }
    json_decref(file->declared);
    Arena_release(&file->arena);
    Checkpoint_release(&file->checkpoint);
    Model_release(&file->model);
    MappedFile_release(&file->file);
}
