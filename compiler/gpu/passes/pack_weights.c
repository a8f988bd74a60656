// Has the products of quantised weights read them in the layout of packed_layout.h, and look-ups in
// the same weights too.
#include "base/integer.h"
#include "compiler/gpu/passes/packed_layout.h"
#include "compiler/gpu/passes/passes.h"
#include "compiler/gpu/schedule/axis.h"
#include "compiler/gpu/schedule/words.h"
#include "compiler/graph/fold.h"
#include "compiler/graph/polynomial.h"
#include "compiler/passes/look_ups.h"

enum { LEAST_WEIGHTS = 1 << 10 };

typedef struct {
    Graph *graph;
    ExprPool *pool;
    PackedMatrices packed;
    // The product that is being packed.
    Node *node;
    uint32_t batch_mask, column_mask; // of its domain
    WeightMatrix matrix;
} Packer;

// What a fold multiplies by its weights, and those.
typedef struct {
    const Expr *activations, *factor;
    const Expr *core; // the factor without its roundings
} Product;

static bool find_product(ExprPool *pool, const Expr *item, Product *product) {
    for (int side = 1; item->op == OP_MULTIPLY && side >= 0; side--) {
        const Expr *core = item->operands[side];
        *product = (Product){item->operands[1 - side], core};
        while (core->op == OP_CONVERT && element_is_float(core->operands[0]->type)) {
            core = core->operands[0];
        }
        product->core = core;
        QuantizedElement *element = &(QuantizedElement){0};
        bool is_coded = item->type == ELEMENT_I32
                            ? gpu_as_bytes(core, element) &&
                                  gpu_as_bytes(product->activations, &(QuantizedElement){0})
                            : item->type == ELEMENT_F32 && core->type == ELEMENT_F32 &&
                                  expr_as_quantized(core, element) && element->format &&
                                  element->format->bits <= BYTE_BITS;
        if (is_coded && (core->indices & ~product->activations->indices) &&
            !(core->uses & USES_SYMBOL) && expr_is_fixed(pool, core)) {
            return true;
        }
    }
    return false;
}

static Shape masked_shape(Graph *graph, Shape shape, uint32_t mask) {
    Shape part = shape_of(graph, shape.rank, shape.dims);
    part.rank = 0;
    for (int i = 0; i < shape.rank; i++) {
        part.dims[part.rank] = shape.dims[i];
        part.rank += (int)(mask >> i & 1);
    }
    return part;
}

// Sets the indices in the mask to the position of `number` among them.
static void spread(const Packer *packer, uint32_t mask, const Expr *number, const Expr **indices) {
    Shape domain = packer->node->domain;
    const Expr **position =
        shape_position(packer->pool, masked_shape(packer->graph, domain, mask), number);
    for (int i = 0; i < domain.rank; i++) {
        indices[i] = mask >> i & 1 ? *position++ : indices[i];
    }
}

static const Expr *number_along(const Packer *packer, uint32_t mask) {
    return shape_address(packer->pool, masked_shape(packer->graph, packer->node->domain, mask),
                         counters_used(packer->graph, packer->node, mask, 0).items);
}

// A part of the weights, over the packer's own counters.
static const Expr *restated(const Packer *packer, const Expr *part) {
    const Expr *indices[MAX_LOOPS] = {0};
    spread(packer, packer->batch_mask, packer->matrix.own.batch, indices);
    spread(packer, packer->column_mask, packer->matrix.own.column, indices);
    const Expr **steps = shape_position(packer->pool, packer->node->steps, packer->matrix.own.step);
    return expr_substitute(packer->pool, part, (Bindings){indices, steps});
}

