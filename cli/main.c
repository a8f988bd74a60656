// The table of commands, and the way from the command line to one of them.
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "cli/command.h"

#define MODEL_LISTS (FLAG_BIT(WEIGHTS) | FLAG_BIT(DIM))
#define MODEL_FLAGS (MODEL_LISTS | FLAG_BIT(REPLICAS))
#define RUN_LISTS                                                                              \
    (MODEL_LISTS | FLAG_BIT(INFEED) | FLAG_BIT(OUTFEED) | FLAG_BIT(INPUT) | FLAG_BIT(OUTPUT) | \
     FLAG_BIT(EXPECTED_OUTPUT))
#define PULL_FLAGS (FLAG_BIT(DEVICE) | FLAG_BIT(TARGET) | FLAG_BIT(THREADS) | FLAG_BIT(FARM))
#define RUN_FLAGS                                                                             \
    (RUN_LISTS | FLAG_BIT(REPLICAS) | PULL_FLAGS | FLAG_BIT(FUNCTION) | FLAG_BIT(TOLERANCE) | \
     FLAG_BIT(TRACE) | FLAG_BIT(GUARD_PAGES))
#define BUILD_LISTS (FLAG_BIT(TARGET) | FLAG_BIT(TAG) | FLAG_BIT(LABEL))
#define BUILD_FLAGS (BUILD_LISTS | FLAG_BIT(DETACH) | FLAG_BIT(FARM))
#define TEST_LISTS (FLAG_BIT(INPUT) | FLAG_BIT(EXPECTED_OUTPUT) | FLAG_BIT(ON) | FLAG_BIT(WITHOUT))

