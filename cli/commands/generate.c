// croft generate: continues prompts of tokens with a language model.
#include "base/npy.h"
#include "cli/run/callable.h"
#include "cli/run/profile.h"

static json_t *json_of_tokens(const Prompt *tokens) {
    json_t *list = json_array();
    FOR_EACH (token, *tokens) {
        json_array_append_new(list, json_integer(*token));
    }
    return list;
}

static Status print_report(const Callable *callable, const Profile *profile, Error *error) {
    const Generation *generation = &callable->generation;
    json_t *sequences = json_array();
    for (int i = 0; i < generation->prompts.count; i++) {
        json_array_append_new(sequences, json_of_tokens(&generation->new_tokens[i]));
    }
    json_int_t build = callable->build;
    json_t *report =
        json_pack("{s:o?, s:s, s:O, s:o, s:o*}", "build", build ? json_integer(build) : NULL,
                  "target", callable->target, "tokens", json_array_get(sequences, 0), "sequences",
                  sequences, "profile", profile ? profile_json(profile) : NULL);
    json_object_update_new(report, generation_rates(generation));
    return print_json(report, error);
}

static Status print_lines(const Generation *generation, const Profile *profile, Error *error) {
    for (int i = 0; i < generation->prompts.count; i++) {
        FOR_EACH (token, generation->new_tokens[i]) {
            printf("%s%d", token == generation->new_tokens[i].items ? "" : ",", *token);
        }
        putchar('\n');
    }
    if (profile) {
        profile_print(profile);
    }
    TRY(flush_output(error));
    generation_print_rates(generation, stderr);
    return STATUS_OK;
}

static Status command_generate(const Invocation *invocation, Error *error) {
    const char *logits = flag_text(invocation, FLAG_LOGITS, NULL);
    if (!prompts_are_given(invocation) || !flag_given(invocation, FLAG_NEW_TOKENS)) {
        return FAIL(error, STATUS_USAGE, "generate needs --new-tokens, and --tokens or --prompt");
    }
    if (logits && (logits[0] != '@' || !logits[1])) {
        return FAIL(error, STATUS_USAGE, "--logits takes a file, as in @last.npy");
    }
    SCOPED(Callable) callable = {.stops = !flag_given(invocation, FLAG_NO_STOP)};
    TRY(callable_open(&callable, invocation, error));
    callable.generation.wants_logits = logits;
    bool profiled = flag_given(invocation, FLAG_PROFILE);
    croft_model_profile(callable.library.model, profiled);
    TRY(callable_call_first(&callable, error));
    generation_stop_timing(&callable.generation);
    TRY(logits ? npy_write(logits + 1, &callable.generation.logits, error) : STATUS_OK);
    Profile profile =
        profile_read(invocation->arena, callable.library.model, &callable.file.model, 1);
    return invocation->json ? print_report(&callable, profiled ? &profile : NULL, error)
                            : print_lines(&callable.generation, profiled ? &profile : NULL, error);
}

static const FlagHelp GENERATE_HELP[] = {
    {FLAG_NEW_TOKENS, "the most tokens to generate for each prompt (required)"},
    {FLAG_FUNCTION, "the model's function to use (default: generate)"},
    {FLAG_DEVICE, HELP_OF_REAL_DEVICE},
    {0},
};

const Command COMMAND_GENERATE = {
    .name = "generate",
    .operands = "REF|MODEL",
    .run = command_generate,
    .summary = "Generate token ids with a language model.",
    .details =
        "It needs --new-tokens, and --tokens or --prompt. Several prompts run as one batch. No "
        "chat template is applied, and the output is token ids: use `croft chat` for text.",
    .examples = "croft generate model.gguf --tokens=1,4093,198 --new-tokens=32",
    .flags = MODEL_FLAGS | DEVICE_FLAGS | SAMPLING_FLAGS | PROMPT_FLAGS | FLAG_BIT(STOP_TOKENS) |
             FLAG_BIT(NO_STOP) | FLAG_BIT(LOGITS) | FLAG_BIT(FARM) | FLAG_BIT(FUNCTION) |
             FLAG_BIT(TRACE) | FLAG_BIT(GUARD_PAGES) | FLAG_BIT(PROFILE),
    .repeats = MODEL_LISTS | PROMPT_FLAGS | FLAG_BIT(STOP_TOKENS),
    .reworded = GENERATE_HELP,
};
