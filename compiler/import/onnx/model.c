// onnx_import: the inputs and results of a model, around the translation of its nodes.
#include <string.h>

#include "artifacts/generation.h"
#include "compiler/import/onnx/half_precision.h"
#include "compiler/import/onnx/importer.h"
#include "compiler/import/onnx/operators.h"

// Each translation may find sizes to be equal, which makes the next one simpler.
enum { MAX_TRANSLATIONS = 5 };

typedef struct {
    OnnxImporter importer;
    Graph *graph;
    ExprList same_named; // pairs of the inputs' sizes, whose axes have one name
    // NULL, or a condition that stands for the usual case among the equalities.
    const Expr *names_agree;
} Translation;

// Some exporters give every unknown axis one of these names.
static bool is_anonymous(const char *name) {
    return !*name || strcmp(name, "?") == 0 || strcmp(name, "None") == 0 || strcmp(name, "-1") == 0;
}

// Each dynamic axis has a size of its own, until the ops demand that it equal another.
static const Expr *input_size(Translation *translation, const Onnx__Dimension *dimension,
                              Names *named) {
    Graph *graph = translation->graph;
    if (dimension->has_size && dimension->size >= 0) {
        return expr_size(graph->pool, dimension->size);
    }
    const Expr *symbol = graph_symbol(graph, 0, MAX_DYNAMIC_SIZE);
    const Expr *first = names_find(named, bytes_of_text(dimension->name));
    if (first) {
        PUSH(graph->arena, &translation->same_named, first);
        PUSH(graph->arena, &translation->same_named, symbol);
    } else if (!is_anonymous(dimension->name)) {
        names_set(graph->arena, named, bytes_of_text(dimension->name), symbol);
    }
    return equalities_simplest(&translation->importer.equalities, symbol);
}

static Tensor *add_input(Translation *translation, const Call *model, const Onnx__Port *port,
                         Names *named) {
    const Onnx__TensorType *type = port->type ? port->type->tensor : NULL;
    const char *name = onnx_printable(model->arena, port->name);
    if (!type) {
        call_unsupported(
            model,
            "input \"%s\": a model's inputs must be tensors, not sequences, maps or optionals",
            name);
    }
    call_require(model, type->shape,
                 "input \"%s\" has no shape in the model: give its number of axes with --rank=%s=N",
                 name, name);
    OnnxType element = onnx_type(type->element);
    if (!element.supported || element.packed_bits) {
        call_unsupported(model, "dtype %s of input \"%s\"", element.name, name);
    }
    call_check_rank(model, (int)type->shape->n_dims);
    Shape shape = {(int)type->shape->n_dims,
                   NEW_ARRAY(model->arena, const Expr *, type->shape->n_dims)};
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = input_size(translation, type->shape->dims[i], named);
    }
    Tensor *tensor = graph_add_input(model->graph, arena_format(model->arena, "%s", port->name),
                                     element.element, shape);
    importer_check_tensor(model, tensor);
    return tensor;
}

// An input that has an initializer is a weight: old exporters list them all.
static void add_inputs(Translation *translation, const Call *model, Scope *scope,
                       const Onnx__Graph *source) {
    Names initializers = {0};
    Names named = {0};
    translation->same_named.count = 0;
    FOR_EACH_FIELD(tensor, source, initializers) {
        names_set(model->arena, &initializers, bytes_of_text((*tensor)->name), *tensor);
    }
    FOR_EACH_FIELD(input, source, inputs) {
        if (!names_find(&initializers, bytes_of_text((*input)->name))) {
            Tensor *tensor = add_input(translation, model, *input, &named);
            importer_define(model, scope, (*input)->name, call_value_of(model, tensor));
        }
    }
    equalities_start(&model->importer->equalities, model->graph);
}

static Status define_arguments(Translation *translation, const Call *model, Scope *scope) {
    OnnxImporter *importer = &translation->importer;
    const Onnx__Graph *source = importer->file->message->graph;
    jmp_buf stop;
    importer->stop = &stop;
    // NOLINTNEXTLINE(cert-err52-cpp): all that a translation holds is in the arena.
    if (setjmp(stop)) {
        importer->stop = NULL;
        return importer->error->status;
    }
    add_inputs(translation, model, scope, source);
    importer_define_initializers(model, scope, source);
    call_require(model, source->n_outputs, "the graph has no outputs");
    importer->stop = NULL;
    return STATUS_OK;
}