static const Command COMMANDS[] = {
    // From CI.
    {"submit", "[MODEL]", command_submit,
     "Build a model on the farm, under a name.\n"
     "It builds for x86-64-v2, x86-64-v3, x86-64-v4 and vulkan unless --target names others.\n"
     "MODEL may be a croft.json, which lists several; that is also the default.",
     "croft submit model.mlir --weights=model.safetensors --name=resnet --tag=staging",
     BUILD_FLAGS | MODEL_FLAGS | FLAG_BIT(NAME), BUILD_LISTS | MODEL_LISTS},
    {"rebuild", "REF", command_rebuild,
     "Make a new build from a stored one, with no upload.\n"
     "It has the old targets and labels and those given here, and the workers' present compiler.",
     "croft rebuild resnet:prod --target=x86-64-v4+avx512bf16", BUILD_FLAGS, BUILD_LISTS},
    {"test", "REF", command_test,
     "Run and time a build on one of the farm's runners of each kind.\n"
     "It fails if a kind that the farm saw in the last week is offline.\n"
     "A result with no --expected_output must be the same on all of them.",
     "croft test resnet@42 --input=@cat.npy --max-slowdown=10% --promote=prod",
     TEST_LISTS | FLAG_BIT(FUNCTION) | FLAG_BIT(TOLERANCE) | FLAG_BIT(CALLS) | FLAG_BIT(BASELINE) |
         FLAG_BIT(MAX_SLOWDOWN) | FLAG_BIT(PROMOTE) | FLAG_BIT(FARM),
     TEST_LISTS},
    {"check", "MODEL", command_check,
     "Verify a model or a bundle, and print its functions, inputs and results.\n"
     "It lists everything in the model that croft cannot run, with a way round each.",
     "croft check model.mlir --weights=model.safetensors", MODEL_FLAGS, MODEL_LISTS},
    {"dump", "MODEL", command_dump,
     "Print what a stage of the compiler makes of a model.\n"
     "By default that is the plan, for this CPU; with --to, it is every stage.",
     "croft dump model.mlir --after=assembly --target=x86-64-v3",
     MODEL_FLAGS | FLAG_BIT(FUNCTION) | FLAG_BIT(TARGET) | FLAG_BIT(AFTER) | FLAG_BIT(TO),
     MODEL_LISTS},
    {"tag", "REF TAG", command_tag, "Move a tag to a build.", "croft tag resnet@42 prod --if-at=37",
     FLAG_BIT(IF_AT) | FLAG_BIT(FARM)},
    {"rollback", "NAME:TAG", command_rollback,
     "Move a tag back to where it was. Each use goes one step further.",
     "croft rollback resnet:prod", FLAG_BIT(FARM)},
    {"cancel", "NAME@BUILD", command_cancel, "End a build that is in flight.",
     "croft cancel resnet@42", FLAG_BIT(FARM)},

    // On a device.
    {"pull", "REF|BUNDLE", command_pull,
     "Fetch the variant of a build that suits this device.\n"
     "REF is NAME, NAME:TAG or NAME@BUILD. Only what the device lacks is downloaded.\n"
     "With -o it writes a bundle of all targets, or of those that --target or --device choose.",
     "croft pull resnet:prod --farm=https://farm.example",
     PULL_FLAGS | FLAG_BIT(BUNDLE) | FLAG_BIT(WATCH) | FLAG_BIT(INTERVAL), FLAG_BIT(TARGET)},
    {"run", "REF|MODEL", command_run,
     "Run a build, a bundle or a model's file, and print the results.\n"
     "A build is pulled if the device is behind. A file is compiled here, for this device.",
     "croft run add.mlir --input=4xf32=1,2,3,4 --input=@b.npy", RUN_FLAGS, RUN_LISTS},
    {"bench", "REF|MODEL", command_bench, "Time a build, a bundle or a model's file.",
     "croft bench resnet:prod --input=1x224x224x3xf32 --profile",
     RUN_FLAGS | FLAG_BIT(CALLS) | FLAG_BIT(MAP_WEIGHTS) | FLAG_BIT(RESIDENT) | FLAG_BIT(PROFILE),
     RUN_LISTS},
    {"devices", "[REF|BUNDLE]", command_devices,
     "List the hardware, and the targets that it can run.\n"
     "Given a build, it says which variant each device gets, and what it lacks for the others.",
     "croft devices resnet:prod", FLAG_BIT(FARM)},
    {"trust", "KEY", command_trust, "Let this device run builds that a farm's public key signs.",
     "croft trust \"$(cat farm-key.txt)\""},
    {"runner", "", command_runner,
     "Take a farm's tests on this device. It needs a token with the scope run.",
     "croft runner --device=vulkan --label=line-3",
     FLAG_BIT(NAME) | FLAG_BIT(DEVICE) | FLAG_BIT(TARGET) | FLAG_BIT(THREADS) |
         FLAG_BIT(RUNNER_LABEL) | FLAG_BIT(CACHE_SIZE) | FLAG_BIT(EXIT_WHEN_IDLE) |
         FLAG_BIT(JOB_SECONDS) | FLAG_BIT(FARM),
     FLAG_BIT(RUNNER_LABEL)},
    {"forget", "RUNNER", command_forget,
     "Retire a runner that is offline, so that tests no longer need its kind.",
     "croft forget kiosk-7/vulkan", FLAG_BIT(FARM)},

    // History.
    {"history", "[NAME]", command_history, "List builds, newest first.",
     "croft history resnet --label=branch=main --since=2030-01-01",
     FLAG_BIT(LABEL) | FLAG_BIT(SINCE) | FLAG_BIT(DIGEST) | FLAG_BIT(LIMIT) | FLAG_BIT(FARM),
     FLAG_BIT(LABEL)},
    {"show", "REF", command_show,
     "Describe a build: its signature, executables, weights, pulls and runs.",
     "croft show resnet:prod", FLAG_BIT(FARM)},
    {"diff", "REF REF", command_diff,
     "Say what changed from one build to another, and why each cache miss was one.",
     "croft diff resnet:prod resnet:staging", FLAG_BIT(FARM)},
    {"query", "SQL", command_query,
     "Run one SELECT, in SQLite's dialect, over the farm's history.\n"
     "The views are builds, labels, tags, tag_moves, executables, weights, pulls, devices,\n"
     "runners, runs, kernel_times and latency.",
     "croft query \"SELECT name, build, who, time FROM tags WHERE tag = 'prod'\"", FLAG_BIT(FARM)},
    {"audit", "", command_audit, "List who submitted, tagged and deleted what.",
     "croft audit --since=2030-01-01", FLAG_BIT(SINCE) | FLAG_BIT(LIMIT) | FLAG_BIT(FARM)},

    // Running a farm.
    {"serve", "", command_serve,
     "Run a coordinator over CROFT_HOME, and workers beside it.\n"
     "The first start writes an admin's token to CROFT_HOME/admin.token.",
     "croft serve --listen=0.0.0.0:7420 --certificate=farm.pem --private-key=farm.key",
     FLAG_BIT(LISTEN) | FLAG_BIT(WORKERS) | FLAG_BIT(CERTIFICATE) | FLAG_BIT(PRIVATE_KEY) |
         FLAG_BIT(BLOBS) | FLAG_BIT(LEASE_SECONDS) | FLAG_BIT(WORKER_WAIT)},
    {"worker", "", command_worker, "Compile a farm's jobs. It needs a token with the scope work.",
     "croft worker --farm=https://farm.example:7420 --exit-when-idle=300",
     FLAG_BIT(JOBS) | FLAG_BIT(EXIT_WHEN_IDLE) | FLAG_BIT(JOB_SECONDS) | FLAG_BIT(JOB_MEMORY) |
         FLAG_BIT(FARM)},
    {"token create", "", command_token_create,
     "Make a token, and print it. It is shown only this once.",
     "croft token create --scope=submit --name=ci",
     FLAG_BIT(SCOPE) | FLAG_BIT(NAME) | FLAG_BIT(EXPIRES) | FLAG_BIT(FARM)},
    {"token list", "", command_token_list, "List the tokens.", "croft token list", FLAG_BIT(FARM)},
    {"token revoke", "TOKEN", command_token_revoke,
     "End a token, given its id, its name or the token itself.", "croft token revoke ci",
     FLAG_BIT(FARM)},
    {"status", "", command_status, "Show the farm's version, its queue and its idle workers.",
     "croft status", FLAG_BIT(FARM)},
    {"key", "", command_key, "Print the farm's public key, for `croft trust`.",
     "croft key > farm-key.txt", FLAG_BIT(FARM)},
    {"gc", "", command_gc,
     "Give back the space of old builds. Their history stays.\n"
     "It never takes a build that has a tag or is in flight. With no farm named, it works on\n"
     "CROFT_HOME: both the farm there and what this device has pulled.",
     "croft gc --max-size=200G --dry-run",
     FLAG_BIT(MAX_SIZE) | FLAG_BIT(KEEP) | FLAG_BIT(KEEP_DAYS) | FLAG_BIT(DRY_RUN) |
         FLAG_BIT(LOCAL) | FLAG_BIT(FARM)},
    {"verify", "", command_verify,
     "Check every blob and build of the farm. It exits 1 on any damage.", "croft verify --rebuild",
     FLAG_BIT(REBUILD) | FLAG_BIT(FARM)},
    {"backup", "FOLDER", command_backup,
     "Copy the farm in CROFT_HOME, even while it serves.\n"
     "The folder is then a CROFT_HOME of its own.",
     "croft backup /backups/2030-01-31"},

    // About croft.
    {"ops", "", command_ops, "List the operations of ONNX and MLIR that models may use.",
     "croft ops | grep -i gelu"},
    {"manual", "", command_manual, "Print the man page.", "croft manual | man -l -"},
    {"completion", "SHELL", command_completion,
     "Print the completion script for bash, zsh or fish.",
     "croft completion bash > ~/.local/share/bash-completion/completions/croft"},
};

