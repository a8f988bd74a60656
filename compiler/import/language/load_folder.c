// Takes a language model from a folder that transformers saved: config.json and safetensors.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/python_json.h"
#include "compiler/import/language/config.h"
#include "compiler/import/language/language.h"

static const char *const CHECKPOINT_NAMES[] = {"model.safetensors", "model.safetensors.index.json"};

// How the names of tensors start in a model that also sees. Those of its text model lose that.
static const struct {
    const char *start;
    const char *replacement; // NULL if text needs no such tensor
} MULTIMODAL_NAMES[] = {
    {"language_model.", ""}, {"model.language_model.", "model."}, {"vision_tower."},
    {"model.vision_tower."}, {"multi_modal_projector."},          {"model.multi_modal_projector."},
};

static bool find_checkpoint(const char *folder, Path *path) {
    for (size_t i = 0; i < COUNT_OF(CHECKPOINT_NAMES); i++) {
        if (path_format(path, &(Error){0}, "%s/%s", folder, CHECKPOINT_NAMES[i]) == STATUS_OK &&
            file_exists(path->text)) {
            return true;
        }
    }
    return false;
}

bool language_is_folder(const char *path) {
    return find_checkpoint(path, &(Path){0});
}

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

static Status read_config(Model *model, json_t **config, Error *error) {
    Path path;
    CheckpointFile mapped;
    TRY(path_format(&path, error, "%s/config.json", model->path));
    TRY(checkpoint_map(&model->language->checkpoint, path.text, &mapped, error));
    json_error_t fault;
    *config = python_json_parse(mapped.file.bytes, &fault);
    return *config ? STATUS_OK
                   : FAIL(error, STATUS_INVALID, "config.json is not valid JSON: line %d: %s",
                          fault.line, fault.text);
}

// A model with another head, such as a classifier, may have the same tensors.
static Status check_purpose(const json_t *config, Error *error) {
    const char *name =
        json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
    return !name || ends_with(name, "ForCausalLM") || ends_with(name, "ForConditionalGeneration")
               ? STATUS_OK
               : FAIL(error, STATUS_UNSUPPORTED,
                      "unsupported architecture %.80s, which does not generate text", name);
}

// NULL for a tensor that the graph has no use for.
static const char *own_name(Arena *arena, const char *key, bool is_multimodal) {
    for (size_t i = 0; is_multimodal && i < COUNT_OF(MULTIMODAL_NAMES); i++) {
        size_t length = strlen(MULTIMODAL_NAMES[i].start);
        const char *replacement = MULTIMODAL_NAMES[i].replacement;
        if (strncmp(key, MULTIMODAL_NAMES[i].start, length) == 0) {
            return replacement ? arena_format(arena, "%s%s", replacement, key + length) : NULL;
        }
    }
    if (ends_with(key, ".experts.gate_up_proj") || ends_with(key, ".experts.down_proj")) {
        return arena_format(arena, "%s.weight", key);
    }
    return ends_with(key, ".rotary_emb.inv_freq") ? NULL : key;
}

// Whether the key is LAYER.experts.NUMBER.PART. If so, `start` is where the number is.
static bool is_of_expert(const char *key, size_t *start) {
    static const char EXPERTS[] = ".experts.";
    const char *found = strstr(key, EXPERTS);
    *start = found ? (size_t)(found - key) + strlen(EXPERTS) : 0;
    size_t digits = found ? strspn(key + *start, "0123456789") : 0;
    return digits > 0 && key[*start + digits] == '.';
}

