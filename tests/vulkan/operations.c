// The exact operations on a Vulkan device give what scalar.h gives, bit for bit, in every type.
#include <inttypes.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "compiler/loop/arithmetic.h"
#include "compiler/spirv/spirv.h"
#include "runner/device.h"

enum { SIDE = 128, POINTS = SIDE * SIDE, MOST_CASES = 40 };

typedef struct {
    Op op;
    ElementType result;
} Case;

// One kernel: every case on every pair of SIDE values. Results are widened to 64 bits.
typedef struct {
    ElementType type;
    Case cases[MOST_CASES];
    int count;
} Trial;

static const ElementType INTEGERS[] = {ELEMENT_I8, ELEMENT_I16, ELEMENT_I32, ELEMENT_I64,
                                       ELEMENT_U8, ELEMENT_U16, ELEMENT_U32, ELEMENT_U64};

#define MUST(call)                         \
    do {                                   \
        if ((call) != STATUS_OK) {         \
            fail_msg("%s", error.message); \
        }                                  \
    } while (0)

// Numbers of every length, next to powers of two and far from them.
static Scalar sample(ElementType type, int number) {
    static const double specials[] = {0.0, -0.0, INFINITY, -INFINITY, NAN, 0.5, -1.5, 2.5, 0x1p63};
    int bits = element_is_float(type) ? 64 : element_info(type)->bits;
    uint64_t noise = (uint64_t)(number + 1) * 0x9E3779B97F4A7C15U;
    uint64_t power = UINT64_C(1) << ((bits - 1) - (number / 4 * (bits - 1) / (SIDE / 4 - 1)));
    uint64_t choices[] = {power, power - 1, noise % power, 0 - (noise % power) - 1};
    uint64_t integer = choices[number % 4];
    if (!element_is_float(type)) {
        return scalar_wrap(type, integer);
    }
    size_t special = (size_t)number / 8;
    bool is_special = number % 8 == 1 && special < COUNT_OF(specials);
    return element_from_double(type, is_special ? specials[special] : (double)(int64_t)integer);
}

static Value widen(Kernel *kernel, ElementType type, Value value) {
    if (element_is_float(type)) {
        value = loop_bitcast(kernel, type == ELEMENT_F32 ? ELEMENT_U32 : ELEMENT_U64, value);
    }
    return loop_convert(kernel, ELEMENT_U64, value);
}

static Kernel *build_kernel(Arena *arena, const Target *target, const Trial *trial) {
    Kernel *kernel = loop_kernel(arena, target);
    kernel->invocations = SIDE;
    const Memory *inputs = loop_memory(kernel, MEMORY_BINDING, trial->type);
    Memory *outputs = loop_memory(kernel, MEMORY_BINDING, ELEMENT_U64);
    outputs->written = true;
    Value row = loop_builtin(kernel, BUILTIN_TILE);
    Value column = loop_builtin(kernel, BUILTIN_INVOCATION);
    Value operands[2] = {loop_load(kernel, inputs, row, NULL, 1)};
    operands[1] = loop_load(kernel, inputs, column, NULL, 1);
    Value start = loop_binary(kernel, OP_MULTIPLY, row, loop_index(kernel, SIDE));
    Value point = loop_binary(kernel, OP_ADD, start, column);
    for (int i = 0; i < trial->count; i++) {
        Case each = trial->cases[i];
        Value result = loop_compute(kernel, each.op, each.result, trial->type, operands);
        Value address = loop_binary(kernel, OP_ADD, point, loop_index(kernel, (int64_t)i * POINTS));
        loop_store(kernel, outputs, address, NULL, widen(kernel, each.result, result));
    }
    loop_finish(kernel);
    return kernel;
}

