// Generators: which sequences each call of the model continues.
#include <inttypes.h>
#include <stdlib.h>

#include "base/integer.h"
#include "base/no_memory.h"
#include "base/stopwatch.h"
#include "runner/library/generate/settings.h"
#include "runner/library/generate/slots.h"

enum {
    DEFAULT_SEQUENCES = 8,
    MAX_SEQUENCES = 1024,
    DEFAULT_CHUNK_TOKENS = 512,
    MAX_CONTEXT = 1 << 24,
};

struct CroftGenerator {
    Arena arena;
    CroftModel *model;
    CroftGeneratorOptions options;
    CroftGeneratorFacts facts;
    int64_t short_context; // 0 unless the model takes long_context
    Decoder decoder;
    Sampler sampler;
    Slots slots;
    Sequence *waiting, **end_of_waiting; // for a slot, in the order in which they came
    int waiting_count;
    int64_t last_id;
    int64_t read_tokens; // of prompts, since the other sequences last had a step
    // Each has room for every slot.
    DecoderRow *rows;
    Choice *choices;
    CroftToken *tokens;
    int token_count;
};

static Status open_parts(void *context, Error *error) {
    CroftGenerator *generator = context;
    CroftGeneratorOptions *options = &generator->options;
    Arena *arena = &generator->arena;
    if (options->sequences < 0 || options->sequences > MAX_SEQUENCES || options->context < 0 ||
        options->chunk_tokens < 0) {
        return FAIL(
            error, STATUS_INVALID,
            "sequences must be from 0 to %d, and context and chunk_tokens cannot be negative",
            MAX_SEQUENCES);
    }
    options->sequences = options->sequences ? options->sequences : DEFAULT_SEQUENCES;
    options->chunk_tokens = options->chunk_tokens ? options->chunk_tokens : DEFAULT_CHUNK_TOKENS;
    TRY(decoder_open(&generator->decoder, generator->model, error));
    TRY(sampler_open(&generator->sampler, generator->model, generator->decoder.vocabulary, error));
    Settings settings;
    TRY(settings_read(generator->model, arena, &settings, error));
    int64_t most = settings.context ? smaller(settings.context, MAX_CONTEXT) : MAX_CONTEXT;
    if (options->context > most) {
        return FAIL(error, STATUS_INVALID, "the context of %s holds at most %" PRId64 " tokens",
                    generator->model->signature.name, most);
    }
    generator->facts = (CroftGeneratorFacts){options->context ? options->context : most,
                                             generator->decoder.vocabulary, settings.sampling};
    generator->short_context = generator->decoder.takes_long_context ? settings.short_context : 0;
    slots_open(&generator->slots, &generator->decoder, options->sequences,
               generator->facts.context);
    generator->rows = NEW_ARRAY(arena, DecoderRow, options->sequences);
    generator->choices = NEW_ARRAY(arena, Choice, options->sequences);
    generator->tokens = NEW_ARRAY(arena, CroftToken, options->sequences);
    return STATUS_OK;
}

CroftStatus croft_generator_open(CroftModel *model, const CroftGeneratorOptions *options,
                                 CroftGenerator **generator, CroftError *error) {
    Error cause;
    CroftGenerator *made = *generator = model ? calloc(1, sizeof **generator) : NULL;
    if (!made) {
        return conclude(model ? FAIL(&cause, STATUS_EXHAUSTED, "out of memory")
                              : FAIL(&cause, STATUS_INVALID, "the model is NULL"),
                        &cause, error);
    }
    model->sharers++;
    made->model = model;
    made->options = options ? *options : made->options;
    made->end_of_waiting = &made->waiting;
    Status status = no_memory_catch(open_parts, made, &cause);
    if (status != STATUS_OK) {
        croft_generator_close(made);
        *generator = NULL;
    }
    return conclude(status, &cause, error);
}

const CroftGeneratorFacts *croft_generator_facts(const CroftGenerator *generator) {
    return &generator->facts;
}

typedef struct {
    const CroftRequest *request;
    const CroftGeneratorFacts *facts;
    Sequence *sequence;
} Addition;

static Status create_sequence(void *context, Error *error) {
    Addition *addition = context;
    return sequence_create(addition->request, addition->facts, &addition->sequence, error);
}

