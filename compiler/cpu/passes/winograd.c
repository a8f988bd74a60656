// Winograd's minimal filtering for 3x3 convolutions. An input patch and the filter are each
// transformed to n x n numbers, where n = m + 2; their products, summed over the channels, are
// transformed back to m x m results. That takes 4 or 2.25 times fewer products for m = 4 or 2.
#include <assert.h>

#include "base/integer.h"
#include "compiler/cpu/passes/outliers.h"
#include "compiler/cpu/passes/passes.h"
#include "compiler/cpu/passes/winograd_transforms.h"
#include "compiler/graph/fold.h"
#include "compiler/graph/polynomial.h"
#include "compiler/loop/matrix_instructions.h"
#include "compiler/passes/choices.h"

enum { MIN_CHANNELS = 16 };
enum { TYPICAL_SIDE = 26 }; // of an image whose size is dynamic

typedef struct {
    Graph *graph;
    Node *node;
    const Expr *image, *filter; // the factors, before any widening of bytes
    ElementType type;           // of the transforms
    int axes[2], windows[2];    // the dimensions of the domain and of the steps that slide
    int channel;                // among the steps
    int feature;                // in the domain
    bool fixed;                 // the filter is made of weights
    const Method *method;
} Convolution;

static int only_bit(uint32_t mask) {
    return __builtin_popcount(mask) == 1 ? __builtin_ctz(mask) : -1;
}

// Finds the two positions of the image that are an index plus a step of 3.
static bool find_windows(Convolution *convolution) {
    ExprPool *pool = convolution->graph->pool;
    const Node *node = convolution->node;
    const Expr **indices = shape_counters(pool, OP_INDEX, node->domain);
    const Expr **steps = shape_counters(pool, OP_STEP, node->steps);
    int found = 0;
    uint32_t other_indices = 0;
    uint32_t other_steps = 0;
    for (int i = 0; i < convolution->image->count; i++) {
        const Expr *position = convolution->image->operands[i];
        int axis = only_bit(position->indices);
        int window = only_bit(position->steps);
        if (found < 2 && axis >= 0 && window >= 0 && expr_is(node->steps.dims[window], WINDOW) &&
            position == expr_add(pool, indices[axis], steps[window])) {
            convolution->axes[found] = axis;
            convolution->windows[found++] = window;
        } else {
            other_indices |= position->indices;
            other_steps |= position->steps;
        }
    }
    uint32_t axes = (1U << convolution->axes[0]) | (1U << convolution->axes[1]);
    uint32_t windows = (1U << convolution->windows[0]) | (1U << convolution->windows[1]);
    convolution->channel = only_bit(7 & ~windows);
    return found == 2 && __builtin_popcount(axes) == 2 && convolution->channel >= 0 &&
           !(other_indices & axes) && !(other_steps & windows) &&
           !(convolution->filter->indices & convolution->image->indices);
}

static bool widens_byte(const Expr *factor) {
    return factor->op == OP_CONVERT && factor->type == ELEMENT_I32 &&
           element_info(factor->operands[0]->type)->bits == 8;
}

static bool recognize(Convolution *convolution) {
    const Node *node = convolution->node;
    const Expr *factors[2];
    if (node->kind != NODE_COMPUTE || node->fixed || !fold_factors(node, factors) ||
        node->steps.rank != 3 || node->domain.rank > MAX_RANK) {
        return false;
    }
    convolution->type = ELEMENT_F32;
    if (widens_byte(factors[0]) && widens_byte(factors[1])) {
        factors[0] = factors[0]->operands[0];
        factors[1] = factors[1]->operands[0];
        convolution->type = ELEMENT_I16;
    } else if (factors[0]->type != ELEMENT_F32) {
        return false;
    }
    for (int side = 0; side < 2; side++) {
        const Expr *filter = convolution->filter = factors[1 - side];
        convolution->image = factors[side];
        convolution->feature = only_bit(filter->indices);
        convolution->fixed =
            expr_is_fixed(convolution->graph->pool, filter) && !(filter->uses & USES_SYMBOL);
        if (convolution->image->op == OP_READ && convolution->feature >= 0 &&
            find_windows(convolution)) {
            return true;
        }
    }
    return false;
}

