#include "compiler/reference/reference.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/placeholders.h"
#include "compiler/reference/routine.h"

// A tensor's elements. Tensors that are one another's copies share them.
struct Storage {
    void *data;
    int64_t bytes;
    int users;
    bool owned;
};

typedef struct {
    int64_t value;
    int64_t epoch;
} KnownSize;

typedef struct {
    Graph *graph;
    const ReferenceCall *call;
    Error *error;
    Storage **storages; // by tensor
    int64_t *symbols;
    // The values of size expressions, by id. They hold until a symbol changes.
    LIST(KnownSize) sizes;
    int64_t epoch;
    LIST(Storage *) all_storages;
    LIST(Storage *) idle_storages;
    Seed seed;
} Machine;

// --- Sizes ---

static void set_symbol(Machine *machine, const Expr *symbol, int64_t value) {
    machine->symbols[symbol->value] = value;
    machine->epoch++;
}

static int64_t evaluate_size(Machine *machine, const Expr *size) {
    if (size->op == OP_CONSTANT || size->op == OP_SYMBOL) {
        return size->op == OP_SYMBOL ? machine->symbols[size->value] : size->value;
    }
    while (machine->sizes.count <= size->id) {
        PUSH(machine->graph->arena, &machine->sizes, (KnownSize){0, -1});
    }
    assert(machine->sizes.items);
    if (machine->sizes.items[size->id].epoch != machine->epoch) {
        Scalar operands[3] = {0};
        for (int i = 0; i < size->count; i++) {
            operands[i] = (Scalar)evaluate_size(machine, size->operands[i]);
        }
        Scalar value = scalar_apply(size->op, size->type, size->operands[0]->type, operands);
        machine->sizes.items[size->id] = (KnownSize){(int64_t)value, machine->epoch};
    }
    return machine->sizes.items[size->id].value;
}

static Status evaluate_shape(Machine *machine, Shape shape, TensorView *view) {
    bool empty = false;
    bool too_large = false;
    view->rank = shape.rank;
    view->count = 1;
    for (int i = 0; i < shape.rank; i++) {
        view->dims[i] = evaluate_size(machine, shape.dims[i]);
        if (view->dims[i] < 0) {
            return FAIL(machine->error, STATUS_INVALID,
                        "an axis would have the negative size %" PRId64, view->dims[i]);
        }
        empty |= view->dims[i] == 0;
        too_large |= __builtin_mul_overflow(view->count, view->dims[i], &view->count);
    }
    if (!empty && (too_large || view->count > INDEX_LIMIT)) {
        return FAIL(machine->error, STATUS_TOO_LARGE, "a tensor would have over 2^48 elements");
    }
    return STATUS_OK;
}

// --- Storage ---

static Storage *new_storage(Machine *machine, const void *data, int64_t bytes, bool owned) {
    if (machine->idle_storages.count == 0) {
        Storage *fresh = NEW(machine->graph->arena, Storage);
        PUSH(machine->graph->arena, &machine->all_storages, fresh);
        PUSH(machine->graph->arena, &machine->idle_storages, fresh);
    }
    Storage *storage = machine->idle_storages.items[--machine->idle_storages.count];
    *storage = (Storage){(void *)data, bytes, 1, owned};
    return storage;
}

static Storage *share(Storage *storage) {
    storage->users++;
    return storage;
}

static void drop(Machine *machine, Storage **holder) {
    Storage *storage = *holder;
    *holder = NULL;
    if (storage && --storage->users == 0) {
        if (storage->owned) {
            free(storage->data);
        }
        *storage = (Storage){0};
        PUSH(machine->graph->arena, &machine->idle_storages, storage);
    }
}

static void drop_tensors(Machine *machine, TensorList tensors) {
    FOR_EACH (tensor, tensors) {
        drop(machine, &machine->storages[(*tensor)->id]);
    }
}

// Zeroed, or a copy of `source`.
static Status allocate(Machine *machine, int64_t bytes, const Storage *source, void **data) {
    *data = calloc((size_t)bytes + 1, 1);
    if (!*data) {
        return FAIL(machine->error, STATUS_EXHAUSTED,
                    "there is no memory for a tensor of %" PRId64 " bytes", bytes);
    }
    if (source && bytes > 0) {
        memcpy(*data, source->data, (size_t)bytes);
    }
    return STATUS_OK;
}

static int64_t view_bytes(const Tensor *tensor, const TensorView *view) {
    return view->count * element_info(tensor->type)->bytes;
}