// A GEMM in integers takes the weights' zero points and minimums off each block's sum. So its
// activations get an offset: the sum of their codes in the block, times their scale.
static const Expr *with_offset(Graph *graph, const Node *node, const Expr *activations,
                               const Expr *weights) {
    ExprPool *pool = graph->pool;
    QuantizedElement sides[2];
    if (!gpu_as_bytes(activations, &sides[0]) || !gpu_as_bytes(weights, &sides[1]) ||
        sides[0].zero || sides[0].minimum || !gpu_subtrahend(pool, &sides[1])) {
        return activations;
    }
    int last = node->steps.rank - 1;
    const Expr *step = shape_counters(pool, OP_STEP, node->steps)[last];
    int block = gpu_scaled_block(pool, sides, step);
    if (!block) {
        return activations;
    }
    const Expr *number = step;
    const Expr *dims[] = {expr_size(pool, node->steps.dims[last]->value / block),
                          expr_size(pool, block)};
    gpu_take_digit(pool, &number, dims[1]);
    Node *sums = node_copy(graph, node);
    sums->folds.items[0].item = activations;
    reshape_dimensions(graph, sums, OP_STEP, last, 1, (Shape){2, dims});
    QuantizedElement split;
    gpu_as_bytes(sums->folds.items[0].item, &split);
    const Expr *offset =
        add_flat_sum(graph, expr_convert(pool, ELEMENT_I32, split.code),
                     counters_used(graph, sums, activations->indices, (2U << last) - 1),
                     counters_used(graph, sums, 0, 2U << last),
                     split.scale ? split.scale : expr_float(pool, ELEMENT_F32, 1));
    const Expr *steps[MAX_LOOPS] = {0};
    steps[last] = number;
    sides[0].offset = expr_substitute(pool, offset, (Bindings){.steps = steps});
    return expr_dequantize(pool, ELEMENT_F32, &sides[0]);
}

// Leaves a last step that whole words cover: all the steps as one, unless the activations are
// windows. False if there is none such.
static bool shape_steps(Graph *graph, Node *node, const Expr *activations) {
    ExprPool *pool = graph->pool;
    const Expr *count = shape_count(pool, node->steps);
    if (!expr_is_constant(count) || count->value % WORD_BYTES) {
        return false;
    }
    const Expr *step = expr_counter(pool, OP_STEP, 0, count);
    const Expr *address = gpu_largest_address(pool, node, &activations, 1);
    address = expr_substitute(pool, address,
                              (Bindings){.steps = shape_position(pool, node->steps, step)});
    if (polynomial_stride(pool, address, step) ||
        node->steps.dims[node->steps.rank - 1]->value % WORD_BYTES) {
        reshape_dimensions(graph, node, OP_STEP, 0, node->steps.rank, (Shape){1, &count});
    }
    return true;
}

// A GEMV's columns become its last two dimensions, in fours. Those that fill the last four repeat
// the last column, and store nothing. Returns the column, and sets `old` as replace_dimensions has
// it.
static Shape columns_in_fours(const Packer *packer, const Expr **old, const Expr **column) {
    ExprPool *pool = packer->pool;
    Shape domain = packer->node->domain;
    const Expr *dims[MAX_LOOPS];
    int rank = 0;
    for (int i = 0; i < domain.rank; i++) {
        if (!(packer->column_mask >> i & 1)) {
            old[i] = expr_counter(pool, OP_INDEX, rank, domain.dims[i]);
            dims[rank++] = domain.dims[i];
        }
    }
    dims[rank] = expr_size(pool, ceil_divide(packer->matrix.columns, GPU_LANES));
    dims[rank + 1] = expr_size(pool, GPU_LANES);
    Shape shape = shape_of(packer->graph, rank + 2, dims);
    *column =
        shape_address(pool, (Shape){2, dims + rank}, shape_counters(pool, OP_INDEX, shape) + rank);
    spread(packer, packer->column_mask,
           expr_minimum(pool, *column, expr_size(pool, packer->matrix.columns - 1)), old);
    return shape;
}

// For the look-ups in the same weights.
static void note_matrix(Packer *packer) {
    ExprPool *pool = packer->pool;
    const WeightMatrix *matrix = &packer->matrix;
    if (matrix->batches > 1 || matrix->element->type != ELEMENT_F32) {
        return;
    }
    const Expr *dims[] = {expr_size(pool, matrix->columns), expr_size(pool, matrix->steps)};
    const Expr **at = shape_counters(pool, OP_INDEX, (Shape){2, dims});
    const Expr *indices[] = {matrix->own.batch, at[0], at[1]};
    PackedMatrix noted = {matrix->columns, matrix->steps,
                          expr_substitute(pool, matrix->element, (Bindings){indices})};
    noted.packed = packed_element(matrix, (Place){indices[0], indices[1], indices[2]});
    PUSH(packer->graph->arena, &packer->packed, noted);
}

