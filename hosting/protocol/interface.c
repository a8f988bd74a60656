#include "hosting/protocol/interface.h"

#include <inttypes.h>
#include <string.h>

static const char PLATFORM[] = "croft";

static const char *const DATATYPES[ELEMENT_TYPE_COUNT] = {
    [ELEMENT_I1] = "BOOL",    [ELEMENT_I8] = "INT8",    [ELEMENT_I16] = "INT16",
    [ELEMENT_I32] = "INT32",  [ELEMENT_I64] = "INT64",  [ELEMENT_U8] = "UINT8",
    [ELEMENT_U16] = "UINT16", [ELEMENT_U32] = "UINT32", [ELEMENT_U64] = "UINT64",
    [ELEMENT_F16] = "FP16",   [ELEMENT_BF16] = "BF16",  [ELEMENT_F32] = "FP32",
    [ELEMENT_F64] = "FP64",
};

const char *datatype_name(ElementType type) {
    return DATATYPES[type];
}

int interface_find_port(InterfacePorts ports, const char *name) {
    for (int i = 0; i < ports.count; i++) {
        if (strcmp(ports.items[i].name, name) == 0) {
            return i;
        }
    }
    return -1;
}

// `axes` may be NULL.
static Status describe_ports(Arena *arena, const char *noun, const PlanPort *ports, int count,
                             const int32_t *axes, InterfacePorts *described, Error *error) {
    for (int i = 0; i < count; i++) {
        const char *name = ports[i].name;
        SCOPED(Json) spelled = name && name[0] ? json_string(name) : NULL;
        name = spelled ? name : arena_format(arena, "%s%d", noun, i);
        while (interface_find_port(*described, name) >= 0) {
            name = arena_format(arena, "%s_%d", name, i);
        }
        if (!datatype_name(ports[i].type.element)) {
            return FAIL(error, STATUS_UNSUPPORTED,
                        "%s \"%s\" is %s, and the Open Inference Protocol has no complex numbers",
                        noun, name, tensor_type_text(&ports[i].type).text);
        }
        PUSH(arena, described, (InterfacePort){name, ports[i].type, axes ? axes[i] : PLAN_NO_AXIS});
    }
    return STATUS_OK;
}

Status interface_of_plan(Arena *arena, const char *name, int64_t build, const Plan *plan,
                         Interface *interface, Error *error) {
    const int32_t *axes = plan->row_axes.count ? plan->row_axes.items : NULL;
    *interface = (Interface){name, arena_format(arena, "%" PRId64, build), .batches = axes};
    TRY(describe_ports(arena, "input", plan->inputs.items, plan->inputs.count, axes,
                       &interface->inputs, error));
    return describe_ports(arena, "output", plan->results.items, plan->results.count,
                          axes ? axes + plan->inputs.count : NULL, &interface->outputs, error);
}

static json_t *json_of_shape(const int64_t *dims, int rank) {
    json_t *shape = json_array();
    for (int i = 0; i < rank; i++) {
        json_array_append_new(shape, json_integer(dims[i]));
    }
    return shape;
}

static json_t *tensors_metadata(InterfacePorts ports) {
    json_t *list = json_array();
    FOR_EACH (port, ports) {
        json_array_append_new(list, json_pack("{s:s, s:s, s:o}", "name", port->name, "datatype",
                                              datatype_name(port->type.element), "shape",
                                              json_of_shape(port->type.dims, port->type.rank)));
    }
    return list;
}

json_t *interface_metadata(const Interface *interface) {
    return json_pack("{s:s, s:[s], s:s, s:o, s:o}", "name", interface->name, "versions",
                     interface->version, "platform", PLATFORM, "inputs",
                     tensors_metadata(interface->inputs), "outputs",
                     tensors_metadata(interface->outputs));
}

static bool rows_come_first(InterfacePorts ports) {
    bool first = true;
    FOR_EACH (port, ports) {
        first &= port->row_axis == 0;
    }
    return first;
}

static json_t *tensors_configuration(InterfacePorts ports, int skipped_axes) {
    json_t *list = json_array();
    FOR_EACH (port, ports) {
        const TensorType *type = &port->type;
        json_t *dims = json_of_shape(type->dims + skipped_axes, type->rank - skipped_axes);
        json_array_append_new(list, json_pack("{s:s, s:s+, s:o}", "name", port->name, "data_type",
                                              "TYPE_", datatype_name(type->element), "dims", dims));
    }
    return list;
}

// Triton knows only batches along the first axis, and leaves that axis out of `dims`.
json_t *interface_configuration(const Interface *interface, int64_t max_batch_rows) {
    bool has_batch = interface->batches && rows_come_first(interface->inputs) &&
                     rows_come_first(interface->outputs);
    return json_pack("{s:s, s:s, s:s, s:I, s:o, s:o, s:o*}", "name", interface->name, "platform",
                     PLATFORM, "backend", PLATFORM, "max_batch_size",
                     (json_int_t)(has_batch ? max_batch_rows : 0), "input",
                     tensors_configuration(interface->inputs, has_batch), "output",
                     tensors_configuration(interface->outputs, has_batch), "dynamic_batching",
                     interface->batches ? json_object() : NULL);
}
