#include "compiler/import/decompose/contraction.h"

#include "base/integer.h"
#include "compiler/import/decompose/elementwise.h"
#include "compiler/import/decompose/formula.h"

// Along one dimension of a transposed convolution.
enum { MAX_PHASES = 1024 };

typedef struct {
    Shape domain, steps;
    const Expr *lhs[MAX_LOOPS], *rhs[MAX_LOOPS]; // where the factors are read
} Product;

// What the products are added in: never narrower than a float operand, the result, or f32.
static ElementType sum_type(ElementType lhs, ElementType rhs, ElementType result) {
    if (lhs == ELEMENT_F64 || rhs == ELEMENT_F64 || result == ELEMENT_F64) {
        return ELEMENT_F64;
    }
    bool floats = element_is_float(lhs) || element_is_float(rhs) || element_is_float(result);
    return floats ? ELEMENT_F32 : result;
}

static Tensor *sum_real(Builder *builder, const Product *product, Tensor *lhs, Tensor *rhs,
                        ElementType result) {
    ExprPool *pool = builder->pool;
    ElementType type = sum_type(lhs->type, rhs->type, result);
    const Expr *item = MULTIPLY(expr_convert(pool, type, build_read(builder, lhs, product->lhs)),
                                expr_convert(pool, type, build_read(builder, rhs, product->rhs)));
    Tensor *sum = graph_reduce(builder->graph, product->domain, product->steps, OP_ADD,
                               expr_constant(pool, type, 0), item);
    sum->node->values.items[0] = expr_convert(pool, result, sum->node->values.items[0]);
    sum->type = result;
    return sum;
}

// Complex products are separate real ones, so that each gets the fast schedule.
static Array sum_products(Builder *builder, const Product *product, Array lhs, Array rhs,
                          ElementType result) {
    ExprPool *pool = builder->pool;
    ElementType part = element_part(result);
    if (!lhs.imaginary && !rhs.imaginary && part == result) {
        return (Array){sum_real(builder, product, lhs.real, rhs.real, result)};
    }
    Tensor *factors[4][2] = {{lhs.real, rhs.real},
                             {lhs.imaginary, rhs.imaginary},
                             {lhs.real, rhs.imaginary},
                             {lhs.imaginary, rhs.real}};
    const Expr **indices = build_indices(builder, product->domain);
    const Expr *sums[4];
    for (int i = 0; i < 4; i++) {
        sums[i] = expr_constant(pool, part, 0);
        if (factors[i][0] && factors[i][1]) {
            Tensor *sum = sum_real(builder, product, factors[i][0], factors[i][1], part);
            sums[i] = build_read(builder, sum, indices);
        }
    }
    Number total = {SUBTRACT(sums[0], sums[1]), part == result ? NULL : ADD(sums[2], sums[3])};
    return build_map_array(builder, product->domain, total);
}

Array build_contraction(Builder *builder, Array lhs, Integers lhs_labels, Array rhs,
                        Integers rhs_labels, Integers result_labels, ElementType type) {
    Integers labels = integers_join(builder->arena, lhs_labels, rhs_labels);
    const Expr *sizes[2 * MAX_RANK]; // by a label's first place
    Integers summed = {0};
    for (int i = 0; i < labels.count; i++) {
        int first = integers_find(labels, labels.items[i]);
        const Expr *size = i < lhs_labels.count ? lhs.real->shape.dims[i]
                                                : rhs.real->shape.dims[i - lhs_labels.count];
        sizes[first] = first == i
                           ? size
                           : build_matching_size(builder, sizes[first], size,
                                                 "shape mismatch: an axis that both operands of "
                                                 "the product share has sizes {0} and {1}");
        if (first == i && integers_find(result_labels, labels.items[i]) < 0) {
            PUSH(builder->arena, &summed, labels.items[i]);
        }
    }
    Product product = {0};
    FOR_EACH (label, result_labels) {
        product.domain =
            build_shape_plus(builder, product.domain, sizes[integers_find(labels, *label)]);
    }
    FOR_EACH (label, summed) {
        product.steps =
            build_shape_plus(builder, product.steps, sizes[integers_find(labels, *label)]);
    }
    const Expr **indices = build_indices(builder, product.domain);
    const Expr **steps = build_steps(builder, product.steps);
    for (int i = 0; i < labels.count; i++) {
        int kept = integers_find(result_labels, labels.items[i]);
        *(i < lhs_labels.count ? &product.lhs[i] : &product.rhs[i - lhs_labels.count]) =
            kept >= 0 ? indices[kept] : steps[integers_find(summed, labels.items[i])];
    }
    return sum_products(builder, &product, lhs, rhs, type);
}

