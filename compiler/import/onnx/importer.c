#include "compiler/import/onnx/importer.h"

#include <string.h>

#include "base/integer.h"
#include "compiler/import/onnx/attributes.h"
#include "compiler/import/onnx/constant.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/slice.h"

enum {
    MAX_DEPTH = 64,
    // Functions and unrolled loops may expand a model to this many nodes and tensors, and to this
    // many more for each node of the file.
    BASE_WORK = 200000,
    WORK_FOR_EACH_NODE = 200,
};

void importer_start(OnnxImporter *importer) {
    importer->work_left = BASE_WORK + ((int64_t)WORK_FOR_EACH_NODE * importer->file->nodes.count);
}

void importer_spend(const Call *call, int64_t work) {
    call->importer->work_left -= work;
    if (call->importer->work_left < 0) {
        call_stop(call, STATUS_TOO_LARGE,
                  "with its functions inlined and its loops unrolled, the model is past the limit "
                  "of %d operations plus %d for each node in the file",
                  BASE_WORK, WORK_FOR_EACH_NODE);
    }
}

void importer_define(const Call *call, Scope *scope, const char *name, const OnnxValue *value) {
    if (*name) {
        names_set(call->arena, &scope->values, bytes_of_text(name), value);
    }
}

// A function's input that its caller leaves out.
static const OnnxValue LEFT_OUT;

static const OnnxValue *look_up(const Call *call, const Scope *scope, const char *name) {
    for (; *name && scope; scope = scope->outer) {
        const OnnxValue *value = names_find(&scope->values, bytes_of_text(name));
        if (value) {
            return value == &LEFT_OUT ? NULL : value;
        }
    }
    call_require(call, !*name,
                 "\"%s\" is not defined: no node output, graph input or initializer has that name",
                 onnx_printable(call->arena, name));
    return NULL;
}

