#include "compiler/plan/emit.h"

#include <assert.h>
#include <inttypes.h>

#include "base/integer.h"
#include "compiler/backend.h"
#include "compiler/passes/passes.h"
#include "compiler/plan/catalog.h"
#include "compiler/plan/registers.h"
#include "compiler/plan/state.h"
#include "compiler/plan/whole_loop.h"

typedef struct {
    Graph *graph;
    ExprPool *pool;
    Plan *plan;
    StoragePlan storage;
    Registers registers;
    Catalog catalog;
    TensorList inputs;
    int next_node;
    int32_t arena_buffer;
    const Expr *arena_bytes; // until it is allocated
    const char **origins;    // by symbol: which input's size defined it, or NULL
    Error *error;
} Emitter;

static Register compute(Emitter *emitter, const Expr *size) {
    return registers_compute(&emitter->registers, size);
}

static int append(Emitter *emitter, PlanStep step) {
    return registers_append(&emitter->registers, step);
}

// Makes the jump at step `number` go to the next step that is appended.
static void land(Emitter *emitter, int number) {
    emitter->plan->steps.items[number].number = emitter->plan->steps.count;
}

static int32_t add_buffer(Emitter *emitter, PlanBuffer buffer) {
    PUSH(emitter->graph->arena, &emitter->plan->buffers, buffer);
    return emitter->plan->buffers.count - 1;
}

static void add_view(Emitter *emitter, PlanStep *step, Storage *storage, int64_t skipped,
                     const Expr *length, bool written) {
    storage = storage_resolve(storage);
    PlanView view = {.buffer = storage->buffer, .written = written};
    view.offset = compute(emitter, expr_plus(emitter->pool, storage->offset, skipped));
    view.length = compute(emitter, length);
    PUSH(emitter->graph->arena, &step->views, view);
}

static void emit_assert(Emitter *emitter, const Expr *condition, const char *message,
                        const Expr *const *values, int count) {
    if (expr_is(condition, 1)) {
        return;
    }
    PlanStep step = {.op = PLAN_ASSERT, .a = compute(emitter, condition), .message = message};
    for (int i = 0; i < count; i++) {
        PUSH(emitter->graph->arena, &step.scalars, compute(emitter, values[i]));
    }
    append(emitter, step);
}

// A symbol that nothing is known about.
static const Expr *unknown(Emitter *emitter, Register value) {
    const Expr *symbol = graph_symbol(emitter->graph, INT64_MIN, INT64_MAX);
    registers_define(&emitter->registers, symbol, value);
    return symbol;
}

// Kernels rely on a symbol's range to stay inside their buffers.
static void define_symbol(Emitter *emitter, const Expr *symbol, Register value, const char *what) {
    ExprPool *pool = emitter->pool;
    const Expr *found = unknown(emitter, value);
    const Expr *above = expr_binary(pool, OP_LESS_EQUAL, expr_size(pool, symbol->min), found);
    const Expr *below = expr_binary(pool, OP_LESS_EQUAL, found, expr_size(pool, symbol->max));
    emit_assert(emitter, expr_and(pool, above, below),
                arena_format(emitter->graph->arena,
                             "%s is {0}, but must be from %" PRId64 " to %" PRId64, what,
                             symbol->min, symbol->max),
                &found, 1);
    registers_define(&emitter->registers, symbol, value);
}

static void allocate(Emitter *emitter, int32_t buffer, const Expr *bytes) {
    append(emitter,
           (PlanStep){.op = PLAN_ALLOCATE, .a = compute(emitter, bytes), .number = buffer});
}

static void allocate_storage(Emitter *emitter, Storage *storage) {
    const Storage *whole = storage_resolve(storage);
    if (whole->kind >= PLAN_BUFFER_WORK && whole->buffer != emitter->arena_buffer &&
        storage_needs_memory(storage)) {
        allocate(emitter, whole->buffer, storage->bytes);
    }
}

// Whether storage that starts as `from`, which may be NULL, gets its memory by PLAN_REUSE.
static bool may_reuse(Storage *to, const Storage *from) {
    return from && from->heir == storage_resolve(to) && storage_needs_memory(to);
}