static Status view_tensor(Machine *machine, const Tensor *tensor, TensorView *view) {
    const Storage *storage = machine->storages[tensor->id];
    TRY(evaluate_shape(machine, tensor->shape, view));
    if (!storage || storage->bytes < view_bytes(tensor, view)) {
        return FAIL(machine->error, STATUS_FAILED, "tensor %d is %s", tensor->id,
                    storage ? "smaller than its shape" : "used where it has no value");
    }
    view->data = storage->data;
    return STATUS_OK;
}

// --- Nodes ---

// Whether a scatter may update its operand in place, so that a loop of them takes linear time.
static bool may_overwrite(const Machine *machine, const Task *task, const Tensor *operand) {
    const Storage *storage = machine->storages[operand->id];
    return storage->owned && storage->users == 1 && tensor_list_find(&task->dead, operand) >= 0 &&
           tensor_list_find(&task->tape->inputs, operand) < 0;
}

static Status create_result(Machine *machine, const Task *task, int number, TensorView *view) {
    const Tensor *result = task->node->results.items[number];
    Storage *source = NULL;
    if (task->node->kind == NODE_SCATTER) {
        const Tensor *operand = task->node->operands.items[number];
        TRY(view_tensor(machine, operand, view));
        source = machine->storages[operand->id];
        int uses = 0;
        FOR_EACH (other, task->node->operands) {
            uses += *other == operand;
        }
        if (uses == 1 && may_overwrite(machine, task, operand)) {
            machine->storages[result->id] = share(source);
            return view_tensor(machine, result, view);
        }
    }
    TRY(evaluate_shape(machine, result->shape, view));
    TRY(allocate(machine, view_bytes(result, view), source, &view->data));
    machine->storages[result->id] =
        new_storage(machine, view->data, view_bytes(result, view), true);
    return STATUS_OK;
}

static Status run_tape(Machine *machine, const Task *task) {
    const Node *node = task->node;
    TensorList inputs = task->tape->inputs;
    TapeCall call = {machine->symbols, task->views, task->views + inputs.count};
    TRY(evaluate_shape(machine, node->domain, &call.domain));
    TRY(evaluate_shape(machine, node->steps, &call.steps));
    for (int i = 0; i < inputs.count; i++) {
        TRY(view_tensor(machine, inputs.items[i], &task->views[i]));
    }
    for (int i = 0; i < node->results.count; i++) {
        TRY(create_result(machine, task, i, &task->views[inputs.count + i]));
    }
    return tape_run(task->tape, &call, machine->error);
}

static Status run_weight(Machine *machine, const Node *node) {
    const Tensor *tensor = node->results.items[0];
    const void *data = node->data;
    TensorView view = {0};
    TRY(evaluate_shape(machine, tensor->shape, &view));
    int64_t bytes = view_bytes(tensor, &view);
    if (!data && bytes > 0) {
        if (!machine->call->find_weight) {
            return FAIL(machine->error, STATUS_NOT_FOUND, "the weight '%s' is missing", node->name);
        }
        TRY(machine->call->find_weight(machine->call->context, node->name, bytes, &data,
                                       machine->error));
    }
    machine->storages[tensor->id] = new_storage(machine, data, bytes, false);
    return STATUS_OK;
}

static Status run_size(Machine *machine, const Node *node) {
    const Tensor *operand = node->operands.items[0];
    TensorView view = {0};
    TRY(view_tensor(machine, operand, &view));
    Scalar value = scalar_load(operand->type, view.data, 0);
    value = scalar_apply(OP_CONVERT, ELEMENT_INDEX, operand->type, &value);
    set_symbol(machine, node->symbol, (int64_t)value);
    return STATUS_OK;
}

static Status fail_with(Machine *machine, const Node *node, const int64_t *values, int count) {
    SCOPED(Buffer) message = {0};
    placeholders_fill(&message, node->name, values, count);
    return FAIL(machine->error, STATUS_INVALID, "%s", buffer_text(&message));
}

static Status run_assert(Machine *machine, const Node *node) {
    if (evaluate_size(machine, node->guard)) {
        return STATUS_OK;
    }
    int64_t *values = NEW_ARRAY(machine->graph->arena, int64_t, node->values.count);
    for (int i = 0; i < node->values.count; i++) {
        values[i] = evaluate_size(machine, node->values.items[i]);
    }
    return fail_with(machine, node, values, node->values.count);
}

static Status run_check(Machine *machine, const Node *node) {
    const Expr *const *sizes = node->values.items;
    TensorView view = {0};
    TRY(view_tensor(machine, node->operands.items[0], &view));
    int64_t value = (int64_t)scalar_load(ELEMENT_I64, view.data, 0);
    if (value >= evaluate_size(machine, sizes[0]) && value < evaluate_size(machine, sizes[1])) {
        return STATUS_OK;
    }
    return fail_with(machine, node, (int64_t[]){value, evaluate_size(machine, sizes[2])}, 2);
}

