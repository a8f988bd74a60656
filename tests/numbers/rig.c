#include "tests/numbers/rig.h"

#include <stdlib.h>

#include "compiler/backend.h"
#include "compiler/cpu/schedule/machine.h"
#include "compiler/loop/arithmetic.h"
#include "compiler/variant.h"
#include "tests/emulated/remote_device.h"

enum { TILE_ELEMENTS = 64, ARRAY_BYTES = RIG_ELEMENTS * sizeof(Scalar) };

#define CHECK(call)                        \
    do {                                   \
        Error error = {0};                 \
        if ((call) != STATUS_OK) {         \
            fail_msg("%s", error.message); \
        }                                  \
    } while (0)

int rig_open(void **state) {
    Rig rig = {.name = *state};
    CHECK(target_parse(rig.name, &rig.target, &error));
    rig.on_gpu = pipeline_of(&rig.target) == &GPU_PIPELINE;
    rig.lanes = rig.on_gpu ? 1 : machine_of(&rig.target)->vector_bytes / 4;
    CHECK(test_device_open(&rig.target, &(DeviceOptions){.threads = 1}, &rig.device, &error));
    TargetText missing;
    if (!target_fits(&rig.target, &rig.device->target, &missing)) {
        OpenDevice_release(&rig.device);
        *state = NULL;
        return 0;
    }
    for (size_t i = 0; i < COUNT_OF(rig.buffers); i++) {
        CHECK(rig.device->methods->allocate(rig.device, ARRAY_BYTES, &rig.buffers[i], &error));
    }
    *state = test_malloc(sizeof rig);
    *(Rig *)*state = rig;
    return 0;
}

static void unload(Rig *rig) {
    if (rig->kernel) {
        rig->device->methods->unload(rig->device, rig->kernel);
        rig->kernel = NULL;
    }
}

int rig_close(void **state) {
    Rig *rig = *state;
    if (rig) {
        unload(rig);
        for (size_t i = 0; i < COUNT_OF(rig->buffers); i++) {
            rig->device->methods->release(rig->device, rig->buffers[i]);
        }
        OpenDevice_release(&rig->device);
        test_free(rig);
    }
    return 0;
}

// Opens the loop over the elements, and returns the position.
static Value open_elements(const Rig *rig, Kernel *kernel) {
    Value size = loop_index(kernel, TILE_ELEMENTS);
    if (rig->on_gpu) {
        kernel->invocations = TILE_ELEMENTS;
        Value first = loop_binary(kernel, OP_MULTIPLY, loop_builtin(kernel, BUILTIN_TILE), size);
        return loop_binary(kernel, OP_ADD, first, loop_builtin(kernel, BUILTIN_INVOCATION));
    }
    Value first = loop_binary(kernel, OP_MULTIPLY, loop_builtin(kernel, BUILTIN_FIRST_TILE), size);
    Value end = loop_binary(kernel, OP_MULTIPLY, loop_builtin(kernel, BUILTIN_END_TILE), size);
    return loop_for(kernel, first, end, loop_index(kernel, rig->lanes));
}

static Kernel *build_kernel(Arena *arena, const Rig *rig, Operation operation) {
    Kernel *kernel = loop_kernel(arena, &rig->target);
    ElementType from = operation.from;
    Value position = open_elements(rig, kernel);
    Value operands[2];
    for (int i = 0; i < 2; i++) {
        const Memory *input = loop_memory(kernel, MEMORY_BINDING, loop_storage_type(from));
        Value stored = loop_load(kernel, input, position, NULL, rig->lanes);
        operands[i] = loop_from_storage(kernel, from, stored);
    }
    if (operation.has_constant) {
        operands[1] = element_is_float(from)
                          ? loop_float(kernel, loop_value_type(from),
                                       element_to_double(from, operation.constant))
                          : loop_constant(kernel, from, operation.constant);
    }
    Value result = loop_compute(kernel, operation.op, operation.type, from, operands);
    Memory *output = loop_memory(kernel, MEMORY_BINDING, loop_storage_type(operation.type));
    output->written = true;
    result = loop_splat(kernel, loop_to_storage(kernel, operation.type, result), rig->lanes);
    Value mask = NULL;
    if (operation.kept_lanes > 0) {
        Value lane = loop_ramp(kernel, ELEMENT_I32, rig->lanes);
        mask = loop_binary(kernel, OP_LESS, lane,
                           loop_integer(kernel, ELEMENT_I32, operation.kept_lanes));
    }
    loop_store(kernel, output, position, mask, result);
    if (!rig->on_gpu) {
        loop_end(kernel);
    }
    loop_finish(kernel);
    return kernel;
}

void rig_compile(Rig *rig, Operation operation) {
    SCOPED(Arena) arena = {0};
    SCOPED(Buffer) code = {0};
    const Kernel *kernel = build_kernel(&arena, rig, operation);
    Target demands;
    CHECK(compiler_emit(kernel, NULL, &code, &demands, &error));
    unload(rig);
    CHECK(rig->device->methods->load(rig->device, buffer_bytes(&code), &rig->kernel, &error));
    rig->operation = operation;
}

void rig_run(Rig *rig, const Scalar *a, const Scalar *b, Scalar *results) {
    const DeviceMethods *methods = rig->device->methods;
    Scalar array[RIG_ELEMENTS] = {0};
    DeviceView views[3];
    for (int i = 0; i < 3; i++) {
        views[i] = (DeviceView){rig->buffers[i], 0, ARRAY_BYTES, i == 2};
    }
    Bytes contents = {(const uint8_t *)array, ARRAY_BYTES};
    CHECK(methods->write(rig->device, rig->buffers[2], contents, &error));
    for (int i = 0; i < op_info(rig->operation.op)->arity - rig->operation.has_constant; i++) {
        for (int k = 0; k < RIG_ELEMENTS; k++) {
            scalar_store(rig->operation.from, array, k, i == 0 ? a[k] : b[k]);
        }
        CHECK(methods->write(rig->device, rig->buffers[i], contents, &error));
    }
    DeviceDispatch dispatch = {rig->kernel, views, 3, .tiles = RIG_ELEMENTS / TILE_ELEMENTS};
    CHECK(methods->dispatch(rig->device, &dispatch, &error));
    CHECK(methods->read(rig->device, &views[2], array, &error));
    CHECK(methods->finish(rig->device, &error));
    for (int k = 0; k < RIG_ELEMENTS; k++) {
        results[k] = scalar_load(rig->operation.type, array, k);
    }
}

bool is_thorough(void) {
    return getenv("CROFT_THOROUGH") != NULL;
}
