#include "compiler/llvm/llvm.h"

#include <elf.h>
#include <llvm-c/Analysis.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <pthread.h>
#include <string.h>

#include "compiler/cpu/schedule/machine.h"
#include "compiler/llvm/emitter.h"

#define TRIPLE "x86_64-unknown-linux-gnu"

// Each level's processor, and how its tuning is changed. The schedules choose vector widths and
// gathers themselves, so LLVM is to emit them as they are.
static const struct {
    const char *processor;
    const char *tuning;
} LEVELS[] = {
    [2] = {"x86-64-v2", ""},
    [3] = {"x86-64-v3", "+fast-gather"},
    [4] = {"x86-64-v4", "-prefer-256-bit"},
};

typedef struct {
    LLVMContextRef context;
    LLVMModuleRef module;
    LLVMTargetMachineRef machine;
} Compilation;

static void Compilation_release(Compilation *compilation) {
    if (compilation->context) {
        LLVMContextDispose(compilation->context); // and the module with it
    }
}

static void initialize_llvm(void) {
    // The loop IR has left its loops already. LLVM would go on to lift an epilogue's constants over
    // the loop before it, where they push a register tile out to the stack. Its scheduler would do
    // the same by starting loads early.
    static const char *const OPTIONS[] = {"croft", "-disable-machine-licm",
                                          "-disable-postra-machine-licm", "-enable-misched=false"};
    LLVMParseCommandLineOptions(COUNT_OF(OPTIONS), OPTIONS, NULL);
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
}

static Status fail_with(char *message, const char *what, Error *error) {
    error_set(error, STATUS_FAILED, "LLVM %s: %s", what, message);
    LLVMDisposeMessage(message);
    return STATUS_FAILED;
}

static LLVMTargetMachineRef create_machine(LLVMTargetRef x86, const Target *target) {
    SCOPED(Arena) arena = {0};
    const char *features = LEVELS[target->level].tuning;
    // A target spells its features as LLVM does.
    TargetText name = target_text(target);
    for (const char *at = strchr(name.text, '+'); at; at = strchr(at + 1, '+')) {
        features = arena_format(&arena, "%s%s+%.*s", features, *features ? "," : "",
                                (int)strcspn(at + 1, "+"), at + 1);
    }
    return LLVMCreateTargetMachine(x86, TRIPLE, LEVELS[target->level].processor, features,
                                   LLVMCodeGenLevelLess, LLVMRelocPIC, LLVMCodeModelSmall);
}

// A machine takes as long to make as a small kernel, and serves one thread. Each level keeps its
// plain one, and its last with features.
static LLVMTargetMachineRef machine_for(LLVMTargetRef x86, const Target *target) {
    static _Thread_local struct {
        LLVMTargetMachineRef machine;
        uint64_t features;
    } kept[COUNT_OF(LEVELS)][2];
    __auto_type slot = &kept[target->level][target->features != 0];
    if (!slot->machine || slot->features != target->features) {
        if (slot->machine) {
            LLVMDisposeTargetMachine(slot->machine);
        }
        slot->machine = create_machine(x86, target);
        slot->features = target->features;
    }
    return slot->machine;
}

static Status start_compilation(const Target *target, Compilation *compilation, Error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize_llvm);
    LLVMTargetRef x86 = NULL;
    char *message = NULL;
    if (LLVMGetTargetFromTriple(TRIPLE, &x86, &message)) {
        return fail_with(message, "has no x86-64", error);
    }
    compilation->machine = machine_for(x86, target);
    compilation->context = LLVMContextCreate();
    compilation->module = LLVMModuleCreateWithNameInContext("", compilation->context);
    LLVMSetTarget(compilation->module, TRIPLE);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(compilation->machine);
    LLVMSetModuleDataLayout(compilation->module, layout);
    LLVMDisposeTargetData(layout);
    return STATUS_OK;
}

// Generating code changes the module.
static Status generate(const Compilation *compilation, LLVMModuleRef module,
                       LLVMCodeGenFileType type, Buffer *output, Error *error) {
    char *message = NULL;
    LLVMMemoryBufferRef result = NULL;
    bool failed =
        LLVMTargetMachineEmitToMemoryBuffer(compilation->machine, module, type, &message, &result);
    if (result) {
        buffer_append(output, LLVMGetBufferStart(result), LLVMGetBufferSize(result));
        LLVMDisposeMemoryBuffer(result);
    }
    return failed ? fail_with(message, "made no code", error) : buffer_status(output, error);
}

static Status tell_listener(const Compilation *compilation, const Listener *listener,
                            Error *error) {
    if (listener && listener->wants(listener->context, "llvm")) {
        char *text = LLVMPrintModuleToString(compilation->module);
        listener->receive(listener->context, "llvm", bytes_of_text(text));
        LLVMDisposeMessage(text);
    }
    if (listener && listener->wants(listener->context, "assembly")) {
        SCOPED(Buffer) text = {0};
        TRY(generate(compilation, LLVMCloneModule(compilation->module), LLVMAssemblyFile, &text,
                     error));
        listener->receive(listener->context, "assembly", buffer_bytes(&text));
    }
    return STATUS_OK;
}

// LLVM calls a library for what a processor lacks, and a device has no such library.
static Status check_self_contained(Bytes object, Error *error) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)object.data;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(object.data + header->e_shoff);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        if (table->sh_type != SHT_SYMTAB) {
            continue;
        }
        const Elf64_Sym *symbols = (const Elf64_Sym *)(object.data + table->sh_offset);
        const char *names = (const char *)object.data + sections[table->sh_link].sh_offset;
        for (size_t i = 1; i < table->sh_size / sizeof *symbols; i++) {
            if (symbols[i].st_shndx == SHN_UNDEF) {
                return FAIL(error, STATUS_FAILED,
                            "the generated code calls the library function %s",
                            names + symbols[i].st_name);
            }
        }
    }
    return STATUS_OK;
}

static Target x86_demands(const Kernel *kernel) {
    Target demands = {.family = TARGET_X86, .level = kernel->target.level};
    FOR_EACH (instruction, kernel->instructions) {
        if ((*instruction)->kind == LOOP_DOT && machine_multiplies_bytes(&kernel->target)) {
            target_add(&demands, machine_byte_feature(&demands));
        }
    }
    return demands;
}

Status llvm_emit(const Kernel *kernel, const Listener *listener, Buffer *code, Target *demands,
                 Error *error) {
    SCOPED(Compilation) compilation = {0};
    *demands = x86_demands(kernel);
    TRY(start_compilation(demands, &compilation, error));
    emit_kernel(kernel, compilation.module);
    char *message = NULL;
    if (LLVMVerifyModule(compilation.module, LLVMReturnStatusAction, &message)) {
        return fail_with(message, "refused a kernel", error);
    }
    LLVMDisposeMessage(message);
    TRY(tell_listener(&compilation, listener, error));
    SCOPED(Buffer) object = {0};
    TRY(generate(&compilation, compilation.module, LLVMObjectFile, &object, error));
    TRY(check_self_contained(buffer_bytes(&object), error));
    buffer_append(code, object.data, object.size);
    return buffer_status(code, error);
}