static void run_kernel(Device *device, const Kernel *kernel, Bytes inputs, uint64_t *outputs,
                       int64_t output_bytes) {
    const DeviceMethods *methods = device->methods;
    Error error;
    SCOPED(Buffer) code = {0};
    Target demands;
    MUST(spirv_emit(kernel, &code, &demands, &error));
    assert_false(target_has(&demands, FEATURE_INT64));
    DeviceView views[] = {{.length = (int64_t)inputs.size}, {NULL, 0, output_bytes, true}};
    DeviceDispatch dispatch = {.views = views, .view_count = 2, .tiles = SIDE};
    MUST(methods->load(device, buffer_bytes(&code), &dispatch.kernel, &error));
    MUST(methods->import(device, inputs, &views[0].buffer, &error));
    MUST(methods->allocate(device, output_bytes, &views[1].buffer, &error));
    MUST(methods->dispatch(device, &dispatch, &error));
    MUST(methods->read(device, &views[1], outputs, &error));
    MUST(methods->finish(device, &error));
    methods->release(device, views[0].buffer);
    methods->release(device, views[1].buffer);
    methods->unload(device, dispatch.kernel);
}

static bool is_nan(ElementType type, Scalar bits) {
    return element_is_float(type) && isnan(element_to_double(type, bits));
}

static void check_trial(Device *device, const Trial *trial) {
    SCOPED(Arena) arena = {0};
    uint64_t inputs[SIDE] = {0};
    for (int i = 0; i < SIDE; i++) {
        scalar_store(trial->type, inputs, i, sample(trial->type, i));
    }
    int count = trial->count * POINTS;
    uint64_t *outputs = NEW_ARRAY(&arena, uint64_t, count);
    run_kernel(device, build_kernel(&arena, &device->target, trial),
               (Bytes){(const uint8_t *)inputs, sizeof inputs}, outputs, (int64_t)count * 8);
    for (int i = 0; i < count; i++) {
        Case each = trial->cases[i / POINTS];
        Scalar operands[] = {sample(trial->type, i / SIDE % SIDE), sample(trial->type, i % SIDE)};
        Scalar expected = scalar_apply(each.op, each.result, trial->type, operands);
        if (outputs[i] != expected &&
            !(is_nan(each.result, expected) && is_nan(each.result, outputs[i]))) {
            fail_msg("%s of %s %#" PRIx64 ", %#" PRIx64 " gave %s %#" PRIx64 ", not %#" PRIx64,
                     op_info(each.op)->name, element_info(trial->type)->name, operands[0],
                     operands[1], element_info(each.result)->name, outputs[i], expected);
        }
    }
}

static void add_cases(Trial *trial, Op first, Op last) {
    for (Op op = first; op <= last; op++) {
        trial->cases[trial->count++] = (Case){op, op_is_comparison(op) ? ELEMENT_I1 : trial->type};
    }
}

static void add_conversions(Trial *trial) {
    for (size_t i = 0; i < COUNT_OF(INTEGERS); i++) {
        trial->cases[trial->count++] = (Case){OP_CONVERT, INTEGERS[i]};
    }
    trial->cases[trial->count++] = (Case){OP_CONVERT, ELEMENT_I1};
    trial->cases[trial->count++] = (Case){OP_CONVERT, ELEMENT_F32};
    trial->cases[trial->count++] = (Case){OP_CONVERT, ELEMENT_F64};
}

static void integers_of_every_width_are_exact(void **state) {
    for (size_t i = 0; i < COUNT_OF(INTEGERS); i++) {
        Trial trial = {INTEGERS[i]};
        add_cases(&trial, OP_ADD, OP_LESS_EQUAL);
        add_cases(&trial, OP_AND, OP_LEADING_ZEROS);
        add_conversions(&trial);
        check_trial(*state, &trial);
    }
}

static void floats_keep_nan_infinities_and_the_sign_of_zero(void **state) {
    for (ElementType type = ELEMENT_F32; type <= ELEMENT_F64; type++) {
        Trial trial = {type};
        add_cases(&trial, OP_ADD, OP_MULTIPLY);
        add_cases(&trial, OP_MAXIMUM, OP_LESS_EQUAL);
        add_cases(&trial, OP_FLOOR, OP_ROUND_EVEN);
        add_conversions(&trial);
        check_trial(*state, &trial);
    }
}

static int open_device(void **state) {
    Error error;
    MUST(device_open("vulkan", &(DeviceOptions){0}, (Device **)state, &error));
    return 0;
}

static int close_device(void **state) {
    OpenDevice_release((Device **)state);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_of_every_width_are_exact),
        cmocka_unit_test(floats_keep_nan_infinities_and_the_sign_of_zero),
    };
    return cmocka_run_group_tests(tests, open_device, close_device);
}