CroftStatus croft_generator_add(CroftGenerator *generator, const CroftRequest *request,
                                int64_t *sequence, CroftError *error) {
    Error cause;
    if (!generator || !request) {
        return conclude(FAIL(&cause, STATUS_INVALID, "the generator or the request is NULL"),
                        &cause, error);
    }
    Addition addition = {request, &generator->facts};
    Status status = no_memory_catch(create_sequence, &addition, &cause);
    if (status != STATUS_OK) {
        sequence_release(addition.sequence);
        return conclude(status, &cause, error);
    }
    addition.sequence->id = ++generator->last_id;
    *generator->end_of_waiting = addition.sequence;
    generator->end_of_waiting = &addition.sequence->next;
    generator->waiting_count++;
    generator->facts.running++;
    if (sequence) {
        *sequence = addition.sequence->id;
    }
    return CROFT_OK;
}

static Sequence *stop_waiting(CroftGenerator *generator, Sequence **link) {
    Sequence *sequence = *link;
    *link = sequence->next;
    generator->end_of_waiting = sequence->next ? generator->end_of_waiting : link;
    generator->waiting_count--;
    return sequence;
}

static void end_sequence(CroftGenerator *generator, Slot *slot) {
    sequence_release(slot->sequence);
    slot->sequence = NULL;
    generator->facts.running--;
}

void croft_generator_remove(CroftGenerator *generator, int64_t sequence) {
    FOR_EACH (slot, generator->slots) {
        if (slot->sequence && slot->sequence->id == sequence) {
            end_sequence(generator, slot);
            return;
        }
    }
    for (Sequence **link = &generator->waiting; *link; link = &(*link)->next) {
        if ((*link)->id == sequence) {
            sequence_release(stop_waiting(generator, link));
            generator->facts.running--;
            return;
        }
    }
}

void croft_generator_clear(CroftGenerator *generator) {
    while (generator->waiting) {
        sequence_release(stop_waiting(generator, &generator->waiting));
    }
    slots_clear(&generator->slots);
    generator->facts.running = 0;
    generator->read_tokens = 0;
}

static bool is_long(const CroftGenerator *generator, const Sequence *sequence) {
    return generator->short_context && sequence->tokens.count > generator->short_context;
}

static int64_t unread_count(const Slot *slot) {
    return slot->sequence->tokens.count - slot->cached.count;
}

// Whether it has a sequence that needs more than a step with the others.
static bool is_reading(const Slot *slot) {
    const Sequence *sequence = slot->sequence;
    return sequence && (unread_count(slot) > 1 || sequence->tokens.count == sequence->prompt_count);
}

static bool is_stepping(const Slot *slot) {
    return slot->sequence && !is_reading(slot);
}

static int count_slots(const CroftGenerator *generator, bool (*counts)(const Slot *slot)) {
    int count = 0;
    FOR_EACH (slot, generator->slots) {
        count += counts(slot);
    }
    return count;
}

// The first from `first` on, which there must be.
static int find_slot(const CroftGenerator *generator, bool (*counts)(const Slot *slot), int first) {
    while (!counts(&generator->slots.items[first])) {
        first++;
    }
    return first;
}

static Status take_token(CroftGenerator *generator, Slot *slot, int32_t token, Error *error) {
    if (token < 0) {
        return FAIL(error, STATUS_FAILED, "the logits of %s are NaN or infinite at position %d",
                    generator->model->signature.name, slot->cached.count - 1);
    }
    CroftEnding ending = sequence_append(slot->sequence, token, generator->facts.context);
    generator->tokens[generator->token_count++] = (CroftToken){slot->sequence->id, token, ending};
    if (ending != CROFT_NOT_ENDED) {
        end_sequence(generator, slot);
    } else if (is_long(generator, slot->sequence) != slot->long_context) {
        // Its keys were turned by the short factors, and must all be made again.
        slot->long_context = true;
        slot->cached.count = 0;
    }
    return STATUS_OK;
}