// Products run at 32 a cycle, or 48 in integers, and weights arrive at 8 bytes a cycle. The two
// mostly overlap.
static double pair_cycles(ElementType type, double weights, double points) {
    double computing = weights * points / (element_is_float(type) ? 32 : 48);
    double loading = weights * (element_is_float(type) ? 4 : element_info(type)->bytes) / 8;
    return computing > loading ? computing + (0.4 * loading) : loading + (0.4 * computing);
}

// Integers must keep the bits that the shift drops.
static bool suits(const Convolution *convolution, const Method *method) {
    double channels = (double)convolution->node->steps.dims[convolution->channel]->max;
    double largest_sum = WINDOW * WINDOW * channels * UINT8_MAX * UINT8_MAX;
    return method->type == convolution->type &&
           (!method->needs_signed_filter || element_is_signed(convolution->filter->type)) &&
           (!method->shift || largest_sum < (double)(INT32_MAX >> method->shift));
}

static void choose_method(Convolution *convolution) {
    const Node *node = convolution->node;
    int64_t channels = expr_estimate(node->steps.dims[convolution->channel]);
    int64_t features = expr_estimate(node->domain.dims[convolution->feature]);
    int64_t sides[2] = {TYPICAL_SIDE, TYPICAL_SIDE};
    double batch = 1; // a dynamic one often is
    for (int i = 0; i < node->domain.rank; i++) {
        const Expr *extent = node->domain.dims[i];
        if (i == convolution->axes[0] || i == convolution->axes[1]) {
            int64_t *side = &sides[i == convolution->axes[1]];
            *side = expr_is_constant(extent) ? extent->value : smaller(*side, extent->max);
        } else if (i != convolution->feature) {
            batch *= (double)polynomial_divisor(extent);
        }
    }
    if (channels < MIN_CHANNELS || features < MIN_CHANNELS || shape_estimate(node->domain) == 0) {
        return;
    }
    double least = pair_cycles(convolution->filter->type, WINDOW * WINDOW,
                               batch * (double)sides[0] * (double)sides[1]);
    int64_t guess = 0; // the side of a patch of results
    LIST(int64_t) valid = {0};
    PUSH(convolution->graph->arena, &valid, 0);
    for (const Method *method = WINOGRAD_METHODS; method->output.rows; method++) {
        if (!suits(convolution, method)) {
            continue;
        }
        const Matrix *output = &method->output;
        PUSH(convolution->graph->arena, &valid, output->rows);
        double patches = batch * (double)ceil_divide(sides[0], output->rows) *
                         (double)ceil_divide(sides[1], output->rows);
        double numbers = output->columns * output->columns;
        double cycles = pair_cycles(method->type, numbers, patches) +
                        (patches * method->transform_cycles *
                         ((1.0 / (double)channels) + (1.0 / (double)features)));
        // A filter that changes is transformed and packed in each call.
        cycles += convolution->fixed ? 0 : 2 * numbers;
        if (cycles < least) {
            least = cycles;
            guess = output->rows;
        }
    }
    int64_t side =
        pass_choose_among(convolution->graph, node, "winograd", guess, valid.items, valid.count);
    for (const Method *method = WINOGRAD_METHODS; method->output.rows; method++) {
        if (method->output.rows == side && suits(convolution, method)) {
            convolution->method = method;
        }
    }
}

static int patch_dimension(const Convolution *convolution, int dimension) {
    return 2 + dimension - (dimension > convolution->feature);
}

// The place in a patch; then the domain, in patches and without its features; then `last`.
static Shape patch_shape(const Convolution *convolution, const Expr *last) {
    Shape domain = convolution->node->domain;
    const Matrix *output = &convolution->method->output;
    ExprPool *pool = convolution->graph->pool;
    const Expr *dims[MAX_LOOPS];
    dims[0] = dims[1] = expr_size(pool, output->columns);
    for (int i = 0; i < domain.rank; i++) {
        bool slides = i == convolution->axes[0] || i == convolution->axes[1];
        if (i != convolution->feature) {
            dims[patch_dimension(convolution, i)] =
                expr_ceil_divide(pool, domain.dims[i], slides ? output->rows : 1);
        }
    }
    dims[domain.rank + 1] = last;
    return shape_of(convolution->graph, domain.rank + 2, dims);
}