// Returns how often `from` is to be copied to `to`, which is 0 in a call that gives it the memory
// of `from`. `length` is NULL unless it grows.
static const Expr *reuse(Emitter *emitter, Storage *to, const Storage *from, const Expr *length) {
    if (!may_reuse(to, from)) {
        return expr_size(emitter->pool, 1);
    }
    PlanStep step = {.op = PLAN_REUSE, .number = from->state};
    step.b = compute(emitter, length ? length : expr_size(emitter->pool, 0));
    step.a = registers_new(&emitter->registers, 0);
    append(emitter, step);
    return unknown(emitter, step.a);
}

// `is_first` if the target holds nothing yet.
static void emit_copy(Emitter *emitter, Copy copy, bool is_first) {
    const Expr *bytes = copy.to->bytes;
    if (is_first) {
        bytes = expr_multiply(emitter->pool, bytes, reuse(emitter, copy.to, copy.from, NULL));
    }
    PlanStep step = {.op = PLAN_COPY};
    add_view(emitter, &step, copy.from, 0, bytes, false);
    add_view(emitter, &step, copy.to, 0, bytes, true);
    append(emitter, step);
}

static void emit_copies(Emitter *emitter, const Copies *copies, bool are_first) {
    FOR_EACH (copy, *copies) {
        emit_copy(emitter, *copy, are_first);
    }
}

static void allocate_created(Emitter *emitter, const Moves *moves) {
    FOR_EACH (storage, moves->created) {
        if (!storage_is_late(*storage) && !may_reuse(*storage, (*storage)->source)) {
            allocate_storage(emitter, *storage);
        }
    }
}

static void emit_moves(Emitter *emitter, const Moves *moves) {
    allocate_created(emitter, moves);
    emit_copies(emitter, &moves->before, true);
}

static void add_binding(Emitter *emitter, PlanStep *step, const Executable *executable, int number,
                        const Tensor *tensor) {
    const Tensor *binding = executable->bindings.items[number];
    int64_t limit = emitter->catalog.target->binding_bytes;
    const Expr *bytes = tensor_bytes(emitter->pool, tensor);
    int segments = executable_segments(binding, limit);
    for (int64_t segment = 0; segment < segments; segment++) {
        const Expr *length =
            segments == 1
                ? bytes
                : expr_size(emitter->pool, smaller(limit, bytes->value - (segment * limit)));
        add_view(emitter, step, storage_of(&emitter->storage, tensor), segment * limit, length,
                 executable_writes(executable, binding));
    }
}

static PlanStep dispatch_step(Emitter *emitter, const Outline *outline, Dispatch dispatch,
                              int line) {
    PlanStep step = {.op = PLAN_DISPATCH, .number = dispatch.number, .line = line};
    step.a = compute(emitter, dispatch.launch.tiles);
    step.b = compute(emitter, dispatch.launch.scratch_bytes);
    for (int i = 0; i < outline->bindings.count; i++) {
        add_binding(emitter, &step, &emitter->catalog.entries.items[step.number].executable, i,
                    outline->bindings.items[i]);
    }
    FOR_EACH (scalar, outline->scalars) {
        PUSH(emitter->graph->arena, &step.scalars, compute(emitter, *scalar));
    }
    return step;
}

static Status emit_dispatch(Emitter *emitter, Node *const *stages, int count, Controls controls) {
    Graph *graph = emitter->graph;
    Outline outline =
        outline_stages(graph, emitter->catalog.target, &emitter->storage, stages, count, controls);
    int line = stages[0]->location.line;
    Dispatches dispatches = {0};
    TRY(catalog_dispatches(&emitter->catalog, &outline, line, &dispatches, emitter->error));
    FOR_EACH (dispatch, dispatches) {
        PlanStep step = dispatch_step(emitter, &outline, *dispatch, line);
        if (stages[0]->fixed) {
            PUSH(graph->arena, &emitter->plan->initializers, step);
        } else {
            append(emitter, step);
        }
    }
    return STATUS_OK;
}

static Register emit_read(Emitter *emitter, const Tensor *tensor) {
    PlanStep step = {.op = PLAN_READ, .number = (int32_t)tensor->type};
    step.a = registers_new(&emitter->registers, 0);
    add_view(emitter, &step, storage_of(&emitter->storage, tensor), 0,
             tensor_bytes(emitter->pool, tensor), false);
    append(emitter, step);
    return step.a;
}

