#include "runner/library/generate/sampler.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "artifacts/generation.h"
#include "base/integer.h"

enum { BUCKETS_PER_UNIT = 32, BUCKETS = (SAMPLER_MAX_DISTANCE * BUCKETS_PER_UNIT) + 1 };

typedef struct {
    int32_t token;
    float distance;
    float weight;
} Candidate;

typedef struct {
    Candidate *items;
    int64_t count;
} Candidates;

// Empties the buffer, and gives it room for that many bytes.
static void *room_in(Buffer *buffer, int64_t count, size_t item_bytes) {
    buffer_clear(buffer);
    return buffer_extend(buffer, (size_t)count * item_bytes);
}

static Status no_memory(Error *error) {
    return FAIL(error, STATUS_EXHAUSTED, "out of memory for sampling");
}

static float repetition_penalty(const CroftSampling *sampling) {
    return sampling->repetition_penalty > 0 ? sampling->repetition_penalty : 1;
}

static float count_penalty(const CroftSampling *sampling, const SeenToken *seen) {
    return ((float)seen->new_count * sampling->frequency_penalty) +
           (seen->new_count > 0 ? sampling->presence_penalty : 0);
}

static float min_p_distance(const CroftSampling *sampling) {
    return sampling->min_p > 0 ? fminf(0 - logf(sampling->min_p), SAMPLER_MAX_DISTANCE)
                               : SAMPLER_MAX_DISTANCE;
}

static bool has_top_p(const CroftSampling *sampling) {
    return sampling->top_p > 0 && sampling->top_p < 1;
}

static void penalize(const Choice *choice, float *logits) {
    float factor = repetition_penalty(choice->sampling);
    for (const SeenToken *seen = choice->seen; seen < choice->seen + choice->seen_count; seen++) {
        float logit = logits[seen->token];
        logits[seen->token] =
            (logit > 0 ? logit / factor : logit * factor) - count_penalty(choice->sampling, seen);
    }
}

// The first of the greatest, or -1.
static int32_t find_greatest(const float *logits, int32_t count) {
    int32_t best = -1;
    float greatest = -INFINITY;
    for (int32_t i = 0; i < count; i++) {
        if (__builtin_expect(!(logits[i] <= greatest), 0)) {
            if (!isfinite(logits[i])) {
                return -1;
            }
            greatest = logits[i];
            best = i;
        }
    }
    return best;
}

static void keep_within(Candidates *candidates, float distance) {
    int64_t kept = 0;
    for (int64_t i = 0; i < candidates->count; i++) {
        candidates->items[kept] = candidates->items[i];
        kept += candidates->items[kept].distance <= distance;
    }
    candidates->count = kept;
}

static double total_weight(Candidates candidates) {
    double total = 0;
    for (int64_t i = 0; i < candidates.count; i++) {
        total += candidates.items[i].weight;
    }
    return total;
}

static int bucket_of(const Candidate *candidate) {
    return (int)(candidate->distance * BUCKETS_PER_UNIT);
}

static int nearest_first(const void *a, const void *b) {
    float first = ((const Candidate *)a)->distance;
    float second = ((const Candidate *)b)->distance;
    return (first > second) - (first < second);
}

// Keeps the nearest candidates whose weights reach `goal`. Only the bucket of distances in which
// they do so is sorted, in `boundary`.
static void keep_nearest(Candidates *candidates, double goal, Candidate *boundary) {
    double weights[BUCKETS] = {0};
    for (int64_t i = 0; i < candidates->count; i++) {
        weights[bucket_of(&candidates->items[i])] += candidates->items[i].weight;
    }
    int bucket = 0;
    for (; bucket < BUCKETS && weights[bucket] < goal; bucket++) {
        goal -= weights[bucket];
    }
    size_t count = 0;
    for (int64_t i = 0; i < candidates->count; i++) {
        if (bucket_of(&candidates->items[i]) == bucket) {
            boundary[count++] = candidates->items[i];
        }
    }
    qsort(boundary, count, sizeof *boundary, nearest_first);
    size_t last = 0;
    for (; last + 1 < count && boundary[last].weight < goal; last++) {
        goal -= boundary[last].weight;
    }
    keep_within(candidates, count ? boundary[last].distance : SAMPLER_MAX_DISTANCE);
}