static Status run_tasks(Machine *machine, const Routine *routine);

// Gives up the parameters' values in routine->carried, and leaves the yields' values there.
static Status call_routine(Machine *machine, const Routine *routine) {
    const Block *block = routine->block;
    for (int i = 0; i < block->parameters.count; i++) {
        machine->storages[block->parameters.items[i]->id] = routine->carried[i];
    }
    TRY(run_tasks(machine, routine));
    for (int i = 0; i < block->yields.count; i++) {
        routine->carried[i] = share(machine->storages[block->yields.items[i]->id]);
    }
    drop_tensors(machine, routine->kept);
    return STATUS_OK;
}

static void take_results(Machine *machine, const Node *node, const Routine *routine) {
    for (int i = 0; i < node->results.count; i++) {
        machine->storages[node->results.items[i]->id] = routine->carried[i];
    }
}

static Status loop_continues(Machine *machine, const Task *task, int64_t trip, bool *continues) {
    const Node *node = task->node;
    const Routine *condition = &task->routines[0];
    if (node->size) {
        *continues = trip < evaluate_size(machine, node->size);
        if (node->symbol && node->symbol->op == OP_SYMBOL) {
            set_symbol(machine, node->symbol, trip);
        }
        return STATUS_OK;
    }
    for (int i = 0; i < node->operands.count; i++) {
        condition->carried[i] = share(task->routines[1].carried[i]);
    }
    TRY(call_routine(machine, condition));
    *continues = scalar_load(ELEMENT_I1, condition->carried[0]->data, 0);
    drop(machine, &condition->carried[0]);
    return STATUS_OK;
}

static Status run_while(Machine *machine, const Task *task) {
    const Node *node = task->node;
    const Routine *body = &task->routines[node->blocks.count - 1];
    for (int i = 0; i < node->operands.count; i++) {
        body->carried[i] = share(machine->storages[node->operands.items[i]->id]);
    }
    for (int64_t trip = 0;; trip++) {
        bool continues = false;
        TRY(loop_continues(machine, task, trip, &continues));
        if (!continues) {
            take_results(machine, node, body);
            return STATUS_OK;
        }
        TRY(call_routine(machine, body));
    }
}

static Status run_case(Machine *machine, const Task *task) {
    int last = task->node->blocks.count - 1;
    int64_t choice = evaluate_size(machine, task->node->size);
    const Routine *routine = &task->routines[choice >= 0 && choice < last ? choice : last];
    TRY(call_routine(machine, routine));
    for (int i = 0; i < routine->block->sizes.count; i++) {
        set_symbol(machine, task->node->values.items[i],
                   evaluate_size(machine, routine->block->sizes.items[i]));
    }
    take_results(machine, task->node, routine);
    return STATUS_OK;
}

// No input is donated here, so no state has spare room.
static Status run_reuse(Machine *machine, const Node *node) {
    const Tensor *result = node->results.items[0];
    TensorView view = {0};
    void *data = NULL;
    TRY(evaluate_shape(machine, result->shape, &view));
    TRY(allocate(machine, view_bytes(result, &view), NULL, &data));
    machine->storages[result->id] = new_storage(machine, data, view_bytes(result, &view), true);
    set_symbol(machine, node->symbol, 1);
    return STATUS_OK;
}

static Status run_task(Machine *machine, const Task *task) {
    const Node *node = task->node;
    switch (node->kind) {
    case NODE_INPUT:
        break;
    case NODE_WEIGHT:
        return run_weight(machine, node);
    case NODE_ATTENTION: // only passes make it
        break;
    case NODE_COMPUTE:
    case NODE_SCATTER:
        return run_tape(machine, task);
    case NODE_WHILE:
        return run_while(machine, task);
    case NODE_CASE:
        return run_case(machine, task);
    case NODE_SIZE:
        return run_size(machine, node);
    case NODE_ASSERT:
        return run_assert(machine, node);
    case NODE_CHECK:
        return run_check(machine, node);
    case NODE_SEED:
        set_symbol(machine, node->symbol, seed_word(&machine->seed, node->size->value));
        break;
    case NODE_REUSE:
        return run_reuse(machine, node);
    case NODE_ALIAS:
        machine->storages[node->results.items[0]->id] =
            share(machine->storages[node->operands.items[0]->id]);
        break;
    }
    return STATUS_OK;
}

static Status run_tasks(Machine *machine, const Routine *routine) {
    for (int i = 0; i < routine->block->nodes.count; i++) {
        TRY(run_task(machine, &routine->tasks[i]));
        drop_tensors(machine, routine->tasks[i].dead);
    }
    return STATUS_OK;
}

