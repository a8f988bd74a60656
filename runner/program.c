#include <inttypes.h>
#include <stdlib.h>

#include "base/integer.h"
#include "runner/program_state.h"

enum { UNUSED = -1, KEPT = INT32_MAX, COPY_CHUNK_BYTES = 8 << 20 };

typedef struct {
    Program *program;
    const ProgramParts *parts;
    DerivedReceiver *receive; // NULL if the program is to be called
    void *context;
    bool *used;       // for each buffer: by the steps
    bool *runs;       // for each initializer
    int *last_reader; // for each buffer: an initializer, UNUSED or KEPT
} Setup;

void program_find_used_buffers(const Plan *plan, bool *used) {
    FOR_EACH (step, plan->steps) {
        FOR_EACH (view, step->views) {
            used[view->buffer] = true;
        }
    }
}

static Bytes given_contents(const ProgramParts *parts, int32_t number) {
    const PlanBuffer *buffer = &parts->plan->buffers.items[number];
    if (buffer->kind == PLAN_BUFFER_CONSTANT) {
        return (Bytes){buffer->data, (size_t)buffer->bytes};
    }
    return parts->contents ? parts->contents[number] : (Bytes){0};
}

// From the last initializer to the first, since each reads only what earlier ones wrote.
static void choose_initializers(const Setup *setup) {
    const Plan *plan = setup->parts->plan;
    for (int i = 0; i < plan->buffers.count; i++) {
        setup->last_reader[i] = setup->used[i] && !setup->receive ? KEPT : UNUSED;
    }
    for (int i = plan->initializers.count - 1; i >= 0; i--) {
        const PlanStep *step = &plan->initializers.items[i];
        FOR_EACH (view, step->views) {
            bool needed = setup->used[view->buffer] || setup->last_reader[view->buffer] != UNUSED;
            setup->runs[i] |=
                view->written && needed && !given_contents(setup->parts, view->buffer).data;
        }
        FOR_EACH (view, step->views) {
            if (setup->runs[i] && setup->last_reader[view->buffer] == UNUSED) {
                setup->last_reader[view->buffer] = i;
            }
        }
    }
}

static void release_slot(Program *program, Slot *slot) {
    if (slot->owned) {
        program->device->methods->release(program->device, slot->owned);
    }
    *slot = (Slot){program->empty};
}

Status program_resize(Program *program, Slot *slot, int64_t bytes, Error *error) {
    Device *device = program->device;
    int64_t held = slot->owned ? slot->owned->bytes : 0;
    if (!slot->owned || bytes > held || (device->exact_buffers && bytes != held)) {
        if (slot->owned) {
            TRY(device->methods->finish(device, error));
        }
        release_slot(program, slot);
        // A size that creeps up from call to call must not cost an allocation each time.
        int64_t room = device->exact_buffers ? bytes : larger(bytes, held + (held / 4));
        TRY(device->methods->allocate(device, room, &slot->owned, error));
    }
    slot->buffer = slot->owned;
    slot->state = NULL;
    slot->bytes = bytes;
    slot->peak_bytes = larger(slot->peak_bytes, bytes);
    return STATUS_OK;
}

static bool is_for_calls(const PlanBuffer *buffer) {
    return buffer->kind == PLAN_BUFFER_INPUT || buffer->kind == PLAN_BUFFER_WORK ||
           buffer->kind == PLAN_BUFFER_RESULT;
}

static bool has_dynamic_sizes(const Plan *plan) {
    bool dynamic = false;
    FOR_EACH (port, plan->inputs) {
        dynamic |= tensor_type_bytes(&port->type) < 0;
    }
    FOR_EACH (step, plan->steps) {
        dynamic |= step->op == PLAN_READ;
    }
    return dynamic;
}

void program_give_back(Program *program) {
    if (!program->dynamic) {
        return;
    }
    int64_t held = 0;
    int64_t need = 0;
    FOR_EACH (number, program->call_buffers) {
        Slot *slot = &program->slots[*number];
        held += slot->owned ? slot->owned->bytes : 0;
        need += slot->peak_bytes;
        slot->peak_bytes = 0;
    }
    int64_t usual = smaller(need, program->last_need_bytes);
    program->last_need_bytes = need;
    if (held <= (PROGRAM_KEPT_FACTOR * usual) + PROGRAM_KEPT_BYTES) {
        return;
    }
    FOR_EACH (number, program->call_buffers) {
        release_slot(program, &program->slots[*number]);
    }
    program->device->methods->trim(program->device);
}

Status program_fetch(Program *program, const Slot *slot, int64_t bytes, Buffer *storage,
                     const void **data, Error *error) {
    Device *device = program->device;
    *data = slot->buffer->host;
    if (*data) {
        return STATUS_OK;
    }
    buffer_clear(storage);
    *data = buffer_extend(storage, (size_t)bytes);
    TRY(buffer_status(storage, error));
    DeviceView view = {slot->buffer, 0, bytes};
    return bytes ? device->methods->read(device, &view, storage->data, error) : STATUS_OK;
}

