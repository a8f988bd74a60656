#include "embedded/worker_process.h"
#include "base/memory_file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define TOKEN_VARIABLE "CROFT_TOKEN="

Status worker_program_path(Path *path, Error *error) {
    Path self = {0};
    if (readlink("/proc/self/exe", self.text, sizeof self.text - 1) < 0) {
        return error_from_errno(error, "cannot find croft's own folder");
    }
    TRY(path_format(path, error, "%s/croft-worker", path_parent(self.text).text));
    return file_exists(path->text)
               ? STATUS_OK
               : FAIL(error, STATUS_NOT_FOUND, "this machine has no compiler: there is no %s",
                      path->text);
}

// `words` starts with a place for the program's name. `output` may be -1.
static Status spawn(char **words, char *const *environment, int input, int output, pid_t *pid,
                    Error *error) {
    Path path;
    TRY(worker_program_path(&path, error));
    words[0] = "croft-worker";
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output >= 0 ? output : STDERR_FILENO, STDOUT_FILENO);
    int code = posix_spawn(pid, path.text, &actions, NULL, words, environment);
    posix_spawn_file_actions_destroy(&actions);
    errno = code;
    return code == 0 ? STATUS_OK : error_from_errno(error, "cannot start %s", path.text);
}

Status tied_worker_start(TiedWorker *worker, const char *url, const char *token, int jobs,
                         Error *error) {
    SCOPED(Arena) arena = {0};
    // Not on the command line, which every user can read.
    LIST(char *) environment = {0};
    PUSH(&arena, &environment, arena_format(&arena, TOKEN_VARIABLE "%s", token));
    for (char **variable = environ; *variable; variable++) {
        // The compiler has no business with the keys of the farm's bucket.
        if (strncmp(*variable, TOKEN_VARIABLE, strlen(TOKEN_VARIABLE)) != 0 &&
            strncmp(*variable, "AWS_", 4) != 0) {
            PUSH(&arena, &environment, *variable);
        }
    }
    PUSH(&arena, &environment, NULL);
    char *words[] = {NULL, "--tied", arena_format(&arena, "--farm=%s", url),
                     arena_format(&arena, "--jobs=%d", jobs), NULL};
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return error_from_errno(error, "cannot start a worker");
    }
    pid_t pid = 0;
    Status status = spawn(words, environment.items, ends[0], -1, &pid, error);
    close(ends[0]);
    if (status != STATUS_OK) {
        close(ends[1]);
        return status;
    }
    *worker = (TiedWorker){pid, ends[1]};
    return STATUS_OK;
}

void tied_worker_dismiss(TiedWorker *worker) {
    if (worker->pid && worker->tie >= 0) {
        close(worker->tie);
        worker->tie = -1;
    }
}

bool tied_worker_has_ended(TiedWorker *worker) {
    if (!worker->pid || waitpid(worker->pid, NULL, WNOHANG) == 0) {
        return false;
    }
    tied_worker_dismiss(worker);
    worker->pid = 0;
    return true;
}

void TiedWorker_release(TiedWorker *worker) {
    tied_worker_dismiss(worker);
    if (worker->pid) {
        waitpid(worker->pid, NULL, 0);
    }
    worker->pid = 0;
}

Status worker_dump(const Message *request, Message *reply, Error *error) {
    SCOPED(MemoryFile) input = memory_file_create();
    SCOPED(MemoryFile) output = memory_file_create();
    if (input.descriptor < 0 || output.descriptor < 0) {
        return error_from_errno(error, "cannot start a worker");
    }
    SCOPED(Buffer) wire = {0};
    TRY(message_encode(request, &wire, error));
    TRY(file_write(input.path, &(Bytes){wire.data, wire.size}, 1, error));
    pid_t pid = 0;
    TRY(spawn((char *[]){NULL, "--dump", NULL}, environ, input.descriptor, output.descriptor, &pid,
              error));
    int ending = 0;
    if (waitpid(pid, &ending, 0) < 0 || ending != 0) {
        return FAIL(error, STATUS_FAILED, "the compiler crashed%s%s",
                    WIFSIGNALED(ending) ? ": " : "",
                    WIFSIGNALED(ending) ? sigdescr_np(WTERMSIG(ending)) : "");
    }
    TRY(file_read(output.path, &reply->wire, error));
    return message_decode(buffer_bytes(&reply->wire), reply, error);
}