static Tensor *transform_filter(const Convolution *convolution) {
    Graph *graph = convolution->graph;
    const Node *node = convolution->node;
    const Expr *size = expr_size(graph->pool, convolution->method->filter.rows);
    const Expr *dims[] = {size, size, node->steps.dims[convolution->channel],
                          node->domain.dims[convolution->feature]};
    Shape shape = shape_of(graph, 4, dims);
    const Expr **at = shape_counters(graph->pool, OP_INDEX, shape);
    const Expr *indices[MAX_LOOPS] = {0};
    const Expr *steps[WINDOW] = {0};
    indices[convolution->feature] = at[3];
    steps[convolution->channel] = at[2];
    const Expr *patch =
        expr_substitute(graph->pool, convolution->filter, (Bindings){indices, steps});
    patch = expr_convert(graph->pool, convolution->type, patch);
    Tensor *result = graph_map(graph, shape,
                               winograd_transform(graph->pool, &convolution->method->filter, at,
                                                  patch, convolution->windows));
    result->node->fixed = convolution->fixed && expr_is_constant(shape_count(graph->pool, shape));
    return result;
}

// The value of the map that makes a tensor, if that pads another; or NULL.
static const Expr *padding_of(const Tensor *tensor) {
    const Node *node = tensor->node;
    bool pads = node_is_map(node) && expr_is_padding(node->values.items[0]);
    return pads ? node->values.items[0] : NULL;
}

// The image's element, with its padding worked out on the way. A patch that overhangs the image
// holds zeros there, since its numbers are mixed with the others.
static const Expr *image_element(ExprPool *pool, const Expr *read) {
    const Expr *padding = padding_of(read->tensor);
    const Expr *element = read;
    if (padding) {
        element = expr_substitute(pool, padding, (Bindings){read->operands});
        if (expr_is_padding(element) && expr_is(element->operands[2], 0)) {
            return element;
        }
    }
    const Expr *inside = expr_boolean(pool, true);
    for (int i = 0; i < read->count; i++) {
        inside = expr_and(pool, inside,
                          expr_within(pool, read->operands[i], read->tensor->shape.dims[i]));
    }
    return expr_select(pool, inside, element, expr_float(pool, element->type, 0));
}

static Tensor *transform_image(const Convolution *convolution) {
    Graph *graph = convolution->graph;
    ExprPool *pool = graph->pool;
    const Node *node = convolution->node;
    const Method *method = convolution->method;
    Shape shape = patch_shape(convolution, node->steps.dims[convolution->channel]);
    const Expr **at = shape_counters(pool, OP_INDEX, shape);
    const Expr *indices[MAX_LOOPS] = {0};
    const Expr *steps[WINDOW] = {0};
    for (int i = 0; i < node->domain.rank; i++) {
        indices[i] = i == convolution->feature ? NULL : at[patch_dimension(convolution, i)];
    }
    for (int i = 0; i < 2; i++) {
        int window = convolution->windows[i];
        indices[convolution->axes[i]] =
            expr_times(pool, indices[convolution->axes[i]], method->output.rows);
        steps[window] = expr_counter(pool, OP_STEP, window, expr_size(pool, method->input.columns));
    }
    steps[convolution->channel] = at[shape.rank - 1];
    const Expr *read = expr_substitute(pool, convolution->image, (Bindings){indices, steps});
    const Expr *patch = expr_convert(pool, convolution->type, image_element(pool, read));
    return graph_map(graph, shape,
                     winograd_transform(pool, &method->input, at, patch, convolution->windows));
}

