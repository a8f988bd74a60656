// Whatever the importer accepts makes a valid graph, and so does its canonical source.
#include "compiler/import/source.h"
#include "tests/fuzz/support/fuzz.h"

static void import_all(Model *model) {
    Error error;
    FOR_EACH (function, model->functions) {
        SCOPED(Arena) arena = {0};
        Graph *graph = NULL;
        fuzz_require(model_import(model, *function, &arena, &graph, &error) == STATUS_OK);
        fuzz_require(graph_verify(graph, &error) == STATUS_OK);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error error;
    SCOPED(Model) model = {0};
    if (model_parse("input", (Bytes){data, size}, &model, &error) != STATUS_OK || model.onnx ||
        model_verify(&model, &error) != STATUS_OK) {
        return 0;
    }
    Source source;
    SCOPED(Model) uploaded = {0};
    fuzz_require(model_source(&model, &source, &error) == STATUS_OK);
    fuzz_require(model_parse("source", source.text, &uploaded, &error) == STATUS_OK);
    fuzz_require(uploaded.tensors.count == model.tensors.count);
    import_all(&uploaded);
    return 0;
}
