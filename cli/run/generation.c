#include "cli/run/generation.h"

#include <inttypes.h>

#include "cli/run/library_call.h"

Status generation_check_flags(const Invocation *invocation, Error *error) {
    for (Flag flag = 0; (int)flag < FLAG_COUNT && !prompts_are_given(invocation); flag++) {
        if (flag != FLAG_SEED && ((SAMPLING_FLAGS >> flag) & 1) && flag_given(invocation, flag)) {
            return FAIL(error, STATUS_USAGE, "--%s needs --prompt or --tokens",
                        flag_info(flag)->name);
        }
    }
    return STATUS_OK;
}

// What the flags do not say is as the model's settings have it, but for the temperature.
static Status read_sampling(const Invocation *invocation, CroftSampling *sampling, Error *error) {
    int64_t top_k = sampling->top_k;
    int64_t seed = 0;
    sampling->temperature = 0;
    sampling->new_tokens = DEFAULT_NEW_TOKENS;
    TRY(flag_integer(invocation, FLAG_NEW_TOKENS, 1, INT32_MAX, &sampling->new_tokens, error));
    TRY(flag_integer(invocation, FLAG_TOP_K, 0, INT32_MAX, &top_k, error));
    TRY(flag_integer(invocation, FLAG_SEED, 0, INT64_MAX, &seed, error));
    sampling->top_k = (int32_t)top_k;
    sampling->seed = (uint64_t)seed;
    sampling->has_seed = flag_given(invocation, FLAG_SEED);
    TRY(flag_real(invocation, FLAG_TEMPERATURE, &sampling->temperature, error));
    TRY(flag_real(invocation, FLAG_TOP_P, &sampling->top_p, error));
    TRY(flag_real(invocation, FLAG_MIN_P, &sampling->min_p, error));
    TRY(flag_real(invocation, FLAG_REPETITION_PENALTY, &sampling->repetition_penalty, error));
    TRY(flag_real(invocation, FLAG_PRESENCE_PENALTY, &sampling->presence_penalty, error));
    return flag_real(invocation, FLAG_FREQUENCY_PENALTY, &sampling->frequency_penalty, error);
}

static Status read_stop_tokens(const Invocation *invocation, bool stops, CroftSampling *sampling,
                               Error *error) {
    Prompt tokens = {0};
    for (int i = 0; stops && i < sampling->stop_count; i++) {
        PUSH(invocation->arena, &tokens, sampling->stop_tokens[i]);
    }
    FOR_EACH (text, invocation->flags[FLAG_STOP_TOKENS]) {
        TRY(prompt_parse(invocation->arena, FLAG_STOP_TOKENS, *text, &tokens, error));
    }
    sampling->stop_tokens = tokens.items;
    sampling->stop_count = tokens.count;
    return STATUS_OK;
}

Status generation_open(Generation *generation, const Invocation *invocation, CroftModel *model,
                       bool stops, Error *error) {
    Arena *arena = generation->arena = invocation->arena;
    for (int i = 0; croft_model_file_at(model, i); i++) {
        PUSH(arena, &generation->files, *croft_model_file_at(model, i));
    }
    TRY(prompts_read(invocation, generation->files, &generation->prompts, error));
    int count = generation->prompts.count;
    CroftGeneratorOptions options = {.sequences = count};
    TRY(flag_integer(invocation, FLAG_CONTEXT, 1, INT32_MAX, &options.context, error));
    CroftError told;
    TRY(library_outcome(croft_generator_open(model, &options, &generation->generator, &told), &told,
                        error));
    const CroftGeneratorFacts *facts = croft_generator_facts(generation->generator);
    generation->sampling = facts->sampling;
    TRY(read_sampling(invocation, &generation->sampling, error));
    TRY(read_stop_tokens(invocation, stops, &generation->sampling, error));
    generation->new_tokens = NEW_ARRAY(arena, Prompt, count);
    generation->logits =
        (HostTensor){count == 1 ? (TensorType){ELEMENT_F32, 1, {facts->vocabulary}}
                                : (TensorType){ELEMENT_F32, 2, {count, facts->vocabulary}},
                     NEW_ARRAY(arena, float, count * facts->vocabulary)};
    return STATUS_OK;
}

// Their ids follow each other.
static Status add_prompts(Generation *generation, int64_t *first_id, Error *error) {
    int64_t vocabulary = croft_generator_facts(generation->generator)->vocabulary;
    for (int i = 0; i < generation->prompts.count; i++) {
        const Prompt *prompt = &generation->prompts.items[i];
        CroftSampling sampling = generation->sampling;
        sampling.seed += (uint64_t)i;
        float *logits = (float *)generation->logits.data + (i * vocabulary);
        CroftRequest request = {prompt->items, prompt->count, &sampling,
                                generation->wants_logits ? logits : NULL};
        CroftError told;
        TRY(library_outcome(
            croft_generator_add(generation->generator, &request, i ? NULL : first_id, &told), &told,
            error));
        generation->new_tokens[i].count = 0;
    }
    return STATUS_OK;
}

Status generation_run(Generation *generation, Error *error) {
    const CroftGeneratorFacts *facts = croft_generator_facts(generation->generator);
    int64_t first_id = 0;
    croft_generator_clear(generation->generator);
    TRY(add_prompts(generation, &first_id, error));
    while (facts->running > 0) {
        const CroftToken *tokens = NULL;
        int count = 0;
        CroftError told;
        TRY(library_outcome(croft_generator_step(generation->generator, &tokens, &count, &told),
                            &told, error));
        for (const CroftToken *token = tokens; token < tokens + count; token++) {
            int64_t number = token->sequence - first_id;
            PUSH(generation->arena, &generation->new_tokens[number], token->token);
            if (token->ending == CROFT_CONTEXT_FULL) {
                return FAIL(error, STATUS_TOO_LARGE,
                            "the context is full: it holds %" PRId64
                            " tokens, and there were %d in the prompt and %d new ones",
                            facts->context, generation->prompts.items[number].count,
                            generation->new_tokens[number].count);
            }
        }
    }
    return STATUS_OK;
}

void generation_start_timing(Generation *generation) {
    if (generation->generator) {
        generation->at_start = *croft_generator_facts(generation->generator);
    }
}

void generation_stop_timing(Generation *generation) {
    if (generation->generator) {
        generation->at_stop = *croft_generator_facts(generation->generator);
    }
}

static double rate(int64_t tokens, double seconds) {
    return seconds > 0 ? (double)tokens / seconds : 0;
}

static double prompt_rate(const Generation *generation) {
    return rate(generation->at_stop.prompt_tokens - generation->at_start.prompt_tokens,
                generation->at_stop.prompt_seconds - generation->at_start.prompt_seconds);
}

static double step_rate(const Generation *generation) {
    return rate(generation->at_stop.step_tokens - generation->at_start.step_tokens,
                generation->at_stop.step_seconds - generation->at_start.step_seconds);
}

json_t *generation_rates(const Generation *generation) {
    return json_pack("{s:f, s:f}", "prompt_tokens_per_second", prompt_rate(generation),
                     "new_tokens_per_second", step_rate(generation));
}

void generation_print_rates(const Generation *generation, FILE *stream) {
    fprintf(stream, "%.1f tokens a second in the prompt, and %.1f after it\n",
            prompt_rate(generation), step_rate(generation));
}

void Generation_release(Generation *generation) {
    croft_generator_close(generation->generator);
}
