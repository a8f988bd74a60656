// RNN, GRU and LSTM. The inputs' share of the gates is one product for all times, ahead of the
// loop.
#include <assert.h>

#include "compiler/import/decompose/contraction.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/onnx/activation.h"
#include "compiler/import/onnx/broadcast.h"
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/product.h"
#include "compiler/import/onnx/quantization.h"
#include "compiler/import/onnx/shape.h"
#include "compiler/import/onnx/slice.h"

// Each is its number of gates.
typedef enum { CELL_PLAIN = 1, CELL_GRU = 3, CELL_LSTM = 4 } Cell;

enum {
    INPUT_WEIGHTS = 1,
    INPUT_RECURRENCE = 2,
    INPUT_BIAS = 3,
    INPUT_LENGTHS = 4,
    INPUT_STATES = 5,
    INPUT_PEEPHOLES = 7,
    INPUT_SCALES = 8, // and the zero points, of the weights and then of the recurrence
};
enum { DIRECTION_FORWARD, DIRECTION_REVERSE, DIRECTION_BOTH };

// One direction. Its tensors are widened, but for the weights.
typedef struct {
    const Call *call;
    Activation functions[3];
    Shape state;   // batch, hidden
    Tensor *gates; // from the inputs, with the biases: time, batch, gate and hidden
    const OnnxValue *recurrence;
    Tensor *bias, *peepholes;
    const Expr *time;
    const Expr *length; // of the row at index 0; NULL if all rows are whole
} Layer;

static double next_parameter(const Onnx__Attribute *list, size_t *used, double otherwise) {
    return list && *used < list->n_reals ? list->reals[(*used)++] : otherwise;
}

static void choose_functions(const Call *call, int direction, Activation *functions) {
    int count = call->variant == CELL_PLAIN ? 1 : call->variant - 1;
    const Onnx__Attribute *names = call_attribute(call, "activations");
    bool both = call_choice(call, "direction", "forward|reverse|bidirectional") == DIRECTION_BOTH;
    size_t needed = (size_t)count * (both ? 2 : 1);
    // The default that ONNX states for an RNN names two, whatever its direction.
    call_require(call,
                 !names || !names->n_texts || names->n_texts == needed ||
                     (count == 1 && names->n_texts == 2),
                 "the attribute activations must have %zu entries", needed);
    size_t alphas = 0;
    size_t betas = 0;
    for (int i = 0; i < (direction + 1) * count; i++) {
        const char *name = count > 1 && i % count == 0 ? "Sigmoid" : "Tanh";
        name = names && (size_t)i < names->n_texts ? names->texts[i] : name;
        const Activation *found = activation_find(name);
        call_require(call, found, "unknown activation \"%s\"", onnx_printable(call->arena, name));
        Activation *function = &functions[i % count];
        *function = *found;
        if (found->parameter_count > 0) {
            function->alpha =
                next_parameter(call_attribute(call, "activation_alpha"), &alphas, found->alpha);
        }
        if (found->parameter_count > 1) {
            function->beta =
                next_parameter(call_attribute(call, "activation_beta"), &betas, found->beta);
        }
    }
}

static const Expr *activate(const Layer *layer, int number, const Expr *x, bool clipped) {
    ExprPool *pool = layer->call->pool;
    double clip = clipped ? call_real(layer->call, "clip", INFINITY) : INFINITY;
    const Activation *function = &layer->functions[number];
    assert(function->apply);
    return function->apply(pool, WITH(MINIMUM, WITH(MAXIMUM, x, -clip), clip), function->alpha,
                           function->beta);
}

// Whether it is DynamicQuantizeLSTM, whose matrices are bytes and have a column for each gate.
static bool is_quantized(const Call *call) {
    return !element_is_float(call_tensor(call, INPUT_WEIGHTS)->type);
}

// The rows of `x` times the weights of each gate.
static Tensor *project(const Call *call, Tensor *x, const OnnxValue *weights) {
    if (is_quantized(call)) {
        Product product = product_of_matrices(2);
        const OnnxValue *bytes = quantization_value(call, quantization_dynamic(call, x), x->type);
        return product_of_values(call, &product, bytes, weights);
    }
    int rank = x->shape.rank;
    Integers result =
        integers_join(call->arena, integers_range(call->arena, 0, rank - 1), INTEGER_LIST(rank));
    return build_contraction(call->builder, (Array){x}, integers_range(call->arena, 0, rank),
                             (Array){weights->tensor}, INTEGER_LIST(rank, rank - 1), result,
                             element_widened(x->type))
        .real;
}

