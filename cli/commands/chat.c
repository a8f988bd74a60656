// croft chat: a conversation with a language model, or a server of such. This half brings the
// build to the device, and the Python package does the rest.
#include <ctype.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "cli/device_choice.h"
#include "cli/farm_choice.h"
#include "cli/model_choice.h"
#include "cli/pulling.h"
#include "cli/python.h"
#include "cli/run/generation.h"
#include "submit/submission.h"

#define DEFAULT_ADDRESS "127.0.0.1:8000"

// The flags that become the fields of the package's Sampling, or the options of its Generator. A
// whole number has its least and its greatest.
static const struct {
    Flag flag;
    const char *group, *key;
    int64_t least, most;
} NUMBERS[] = {
    {FLAG_TEMPERATURE, "settings", "temperature"},
    {FLAG_TOP_P, "settings", "top_p"},
    {FLAG_MIN_P, "settings", "min_p"},
    {FLAG_REPETITION_PENALTY, "settings", "repetition_penalty"},
    {FLAG_PRESENCE_PENALTY, "settings", "presence_penalty"},
    {FLAG_FREQUENCY_PENALTY, "settings", "frequency_penalty"},
    {FLAG_TOP_K, "settings", "top_k", 0, INT32_MAX},
    {FLAG_SEED, "settings", "seed", 0, INT64_MAX},
    {FLAG_NEW_TOKENS, "settings", "new_tokens", 1, INT32_MAX},
    {FLAG_CONTEXT, "options", "context", 1, INT32_MAX},
    {FLAG_SEQUENCES, "options", "sequences", 1, INT32_MAX},
};

static Status add_numbers(const Invocation *invocation, json_t *order, Error *error) {
    for (size_t i = 0; i < COUNT_OF(NUMBERS); i++) {
        int64_t whole = 0;
        float real = 0;
        TRY(NUMBERS[i].most ? flag_integer(invocation, NUMBERS[i].flag, NUMBERS[i].least,
                                           NUMBERS[i].most, &whole, error)
                            : flag_real(invocation, NUMBERS[i].flag, &real, error));
        if (flag_given(invocation, NUMBERS[i].flag)) {
            json_object_set_new(json_object_get(order, NUMBERS[i].group), NUMBERS[i].key,
                                NUMBERS[i].most ? json_integer(whole) : json_real(real));
        }
    }
    return STATUS_OK;
}

static Status check_usage(const Invocation *invocation, Error *error) {
    bool listens = flag_given(invocation, FLAG_CHAT_LISTEN);
    if (listens && (flag_given(invocation, FLAG_PROMPT) || flag_given(invocation, FLAG_SYSTEM))) {
        return FAIL(
            error, STATUS_USAGE,
            "--prompt and --system cannot be used with --listen: clients send the messages");
    }
    return !listens && flag_given(invocation, FLAG_SEQUENCES)
               ? FAIL(error, STATUS_USAGE, "--sequences needs --listen")
               : STATUS_OK;
}

static const char *name_for_file(Arena *arena, const char *path) {
    size_t end = strlen(path);
    while (end > 1 && path[end - 1] == '/') {
        end--;
    }
    const char *last = basename(arena_copy(arena, path, end));
    char *name = arena_format(arena, "chat-%.100s", last);
    for (char *at = name; *at; at++) {
        *at = isascii(*at) && (isalnum(*at) || *at == '_') ? *at : '-';
    }
    return name;
}

// The package opens only builds, so a model's file becomes one, for this device alone.
static Status build_file(const Invocation *invocation, BuildRequest *request, const char **source,
                         Error *error) {
    Arena *arena = invocation->arena;
    SCOPED(ModelFile) file = {0};
    TRY(model_choice_open(&file, invocation, error));
    SCOPED(Json) labels = json_object();
    BuildOrder order = {name_for_file(arena, invocation->operands.items[0]), .labels = labels};
    PUSH(arena, &order.targets,
         arena_format(arena, "%s", target_text(&request->device->target).text));
    SCOPED(Connection) connection = {0};
    SCOPED(Json) summary = NULL;
    TRY(connection_open(&connection, NULL, error));
    TRY(submit_model(&connection, &order, &file, &summary, error));
    *source = arena_format(arena, "%s@%lld", order.name,
                           json_integer_value(json_object_get(summary, "build")));
    fprintf(stderr, "croft: built %s; next time, `croft chat %s` starts faster\n", *source,
            *source);
    TRY(reference_parse(*source, &request->reference, error));
    SCOPED(ShownSource) farm = pull_source_of(&connection);
    return pull_build(request, &farm, &(PullReport){0}, error);
}

typedef struct {
    const BuildRequest *request;
    const char *function;
} Wanted;

static Status load_function(void *context, PulledBuild *build, Error *error) {
    const Wanted *wanted = context;
    return pulled_load_function(wanted->request, build, wanted->function, &(PulledFunction){0},
                                error);
}

