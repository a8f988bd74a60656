#include "compiler/import/onnx/operators.h"

#include <string.h>

#include "compiler/import/onnx/importer.h"
#include "compiler/import/supported.h"

#define X(family) ONNX_##family##_OPS,
static const Operator *const FAMILIES[] = {ONNX_FAMILIES(X)};
#undef X

static const struct {
    const char *domain;
    int version;
} NEWEST_OPSETS[] = {
    {"", 29},
    {"ai.onnx.ml", 5},
    {"ai.onnx.preview", 1},
    {"ai.onnx.preview.training", 1},
    {"ai.onnx.training", 1},
    {"com.microsoft", 1},
    {"com.microsoft.nchwc", 1},
};

const char *onnx_domain(const char *domain) {
    return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

Names operators_index(Arena *arena) {
    Names index = {0};
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        for (const Operator *definition = FAMILIES[i]; definition->name; definition++) {
            names_set(arena, &index, bytes_of_text(definition->name), definition);
        }
    }
    return index;
}

void onnx_list_operators(Arena *arena, OpSets *sets) {
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        for (const Operator *row = FAMILIES[i]; row->name; row++) {
            const char *dot = strrchr(row->name, '.');
            const char *domain =
                dot ? arena_copy(arena, row->name, (size_t)(dot - row->name)) : "ai.onnx";
            op_sets_add(arena, sets, "ONNX", domain,
                        (KnownOp){dot ? dot + 1 : row->name, .since = row->since});
        }
    }
}

static const char *full_name(Arena *arena, const Onnx__Node *node) {
    return *onnx_domain(node->domain) ? arena_format(arena, "%s.%s", node->domain, node->op)
                                      : node->op;
}

const Operator *operators_find(Arena *arena, const Names *index, const Onnx__Node *node) {
    return names_find(index, bytes_of_text(full_name(arena, node)));
}

const Onnx__Function *operators_function(Arena *arena, const OnnxFile *file,
                                         const Onnx__Node *node) {
    return file->functions.count
               ? names_find(&file->functions,
                            onnx_function_key(arena, node->domain, node->op, node->overload))
               : NULL;
}

Tensor *operators_apply(const Call *call, const char *name, TensorList first_inputs) {
    const Operator *definition = names_find(&call->importer->operators, bytes_of_text(name));
    Call inner = *call;
    inner.variant = definition->variant;
    inner.inputs = inner.results = (OnnxValueList){0};
    FOR_EACH (tensor, first_inputs) {
        PUSH(call->arena, &inner.inputs, *tensor ? call_value_of(call, *tensor) : NULL);
    }
    for (int i = first_inputs.count; i < call->inputs.count; i++) {
        PUSH(call->arena, &inner.inputs, call_value(call, i));
    }
    call_check_inputs(&inner, definition->inputs);
    definition->translate(&inner);
    return inner.results.items[0]->tensor;
}

// A newer opset may give any op another meaning.
static Status check_opsets(Onnx__Opset *const *opsets, size_t count, Error *error) {
    for (size_t i = 0; i < count; i++) {
        const char *domain = onnx_domain(opsets[i]->domain);
        for (size_t row = 0; row < COUNT_OF(NEWEST_OPSETS); row++) {
            int newest = NEWEST_OPSETS[row].version;
            if (strcmp(domain, NEWEST_OPSETS[row].domain) == 0 && opsets[i]->version > newest) {
                return FAIL(
                    error, STATUS_UNSUPPORTED,
                    "unsupported opset %lld of %s: export the model with opset %d or earlier",
                    (long long)opsets[i]->version, *domain ? domain : "ai.onnx", newest);
            }
        }
    }
    return STATUS_OK;
}

typedef struct {
    const Onnx__Node *first;
    int count;
} Missing;

Status operators_check_all(Arena *arena, const Names *index, const OnnxFile *file, Error *error) {
    TRY(check_opsets(file->message->opsets, file->message->n_opsets, error));
    FOR_EACH_FIELD(function, file->message, functions) {
        TRY(check_opsets((*function)->opsets, (*function)->n_opsets, error));
    }
    Names seen = {0};
    LIST(Missing *) list = {0};
    FOR_EACH (node, file->nodes) {
        if (operators_find(arena, index, *node) || operators_function(arena, file, *node)) {
            continue;
        }
        Bytes name = bytes_of_text(full_name(arena, *node));
        Missing *missing = (Missing *)names_find(&seen, name);
        if (!missing) {
            missing = NEW(arena, Missing);
            missing->first = *node;
            names_set(arena, &seen, name, missing);
            PUSH(arena, &list, missing);
        }
        missing->count++;
    }
    if (list.count == 0) {
        return STATUS_OK;
    }
    SCOPED(Buffer) text = {0};
    FOR_EACH (each, list) {
        const Missing *missing = *each;
        buffer_format(&text, "\n  %s: %d %s %s",
                      onnx_printable(arena, full_name(arena, missing->first)), missing->count,
                      missing->count == 1 ? "use, in" : "uses, such as",
                      onnx_describe_node(arena, missing->first));
    }
    return FAIL(error, STATUS_UNSUPPORTED, "the model has %d unsupported %s:%s", list.count,
                list.count == 1 ? "op" : "ops", buffer_text(&text));
}