// Puts a weight, a constant or a known derived buffer on the device, unless it is there.
static Status place_buffer(const Setup *setup, int32_t number, Error *error) {
    Program *program = setup->program;
    const PlanBuffer *buffer = &program->plan->buffers.items[number];
    Slot *slot = &program->slots[number];
    if (slot->owned || buffer->bytes == 0) {
        return STATUS_OK;
    }
    Bytes contents = given_contents(setup->parts, number);
    if (contents.size != (size_t)buffer->bytes) {
        return FAIL(error, STATUS_INVALID, "buffer %d ('%s') takes %" PRId64 " bytes, and has %zu",
                    number, buffer->name ? buffer->name : "", buffer->bytes, contents.size);
    }
    TRY(program->device->methods->import(program->device, contents, &slot->owned, error));
    slot->buffer = slot->owned;
    slot->bytes = buffer->bytes;
    return STATUS_OK;
}

static Status load_kernel(const Setup *setup, const PlanStep *step, Error *error) {
    Program *program = setup->program;
    Device *device = program->device;
    if (step->op == PLAN_DISPATCH && !program->kernels[step->number] &&
        device->methods->load(device, setup->parts->variants[step->number],
                              &program->kernels[step->number], error) != STATUS_OK) {
        return error_prefix(error, "%s", program->plan->executables.items[step->number].name);
    }
    return STATUS_OK;
}

static Status hand_over(const Setup *setup, int32_t number, Error *error) {
    const Slot *slot = &setup->program->slots[number];
    SCOPED(Buffer) storage = {0};
    const void *data = NULL;
    TRY(program_fetch(setup->program, slot, slot->bytes, &storage, &data, error));
    TRY(setup->program->device->methods->finish(setup->program->device, error));
    return setup->receive(setup->context, number, (Bytes){data, (size_t)slot->bytes}, error);
}

static void spend_weight(const Setup *setup, int32_t number) {
    if (setup->parts->spent &&
        setup->parts->plan->buffers.items[number].kind == PLAN_BUFFER_WEIGHT) {
        setup->parts->spent(setup->parts->owner, number, given_contents(setup->parts, number));
    }
}

static void retire_buffer(const Setup *setup, int32_t number) {
    Program *program = setup->program;
    if (program->slots[number].owned) {
        release_slot(program, &program->slots[number]);
        spend_weight(setup, number);
    }
}

static Status run_initializer(const Setup *setup, int number, Error *error) {
    Program *program = setup->program;
    const PlanStep *step = &program->plan->initializers.items[number];
    TRY(load_kernel(setup, step, error));
    FOR_EACH (view, step->views) {
        int64_t bytes = program->plan->buffers.items[view->buffer].bytes;
        TRY(view->written ? program_resize(program, &program->slots[view->buffer], bytes, error)
                          : place_buffer(setup, view->buffer, error));
    }
    TRY(program_dispatch(program, step, NULL, error));
    TRY(program->device->methods->finish(program->device, error));
    FOR_EACH (view, step->views) {
        if (setup->receive && view->written && setup->used[view->buffer]) {
            setup->used[view->buffer] = false; // it may have several views
            TRY(hand_over(setup, view->buffer, error));
        }
    }
    FOR_EACH (view, step->views) {
        if (setup->last_reader[view->buffer] == number) {
            retire_buffer(setup, view->buffer);
        } else if (program->plan->buffers.items[view->buffer].looked_up) {
            spend_weight(setup, view->buffer);
        }
    }
    return STATUS_OK;
}

static Status copy_buffer(const Setup *setup, int32_t number, Error *error) {
    Program *program = setup->program;
    Slot *slot = &program->slots[number];
    Bytes contents = given_contents(setup->parts, number);
    if (!contents.size || slot->buffer->host != contents.data) {
        return STATUS_OK;
    }
    release_slot(program, slot);
    TRY(program_resize(program, slot, (int64_t)contents.size, error));
    // In chunks, so that the process never holds a large weight twice.
    Device *device = program->device;
    DeviceBuffer original = {slot->bytes, (uint8_t *)contents.data};
    for (int64_t offset = 0; offset < slot->bytes; offset += COPY_CHUNK_BYTES) {
        int64_t length = smaller(slot->bytes - offset, COPY_CHUNK_BYTES);
        TRY(device->methods->copy(device, &(DeviceView){&original, offset, length},
                                  &(DeviceView){slot->buffer, offset, length, true}, error));
        TRY(device->methods->finish(device, error));
        if (setup->parts->spent) {
            setup->parts->spent(setup->parts->owner, number,
                                (Bytes){contents.data + offset, (size_t)length});
        }
    }
    return STATUS_OK;
}

// A GPU has a copy of its own. Where that lies in the host's memory too, both would fill it.
static void spend_copied(const Setup *setup, int32_t number) {
    if (setup->parts->spent &&
        setup->parts->plan->buffers.items[number].kind != PLAN_BUFFER_CONSTANT) {
        setup->parts->spent(setup->parts->owner, number, given_contents(setup->parts, number));
    }
}

