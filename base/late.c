#include "base/late.h"

#include <dlfcn.h>
#include <stdlib.h>

// A library is never closed, so its functions stay bound.
Status late_load(const char *library, Error *error) {
    return dlopen(library, RTLD_LAZY) ? STATUS_OK
                                      : FAIL(error, STATUS_FAILED, "cannot load %s", dlerror());
}

__attribute__((used)) void *late_bind(LateFunction *function) {
    void *library = dlopen(function->library, RTLD_LAZY);
    void *code = library ? dlsym(library, function->name) : NULL;
    if (!code) {
        abort();
    }
    __atomic_store_n(&function->code, code, __ATOMIC_RELEASE);
    return code;
}

// A stub comes here with its LateFunction in r11. It keeps each register that can hold an argument,
// and rax, in which a variadic call counts its floats. Seven pushes leave the stack aligned.
__asm__(".pushsection .text.late_enter, \"ax\"\n"
        ".globl late_enter\n.hidden late_enter\n"
        "late_enter:\n"
        "    .cfi_startproc\n"
        "    .irp name, rax, rdi, rsi, rdx, rcx, r8, r9\n"
        "    push %\\name\n"
        "    .cfi_adjust_cfa_offset 8\n"
        "    .endr\n"
        "    sub $128, %rsp\n"
        "    .cfi_adjust_cfa_offset 128\n"
        "    .irp number, 0, 1, 2, 3, 4, 5, 6, 7\n"
        "    movaps %xmm\\number, 16 * \\number(%rsp)\n"
        "    .endr\n"
        "    mov %r11, %rdi\n"
        "    call late_bind@PLT\n"
        "    mov %rax, %r11\n"
        "    .irp number, 0, 1, 2, 3, 4, 5, 6, 7\n"
        "    movaps 16 * \\number(%rsp), %xmm\\number\n"
        "    .endr\n"
        "    add $128, %rsp\n"
        "    .cfi_adjust_cfa_offset -128\n"
        "    .irp name, r9, r8, rcx, rdx, rsi, rdi, rax\n"
        "    pop %\\name\n"
        "    .cfi_adjust_cfa_offset -8\n"
        "    .endr\n"
        "    jmp *%r11\n"
        "    .cfi_endproc\n"
        ".popsection");
