// A function's inputs and results, by name and type, whether they come from a graph or a plan.
#pragma once

#include "artifacts/message.h"
#include "artifacts/plan.h"

typedef struct {
    const char *name; // "" if it has none
    TensorType type;
    const char *axes[MAX_RANK]; // the names of dynamic axes; NULL or "" for one that has none
} NamedType;

typedef LIST(NamedType) NamedTypes;

NamedTypes ports_of_plan(Arena *arena, const PlanPort *ports, int count);

// Appends its type as NumPy's users know it, for messages: "int64[batch, 128]".
void port_describe_type(const NamedType *port, Buffer *text);

// {"name", "type"}. A name that is not UTF-8 is null.
json_t *port_json(const char *name, const TensorType *type);
// {"name", "inputs", "results"}.
json_t *ports_json_of_plan(const Plan *plan);
// Prints such an object, and the size of its "weights" if it has any.
void ports_print_function(const json_t *function);
