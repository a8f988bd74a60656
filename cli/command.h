// The command line: what a command is, and what it receives. A command is a Command at the end of
// its file, and a name in COMMAND_NAMES.
#pragma once

#include <stdio.h>

#include "artifacts/message.h"
#include "base/text_list.h"
#include "cli/flags.h"
#include "terminal/output.h"
#include "values/call_values.h"

typedef struct Command Command;

// One use of a command. Its texts last as long as the process.
typedef struct {
    Arena *arena; // for the command's use; released when it ends
    const Command *command;
    TextList operands;
    TextList flags[FLAG_COUNT]; // the values given, in order; "" for a flag that takes none
    bool json;
} Invocation;

// A failure is printed by the caller, which also turns it into the exit status.
typedef Status CommandFunction(const Invocation *invocation, Error *error);

typedef struct {
    Flag flag;
    const char *help;
} FlagHelp;

struct Command {
    const char *name;     // one word, or two such as "token create"
    const char *operands; // as in --help: "REF TAG", an optional "[NAME]", or several "REF..."
    CommandFunction *run;
    const char *summary;  // one sentence, for the list of commands
    const char *details;  // a paragraph on each line; or NULL
    const char *examples; // one on each line
    FlagSet flags;
    FlagSet repeats; // those of `flags` that may be given more than once
    // The flags that mean something else here than cli/flags.h says, up to a {0}; or NULL.
    const FlagHelp *reworded;
};

typedef struct {
    const char *name;
    const char *value; // what --help calls it; NULL if the flag takes none
    const char *help;
} FlagInfo;

// In the order of --help; NULL past the last.
const Command *command_at(int number);
const FlagInfo *flag_info(Flag flag);
bool command_takes(const Command *command, Flag flag);
bool command_repeats(const Command *command, Flag flag);

// Reads the words after the command's name. STATUS_USAGE if they do not fit the command.
Status invocation_parse(Invocation *invocation, int count, char *const *words, Error *error);

bool flag_given(const Invocation *invocation, Flag flag);
// The flag's value, or `otherwise` if it was not given.
const char *flag_text(const Invocation *invocation, Flag flag, const char *otherwise);
// Leaves `value` alone if the flag was not given. BYTES and SECONDS may have a unit.
Status flag_integer(const Invocation *invocation, Flag flag, int64_t least, int64_t most,
                    int64_t *value, Error *error);
Status flag_real(const Invocation *invocation, Flag flag, float *value, Error *error);
// One value of a flag, from 0 to `most`, with or without a "%".
Status flag_read_percent(Flag flag, const char *text, double most, double *percent, Error *error);

// Adds each --label=KEY=VALUE to a JSON object.
Status flag_labels(const Invocation *invocation, json_t *labels, Error *error);
// --input, --output, --expected_output and --tolerance.
CallTexts flag_call_texts(const Invocation *invocation);

// Turns a failure to read a word of the command line into wrong usage.
Status as_usage(Status status, Error *error);

// In the order of --help. cli/help.c names the first command of each group.
// clang-format off
#define COMMAND_NAMES(X) \
    X(RUN) X(BENCH) X(CHAT) X(GENERATE) X(HOST) X(CHECK) X(DEVICES) \
    X(SUBMIT) X(REBUILD) X(CANCEL) X(TEST) X(TUNE) \
    X(TAG) X(ROLLOUT) X(ROLLBACK) X(PUSH) X(FLEET) X(FORGET) \
    X(PULL) X(TRUST) X(RUNNER) \
    X(HISTORY) X(SHOW) X(DIFF) X(QUERY) X(WINNERS) X(AUDIT) \
    X(SERVE) X(WORKER) X(STATUS) X(TOKEN_CREATE) X(TOKEN_LIST) X(TOKEN_REVOKE) \
    X(KEY) X(GC) X(VERIFY) X(BACKUP) \
    X(OPS) X(DUMP) X(MANUAL) X(COMPLETION)
// clang-format on

#define X(name) extern const Command COMMAND_##name;
COMMAND_NAMES(X)
#undef X