static void pack_folds(Packer *packer, bool few_rows) {
    Graph *graph = packer->graph;
    ExprPool *pool = packer->pool;
    Node *node = packer->node;
    Node *packed = node_copy(graph, node);
    const Expr *old[MAX_LOOPS] = {0};
    Place place = {number_along(packer, packer->batch_mask),
                   number_along(packer, packer->column_mask)};
    place.step = shape_address(pool, node->steps, shape_counters(pool, OP_STEP, node->steps));
    if (few_rows) {
        replace_dimensions(graph, packed, OP_INDEX, columns_in_fours(packer, old, &place.column),
                           old);
        place.batch = expr_substitute(pool, place.batch, (Bindings){old});
        packed->guard =
            expr_and(pool, packed->guard,
                     expr_less(pool, place.column, expr_size(pool, packer->matrix.columns)));
    }
    for (int i = 0; i < node->folds.count; i++) {
        Product product;
        if (!find_product(pool, node->folds.items[i].item, &product) ||
            product.core->indices != (packer->batch_mask | packer->column_mask)) {
            continue;
        }
        packer->matrix.element = restated(packer, product.core);
        note_matrix(packer);
        const Expr *weights = packed_element(&packer->matrix, place);
        weights = expr_replace(pool, product.factor, product.core, weights);
        const Expr *activations = expr_substitute(pool, product.activations, (Bindings){old});
        activations = few_rows || node->folds.count > 1
                          ? activations
                          : with_offset(graph, node, activations, weights);
        packed->folds.items[i].item = expr_multiply(pool, activations, weights);
    }
    *node = *packed;
}

static bool pack_product(void *context, Node *node) {
    Packer *packer = context;
    Graph *graph = packer->graph;
    ExprPool *pool = graph->pool;
    if (node->kind != NODE_COMPUTE || node->fixed || graph->block->rare || !node->steps.rank ||
        node->domain.rank + 2 > MAX_LOOPS || node->steps.rank == MAX_LOOPS || !node->folds.count ||
        !folds_are_simple(pool, node) || node_estimate(node) < LEAST_WEIGHTS) {
        return true;
    }
    Product product;
    if (!find_product(pool, node->folds.items[0].item, &product)) {
        return true;
    }
    packer->node = node;
    packer->batch_mask = product.core->indices & product.activations->indices;
    packer->column_mask = product.core->indices & ~product.activations->indices;
    const Expr *counts[] = {
        shape_count(pool, masked_shape(graph, node->domain, packer->batch_mask)),
        shape_count(pool, masked_shape(graph, node->domain, packer->column_mask)),
        shape_count(pool, node->steps)};
    if (!expr_is_constant(shape_count(pool, (Shape){3, counts})) ||
        shape_estimate((Shape){3, counts}) < LEAST_WEIGHTS ||
        !shape_steps(graph, node, product.activations)) {
        return true;
    }
    const Expr **own = shape_counters(pool, OP_INDEX, (Shape){3, counts});
    packer->matrix = (WeightMatrix){graph,
                                    pool,
                                    counts[0]->value,
                                    counts[1]->value,
                                    counts[2]->value,
                                    {own[0], own[1], own[2]}};
    Shape rows = masked_shape(graph, node->domain, ~product.core->indices);
    pack_folds(packer, shape_estimate(rows) <= GEMV_MOST_ROWS);
    return true;
}

void pass_pack_weights(Graph *graph, const Target *target) {
    (void)target;
    mark_fixed_nodes(graph);
    Packer packer = {graph, graph->pool};
    visit_nodes(graph, pack_product, &packer);
    redirect_look_ups(graph, packer.packed);
    remove_dead_nodes(graph);
}
