#include "tester/child.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/stopwatch.h"

#define ERROR_START "croft: error: "

enum { CANNOT_START = 127 };

// It runs between fork and exec, so it makes only system calls.
static void become(const char *const *words, pid_t parent, int output, const char *messages_path) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    int messages = open(messages_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent && messages >= 0 &&
        dup2(output, STDOUT_FILENO) >= 0 && dup2(messages, STDERR_FILENO) >= 0) {
        execv("/proc/self/exe", (char *const *)words);
    }
    _exit(CANNOT_START);
}

Status child_start(Child *child, const TextList *words, const char *messages_path, Error *error) {
    SCOPED(Arena) arena = {0};
    TextList all = {0};
    PUSH(&arena, &all, "croft");
    FOR_EACH (word, *words) {
        PUSH(&arena, &all, *word);
    }
    PUSH(&arena, &all, NULL);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return error_from_errno(error, "cannot start a process");
    }
    // posix_spawn cannot tie a child to its parent's life.
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        become(all.items, parent, ends[1], messages_path);
    }
    Status status = pid < 0 ? error_from_errno(error, "cannot start a process") : STATUS_OK;
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
    } else {
        *child = (Child){pid, ends[0], messages_path};
    }
    return status;
}

static void reap(Child *child) {
    close(child->output_pipe);
    waitpid(child->pid, &child->ending, 0);
    child->pid = 0;
}

bool child_wait(Child *child, double seconds) {
    double deadline = stopwatch_seconds() + seconds;
    while (child->pid && stopwatch_seconds() < deadline) {
        int milliseconds = 1 + (int)(1e3 * (deadline - stopwatch_seconds()));
        struct pollfd watched = {child->output_pipe, POLLIN};
        if (poll(&watched, 1, milliseconds > 0 ? milliseconds : 0) > 0) {
            char part[4096];
            ssize_t size = read(child->output_pipe, part, sizeof part);
            if (size > 0) {
                buffer_append(&child->output, part, (size_t)size);
            } else {
                reap(child);
            }
        }
    }
    return !child->pid;
}

Status child_outcome(const Child *child, Error *error) {
    if (child->ending == 0) {
        return buffer_status(&child->output, error);
    }
    if (WIFSIGNALED(child->ending)) {
        const char *cause = sigdescr_np(WTERMSIG(child->ending));
        return FAIL(error, STATUS_FAILED, "it crashed: %s", cause ? cause : "a signal");
    }
    SCOPED(Buffer) messages = {0};
    TRY(file_read(child->messages_path, &messages, error));
    const char *start = strstr(buffer_text(&messages), ERROR_START);
    if (!start) {
        return FAIL(error, STATUS_FAILED, "it exited with status %d: %s",
                    WEXITSTATUS(child->ending), buffer_text(&messages));
    }
    start += strlen(ERROR_START);
    return FAIL(error, STATUS_FAILED, "%.*s", (int)strlen(start) - 1, start);
}

void Child_release(Child *child) {
    if (child->pid) {
        kill(child->pid, SIGKILL);
        reap(child);
    }
    Buffer_release(&child->output);
}
