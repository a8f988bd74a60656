#include "base/subprocess.h"

#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"

// A file with no name, which a path of this process reaches.
typedef struct {
    int descriptor;
    char path[32];
} MemoryFile;

static MemoryFile memory_file_create(void) {
    MemoryFile file = {memfd_create("croft", MFD_CLOEXEC)};
    snprintf(file.path, sizeof file.path, "/proc/self/fd/%d", file.descriptor);
    return file;
}

static void MemoryFile_release(const MemoryFile *file) {
    close(file->descriptor);
}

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
