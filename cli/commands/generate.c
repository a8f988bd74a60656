// croft generate: continues prompts with a language model.
#include "base/npy.h"
#include "cli/run/callable.h"
#include "cli/run/profile.h"

static Status print_report(const Callable *callable, const Profile *profile, Error *error) {
    const Generation *generation = &callable->generation;
    json_t *sequences = json_array();
    for (int i = 0; i < generation->prompts.count; i++) {
        json_array_append_new(sequences, prompt_json(&generation->new_tokens[i]));
    }
    json_int_t build = callable->build;
    json_t *report =
        json_pack("{s:o?, s:s, s:O, s:o, s:o*}", "build", build ? json_integer(build) : NULL,
                  "target", callable->target, "tokens", json_array_get(sequences, 0), "sequences",
                  sequences, "profile", profile ? profile_json(profile) : NULL);
    json_object_update_new(report, generation_rates(generation));
    return print_json(report, error);
}

static void print_ids(const Generation *generation) {
    for (int i = 0; i < generation->prompts.count; i++) {
        FOR_EACH (token, generation->new_tokens[i]) {
            printf("%s%d", token == generation->new_tokens[i].items ? "" : ",", *token);
        }
        putchar('\n');
    }
}

static Status print_lines(const Callable *callable, const Profile *profile, Error *error) {
    const Generation *generation = &callable->generation;
    if (flag_given(callable->invocation, FLAG_PROMPT)) {
        TRY(prompts_print_continuations(callable->invocation, generation->files,
                                        generation->prompts, generation->new_tokens, error));
    } else {
        print_ids(generation);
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
    if (!prompts_are_given(invocation)) {
        return FAIL(error, STATUS_USAGE, "generate needs --prompt or --tokens");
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
                            : print_lines(&callable, profiled ? &profile : NULL, error);
}

static const FlagHelp GENERATE_HELP[] = {
    {FLAG_FUNCTION, "the model's function to use (default: generate)"},
    {FLAG_DEVICE, HELP_OF_REAL_DEVICE},
    {0},
};

const Command COMMAND_GENERATE = {
    .name = "generate",
    .operands = "REF|MODEL",
    .run = command_generate,
    .summary = "Continue a text, or a list of token ids, with a language model.",
    .details = "It prints text for --prompt, and token ids for --tokens or with --json. Several "
               "prompts run as one batch. No chat template is applied: `croft chat` does that.",
    .examples = "croft generate model.gguf --prompt='Once upon a time'\n"
                "croft generate model.gguf --tokens=1,4093,198 --new-tokens=100",
    .flags = MODEL_FLAGS | DEVICE_FLAGS | SAMPLING_FLAGS | PROMPT_FLAGS | FLAG_BIT(STOP_TOKENS) |
             FLAG_BIT(NO_STOP) | FLAG_BIT(LOGITS) | FLAG_BIT(FARM) | FLAG_BIT(FUNCTION) |
             FLAG_BIT(TRACE) | FLAG_BIT(GUARD_PAGES) | FLAG_BIT(PROFILE),
    .repeats = MODEL_LISTS | PROMPT_FLAGS | FLAG_BIT(STOP_TOKENS),
    .reworded = GENERATE_HELP,
};
