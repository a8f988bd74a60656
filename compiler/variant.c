#include "compiler/variant.h"

#include <string.h>

#include "compiler/backend.h"
#include "compiler/llvm/llvm.h"
#include "compiler/spirv/spirv.h"

static Status emit_spirv(const Kernel *kernel, const Listener *listener, Buffer *code,
                         Target *demands, Error *error) {
    size_t start = code->size;
    TRY(spirv_emit(kernel, code, demands, error));
    if (listener_wants(listener, "spirv")) {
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

static Status lower(Arena *arena, Bytes executable, const Target *target, const Kernel **kernel,
                    Error *error) {
    Executable parsed = {0};
    TRY(executable_parse(arena, executable, &parsed, error));
    Schedule schedule;
    TRY(schedule_plan(&parsed, target, parsed.schedule, &schedule, error));
    *kernel = schedule_emit(&parsed, target, &schedule);
    return STATUS_OK;
}

Status compiler_variant(Bytes executable, const Target *target, const Listener *listener,
                        Buffer *code, Target *demands, Error *error) {
    SCOPED(Arena) arena = {0};
    const Kernel *kernel = NULL;
    TRY(lower(&arena, executable, target, &kernel, error));
    if (listener_wants(listener, "loop")) {
        SCOPED(Buffer) text = {0};
        loop_print(kernel, &text);
        listener->receive(listener->context, "loop", buffer_bytes(&text));
    }
    return compiler_emit(kernel, listener, code, demands, error);
}

// Features give matrix instructions, which only a tile with a depth uses, and arithmetic in f16.
static bool may_use_features(Arena *arena, Bytes executable, const Target *target) {
    Executable parsed;
    if (target_has(target, FEATURE_FP16) ||
        executable_parse(arena, executable, &parsed, &(Error){0}) != STATUS_OK) {
        return true;
    }
    FOR_EACH (stage, parsed.graph->body.nodes) {
        if ((*stage)->tile.depth) {
            return true;
        }
    }
    return false;
}

static bool are_alike(const Kernel *a, const Kernel *b) {
    SCOPED(Buffer) first = {0};
    SCOPED(Buffer) second = {0};
    loop_print(a, &first);
    loop_print(b, &second);
    return !first.failed && !second.failed &&
           llvm_demands(a).features == llvm_demands(b).features &&
           strcmp(buffer_text(&first), buffer_text(&second)) == 0;
}

Target compiler_least_target(Bytes executable, const Target *target) {
    SCOPED(Arena) arena = {0};
    if (!target->features || backend_of(target)->emitter != EMITTER_LLVM) {
        return *target;
    }
    Target least = {target->family, target->level};
    if (!may_use_features(&arena, executable, target)) {
        return least;
    }
    const Kernel *kernels[2] = {0};
    if (lower(&arena, executable, target, &kernels[0], &(Error){0}) != STATUS_OK) {
        return *target;
    }
    least = llvm_demands(kernels[0]);
    bool serves = least.features != target->features &&
                  lower(&arena, executable, &least, &kernels[1], &(Error){0}) == STATUS_OK &&
                  are_alike(kernels[0], kernels[1]);
    return serves ? least : *target;
}
