#include "base/subprocess.h"

#include <errno.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory_file.h"

Status subprocess_run(const char *const *words, Bytes input, Buffer *output, bool *succeeded,
                      Error *error) {
    SCOPED(MemoryFile) given = memory_file_create();
    SCOPED(MemoryFile) printed = memory_file_create();
    TRY(file_write(given.path, &input, 1, error));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, given.descriptor, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, printed.descriptor, STDOUT_FILENO);
    pid_t pid = 0;
    int code = posix_spawnp(&pid, words[0], &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (code != 0) {
        errno = code;
        return error_from_errno(error, "cannot start %s", words[0]);
    }
    int ending = 0;
    *succeeded = waitpid(pid, &ending, 0) == pid && ending == 0;
    return file_read(printed.path, output, error);
}
