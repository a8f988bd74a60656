#include "compiler/llvm/llvm.h"

#include <elf.h>
#include <llvm-c/Analysis.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <pthread.h>
#include <string.h>

#include "compiler/llvm/architecture.h"

static const Architecture *const ARCHITECTURES[] = {
    [TARGET_X86] = &ARCHITECTURE_X86,
    [TARGET_AARCH64] = &ARCHITECTURE_AARCH64,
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
                                          "-disable-postra-machine-licm", "-enable-misched=false",
                                          "-x86-machine-combiner=false"};
    LLVMParseCommandLineOptions(COUNT_OF(OPTIONS), OPTIONS, NULL);
    for (size_t i = 0; i < COUNT_OF(ARCHITECTURES); i++) {
        if (ARCHITECTURES[i]) {
            ARCHITECTURES[i]->initialize();
        }
    }
}

static Status fail_with(char *message, const char *what, Error *error) {
    error_set(error, STATUS_FAILED, "LLVM %s: %s", what, message);
    LLVMDisposeMessage(message);
    return STATUS_FAILED;
}

static LLVMTargetMachineRef create_machine(LLVMTargetRef llvm, const Target *target) {
    SCOPED(Arena) arena = {0};
    const Architecture *architecture = ARCHITECTURES[target->family];
    const char *features = architecture->levels[target->level].tuning;
    TargetText name = target_text(target);
    for (const char *at = strchr(name.text, '+'); at; at = strchr(at + 1, '+')) {
        const char *feature = arena_copy(&arena, at + 1, strcspn(at + 1, "+"));
        if (architecture->renamed.ours && strcmp(feature, architecture->renamed.ours) == 0) {
            feature = architecture->renamed.llvms;
        }
        features = arena_format(&arena, "%s%s+%s", features, *features ? "," : "", feature);
    }
    return LLVMCreateTargetMachine(llvm, architecture->triple,
                                   architecture->levels[target->level].name, features,
                                   LLVMCodeGenLevelLess, LLVMRelocPIC, LLVMCodeModelSmall);
}

// A machine takes as long to make as a small kernel, and serves one thread. Each level keeps its
// plain one, and its last with features.
static LLVMTargetMachineRef machine_for(LLVMTargetRef llvm, const Target *target) {
    static _Thread_local struct {
        LLVMTargetMachineRef machine;
        uint64_t features;
    } kept[COUNT_OF(ARCHITECTURES)][TARGET_LEVELS][2];
    __auto_type slot = &kept[target->family][target->level][target->features != 0];
    if (!slot->machine || slot->features != target->features) {
        if (slot->machine) {
            LLVMDisposeTargetMachine(slot->machine);
        }
        slot->machine = create_machine(llvm, target);
        slot->features = target->features;
    }
    return slot->machine;
}

static Status start_compilation(const Target *target, Compilation *compilation, Error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize_llvm);
    const char *triple = ARCHITECTURES[target->family]->triple;
    LLVMTargetRef llvm = NULL;
    char *message = NULL;
    if (LLVMGetTargetFromTriple(triple, &llvm, &message)) {
        return fail_with(message, "lacks the architecture", error);
    }
    compilation->machine = machine_for(llvm, target);
    compilation->context = LLVMContextCreate();
    compilation->module = LLVMModuleCreateWithNameInContext("", compilation->context);
    LLVMSetTarget(compilation->module, triple);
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
    if (listener_wants(listener, "llvm")) {
        char *text = LLVMPrintModuleToString(compilation->module);
        listener->receive(listener->context, "llvm", bytes_of_text(text));
        LLVMDisposeMessage(text);
    }
    if (listener_wants(listener, "assembly")) {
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

Target llvm_demands(const Kernel *kernel) {
    Target demands = {.family = kernel->target.family, .level = kernel->target.level};
    FOR_EACH (instruction, kernel->instructions) {
        if ((*instruction)->kind == LOOP_DOT) {
            demands.features |= (*instruction)->instruction->features;
        }
        if ((*instruction)->kind == LOOP_APPLY && (*instruction)->type == ELEMENT_F16 &&
            (*instruction)->op != OP_CONVERT && (*instruction)->op != OP_BITCAST) {
            target_add(&demands, FEATURE_FP16);
        }
    }
    return demands;
}

Status llvm_emit(const Kernel *kernel, const Listener *listener, Buffer *code, Target *demands,
                 Error *error) {
    SCOPED(Compilation) compilation = {0};
    *demands = llvm_demands(kernel);
    TRY(start_compilation(demands, &compilation, error));
    emit_kernel(kernel, ARCHITECTURES[demands->family], compilation.module);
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
