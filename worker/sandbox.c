#include "worker/sandbox.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "artifacts/chunk.h"
#include "base/arena.h"
#include "base/stopwatch.h"
#include "worker/confined.h"

enum { READ_BYTES = 1 << 16 };

// The rest may hold secrets: the worker's token, a cloud's keys, or all that a CI job has.
static char **loader_variables(Arena *arena) {
    LIST(char *) kept = {0};
    for (char **variable = environ; *variable; variable++) {
        if (fnmatch("LD_*", *variable, 0) == 0 ||
            fnmatch("@(A|L|UB)SAN_OPTIONS=*", *variable, FNM_EXTMATCH) == 0) {
            PUSH(arena, &kept, *variable);
        }
    }
    PUSH(arena, &kept, NULL);
    return kept.items;
}

// The program starts anew, so that the child has none of this one's locks, and not its token.
static Status start_child(Sandbox *sandbox, Error *error) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        return error_from_errno(error, "cannot start the compiler");
    }
    char flag[48];
    snprintf(flag, sizeof flag, "--confined=%" PRId64, sandbox->memory_bytes);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], CONFINED_SOCKET);
    posix_spawn_file_actions_addclosefrom_np(&actions, CONFINED_SOCKET + 1);
    posix_spawn_file_actions_addclose(&actions, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    SCOPED(Arena) arena = {0};
    pid_t child = 0;
    int code = posix_spawn(&child, "/proc/self/exe", &actions, NULL,
                           (char *[]){"croft-job", flag, NULL}, loader_variables(&arena));
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (code != 0) {
        close(ends[0]);
        errno = code;
        return error_from_errno(error, "cannot start the compiler");
    }
    sandbox->child = child;
    sandbox->socket = ends[0];
    return STATUS_OK;
}

Status sandbox_prepare(Sandbox *sandbox, Error *error) {
    pthread_mutex_lock(sandbox->lock);
    Status status = sandbox->child ? STATUS_OK : start_child(sandbox, error);
    pthread_mutex_unlock(sandbox->lock);
    return status;
}

Status sandbox_begin(Sandbox *sandbox, Bytes job, Error *error) {
    buffer_clear(&sandbox->job);
    buffer_clear(&sandbox->result);
    sandbox->sent_bytes = 0;
    buffer_extend(&sandbox->job, sizeof(FrameLength));
    buffer_append(&sandbox->job, job.data, job.size);
    confined_frame(&sandbox->job);
    TRY(buffer_status(&sandbox->job, error));
    return sandbox_prepare(sandbox, error);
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
        FrameLength length = 0;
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