const Command *command_at(int number) {
    return (size_t)number < COUNT_OF(COMMANDS) ? &COMMANDS[number] : NULL;
}

static void print_commands(FILE *stream) {
    fputs("croft compiles ML models on a farm, and runs them on CPUs and GPUs.\n\n"
          "usage: croft COMMAND [OPERAND]... [FLAG]...\n\n",
          stream);
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++) {
        const char *summary = COMMANDS[i].summary;
        fprintf(stream, "  %-13s %.*s\n", COMMANDS[i].name, (int)strcspn(summary, "\n"), summary);
    }
    fputs("\n`croft COMMAND --help` shows a command's flags and an example.\n"
          "CROFT_HOME holds all local state. CROFT_FARM names a coordinator, and CROFT_TOKEN\n"
          "its token. The exit status is 1 for refused or failed work, 2 for wrong usage, and\n"
          "3 if the farm was unreachable.\n",
          stream);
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
        const char *name = COMMANDS[i].name;
        if (strncmp(name, word, length) == 0 && name[length] == ' ') {
            buffer_format(&seconds, "%s%s", seconds.size > 0 ? ", " : "", name + length + 1);
        }
    }
    return seconds.size > 0
               ? FAIL(error, STATUS_USAGE, "%s needs one of: %s", word, buffer_text(&seconds))
               : FAIL(error, STATUS_USAGE, "there is no command \"%s\"", word);
}

static Status dispatch(Invocation *invocation, int count, char *const *words, Error *error) {
    bool help = asks_for_help(words[0]) && count > 1;
    words += help;
    count -= help;
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++) {
        int taken = name_words(&COMMANDS[i], count, words);
        if (taken == 0) {
            continue;
        }
        invocation->command = &COMMANDS[i];
        if (!help) {
            TRY(invocation_parse(invocation, count - taken, words + taken, error));
        }
        if (help || flag_given(invocation, FLAG_HELP)) {
            command_print_help(&COMMANDS[i], stdout);
            return STATUS_OK;
        }
        return COMMANDS[i].run(invocation, error);
    }
    if (asks_for_help(words[count - 1])) {
        print_commands(stdout);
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
    if (argc < 2) {
        print_commands(stderr);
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
