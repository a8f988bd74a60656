#include "cli/run/reference_call.h"

#include <stdlib.h>
#include <string.h>

#include "compiler/import/weights.h"
#include "compiler/quantize/quantize.h"

static void mark_weight(const Manifest *manifest, const char *name, bool *marks) {
    const ManifestWeight *weight = manifest_weight(manifest, name);
    if (weight) {
        marks[weight - manifest->weights.items] = true;
    }
}

// The build's weights are the model's own constants, the scales of quantised weights, and those
// that a checkpoint gave it. The last bind now as they did then, to all of its functions.
static Status bind_checkpoint(PulledBuild *build, const Model *model, Graph *const *graphs,
                              Error *error) {
    const Manifest *manifest = &build->manifest;
    bool *constant = NEW_ARRAY(&build->arena, bool, manifest->weights.count);
    bool *quantized = NEW_ARRAY(&build->arena, bool, manifest->weights.count);
    FOR_EACH (tensor, model->tensors) {
        mark_weight(manifest, tensor->name, constant);
    }
    FOR_EACH (weight, manifest->quantization.weights) {
        mark_weight(manifest, weight->name, quantized);
        mark_weight(manifest, quantize_scales_name(&build->arena, weight->name), constant);
    }
    LIST(WeightOffer) tensors = {0};
    FOR_EACH (weight, manifest->weights) {
        WeightOffer tensor = {.key = weight->name,
                              .file = manifest->name,
                              .quantized = quantized[weight - manifest->weights.items]};
        if (!tensor_type_parse(bytes_of_text(weight->type), &tensor.type)) {
            return FAIL(error, STATUS_INVALID, "weight '%s' has no valid type", weight->name);
        }
        if (!constant[weight - manifest->weights.items] && !manifest_file_name(weight->name)) {
            PUSH(&build->arena, &tensors, tensor);
        }
    }
    WeightBindings bindings = {0};
    return weights_bind(&build->arena, graphs, model->functions.count, tensors.items, tensors.count,
                        &bindings, error);
}

typedef struct {
    ReferenceModel *opened;
    const Cache *cache;
    const char *function;
} Opening;

static Status load_source(void *context, PulledBuild *build, Error *error) {
    const Opening *opening = context;
    ReferenceModel *opened = opening->opened;
    Model *model = &opened->source;
    const Manifest *manifest = &build->manifest;
    Bytes source;
    TRY(pulled_read_blob(opening->cache, build, &manifest->source, &source, error));
    opened->weights = NEW_ARRAY(&build->arena, Bytes, manifest->weights.count);
    for (int i = 0; i < manifest->weights.count; i++) {
        TRY(pulled_load_weight(opening->cache, build, &manifest->weights.items[i],
                               &opened->weights[i], error));
    }
    const char *name = NULL;
    TRY(model_parse(manifest->name, source, model, error));
    TRY(model_choose_function(model, opening->function, &name, error));
    Graph **graphs = NEW_ARRAY(&build->arena, Graph *, model->functions.count);
    for (int i = 0; i < model->functions.count; i++) {
        TRY(model_import(model, model->functions.items[i], &build->arena, &graphs[i], error));
        if (strcmp(model->functions.items[i], name) == 0) {
            opened->graph = graphs[i];
        }
    }
    TRY(bind_checkpoint(build, model, graphs, error));
    if (manifest->quantization.format) {
        quantize_prepare(opened->graph);
        TRY(quantize_rewrite(opened->graph, &manifest->quantization, error));
    }
    return STATUS_OK;
}

Status reference_model_open_build(ReferenceModel *model, BuildRequest *request, const char *operand,
                                  const char *function, const FarmAccess *farm, Error *error) {
    Opener opener = {*farm, load_source, &(Opening){model, &request->cache, function}};
    return build_open(request, operand, &opener, &model->build, error);
}

static Status find_weight(void *context, const char *name, int64_t bytes, const void **data,
                          Error *error) {
    const ReferenceModel *model = context;
    if (model->file) {
        ModelTensor weight = {0};
        TRY(model_file_weight(model->file, name, &weight, error));
        *data = weight.data.data;
        return STATUS_OK;
    }
    const Manifest *manifest = &model->build.manifest;
    const ManifestWeight *listed = manifest_weight(manifest, name);
    if (!listed || listed->bytes != bytes) {
        return FAIL(error, STATUS_INVALID, "the build has no weight '%s' of that size", name);
    }
    *data = model->weights[listed - manifest->weights.items].data;
    return STATUS_OK;
}

static void free_results(ReferenceModel *model) {
    for (int i = 0; model->results && i < model->graph->results.count; i++) {
        free(model->results[i].data);
    }
    model->results = NULL;
    Arena_release(&model->arena);
}

Status reference_model_call(ReferenceModel *model, const HostTensor *inputs, int input_count,
                            Seed seed, HostTensor *results, Error *error) {
    free_results(model);
    int result_count = model->graph->results.count;
    ReferenceTensor *given = NEW_ARRAY(&model->arena, ReferenceTensor, input_count);
    ReferenceTensor *made = NEW_ARRAY(&model->arena, ReferenceTensor, result_count);
    for (int i = 0; i < input_count; i++) {
        given[i] = (ReferenceTensor){inputs[i].type, (void *)inputs[i].data};
    }
    ReferenceCall call = {given, input_count, find_weight, model, seed};
    TRY(reference_run(model->graph, &call, made, error));
    model->results = made;
    for (int i = 0; i < result_count; i++) {
        results[i] = (HostTensor){made[i].type, made[i].data};
    }
    return STATUS_OK;
}

void ReferenceModel_release(ReferenceModel *model) {
    free_results(model);
    Model_release(&model->source);
    PulledBuild_release(&model->build);
}