static Tensor *multiply_patches(const Convolution *convolution, Tensor *image, Tensor *filter) {
    Graph *graph = convolution->graph;
    ExprPool *pool = graph->pool;
    Shape shape = patch_shape(convolution, filter->shape.dims[3]);
    const Expr **at = shape_counters(pool, OP_INDEX, shape);
    const Expr *channel = expr_counter(pool, OP_STEP, 0, filter->shape.dims[2]);
    const Expr *right =
        expr_read(pool, filter, (const Expr *[]){at[0], at[1], channel, at[shape.rank - 1]});
    at[shape.rank - 1] = channel;
    ElementType type = convolution->node->folds.items[0].next->type;
    const Expr *left = expr_convert(pool, type, expr_read(pool, image, at));
    const Expr *item = expr_multiply(pool, left, expr_convert(pool, type, right));
    return graph_reduce(graph, shape, shape_of(graph, 1, filter->shape.dims + 2), OP_ADD,
                        expr_float(pool, type, 0), item);
}

// The epilogue runs over whole patches. Returns its results.
static TensorList transform_products(const Convolution *convolution, Tensor *products) {
    Graph *graph = convolution->graph;
    ExprPool *pool = graph->pool;
    const Node *node = convolution->node;
    const Matrix *matrix = &convolution->method->output;
    const Expr *size = expr_size(pool, matrix->rows);
    Shape domain = shape_of(graph, node->domain.rank, node->domain.dims);
    for (int i = 0; i < 2; i++) {
        const Expr **extent = &domain.dims[convolution->axes[i]];
        *extent = expr_multiply(pool, expr_ceil_divide(pool, *extent, matrix->rows), size);
    }
    const Expr **indices = shape_counters(pool, OP_INDEX, domain);
    const Expr *position[MAX_LOOPS];
    for (int i = 0; i < domain.rank; i++) {
        position[i == convolution->feature ? domain.rank + 1 : patch_dimension(convolution, i)] =
            indices[i];
    }
    const Expr *at[2];
    for (int i = 0; i < 2; i++) {
        const Expr *index = indices[convolution->axes[i]];
        at[i] = expr_remainder(pool, index, size);
        position[i] = expr_counter(pool, OP_STEP, i, expr_size(pool, matrix->columns));
        position[patch_dimension(convolution, convolution->axes[i])] =
            expr_divide(pool, index, size);
    }
    const Expr *sum =
        winograd_transform(pool, matrix, at, expr_read(pool, products, position), (int[]){0, 1});
    if (convolution->method->inverse) {
        sum = expr_multiply(pool, sum, expr_integer(pool, sum->type, convolution->method->inverse));
    }
    if (convolution->method->shift) {
        const Expr *shift = expr_integer(pool, sum->type, convolution->method->shift);
        sum = expr_binary(pool, OP_SHIFT_RIGHT_ARITHMETIC, sum, shift);
    }
    const Expr *initial = node->folds.items[0].initial;
    if (!expr_is(initial, 0)) {
        sum = expr_add(pool, sum, expr_substitute(pool, initial, (Bindings){indices}));
    }
    TensorList results = {0};
    for (int i = 0; i < node->results.count; i++) {
        const Expr *value =
            expr_substitute(pool, node->values.items[i], (Bindings){indices, .states = &sum});
        Tensor *whole = graph_map(graph, domain, value);
        PUSH(graph->arena, &results, whole);
    }
    return results;
}

static TensorList by_transforms(const Convolution *convolution) {
    Tensor *filter = transform_filter(convolution);
    Tensor *image = transform_image(convolution);
    Tensor *products = multiply_patches(convolution, image, filter);
    image->node->plane_rank = products->node->plane_rank = 2;
    return transform_products(convolution, products);
}

