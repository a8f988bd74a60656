#include "compiler/import/onnx/importer.h"

#include <string.h>

#include "base/integer.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/attributes.h"
#include "compiler/import/onnx/constant.h"
#include "compiler/import/onnx/operators.h"

enum {
    MAX_DEPTH = 64,
    // Functions and unrolled loops may expand a model to this many nodes and tensors, and to this
    // many more for each node of the file.
    BASE_WORK = 200000,
    WORK_FOR_EACH_NODE = 200,
    // Each translation may find sizes to be equal, which makes the next one simpler.
    MAX_TRANSLATIONS = 4,
    MAX_EQUALITIES = 256,
};

void importer_spend(const Call *call, int64_t work) {
    call->importer->work_left -= work;
    if (call->importer->work_left < 0) {
        call_stop(call, STATUS_TOO_LARGE,
                  "the model expands to more than %d operations and %d for each of its nodes, "
                  "which is the limit",
                  BASE_WORK, WORK_FOR_EACH_NODE);
    }
}

static const Expr *known_equal(const OnnxImporter *importer, const Expr *size) {
    FOR_EACH (equality, importer->equalities) {
        size = equality->size == size ? equality->simpler : size;
    }
    return size;
}

const Expr *importer_simplest_size(const Call *call, const Expr *size) {
    const Expr *simpler = known_equal(call->importer, size);
    build_equal_size(call->builder, simpler, size);
    return simpler;
}

const Expr *importer_size_value(const Call *call, Tensor *tensor, int64_t address) {
    return importer_simplest_size(call, build_size_value(call->builder, tensor, address));
}

static void define(const Call *call, Scope *scope, const char *name, const Value *value) {
    if (*name) {
        names_set(call->arena, &scope->values, bytes_of_text(name), value);
    }
}

// A function's input that its caller leaves out.
static const Value LEFT_OUT;

static const Value *look_up(const Call *call, const Scope *scope, const char *name) {
    for (; *name && scope; scope = scope->outer) {
        const Value *value = names_find(&scope->values, bytes_of_text(name));
        if (value) {
            return value == &LEFT_OUT ? NULL : value;
        }
    }
    call_require(call, !*name, "no node, input or initializer makes the value \"%s\"",
                 onnx_printable(call->arena, name));
    return NULL;
}

static void translate_nodes(const Call *outer, Scope *scope, Onnx__Node *const *nodes,
                            size_t count);

static void translate_function(Call *call, const Onnx__Function *function) {
    Scope scope = {.function = function, .caller = call};
    call_require(call, (size_t)call->inputs.count <= function->n_inputs, "it has too many inputs");
    importer_spend(call, (int64_t)(function->n_inputs + function->n_outputs));
    for (size_t i = 0; i < function->n_inputs; i++) {
        const Value *value = call_value(call, (int)i);
        define(call, &scope, function->inputs[i], value ? value : &LEFT_OUT);
    }
    translate_nodes(call, &scope, function->nodes, function->n_nodes);
    FOR_EACH_FIELD(output, function, outputs) {
        call_return_value(call, look_up(call, &scope, *output));
    }
}

// Of several, the highest counts.
static int64_t find_opset(Onnx__Opset *const *opsets, size_t count, const char *domain) {
    int64_t version = 0;
    for (size_t i = 0; i < count; i++) {
        if (strcmp(onnx_domain(opsets[i]->domain), onnx_domain(domain)) == 0 &&
            opsets[i]->version > version) {
            version = opsets[i]->version;
        }
    }
    return version;
}

static void translate_operator(Call *call, const Operator *definition) {
    const Onnx__Model *message = call->importer->file->message;
    const Onnx__Function *function = call->scope->function;
    const char *domain = call->node->domain;
    call->opset = function ? find_opset(function->opsets, function->n_opsets, domain) : 0;
    call->opset =
        call->opset ? call->opset : find_opset(message->opsets, message->n_opsets, domain);
    call_require(call, call->opset > 0 || *onnx_domain(domain),
                 "the model names no opset: the file may be truncated");
    if (call->opset < definition->since) {
        call_unsupported(call, "opset %lld for this op: convert the model to %d or later",
                         (long long)call->opset, definition->since);
    }
    call->variant = definition->variant;
    attributes_check(call, definition->attributes);
    call_check_inputs(call, definition->inputs);
    definition->translate(call);
}