// The element of gate `number`, in a tensor whose last axis holds the gates one after another.
static const Expr *gate(const Layer *layer, Tensor *tensor, int number) {
    ExprPool *pool = layer->call->pool;
    const Expr **at = build_indices(layer->call->builder, layer->state);
    const Expr *position[] = {layer->time, at[0],
                              ADD(expr_times(pool, layer->state.dims[1], number), at[1])};
    return WIDEN(build_read(layer->call->builder, tensor, position + 3 - tensor->shape.rank));
}

static const Expr *gate_sum(const Layer *layer, Tensor *recurrent, int number) {
    return expr_add(layer->call->pool, gate(layer, layer->gates, number),
                    gate(layer, recurrent, number));
}

static const OnnxValue *gate_weights(const Layer *layer, int first, int count) {
    const Call *call = layer->call;
    const Expr *start = expr_times(call->pool, layer->state.dims[1], first);
    const Expr *rows = expr_times(call->pool, layer->state.dims[1], count);
    return call_value_of(call, slice_along(call, layer->recurrence->tensor, 0, start, rows));
}

static const Expr *step_gru(const Layer *layer, Tensor *hidden) {
    const Call *call = layer->call;
    ExprPool *pool = call->pool;
    bool linear_first = call_integer(call, "linear_before_reset", 0);
    Tensor *recurrent = project(call, hidden, gate_weights(layer, 0, linear_first ? 3 : 2));
    const Expr *old = own_element(call, hidden);
    const Expr *update = activate(layer, 0, gate_sum(layer, recurrent, 0), true);
    const Expr *reset = activate(layer, 0, gate_sum(layer, recurrent, 1), true);
    if (!linear_first) {
        Tensor *kept = graph_map(call->graph, layer->state, MULTIPLY(reset, old));
        recurrent = project(call, kept, gate_weights(layer, 2, 1));
    }
    const Expr *memory =
        ADD(gate(layer, recurrent, linear_first ? 2 : 0), gate(layer, layer->bias, 5));
    memory = linear_first ? MULTIPLY(reset, memory) : memory;
    const Expr *fresh = activate(layer, 1, ADD(gate(layer, layer->gates, 2), memory), true);
    return ADD(MULTIPLY(FROM(1, update), fresh), MULTIPLY(update, old));
}

static const Expr *lstm_gate(const Layer *layer, Tensor *recurrent, int number, const Expr *cell) {
    ExprPool *pool = layer->call->pool;
    const Expr *sum = gate_sum(layer, recurrent, number);
    return activate(
        layer, 0,
        layer->peepholes ? ADD(sum, MULTIPLY(gate(layer, layer->peepholes, number), cell)) : sum,
        true);
}

// The gates are input, output, forget and cell.
static void step_lstm(const Layer *layer, Tensor *const *states, const Expr **next) {
    const Call *call = layer->call;
    ExprPool *pool = call->pool;
    Tensor *recurrent = project(call, states[0], layer->recurrence);
    const Expr *cell = own_element(call, states[1]);
    const Expr *input = lstm_gate(layer, recurrent, 0, cell);
    const Expr *forget = call_integer(call, "input_forget", 0)
                             ? FROM(1, input)
                             : lstm_gate(layer, recurrent, 2, cell);
    cell = ADD(MULTIPLY(forget, cell),
               MULTIPLY(input, activate(layer, 1, gate_sum(layer, recurrent, 3), true)));
    next[1] = own_element(call, graph_map(call->graph, layer->state, cell));
    next[0] = MULTIPLY(lstm_gate(layer, recurrent, 1, next[1]), activate(layer, 2, next[1], false));
}

