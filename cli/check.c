// croft check: verifies a model or a bundle, and prints what its functions take and return.
#include <string.h>

#include "cli/model_file.h"
#include "runner/opening.h"

static const char *weight_key(const Port *port) {
    const Node *node = port->tensor->node;
    return node->kind == NODE_WEIGHT ? node->name : NULL;
}

static json_t *port_json(const char *name, const TensorType *type) {
    // A name that is not UTF-8 cannot stand in JSON.
    return json_pack("{s:o?,s:s}", "name", json_string(name), "type", tensor_type_text(type).text);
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
    json_t *inputs = json_array();
    json_t *weights = json_array();
    json_t *results = json_array();
    FOR_EACH (port, plan->inputs) {
        json_array_append_new(inputs, port_json(port->name, &port->type));
    }
    FOR_EACH (buffer, plan->buffers) {
        if (buffer->kind == PLAN_BUFFER_WEIGHT) {
            json_array_append_new(weights, json_pack("{s:s,s:s,s:s}", "name", buffer->name, "type",
                                                     manifest_weight(manifest, buffer->name)->type,
                                                     "key", buffer->name));
        }
    }
    FOR_EACH (port, plan->results) {
        json_array_append_new(results, port_json(port->name, &port->type));
    }
    return json_pack("{s:o?,s:o,s:o,s:o}", "name", json_string(plan->function), "inputs", inputs,
                     "weights", weights, "results", results);
}

static const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static void print_ports(const char *role, const json_t *ports) {
    for (size_t i = 0; i < json_array_size(ports); i++) {
        const char *name = text_at(json_array_get(ports, i), "name");
        printf("  %s[%zu]: %s%s%s\n", role, i, text_at(json_array_get(ports, i), "type"),
               *name ? "  " : "", name);
    }
}

static void print_function(const json_t *function) {
    printf("function %s\n", text_at(function, "name"));
    print_ports("input", json_object_get(function, "inputs"));
    const json_t *weights = json_object_get(function, "weights");
    int64_t bytes = 0;
    for (size_t i = 0; i < json_array_size(weights); i++) {
        TensorType type;
        if (tensor_type_parse(bytes_of_text(text_at(json_array_get(weights, i), "type")), &type)) {
            bytes += tensor_type_bytes(&type);
        }
    }
    if (json_array_size(weights)) {
        printf("  weights: %zu, %s\n", json_array_size(weights), size_text(bytes).text);
    }
    print_ports("result", json_object_get(function, "results"));
}

// It reads the code of every target and every weight, and runs nothing.
static Status check_bundle(const char *path, json_t *functions, Error *error) {
    BuildRequest request = {0};
    SCOPED(PulledBuild) build = {0};
    Path home;
    TRY(path_of_home(&home, error));
    TRY(cache_open(home.text, &request.cache, error));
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
    Status status = model_file_open(&file, invocation, error);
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

Status command_check(const Invocation *invocation, Error *error) {
    const char *path = invocation->operands.items[0];
    json_auto_t *functions = json_array();
    TRY(bundle_is_path(path) ? check_bundle(path, functions, error)
                             : check_file(invocation, functions, error));
    if (invocation->json) {
        return print_json(json_pack("{s:O}", "functions", functions), error);
    }
    for (size_t i = 0; i < json_array_size(functions); i++) {
        print_function(json_array_get(functions, i));
    }
    return STATUS_OK;
}
