#include "cli/pulled_graph.h"

#include <string.h>

#include "compiler/import/weights.h"

// The build's weights are the model's own constants, and those that a checkpoint gave it. The
// latter bind now as they did then, to all of its functions.
static Status bind_checkpoint(PulledBuild *build, const Model *model, Graph *const *graphs,
                              Error *error) {
    const Manifest *manifest = &build->manifest;
    bool *constant = NEW_ARRAY(&build->arena, bool, manifest->weights.count);
    FOR_EACH (tensor, model->tensors) {
        const ManifestWeight *weight = manifest_weight(manifest, tensor->name);
        if (weight) {
            constant[weight - manifest->weights.items] = true;
        }
    }
    LIST(WeightOffer) tensors = {0};
    FOR_EACH (weight, manifest->weights) {
        WeightOffer tensor = {.key = weight->name, .file = manifest->name};
        if (!tensor_type_parse(bytes_of_text(weight->type), &tensor.type)) {
            return FAIL(error, STATUS_INVALID, "weight '%s' has no valid type", weight->name);
        }
        if (!constant[weight - manifest->weights.items]) {
            PUSH(&build->arena, &tensors, tensor);
        }
    }
    WeightBindings bindings = {0};
    return weights_bind(&build->arena, graphs, model->functions.count, tensors.items, tensors.count,
                        &bindings, error);
}

Status pulled_graph_open(const Cache *cache, PulledBuild *build, const char *wanted, Model *model,
                         PulledGraph *opened, Error *error) {
    const Manifest *manifest = &build->manifest;
    Bytes source;
    TRY(pulled_read_blob(cache, build, &manifest->source, &source, error));
    opened->weights = NEW_ARRAY(&build->arena, Bytes, manifest->weights.count);
    for (int i = 0; i < manifest->weights.count; i++) {
        TRY(pulled_load_weight(cache, build, &manifest->weights.items[i], &opened->weights[i],
                               error));
    }
    const char *name = NULL;
    TRY(model_parse(manifest->name, source, model, error));
    TRY(model_choose_function(model, wanted, &name, error));
    Graph **graphs = NEW_ARRAY(&build->arena, Graph *, model->functions.count);
    for (int i = 0; i < model->functions.count; i++) {
        TRY(model_import(model, model->functions.items[i], &build->arena, &graphs[i], error));
        if (strcmp(model->functions.items[i], name) == 0) {
            opened->graph = graphs[i];
        }
    }
    return bind_checkpoint(build, model, graphs, error);
}