static void translate_function(Call *call, const Onnx__Function *function) {
    Scope scope = {.function = function, .caller = call};
    call_require(call, (size_t)call->inputs.count <= function->n_inputs,
                 "it has %d inputs, but its function takes %zu", call->inputs.count,
                 function->n_inputs);
    importer_spend(call, (int64_t)(function->n_inputs + function->n_outputs));
    for (size_t i = 0; i < function->n_inputs; i++) {
        const OnnxValue *value = call_value(call, (int)i);
        importer_define(call, &scope, function->inputs[i], value ? value : &LEFT_OUT);
    }
    call->results =
        importer_body(call, (Body){&scope,
                                   {function->nodes, (int)function->n_nodes},
                                   {(const char **)function->outputs, (int)function->n_outputs}});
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

void importer_check_attributes(Call *call, const Operator *definition) {
    const Onnx__Model *message = call->importer->file->message;
    const Onnx__Function *function = call->scope->function;
    const char *domain = call->node->domain;
    call->opset = function ? find_opset(function->opsets, function->n_opsets, domain) : 0;
    call->opset =
        call->opset ? call->opset : find_opset(message->opsets, message->n_opsets, domain);
    call_require(call, call->opset > 0 || *onnx_domain(domain),
                 "the model has no opset_import: the file may be truncated");
    if (call->opset < definition->since) {
        call_unsupported(call, "opset %lld for this op: convert the model to opset %d or later",
                         (long long)call->opset, definition->since);
    }
    call->variant = definition->variant;
    attributes_check(call, definition->attributes);
}

static void translate_operator(Call *call, const Operator *definition) {
    importer_check_attributes(call, definition);
    call_check_inputs(call, definition->inputs);
    definition->translate(call);
}

void importer_check_tensor(const Call *call, const Tensor *tensor) {
    call_check_rank(call, tensor->shape.rank);
    int64_t count = 1;
    for (int i = 0; i < tensor->shape.rank; i++) {
        const Expr *size = tensor->shape.dims[i];
        call_require(call, size->max >= 0, "an axis would have the negative size %lld",
                     (long long)size->max);
        if (__builtin_mul_overflow(count, larger(size->min, 1), &count) || count > INDEX_LIMIT) {
            call_stop(call, STATUS_TOO_LARGE,
                      "a tensor would have more than 2^48 elements, which is the limit");
        }
    }
}

// Makes the checks that a call can fail name the node.
static void name_checks(const Call *call, const Block *block, int first) {
    for (int i = first; i < block->nodes.count; i++) {
        Node *node = block->nodes.items[i];
        if ((node->kind == NODE_ASSERT || node->kind == NODE_CHECK) &&
            node->location.line == call->node->number) {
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

static void keep_last_row(Call *call) {
    call_required(call, 0);
    Tensor *rows = call_ranked(call, 0, 3, 3);
    const Expr *length = rows->shape.dims[1];
    const Expr *last = expr_plus(call->pool, length, -1);
    call->inputs.items[0] =
        call_value_of(call, slice_along(call, rows, 1, last, expr_size(call->pool, 1)));
}

void importer_node(const Call *outer, Scope *scope, const Onnx__Node *node) {
    Call call = {outer->builder,  outer->graph, outer->pool, outer->arena,
                 outer->importer, scope,        node};
    int first_node = call.graph->block->nodes.count;
    int first_tensor = call.graph->tensor_count;
    call.graph->location = (Location){node->number};
    FOR_EACH_FIELD(input, node, inputs) {
        PUSH(call.arena, &call.inputs, look_up(&call, scope, *input));
    }
    if (node == call.importer->last_row_only && call.inputs.count > 0) {
        keep_last_row(&call);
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
        const OnnxValue *result = i < call.results.count ? call.results.items[i] : NULL;
        if (!result && call_wants(&call, i)) {
            call_unsupported(&call, "output %d (\"%s\"): croft does not compute it for this op", i,
                             onnx_printable(call.arena, node->outputs[i]));
        }
        if (result && result->tensor) {
            importer_check_tensor(&call, result->tensor);
        }
        importer_define(&call, scope, node->outputs[i], result);
    }
}

OnnxValueList importer_body(const Call *outer, Body body) {
    if (++outer->importer->depth > MAX_DEPTH) {
        call_stop(outer, STATUS_TOO_LARGE,
                  "functions and subgraphs nest more than %d deep, which is the limit", MAX_DEPTH);
    }
    body.scope->body = &body;
    // An If may take over the nodes that follow it.
    while (body.nodes.count > 0) {
        body.nodes.count--;
        importer_node(outer, body.scope, *body.nodes.items++);
    }
    body.scope->body = NULL;
    outer->importer->depth--;
    outer->graph->location = (Location){outer->node ? outer->node->number : 0};
    OnnxValueList outputs = {0};
    FOR_EACH (name, body.outputs) {
        PUSH(outer->arena, &outputs, look_up(outer, body.scope, *name));
    }
    return outputs;
}

void importer_define_initializers(const Call *call, Scope *scope, const Onnx__Graph *graph) {
    if (graph->n_sparse_initializers) {
        call_unsupported(call, "sparse initializer: save it as a dense tensor");
    }
    FOR_EACH_FIELD(tensor, graph, initializers) {
        importer_define(call, scope, (*tensor)->name, constant_value(call, *tensor));
    }
}

OnnxValueList importer_outputs(const Call *call, const Scope *scope, const Onnx__Graph *graph) {
    OnnxValueList outputs = {0};
    FOR_EACH_FIELD(output, graph, outputs) {
        const OnnxValue *value = look_up(call, scope, (*output)->name);
        call_require(call, value, "an output has no name");
        PUSH(call->arena, &outputs, value);
    }
    return outputs;
}

OnnxValueList importer_subgraph(const Call *call, const Onnx__Graph *graph,
                                OnnxValueList arguments) {
    Scope scope = {
        .outer = call->scope, .function = call->scope->function, .caller = call->scope->caller};
    importer_spend(call, (int64_t)(1 + graph->n_initializers + graph->n_outputs) + arguments.count);
    importer_define_initializers(call, &scope, graph);
    call_require(call, graph->n_inputs >= (size_t)arguments.count,
                 "its subgraph takes %zu inputs, but gets %d", graph->n_inputs, arguments.count);
    for (int i = 0; i < arguments.count; i++) {
        importer_define(call, &scope, graph->inputs[i]->name, arguments.items[i]);
    }
    Body body = {&scope, {graph->nodes, (int)graph->n_nodes}};
    FOR_EACH_FIELD(output, graph, outputs) {
        PUSH(call->arena, &body.outputs, (*output)->name);
    }
    importer_body(call, body);
    return importer_outputs(call, &scope, graph);
}
