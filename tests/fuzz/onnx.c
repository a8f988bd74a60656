// Whatever an ONNX file imports as must be a valid graph, and so must its canonical source.
#include "compiler/import/source.h"
#include "tests/fuzz/support/fuzz.h"

// No external data lies under this path.
static const char PATH[] = "/dev/null/model.onnx";

static Status import(Model *model, Error *error) {
    SCOPED(Arena) arena = {0};
    Graph *graph = NULL;
    TRY(model_import(model, NULL, &arena, &graph, error));
    fuzz_require(graph_verify(graph, error) == STATUS_OK);
    return STATUS_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error error;
    SCOPED(Model) model = {0};
    if (model_parse(PATH, (Bytes){data, size}, &model, &error) != STATUS_OK ||
        model_verify(&model, &error) != STATUS_OK || import(&model, &error) != STATUS_OK) {
        return 0;
    }
    Source source;
    SCOPED(Model) again = {0};
    fuzz_require(model_source(&model, &source, &error) == STATUS_OK);
    fuzz_require(model_parse("source", source.text, &again, &error) == STATUS_OK);
    fuzz_require(import(&again, &error) == STATUS_OK);
    return 0;
}