// The convolution as it was, with its own padding. Its results are as large as `whole`.
static Block *by_definition(const Convolution *convolution, Shape whole) {
    Graph *graph = convolution->graph;
    ExprPool *pool = graph->pool;
    Block *block = graph->block = NEW(graph->arena, Block);
    block->rare = true;
    Node *node = node_copy(graph, convolution->node);
    const Expr *image = convolution->image;
    if (padding_of(image->tensor)) {
        Tensor *padded = graph_map(graph, image->tensor->shape, padding_of(image->tensor));
        Fold *fold = &node->folds.items[0];
        fold->item =
            expr_replace(pool, fold->item, image, expr_read(pool, padded, image->operands));
    }
    PUSH(graph->arena, &block->nodes, node);
    node->results.count = 0;
    FOR_EACH (value, node->values) {
        Tensor *result = node_add_result(graph, node, (*value)->type, node->domain);
        Tensor *yield =
            graph_map(graph, whole, expr_read(pool, result, shape_counters(pool, OP_INDEX, whole)));
        PUSH(graph->arena, &block->yields, yield);
    }
    return block;
}

// It looks at the image before its padding, unless that is a number other than zero.
static const Expr *has_outliers(const Convolution *convolution) {
    const Expr *read = convolution->image;
    const Expr *padding = padding_of(read->tensor);
    if (padding && expr_is(padding->operands[2], 0)) {
        read = expr_substitute(convolution->graph->pool, padding->operands[1],
                               (Bindings){read->operands});
    }
    uint32_t channel_axes = 0;
    for (int i = 0; i < read->count; i++) {
        channel_axes |= (read->operands[i]->steps >> convolution->channel & 1) << i;
    }
    return add_outlier_test(convolution->graph, read->tensor, channel_axes);
}

// Returns the results of a case that has both.
static TensorList add_both_ways(const Convolution *convolution) {
    Graph *graph = convolution->graph;
    const Node *node = convolution->node;
    Block *outer = graph->block;
    const Expr *outliers = has_outliers(convolution);
    Node *choice = graph_node(graph, NODE_CASE);
    choice->size = outliers;
    Block *fast = graph->block = NEW(graph->arena, Block);
    fast->yields = by_transforms(convolution);
    assert(fast->yields.items);
    Shape whole = fast->yields.items[0]->shape;
    Block *exact = by_definition(convolution, whole);
    PUSH(graph->arena, &choice->blocks, fast);
    PUSH(graph->arena, &choice->blocks, exact);
    graph->block = outer;
    FOR_EACH (result, node->results) {
        node_add_result(graph, choice, (*result)->type, whole);
    }
    return choice->results;
}

typedef struct {
    Graph *graph;
    bool takes_bytes; // the target multiplies them no faster than 16-bit integers
    bool changed;
} Winograd;

static bool replace_convolution(void *context, Node *node) {
    Winograd *winograd = context;
    Convolution convolution = {winograd->graph, node};
    if (recognize(&convolution) && (convolution.type == ELEMENT_F32 || winograd->takes_bytes)) {
        choose_method(&convolution);
    }
    if (!convolution.method) {
        return true;
    }
    // Integers have no outliers, and no rounding.
    Graph *graph = winograd->graph;
    TensorList whole =
        convolution.type == ELEMENT_F32 ? add_both_ways(&convolution) : by_transforms(&convolution);
    const Expr **indices = shape_counters(graph->pool, OP_INDEX, node->domain);
    for (int i = 0; i < whole.count; i++) {
        graph_define(graph, node->results.items[i],
                     expr_read(graph->pool, whole.items[i], indices));
    }
    winograd->changed = true;
    return false;
}

// With no feature, the table's row for bytes stands for several instructions, which work in i16.
static bool multiplies_bytes_at_once(const Target *target) {
    const MatrixInstruction *found =
        matrix_instruction_find(target, ELEMENT_U8, ELEMENT_I8, ELEMENT_I32);
    found = found ? found : matrix_instruction_find(target, ELEMENT_I8, ELEMENT_I8, ELEMENT_I32);
    return found && found->features;
}

void pass_winograd(Graph *graph, const Target *target) {
    Winograd winograd = {graph, !multiplies_bytes_at_once(target)};
    visit_nodes(graph, replace_convolution, &winograd);
    if (winograd.changed) {
        remove_dead_nodes(graph); // or a rare block would share the padding from outside it
        pass_simplify(graph, target);
    }
}