// `carried` is the states, and then the outputs of all times.
static TensorList step(const Layer *layer, TensorList carried) {
    const Call *call = layer->call;
    ExprPool *pool = call->pool;
    const Expr *next[2] = {0};
    if (call->variant == CELL_LSTM) {
        step_lstm(layer, carried.items, next);
    } else if (call->variant == CELL_GRU) {
        next[0] = step_gru(layer, carried.items[0]);
    } else {
        next[0] = activate(
            layer, 0, gate_sum(layer, project(call, carried.items[0], layer->recurrence), 0), true);
    }
    assert(next[0]);
    const Expr *live = layer->length ? LESS(layer->time, layer->length) : expr_boolean(pool, true);
    TensorList results = {0};
    for (int i = 0; i < 2 && next[i]; i++) {
        PUSH(call->arena, &results,
             graph_map(call->graph, layer->state,
                       SELECT(live, next[i], own_element(call, carried.items[i]))));
    }
    const Expr *hidden = own_element(call, results.items[0]);
    Tensor *output =
        graph_map(call->graph, layer->state, SELECT(live, hidden, CONSTANT(hidden, 0)));
    const Expr **at = build_indices(call->builder, layer->state);
    PUSH(call->arena, &results,
         build_place(call->builder, carried.items[results.count], output,
                     (const Expr *[]){layer->time, at[0], at[1]}));
    return results;
}

// One direction's part of an input, which must have this shape. NULL if it is left out.
static Tensor *part_of(const Call *call, int input, int axis, int direction, Shape shape) {
    Tensor *tensor = call_ranked(call, input, shape.rank + 1, shape.rank + 1);
    if (!tensor) {
        return NULL;
    }
    bool both = call_choice(call, "direction", "forward|reverse|bidirectional") == DIRECTION_BOTH;
    tensor = build_conform(call->builder, tensor,
                           shape_insert(call, shape, axis, expr_size(call->pool, both ? 2 : 1)));
    return shape_take(call, tensor, axis, expr_size(call->pool, direction));
}

// One direction's weights or recurrence, from `inputs` numbers to `width`.
static const OnnxValue *matrix_of(const Call *call, int input, int direction, const Expr *inputs,
                                  const Expr *width) {
    if (!is_quantized(call)) {
        return call_value_of(call, part_of(call, input, 0, direction, SHAPE(call, width, inputs)));
    }
    Tensor *codes = part_of(call, input, 0, direction, SHAPE(call, inputs, width));
    Tensor *numbers[2];
    for (int i = 0; i < 2; i++) {
        int number = INPUT_SCALES + (2 * (input - INPUT_WEIGHTS)) + i;
        call_required(call, number);
        const Tensor *given = call_ranked(call, number, 1, 2);
        numbers[i] = part_of(call, number, 0, direction,
                             shape_part(SHAPE(call, width), 0, given->shape.rank - 1));
        numbers[i] = i && call_is_zero(call, call_tensor(call, number)) ? NULL : numbers[i];
    }
    Quantized form = quantization_form(call, codes->shape, numbers[0], numbers[1], 1, 0);
    return quantization_value(call, quantization_with_codes(form, call_value_of(call, codes)),
                              numbers[0]->type);
}

static void prepare(Layer *layer, Tensor *x, int direction) {
    const Call *call = layer->call;
    ExprPool *pool = call->pool;
    const Expr *hidden = layer->state.dims[1];
    const Expr *width = expr_times(pool, hidden, call->variant);
    if (call_attribute(call, "hidden_size")) {
        const Expr *both[] = {SIZE(call_integer(call, "hidden_size", 0)), hidden};
        build_check(call->builder, EQUAL(both[0], hidden),
                    "the attribute hidden_size is {0}, but the weights have a hidden size of {1}",
                    (ExprList){both, 2});
    }
    call_require(call, call_real(call, "clip", 1) > 0, "the attribute clip must be positive");
    choose_functions(call, direction, layer->functions);
    layer->recurrence = matrix_of(call, INPUT_RECURRENCE, direction, hidden, width);
    layer->peepholes =
        part_of(call, INPUT_PEEPHOLES, 0, direction, SHAPE(call, expr_times(pool, hidden, 3)));
    Shape biases = SHAPE(call, expr_times(pool, width, 2));
    layer->bias = part_of(call, INPUT_BIAS, 0, direction, biases);
    layer->bias = layer->bias ? layer->bias : build_zeros(call->builder, x->type, biases);
    Shape line = SHAPE(call, width);
    const Expr *column = build_indices(call->builder, line)[0];
    const Expr *second = WIDEN(READ(call, layer->bias, ADD(width, column)));
    // The last gate of a GRU takes its second bias inside the reset.
    second = call->variant == CELL_GRU
                 ? SELECT(LESS(column, expr_times(pool, hidden, 2)), second, CONSTANT(second, 0))
                 : second;
    Tensor *bias =
        graph_map(call->graph, line, ADD(WIDEN(READ(call, layer->bias, column)), second));
    const OnnxValue *weights = matrix_of(call, INPUT_WEIGHTS, direction, x->shape.dims[2], width);
    layer->gates = broadcast_apply(call, OP_ADD, project(call, x, weights), bias);
}