static void emit_check(Emitter *emitter, const Node *node) {
    const Tensor *tensor = node->operands.items[0];
    PlanStep step = {.op = PLAN_CHECK, .message = node->name};
    step.a = compute(emitter, node->values.items[0]);
    step.b = compute(emitter, node->values.items[1]);
    step.c = compute(emitter, node->values.items[2]);
    add_view(emitter, &step, storage_of(&emitter->storage, tensor), 0,
             tensor_bytes(emitter->pool, tensor), false);
    append(emitter, step);
}

static void emit_seed(Emitter *emitter, const Node *node) {
    PlanStep step = {.op = PLAN_SEED, .b = compute(emitter, node->size)};
    step.a = registers_new(&emitter->registers, 0);
    append(emitter, step);
    registers_define(&emitter->registers, node->symbol, step.a);
}

static void emit_reuse(Emitter *emitter, const Node *node) {
    Storage *storage = emitter->storage.of_tensor.items[node->results.items[0]->id];
    const Expr *copies = reuse(emitter, storage, storage->source, node->size);
    registers_define(&emitter->registers, node->symbol, compute(emitter, copies));
}

static Status emit_unless_reused(Emitter *emitter, Node *const *copy) {
    int skip =
        append(emitter, (PlanStep){.op = PLAN_JUMP_IF_ZERO, .a = compute(emitter, (*copy)->size)});
    int outer = registers_open_scope(&emitter->registers);
    TRY(emit_dispatch(emitter, copy, 1, (Controls){0}));
    registers_close_scope(&emitter->registers, outer);
    land(emitter, skip);
    return STATUS_OK;
}

static Status emit_block(Emitter *emitter, const Block *block);

static Status emit_whole_loop(Emitter *emitter, const Node *loop, const Moves *moves) {
    WholeLoop whole = whole_loop_of(emitter->graph, &emitter->storage, loop, moves);
    for (int i = 1; i < whole.node_count; i++, emitter->next_node++) {
        allocate_created(emitter, &moves[i]);
    }
    // The kernel defines these itself.
    FOR_EACH (control, whole.controls) {
        if (control->symbol->op == OP_SYMBOL) {
            registers_define(&emitter->registers, control->symbol,
                             compute(emitter, expr_size(emitter->pool, 0)));
        }
    }
    return emit_dispatch(emitter, whole.stages.items, whole.stages.count, whole.controls);
}

static Status emit_loop(Emitter *emitter, const Node *loop, const Moves *moves) {
    const Block *condition = loop->blocks.items[0];
    if (loop->blocks.items[1]->one_kernel) {
        return emit_whole_loop(emitter, loop, moves);
    }
    Register counter = registers_new(&emitter->registers, 0);
    Register proceed = registers_new(&emitter->registers, 0);
    Register trips = condition ? 0 : compute(emitter, loop->size);
    Register zero = compute(emitter, expr_size(emitter->pool, 0));
    append(emitter, (PlanStep){.op = PLAN_MOVE, .a = counter, .b = zero});
    int outer = registers_open_scope(&emitter->registers);
    int top = emitter->plan->steps.count;
    if (condition) {
        TRY(emit_block(emitter, condition));
        proceed = emit_read(emitter, condition->yields.items[0]);
    } else {
        append(emitter, (PlanStep){.op = PLAN_LESS, .a = proceed, .b = counter, .c = trips});
        registers_define(&emitter->registers, loop->symbol, counter);
    }
    int leave = append(emitter, (PlanStep){.op = PLAN_JUMP_IF_ZERO, .a = proceed});
    TRY(emit_block(emitter, loop->blocks.items[1]));
    emit_copies(emitter, &moves->after_blocks[1], false);
    Register one = compute(emitter, expr_size(emitter->pool, 1));
    append(emitter, (PlanStep){.op = PLAN_ADD, .a = counter, .b = counter, .c = one});
    append(emitter, (PlanStep){.op = PLAN_JUMP, .number = top});
    land(emitter, leave);
    registers_close_scope(&emitter->registers, outer);
    return STATUS_OK;
}

