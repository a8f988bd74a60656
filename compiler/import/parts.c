#include "compiler/import/parts.h"

#include <stdlib.h>
#include <string.h>

#include "compiler/import/onnx/file.h"

static const char HEADER[] = "croft-parts 1\n";

static ModelPart *add_part(Model *model, const char *function) {
    ModelPart *part = NEW(&model->arena, ModelPart);
    part->function = function;
    PUSH(&model->arena, &model->parts, part);
    PUSH(&model->arena, &model->functions, function);
    return part;
}

static void list_tensors(Model *model, const ModelPart *part) {
    FOR_EACH (tensor, part->model.tensors) {
        PUSH(&model->arena, &model->tensors, *tensor);
    }
}

Status parts_add_file(Model *model, const char *function, const char *path, Error *error) {
    ModelPart *part = add_part(model, function);
    TRY(file_map(path, &part->file, error));
    TRY(model_parse(path, part->file.bytes, &part->model, error));
    if (!part->model.onnx) {
        return FAIL(error, STATUS_INVALID, "%s is not an ONNX model", path);
    }
    part->model.onnx->weight_prefix = arena_format(&model->arena, "%s/", function);
    return STATUS_OK;
}

bool parts_is_source(Bytes file) {
    return bytes_start_with(file, HEADER);
}

Status parts_parse(Bytes source, Model *model, Error *error) {
    const uint8_t *end = source.data + source.size;
    for (const uint8_t *at = source.data + strlen(HEADER); at < end;) {
        const uint8_t *newline = memchr(at, '\n', (size_t)(end - at));
        char *name = arena_copy(&model->arena, at, newline ? (size_t)(newline - at) : 0);
        size_t size = strtoull(name, &name, 10);
        if (*name != ' ' || !newline || size >= (size_t)(end - newline)) {
            return FAIL(error, STATUS_INVALID, "%s: its list of functions is damaged", model->path);
        }
        ModelPart *part = add_part(model, name + 1);
        part->model.path = model->path;
        TRY(onnx_parse(model->path, (Bytes){newline + 1, size}, &part->model, error));
        list_tensors(model, part);
        at = newline + 1 + size;
    }
    return model->parts.count ? STATUS_OK
                              : FAIL(error, STATUS_INVALID, "%s has no function", model->path);
}

Status parts_fix_dimension(Model *model, const char *name, int64_t size, Error *error) {
    bool found = false;
    FOR_EACH (part, model->parts) {
        found |= model_fix_dimension(&(*part)->model, name, size, error) == STATUS_OK;
    }
    return found ? STATUS_OK : error->status;
}

Status parts_verify(Model *model, Error *error) {
    FOR_EACH (part, model->parts) {
        TRY(model_verify(&(*part)->model, error));
        if ((*part)->model.attachments.count) {
            return FAIL(error, STATUS_UNSUPPORTED,
                        "%s: unsupported string or map inputs or outputs in a model of several "
                        "ONNX files: submit this file alone",
                        (*part)->model.path);
        }
        list_tensors(model, *part);
    }
    return STATUS_OK;
}

Status parts_source(Model *model, Bytes *source, Error *error) {
    SCOPED(Buffer) text = {0};
    buffer_format(&text, "%s", HEADER);
    FOR_EACH (part, model->parts) {
        Bytes own = onnx_source((*part)->model.onnx);
        buffer_format(&text, "%zu %s\n", own.size, (*part)->function);
        buffer_append(&text, own.data, own.size);
    }
    *source = buffer_keep(&text, &model->arena);
    return buffer_status(&text, error);
}

Status parts_import(Model *model, const char *function, Arena *arena, Graph **graph, Error *error) {
    ModelPart **part = model->parts.items;
    while (strcmp((*part)->function, function) != 0) {
        part++;
    }
    TRY(onnx_import(&(*part)->model, arena, graph, error));
    (*graph)->function = function;
    return STATUS_OK;
}
