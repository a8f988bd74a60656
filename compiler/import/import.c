#include "compiler/import/import.h"

#include <stdlib.h>
#include <string.h>

#include "artifacts/generation.h"
#include "compiler/import/dumped.h"
#include "compiler/import/foreign.h"
#include "compiler/import/language/gguf.h"
#include "compiler/import/language/language.h"
#include "compiler/import/mlir/model.h"
#include "compiler/import/onnx/file.h"
#include "compiler/import/parts.h"
#include "compiler/import/sampler.h"
#include "compiler/passes/passes.h"

bool model_is_lfs_pointer(Bytes file) {
    return bytes_start_with(file, "version https://git-lfs");
}

static void start_language_model(Model *model, LanguageModel language) {
    model->language = arena_copy(&model->arena, &language, sizeof language);
    PUSH(&model->arena, &model->functions, "main");
}

void model_start_folder(const char *path, Model *model) {
    model->path = path;
    start_language_model(model, (LanguageModel){0});
}

Status model_parse(const char *path, Bytes file, Model *model, Error *error) {
    model->path = path;
    file = file.size ? file : bytes_of_text("");
    if (model_is_lfs_pointer(file)) {
        return FAIL(error, STATUS_INVALID,
                    "%s: this is a Git LFS pointer, and not the model: run `git lfs pull`", path);
    }
    if (parts_is_source(file)) {
        return parts_parse(file, model, error);
    }
    if (gguf_is_file(file)) {
        start_language_model(model, (LanguageModel){.gguf = file});
        return STATUS_OK;
    }
    if (decoder_is_source(file)) {
        start_language_model(model, (LanguageModel){.source = file});
        return language_read_source(model, error);
    }
    TRY(foreign_refuse(path, file, error));
    const char *suffix = strrchr(path, '.');
    if (suffix && strcasecmp(suffix, ".gguf") == 0) {
        return FAIL(error, STATUS_INVALID, "%s: this is not a GGUF file", path);
    }
    if (onnx_is_file(path, file)) {
        return onnx_parse(path, file, model, error);
    }
    file = bytes_without_mark(file);
    if (dumped_is_executable(file)) {
        model->dumped = file;
        PUSH(&model->arena, &model->functions, "main");
        return STATUS_OK;
    }
    return mlir_model_parse(file, model, error);
}

Status model_choose_replicas(Model *model, int count, Error *error) {
    if (!model->module) {
        return FAIL(error, STATUS_USAGE, "--replicas only applies to MLIR models");
    }
    model->module->chosen_replicas = count;
    return STATUS_OK;
}

void model_expect_quantization(Model *model, const BlockFormat *format) {
    if (model->language) {
        model->language->quantize = format;
    }
}

int model_replica_count(const Model *model) {
    return model->module ? mlir_replica_count(model->module) : 1;
}

Status model_fix_dimension(Model *model, const char *name, int64_t size, Error *error) {
    if (model->parts.count) {
        return parts_fix_dimension(model, name, size, error);
    }
    if (!model->onnx) {
        return FAIL(error, STATUS_USAGE, "--dim only applies to ONNX models");
    }
    return onnx_fix_dimension(model->onnx, name, size, error);
}

Status model_declare_rank(Model *model, const char *name, int rank, Error *error) {
    bool found = false;
    FOR_EACH (part, model->parts) {
        found |= model_declare_rank(&(*part)->model, name, rank, error) == STATUS_OK;
    }
    if (model->parts.count) {
        return found ? STATUS_OK : error->status;
    }
    return model->onnx ? onnx_declare_rank(model->onnx, name, rank, error)
                       : FAIL(error, STATUS_USAGE, "--rank only applies to ONNX models");
}

Status model_override_initializers(Model *model, TextList names, Error *error) {
    return model->onnx ? onnx_override_initializers(model->onnx, names, error)
                       : FAIL(error, STATUS_USAGE,
                              "--override only applies to a model that is one ONNX file");
}

void model_expect_inputs(Model *model, GivenInputs given) {
    if (model->onnx && given.count) {
        onnx_expect_inputs(model->onnx, given);
    }
}

bool model_assume_channel_block(Model *model, int block) {
    bool matters = model->onnx && onnx_assume_channel_block(model->onnx, block);
    FOR_EACH (part, model->parts) {
        matters |= model_assume_channel_block(&(*part)->model, block);
    }
    return matters;
}

const char *model_describe_node(const Model *model, Arena *arena, int line) {
    bool known = model->onnx && line > 0 && line <= model->onnx->nodes.count;
    return known ? onnx_describe_node(arena, model->onnx->nodes.items[line - 1]) : NULL;
}

