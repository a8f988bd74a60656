// A model's inputs and outputs, as the Open Inference Protocol names and types them.
#pragma once

#include "artifacts/message.h"
#include "artifacts/plan.h"

typedef struct {
    const char *name; // UTF-8, and no other port of its list has it
    TensorType type;
    int row_axis; // see Plan.row_axes; PLAN_NO_AXIS for all ports, if the model does not batch
} InterfacePort;

typedef LIST(InterfacePort) InterfacePorts;

typedef struct {
    const char *name;
    const char *version; // the build's number
    InterfacePorts inputs, outputs;
    bool batches;
} Interface;

// A port with no usable name is called input0, output0 and so on. STATUS_UNSUPPORTED if the
// protocol lacks a port's type. It borrows the plan's names.
Status interface_of_plan(Arena *arena, const char *name, int64_t build, const Plan *plan,
                         Interface *interface, Error *error);
// Its place in the list, or -1.
int interface_find_port(InterfacePorts ports, const char *name);

// Such as "FP32"; NULL if the protocol has none.
const char *datatype_name(ElementType type);

// The protocol's metadata of a model.
json_t *interface_metadata(const Interface *interface);
// Triton's configuration of a model.
json_t *interface_configuration(const Interface *interface, int64_t max_batch_rows);
