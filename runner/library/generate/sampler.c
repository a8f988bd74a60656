#include "runner/library/generate/sampler.h"

#include <math.h>
#include <string.h>

#include "artifacts/generation.h"
#include "base/integer.h"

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

static DrawSettings settings_of(const Choice *choice, int64_t vocabulary) {
    const CroftSampling *sampling = choice->sampling;
    bool draws = sampling->temperature > 0;
    return (DrawSettings){
        sampling->temperature, draws && sampling->top_k < vocabulary ? sampling->top_k : 0,
        draws && sampling->top_p < 1 ? sampling->top_p : 0, min_p_distance(sampling), choice->draw};
}

static void penalize(const Choice *choice, float *logits) {
    float factor = repetition_penalty(choice->sampling);
    for (const SeenToken *seen = choice->seen; seen < choice->seen + choice->seen_count; seen++) {
        float logit = logits[seen->token];
        logits[seen->token] =
            (logit > 0 ? logit / factor : logit * factor) - count_penalty(choice->sampling, seen);
    }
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

static void choose_here(Sampler *sampler, const CroftTensor *logits, int row, Choice *choice,
                        const uint8_t *elements) {
    DrawSettings settings = settings_of(choice, logits->dims[2]);
    widen(logits, elements, row, draw_logits(sampler->draw));
    penalize(choice, draw_logits(sampler->draw));
    choice->token = draw_token(sampler->draw, &settings);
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
    DrawSettings draw = settings_of(choice, vocabulary);
    settings[SAMPLER_TEMPERATURE] = draw.temperature;
    settings[SAMPLER_TOP_K] = (float)draw.top_k;
    settings[SAMPLER_TOP_P] = draw.top_p;
    settings[SAMPLER_DISTANCE] = draw.distance;
    settings[SAMPLER_DRAW] = draw.uniform;
    settings[SAMPLER_REPETITION_PENALTY] = repetition_penalty(choice->sampling);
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

Status sampler_open(Sampler *sampler, const CroftModel *model, int64_t vocabulary, Error *error) {
    sampler->draw = draw_create(&sampler->arena, vocabulary);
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
        if (!on_gpu) {
            choose_here(sampler, logits, row, &choices[row], elements);
        }
    }
    return on_gpu ? choose_on_gpu(sampler, logits, choices, error) : STATUS_OK;
}

void Sampler_release(Sampler *sampler) {
    croft_model_close(sampler->gpu_function);
    Arena_release(&sampler->arena);
    Buffer *buffers[] = {&sampler->fetched, &sampler->settings, &sampler->seen, &sampler->penalties,
                         &sampler->tokens};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        Buffer_release(buffers[i]);
    }
}
