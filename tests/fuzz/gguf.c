// Whatever a GGUF file, or a language model's canonical source, imports as must be a valid graph,
// with every weight inside the file.
#include "compiler/import/language/gguf.h"

#include "compiler/import/source.h"
#include "tests/fuzz/support/fuzz.h"

// No other part of a model lies under this path.
static const char PATH[] = "/dev/null/model-00001-of-00002.gguf";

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
    Bytes file = {data, size};
    if (model_parse(PATH, file, &model, &error) != STATUS_OK ||
        (gguf_is_file(file) && model_verify(&model, &error) != STATUS_OK) || !model.language ||
        import(&model, &error) != STATUS_OK) {
        return 0;
    }
    FOR_EACH (tensor, model.tensors) {
        if (tensor->data.data) {
            fuzz_require((int64_t)tensor->data.size == tensor_type_bytes(&tensor->type));
            volatile uint8_t last = tensor->data.data[tensor->data.size - 1];
            (void)last;
        }
    }
    Source source;
    SCOPED(Model) again = {0};
    fuzz_require(model_source(&model, &source, &error) == STATUS_OK);
    fuzz_require(model_parse("source", source.text, &again, &error) == STATUS_OK);
    fuzz_require(import(&again, &error) == STATUS_OK);
    return 0;
}
