#include "cli/help.h"

#include <string.h>

enum { LINE_COLUMNS = 100, FLAG_HELP_COLUMN = 31 };

#define ABOUT_MODEL \
    "MODEL is an .onnx, .gguf or .mlir (StableHLO) file, or a downloaded Hugging Face folder."
#define ABOUT_REF \
    "REF names a build that `croft submit` made: NAME (the newest), NAME:TAG or NAME@BUILD."

const char HELP_INTRODUCTION[] =
    "croft compiles ML models for CPUs and GPUs, runs them, and delivers them to "
    "devices.\n" ABOUT_MODEL " " ABOUT_REF
    " A farm is the server that compiles and stores builds. Set "
    "CROFT_FARM to its URL and CROFT_TOKEN to a token. Without those, croft uses an embedded farm "
    "on this machine, which needs no setup and keeps its data in CROFT_HOME.";

const char HELP_EXIT_STATUS[] = "The exit status is 0 on success, 1 on failure, 2 for a wrong "
                                "command line, and 3 if the farm is unreachable.";

static const struct {
    const Command *first;
    const char *heading;
} COMMAND_GROUPS[] = {
    {&COMMAND_RUN, "Run a model on this machine"}, {&COMMAND_SUBMIT, "Build and test"},
    {&COMMAND_TAG, "Release to devices"},          {&COMMAND_PULL, "Set up a device"},
    {&COMMAND_HISTORY, "Look up builds"},          {&COMMAND_SERVE, "Operate a farm"},
    {&COMMAND_OPS, "Reference and debugging"},
};

static const struct {
    Flag first;
    const char *heading;
} FLAG_GROUPS[] = {
    {FLAG_NAME, "Flags"},
    {FLAG_FUNCTION, "Inputs and outputs"},
    {FLAG_PROMPT, "Language models"},
    {FLAG_DEVICE, "Hardware"},
    {FLAG_WEIGHTS, "For a model's file"},
    {FLAG_TRACE, "Debugging"},
    {FLAG_LOCAL, "General"},
};

const char *help_of_flag(const Command *command, Flag flag) {
    for (const FlagHelp *own = command->reworded; own && own->help; own++) {
        if (own->flag == flag) {
            return own->help;
        }
    }
    return flag_info(flag)->help;
}

// The cursor is at column `indent`, where further lines start too. An empty line parts paragraphs.
static void print_wrapped(const char *text, int indent, FILE *stream) {
    for (int column = indent; *text;) {
        int length = (int)strcspn(text, " \n");
        if (column > indent) {
            bool fits = column + 1 + length <= LINE_COLUMNS;
            fprintf(stream, "%c%*s", fits ? ' ' : '\n', fits ? 0 : indent, "");
            column = fits ? column + 1 : indent;
        }
        column += fprintf(stream, "%.*s", length, text);
        text += length;
        if (*text == '\n') {
            fprintf(stream, "\n\n%*s", indent, "");
            column = indent;
        }
        text += *text != 0;
    }
    fputc('\n', stream);
}

static void print_paragraphs(const char *text, FILE *stream) {
    fputc('\n', stream);
    print_wrapped(text, 0, stream);
}

void help_print_overview(FILE *stream) {
    fputs("usage: croft COMMAND [ARGUMENT]... [FLAG]...\n", stream);
    print_paragraphs(HELP_INTRODUCTION, stream);
    size_t group = 0;
    for (int i = 0; command_at(i); i++) {
        if (group < COUNT_OF(COMMAND_GROUPS) && COMMAND_GROUPS[group].first == command_at(i)) {
            fprintf(stream, "\n%s:\n", COMMAND_GROUPS[group++].heading);
        }
        fprintf(stream, "  %-13s %s\n", command_at(i)->name, command_at(i)->summary);
    }
    print_paragraphs("`croft COMMAND --help` shows a command's flags and examples.", stream);
    print_wrapped(HELP_EXIT_STATUS, 0, stream);
}

static void print_flags(const Command *command, FILE *stream) {
    const char *heading = NULL; // until its first flag is printed
    size_t group = 0;
    for (Flag flag = 0; (int)flag < FLAG_COUNT; flag++) {
        if (group < COUNT_OF(FLAG_GROUPS) && FLAG_GROUPS[group].first == flag) {
            heading = FLAG_GROUPS[group++].heading;
        }
        if (!command_takes(command, flag)) {
            continue;
        }
        if (heading) {
            fprintf(stream, "\n%s:\n", heading);
            heading = NULL;
        }
        const FlagInfo *info = flag_info(flag);
        int width =
            fprintf(stream, "  --%s%s%s%s", info->name, info->value ? "=" : "",
                    info->value ? info->value : "", command_repeats(command, flag) ? "..." : "");
        fprintf(stream, "%*s", FLAG_HELP_COLUMN - width, "");
        print_wrapped(help_of_flag(command, flag), FLAG_HELP_COLUMN, stream);
    }
}

void help_print_command(const Command *command, FILE *stream) {
    fprintf(stream, "usage: croft %s%s%s [FLAG]...\n", command->name,
            command->operands[0] ? " " : "", command->operands);
    print_paragraphs(command->summary, stream);
    if (command->details) {
        print_paragraphs(command->details, stream);
    }
    bool takes_model = strstr(command->operands, "MODEL");
    bool takes_reference = strstr(command->operands, "REF");
    fprintf(stream, "%s%s%s\nExamples:\n", takes_model || takes_reference ? "\n" : "",
            takes_model ? ABOUT_MODEL "\n" : "", takes_reference ? ABOUT_REF "\n" : "");
    for (const char *line = command->examples; *line; line += *line == '\n') {
        int length = (int)strcspn(line, "\n");
        fprintf(stream, "  %.*s\n", length, line);
        line += length;
    }
    print_flags(command, stream);
}