static Status emit_case_block(Emitter *emitter, const Node *node, int number, const Moves *moves) {
    const Block *block = node->blocks.items[number];
    int outer = registers_open_scope(&emitter->registers);
    TRY(emit_block(emitter, block));
    for (int i = 0; i < block->sizes.count; i++) {
        PlanStep step = {.op = PLAN_MOVE, .b = compute(emitter, block->sizes.items[i])};
        step.a = compute(emitter, node->values.items[i]);
        append(emitter, step);
    }
    FOR_EACH (copy, moves->after_blocks[number]) {
        bool is_first = storage_is_late(copy->to);
        if (is_first && !may_reuse(copy->to, copy->from)) {
            allocate_storage(emitter, copy->to);
        }
        emit_copy(emitter, *copy, is_first);
    }
    registers_close_scope(&emitter->registers, outer);
    return STATUS_OK;
}

static Status emit_case(Emitter *emitter, const Node *node, const Moves *moves) {
    int count = node->blocks.count;
    int *exits = NEW_ARRAY(emitter->graph->arena, int, count);
    Register index = compute(emitter, node->size);
    Register chosen = registers_new(&emitter->registers, 0);
    FOR_EACH (symbol, node->values) {
        registers_define(&emitter->registers, *symbol, registers_new(&emitter->registers, 0));
    }
    for (int i = 0; i < count; i++) {
        Register number = i < count - 1 ? compute(emitter, expr_size(emitter->pool, i)) : index;
        append(emitter, (PlanStep){.op = PLAN_EQUAL, .a = chosen, .b = index, .c = number});
        int skip = append(emitter, (PlanStep){.op = PLAN_JUMP_IF_ZERO, .a = chosen});
        TRY(emit_case_block(emitter, node, i, moves));
        exits[i] = append(emitter, (PlanStep){.op = PLAN_JUMP});
        land(emitter, skip);
    }
    for (int i = 0; i < count; i++) {
        land(emitter, exits[i]);
    }
    return STATUS_OK;
}

// As late as can be, so that the model's own checks of its sizes come first.
static void allocate_arena(Emitter *emitter) {
    if (emitter->arena_bytes) {
        allocate(emitter, emitter->arena_buffer, emitter->arena_bytes);
        emitter->arena_bytes = NULL;
    }
}

// `nodes` are one node, or the stages of one executable.
static Status emit_nodes(Emitter *emitter, Node *const *nodes, int count) {
    const Node *node = nodes[0];
    const Moves *moves = &emitter->storage.of_node[emitter->next_node];
    emitter->next_node += count;
    emitter->registers.line = node->location.line;
    if (node->kind >= NODE_COMPUTE && node->kind < NODE_ASSERT && !node->fixed) {
        allocate_arena(emitter);
    }
    for (int i = 0; i < count; i++) {
        emit_moves(emitter, &moves[i]);
    }
    switch (node->kind) {
    case NODE_INPUT:
    case NODE_WEIGHT:
    case NODE_ALIAS:
        break;
    case NODE_COMPUTE:
    case NODE_ATTENTION:
        return emit_dispatch(emitter, nodes, count, (Controls){0});
    case NODE_SCATTER:
        return node->size ? emit_unless_reused(emitter, nodes)
                          : emit_dispatch(emitter, nodes, count, (Controls){0});
    case NODE_WHILE:
        return emit_loop(emitter, node, moves);
    case NODE_CASE:
        return emit_case(emitter, node, moves);
    case NODE_SIZE:
        define_symbol(emitter, node->symbol, emit_read(emitter, node->operands.items[0]),
                      "a size that the model computes");
        break;
    case NODE_ASSERT:
        emit_assert(emitter, node->guard, node->name, node->values.items, node->values.count);
        break;
    case NODE_CHECK:
        emit_check(emitter, node);
        break;
    case NODE_REUSE:
        emit_reuse(emitter, node);
        break;
    case NODE_SEED:
        emit_seed(emitter, node);
        break;
    }
    return STATUS_OK;
}

static Status emit_block(Emitter *emitter, const Block *block) {
    for (int first = 0, end = 1; first < block->nodes.count; first = end++) {
        while (end < block->nodes.count && block->nodes.items[end]->joined) {
            end++;
        }
        TRY(emit_nodes(emitter, block->nodes.items + first, end - first));
    }
    return STATUS_OK;
}

