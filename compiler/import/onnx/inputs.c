// Changes to a model's inputs, which are made before its source is taken.
#include <string.h>

#include "compiler/import/onnx/file.h"

static Onnx__Port *find_input(const OnnxFile *file, const char *name) {
    FOR_EACH_FIELD(input, file->message->graph, inputs) {
        if (strcmp((*input)->name, name) == 0) {
            return *input;
        }
    }
    return NULL;
}

static Names initializers_of(const OnnxFile *file) {
    Names names = {0};
    FOR_EACH_FIELD(tensor, file->message->graph, initializers) {
        names_set(file->arena, &names, bytes_of_text((*tensor)->name), *tensor);
    }
    return names;
}

static bool lacks_rank(const Onnx__Port *input) {
    return input->type && input->type->tensor && !input->type->tensor->shape;
}

static void give_rank(OnnxFile *file, Onnx__Port *input, int rank) {
    Onnx__Shape *shape = input->type->tensor->shape = NEW(file->arena, Onnx__Shape);
    onnx__shape__init(shape);
    shape->n_dims = (size_t)rank;
    shape->dims = NEW_ARRAY(file->arena, Onnx__Dimension *, rank);
    FOR_EACH_FIELD(dimension, shape, dims) {
        *dimension = NEW(file->arena, Onnx__Dimension);
        onnx__dimension__init(*dimension);
    }
}

Status onnx_declare_rank(OnnxFile *file, const char *name, int rank, Error *error) {
    Onnx__Port *input = find_input(file, name);
    const char *shown = onnx_printable(file->arena, name);
    if (!input || !input->type || !input->type->tensor) {
        return FAIL(error, STATUS_INVALID, "%s has no input tensor called %s", file->path, shown);
    }
    if (lacks_rank(input)) {
        give_rank(file, input, rank);
    }
    size_t declared = input->type->tensor->shape->n_dims;
    return declared == (size_t)rank
               ? STATUS_OK
               : FAIL(error, STATUS_INVALID,
                      "input %s of %s already has rank %zu, so --rank cannot make it %d", shown,
                      file->path, declared, rank);
}

// Takes the initializers that `chosen` names out of the file.
static void drop_initializers(OnnxFile *file, const Names *chosen) {
    Onnx__Graph *graph = file->message->graph;
    int kept = 0;
    FOR_EACH (tensor, file->tensors) {
        file->tensors.items[kept] = *tensor;
        kept += names_find(chosen, bytes_of_text((*tensor)->name)) != *tensor;
    }
    file->tensors.count = kept;
    size_t left = 0;
    FOR_EACH_FIELD(tensor, graph, initializers) {
        graph->initializers[left] = *tensor;
        left += !names_find(chosen, bytes_of_text((*tensor)->name));
    }
    graph->n_initializers = left;
}

Status onnx_override_initializers(OnnxFile *file, TextList names, Error *error) {
    Names initializers = initializers_of(file);
    Names chosen = {0};
    FOR_EACH (name, names) {
        const Onnx__Tensor *tensor = names_find(&initializers, bytes_of_text(*name));
        if (!tensor || !find_input(file, *name)) {
            return FAIL(error, STATUS_INVALID,
                        "%s has no initializer called %s among the inputs of its graph", file->path,
                        onnx_printable(file->arena, *name));
        }
        names_set(file->arena, &chosen, bytes_of_text(*name), tensor);
    }
    drop_initializers(file, &chosen);
    return STATUS_OK;
}

void onnx_expect_inputs(OnnxFile *file, GivenInputs given) {
    Names initializers = initializers_of(file);
    Names named = {0};
    Names chosen = {0};
    FOR_EACH (value, given) {
        if (*value->name && find_input(file, value->name)) {
            Bytes name = bytes_of_text(value->name);
            names_set(file->arena, &named, name, value);
            names_set(file->arena, &chosen, name, names_find(&initializers, name));
        }
    }
    drop_initializers(file, &chosen);
    int next = 0;
    FOR_EACH_FIELD(input, file->message->graph, inputs) {
        Bytes name = bytes_of_text((*input)->name);
        const GivenInput *value = names_find(&named, name);
        for (; !value && !names_find(&initializers, name) && next < given.count; next++) {
            const GivenInput *other = &given.items[next];
            value = names_find(&named, bytes_of_text(other->name)) ? NULL : other;
        }
        if (value && lacks_rank(*input)) {
            give_rank(file, *input, value->rank);
        }
    }
}
