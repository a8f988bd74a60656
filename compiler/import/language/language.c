#include "compiler/import/language/language.h"

#include "compiler/import/language/graph.h"

static Status with_path(const Model *model, Status status, Error *error) {
    return status == STATUS_OK ? status : error_prefix(error, "%s", model->path);
}

static void list_tensors(Model *model, const Decoder *decoder) {
    FOR_EACH (weight, decoder->weights) {
        PUSH(&model->arena, &model->tensors,
             (ModelTensor){weight->name, decoder_stored_type(weight), weight->data});
    }
}

Status language_read_source(Model *model, Error *error) {
    LanguageModel *language = model->language;
    TRY(with_path(model, decoder_read(&model->arena, language->source, &language->decoder, error),
                  error));
    list_tensors(model, &language->decoder);
    return STATUS_OK;
}

static Status load(Model *model, Error *error) {
    LanguageModel *language = model->language;
    Decoder *decoder = &language->decoder;
    if (language->source.size) {
        return FAIL(error, STATUS_INVALID,
                    "this is croft's description of a language model, without its weights: give "
                    "the GGUF file or the Hugging Face folder");
    }
    TRY(language->gguf.size ? language_load_gguf(model, error)
                            : language_load_folder(model, error));
    decoder->half_cache = language->quantize != NULL;
    decoder->rounds_activations = language->quantize && language->quantize->block;
    FOR_EACH (weight, decoder->weights) {
        decoder->half_cache |= weight->format != NULL;
    }
    TRY(decoder_write(&model->arena, decoder, &language->source, error));
    list_tensors(model, decoder);
    // The client builds from the source too, so that it gets the graph that a worker does.
    return decoder_read(&model->arena, language->source, decoder, error);
}

Status language_load(Model *model, Error *error) {
    return with_path(model, load(model, error), error);
}

Status language_import(const Model *model, Arena *arena, Graph **graph, Error *error) {
    const LanguageModel *language = model->language;
    return with_path(
        model,
        language->source.size
            ? decoder_import(&language->decoder, arena, graph, error)
            : FAIL(error, STATUS_INVALID, "the language model's weights have not been loaded"),
        error);
}
