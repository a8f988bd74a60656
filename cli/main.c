// The way from the command line to a command.
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/help.h"
#include "terminal/streams.h"

static const Command *const COMMANDS[] = {
#define X(name) &COMMAND_##name,
    COMMAND_NAMES(X)
#undef X
};

const Command *command_at(int number) {
    return (size_t)number < COUNT_OF(COMMANDS) ? COMMANDS[number] : NULL;
}

// How many of the words spell the command's name: 0 if they do not.
static int name_words(const Command *command, int count, char *const *words) {
    size_t length = strcspn(command->name, " ");
    if (strlen(words[0]) != length || memcmp(words[0], command->name, length) != 0) {
        return 0;
    }
    if (!command->name[length]) {
        return 1;
    }
    return count > 1 && strcmp(words[1], command->name + length + 1) == 0 ? 2 : 0;
}

static bool asks_for_help(const char *word) {
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

static Status refuse_command(const char *word, Error *error) {
    SCOPED(Buffer) seconds = {0};
    size_t length = strlen(word);
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++) {
        const char *name = COMMANDS[i]->name;
        if (strncmp(name, word, length) == 0 && name[length] == ' ') {
            buffer_format(&seconds, "%s%s", seconds.size > 0 ? ", " : "", name + length + 1);
        }
    }
    return seconds.size > 0 ? FAIL(error, STATUS_USAGE, "%s needs a subcommand, one of: %s", word,
                                   buffer_text(&seconds))
                            : FAIL(error, STATUS_USAGE, "unknown command \"%s\"", word);
}

static Status dispatch(Invocation *invocation, int count, char *const *words, Error *error) {
    bool help = asks_for_help(words[0]) && count > 1;
    words += help;
    count -= help;
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++) {
        int taken = name_words(COMMANDS[i], count, words);
        if (taken == 0) {
            continue;
        }
        invocation->command = COMMANDS[i];
        if (!help) {
            TRY(invocation_parse(invocation, count - taken, words + taken, error));
        }
        if (help || flag_given(invocation, FLAG_HELP)) {
            help_print_command(COMMANDS[i], stdout);
            return STATUS_OK;
        }
        return COMMANDS[i]->run(invocation, error);
    }
    if (asks_for_help(words[count - 1])) {
        help_print_overview(stdout);
        return STATUS_OK;
    }
    return refuse_command(words[0], error);
}

// Reading a mapped file past its new end raises SIGBUS.
static void report_truncation(int signal_number) {
    (void)signal_number;
    static const char MESSAGE[] = "croft: error: a file changed while it was being read\n";
    _exit(write(STDERR_FILENO, MESSAGE, sizeof MESSAGE - 1) < 0 ? 2 : 1);
}

int main(int argc, char **argv) {
    terminal_guard_streams();
    if (argc < 2) {
        help_print_overview(stderr);
        return status_info(STATUS_USAGE)->exit_status;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("croft " CROFT_VERSION);
        return 0;
    }
    // A limit on file size is then an error of the write, like a full disk.
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGBUS, report_truncation);
    SCOPED(Arena) arena = {0};
    Invocation invocation = {.arena = &arena};
    Error error = {0};
    Status status = dispatch(&invocation, argc - 1, argv + 1, &error);
    if (status == STATUS_OK) {
        status = flush_output(&error);
    }
    if (status != STATUS_OK) {
        fflush(stdout);
        print_error(&error);
    }
    if (status == STATUS_USAGE) {
        const Command *command = invocation.command;
        fprintf(stderr, "See `croft %s%s--help`.\n", command ? command->name : "",
                command ? " " : "");
    }
    return status_info(status)->exit_status;
}
