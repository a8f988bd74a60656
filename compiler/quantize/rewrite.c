// Each read of a quantised weight becomes the dequantisation of one element, so that no device ever
// holds the whole weight in floats.
#include "compiler/import/decompose/quantized.h"
#include "compiler/import/names.h"
#include "compiler/passes/passes.h"
#include "compiler/quantize/product.h"
#include "compiler/quantize/quantize.h"

typedef struct {
    WeightRows rows;
    Blocks blocks;                 // in a format that has them
    Tensor *codes, *scales, *sums; // in int8
} Stored;

typedef struct {
    Graph *graph;
    Builder builder;
    Names wanted;
    int tensor_count;
    Stored **stored; // by the id of a weight
    Rewriter rewriter;
    const QuantizedWeight *misfit; // NULL, or one that cannot be stored as it says
} Quantizer;

static const Stored *stored_of(const Quantizer *quantizer, const Expr *read) {
    bool is_old = read->op == OP_READ && read->tensor->id < quantizer->tensor_count;
    return is_old ? quantizer->stored[read->tensor->id] : NULL;
}

// The row that a read falls in, and its place there.
static void locate(ExprPool *pool, const WeightRows *rows, const Expr *read, const Expr **at) {
    at[0] = at[1] = expr_size(pool, 0);
    for (int i = 0; i < read->count; i++) {
        const Expr **part = &at[i >= rows->first_inner];
        *part = expr_multiply(pool, *part, read->tensor->shape.dims[rows->axes[i]]);
        *part = expr_add(pool, *part, read->operands[rows->axes[i]]);
    }
}

// In f32.
static const Expr *dequantized(Quantizer *quantizer, const Expr *read) {
    ExprPool *pool = quantizer->graph->pool;
    const Stored *stored = stored_of(quantizer, read);
    const Expr *at[2];
    locate(pool, &stored->rows, read, at);
    if (stored->blocks.format) {
        return blocks_element(&quantizer->builder, &stored->blocks, at[0], at[1]);
    }
    QuantizedElement element = {block_format_of_integers(8, true),
                                expr_read(pool, stored->codes, at)};
    element.scale = expr_read(pool, stored->scales, at);
    return expr_dequantize(pool, ELEMENT_F32, &element);
}

static Tensor *add_weight(Quantizer *quantizer, const char *name, ElementType type, Integers dims) {
    Node *node = graph_node(quantizer->graph, NODE_WEIGHT);
    node->name = name;
    return node_add_result(quantizer->graph, node, type, build_shape(&quantizer->builder, dims));
}

static void add_stored(Quantizer *quantizer, const QuantizedWeight *weight, Tensor *tensor) {
    Graph *graph = quantizer->graph;
    ExprPool *pool = graph->pool;
    Stored *stored = NEW(graph->arena, Stored);
    TensorType type = weight_type(tensor);
    if (!quantize_rows(weight, &type, &stored->rows)) {
        quantizer->misfit = weight;
        return;
    }
    quantizer->stored[tensor->id] = stored;
    type = stored->rows.stored;
    Tensor *rows = add_weight(quantizer, weight->name, type.element, (Integers){type.dims, 2});
    if (stored->rows.format->block) {
        stored->blocks = build_blocks(&quantizer->builder, rows, stored->rows.format);
        return;
    }
    stored->codes = rows;
    stored->scales = add_weight(quantizer, quantize_scales_name(graph->arena, weight->name),
                                ELEMENT_F32, (Integers){type.dims, 1});
    Shape domain;
    Shape steps;
    const Expr *code =
        expr_convert(pool, ELEMENT_I32, read_by_rows(graph, rows, 2, &domain, &steps));
    stored->sums =
        graph_reduce(graph, domain, steps, OP_ADD, expr_integer(pool, ELEMENT_I32, 0), code);
}

static void rewrite_product(Quantizer *quantizer, Node *node, const WeightProduct *product) {
    ExprPool *pool = quantizer->graph->pool;
    const Stored *stored = stored_of(quantizer, product->weights);
    if (stored->codes) {
        const Expr *at[2];
        locate(pool, &stored->rows, product->weights, at);
        CodedWeights weights = {expr_read(pool, stored->codes, at), at[1],
                                stored->codes->shape.dims[1]};
        weights.scale = expr_read(pool, stored->scales, at);
        weights.row_sum = expr_read(pool, stored->sums, at);
        if (weight_product_take_in_integers(quantizer->graph, node, product->activations,
                                            &weights)) {
            return;
        }
    }
    node->folds.items[0].item =
        expr_multiply(pool, product->activations, dequantized(quantizer, product->weights));
}

static bool rewrite_products(void *context, Node *node) {
    Quantizer *quantizer = context;
    const QuantizedWeight *weight = node->kind == NODE_WEIGHT && !node->data
                                        ? names_find(&quantizer->wanted, bytes_of_text(node->name))
                                        : NULL;
    WeightProduct product;
    if (weight) {
        add_stored(quantizer, weight, node->results.items[0]);
    } else if (weight_product_find(quantizer->graph->pool, node, &product) &&
               stored_of(quantizer, product.weights)) {
        rewrite_product(quantizer, node, &product);
    }
    return true;
}

static const Expr *read_stored(void *context, const Expr *expr) {
    Quantizer *quantizer = context;
    ExprPool *pool = quantizer->graph->pool;
    if (!stored_of(quantizer, expr)) {
        return expr->uses & USES_TENSOR ? NULL : expr;
    }
    const Expr *position[MAX_LOOPS];
    for (int i = 0; i < expr->count; i++) {
        position[i] = expr_rewrite(&quantizer->rewriter, expr->operands[i]);
    }
    return expr_convert(pool, expr->type,
                        dequantized(quantizer, expr_read(pool, expr->tensor, position)));
}

// A float weight becomes a map, for any uses that are not reads.
static bool rewrite_other_uses(void *context, Node *node) {
    Quantizer *quantizer = context;
    ExprPool *pool = quantizer->graph->pool;
    quantizer->rewriter = expr_rewriter(pool, read_stored, quantizer);
    node_rewrite(quantizer->graph, node, &quantizer->rewriter);
    const Expr *own =
        node->kind == NODE_WEIGHT ? read_in_place(pool, node->results.items[0]) : NULL;
    if (!own || !stored_of(quantizer, own)) {
        return true;
    }
    graph_define(quantizer->graph, own->tensor, read_stored(quantizer, own));
    return false;
}

Status quantize_rewrite(Graph *graph, const Quantization *quantization, Error *error) {
    Quantizer quantizer = {graph, builder_start(graph), .tensor_count = graph->tensor_count,
                           .stored = NEW_ARRAY(graph->arena, Stored *, graph->tensor_count)};
    FOR_EACH (weight, quantization->weights) {
        names_set(graph->arena, &quantizer.wanted, bytes_of_text(weight->name), weight);
    }
    visit_nodes(graph, rewrite_products, &quantizer);
    if (quantizer.misfit) {
        return FAIL(error, STATUS_UNSUPPORTED,
                    "the shape or dtype of the weight %s does not suit the format %s that it was "
                    "stored in: submit the model again",
                    quantizer.misfit->name, quantizer.misfit->format);
    }
    visit_nodes(graph, rewrite_other_uses, &quantizer);
    remove_dead_nodes(graph);
    return STATUS_OK;
}
