#include "compiler/variant.h"

#include "compiler/backend.h"
#include "compiler/llvm/llvm.h"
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

Status compiler_emit(const Kernel *kernel, const Listener *listener, Buffer *code, Target *demands,
                     Error *error) {
    static __typeof__(compiler_emit) *const EMITTERS[] = {
        [EMITTER_LLVM] = llvm_emit,
        [EMITTER_SPIRV] = emit_spirv,
    };
    TRY(loop_verify(kernel, error));
    return EMITTERS[backend_of(&kernel->target)->emitter](kernel, listener, code, demands, error);
}

Status compiler_variant(Bytes executable, const Target *target, const Listener *listener,
                        Buffer *code, Target *demands, Error *error) {
    SCOPED(Arena) arena = {0};
    Executable parsed = {0};
    TRY(executable_parse(&arena, executable, &parsed, error));
    Schedule schedule;
    TRY(schedule_plan(&parsed, target, parsed.schedule, &schedule, error));
    const Kernel *kernel = schedule_emit(&parsed, target, &schedule);
    if (is_wanted(listener, "loop")) {
        SCOPED(Buffer) text = {0};
        loop_print(kernel, &text);
        listener->receive(listener->context, "loop", buffer_bytes(&text));
    }
    return compiler_emit(kernel, listener, code, demands, error);
}
