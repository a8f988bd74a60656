// Preloaded into a program, this runs it once for each command in the file that is its standard
// input, in a fork made just before main. Loading anew would take more than half of the time.
//
// A command is a folder and then the program's arguments. Each ends with a zero byte, and an empty
// one ends the command. The folder gets the files `stderr` and `status`, which is as a shell's $?.
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MAX_WORDS = 4096,
    MAX_SECONDS = 10, // by the guest's clock, in which a second is 2 billion instructions
};

typedef int Start(void *main, int argc, char **argv, void *init, void *fini, void *loader_fini,
                  void *stack_end);

// Moves `text` past a command, and returns the number of its words.
static int take_command(char **text, char **words) {
    int count = 0;
    for (; **text; *text += strlen(*text) + 1) {
        words[count] = *text;
        if (++count == MAX_WORDS) {
            errx(1, "a command has too many words");
        }
    }
    ++*text;
    words[count] = NULL;
    return count;
}

static int create(const char *folder, const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    if (file < 0) {
        err(1, "%s", path);
    }
    return file;
}

static void record_ending(pid_t child, const char *folder) {
    int ending = 0;
    if (child < 0 || waitpid(child, &ending, 0) < 0) {
        err(1, "%s", folder);
    }
    int file = create(folder, "status");
    dprintf(file, "%d\n", WIFSIGNALED(ending) ? 128 + WTERMSIG(ending) : WEXITSTATUS(ending));
    close(file);
}

// NOLINTNEXTLINE(misc-use-internal-linkage): the loader finds it
__attribute__((visibility("default"))) Start start_each __asm__("__libc_start_main");

int start_each(void *main, int argc, char **argv, void *init, void *fini, void *loader_fini,
               void *stack_end) {
    Start *start = (Start *)dlsym(RTLD_NEXT, "__libc_start_main");
    off_t bytes = lseek(STDIN_FILENO, 0, SEEK_END);
    char *text = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, STDIN_FILENO, 0);
    if (text == MAP_FAILED) {
        err(1, "the commands");
    }
    char *words[MAX_WORDS];
    for (const char *end = text + bytes; text < end && (argc = take_command(&text, words)) > 0;) {
        pid_t child = fork();
        if (child == 0) {
            dup2(create(words[0], "stderr"), STDERR_FILENO);
            setrlimit(RLIMIT_CPU, &(struct rlimit){MAX_SECONDS, MAX_SECONDS});
            words[0] = argv[0];
            return start(main, argc, words, init, fini, loader_fini, stack_end);
        }
        record_ending(child, words[0]);
    }
    exit(0);
}
