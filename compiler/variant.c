#include "compiler/variant.h"

#include "compiler/llvm/x86.h"
#include "compiler/schedule/schedule.h"
#include "compiler/spirv/spirv.h"

static bool is_wanted(const Listener *listener, const char *name) {
    return listener && listener->wants(listener->context, name);
}

static Status emit_spirv(const Kernel *kernel, const Listener *listener, Buffer *code,
                         Target *demands, Error *error) {
    size_t start = code->size;
    TRY(spirv_emit(kernel, code, demands, error));
    if (is_wanted(listener, "spirv")) {
        SCOPED(Buffer) text = {0};
        spirv_print((Bytes){code->data + start, code->size - start}, &text);
        listener->receive(listener->context, "spirv", buffer_bytes(&text));
    }
    return STATUS_OK;
}

Status compiler_variant(Bytes executable, const Target *target, const Listener *listener,
                        Buffer *code, Target *demands, Error *error) {
    SCOPED(Arena) arena = {0};
    Executable parsed = {0};
    TRY(executable_parse(&arena, executable, &parsed, error));
    bool on_gpu = target->family == TARGET_VULKAN;
    const Kernel *kernel = on_gpu ? gpu_schedule(&parsed, target) : cpu_schedule(&parsed, target);
    if (is_wanted(listener, "loop")) {
        SCOPED(Buffer) text = {0};
        loop_print(kernel, &text);
        listener->receive(listener->context, "loop", buffer_bytes(&text));
    }
    TRY(loop_verify(kernel, error));
    if (on_gpu) {
        return emit_spirv(kernel, listener, code, demands, error);
    }
    *demands = x86_demands(kernel);
    return x86_emit(kernel, listener, code, error);
}
