// croft manual: the man page, made from the table of commands.
#include "cli/command.h"

static const struct {
    const char *name;
    const char *meaning;
} VARIABLES[] = {
    {"CROFT_HOME", "The folder of all local state. By default it is croft under $XDG_DATA_HOME, "
                   "or under ~/.local/share."},
    {"CROFT_FARM", "The URL of a coordinator. With none, the farm runs inside croft."},
    {"CROFT_TOKEN", "The token for that farm."},
    {"CROFT_CA_FILE", "A PEM file of the authorities to trust, in place of the system's."},
    {"CROFT_INSECURE_HTTP", "If it is 1, the token may go to another host over plain HTTP."},
    {"CROFT_PYTHON", "The Python with croft[text] that chat and --prompt run."},
    {"CROFT_API_KEY", "The key that the clients of chat --listen must give."},
    {"CROFT_PATIENCE", "For how many seconds a farm that stops answering is tried again (30)."},
};

// Each line starts with a mark of no width, so that roff takes none for a request.
static void append_text(Buffer *page, const char *text) {
    buffer_format(page, "\\&");
    for (const char *letter = text; *letter; letter++) {
        static const char *const ESCAPES[128] = {['\\'] = "\\e",   ['-'] = "\\-",
                                                 ['\''] = "\\(aq", ['`'] = "\\(ga",
                                                 ['~'] = "\\(ti",  ['\n'] = "\n\\&"};
        const char *escape = *letter > 0 ? ESCAPES[(int)*letter] : NULL;
        buffer_format(page, "%s", escape ? escape : (char[]){*letter, 0});
    }
}

static void append_line(Buffer *page, const char *before, const char *text) {
    buffer_format(page, "%s", before);
    append_text(page, text);
    buffer_format(page, "\n");
}

static void append_flag(Buffer *page, Flag flag, bool repeats) {
    const FlagInfo *info = flag_info(flag);
    buffer_format(page, ".TP\n\\fB\\-\\-");
    append_text(page, info->name);
    buffer_format(page, "\\fR%s\\fI", info->value ? "=" : "");
    append_text(page, info->value ? info->value : "");
    buffer_format(page, "\\fR%s\n", repeats ? "..." : "");
    append_line(page, "", info->help);
}

static void append_command(Buffer *page, const Command *command) {
    buffer_format(page, ".SS croft %s ", command->name);
    append_line(page, "", command->operands);
    append_line(page, "", command->summary);
    for (Flag flag = 0; flag < FLAG_JSON; flag++) {
        if (command_takes(command, flag)) {
            append_flag(page, flag, command_repeats(command, flag));
        }
    }
    append_line(page, ".PP\nExample:\n.RS\n\\fB", command->example);
    buffer_format(page, "\\fR\n.RE\n");
}

static Status command_manual(const Invocation *invocation, Error *error) {
    SCOPED(Buffer) page = {0};
    buffer_format(&page,
                  ".TH CROFT 1 \"\" \"croft " CROFT_VERSION "\"\n.nh\n.ad l\n"
                  ".SH NAME\ncroft \\- compile ML models on a farm, and run them on CPUs and GPUs\n"
                  ".SH SYNOPSIS\n\\fBcroft\\fR \\fICOMMAND\\fR [\\fIOPERAND\\fR]... "
                  "[\\fIFLAG\\fR]...\n"
                  ".SH DESCRIPTION\n"
                  "CI submits a StableHLO or ONNX model, workers compile it, and devices pull the\n"
                  "variant that suits them. A REF is NAME, NAME:TAG or NAME@BUILD. A flag's value\n"
                  "follows an equals sign or a space. Every command takes these flags:\n");
    append_flag(&page, FLAG_JSON, false);
    append_flag(&page, FLAG_HELP, false);
    buffer_format(&page, ".SH COMMANDS\n");
    for (int i = 0; command_at(i); i++) {
        append_command(&page, command_at(i));
    }
    buffer_format(&page, ".SH ENVIRONMENT\n");
    for (size_t i = 0; i < COUNT_OF(VARIABLES); i++) {
        append_line(&page, ".TP\n.B ", VARIABLES[i].name);
        append_line(&page, "", VARIABLES[i].meaning);
    }
    buffer_format(&page, ".SH EXIT STATUS\n0 if the work was done, 1 if it was refused or failed,\n"
                         "2 for wrong usage, and 3 if the farm was unreachable.\n");
    return print_document(&page, invocation->json, error);
}

const Command COMMAND_MANUAL = {
    .name = "manual",
    .operands = "",
    .run = command_manual,
    .summary = "Print the man page.",
    .example = "croft manual | man -l -",
};