static Array pad_input(Builder *builder, Array input, const Convolution *convolution) {
    Window windows[MAX_LOOPS];
    for (int i = 0; i < input.real->shape.rank; i++) {
        int spatial = integers_find(convolution->input.spatial, i);
        windows[i] = spatial < 0 ? build_unit_window(builder) : convolution->windows[spatial];
    }
    const Expr *zero = expr_constant(builder->pool, input.real->type, 0);
    Array padded = {build_window_padding(builder, input.real, windows,
                                         convolution->padding ? convolution->padding : zero)};
    if (input.imaginary) {
        padded.imaginary = build_window_padding(builder, input.imaginary, windows, zero);
    }
    return padded;
}

// Sets the batch and feature dimensions of `product`. The input features are step `feature_step`.
static void place_groups(Builder *builder, const Convolution *convolution, Shape input,
                         Shape kernel, int feature_step, Product *product) {
    ExprPool *pool = builder->pool;
    int64_t groups = convolution->feature_groups * convolution->batch_groups;
    const Expr *inputs = kernel.dims[convolution->kernel.feature];
    const Expr *outputs = kernel.dims[convolution->kernel.batch];
    const Expr *per_group = DIVIDE(outputs, expr_size(pool, groups));
    const Expr *all_batches = input.dims[convolution->input.batch];
    const Expr *batches = DIVIDE(all_batches, expr_size(pool, convolution->batch_groups));
    build_matching_size(builder, input.dims[convolution->input.feature],
                        expr_times(pool, inputs, convolution->feature_groups),
                        "the input has {0} channels, but the convolution's weights expect {1}");
    build_equal_size(builder, all_batches, expr_times(pool, batches, convolution->batch_groups));
    build_matching_size(builder, outputs, expr_times(pool, per_group, groups),
                        "the {0} output channels are not a multiple of the number of groups");

    product->domain.dims[convolution->output.batch] = batches;
    product->domain.dims[convolution->output.feature] = outputs;
    product->steps.dims[feature_step] = inputs;
    const Expr *batch = expr_counter(pool, OP_INDEX, (int)convolution->output.batch, batches);
    const Expr *output = expr_counter(pool, OP_INDEX, (int)convolution->output.feature, outputs);
    const Expr *feature = expr_counter(pool, OP_STEP, feature_step, inputs);
    const Expr *group = DIVIDE(output, per_group);
    product->lhs[convolution->input.batch] =
        convolution->batch_groups > 1 ? ADD(MULTIPLY(group, batches), batch) : batch;
    product->lhs[convolution->input.feature] =
        convolution->feature_groups > 1 ? ADD(MULTIPLY(group, inputs), feature) : feature;
    product->rhs[convolution->kernel.feature] = feature;
    product->rhs[convolution->kernel.batch] = output;
}

// The steps follow the order of the input's dimensions, less that of the batch.
static int step_along(const Convolution *convolution, int64_t input_axis) {
    return (int)(input_axis - (input_axis > convolution->input.batch));
}

