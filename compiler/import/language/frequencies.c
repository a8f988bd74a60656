#include "compiler/import/language/frequencies.h"

#include <math.h>
#include <string.h>

typedef struct {
    Config parameters;
    double base;
    double context, first_context; // the model's, and the one that it was first trained for
    int pairs;
    // Of each pair. They are f32 throughout, as in transformers, since a late position multiplies
    // their last bits.
    float *frequencies, *long_frequencies;
    double magnitude;
} Rope;

static Status divide_by_list(const Rope *rope, const char *key, float *frequencies) {
    const json_t *list = config_value(&rope->parameters, key);
    if (json_array_size(list) != (size_t)rope->pairs) {
        return FAIL(rope->parameters.error, STATUS_INVALID,
                    "the RoPE setting %s must be a list of %d numbers", key, rope->pairs);
    }
    for (int i = 0; i < rope->pairs; i++) {
        frequencies[i] /= (float)json_number_value(json_array_get(list, (size_t)i));
    }
    return STATUS_OK;
}

// Slows a frequency by `factor`, as far as `share`, from 0 to 1, says.
static void slow_down(float *frequency, double factor, double share) {
    share = fmin(fmax(share, 0), 1);
    *frequency = (float)((*frequency / factor * share) + (*frequency * (1 - share)));
}

static Status scale_linearly(Rope *rope) {
    double factor = config_number(&rope->parameters, "factor", -1);
    for (int i = 0; i < rope->pairs; i++) {
        slow_down(&rope->frequencies[i], factor, 1);
    }
    return STATUS_OK;
}

static Status scale_as_llama3(Rope *rope) {
    double factor = config_number(&rope->parameters, "factor", -1);
    double fewest = config_number(&rope->parameters, "low_freq_factor", -1);
    double most = config_number(&rope->parameters, "high_freq_factor", -1);
    for (int i = 0; i < rope->pairs; i++) {
        double turns = rope->first_context * rope->frequencies[i] / (2 * M_PI);
        slow_down(&rope->frequencies[i], factor, (most - turns) / (most - fewest));
    }
    return STATUS_OK;
}

// Which pair turns so many times within the first context.
static double pair_with_turns(const Rope *rope, double turns) {
    return rope->pairs * log(rope->first_context / (turns * 2 * M_PI)) / log(rope->base);
}

static double yarn_magnitude(double factor, double weight) {
    return factor <= 1 ? 1 : (0.1 * weight * log(factor)) + 1;
}

static Status scale_as_yarn(Rope *rope) {
    const Config *parameters = &rope->parameters;
    double factor = config_number(parameters, "factor", rope->context / rope->first_context);
    double low = pair_with_turns(rope, config_number(parameters, "beta_fast", 32));
    double high = pair_with_turns(rope, config_number(parameters, "beta_slow", 1));
    bool truncates = !json_is_false(config_value(parameters, "truncate"));
    low = fmax(truncates ? floor(low) : low, 0);
    high = fmin(truncates ? ceil(high) : high, (2 * rope->pairs) - 1);
    for (int i = 0; i < rope->pairs; i++) {
        slow_down(&rope->frequencies[i], factor, (i - low) / (high == low ? 0.001 : high - low));
    }
    double above = config_number(parameters, "mscale", 0);
    double below = config_number(parameters, "mscale_all_dim", 0);
    double usual = above > 0 && below > 0
                       ? yarn_magnitude(factor, above) / yarn_magnitude(factor, below)
                       : yarn_magnitude(factor, 1);
    rope->magnitude = config_number(parameters, "attention_factor", usual);
    return STATUS_OK;
}

static Status scale_as_longrope(Rope *rope) {
    const Config *parameters = &rope->parameters;
    double factor = config_number(parameters, "factor", rope->context / rope->first_context);
    double usual = factor <= 1 ? 1 : sqrt(1 + (log(factor) / log(rope->first_context)));
    rope->magnitude = config_number(parameters, "attention_factor", usual);
    rope->long_frequencies = rope->frequencies + rope->pairs;
    memcpy(rope->long_frequencies, rope->frequencies, (size_t)rope->pairs * sizeof(float));
    TRY(divide_by_list(rope, "short_factor", rope->frequencies));
    return divide_by_list(rope, "long_factor", rope->long_frequencies);
}

static const struct {
    const char *name;
    Status (*scale)(Rope *rope);
} SCALINGS[] = {
    {"default"},
    {"dynamic"}, // it changes nothing within max_position_embeddings
    {"linear", scale_linearly},
    {"llama3", scale_as_llama3},
    {"yarn", scale_as_yarn},
    {"longrope", scale_as_longrope},
    {"su", scale_as_longrope},
};

