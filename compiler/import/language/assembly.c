#include "compiler/import/language/assembly.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "compiler/import/decompose/experts.h"
#include "compiler/import/decompose/formula.h"

// So many activations share a scale in a product with quantised weights.
enum { ACTIVATION_BLOCK = 32 };

void assembly_fail(Assembly *assembly, Status status, const char *format, ...) {
    if (assembly->error->status != STATUS_OK) {
        return;
    }
    char message[ERROR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    error_set(assembly->error, status, "%s", message);
}

PartName assembly_name(const Assembly *assembly, Part part, const char *suffix) {
    return part_name(assembly->decoder->from_gguf ? ORIGIN_GGUF : ORIGIN_TRANSFORMERS, part,
                     assembly->layer, suffix);
}

bool assembly_has(const Assembly *assembly, const char *name) {
    return names_find(&assembly->weights, bytes_of_text(name)) != NULL;
}

bool assembly_has_part(const Assembly *assembly, Part part) {
    return assembly_has(assembly, assembly_name(assembly, part, "weight").text);
}

// The weight, or else a stand-in of the sizes that were asked for.
static DecoderWeight find_weight(Assembly *assembly, const char *name, Integers sizes) {
    const DecoderWeight *found = names_find(&assembly->weights, bytes_of_text(name));
    DecoderWeight wanted = {"", .type = {found ? found->type.element : ELEMENT_F32, sizes.count}};
    for (int i = 0; i < sizes.count; i++) {
        int64_t own = found && i < found->type.rank ? found->type.dims[i] : 1;
        wanted.type.dims[i] = sizes.items[i] == ANY_SIZE ? own : sizes.items[i];
    }
    if (!found) {
        assembly_fail(assembly, STATUS_INVALID, "the tensor %s is missing", name);
        return wanted;
    }
    if (!tensor_type_equal(&found->type, &wanted.type)) {
        assembly_fail(assembly, STATUS_INVALID,
                      "tensor %s is %s, but the model's config implies %s", name,
                      tensor_type_text(&found->type).text, tensor_type_text(&wanted.type).text);
        return wanted;
    }
    assembly->taken[found - assembly->decoder->weights.items] = true;
    return *found;
}

Weight assembly_take(Assembly *assembly, const char *name, Integers sizes) {
    Builder *builder = &assembly->builder;
    DecoderWeight found = find_weight(assembly, name, sizes);
    TensorType stored = decoder_stored_type(&found);
    Node *node = graph_node(builder->graph, NODE_WEIGHT);
    node->name = found.name;
    Tensor *tensor = node_add_result(builder->graph, node, stored.element,
                                     build_shape(builder, (Integers){stored.dims, stored.rank}));
    return found.format ? (Weight){found.type, NULL, build_blocks(builder, tensor, found.format)}
                        : (Weight){found.type, tensor};
}

const Expr *weight_element(Assembly *assembly, const Weight *weight, const Expr *const *position) {
    ExprPool *pool = assembly->builder.pool;
    if (weight->floats) {
        return expr_convert(pool, ELEMENT_F32, expr_read(pool, weight->floats, position));
    }
    int last = weight->type.rank - 1;
    const Expr *row = expr_size(pool, 0);
    for (int i = 0; i < last; i++) {
        row = ADD(expr_times(pool, row, weight->type.dims[i]), position[i]);
    }
    return blocks_element(&assembly->builder, &weight->blocks, row, position[last]);
}

Projection assembly_projection(Assembly *assembly, Part part, Integers sizes) {
    assert(sizes.count >= 2 && sizes.count <= MAX_WEIGHT_RANK);
    Projection projection = {
        assembly_take(assembly, assembly_name(assembly, part, "weight").text, sizes)};
    projection.count = projection.matrix.type.dims[sizes.count - 2];
    PartName bias = assembly_name(assembly, part, "bias");
    if (assembly_has(assembly, bias.text)) {
        projection.bias = assembly_take(assembly, bias.text,
                                        (Integers){projection.matrix.type.dims, sizes.count - 1});
    }
    return projection;
}

static Tensor *factor_for(Assembly *assembly, const Weight *matrix, Activations *inputs) {
    bool is_whole = matrix->type.dims[matrix->type.rank - 1] % ACTIVATION_BLOCK == 0;
    if (matrix->floats && !(assembly->decoder->rounds_activations && is_whole)) {
        return inputs->floats;
    }
    if (!inputs->rounded) {
        Quantized form =
            build_quantize_blocks(&assembly->builder, inputs->floats, ACTIVATION_BLOCK);
        inputs->rounded = build_dequantize(&assembly->builder, &form, ELEMENT_F32);
    }
    return inputs->rounded;
}

Tensor *assembly_project(Assembly *assembly, const Projection *projection, Activations *inputs,
                         Tensor *experts) {
    Builder *builder = &assembly->builder;
    Tensor *factor = factor_for(assembly, &projection->matrix, inputs);
    ExpertProduct product = build_expert_product_begin(
        builder, factor, experts, projection->matrix.type.dims[0], projection->count);
    product.place[1] = expr_plus(builder->pool, product.place[1], projection->first);
    const Expr *const *place = product.place + !experts;
    const Expr *weight = weight_element(assembly, &projection->matrix, place);
    const Expr *bias =
        projection->bias.type.rank ? weight_element(assembly, &projection->bias, place) : NULL;
    return build_expert_product_end(builder, &product, weight, bias);
}

Tensor *assembly_norm(Assembly *assembly, Part part, Tensor *tensor) {
    Builder *builder = &assembly->builder;
    ExprPool *pool = builder->pool;
    const Decoder *decoder = assembly->decoder;
    int last = tensor->shape.rank - 1;
    int64_t length = tensor->shape.dims[last]->value;
    Weight weight =
        assembly_take(assembly, assembly_name(assembly, part, "weight").text, INTEGER_LIST(length));
    Shape steps = shape_part(tensor->shape, last, last + 1);
    const Expr *gain = weight_element(assembly, &weight, build_indices(builder, steps));
    bool adds_one = decoder->family->norms_add_one && !decoder->from_gguf;
    Tensor *gains = graph_map(builder->graph, steps, adds_one ? PLUS(gain, 1) : gain);

    Shape rows = shape_part(tensor->shape, 0, last);
    const Expr **at = build_indices(builder, tensor->shape);
    const Expr *x =
        build_read(builder, tensor,
                   build_position_with(builder, last, at, last, build_steps(builder, steps)[0]));
    Tensor *squares =
        graph_reduce(builder->graph, rows, steps, OP_ADD, CONSTANT(x, 0), MULTIPLY(x, x));
    const Expr *mean = WITH(DIVIDE, build_element(builder, squares), (double)length);
    Tensor *inverses = graph_map(builder->graph, rows, UNARY(RSQRT, PLUS(mean, decoder->epsilon)));
    x = build_element(builder, tensor);
    x = MULTIPLY(x, build_read(builder, inverses, at));
    return graph_map(builder->graph, tensor->shape,
                     MULTIPLY(x, build_read(builder, gains, at + last)));
}