static void check_result(const Call *call, const Tensor *tensor) {
    call_check_rank(call, tensor->shape.rank);
    int64_t count = 1;
    for (int i = 0; i < tensor->shape.rank; i++) {
        const Expr *size = tensor->shape.dims[i];
        call_require(call, size->max >= 0, "a size is %lld, and cannot be negative",
                     (long long)size->max);
        if (__builtin_mul_overflow(count, larger(size->min, 1), &count) || count > INDEX_LIMIT) {
            call_stop(call, STATUS_TOO_LARGE, "a result is past the limit of 2^48 elements");
        }
    }
}

// Makes the checks that a call can fail name the node.
static void name_checks(const Call *call, const Block *block, int first) {
    for (int i = first; i < block->nodes.count; i++) {
        Node *node = block->nodes.items[i];
        if (node->kind == NODE_ASSERT && node->location.line == call->node->number) {
            node->name = arena_format(call->arena, "%s: %s",
                                      onnx_describe_node(call->arena, call->node), node->name);
        }
        FOR_EACH (inner, node->blocks) {
            if (*inner) {
                name_checks(call, *inner, 0);
            }
        }
    }
}

static void translate_node(const Call *outer, Scope *scope, const Onnx__Node *node) {
    Call call = {outer->builder,  outer->graph, outer->pool, outer->arena,
                 outer->importer, scope,        node};
    int first_node = call.graph->block->nodes.count;
    int first_tensor = call.graph->tensor_count;
    call.graph->location = (Location){node->number};
    FOR_EACH_FIELD(input, node, inputs) {
        PUSH(call.arena, &call.inputs, look_up(&call, scope, *input));
    }
    const Operator *definition = operators_find(call.arena, &call.importer->operators, node);
    const Onnx__Function *function = operators_function(call.arena, call.importer->file, node);
    if (function) {
        translate_function(&call, function);
    } else if (definition) {
        translate_operator(&call, definition);
    } else {
        call_unsupported(&call, "op");
    }
    call_require(&call, !call.builder->contradiction, "%s", call.builder->contradiction);
    importer_spend(&call, 1 + call.inputs.count + call.graph->tensor_count - first_tensor);
    name_checks(&call, call.graph->block, first_node);
    for (int i = 0; (size_t)i < node->n_outputs; i++) {
        const Value *result = i < call.results.count ? call.results.items[i] : NULL;
        if (!result && call_wants(&call, i)) {
            call_unsupported(&call, "output %d", i);
        }
        if (result && result->tensor) {
            check_result(&call, result->tensor);
        }
        define(&call, scope, node->outputs[i], result);
    }
}

static void translate_nodes(const Call *outer, Scope *scope, Onnx__Node *const *nodes,
                            size_t count) {
    if (++outer->importer->depth > MAX_DEPTH) {
        call_stop(outer, STATUS_TOO_LARGE,
                  "functions and subgraphs nest more than %d deep, which is the limit", MAX_DEPTH);
    }
    for (size_t i = 0; i < count; i++) {
        translate_node(outer, scope, nodes[i]);
    }
    outer->importer->depth--;
    outer->graph->location = (Location){outer->node ? outer->node->number : 0};
}

static void define_initializers(const Call *call, Scope *scope, const Onnx__Graph *graph) {
    if (graph->n_sparse_initializers) {
        call_unsupported(call, "sparse initializer");
    }
    FOR_EACH_FIELD(tensor, graph, initializers) {
        define(call, scope, (*tensor)->name, constant_value(call, *tensor));
    }
}

