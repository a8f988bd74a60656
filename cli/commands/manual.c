// croft manual: the man page, made from the table of commands.
#include "cli/help.h"

static const struct {
    const char *name;
    const char *meaning;
} VARIABLES[] = {
    {"CROFT_HOME", "The folder for all local data (default: $XDG_DATA_HOME/croft, or else "
                   "~/.local/share/croft)."},
    {"CROFT_FARM", "The farm's URL (default: the embedded farm in CROFT_HOME)."},
    {"CROFT_TOKEN", "The access token for that farm."},
    {"CROFT_CA_FILE", "A PEM file of certificate authorities to trust, instead of the system's."},
    {"CROFT_INSECURE_HTTP",
     "Set it to 1 to allow sending the token to another host over plain HTTP."},
    {"CROFT_PATIENCE",
     "How many seconds to keep retrying a farm that stops answering (default: 30)."},
    {"CROFT_DEVICE_NAME", "This device's name in `croft fleet` (default: the host name)."},
    {"CROFT_DEVICE_LABELS",
     "This device's labels, separated by commas, for the --on of tag and rollout."},
    {"CROFT_PYTHON", "The Python interpreter, with croft[text], that chat and --prompt use."},
    {"CROFT_API_KEY", "The key that clients of host and chat --listen must send."},
};

// Each line starts with a mark of no width, so that roff takes none for a request.
static void append_text(Buffer *page, const char *text) {
    buffer_format(page, "\\&");
    for (const char *letter = text; *letter; letter++) {
        static const char *const ESCAPES[128] = {['\\'] = "\\e",   ['-'] = "\\-",
                                                 ['\''] = "\\(aq", ['`'] = "\\(ga",
                                                 ['~'] = "\\(ti",  ['\n'] = "\n.br\n\\&"};
        const char *escape = *letter > 0 ? ESCAPES[(int)*letter] : NULL;
        buffer_format(page, "%s", escape ? escape : (char[]){*letter, 0});
    }
}

static void append_line(Buffer *page, const char *before, const char *text) {
    buffer_format(page, "%s", before);
    append_text(page, text);
    buffer_format(page, "\n");
}

static void append_flag(Buffer *page, const Command *command, Flag flag) {
    const FlagInfo *info = flag_info(flag);
    buffer_format(page, ".TP\n\\fB\\-\\-");
    append_text(page, info->name);
    buffer_format(page, "\\fR%s\\fI", info->value ? "=" : "");
    append_text(page, info->value ? info->value : "");
    buffer_format(page, "\\fR%s\n", command_repeats(command, flag) ? "..." : "");
    append_line(page, "", help_of_flag(command, flag));
}

static void append_command(Buffer *page, const Command *command) {
    buffer_format(page, ".SS croft %s ", command->name);
    append_line(page, "", command->operands);
    append_line(page, "", command->summary);
    if (command->details) {
        append_line(page, "", command->details);
    }
    for (Flag flag = 0; flag < FLAG_JSON; flag++) {
        if (command_takes(command, flag)) {
            append_flag(page, command, flag);
        }
    }
    append_line(page, ".PP\nExamples:\n.RS\n\\fB", command->examples);
    buffer_format(page, "\\fR\n.RE\n");
}

static Status command_manual(const Invocation *invocation, Error *error) {
    SCOPED(Buffer) page = {0};
    buffer_format(&page,
                  ".TH CROFT 1 \"\" \"croft " CROFT_VERSION "\"\n.nh\n.ad l\n"
                  ".SH NAME\ncroft \\- compile ML models on a farm, and run them on CPUs and GPUs\n"
                  ".SH SYNOPSIS\n\\fBcroft\\fR \\fICOMMAND\\fR [\\fIARGUMENT\\fR]... "
                  "[\\fIFLAG\\fR]...\n");
    append_line(&page, ".SH DESCRIPTION\n", HELP_INTRODUCTION);
    append_line(&page, ".PP\n",
                "A flag's value follows an equals sign or a space. A flag that is shown with ... "
                "may be repeated. SECONDS may end in s, m, h or d. BYTES may end in K, M, G or T "
                "(powers of 1024), or in kB, MB, GB or TB. Every command takes these flags:");
    append_flag(&page, invocation->command, FLAG_JSON);
    append_flag(&page, invocation->command, FLAG_HELP);
    buffer_format(&page, ".SH COMMANDS\n");
    for (int i = 0; command_at(i); i++) {
        append_command(&page, command_at(i));
    }
    buffer_format(&page, ".SH ENVIRONMENT\n");
    for (size_t i = 0; i < COUNT_OF(VARIABLES); i++) {
        append_line(&page, ".TP\n.B ", VARIABLES[i].name);
        append_line(&page, "", VARIABLES[i].meaning);
    }
    append_line(&page, ".SH EXIT STATUS\n", HELP_EXIT_STATUS);
    return print_document(&page, invocation->json, error);
}

const Command COMMAND_MANUAL = {
    .name = "manual",
    .operands = "",
    .run = command_manual,
    .summary = "Print the man page.",
    .examples = "croft manual | man -l -",
};