// Pulls the build if the device is behind.
static Status fetch_build(const Invocation *invocation, BuildRequest *request, const char *function,
                          bool *moves, Error *error) {
    const char *source = invocation->operands.items[0];
    TRY(model_choice_refuse_flags(invocation, error));
    if (bundle_is_path(source)) {
        return STATUS_OK;
    }
    TRY(as_usage(reference_parse(source, &request->reference, error), error));
    *moves = !request->reference.build &&
             (farm_url(invocation) || !build_came_from_elsewhere(request, &(Record){0}));
    SCOPED(PulledBuild) build = {0};
    Opener opener = {pull_farm_access(invocation), load_function, &(Wanted){request, function}};
    Status status = build_open(request, source, &opener, &build, error);
    if (status == STATUS_NOT_FOUND && strchr(source, '/') && !farm_url(invocation)) {
        Error cause = *error;
        return FAIL(error, status,
                    "%s. If it is on Hugging Face, fetch it with `hf download`, and give its path",
                    cause.message);
    }
    return status;
}

// Leaves `source` a bundle, or a reference that the device has. `moves` says whether a farm may
// move it to another build.
static Status settle_source(const Invocation *invocation, json_t *order, const char **source,
                            bool *moves, Error *error) {
    SCOPED(DeviceChoice) choice = {0};
    TRY(device_choice_open(&choice, invocation, error));
    BuildRequest *request = &choice.request;
    if (!request->device) {
        return FAIL(error, STATUS_USAGE,
                    "--device=reference cannot generate tokens: use cpu or vulkan");
    }
    const char *function = flag_text(invocation, FLAG_FUNCTION, CROFT_GENERATE);
    json_object_update_new(order,
                           json_pack("{s:s, s:i, s:o}", "device", choice.name, "threads",
                                     choice.options.threads, "function", json_of_text(function)));
    if (reference_is_path(*source) && !bundle_is_path(*source)) {
        return build_file(invocation, request, source, error);
    }
    Status status = fetch_build(invocation, request, function, moves, error);
    return model_choice_explain(invocation, status, error);
}

// `croft pull --watch`, which ends when this process does. The server sees what it has pulled.
static Status start_watch(const Invocation *invocation, const char *source, Error *error) {
    const char *farm = farm_url(invocation);
    const char *words[] = {"croft",
                           "pull",
                           source,
                           "--watch",
                           "--device",
                           flag_text(invocation, FLAG_DEVICE, "cpu"),
                           farm ? "--farm" : NULL,
                           farm,
                           NULL};
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && getppid() == parent &&
            dup2(STDERR_FILENO, STDOUT_FILENO) >= 0) {
            execv("/proc/self/exe", (char *const *)words);
        }
        _exit(1);
    }
    return pid > 0 ? STATUS_OK : error_from_errno(error, "cannot start a process");
}

static Status command_chat(const Invocation *invocation, Error *error) {
    TRY(check_usage(invocation, error));
    const char *address = flag_text(invocation, FLAG_CHAT_LISTEN, NULL);
    const char *prompt = flag_text(invocation, FLAG_PROMPT, NULL);
    const char *system = flag_text(invocation, FLAG_SYSTEM, NULL);
    SCOPED(Json)
    order = json_pack("{s:b, s:{}, s:{}, s:s*, s:s*, s:s*}", "json", invocation->json, "settings",
                      "options", "prompt", prompt, "system", system, "listen",
                      address && !*address ? DEFAULT_ADDRESS : address);
    // json_pack leaves out an optional text that is not UTF-8.
    if (!order || (prompt && !json_object_get(order, "prompt")) ||
        (system && !json_object_get(order, "system"))) {
        return FAIL(error, STATUS_USAGE, "--prompt, --system and --listen must be valid UTF-8");
    }
    TRY(add_numbers(invocation, order, error));
    const char *source = invocation->operands.items[0];
    bool moves = false;
    TRY(settle_source(invocation, order, &source, &moves, error));
    TRY(address && moves ? start_watch(invocation, source, error) : STATUS_OK);
    return python_become(
        json_object_set_new(order, "source", json_string(source)) == 0 ? order : NULL, error);
}

static const FlagHelp CHAT_HELP[] = {
    {FLAG_PROMPT, "answer this one message, and exit"},
    {FLAG_FUNCTION, "the model's function to use (default: generate)"},
    {FLAG_NEW_TOKENS, "the most tokens in a reply (default: until the model stops)"},
    {FLAG_TEMPERATURE, "the sampling temperature; 0 is greedy decoding (default: the model's)"},
    {FLAG_DEVICE, HELP_OF_REAL_DEVICE},
    {0},
};

const Command COMMAND_CHAT = {
    .name = "chat",
    .operands = "REF|MODEL",
    .run = command_chat,
    .summary = "Chat with a language model, or serve it with an OpenAI-compatible API.",
    .details = "Without --prompt, it reads one message from each line of standard input. It needs "
               "the Python package croft[text].\n"
               "The server switches to a new build when its tag moves. To listen on an address "
               "other than localhost, set CROFT_API_KEY.",
    .examples = "croft chat model.gguf\n"
                "croft chat smollm:prod --prompt='Why is the sky blue?'\n"
                "croft chat smollm:prod --listen=127.0.0.1:8000",
    .flags = MODEL_FLAGS | SAMPLING_FLAGS | FLAG_BIT(PROMPT) | FLAG_BIT(SYSTEM) |
             FLAG_BIT(CHAT_LISTEN) | FLAG_BIT(SEQUENCES) | FLAG_BIT(DEVICE) | FLAG_BIT(THREADS) |
             FLAG_BIT(FARM) | FLAG_BIT(FUNCTION),
    .repeats = MODEL_LISTS,
    .reworded = CHAT_HELP,
};
