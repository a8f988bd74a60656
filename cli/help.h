// The text of --help, and the parts of it that the man page and the completion scripts share.
#pragma once

#include "cli/command.h"

// Paragraphs, one on each line: what croft is, and the words that all commands use.
extern const char HELP_INTRODUCTION[];
extern const char HELP_EXIT_STATUS[];

// What the flag means for this command.
const char *help_of_flag(const Command *command, Flag flag);

void help_print_overview(FILE *stream);
void help_print_command(const Command *command, FILE *stream);
