#include "submit/quantization.h"

#include <stdio.h>
#include <stdlib.h>

#include "compiler/quantize/quantize.h"

static Status round_weight(ModelFile *file, const WeightRows *rows, ModelTensor *tensor,
                           ModelTensors *scales, Error *error) {
    size_t bytes = (size_t)tensor_type_bytes(&rows->stored);
    size_t scale_bytes = rows->format->block ? 0 : (size_t)rows->count * sizeof(float);
    void *memory = malloc(scale_bytes + bytes);
    PUSH(&file->arena, &file->rounded, memory);
    uint8_t *stored = memory ? (uint8_t *)memory + scale_bytes : NULL;
    if (!stored || !quantize_round(tensor, rows, stored, memory)) {
        return FAIL(error, STATUS_EXHAUSTED, "there is no memory to quantize %s", tensor->name);
    }
    model_file_forget(file, tensor->data);
    *tensor = (ModelTensor){tensor->name, rows->stored, {stored, bytes}};
    if (scale_bytes) {
        PUSH(&file->arena, scales,
             (ModelTensor){quantize_scales_name(&file->arena, tensor->name),
                           {ELEMENT_F32, 1, {rows->count}},
                           {memory, scale_bytes}});
    }
    return STATUS_OK;
}

// Leaves in the list the weights that it rounded.
static Status round_weights(ModelFile *file, Quantization *quantization, Error *error) {
    ModelTensors scales = {0};
    int kept = 0;
    FOR_EACH (weight, quantization->weights) {
        ModelTensor *tensor = model_file_find_weight(file, weight->name);
        WeightRows rows;
        if (!quantize_rows(weight, &tensor->type, &rows)) {
            continue; // it is complex
        }
        const char *obstacle =
            model_file_find_weight(file, quantize_scales_name(&file->arena, weight->name))
                ? "another weight has the name that its scales would take"
                : quantize_obstacle(tensor, rows.format);
        if (obstacle) {
            fprintf(stderr, "croft: warning: the weight %s is not quantized: %s\n", weight->name,
                    obstacle);
            continue;
        }
        TRY(round_weight(file, &rows, tensor, &scales, error));
        quantization->weights.items[kept++] = *weight;
    }
    quantization->weights.count = kept;
    model_file_add_weights(file, scales);
    return STATUS_OK;
}

Status model_file_quantize(ModelFile *file, const BlockFormat *format, Error *error) {
    Graph **graphs = NEW_ARRAY(&file->arena, Graph *, file->functions.count);
    for (int i = 0; i < file->functions.count; i++) {
        graphs[i] = file->functions.items[i].graph;
        quantize_prepare(graphs[i]);
    }
    Quantization quantization =
        quantize_choose(&file->arena, graphs, file->functions.count, format);
    TRY(round_weights(file, &quantization, error));
    if (quantization.weights.count == 0) {
        fprintf(stderr,
                "croft: warning: nothing was quantized: %s has no float weights of a matrix "
                "product or convolution that fit %s\n",
                file->path, format->name);
    }
    FOR_EACH (function, file->functions) {
        function->recipe.quantization = quantization;
        TRY(quantize_rewrite(function->graph, &quantization, error));
    }
    return STATUS_OK;
}
