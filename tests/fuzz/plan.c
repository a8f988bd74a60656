// Decodes a plan and, if it verifies, prints it and interprets it. The CPU's kernels are replaced
// by one that touches all of its views, so that a view that escapes its buffer is seen.
#include <string.h>

#include "base/digest.h"
#include "runner/program.h"
#include "tests/fuzz/support/fuzz.h"

enum { MOST_BYTES = 4096 };

static const uint8_t ZEROS[MOST_BYTES];

static Status allocate_small(Device *device, int64_t bytes, DeviceBuffer **buffer, Error *error) {
    (void)device;
    *buffer = bytes <= MOST_BYTES ? calloc(1, sizeof **buffer + (size_t)bytes) : NULL;
    if (!*buffer) {
        return FAIL(error, STATUS_EXHAUSTED, "too large");
    }
    **buffer = (DeviceBuffer){bytes, (uint8_t *)(*buffer + 1)};
    return STATUS_OK;
}

static Status import_small(Device *device, Bytes contents, DeviceBuffer **buffer, Error *error) {
    return allocate_small(device, (int64_t)contents.size, buffer, error);
}

static void release_small(Device *device, DeviceBuffer *buffer) {
    (void)device;
    free(buffer);
}

static Status load_nothing(Device *device, Bytes code, DeviceKernel **kernel, Error *error) {
    (void)device;
    (void)code;
    (void)error;
    *kernel = NULL;
    return STATUS_OK;
}

static Status touch_views(Device *device, const DeviceDispatch *dispatch, Error *error) {
    (void)device;
    (void)error;
    for (const DeviceView *view = dispatch->views; view < dispatch->views + dispatch->view_count;
         view++) {
        fuzz_require(view->offset >= 0 && view->length >= 0 &&
                     view->length <= view->buffer->bytes - view->offset);
        if (view->written) {
            memset(view->buffer->host + view->offset, 0x81, (size_t)view->length);
        }
    }
    return STATUS_OK;
}

static void ignore_line(void *context, const char *line) {
    (void)context;
    (void)line;
}

// Donates every state's input, with room to spare. Other inputs lie in buffers too, and must stay
// as they are.
static void call_donating(Device *device, Program *program, const Plan *plan,
                          const HostTensor *inputs, Arena *arena) {
    DeviceBuffer **resident = NEW_ARRAY(arena, DeviceBuffer *, plan->inputs.count);
    Donation *donations = NEW_ARRAY(arena, Donation, plan->states.count);
    bool *writable = NEW_ARRAY(arena, bool, plan->inputs.count);
    for (int i = 0; i < plan->inputs.count; i++) {
        if (tensor_type_bytes(&inputs[i].type) > MOST_BYTES) {
            return;
        }
        resident[i] = NEW(arena, DeviceBuffer);
        *resident[i] = (DeviceBuffer){MOST_BYTES, NEW_ARRAY(arena, uint8_t, MOST_BYTES)};
    }
    for (int i = 0; i < plan->states.count; i++) {
        donations[i] = (Donation){.spare = 2, .writable = i % 2 == 0, .grows = true};
        writable[plan->states.items[i].input] = donations[i].writable;
    }
    Error error;
    ProgramCall call = {inputs, resident, .donations = donations};
    bool ran = program_start(program, &call, &error) == STATUS_OK;
    for (int i = 0; ran && i < plan->results.count; i++) {
        ProgramResult result;
        fuzz_require(program_result(program, i, &result, &error) != STATUS_OK ||
                     result.view.length <= result.view.buffer->bytes);
    }
    device->methods->finish(device, &error);
    for (int i = 0; i < plan->inputs.count; i++) {
        fuzz_require(writable[i] || memcmp(resident[i]->host, ZEROS, MOST_BYTES) == 0);
    }
}

static void call(Device *device, const Plan *plan, Arena *arena) {
    Bytes *contents = NEW_ARRAY(arena, Bytes, plan->buffers.count);
    for (int i = 0; i < plan->buffers.count; i++) {
        if (plan->buffers.items[i].kind == PLAN_BUFFER_WEIGHT) {
            contents[i] = (Bytes){ZEROS, (size_t)plan->buffers.items[i].bytes % MOST_BYTES};
        }
    }
    HostTensor *inputs = NEW_ARRAY(arena, HostTensor, plan->inputs.count);
    for (int i = 0; i < plan->inputs.count; i++) {
        inputs[i] = (HostTensor){plan->inputs.items[i].type, ZEROS};
        for (int k = 0; k < inputs[i].type.rank; k++) {
            inputs[i].type.dims[k] = inputs[i].type.dims[k] < 0 ? 3 : inputs[i].type.dims[k];
        }
    }
    Error error;
    ProgramParts parts = {plan, NEW_ARRAY(arena, Bytes, plan->executables.count), contents};
    HostTensor *results = NEW_ARRAY(arena, HostTensor, plan->results.count);
    SCOPED(OpenProgram) program = NULL;
    if (program_open(device, &parts, &program, &error) != STATUS_OK) {
        return;
    }
    if (program_call(program, inputs, results, &(ProgramWatch){ignore_line}, &error) == STATUS_OK) {
        for (int i = 0; i < plan->results.count; i++) {
            digest_of(host_tensor_bytes(&results[i]));
        }
    }
    call_donating(device, program, plan, inputs, arena);
}

// A plan may rightly loop for ever.
static bool has_loop(const Plan *plan) {
    FOR_EACH (step, plan->steps) {
        if (plan_op_info(step->op)->number == PLAN_NUMBER_STEP &&
            step->number <= step - plan->steps.items) {
            return true;
        }
    }
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error error;
    Plan plan;
    SCOPED(Arena) arena = {0};
    if (plan_decode(&arena, (Bytes){data, size}, &plan, &error) != STATUS_OK) {
        return 0;
    }
    SCOPED(Buffer) text = {0};
    plan_print(&plan, &text);
    if (!has_loop(&plan)) {
        DeviceMethods methods;
        SCOPED(OpenDevice) device = NULL;
        fuzz_require(cpu_device_open(0, &(DeviceOptions){1}, &device, &error) == STATUS_OK);
        methods = *device->methods;
        methods.allocate = allocate_small;
        methods.import = import_small;
        methods.release = release_small;
        methods.load = load_nothing;
        methods.dispatch = touch_views;
        device->methods = &methods;
        device->binds_host_memory = false;
        call(device, &plan, &arena);
    }
    return 0;
}
