#include "compiler/import/mlir/model.h"

#include <stdlib.h>
#include <string.h>

#include "compiler/import/buffers/buffers.h"
#include "compiler/import/mlir/importer.h"
#include "compiler/import/mlir/parser.h"
#include "compiler/import/replicas/replicas.h"

enum { SNIFFED_BYTES = 4096, BYTECODE_HEADER_BYTES = 32 };

#define BYTECODE "ML\xefR"
#define EXPORT_AS_TEXT "export StableHLO text with jax.jit(f).lower(...).as_text(debug_info=True)"

static bool holds(Bytes file, size_t within_bytes, const char *text) {
    return memmem(file.data, file.size < within_bytes ? file.size : within_bytes, text,
                  strlen(text));
}

// Says how to get text, for each other form that JAX writes.
static Status refuse_other_forms(const char *path, Bytes file, Error *error) {
    bool is_binary = memchr(file.data, '\0', file.size < SNIFFED_BYTES ? file.size : SNIFFED_BYTES);
    bool is_bytecode = bytes_start_with(file, BYTECODE);
    const struct {
        bool fits;
        Status status;
        const char *message;
    } forms[] = {
        {is_bytecode && holds(file, BYTECODE_HEADER_BYTES, "StableHLO"), STATUS_UNSUPPORTED,
         "unsupported StableHLO bytecode: save the text, exported.mlir_module(), in place of "
         "exported.mlir_module_serialized"},
        {is_bytecode, STATUS_UNSUPPORTED, "unsupported MLIR bytecode: " EXPORT_AS_TEXT},
        {is_binary && holds(file, SIZE_MAX, BYTECODE), STATUS_UNSUPPORTED,
         "unsupported serialized export: save its StableHLO text, "
         "jax.export.deserialize(data).mlir_module()"},
        {bytes_start_with(file, "HloModule"), STATUS_UNSUPPORTED,
         "unsupported HLO text: " EXPORT_AS_TEXT " and no dialect argument"},
        {bytes_start_with(file, "\xff\xfe") || bytes_start_with(file, "\xfe\xff"), STATUS_INVALID,
         "the text is UTF-16: save it as UTF-8"},
        {is_binary, STATUS_INVALID,
         "unknown file format: croft reads ONNX, GGUF and MLIR text. From JAX, " EXPORT_AS_TEXT},
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (forms[i].fits) {
            return FAIL(error, forms[i].status, "%s: %s", path, forms[i].message);
        }
    }
    return STATUS_OK;
}

static void list_large_constants(Model *model) {
    FOR_EACH (each, model->module->constants) {
        Attribute *dense = *each;
        if (dense->splat || dense->weight || !dense->type->element->supported) {
            continue;
        }
        TensorType type = mlir_plain_type(dense->type);
        int64_t bytes = tensor_type_bytes(&type);
        if (bytes > MODEL_LARGE_CONSTANT_BYTES) {
            dense->weight = arena_format(&model->arena, "#constant.%d", model->tensors.count);
            PUSH(&model->arena, &model->tensors,
                 (ModelTensor){dense->weight, type, {dense->data, (size_t)bytes}});
        }
    }
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void list_public_functions(Model *model) {
    Module *module = model->module;
    FOR_EACH (function, module->functions) {
        if (mlir_function_is_public(*function)) {
            PUSH(&model->arena, &model->functions,
                 mlir_attribute(*function, "sym_name", ATTRIBUTE_STRING)->text);
        }
    }
    if (model->functions.count) {
        qsort((void *)model->functions.items, (size_t)model->functions.count, sizeof(const char *),
              compare_names);
    } else {
        report_add(&module->report, STATUS_INVALID, (const char *)module->report.text.data, NULL,
                   "the file has no public function");
    }
}

// Starts a new report, and checks the module unless it has passed before.
static Status begin(Model *model, Error *error) {
    Module *module = model->module;
    buffer_clear(&model->report);
    module->report.status = STATUS_OK;
    module->report.count = 0;
    module->refused = (Names){0};
    mlir_verify(module);
    return report_finish(&module->report, error);
}

static Graph *import_function(const Operation *function, Arena *arena) {
    const Report *report = &function->module->report;
    int faults = report->count;
    function = replicas_expand(function);
    return report->count == faults ? mlir_import(function->module, function, arena) : NULL;
}

Status mlir_model_parse(Bytes text, Model *model, Error *error) {
    TRY(refuse_other_forms(model->path, text, error));
    Module *module = NEW(&model->arena, Module);
    module->arena = &model->arena;
    module->report = (Report){model->path, text, &model->report};
    model->module = module;
    mlir_parse(module);
    TRY(report_finish(&module->report, error));
    mlir_index_functions(module);
    if (module->has_buffers || (module->traits & TRAIT_BUFFERS)) {
        buffers_lower(module);
    }
    list_public_functions(model);
    list_large_constants(model);
    return report_finish(&module->report, error);
}

Status mlir_model_verify(Model *model, Error *error) {
    Module *module = model->module;
    TRY(begin(model, error));
    FOR_EACH (dense, module->constants) {
        if (!(*dense)->data && (*dense)->type->element->supported) {
            report_add(&module->report, STATUS_INVALID, (*dense)->start, NULL,
                       "the file has no data for the resource %s: print the module without "
                       "eliding large constants",
                       (*dense)->text);
        }
    }
    FOR_EACH (function, module->functions) {
        if (mlir_function_is_public(*function)) {
            SCOPED(Arena) scratch = {0};
            import_function(*function, &scratch);
        }
    }
    return report_finish(&module->report, error);
}

Status mlir_model_import(Model *model, const char *function, Arena *arena, Graph **graph,
                         Error *error) {
    TRY(begin(model, error));
    *graph = import_function(mlir_find_function(model->module, function), arena);
    return report_finish(&model->module->report, error);
}