Status model_check_unchanged(const Model *model, Error *error) {
    for (int i = 0; model->onnx && i < model->onnx->data_files.count; i++) {
        const DataFile *data = model->onnx->data_files.items[i];
        TRY(file_check_unchanged(data->path, &data->file, error));
    }
    FOR_EACH (part, model->parts) {
        TRY(file_check_unchanged((*part)->model.path, &(*part)->file, error));
        TRY(model_check_unchanged(&(*part)->model, error));
    }
    return model->language ? checkpoint_check_unchanged(&model->language->checkpoint, error)
                           : STATUS_OK;
}

void model_forget(const Model *model, Bytes part) {
    for (int i = 0; model->onnx && i < model->onnx->data_files.count; i++) {
        file_forget(&model->onnx->data_files.items[i]->file, part);
    }
    FOR_EACH (each, model->parts) {
        file_forget(&(*each)->file, part);
        model_forget(&(*each)->model, part);
    }
    if (model->language) {
        checkpoint_forget(&model->language->checkpoint, part);
    }
}

Status model_verify(Model *model, Error *error) {
    if (model->onnx) {
        return onnx_load_data(model, error);
    }
    if (model->parts.count) {
        return parts_verify(model, error);
    }
    if (model->language) {
        return language_load(model, error);
    }
    if (model->dumped.size) {
        SCOPED(Arena) arena = {0};
        Graph *graph = NULL;
        return dumped_import(model->dumped, &arena, &graph, error);
    }
    return mlir_model_verify(model, error);
}

Status model_choose_function(const Model *model, const char *wanted, const char **name,
                             Error *error) {
    SCOPED(Buffer) names = {0};
    FOR_EACH (function, model->functions) {
        if (strcmp(*function, wanted ? wanted : "main") == 0 ||
            (!wanted && model->functions.count == 1)) {
            *name = *function;
            return STATUS_OK;
        }
        buffer_format(&names, "%s%s", names.size ? ", " : "", *function);
    }
    if (wanted) {
        return FAIL(error, STATUS_NOT_FOUND, "the model has no public function %s; it has: %s",
                    wanted, buffer_text(&names));
    }
    return FAIL(error, STATUS_USAGE, "choose one of the model's functions with --function: %s",
                buffer_text(&names));
}

static Status translate(Model *model, const char *function, Arena *arena, Graph **graph,
                        Error *error) {
    if (function && (model->onnx || model->language) && strcmp(function, SAMPLER_FUNCTION) == 0) {
        *graph = sampler_graph(arena);
        return STATUS_OK;
    }
    if (function && model->onnx && strcmp(function, GENERATE_FUNCTION) == 0) {
        return onnx_import_for_generation(model, arena, graph, error);
    }
    TRY(model_choose_function(model, function, &function, error));
    if (model->onnx) {
        TRY(onnx_import(model, arena, graph, error));
    } else if (model->parts.count) {
        TRY(parts_import(model, function, arena, graph, error));
    } else if (model->language) {
        TRY(language_import(model, arena, graph, error));
    } else if (model->dumped.size) {
        TRY(dumped_import(model->dumped, arena, graph, error));
    } else {
        TRY(mlir_model_import(model, function, arena, graph, error));
    }
    return STATUS_OK;
}

Status model_import(Model *model, const char *function, Arena *arena, Graph **graph, Error *error) {
    TRY(translate(model, function, arena, graph, error));
    (*graph)->path = model->path;
    // Splats are read as constants, and the reference device would expand those that are left.
    remove_dead_nodes(*graph);
    return STATUS_OK;
}

Status model_attach_json(Model *model, const char *name, const json_t *json, Error *error) {
    char *text = json_dumps(json, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory while writing %s", name);
    }
    Bytes contents = {arena_copy(&model->arena, text, strlen(text)), strlen(text)};
    free(text);
    PUSH(&model->arena, &model->attachments, (ModelAttachment){name, contents});
    return STATUS_OK;
}

void Model_release(Model *model) {
    if (model->onnx) {
        onnx_release(model->onnx);
    }
    FOR_EACH (part, model->parts) {
        Model_release(&(*part)->model);
        MappedFile_release(&(*part)->file);
    }
    if (model->language) {
        Checkpoint_release(&model->language->checkpoint);
    }
    if (model->module) {
        FOR_EACH (data, model->module->allocations) {
            free(*data);
        }
    }
    Buffer_release(&model->report);
    Arena_release(&model->arena);
    *model = (Model){0};
}
