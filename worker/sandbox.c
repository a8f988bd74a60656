#include "worker/sandbox.h"

#include <errno.h>
#include <grp.h>
#include <math.h>
#include <poll.h>
#include <seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "artifacts/chunk.h"
#include "base/file.h"
#include "base/stopwatch.h"
#include "worker/job.h"

// Each way, a message follows its length.
typedef uint32_t Length;

enum { CHILD_SOCKET = 3, NOBODY = 65534, READ_BYTES = 1 << 16 };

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
        code = seccomp_load(filter);
    }
    seccomp_release(filter);
    errno = -code;
    return code == 0 ? STATUS_OK : error_from_errno(error, "cannot confine the compiler");
}

// The limit is on top of what the child has from its parent, which is mostly unused stacks.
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
        ssize_t got = read(CHILD_SOCKET, (uint8_t *)to + done, size - done);
        if (got <= 0) {
            return false;
        }
        done += (size_t)got;
    }
    return true;
}

static void frame(Buffer *wire) {
    if (!wire->failed) {
        memcpy(wire->data, &(Length){(Length)(wire->size - sizeof(Length))}, sizeof(Length));
    }
}

// Returns whether to go on.
static bool serve_one(const Error *unconfined) {
    Length length = 0;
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
    buffer_extend(&wire, sizeof(Length));
    Error error;
    if (message_encode(&result, &wire, &error) != STATUS_OK) {
        abort();
    }
    frame(&wire);
    return write(CHILD_SOCKET, wire.data, wire.size) == (ssize_t)wire.size;
}

__attribute__((noreturn)) static void be_child(int socket, int64_t memory_bytes) {
    dup2(socket, CHILD_SOCKET);
    closefrom(CHILD_SOCKET + 1);
    close(STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    prctl(PR_SET_NAME, "croft-job");
    Error error;
    bool confined = confine(memory_bytes, &error) == STATUS_OK;
    while (serve_one(confined ? NULL : &error)) {
    }
    _exit(0);
}

static Status start_child(Sandbox *sandbox, Error *error) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        return error_from_errno(error, "cannot start the compiler");
    }
    pid_t child = fork();
    if (child == 0) {
        be_child(ends[1], sandbox->memory_bytes);
    }
    Status status = child > 0 ? STATUS_OK : error_from_errno(error, "cannot start the compiler");
    close(ends[1]);
    if (child < 0) {
        close(ends[0]);
        return status;
    }
    sandbox->child = child;
    sandbox->socket = ends[0];
    return STATUS_OK;
}

Status sandbox_begin(Sandbox *sandbox, Bytes job, Error *error) {
    buffer_clear(&sandbox->job);
    buffer_clear(&sandbox->result);
    sandbox->sent_bytes = 0;
    buffer_extend(&sandbox->job, sizeof(Length));
    buffer_append(&sandbox->job, job.data, job.size);
    frame(&sandbox->job);
    TRY(buffer_status(&sandbox->job, error));
    pthread_mutex_lock(sandbox->lock);
    Status status = sandbox->child ? STATUS_OK : start_child(sandbox, error);
    pthread_mutex_unlock(sandbox->lock);
    return status;
}

// Returns how it ended, as waitpid says.
static int end_child(Sandbox *sandbox) {
    int ending = 0;
    pthread_mutex_lock(sandbox->lock);
    if (sandbox->child) {
        kill(sandbox->child, SIGKILL);
        waitpid(sandbox->child, &ending, 0);
        close(sandbox->socket);
    }
    sandbox->child = 0;
    pthread_mutex_unlock(sandbox->lock);
    return ending;
}

static SandboxState explain_crash(Sandbox *sandbox, Error *error) {
    int ending = end_child(sandbox);
    if (WIFSIGNALED(ending)) {
        error_set(error, STATUS_FAILED, "the compiler crashed or ran out of memory (%s)",
                  sigdescr_np(WTERMSIG(ending)));
    } else {
        error_set(error, STATUS_FAILED, "the compiler ended with status %d", WEXITSTATUS(ending));
    }
    return SANDBOX_CRASHED;
}

// Moves what the socket will take or give now. False if the child has gone.
static bool pump(Sandbox *sandbox) {
    if (sandbox->sent_bytes < sandbox->job.size) {
        ssize_t sent = send(sandbox->socket, sandbox->job.data + sandbox->sent_bytes,
                            sandbox->job.size - sandbox->sent_bytes, MSG_DONTWAIT | MSG_NOSIGNAL);
        sandbox->sent_bytes += sent > 0 ? (size_t)sent : 0;
        return sent >= 0 || errno == EAGAIN;
    }
    uint8_t block[READ_BYTES];
    ssize_t got = recv(sandbox->socket, block, sizeof block, MSG_DONTWAIT);
    buffer_append(&sandbox->result, block, got > 0 ? (size_t)got : 0);
    return (got > 0 || (got < 0 && errno == EAGAIN)) && !sandbox->result.failed &&
           sandbox->result.size <= BLOB_LIMIT_BYTES;
}

SandboxState sandbox_wait(Sandbox *sandbox, double deadline, Bytes *result, Error *error) {
    for (;;) {
        if (!pump(sandbox)) {
            return explain_crash(sandbox, error);
        }
        Length length = 0;
        if (sandbox->result.size >= sizeof length) {
            memcpy(&length, sandbox->result.data, sizeof length);
            *result = (Bytes){sandbox->result.data + sizeof length, length};
        }
        if (sandbox->result.size >= sizeof length + length) {
            return SANDBOX_DONE;
        }
        double left = deadline - stopwatch_seconds();
        if (left <= 0) {
            return SANDBOX_WORKING;
        }
        short event = sandbox->sent_bytes < sandbox->job.size ? POLLOUT : POLLIN;
        poll(&(struct pollfd){sandbox->socket, event}, 1, (int)ceil(1000 * fmin(left, 60)));
    }
}

void Sandbox_release(Sandbox *sandbox) {
    end_child(sandbox);
    Buffer_release(&sandbox->job);
    Buffer_release(&sandbox->result);
}