static Status draw(Sampler *sampler, const float *logits, int32_t count, Choice *choice,
                   Error *error) {
    const CroftSampling *sampling = choice->sampling;
    Candidates kept = {room_in(&sampler->candidates, count, sizeof(Candidate))};
    Candidate *boundary = room_in(&sampler->boundary, count, sizeof(Candidate));
    if (!kept.items || !boundary) {
        return no_memory(error);
    }
    float greatest = logits[choice->token];
    for (int32_t i = 0; i < count; i++) {
        kept.items[kept.count] = (Candidate){i, (greatest - logits[i]) / sampling->temperature, 1};
        kept.count += kept.items[kept.count].distance <= SAMPLER_MAX_DISTANCE;
    }
    if (sampling->top_k > 0) {
        keep_nearest(&kept, sampling->top_k, boundary);
    }
    for (int64_t i = 0; i < kept.count; i++) {
        kept.items[i].weight = expf(-kept.items[i].distance);
    }
    if (has_top_p(sampling)) {
        keep_nearest(&kept, sampling->top_p * total_weight(kept), boundary);
    }
    keep_within(&kept, min_p_distance(sampling));
    double goal = choice->draw * total_weight(kept);
    const Candidate *chosen = kept.items;
    for (; chosen + 1 < kept.items + kept.count && chosen->weight < goal; chosen++) {
        goal -= chosen->weight;
    }
    choice->token = chosen->token;
    return STATUS_OK;
}

// The last position of a row, in f32.
static void widen(const CroftTensor *logits, const uint8_t *elements, int64_t row, float *wide) {
    size_t bytes = croft_element_bytes(logits->element);
    size_t count = (size_t)logits->dims[2];
    elements += (size_t)(((row + 1) * logits->dims[1]) - 1) * count * bytes;
    if (logits->element == CROFT_F32) {
        memcpy(wide, elements, count * bytes);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = 0;
        memcpy(&bits, elements + (i * bytes), bytes);
        wide[i] = (float)element_to_double((ElementType)logits->element, bits);
    }
}

static Status fetch(Sampler *sampler, const CroftBuffer *buffer, const uint8_t **elements,
                    Error *error) {
    *elements = croft_buffer_data(buffer);
    if (*elements) {
        return STATUS_OK;
    }
    size_t bytes = croft_buffer_bytes(buffer);
    uint8_t *copy = room_in(&sampler->fetched, (int64_t)bytes, 1);
    *elements = copy;
    return copy ? buffer_read(buffer, copy, bytes, error) : no_memory(error);
}

static Status choose_here(Sampler *sampler, const CroftTensor *logits, int row, Choice *choice,
                          const uint8_t *elements, Error *error) {
    int32_t count = (int32_t)logits->dims[2];
    float *wide = room_in(&sampler->logits, count, sizeof(float));
    if (!wide) {
        return no_memory(error);
    }
    widen(logits, elements, row, wide);
    penalize(choice, wide);
    choice->token = find_greatest(wide, count);
    return choice->token >= 0 && choice->sampling->temperature > 0
               ? draw(sampler, wide, count, choice, error)
               : STATUS_OK;
}

// The steps of a search among keys below `end`, as an input.
static CroftTensor search_steps(int32_t *steps, int64_t end) {
    int count = 0;
    for (int64_t left = end; left > 1; count++) {
        left = ceil_divide(left, SAMPLER_BRANCHES);
        steps[count] = (int32_t)left;
    }
    return (CroftTensor){CROFT_I32, 1, {count}, steps, (size_t)count * sizeof *steps};
}

static void fill_settings(const Choice *choice, int64_t vocabulary, float *settings) {
    const CroftSampling *sampling = choice->sampling;
    bool draws = sampling->temperature > 0;
    settings[SAMPLER_TEMPERATURE] = sampling->temperature;
    settings[SAMPLER_TOP_K] = draws && sampling->top_k < vocabulary ? (float)sampling->top_k : 0;
    settings[SAMPLER_TOP_P] = draws && has_top_p(sampling) ? sampling->top_p : 0;
    settings[SAMPLER_DISTANCE] = min_p_distance(sampling);
    settings[SAMPLER_DRAW] = choice->draw;
    settings[SAMPLER_REPETITION_PENALTY] = repetition_penalty(sampling);
}

