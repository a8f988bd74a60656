// onnx_prepare: one walk over a user's nodes, in order.
#include <string.h>

#include "compiler/import/onnx/importer.h"
#include "compiler/import/onnx/ml/draft.h"
#include "compiler/import/onnx/operators.h"

typedef struct {
    OnnxImporter importer;
    OnnxFile *file;
    Labels labels;
} Preparer;

static Call call_of(Preparer *preparer, const Scope *scope, const Onnx__Node *node) {
    return (Call){.arena = preparer->file->arena,
                  .importer = &preparer->importer,
                  .scope = scope,
                  .node = node};
}

static const Meaning *prepare_draft(Preparer *preparer, Call *call, Onnx__Node *node,
                                    const Operator *definition) {
    FOR_EACH_FIELD(attribute, node, attributes) {
        if (*(*attribute)->reference) {
            call_unsupported(call, "ref_attr_name in an ai.onnx.ml op: inline the function");
        }
    }
    importer_check_attributes(call, definition);
    call_require(call, node->n_inputs && *node->inputs[0], "input 0 is missing");
    Draft draft = {call, preparer->file, node, &preparer->labels};
    definition->prepare(&draft);
    const Meaning *given = labels_meaning(draft.labels, node->inputs[0]);
    call_require(call, given == draft.takes, "input 0 holds %s, but must hold %s",
                 meaning_name(given), meaning_name(draft.takes));
    return draft.gives;
}

static void prepare_graph(Preparer *preparer, const Call *owner, Onnx__Graph *graph);

static void prepare_node(Preparer *preparer, const Scope *scope, Onnx__Node *node) {
    Call call = call_of(preparer, scope, node);
    const Operator *definition = operators_find(call.arena, &preparer->importer.operators, node);
    bool is_draft =
        definition && definition->prepare && !operators_function(call.arena, preparer->file, node);
    node->n_prepared = 0;
    const Meaning *meaning = is_draft ? prepare_draft(preparer, &call, node, definition)
                                      : labels_follow(&preparer->labels, &call, node);
    FOR_EACH_FIELD(attribute, node, attributes) {
        if ((*attribute)->graph) {
            prepare_graph(preparer, &call, (*attribute)->graph);
        }
    }
    for (size_t i = 0; i < node->n_outputs; i++) {
        labels_define(&preparer->labels, call.arena, node->outputs[i],
                      is_draft && i > 0 ? NULL : meaning);
    }
}

static void require_numbers(const Preparer *preparer, const Call *call, const char *output) {
    const Meaning *meaning = labels_meaning(&preparer->labels, output);
    if (meaning) {
        call_unsupported(call, "output \"%s\": a subgraph or a function cannot return %s",
                         onnx_printable(call->arena, output), meaning_name(meaning));
    }
}

static void prepare_graph(Preparer *preparer, const Call *owner, Onnx__Graph *graph) {
    Labels *labels = &preparer->labels;
    FOR_EACH_FIELD(input, graph, inputs) {
        labels_define(labels, owner->arena, (*input)->name,
                      labels_encode_port(*input) ? &MEANS_STRINGS : NULL);
    }
    FOR_EACH_FIELD(tensor, graph, initializers) {
        labels_define(labels, owner->arena, (*tensor)->name,
                      labels_encode_tensor(labels, owner, *tensor) ? &MEANS_STRINGS : NULL);
    }
    FOR_EACH_FIELD(node, graph, nodes) {
        prepare_node(preparer, owner->scope, *node);
    }
    for (size_t i = 0; owner->node && i < graph->n_outputs; i++) {
        require_numbers(preparer, owner, graph->outputs[i]->name);
    }
}

// A classifier's labels get the first codes, so that the code of each is the number of its column.
static void encode_classes(Preparer *preparer) {
    for (int i = preparer->file->nodes.count - 1; i >= 0; i--) {
        FOR_EACH_FIELD(each, preparer->file->nodes.items[i], attributes) {
            if ((*each)->n_texts && strcmp((*each)->name, "classlabels_strings") == 0) {
                labels_encode(&preparer->labels, preparer->file->arena, (*each)->texts,
                              (*each)->n_texts);
            }
        }
    }
}

static void prepare_all(Preparer *preparer) {
    encode_classes(preparer);
    FOR_EACH_FIELD(function, preparer->file->message, functions) {
        Scope scope = {.function = *function};
        Call call = call_of(preparer, &scope, NULL);
        FOR_EACH_FIELD(node, *function, nodes) {
            prepare_node(preparer, &scope, *node);
        }
        FOR_EACH_FIELD(output, *function, outputs) {
            require_numbers(preparer, &call, *output);
        }
        preparer->labels.meanings = (Names){0};
    }
    Scope scope = {0};
    Call model = call_of(preparer, &scope, NULL);
    prepare_graph(preparer, &model, preparer->file->message->graph);
}

static Status try_to_prepare(Preparer *preparer) {
    jmp_buf stop;
    preparer->importer.stop = &stop;
    // NOLINTNEXTLINE(cert-err52-cpp): all that it holds is in the arena.
    if (setjmp(stop)) {
        preparer->importer.stop = NULL;
        return preparer->importer.error->status;
    }
    prepare_all(preparer);
    preparer->importer.stop = NULL;
    return STATUS_OK;
}

Status onnx_prepare(Model *model, Error *error) {
    OnnxFile *file = model->onnx;
    Preparer preparer = {{file, error, .operators = operators_index(file->arena)}, file};
    if (try_to_prepare(&preparer) != STATUS_OK) {
        // An op that croft lacks is the likelier cause, and the one to name.
        TRY(operators_check_all(file->arena, &preparer.importer.operators, file, error));
        return error->status;
    }
    return labels_attach(&preparer.labels, model, error);
}