static Status scale(Rope *rope) {
    const Config *parameters = &rope->parameters;
    const char *type =
        config_text(parameters, "rope_type", config_text(parameters, "type", "default"));
    // The first models of Phi-3 called it that.
    type = strcmp(type, "yarn") == 0 && config_value(parameters, "long_factor") ? "longrope" : type;
    for (size_t i = 0; i < COUNT_OF(SCALINGS); i++) {
        if (strcmp(SCALINGS[i].name, type) == 0) {
            return SCALINGS[i].scale ? SCALINGS[i].scale(rope) : STATUS_OK;
        }
    }
    return FAIL(parameters->error, STATUS_UNSUPPORTED, "unsupported rope_type \"%.80s\"", type);
}

static Status add_weight(Arena *arena, RotaryKind kind, const float *frequencies, int pairs,
                         Decoder *decoder, Error *error) {
    for (int i = 0; i < pairs; i++) {
        if (!isfinite(frequencies[i])) {
            return FAIL(error, STATUS_INVALID,
                        "its rotary frequencies are not finite: check rope_theta and rope_scaling");
        }
    }
    PUSH(arena, &decoder->weights,
         (DecoderWeight){rotary_weight_name(kind), .type = {ELEMENT_F32, 1, {pairs}},
                         .data = {(const uint8_t *)frequencies, (size_t)pairs * sizeof(float)}});
    return STATUS_OK;
}

// `base` counts unless the parameters have their own.
static Status add_kind(Arena *arena, const Config *config, json_t *parameters, double base,
                       RotaryKind kind, Decoder *decoder) {
    static const char FIRST_CONTEXT[] = "original_max_position_embeddings";
    static const char ROTARY_FRACTION[] = "partial_rotary_factor";
    Error *error = config->error;
    Rope rope = {{parameters, error}, .magnitude = 1};
    rope.base = config_number(&rope.parameters, "rope_theta", base);
    rope.context = config_number(config, "max_position_embeddings", -1);
    rope.first_context = config_number(
        config, FIRST_CONTEXT, config_number(&rope.parameters, FIRST_CONTEXT, rope.context));
    double fraction =
        config_number(&rope.parameters, ROTARY_FRACTION, config_number(config, ROTARY_FRACTION, 1));
    double rotated = floor((double)decoder->head_size * fraction);
    if (rotated < 2 || rotated > MAX_HEADS || fmod(rotated, 2) != 0) {
        return FAIL(error, STATUS_INVALID,
                    "the rotary embedding covers %g features of each head, but must cover an even "
                    "number from 2 to %d",
                    rotated, MAX_HEADS);
    }
    rope.pairs = (int)rotated / 2;
    rope.frequencies = NEW_ARRAY(arena, float, 2 * rope.pairs);
    for (int i = 0; i < rope.pairs; i++) {
        rope.frequencies[i] = 1 / powf((float)rope.base, (float)i / (float)rope.pairs);
    }
    if (config_value(&rope.parameters, ROPE_DIVISORS)) {
        TRY(divide_by_list(&rope, ROPE_DIVISORS, rope.frequencies));
    }
    TRY(scale(&rope));
    *(kind == ROTARY_LOCAL ? &decoder->local_rotary_scale : &decoder->rotary_scale) =
        rope.magnitude * config_number(&rope.parameters, ROPE_MAGNITUDE, 1);
    TRY(error->status);
    if (rope.long_frequencies && decoder->family->local_rotary) {
        return FAIL(error, STATUS_UNSUPPORTED,
                    "unsupported rope_type \"longrope\" for this model_type");
    }
    if (rope.long_frequencies) {
        TRY(add_weight(arena, ROTARY_LONG, rope.long_frequencies, rope.pairs, decoder, error));
    }
    return add_weight(arena, kind, rope.frequencies, rope.pairs, decoder, error);
}

// transformers 4 writes rope_theta and rope_scaling. Version 5 has all in rope_parameters, for each
// type of layer where those differ.
Status frequencies_add(Arena *arena, const Config *config, Decoder *decoder) {
    json_t *older = config_value(config, "rope_scaling");
    json_t *parameters = older ? older : config_value(config, "rope_parameters");
    json_t *full = json_object_get(parameters, "full_attention");
    if ((parameters && !json_is_object(parameters)) || (full && !decoder->family->local_rotary)) {
        return FAIL(config->error, STATUS_UNSUPPORTED, "unsupported form of %s",
                    older ? "rope_scaling" : "rope_parameters");
    }
    TRY(add_kind(arena, config, full ? full : parameters,
                 config_number(config, "rope_theta", 10000), ROTARY_USUAL, decoder));
    return decoder->family->local_rotary
               ? add_kind(arena, config, json_object_get(parameters, "sliding_attention"),
                          config_number(config, "rope_local_base_freq", -1), ROTARY_LOCAL, decoder)
               : STATUS_OK;
}