static Status prepare_steps(const Setup *setup, Error *error) {
    const Plan *plan = setup->program->plan;
    for (int32_t i = 0; i < plan->buffers.count; i++) {
        PlanBufferKind kind = plan->buffers.items[i].kind;
        if (setup->used[i] && (kind == PLAN_BUFFER_WEIGHT || kind == PLAN_BUFFER_CONSTANT ||
                               kind == PLAN_BUFFER_DERIVED)) {
            TRY(place_buffer(setup, i, error));
            if (!setup->program->device->binds_host_memory) {
                spend_copied(setup, i);
            } else if (setup->parts->copies_weights && !plan->buffers.items[i].looked_up) {
                TRY(copy_buffer(setup, i, error));
            }
        }
    }
    FOR_EACH (step, plan->steps) {
        TRY(load_kernel(setup, step, error));
    }
    return STATUS_OK;
}

static int most_operands(const PlanSteps *steps, int most) {
    FOR_EACH (step, *steps) {
        most = (int)larger(most, larger(step->views.count, step->scalars.count));
    }
    return most;
}

static Status create_program(Device *device, const Plan *plan, Program **created, Error *error) {
    SCOPED(Arena) arena = {0};
    Program *program = NEW(&arena, Program);
    int operands = most_operands(&plan->steps, most_operands(&plan->initializers, 0));
    program->plan = plan;
    program->kernels = NEW_ARRAY(&arena, DeviceKernel *, plan->executables.count);
    program->slots = NEW_ARRAY(&arena, Slot, plan->buffers.count);
    program->registers =
        arena_copy(&arena, plan->registers.items, (size_t)plan->registers.count * sizeof(int64_t));
    program->host_inputs = NEW_ARRAY(&arena, DeviceBuffer, plan->inputs.count);
    program->host_results = NEW_ARRAY(&arena, Buffer, plan->results.count);
    program->result_numbers = NEW_ARRAY(&arena, int, plan->buffers.count);
    for (int i = 0; i < plan->buffers.count; i++) {
        program->result_numbers[i] = -1;
        if (is_for_calls(&plan->buffers.items[i])) {
            PUSH(&arena, &program->call_buffers, i);
        }
    }
    for (int i = 0; i < plan->results.count; i++) {
        program->result_numbers[plan->results.items[i].buffer] = i;
    }
    program->result_states = NEW_ARRAY(&arena, const PlanState *, plan->results.count);
    FOR_EACH (state, plan->states) {
        program->result_states[state->result] = state;
    }
    program->views = NEW_ARRAY(&arena, DeviceView, operands);
    program->scalars = NEW_ARRAY(&arena, int64_t, operands);
    program->dynamic = has_dynamic_sizes(plan);
    program->device = device_share(device);
    program->arena = arena;
    arena = (Arena){0};
    *created = program;
    TRY(device->methods->allocate(device, 0, &program->empty, error));
    for (int i = 0; i < plan->buffers.count; i++) {
        program->slots[i].buffer = program->empty;
    }
    return STATUS_OK;
}

static Status set_up(Device *device, Setup *setup, Program **program, Error *error) {
    const Plan *plan = setup->parts->plan;
    TRY(create_program(device, plan, program, error));
    Arena *arena = &(*program)->arena;
    setup->program = *program;
    setup->used = NEW_ARRAY(arena, bool, plan->buffers.count);
    setup->runs = NEW_ARRAY(arena, bool, plan->initializers.count);
    setup->last_reader = NEW_ARRAY(arena, int, plan->buffers.count);
    program_find_used_buffers(plan, setup->used);
    choose_initializers(setup);
    for (int i = 0; i < plan->initializers.count; i++) {
        if (setup->runs[i]) {
            TRY(run_initializer(setup, i, error));
        }
    }
    return setup->receive ? STATUS_OK : prepare_steps(setup, error);
}

Status program_open(Device *device, const ProgramParts *parts, Program **program, Error *error) {
    SCOPED(OpenProgram) opened = NULL;
    TRY(set_up(device, &(Setup){.parts = parts}, &opened, error));
    *program = opened;
    opened = NULL;
    return STATUS_OK;
}

Status program_derive(Device *device, const ProgramParts *parts, DerivedReceiver *receive,
                      void *context, Error *error) {
    SCOPED(OpenProgram) program = NULL;
    Setup setup = {.parts = parts, .receive = receive, .context = context};
    return set_up(device, &setup, &program, error);
}

void OpenProgram_release(OpenProgram *open) {
    Program *program = *open;
    if (!program) {
        return;
    }
    Device *device = program->device;
    Error ignored;
    device->methods->finish(device, &ignored);
    for (int i = 0; i < program->plan->buffers.count; i++) {
        release_slot(program, &program->slots[i]);
    }
    release_slot(program, &(Slot){.owned = program->empty});
    checks_release(&program->checks, device);
    for (int i = 0; i < program->plan->executables.count; i++) {
        if (program->kernels[i]) {
            device->methods->unload(device, program->kernels[i]);
        }
    }
    for (int i = 0; i < program->plan->results.count; i++) {
        Buffer_release(&program->host_results[i]);
    }
    OpenDevice_release(&program->device);
    Arena arena = program->arena; // which holds the program itself
    Arena_release(&arena);
    *open = NULL;
}