// One call, for the next `length` tokens of each of `count` slots, which are in their places.
static Status continue_slots(CroftGenerator *generator, int first, int count, int64_t length,
                             Error *error) {
    Slot *slots = generator->slots.items + first;
    for (int i = 0; i < count; i++) {
        int past = slots[i].cached.count;
        generator->rows[i] =
            (DecoderRow){slots[i].sequence->tokens.items + past, past, slots[i].long_context};
        generator->choices[i] = sequence_choice(slots[i].sequence);
    }
    DecoderCall call = {slots_cache(&generator->slots, first), generator->rows, count, length,
                        length == unread_count(slots)};
    const CroftTensor *logits = NULL;
    TRY(decoder_call(&generator->decoder, &call, &logits, error));
    TRY(call.wants_logits ? sampler_choose(&generator->sampler, logits, generator->choices, error)
                          : STATUS_OK);
    for (int i = 0; i < count; i++) {
        slots_advance(&generator->slots, first + i, length);
        TRY(call.wants_logits ? take_token(generator, &slots[i], generator->choices[i].token, error)
                              : STATUS_OK);
    }
    return STATUS_OK;
}

static Status read_chunk(CroftGenerator *generator, Error *error) {
    int number = find_slot(generator, is_reading, 0);
    const Slot *slot = &generator->slots.items[number];
    // Chunks are of about one length, so that the last is not a slow call of a few tokens.
    int64_t unread = unread_count(slot);
    int64_t length = ceil_divide(unread, ceil_divide(unread, generator->options.chunk_tokens));
    TRY(slots_place(&generator->slots, &number, 0, slot->cached.count + length, error));
    generator->read_tokens += length;
    generator->facts.prompt_tokens += length;
    return continue_slots(generator, number, 1, length, error);
}

static Status step_all(CroftGenerator *generator, int count, Error *error) {
    Slots *slots = &generator->slots;
    generator->read_tokens = 0;
    generator->facts.step_tokens += count;
    // Those that lie in the call's rows stay there, and the others fill the gaps.
    for (int row = 0, number = -1; row < count; row++) {
        if (slots->shared) {
            number =
                is_stepping(&slots->items[row]) ? row : find_slot(generator, is_stepping, count);
        } else {
            number = find_slot(generator, is_stepping, number + 1);
        }
        TRY(slots_place(slots, &number, row, slots->items[number].cached.count + 1, error));
        TRY(slots->shared ? STATUS_OK : continue_slots(generator, number, 1, 1, error));
    }
    return slots->shared ? continue_slots(generator, 0, count, 1, error) : STATUS_OK;
}

static Status admit(CroftGenerator *generator, Error *error) {
    Sequence *sequence = stop_waiting(generator, &generator->waiting);
    int64_t reused = 0;
    TRY(slots_admit(&generator->slots, sequence, is_long(generator, sequence),
                    generator->waiting_count, &reused, error));
    generator->facts.reused_tokens += reused;
    return STATUS_OK;
}

// Prompts are read one at a time, so each can reuse those before it. After a chunk's worth of
// them, the sequences that are under way get a token.
static Status step(void *context, Error *error) {
    CroftGenerator *generator = context;
    double start = stopwatch_seconds();
    int stepping = count_slots(generator, is_stepping);
    bool has_prompt = count_slots(generator, is_reading) > 0;
    bool admits = !has_prompt && generator->waiting && stepping < generator->options.sequences;
    bool is_due = stepping > 0 && 2 * generator->read_tokens > generator->options.chunk_tokens;
    if ((has_prompt || admits) && !is_due) {
        TRY(admits ? admit(generator, error) : STATUS_OK);
        TRY(read_chunk(generator, error));
        generator->facts.prompt_seconds += stopwatch_seconds() - start;
    } else if (stepping > 0) {
        TRY(step_all(generator, stepping, error));
        generator->facts.step_seconds += stopwatch_seconds() - start;
    }
    return STATUS_OK;
}

CroftStatus croft_generator_step(CroftGenerator *generator, const CroftToken **tokens, int *count,
                                 CroftError *error) {
    Error cause;
    generator->token_count = 0;
    Status status = no_memory_catch(step, generator, &cause);
    if (status != STATUS_OK) {
        croft_generator_clear(generator);
    }
    *tokens = generator->tokens;
    *count = status == STATUS_OK ? generator->token_count : 0;
    return conclude(status, &cause, error);
}

void croft_generator_close(CroftGenerator *generator) {
    if (!generator) {
        return;
    }
    croft_generator_clear(generator);
    Slots_release(&generator->slots);
    Sampler_release(&generator->sampler);
    Decoder_release(&generator->decoder);
    Arena_release(&generator->arena);
    croft_model_close(generator->model);
    free(generator);
}
