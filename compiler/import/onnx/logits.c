// Finds the product that makes a decoder's logits, so that a generator can skip all of its rows but
// the last.
#include <string.h>

#include "compiler/import/onnx/file.h"

enum { MAX_STEPS = 8 };

static const char *const PRODUCTS[] = {
    "MatMul", "MatMulNBits", "MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul",
    NULL};
static const char *const ELEMENTWISE[] = {"Add", "Cast", "Div", "Identity", "Mul", "Tanh", NULL};

static bool is_among(const char *op, const char *const *ops) {
    while (*ops && strcmp(op, *ops) != 0) {
        ops++;
    }
    return *ops != NULL;
}

static int count_uses(const OnnxFile *file, const char *value) {
    int uses = 0;
    FOR_EACH (node, file->nodes) {
        FOR_EACH_FIELD(input, *node, inputs) {
            uses += strcmp(*input, value) == 0;
        }
    }
    FOR_EACH_FIELD(output, file->message->graph, outputs) {
        uses += strcmp((*output)->name, value) == 0;
    }
    return uses;
}

// Nothing else may see a value that loses its other positions.
static const Onnx__Node *product_behind(const OnnxFile *file, const char *value, int steps) {
    const Onnx__Node *producer = NULL;
    FOR_EACH_FIELD(node, file->message->graph, nodes) {
        producer =
            (*node)->n_outputs == 1 && strcmp((*node)->outputs[0], value) == 0 ? *node : producer;
    }
    if (!producer || producer->n_inputs == 0 || steps == MAX_STEPS ||
        count_uses(file, value) != 1) {
        return NULL;
    }
    if (is_among(producer->op, PRODUCTS)) {
        return producer;
    }
    const Onnx__Node *found = NULL;
    for (size_t i = 0;
         is_among(producer->op, ELEMENTWISE) && i < producer->n_inputs && i < 2 && !found; i++) {
        found = product_behind(file, producer->inputs[i], steps + 1);
    }
    return found;
}

const Onnx__Node *onnx_logits_product(const OnnxFile *file) {
    return product_behind(file, "logits", 0);
}