// A token picks its experts by number, so their matrices become one tensor.
static Status stack_experts(Model *model, const CheckpointTensor *first, size_t start,
                            DecoderWeight *stack, Error *error) {
    Arena *arena = &model->arena;
    Checkpoint *checkpoint = &model->language->checkpoint;
    const char *part = first->key + start + strlen("0.");
    stack->name = arena_format(arena, "%.*s%s", (int)start, first->key, part);
    LIST(Bytes) parts = {0};
    for (const CheckpointTensor *next = first; next;) {
        if (next->foreign_type || next->type.rank != 2 ||
            !tensor_type_equal(&next->type, &first->type)) {
            return FAIL(
                error, STATUS_INVALID,
                "tensor %s must be a matrix with the same shape and dtype as the first expert's",
                next->key);
        }
        PUSH(arena, &parts, next->bytes);
        next = checkpoint_find(checkpoint, arena_format(arena, "%.*s%d.%s", (int)start, first->key,
                                                        parts.count, part));
    }
    stack->type = (TensorType){
        first->type.element, 3, {parts.count, first->type.dims[0], first->type.dims[1]}};
    return checkpoint_join(checkpoint, parts.items, parts.count, &stack->data, error);
}

static Status take_tensors(Model *model, bool is_multimodal, Error *error) {
    LanguageModel *language = model->language;
    FOR_EACH (tensor, language->checkpoint.tensors) {
        DecoderWeight weight = {own_name(&model->arena, tensor->key, is_multimodal), NULL,
                                tensor->type, tensor->bytes};
        size_t start = 0;
        bool is_expert = is_of_expert(tensor->key, &start);
        if (!weight.name || (is_expert && strncmp(tensor->key + start, "0.", 2) != 0)) {
            continue;
        }
        if (tensor->foreign_type) {
            return FAIL(error, STATUS_UNSUPPORTED, "tensor %s: unsupported dtype %s", tensor->key,
                        tensor->foreign_type);
        }
        TRY(is_expert ? stack_experts(model, tensor, start, &weight, error) : STATUS_OK);
        PUSH(&model->arena, &language->decoder.weights, weight);
    }
    return STATUS_OK;
}

static DecoderWeight *find_part(const Decoder *decoder, Part part) {
    PartName name = part_name(ORIGIN_TRANSFORMERS, part, 0, "weight");
    FOR_EACH (weight, decoder->weights) {
        if (strcmp(weight->name, name.text) == 0) {
            return weight;
        }
    }
    return NULL;
}

// Some models are saved with a copy of their tied embedding.
static Status tie_embedding(Decoder *decoder, bool is_tied, Error *error) {
    const DecoderWeight *embedding = find_part(decoder, PART_EMBEDDING);
    DecoderWeight *logits = find_part(decoder, PART_LOGITS);
    if (!logits && !is_tied) {
        return FAIL(error, STATUS_INVALID,
                    "the tensor lm_head.weight is missing, and tie_word_embeddings is false");
    }
    if (is_tied && logits && embedding && tensor_type_equal(&logits->type, &embedding->type) &&
        memcmp(logits->data.data, embedding->data.data, logits->data.size) == 0) {
        *logits = decoder->weights.items[--decoder->weights.count];
    }
    return STATUS_OK;
}

Status language_load_folder(Model *model, Error *error) {
    Decoder *decoder = &model->language->decoder;
    json_auto_t *config = NULL;
    TRY(read_config(model, &config, error));
    const char *type = json_string_value(json_object_get(config, "model_type"));
    TRY(family_find(ORIGIN_TRANSFORMERS, type ? type : "", &decoder->family, error));
    TRY(check_purpose(config, error));
    json_t *text = decoder->family->multimodal ? json_object_get(config, "text_config") : NULL;
    json_auto_t *settings = config_complete(decoder->family, json_is_object(text) ? text : config);
    if (json_object_get(config, "quantization_config")) {
        json_object_set(settings, "quantization_config",
                        json_object_get(config, "quantization_config"));
    }
    TRY(config_read(&model->arena, settings, decoder, error));
    Path path;
    find_checkpoint(model->path, &path);
    TRY(checkpoint_add(&model->language->checkpoint, path.text, error));
    TRY(take_tensors(model, text != NULL, error));
    return tie_embedding(decoder, json_is_true(json_object_get(settings, "tie_word_embeddings")),
                         error);
}