static Status fill_penalties(Sampler *sampler, const Choice *choices, int64_t rows,
                             CroftTensor *inputs, Error *error) {
    int64_t width = 0;
    for (int64_t row = 0; row < rows; row++) {
        width = larger(width, choices[row].seen_count);
    }
    int32_t *tokens = room_in(&sampler->seen, rows * width, sizeof *tokens);
    float *penalties = room_in(&sampler->penalties, rows * width, sizeof *penalties);
    if (!tokens || !penalties) {
        return no_memory(error);
    }
    for (int64_t i = 0; i < rows * width; i++) {
        const Choice *choice = &choices[i / width];
        const SeenToken *seen = i % width < choice->seen_count ? &choice->seen[i % width] : NULL;
        tokens[i] = seen ? seen->token : -1;
        penalties[i] = seen ? count_penalty(choice->sampling, seen) : 0;
    }
    inputs[SAMPLER_SEEN] = (CroftTensor){CROFT_I32, 2, {rows, width}, tokens, sampler->seen.size};
    inputs[SAMPLER_PENALTIES] =
        (CroftTensor){CROFT_F32, 2, {rows, width}, penalties, sampler->penalties.size};
    return STATUS_OK;
}

static Status choose_on_gpu(Sampler *sampler, const CroftTensor *logits, Choice *choices,
                            Error *error) {
    enum { MAX_ROUNDS = 8 };
    int64_t rows = logits->dims[0];
    CroftTensor inputs[SAMPLER_INPUT_COUNT] = {[SAMPLER_LOGITS] = *logits};
    float *settings = room_in(&sampler->settings, rows * SAMPLER_SETTING_COUNT, sizeof *settings);
    int32_t *tokens = room_in(&sampler->tokens, rows, sizeof *tokens);
    TRY(settings && tokens ? fill_penalties(sampler, choices, rows, inputs, error)
                           : no_memory(error));
    inputs[SAMPLER_SETTINGS] = (CroftTensor){
        CROFT_F32, 2, {rows, SAMPLER_SETTING_COUNT}, settings, sampler->settings.size};
    bool is_set[SAMPLER_SETTING_COUNT] = {0};
    for (int64_t row = 0; row < rows; row++, settings += SAMPLER_SETTING_COUNT) {
        fill_settings(&choices[row], logits->dims[2], settings);
        for (int i = 0; i < SAMPLER_SETTING_COUNT; i++) {
            is_set[i] |= settings[i] > 0;
        }
    }
    int32_t steps[3][MAX_ROUNDS];
    inputs[SAMPLER_TOP_K_STEPS] = search_steps(steps[0], is_set[SAMPLER_TOP_K] ? INT32_MAX : 0);
    inputs[SAMPLER_TOP_P_STEPS] = search_steps(steps[1], is_set[SAMPLER_TOP_P] ? INT32_MAX : 0);
    inputs[SAMPLER_DRAW_STEPS] =
        search_steps(steps[2], is_set[SAMPLER_TEMPERATURE] ? logits->dims[2] : 0);
    CroftTensor result = {.data = tokens, .bytes = sampler->tokens.size};
    TRY(model_call(sampler->gpu_function, inputs, NULL, &result, error));
    for (int64_t row = 0; row < rows; row++) {
        choices[row].token = tokens[row] < logits->dims[2] ? tokens[row] : -1;
    }
    return STATUS_OK;
}

Status sampler_open(Sampler *sampler, const CroftModel *model, Error *error) {
    const Plan *plan = model->sampler.plan;
    if (plan && (plan->inputs.count != SAMPLER_INPUT_COUNT || plan->results.count != 1)) {
        return FAIL(error, STATUS_INVALID, "the function " SAMPLER_FUNCTION " of %s is not croft's",
                    model->signature.name);
    }
    return plan ? library_open_compiled(model->device, SAMPLER_FUNCTION,
                                        &model->device->facts.target, &model->sampler,
                                        &sampler->gpu_function, error)
                : STATUS_OK;
}

Status sampler_choose(Sampler *sampler, const CroftTensor *logits, Choice *choices, Error *error) {
    bool on_gpu = sampler->gpu_function && logits->element == CROFT_F32;
    const uint8_t *elements = NULL;
    for (int row = 0; row < logits->dims[0]; row++) {
        if (!elements && (!on_gpu || choices[row].logits)) {
            TRY(fetch(sampler, logits->buffer, &elements, error));
        }
        if (choices[row].logits) {
            widen(logits, elements, row, choices[row].logits);
        }
        TRY(on_gpu ? STATUS_OK : choose_here(sampler, logits, row, &choices[row], elements, error));
    }
    return on_gpu ? choose_on_gpu(sampler, logits, choices, error) : STATUS_OK;
}

void Sampler_release(Sampler *sampler) {
    croft_model_close(sampler->gpu_function);
    Buffer *buffers[] = {&sampler->fetched,   &sampler->logits,   &sampler->candidates,
                         &sampler->boundary,  &sampler->settings, &sampler->seen,
                         &sampler->penalties, &sampler->tokens};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        Buffer_release(buffers[i]);
    }
}