// --- Inputs and results ---

static bool is_input(const Port *port) {
    return port->tensor->node->kind == NODE_INPUT;
}

static bool type_fits(const TensorType *given, const TensorType *declared) {
    bool fits = given->element == declared->element && given->rank == declared->rank;
    for (int i = 0; fits && i < given->rank; i++) {
        fits = declared->dims[i] == DYNAMIC_SIZE || declared->dims[i] == given->dims[i];
    }
    return fits;
}

// `definers` holds, for each symbol, the number of the input that defined it, plus one.
static Status bind_input(Machine *machine, const Port *port, int number, int *definers) {
    const ReferenceTensor *input = &machine->call->inputs[number];
    if (!type_fits(&input->type, &port->type)) {
        return FAIL(machine->error, STATUS_INVALID, "input %d is %s, but must be %s", number,
                    tensor_type_text(&input->type).text, tensor_type_text(&port->type).text);
    }
    for (int i = 0; i < input->type.rank; i++) {
        const Expr *size = port_shape(port).dims[i];
        int64_t given = input->type.dims[i];
        if (size->op == OP_SYMBOL && !definers[size->value]) {
            definers[size->value] = number + 1;
            set_symbol(machine, size, given);
        } else if (evaluate_size(machine, size) != given) {
            return FAIL(machine->error, STATUS_INVALID,
                        "dimension %d of input %d is %" PRId64 ", but must be %" PRId64
                        " to match an earlier size",
                        i, number, given, evaluate_size(machine, size));
        }
    }
    machine->storages[port->tensor->id] =
        new_storage(machine, input->data, tensor_type_bytes(&input->type), false);
    return STATUS_OK;
}

static Status bind_inputs(Machine *machine) {
    Graph *graph = machine->graph;
    int count = 0;
    FOR_EACH (port, graph->arguments) {
        count += is_input(port);
    }
    if (count != machine->call->input_count) {
        return FAIL(machine->error, STATUS_INVALID, "'%s' takes %d inputs, but was given %d",
                    graph->function, count, machine->call->input_count);
    }
    int *definers = NEW_ARRAY(graph->arena, int, graph->symbol_count);
    int number = 0;
    FOR_EACH (port, graph->arguments) {
        if (is_input(port)) {
            TRY(bind_input(machine, port, number++, definers));
        }
    }
    for (int i = 0; i < graph->abbreviations.count; i++) {
        if (graph->abbreviations.items[i]) {
            machine->symbols[i] = evaluate_size(machine, graph->abbreviations.items[i]);
        }
    }
    return STATUS_OK;
}

static Status copy_result(Machine *machine, const Port *port, ReferenceTensor *result) {
    TensorView view = {0};
    TRY(view_tensor(machine, port->tensor, &view));
    result->type = port->type;
    if (port->rank) {
        result->type.rank = (int)evaluate_size(machine, port->rank);
    }
    for (int i = 0; i < result->type.rank; i++) {
        if (port->type.dims[i] == DYNAMIC_SIZE) {
            result->type.dims[i] = view.dims[i];
        }
    }
    return allocate(machine, view_bytes(port->tensor, &view), machine->storages[port->tensor->id],
                    &result->data);
}

static Status run_function(Machine *machine, ReferenceTensor *results) {
    Graph *graph = machine->graph;
    Block body = graph->body;
    body.yields = (TensorList){0};
    FOR_EACH (port, graph->results) {
        PUSH(graph->arena, &body.yields, port->tensor);
    }
    Routine routine = {0};
    routine_prepare(graph, &body, &routine);
    TRY(bind_inputs(machine));
    TRY(run_tasks(machine, &routine));
    for (int i = 0; i < graph->results.count; i++) {
        TRY(copy_result(machine, &graph->results.items[i], &results[i]));
    }
    return STATUS_OK;
}

Status reference_run(Graph *graph, const ReferenceCall *call, ReferenceTensor *results,
                     Error *error) {
    Machine machine = {graph, call, error, .seed = call->seed};
    machine.storages = NEW_ARRAY(graph->arena, Storage *, graph->tensor_count);
    machine.symbols = NEW_ARRAY(graph->arena, int64_t, graph->symbol_count);
    for (int i = 0; i < graph->results.count; i++) {
        results[i] = (ReferenceTensor){0};
    }
    Status status = run_function(&machine, results);
    FOR_EACH (storage, machine.all_storages) {
        if ((*storage)->owned) {
            free((*storage)->data);
        }
    }
    for (int i = 0; status != STATUS_OK && i < graph->results.count; i++) {
        free(results[i].data);
        results[i].data = NULL;
    }
    return status;
}