// Returns the last states, and then the outputs.
static TensorList run_direction(const Call *call, Tensor *x, int direction, bool backward,
                                int layout) {
    ExprPool *pool = call->pool;
    ElementType wide = element_widened(x->type);
    Shape recurrence = call_ranked(call, INPUT_RECURRENCE, 3, 3)->shape;
    Layer layer = {
        call, .state = SHAPE(call, x->shape.dims[1], recurrence.dims[is_quantized(call) ? 1 : 2])};
    prepare(&layer, x, direction);
    const Expr *length = x->shape.dims[0];
    Tensor *lengths = call_tensor(call, INPUT_LENGTHS);
    if (lengths) {
        layer.length = CONVERT(ELEMENT_INDEX, broadcast_read_along(call, lengths, layer.state, 0));
    }
    // A row of length 0 ends with zeros, and not with the states that it was given.
    const Expr *runs = LESS(SIZE(0), lengths ? layer.length : length);
    const Expr *zero = expr_float(pool, wide, 0);
    TensorList carried = {0};
    for (int i = 0; i < (call->variant == CELL_LSTM ? 2 : 1); i++) {
        Tensor *given = part_of(call, INPUT_STATES + i, layout, direction, layer.state);
        const Expr *start = given ? SELECT(runs, WIDEN(own_element(call, given)), zero) : zero;
        PUSH(call->arena, &carried, graph_map(call->graph, layer.state, start));
    }
    PUSH(call->arena, &carried,
         build_zeros(call->builder, wide, shape_insert(call, layer.state, 0, length)));
    OpenLoop loop = build_loop_begin(call->builder, length, carried);
    layer.time = backward ? SUBTRACT(expr_plus(pool, length, -1), loop.counter) : loop.counter;
    return build_loop_end(call->builder, &loop, step(&layer, loop.carried));
}

static void translate_recurrent(Call *call) {
    int layout = call_integer(call, "layout", 0) != 0;
    int mode = call_choice(call, "direction", "forward|reverse|bidirectional");
    Tensor *x = shape_move_axis(call, call_ranked(call, 0, 3, 3), layout, 0);
    if (call_tensor(call, INPUT_LENGTHS)) {
        slice_check_lengths(call, call_tensor(call, INPUT_LENGTHS), x->shape.dims[0]);
    }
    TensorList outputs[3] = {0}; // by direction: the outputs, and then each state
    for (int direction = 0; direction < (mode == DIRECTION_BOTH ? 2 : 1); direction++) {
        TensorList results =
            run_direction(call, x, direction, direction || mode == DIRECTION_REVERSE, layout);
        Tensor *all = shape_move_axis(call, results.items[results.count - 1], 0, layout);
        PUSH(call->arena, &outputs[0], shape_unsqueeze(call, all, 1 + layout));
        for (int i = 1; i < results.count; i++) {
            PUSH(call->arena, &outputs[i], shape_unsqueeze(call, results.items[i - 1], layout));
        }
    }
    for (int i = 0; i < 3 && outputs[i].count; i++) {
        call_return(call,
                    build_convert(call->builder,
                                  shape_concatenate(call, outputs[i], layout + (i == 0)), x->type));
    }
}

#define SHARED_ATTRIBUTES \
    "activation_alpha:F activation_beta:F activations:S clip:f direction:s hidden_size:i"
#define CELL_ATTRIBUTES SHARED_ATTRIBUTES " layout:b14- output_sequence:i-6"

const Operator ONNX_RECURRENT_OPS[] = {
    {"GRU", "FFF|FiF", translate_recurrent, CELL_GRU, 3,
     .attributes = CELL_ATTRIBUTES " linear_before_reset:i"},
    {"LSTM", "FFF|FiFFF", translate_recurrent, CELL_LSTM,
     .attributes = CELL_ATTRIBUTES " input_forget:b"},
    {"RNN", "FFF|FiF", translate_recurrent, CELL_PLAIN, .attributes = CELL_ATTRIBUTES},
    {"com.microsoft.DynamicQuantizeLSTM", "Fii|FiFFFFiFi", translate_recurrent, CELL_LSTM,
     .attributes = SHARED_ATTRIBUTES " input_forget:b"},
    {0},
};