static Array convolve(Builder *builder, Array input, Array kernel, const Convolution *convolution,
                      ElementType type) {
    ExprPool *pool = builder->pool;
    input = pad_input(builder, input, convolution);
    Shape shape = input.real->shape;
    Product product = {shape_of(builder->graph, shape.rank, shape.dims),
                       shape_of(builder->graph, shape.rank - 1, shape.dims)};
    place_groups(builder, convolution, shape, kernel.real->shape,
                 step_along(convolution, convolution->input.feature), &product);
    for (int i = 0; i < convolution->input.spatial.count; i++) {
        int64_t from = convolution->input.spatial.items[i];
        int64_t through = convolution->kernel.spatial.items[i];
        int to = (int)convolution->output.spatial.items[i];
        Window window = convolution->windows[i];
        window.size = kernel.real->shape.dims[through];
        product.domain.dims[to] = build_window_count(builder, &window, shape.dims[from]);
        product.steps.dims[step_along(convolution, from)] = window.size;
        const Expr *index = expr_counter(pool, OP_INDEX, to, product.domain.dims[to]);
        const Expr *step = expr_counter(pool, OP_STEP, step_along(convolution, from), window.size);
        product.lhs[from] = build_window_position(builder, &window, index, step);
        product.rhs[through] = convolution->reversed.items[i]
                                   ? SUBTRACT(expr_plus(pool, window.size, -1), step)
                                   : step;
    }
    return sum_products(builder, &product, input, kernel, type);
}

// Where the input is spread `period` apart, each output meets only every period-th weight. So each
// of these phases gets output features of its own, within its group, and no zeros are multiplied.
typedef struct {
    int spatial;
    int64_t period;
    int64_t first, count;  // which of the phases these are
    int64_t taps;          // the weights of each
    const Expr *per_group; // output features
} Phases;

static int64_t first_phase(Padding padding) {
    return padding.spacing->value - 1 - floor_modulo(padding.low->value, padding.spacing->value);
}

static Array split_kernel(Builder *builder, Array kernel, const Convolution *convolution,
                          const Phases *phases) {
    ExprPool *pool = builder->pool;
    int through = (int)convolution->kernel.spatial.items[phases->spatial];
    int outputs = (int)convolution->kernel.batch;
    const Expr *size = kernel.real->shape.dims[through];
    const Expr *count = expr_size(pool, phases->count);
    Shape shape =
        build_shape_with(builder, kernel.real->shape, through, expr_size(pool, phases->taps));
    shape.dims[outputs] = MULTIPLY(shape.dims[outputs], count);
    const Expr **position = build_indices(builder, shape);
    const Expr *run = DIVIDE(position[outputs], phases->per_group);
    const Expr *tap =
        SUBTRACT(expr_times(pool, expr_plus(pool, position[through], 1), phases->period),
                 expr_plus(pool, expr_remainder(pool, run, count), phases->first + 1));
    position[through] = convolution->reversed.items[phases->spatial]
                            ? SUBTRACT(expr_plus(pool, size, -1), tap)
                            : tap;
    position[outputs] = ADD(MULTIPLY(DIVIDE(run, count), phases->per_group),
                            expr_remainder(pool, position[outputs], phases->per_group));
    return build_map_array(builder, shape, build_read_array(builder, kernel, position));
}

