#include "runner/library/generate/sequence.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/seed.h"

static Status check_sampling(const CroftSampling *sampling, Error *error) {
    const struct {
        const char *name;
        double value, least, most;
    } numbers[] = {
        {"temperature", sampling->temperature, 0, 1000},
        {"top_k", sampling->top_k, 0, INT32_MAX},
        {"top_p", sampling->top_p, 0, 1},
        {"min_p", sampling->min_p, 0, 1},
        {"repetition_penalty", sampling->repetition_penalty, 0, 1000},
        {"presence_penalty", sampling->presence_penalty, -1000, 1000},
        {"frequency_penalty", sampling->frequency_penalty, -1000, 1000},
        {"stop_count", sampling->stop_count, 0, sampling->stop_tokens ? INT32_MAX : 0},
    };
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        if (!(numbers[i].value >= numbers[i].least && numbers[i].value <= numbers[i].most)) {
            return FAIL(error, STATUS_INVALID, "%s is %g, but must be from %.0f to %.0f",
                        numbers[i].name, numbers[i].value, numbers[i].least, numbers[i].most);
        }
    }
    return sampling->new_tokens >= 0 ? STATUS_OK
                                     : FAIL(error, STATUS_INVALID, "new_tokens is negative");
}

static Status check_prompt(const CroftRequest *request, const CroftGeneratorFacts *facts,
                           Error *error) {
    if (!request->prompt || request->prompt_count < 1) {
        return FAIL(error, STATUS_INVALID, "a prompt needs at least one token");
    }
    if (request->prompt_count > facts->context) {
        return FAIL(error, STATUS_TOO_LARGE,
                    "the context is full: it holds %" PRId64 " tokens, and the prompt has %" PRId64,
                    facts->context, request->prompt_count);
    }
    for (int64_t i = 0; i < request->prompt_count; i++) {
        if (request->prompt[i] < 0 || request->prompt[i] >= facts->vocabulary) {
            return FAIL(error, STATUS_INVALID,
                        "the prompt has token id %d, but the model's ids are from 0 to %" PRId64,
                        request->prompt[i], facts->vocabulary - 1);
        }
    }
    return STATUS_OK;
}

static bool has_penalty(const CroftSampling *sampling) {
    return (sampling->repetition_penalty != 0 && sampling->repetition_penalty != 1) ||
           sampling->presence_penalty != 0 || sampling->frequency_penalty != 0;
}

static void note_prompt(Sequence *sequence, int64_t vocabulary) {
    SCOPED(Arena) scratch = {0};
    bool *is_seen = NEW_ARRAY(&scratch, bool, vocabulary);
    FOR_EACH (token, sequence->tokens) {
        if (!is_seen[*token]) {
            is_seen[*token] = true;
            PUSH(&sequence->arena, &sequence->seen, (SeenToken){*token});
        }
    }
}

Status sequence_create(const CroftRequest *request, const CroftGeneratorFacts *facts,
                       Sequence **sequence, Error *error) {
    CroftSampling sampling = request->sampling ? *request->sampling : facts->sampling;
    TRY(check_sampling(&sampling, error));
    TRY(check_prompt(request, facts, error));
    Sequence *made = *sequence = calloc(1, sizeof **sequence);
    if (!made) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    if (sampling.stop_count) {
        sampling.stop_tokens = arena_copy(&made->arena, sampling.stop_tokens,
                                          (size_t)sampling.stop_count * sizeof(int32_t));
    }
    sampling.seed = sampling.has_seed ? sampling.seed : (uint64_t)random_integer();
    // A GPU would take a smaller one for 0, and then divide by it.
    sampling.temperature = sampling.temperature < FLT_MIN ? 0 : sampling.temperature;
    made->sampling = sampling;
    made->logits = request->logits;
    made->tokens.items =
        arena_copy(&made->arena, request->prompt, (size_t)request->prompt_count * sizeof(int32_t));
    made->tokens.count = made->tokens.capacity = made->prompt_count = (int)request->prompt_count;
    if (has_penalty(&sampling)) {
        note_prompt(made, facts->vocabulary);
    }
    return STATUS_OK;
}

Choice sequence_choice(const Sequence *sequence) {
    enum { DROPPED_BITS = 7 }; // a float holds the rest exactly, with the half that is added
    int new_count = sequence->tokens.count - sequence->prompt_count;
    Seed seed = {true, sequence->sampling.seed, (uint64_t)new_count};
    float draw = ((float)(seed_word(&seed, SEED_WORD_FRESH) >> DROPPED_BITS) + 0.5F) /
                 (float)((SEED_WORD_MAX >> DROPPED_BITS) + 1);
    return (Choice){&sequence->sampling, sequence->seen.items, sequence->seen.count, draw,
                    new_count == 0 ? sequence->logits : NULL};
}

static void note_new_token(Sequence *sequence, int32_t token) {
    FOR_EACH (seen, sequence->seen) {
        if (seen->token == token) {
            seen->new_count++;
            return;
        }
    }
    PUSH(&sequence->arena, &sequence->seen, (SeenToken){token, 1});
}

CroftEnding sequence_append(Sequence *sequence, int32_t token, int64_t context) {
    const CroftSampling *sampling = &sequence->sampling;
    PUSH(&sequence->arena, &sequence->tokens, token);
    if (has_penalty(sampling)) {
        note_new_token(sequence, token);
    }
    for (int i = 0; i < sampling->stop_count; i++) {
        if (sampling->stop_tokens[i] == token) {
            return CROFT_AT_STOP_TOKEN;
        }
    }
    if (sequence->tokens.count - sequence->prompt_count == sampling->new_tokens) {
        return CROFT_AT_LIMIT;
    }
    return sequence->tokens.count > context ? CROFT_CONTEXT_FULL : CROFT_NOT_ENDED;
}

void sequence_release(Sequence *sequence) {
    if (sequence) {
        Arena_release(&sequence->arena);
        free(sequence);
    }
}
