#include "base/no_memory.h"

#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <unwind.h>

typedef struct Catch Catch;
struct Catch {
    struct _Unwind_Exception exception;
    jmp_buf landing;
    uintptr_t frame;
    Catch *outer;
};

// In any other model, a library that dlopen has loaded allocates a thread's copy at its first use.
static _Thread_local Catch *innermost __attribute__((tls_model("initial-exec")));

__attribute__((noinline)) Status no_memory_catch(Status (*work)(void *, Error *), void *context,
                                                 Error *error) {
    Catch here = {.frame = (uintptr_t)__builtin_frame_address(0), .outer = innermost};
    innermost = &here;
    if (setjmp(here.landing)) {
        innermost = here.outer;
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    Status status = work(context, error);
    innermost = here.outer;
    return status;
}

// The unwinder asks this before it runs the releases of each frame. The stack grows down.
static _Unwind_Reason_Code land_if_there(int version, _Unwind_Action actions,
                                         _Unwind_Exception_Class class,
                                         struct _Unwind_Exception *exception,
                                         struct _Unwind_Context *frame, void *target) {
    (void)version;
    (void)class;
    (void)exception;
    Catch *wanted = target;
    if ((actions & _UA_END_OF_STACK) || _Unwind_GetCFA(frame) > wanted->frame) {
        longjmp(wanted->landing, 1);
    }
    return _URC_NO_REASON;
}

void no_memory_raise(void) {
    if (innermost) {
        _Unwind_ForcedUnwind(&innermost->exception, land_if_there, innermost);
    }
    abort();
}