static const char *describe_size(Emitter *emitter, int input, int dimension) {
    const char *name = emitter->plan->inputs.items[input].name;
    return arena_format(emitter->graph->arena, "dimension %d of input %d%s%s%s", dimension, input,
                        *name ? " (" : "", name, *name ? ")" : "");
}

static void check_input_size(Emitter *emitter, const Expr *size, Register value, const char *what) {
    const Expr *values[] = {unknown(emitter, value), size};
    const char *origin = size->op == OP_SYMBOL ? emitter->origins[size->value] : NULL;
    const char *message =
        origin ? arena_format(emitter->graph->arena, "%s is {0}, but must equal %s, which is {1}",
                              what, origin)
               : arena_format(emitter->graph->arena, "%s is {0}, but must be {1}", what);
    emit_assert(emitter, expr_binary(emitter->pool, OP_EQUAL, values[0], size), message, values, 2);
}

// In the first round, sizes define their symbols. In the second, the others are checked.
static void emit_input_sizes(Emitter *emitter, int input, Shape shape, bool *defines, int round) {
    PlanPort *port = &emitter->plan->inputs.items[input];
    for (int i = 0; i < port->type.rank; i++) {
        const Expr *size = shape.dims[i];
        if (port->type.dims[i] != DYNAMIC_SIZE || defines[i]) {
            continue;
        }
        const char *what = describe_size(emitter, input, i);
        if (round == 1) {
            check_input_size(emitter, size, port->sizes[i], what);
            continue;
        }
        port->sizes[i] = registers_new(&emitter->registers, 0);
        defines[i] = size->op == OP_SYMBOL && !emitter->origins[size->value];
        if (defines[i]) {
            emitter->origins[size->value] = what;
            define_symbol(emitter, size, port->sizes[i], what);
        }
    }
}

static void emit_inputs(Emitter *emitter) {
    Graph *graph = emitter->graph;
    LIST(Shape) shapes = {0};
    FOR_EACH (argument, graph->arguments) {
        if (argument->tensor->node->kind == NODE_INPUT) {
            PUSH(graph->arena, &emitter->plan->inputs, (PlanPort){argument->name, argument->type});
            PUSH(graph->arena, &emitter->inputs, argument->tensor);
            PUSH(graph->arena, &shapes, port_shape(argument));
        }
    }
    bool *defines = NEW_ARRAY(graph->arena, bool, emitter->inputs.count *MAX_RANK);
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < emitter->inputs.count; i++) {
            emit_input_sizes(emitter, i, shapes.items[i], &defines[(ptrdiff_t)i * MAX_RANK], round);
        }
    }
}

// A state that the plan leaves out has no spare room, so its registers stay 0.
static void emit_states(Emitter *emitter) {
    states_find(emitter->graph, &emitter->storage, emitter->inputs, emitter->plan);
    FOR_EACH (each, emitter->graph->states) {
        const State *state = *each;
        if (state->axis == PLAN_NO_AXIS) {
            continue;
        }
        Register input_spare = registers_new(&emitter->registers, 0);
        Register result_spare = registers_new(&emitter->registers, 0);
        registers_define(&emitter->registers, state->input_spare, input_spare);
        registers_define(&emitter->registers, state->result_spare, result_spare);
        const Storage *input = storage_of(&emitter->storage, state->input);
        if (input->heir) {
            emitter->plan->states.items[input->state].input_spare = input_spare;
            emitter->plan->states.items[input->state].result_spare = result_spare;
        }
    }
}

static bool follows_from_inputs(Emitter *emitter, const Expr *size) {
    ExprList parts = {0};
    expr_list_parts(emitter->pool, &size, 1, &parts);
    FOR_EACH (part, parts) {
        if ((*part)->op == OP_SYMBOL && !emitter->origins[(*part)->value] &&
            !graph_abbreviated(emitter->graph, *part)) {
            return false;
        }
    }
    return true;
}

static bool note_reads(void *context, Node *node) {
    Emitter *emitter = context;
    ExprList parts = node->fixed ? (ExprList){0} : node_parts(emitter->graph, node);
    FOR_EACH (part, parts) {
        Storage *storage = (*part)->tensor ? storage_of(&emitter->storage, (*part)->tensor) : NULL;
        if (storage) {
            bool gathers = !node->folds.count && ((*part)->operands[0]->uses & USES_TENSOR);
            *(gathers || emitter->graph->block->rare ? &storage->gathered : &storage->scanned) =
                true;
        }
    }
    return true;
}

