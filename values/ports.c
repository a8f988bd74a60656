#include "values/ports.h"

#include "terminal/output.h"

NamedTypes ports_of_plan(Arena *arena, const PlanPort *ports, int count) {
    NamedTypes types = {0};
    for (int i = 0; i < count; i++) {
        PUSH(arena, &types, (NamedType){ports[i].name, ports[i].type});
    }
    return types;
}

void port_describe_type(const NamedType *port, Buffer *text) {
    static const char *const KINDS[] = {[KIND_SIGNED] = "int",
                                        [KIND_UNSIGNED] = "uint",
                                        [KIND_FLOAT] = "float",
                                        [KIND_COMPLEX] = "complex"};
    const TensorType *type = &port->type;
    const ElementInfo *element = element_info(type->element);
    if (element->kind == KIND_BOOLEAN) {
        buffer_format(text, "bool[");
    } else {
        buffer_format(text, "%s%d[",
                      type->element == ELEMENT_BF16 ? "bfloat" : KINDS[element->kind],
                      element->bits);
    }
    for (int i = 0; i < type->rank; i++) {
        const char *name = port->axes[i] && port->axes[i][0] ? port->axes[i] : "?";
        buffer_format(text, "%s", i ? ", " : "");
        if (type->dims[i] == DYNAMIC_SIZE) {
            buffer_format(text, "%s", name);
        } else {
            buffer_format(text, "%lld", (long long)type->dims[i]);
        }
    }
    buffer_format(text, "]");
}

json_t *port_json(const char *name, const TensorType *type) {
    return json_pack("{s:o?, s:s}", "name", json_string(name), "type", tensor_type_text(type).text);
}

static json_t *list_ports(const PlanPort *ports, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++) {
        json_array_append_new(list, port_json(ports[i].name, &ports[i].type));
    }
    return list;
}

json_t *ports_json_of_plan(const Plan *plan) {
    return json_pack("{s:o?, s:o, s:o}", "name", json_string(plan->function), "inputs",
                     list_ports(plan->inputs.items, plan->inputs.count), "results",
                     list_ports(plan->results.items, plan->results.count));
}

static void print_ports(const char *role, const json_t *ports) {
    for (size_t i = 0; i < json_array_size(ports); i++) {
        const char *name = text_at(json_array_get(ports, i), "name");
        printf("  %s[%zu]: %s%s%s\n", role, i, text_at(json_array_get(ports, i), "type"),
               *name ? "  " : "", name);
    }
}

void ports_print_function(const json_t *function) {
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
