// croft check: verifies a model, and prints what its functions take and return.
#include <string.h>

#include "cli/model_file.h"

static const char *weight_key(const Port *port) {
    const Node *node = port->tensor->node;
    return node->kind == NODE_WEIGHT ? node->name : NULL;
}

static json_t *port_json(const Port *port) {
    // A name that is not UTF-8 cannot stand in JSON.
    return json_pack("{s:o?,s:s}", "name", json_string(port->name), "type",
                     tensor_type_text(&port->type).text);
}

static json_t *function_json(const Graph *graph) {
    json_t *inputs = json_array();
    json_t *weights = json_array();
    json_t *results = json_array();
    FOR_EACH (argument, graph->arguments) {
        json_t *port = port_json(argument);
        if (weight_key(argument)) {
            json_object_set_new(port, "key", json_string(weight_key(argument)));
        }
        json_array_append_new(weight_key(argument) ? weights : inputs, port);
    }
    FOR_EACH (result, graph->results) {
        json_array_append_new(results, port_json(result));
    }
    return json_pack("{s:o?,s:o,s:o,s:o}", "name", json_string(graph->function), "inputs", inputs,
                     "weights", weights, "results", results);
}

static void print_port(const char *role, int number, const Port *port) {
    printf("  %s[%d]: %s%s%s\n", role, number, tensor_type_text(&port->type).text,
           *port->name ? "  " : "", port->name);
}

static void print_function(const Graph *graph) {
    int input_count = 0;
    int64_t weight_bytes = 0;
    printf("function %s\n", graph->function);
    FOR_EACH (argument, graph->arguments) {
        if (weight_key(argument)) {
            weight_bytes += tensor_type_bytes(&argument->type);
        } else {
            print_port("input", input_count++, argument);
        }
    }
    if (input_count < graph->arguments.count) {
        printf("  weights: %d, %s\n", graph->arguments.count - input_count,
               size_text(weight_bytes).text);
    }
    for (int i = 0; i < graph->results.count; i++) {
        print_port("result", i, &graph->results.items[i]);
    }
}

Status command_check(const Invocation *invocation, Error *error) {
    SCOPED(ModelFile) file = {0};
    Status status = model_file_open(&file, invocation, error);
    const char *report = buffer_text(&file.model.report);
    if (status != STATUS_OK && *report &&
        strncmp(report, error->message, strlen(report) - 1) != 0) {
        fputs(report, stderr);
        return FAIL(error, status, "%s has the unsupported parts listed above", file.path);
    }
    TRY(status);
    if (!invocation->json) {
        FOR_EACH (function, file.functions) {
            print_function(function->graph);
        }
        return STATUS_OK;
    }
    json_t *functions = json_array();
    FOR_EACH (function, file.functions) {
        json_array_append_new(functions, function_json(function->graph));
    }
    return print_json(json_pack("{s:o}", "functions", functions), error);
}