// Work shares one arena, except where its size depends on data, or few calls need it.
static void assign_buffers(Emitter *emitter) {
    visit_nodes(emitter->graph, note_reads, emitter);
    LIST(Storage *) shared = {0};
    emitter->arena_buffer = add_buffer(emitter, (PlanBuffer){.kind = PLAN_BUFFER_WORK});
    FOR_EACH (each, emitter->storage.storages) {
        Storage *storage = *each;
        PlanBuffer buffer = {.kind = storage->kind};
        if (storage->merged) {
            continue;
        }
        if (storage->kind == PLAN_BUFFER_WORK && !storage->rare &&
            follows_from_inputs(emitter, storage->bytes)) {
            storage->buffer = emitter->arena_buffer;
            PUSH(emitter->graph->arena, &shared, storage);
            continue;
        }
        if (storage->kind > PLAN_BUFFER_INPUT && storage->kind < PLAN_BUFFER_WORK) {
            buffer.bytes = storage->bytes->value;
            buffer.name = storage->kind == PLAN_BUFFER_WEIGHT ? storage->owner->name : NULL;
            buffer.data = storage->owner->data;
            buffer.looked_up = storage->gathered && !storage->scanned;
        }
        storage->buffer = add_buffer(emitter, buffer);
        storage->offset = expr_size(emitter->pool, 0);
    }
    emitter->arena_bytes =
        storage_lay_out(emitter->graph, pipeline_of(emitter->catalog.target)->overlaps_kernels,
                        shared.items, shared.count);
    for (int i = 0; i < emitter->inputs.count; i++) {
        emitter->plan->inputs.items[i].buffer =
            storage_of(&emitter->storage, emitter->inputs.items[i])->buffer;
    }
}

static void emit_results(Emitter *emitter) {
    Graph *graph = emitter->graph;
    ExprPool *pool = emitter->pool;
    allocate_arena(emitter);
    emit_moves(emitter, &emitter->storage.at_end);
    for (int i = 0; i < graph->results.count; i++) {
        const Port *result = &graph->results.items[i];
        PlanPort port = {result->name, result->type, emitter->storage.of_result[i]->buffer};
        for (int j = 0; j < port.type.rank; j++) {
            const Expr *size = result->shape.dims[j];
            if (result->rank) {
                size = expr_select(pool, expr_less(pool, expr_size(pool, j), result->rank), size,
                                   expr_size(pool, PLAN_NO_AXIS));
            }
            port.sizes[j] = compute(emitter, size);
        }
        PUSH(graph->arena, &emitter->plan->results, port);
    }
}

Status plan_emit(Graph *graph, const Target *target, const StoredSchedules *stored, Shard *shard,
                 Error *error) {
    Plan *plan = &shard->plan;
    *plan = (Plan){.function = graph->function};
    Emitter emitter = {
        .graph = graph,
        .pool = graph->pool,
        .plan = plan,
        .storage = storage_assign(graph),
        .registers = registers_start(graph, plan),
        .catalog = {graph, target, plan, stored},
        .origins = NEW_ARRAY(graph->arena, const char *, graph->symbol_count),
        .error = error,
    };
    emit_inputs(&emitter);
    emit_states(&emitter);
    assign_buffers(&emitter);
    TRY(emit_block(&emitter, &graph->body));
    emit_results(&emitter);
    FOR_EACH (axis, graph->row_axes) {
        PUSH(graph->arena, &plan->row_axes, *axis);
    }
    if (emitter.registers.failed) {
        error_set(error, STATUS_UNSUPPORTED, "%s:%d:1: error: unsupported arithmetic on a size",
                  graph->path, emitter.registers.failed_line);
        error->located = true;
        return error->status;
    }
    shard->executables = NEW_ARRAY(graph->arena, Bytes, plan->executables.count);
    shard->keys = NEW_ARRAY(graph->arena, Digest, plan->executables.count);
    for (int i = 0; i < plan->executables.count; i++) {
        assert(i < emitter.catalog.entries.count);
        shard->executables[i] = emitter.catalog.entries.items[i].text;
        shard->keys[i] = emitter.catalog.entries.items[i].outlined;
    }
    return plan_verify(plan, error);
}