static ValueList translate_graph(const Call *call, Scope *scope, const Onnx__Graph *graph) {
    translate_nodes(call, scope, graph->nodes, graph->n_nodes);
    ValueList outputs = {0};
    FOR_EACH_FIELD(output, graph, outputs) {
        const Value *value = look_up(call, scope, (*output)->name);
        call_require(call, value, "an output has no name");
        PUSH(call->arena, &outputs, value);
    }
    return outputs;
}

ValueList importer_subgraph(const Call *call, const Onnx__Graph *graph, ValueList arguments) {
    Scope scope = {
        .outer = call->scope, .function = call->scope->function, .caller = call->scope->caller};
    importer_spend(call, (int64_t)(1 + graph->n_initializers + graph->n_outputs) + arguments.count);
    define_initializers(call, &scope, graph);
    call_require(call, graph->n_inputs >= (size_t)arguments.count,
                 "its subgraph takes %zu inputs, but gets %d", graph->n_inputs, arguments.count);
    for (int i = 0; i < arguments.count; i++) {
        define(call, &scope, graph->inputs[i]->name, arguments.items[i]);
    }
    return translate_graph(call, &scope, graph);
}

static TensorType plain_type(const Tensor *tensor) {
    TensorType type = {tensor->type, tensor->shape.rank};
    for (int i = 0; i < type.rank; i++) {
        const Expr *size = tensor->shape.dims[i];
        type.dims[i] = expr_is_constant(size) ? size->value : DYNAMIC_SIZE;
    }
    return type;
}

// Axes of one name are one size. `count` is the number of symbols so far.
static const Expr *input_size(const Call *model, const Onnx__Dimension *dimension, Names *named,
                              int *count) {
    if (dimension->has_size && dimension->size >= 0) {
        return expr_size(model->pool, dimension->size);
    }
    // Some exporters give every unknown axis one of these names.
    const char *name = dimension->name;
    bool anonymous =
        !*name || strcmp(name, "?") == 0 || strcmp(name, "None") == 0 || strcmp(name, "-1") == 0;
    const Expr *symbol = anonymous ? NULL : names_find(named, bytes_of_text(name));
    if (!symbol) {
        symbol = expr_symbol(model->pool, (*count)++, 0, MAX_DYNAMIC_SIZE);
        names_set(model->arena, named, bytes_of_text(name), symbol);
    }
    const Expr *simpler = known_equal(model->importer, symbol);
    return simpler->op == OP_SYMBOL ? simpler : symbol;
}

static Tensor *add_input(const Call *model, const Onnx__Port *port, Names *named, int *count) {
    const Onnx__TensorType *type = port->type ? port->type->tensor : NULL;
    const char *name = onnx_printable(model->arena, port->name);
    if (!type || !type->shape) {
        call_unsupported(model, "input \"%s\": it must be a tensor with a declared rank", name);
    }
    OnnxType element = onnx_type(type->element);
    if (!element.supported || element.packed_bits) {
        call_unsupported(model, "input \"%s\": its element type is %s", name, element.name);
    }
    Shape shape = {(int)type->shape->n_dims,
                   NEW_ARRAY(model->arena, const Expr *, type->shape->n_dims)};
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = input_size(model, type->shape->dims[i], named, count);
    }
    Tensor *tensor =
        node_add_result(model->graph, graph_node(model->graph, NODE_INPUT), element.element, shape);
    check_result(model, tensor);
    PUSH(model->arena, &model->graph->arguments,
         (Port){arena_format(model->arena, "%s", port->name), plain_type(tensor), tensor});
    return tensor;
}

// An input that has an initializer is a weight: old exporters list them all.
static void add_inputs(Call *model, Scope *scope, const Onnx__Graph *source) {
    Names initializers = {0};
    Names named = {0};
    int count = 0;
    FOR_EACH_FIELD(tensor, source, initializers) {
        names_set(model->arena, &initializers, bytes_of_text((*tensor)->name), *tensor);
    }
    FOR_EACH_FIELD(input, source, inputs) {
        if (!names_find(&initializers, bytes_of_text((*input)->name))) {
            Tensor *tensor = add_input(model, *input, &named, &count);
            define(model, scope, (*input)->name, call_return(model, tensor));
        }
    }
    model->graph->symbol_count = model->importer->input_symbols = count;
}

