#include "worker/confined.h"

#include <errno.h>
#include <grp.h>
#include <pthread.h>
#include <seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/file.h"
#include "worker/job.h"

enum { NOBODY = 65534, COMPILER_STACK_BYTES = 256 << 20 };

static const int ALLOWED_CALLS[] = {
    SCMP_SYS(read),         SCMP_SYS(write),          SCMP_SYS(writev),
    SCMP_SYS(brk),          SCMP_SYS(mmap),           SCMP_SYS(munmap),
    SCMP_SYS(mremap),       SCMP_SYS(mprotect),       SCMP_SYS(madvise),
    SCMP_SYS(futex),        SCMP_SYS(sched_yield),    SCMP_SYS(clock_gettime),
    SCMP_SYS(getrandom),    SCMP_SYS(getpid),         SCMP_SYS(gettid),
    SCMP_SYS(rt_sigaction), SCMP_SYS(rt_sigprocmask), SCMP_SYS(rt_sigreturn),
    SCMP_SYS(sigaltstack),  SCMP_SYS(exit_group),     SCMP_SYS(restart_syscall),
};

static Status forbid_system_calls(Error *error) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    int code = filter ? 0 : -ENOMEM;
    for (size_t i = 0; code == 0 && i < COUNT_OF(ALLOWED_CALLS); i++) {
        code = seccomp_rule_add(filter, SCMP_ACT_ALLOW, ALLOWED_CALLS[i], 0);
    }
    // For abort, which signals its own process.
    code = code ? code
                : seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(tgkill), 1,
                                   SCMP_A0(SCMP_CMP_EQ, (scmp_datum_t)getpid()));
    // Some kernels otherwise turn off speculative store bypass, which slows the compiler.
    if (code == 0) {
        seccomp_attr_set(filter, SCMP_FLTATR_CTL_SSB, 1);
        code = seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
        code = code ? code : seccomp_load(filter);
    }
    seccomp_release(filter);
    errno = -code;
    return code == 0 ? STATUS_OK
                     : error_from_errno(error, "cannot sandbox the compiler with seccomp");
}

// The limit is on top of what the process has already, which is mostly code and unused stack.
static Status limit_memory(int64_t bytes, Error *error) {
    SCOPED(Buffer) usage = {0};
    TRY(file_read("/proc/self/statm", &usage, error));
    rlim_t inherited = strtoull(buffer_text(&usage), NULL, 10) * (rlim_t)sysconf(_SC_PAGESIZE);
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &limit);
    rlim_t wanted = inherited + (rlim_t)bytes;
    limit.rlim_max = limit.rlim_cur = wanted < limit.rlim_cur ? wanted : limit.rlim_cur;
    return setrlimit(RLIMIT_AS, &limit) == 0 && setrlimit(RLIMIT_CORE, &(struct rlimit){0}) == 0
               ? STATUS_OK
               : error_from_errno(error, "cannot limit the compiler's memory");
}

static Status confine(int64_t memory_bytes, Error *error) {
    TRY(limit_memory(memory_bytes, error));
    // A container may have no other user to become. The filter leaves root nothing to do anyway.
    bool may_change =
        geteuid() == 0 && setgroups(0, NULL) == 0 && setresgid(NOBODY, NOBODY, NOBODY) == 0;
    if (may_change && setresuid(NOBODY, NOBODY, NOBODY) != 0 && errno != EINVAL && errno != EPERM) {
        return error_from_errno(error, "cannot give up root");
    }
    // After the change of user, which clears it.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return forbid_system_calls(error);
}

static bool read_exactly(void *to, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t got = read(CONFINED_SOCKET, (uint8_t *)to + done, size - done);
        if (got <= 0) {
            return false;
        }
        done += (size_t)got;
    }
    return true;
}

void confined_frame(Buffer *wire) {
    if (!wire->failed) {
        memcpy(wire->data, &(FrameLength){(FrameLength)(wire->size - sizeof(FrameLength))},
               sizeof(FrameLength));
    }
}

// Returns whether to go on.
static bool serve_one(const Error *unconfined) {
    FrameLength length = 0;
    SCOPED(Buffer) wire = {0};
    if (!read_exactly(&length, sizeof length) || !buffer_extend(&wire, length) ||
        !read_exactly(wire.data, length)) {
        return false;
    }
    SCOPED(Message) result = {0};
    if (unconfined) {
        job_fail(unconfined, &result);
    } else {
        job_run(buffer_bytes(&wire), &result);
    }
    wire.size = 0;
    buffer_extend(&wire, sizeof(FrameLength));
    Error error;
    if (message_encode(&result, &wire, &error) != STATUS_OK) {
        abort();
    }
    confined_frame(&wire);
    return write(CONFINED_SOCKET, wire.data, wire.size) == (ssize_t)wire.size;
}

static void *serve(void *memory_bytes) {
    Error error;
    bool confined = confine(*(const int64_t *)memory_bytes, &error) == STATUS_OK;
    while (serve_one(confined ? NULL : &error)) {
    }
    _exit(0);
}

// On a thread, since only that gives a deep stack whatever the limit on the first one is.
Status confined_serve(int64_t memory_bytes, Error *error) {
    prctl(PR_SET_NAME, "croft-job");
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, COMPILER_STACK_BYTES);
    pthread_t thread;
    int code = pthread_create(&thread, &attributes, serve, &memory_bytes);
    code = code ? code : pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    return FAIL(error, STATUS_EXHAUSTED, "cannot start a thread: %s", strerror(code));
}
