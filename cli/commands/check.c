// croft check: verifies a model or a bundle, and prints what its functions take and return.
#include <string.h>

#include "cli/model_choice.h"
#include "runner/cache/opening.h"
#include "submit/declared.h"
#include "values/ports.h"

static const char *weight_key(const Port *port) {
    const Node *node = port->tensor->node;
    return node->kind == NODE_WEIGHT ? node->name : NULL;
}

static json_t *function_json(const Graph *graph) {
    json_t *inputs = json_array();
    json_t *weights = json_array();
    json_t *results = json_array();
    FOR_EACH (argument, graph->arguments) {
        json_t *port = port_json(argument->name, &argument->type);
        if (weight_key(argument)) {
            json_object_set_new(port, "key", json_string(weight_key(argument)));
        }
        json_array_append_new(weight_key(argument) ? weights : inputs, port);
    }
    FOR_EACH (result, graph->results) {
        json_array_append_new(results, port_json(result->name, &result->type));
    }
    return json_pack("{s:o?,s:o,s:o,s:o}", "name", json_string(graph->function), "inputs", inputs,
                     "weights", weights, "results", results);
}

static json_t *plan_json(const Plan *plan, const Manifest *manifest) {
    json_t *weights = json_array();
    FOR_EACH (buffer, plan->buffers) {
        if (buffer->kind == PLAN_BUFFER_WEIGHT) {
            json_array_append_new(weights, json_pack("{s:s,s:s,s:s}", "name", buffer->name, "type",
                                                     manifest_weight(manifest, buffer->name)->type,
                                                     "key", buffer->name));
        }
    }
    json_t *function = ports_json_of_plan(plan);
    json_object_set_new(function, "weights", weights);
    return function;
}

// It reads the code of every target and every weight, and runs nothing.
static Status check_bundle(const char *path, json_t *functions, Error *error) {
    BuildRequest request = {0};
    SCOPED(PulledBuild) build = {0};
    TRY(cache_open_at_home(&request.cache, error));
    TRY(build_open_bundle(&request, path, &build, error));
    FOR_EACH (target, build.manifest.targets) {
        FOR_EACH (listed, target->functions) {
            PulledFunction function;
            TRY(pulled_read_function(&request.cache, &build, listed, &function, error));
            if (target == build.manifest.targets.items) {
                json_array_append_new(functions, plan_json(&function.plan, &build.manifest));
            }
        }
    }
    SCOPED(Buffer) blob = {0};
    if (!build.manifest.targets.count) {
        TRY(bundle_read_blob(build.bundle, &build.manifest.source, &blob, error));
    }
    FOR_EACH (weight, build.manifest.weights) {
        FOR_EACH (chunk, weight->chunks) {
            buffer_clear(&blob);
            TRY(bundle_read_blob(build.bundle, chunk, &blob, error));
        }
    }
    return STATUS_OK;
}

static Status check_file(const Invocation *invocation, json_t *functions, Error *error) {
    SCOPED(ModelFile) file = {0};
    Status status = model_choice_open(&file, invocation, error);
    const char *report = buffer_text(&file.model.report);
    if (status != STATUS_OK && *report &&
        strncmp(report, error->message, strlen(report) - 1) != 0) {
        fputs(report, stderr);
        return FAIL(error, status, "%s has the unsupported parts listed above", file.path);
    }
    TRY(status);
    FOR_EACH (function, file.functions) {
        json_array_append_new(functions, function_json(function->graph));
    }
    return STATUS_OK;
}

static Status print_declared(const char *path, Error *error) {
    SCOPED(ModelFile) file = {0};
    SCOPED(Json) declared = NULL;
    TRY(model_file_parse(&file, path, error));
    TRY(declared_describe(&file, &declared, error));
    return print_json(json_incref(declared), error);
}

static Status command_check(const Invocation *invocation, Error *error) {
    const char *path = invocation->operands.items[0];
    if (flag_given(invocation, FLAG_DECLARED)) {
        return print_declared(path, error);
    }
    SCOPED(Json) functions = json_array();
    TRY(bundle_is_path(path) ? check_bundle(path, functions, error)
                             : check_file(invocation, functions, error));
    if (invocation->json) {
        return print_json(json_pack("{s:O}", "functions", functions), error);
    }
    for (size_t i = 0; i < json_array_size(functions); i++) {
        ports_print_function(json_array_get(functions, i));
    }
    return STATUS_OK;
}

const Command COMMAND_CHECK = {
    .name = "check",
    .operands = "MODEL",
    .run = command_check,
    .summary = "Check that croft can run a model, and print its inputs and outputs.",
    .details = "It lists every unsupported op, with a workaround. Given a bundle (.zip), it checks "
               "the signature and every file in it.",
    .examples = "croft check model.onnx\n"
                "croft check model.mlir --weights=model.safetensors",
    .flags = MODEL_FLAGS | FLAG_BIT(DECLARED),
    .repeats = MODEL_LISTS,
};