// The expressions of earlier translations stay in the pool, since the equalities are made of them.
static void translate_model(OnnxImporter *importer, Graph *graph) {
    const Onnx__Graph *source = importer->file->message->graph;
    *graph = (Graph){graph->arena,
                     graph->pool,
                     graph->path,
                     graph->function,
                     .tensor_count = graph->tensor_count,
                     .block = &graph->body};
    importer->work_left = BASE_WORK + ((int64_t)WORK_FOR_EACH_NODE * importer->file->nodes.count);
    Builder builder = builder_start(graph);
    Scope scope = {0};
    Call model = {&builder, graph, graph->pool, graph->arena, importer, &scope};
    add_inputs(&model, &scope, source);
    define_initializers(&model, &scope, source);
    ValueList outputs = translate_graph(&model, &scope, source);
    call_require(&model, outputs.count, "the graph has no outputs");
    for (int i = 0; i < outputs.count; i++) {
        const char *name = source->outputs[i]->name;
        Tensor *tensor = outputs.items[i]->tensor;
        if (!tensor) {
            call_unsupported(&model, "output \"%s\": it must be a tensor",
                             onnx_printable(graph->arena, name));
        }
        PUSH(graph->arena, &graph->results,
             (Port){arena_format(graph->arena, "%s", name), plain_type(tensor), tensor});
    }
}

bool size_is_over(ExprPool *pool, const Expr *size, int symbols) {
    ExprList parts = {0};
    expr_list_parts(pool, &size, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_SYMBOL && (*part)->value >= symbols) {
            return false;
        }
    }
    return true;
}

static bool is_simpler(const Expr *a, const Expr *b) {
    return a->op == OP_SYMBOL && b->op == OP_SYMBOL ? a->value < b->value : a->depth < b->depth;
}

// Notes the dynamic sizes that every call checks to be equal. Returns whether any are new.
static bool learn_equalities(OnnxImporter *importer, const Graph *graph) {
    int known = importer->equalities.count;
    FOR_EACH (node, graph->body.nodes) {
        const Expr *guard = (*node)->guard;
        if ((*node)->kind != NODE_ASSERT || guard->op != OP_EQUAL ||
            !size_is_over(graph->pool, guard, importer->input_symbols)) {
            continue;
        }
        const Expr *a = known_equal(importer, guard->operands[0]);
        const Expr *b = known_equal(importer, guard->operands[1]);
        Equality equality = is_simpler(a, b) ? (Equality){b, a} : (Equality){a, b};
        if (is_simpler(equality.simpler, equality.size) && !expr_is_constant(equality.simpler) &&
            equality.simpler->min >= 0 && importer->equalities.count < MAX_EQUALITIES) {
            PUSH(graph->arena, &importer->equalities, equality);
        }
    }
    return importer->equalities.count > known;
}

static Status translate(OnnxImporter *importer, Graph *graph) {
    // NOLINTNEXTLINE(cert-err52-cpp): all that a translation holds is in the arena.
    if (setjmp(importer->stop)) {
        return importer->error->status;
    }
    translate_model(importer, graph);
    for (int i = 1; i < MAX_TRANSLATIONS && learn_equalities(importer, graph); i++) {
        translate_model(importer, graph);
    }
    return STATUS_OK;
}

Status onnx_import(Model *model, Arena *arena, Graph **graph, Error *error) {
    OnnxImporter importer = {model->onnx, error, .operators = operators_index(arena)};
    *graph = graph_create(arena, "main");
    if (operators_check_all(arena, &importer.operators, model->onnx, error) != STATUS_OK ||
        translate(&importer, *graph) != STATUS_OK) {
        return onnx_locate(model->onnx->path, error);
    }
    return STATUS_OK;
}
