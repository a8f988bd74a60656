// The command line: what a command receives, and how it prints. A command is a file of its own, a
// declaration at the end of this header, and a row in cli/main.c. A flag is a member of Flag and a
// row in cli/command.c.
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "base/arena.h"
#include "base/buffer.h"

// --help lists a command's flags in this order.
typedef enum {
    FLAG_NAME,
    FLAG_WEIGHTS,
    FLAG_DIM,
    FLAG_REPLICAS,
    FLAG_FUNCTION,
    FLAG_INPUT,
    FLAG_OUTPUT,
    FLAG_EXPECTED_OUTPUT,
    FLAG_TOLERANCE,
    FLAG_INFEED,
    FLAG_OUTFEED,
    FLAG_DEVICE,
    FLAG_TARGET,
    FLAG_BUNDLE,
    FLAG_WATCH,
    FLAG_INTERVAL,
    FLAG_THREADS,
    FLAG_TRACE,
    FLAG_GUARD_PAGES,
    FLAG_CALLS,
    FLAG_MAP_WEIGHTS,
    FLAG_RESIDENT,
    FLAG_PROFILE,
    FLAG_TAG,
    FLAG_LABEL,
    FLAG_DETACH,
    FLAG_ON,
    FLAG_WITHOUT,
    FLAG_BASELINE,
    FLAG_MAX_SLOWDOWN,
    FLAG_PROMOTE,
    FLAG_RUNNER_LABEL,
    FLAG_CACHE_SIZE,
    FLAG_AFTER,
    FLAG_TO,
    FLAG_SINCE,
    FLAG_DIGEST,
    FLAG_LIMIT,
    FLAG_IF_AT,
    FLAG_LISTEN,
    FLAG_WORKERS,
    FLAG_BLOBS,
    FLAG_CERTIFICATE,
    FLAG_PRIVATE_KEY,
    FLAG_LEASE_SECONDS,
    FLAG_WORKER_WAIT,
    FLAG_JOBS,
    FLAG_EXIT_WHEN_IDLE,
    FLAG_JOB_SECONDS,
    FLAG_JOB_MEMORY,
    FLAG_SCOPE,
    FLAG_EXPIRES,
    FLAG_MAX_SIZE,
    FLAG_KEEP,
    FLAG_KEEP_DAYS,
    FLAG_DRY_RUN,
    FLAG_REBUILD,
    FLAG_LOCAL,
    FLAG_FARM,
    FLAG_JSON, // every command takes this and the next
    FLAG_HELP,
} Flag;

enum { FLAG_COUNT = FLAG_HELP + 1 };

typedef unsigned __int128 FlagSet;

#define FLAG_BIT(name) ((FlagSet)1 << FLAG_##name)

// The --target that stands for the one in a model's file.
#define TARGET_FROM_SOURCE "from-source"

typedef LIST(const char *) TextList;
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

struct Command {
    const char *name;     // one word, or two such as "token create"
    const char *operands; // as --help shows them: "REF TAG", or "[NAME]" for an optional one
    CommandFunction *run;
    const char *summary;
    const char *example;
    FlagSet flags;
    FlagSet repeats; // those of `flags` that may be given more than once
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
void command_print_help(const Command *command, FILE *stream);

bool flag_given(const Invocation *invocation, Flag flag);
// The flag's value, or `otherwise` if it was not given.
const char *flag_text(const Invocation *invocation, Flag flag, const char *otherwise);
// Leaves `value` alone if the flag was not given. BYTES and SECONDS may have a unit.
Status flag_integer(const Invocation *invocation, Flag flag, int64_t least, int64_t most,
                    int64_t *value, Error *error);

// The flag's values, as a new JSON array.
json_t *flag_list(const Invocation *invocation, Flag flag);
// Adds each --label=KEY=VALUE to a JSON object.
Status flag_labels(const Invocation *invocation, json_t *labels, Error *error);
// Turns a failure to read a word of the command line into wrong usage.
Status as_usage(Status status, Error *error);

// Prints one line of JSON on standard output, and takes over `value`. NULL is a failure.
Status print_json(json_t *value, Error *error);
// Prints a file's text on standard output; with --json, as one string.
Status print_document(const Invocation *invocation, const Buffer *text, Error *error);
Status flush_output(Error *error);
// Prints the error on standard error, as the end of a command does.
void print_error(const Error *error);

typedef struct {
    char text[32];
} SizeText;

// Spelled like "498 MB".
SizeText size_text(int64_t bytes);

CommandFunction command_submit;
CommandFunction command_rebuild;
CommandFunction command_test;
CommandFunction command_check;
CommandFunction command_dump;
CommandFunction command_tag;
CommandFunction command_rollback;
CommandFunction command_cancel;

CommandFunction command_pull;
CommandFunction command_run;
CommandFunction command_bench;
CommandFunction command_devices;
CommandFunction command_trust;
CommandFunction command_runner;
CommandFunction command_forget;

CommandFunction command_history;
CommandFunction command_show;
CommandFunction command_diff;
CommandFunction command_query;
CommandFunction command_audit;

CommandFunction command_serve;
CommandFunction command_worker;
CommandFunction command_token_create;
CommandFunction command_token_list;
CommandFunction command_token_revoke;
CommandFunction command_status;
CommandFunction command_key;
CommandFunction command_gc;
CommandFunction command_verify;
CommandFunction command_backup;

CommandFunction command_ops;
CommandFunction command_manual;
CommandFunction command_completion;
