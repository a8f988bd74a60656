// Shared libraries that are loaded when one of their functions is first called. With the thirty
// libraries that they need, libcurl and libmicrohttpd take longer to load than a small model takes
// to run, and most processes use neither. cmake/Library.cmake lists each one's functions.
#pragma once

#include "base/error.h"

// Loads a library now. Without this, a call of a library that is missing aborts.
Status late_load(const char *library, Error *error);

// What a function's stub jumps through.
typedef struct {
    void *code; // at first, that which calls late_bind
    const char *library;
    const char *name;
} LateFunction;

// Finds the function, and returns its code. Any thread may call it.
void *late_bind(LateFunction *function);

// Defines the function. Each has sections of its own, so the linker drops those that go unused.
#define LATE_FUNCTION(library, name)                                                    \
    __asm__(".pushsection .text." name ", \"ax\"\n"                                     \
            ".globl " name "\n.hidden " name "\n.type " name ", @function\n" name ":\n" \
            "    lea 1f(%rip), %r11\n"                                                  \
            "    jmp *(%r11)\n"                                                         \
            ".section .data." name ", \"aw\"\n.balign 8\n"                              \
            "1:  .quad late_enter, 2f, 3f\n"                                            \
            "2:  .asciz \"" library "\"\n"                                              \
            "3:  .asciz \"" name "\"\n"                                                 \
            ".popsection")