// The expressions of earlier translations stay in the pool, since the equalities are made of them.
static Status translate_once(Translation *translation) {
    OnnxImporter *importer = &translation->importer;
    Graph *graph = translation->graph;
    *graph = (Graph){graph->arena,
                     graph->pool,
                     graph->path,
                     graph->function,
                     .tensor_count = graph->tensor_count,
                     .block = &graph->body};
    importer_start(importer);
    Builder builder = builder_start(graph);
    Scope scope = {0};
    Call model = {&builder, graph, graph->pool, graph->arena, importer, &scope};
    TRY(define_arguments(translation, &model, &scope));
    Outputs outputs = {0};
    TRY(translation->names_agree
            ? cases_translate_with_usual(&model, &scope, translation->names_agree, &outputs)
            : cases_translate(&model, &scope, &outputs));
    for (int i = 0; i < outputs.tensors.count; i++) {
        const char *name = importer->file->message->graph->outputs[i]->name;
        graph_add_result(graph, arena_format(graph->arena, "%s", name), outputs.tensors.items[i]);
        Port *port = &graph->results.items[i];
        port->rank = expr_is_constant(outputs.ranks.items[i]) ? NULL : outputs.ranks.items[i];
        for (int axis = 0; port->rank && axis < port->type.rank; axis++) {
            port->type.dims[axis] = DYNAMIC_SIZE;
        }
    }
    return STATUS_OK;
}

static Status translate_until_simplest(Translation *translation) {
    Equalities *equalities = &translation->importer.equalities;
    for (int i = 0, known = -1; i < MAX_TRANSLATIONS && equalities->known.count > known; i++) {
        equalities_drop_stale(equalities);
        known = equalities->known.count;
        TRY(translate_once(translation));
    }
    return STATUS_OK;
}

// Notes the equalities of the usual case. Returns whether the model is better off with one.
static bool prepare_usual_case(Translation *translation, Status so_far) {
    Graph *graph = translation->graph;
    Equalities *equalities = &translation->importer.equalities;
    int known = equalities->known.count;
    translation->names_agree = expr_leaf(graph->pool, OP_VALUE, ELEMENT_I1, 0);
    PUSH(graph->arena, &equalities->conditions, translation->names_agree);
    for (int i = 0; i < translation->same_named.count; i += 2) {
        equalities_add(equalities, graph->arena, translation->same_named.items[i],
                       translation->same_named.items[i + 1]);
    }
    bool helps =
        equalities->known.count > known &&
        (so_far != STATUS_OK || equalities_settle_a_check(equalities, graph->pool, &graph->body));
    equalities->conditions.count--;
    return helps || translation->importer.cases.wants_usual_case;
}

static Status translate(Translation *translation) {
    Graph *graph = translation->graph;
    OnnxImporter *importer = &translation->importer;
    PUSH(graph->arena, &importer->equalities.conditions, expr_boolean(graph->pool, true));
    Status status = translate_until_simplest(translation);
    TRY(prepare_usual_case(translation, status) ? translate_until_simplest(translation) : status);
    // Those that an operator made have later numbers.
    ExprList *abbreviations = &importer->equalities.abbreviations;
    for (int i = abbreviations->count; i < graph->abbreviations.count; i++) {
        PUSH(graph->arena, abbreviations, graph->abbreviations.items[i]);
    }
    graph->abbreviations = *abbreviations;
    half_precision_widen(graph, importer->rounded);
    return STATUS_OK;
}

static Status import(Model *model, const Onnx__Node *last_row_only, Arena *arena, Graph **graph,
                     Error *error) {
    *graph = graph_create(arena, "main");
    Translation translation = {
        {model->onnx, error, .operators = operators_index(arena), .last_row_only = last_row_only},
        *graph};
    if (operators_check_all(arena, &translation.importer.operators, model->onnx, error) !=
            STATUS_OK ||
        translate(&translation) != STATUS_OK) {
        return onnx_locate(model->onnx->path, error);
    }
    return STATUS_OK;
}

Status onnx_import(Model *model, Arena *arena, Graph **graph, Error *error) {
    return import(model, NULL, arena, graph, error);
}

static Port *find_logits(const Graph *graph) {
    FOR_EACH (port, graph->results) {
        if (strcmp(port->name, "logits") == 0 && port->type.rank == 3 &&
            element_is_float(port->type.element)) {
            return port;
        }
    }
    return NULL;
}

Status onnx_import_for_generation(Model *model, Arena *arena, Graph **graph, Error *error) {
    const Onnx__Node *product = onnx_logits_product(model->onnx);
    Status status = import(model, product, arena, graph, error);
    Port *logits = status == STATUS_OK ? find_logits(*graph) : NULL;
    // An operand with all the positions may have met the last one, and stretched it.
    if (product && (!logits || logits->type.dims[1] != 1)) {
        status = import(model, NULL, arena, graph, error);
        logits = status == STATUS_OK ? find_logits(*graph) : NULL;
    }
    if (logits) {
        Builder builder = builder_start(*graph);
        logits->tensor = build_convert(&builder, logits->tensor, ELEMENT_F32);
        logits->type.element = ELEMENT_F32;
    }
    (*graph)->function = GENERATE_FUNCTION;
    return status;
}