// The outputs of these phases, for each index of `*shape`, which it sets. The others are undefined.
static Number convolve_phases(Builder *builder, Array input, Array kernel,
                              const Convolution *convolution, const Phases *phases, Shape *shape,
                              ElementType type) {
    ExprPool *pool = builder->pool;
    int spatial = phases->spatial;
    Window window = convolution->windows[spatial];
    Padding padding = window.padding;
    const Expr *size = input.real->shape.dims[convolution->input.spatial.items[spatial]];
    window.size = kernel.real->shape.dims[convolution->kernel.spatial.items[spatial]];
    const Expr *spread = build_spread_size(builder, size, padding.spacing);
    const Expr *length =
        build_window_count(builder, &window, ADD(spread, ADD(padding.low, padding.high)));

    // Output 0 is phase `offset` of the first window over the elements themselves.
    int64_t offset = first_phase(padding);
    const Expr *low = expr_size(pool, floor_divide(padding.low->value, phases->period));
    const Expr *padded =
        ADD(expr_ceil_divide(pool, expr_plus(pool, length, offset), phases->period),
            expr_size(pool, phases->taps - 1));
    Convolution dense = *convolution;
    dense.windows = arena_copy(builder->arena, dense.windows,
                               (size_t)dense.input.spatial.count * sizeof(Window));
    dense.windows[spatial].padding =
        (Padding){low, SUBTRACT(padded, ADD(size, low)), window.stride};
    dense.reversed = integers_copy(builder->arena, dense.reversed);
    dense.reversed.items[spatial] = false;
    Array split = build_convolution(
        builder, input, split_kernel(builder, kernel, convolution, phases), &dense, type);

    int along = (int)convolution->output.spatial.items[spatial];
    int across = (int)convolution->output.feature;
    *shape = build_shape_with(builder, split.real->shape, along, length);
    shape->dims[across] = kernel.real->shape.dims[convolution->kernel.batch];
    const Expr **position = build_indices(builder, *shape);
    const Expr *place = expr_plus(pool, position[along], offset);
    const Expr *run = expr_plus(pool, expr_remainder(pool, place, padding.spacing), -phases->first);
    run = MINIMUM(MAXIMUM(run, expr_size(pool, 0)), expr_size(pool, phases->count - 1));
    const Expr *skipped_runs =
        ADD(expr_times(pool, DIVIDE(position[across], phases->per_group), phases->count - 1), run);
    position[across] = ADD(position[across], MULTIPLY(skipped_runs, phases->per_group));
    position[along] = DIVIDE(place, padding.spacing);
    return build_read_array(builder, split, position);
}

// The last phases may have one weight more than the first. They are convolved apart, since a zero
// in its place would spread a NaN to outputs whose windows do not hold it.
static Array convolve_by_phases(Builder *builder, Array input, Array kernel,
                                const Convolution *convolution, int spatial, ElementType type) {
    ExprPool *pool = builder->pool;
    Padding padding = convolution->windows[spatial].padding;
    int64_t period = padding.spacing->value;
    int64_t size = kernel.real->shape.dims[convolution->kernel.spatial.items[spatial]]->value;
    int64_t features = kernel.real->shape.dims[convolution->kernel.batch]->value;
    const Expr *per_group =
        expr_size(pool, features / (convolution->feature_groups * convolution->batch_groups));
    Phases few = {spatial, period, 0, period - (size % period), size / period, per_group};
    Phases many = {spatial, period, few.count, size % period, few.taps + 1, per_group};
    Shape shape = {0};
    const Expr *zero = expr_constant(pool, type, 0);
    Number element = few.taps
                         ? convolve_phases(builder, input, kernel, convolution, &few, &shape, type)
                         : (Number){zero, zero};
    if (many.count) {
        Number other = convolve_phases(builder, input, kernel, convolution, &many, &shape, type);
        const Expr *index =
            build_indices(builder, shape)[convolution->output.spatial.items[spatial]];
        const Expr *phase =
            expr_remainder(pool, expr_plus(pool, index, first_phase(padding)), padding.spacing);
        element =
            number_select(pool, LESS_EQUAL(expr_size(pool, many.first), phase), other, element);
    }
    return build_map_array(builder, shape, element);
}

Array build_convolution(Builder *builder, Array input, Array kernel, const Convolution *convolution,
                        ElementType type) {
    const Expr *weights = shape_count(builder->pool, kernel.real->shape);
    bool fixed = expr_is_constant(weights) && weights->value > 0 && !convolution->padding;
    for (int i = 0; fixed && i < convolution->input.spatial.count; i++) {
        const Window *window = &convolution->windows[i];
        const Expr *spacing = window->padding.spacing;
        if (expr_is_constant(spacing) && spacing->value > 1 && spacing->value <= MAX_PHASES &&
            expr_is_constant(window->padding.low) && expr_is(window->stride, 1) &&
            expr_is(window->dilation, 1)) {
            return convolve_by_phases(builder, input, kernel, convolution, i, type);
        }
    }
    return convolve(builder, input, kernel, convolution, type);
}
