#include "compiler/import/onnx/call.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/integer.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/onnx/importer.h"

// An input that holds sizes has at most this many.
enum { MAX_SIZES = 65536 };

// A line for each of the node's first inputs, since most messages speak of them by number.
static void describe_inputs(const Call *call, Buffer *text) {
    enum { MOST_SHOWN = 8 };
    for (int i = 0; call->node && (size_t)i < call->node->n_inputs && i < MOST_SHOWN; i++) {
        const Tensor *tensor = call_tensor(call, i);
        if (tensor && tensor->shape.rank <= MAX_RANK) {
            TensorType type = tensor_plain_type(tensor);
            buffer_format(text, "\n  input %d \"%s\": %s", i,
                          onnx_printable(call->arena, call->node->inputs[i]),
                          tensor_type_text(&type).text);
        }
    }
}

void call_stop(const Call *call, Status status, const char *format, ...) {
    char message[ERROR_MESSAGE_BYTES / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    Error *error = call->importer->error;
    Buffer inputs = {0}; // not SCOPED, since a jump runs no cleanup
    describe_inputs(call, &inputs);
    error_set(error, status, "%s%s", message, buffer_text(&inputs));
    Buffer_release(&inputs);
    if (call->node) {
        error_prefix(error, "%s", onnx_describe_node(call->arena, call->node));
    }
    longjmp(*call->importer->stop, 1);
}

void call_check_rank(const Call *call, int rank) {
    if (rank > MAX_RANK) {
        call_unsupported(call, "tensor of rank %d: the limit is %d", rank, MAX_RANK);
    }
}

const OnnxValue *call_value(const Call *call, int number) {
    return number >= 0 && number < call->inputs.count ? call->inputs.items[number] : NULL;
}

Tensor *call_tensor(const Call *call, int number) {
    const OnnxValue *value = call_value(call, number);
    return value ? value->tensor : NULL;
}

Tensor *call_required(const Call *call, int number) {
    Tensor *tensor = call_tensor(call, number);
    call_require(call, tensor, "input %d is missing", number);
    return tensor;
}

// What a tensor of this type is not, but should be; or NULL.
static const char *type_fault(char letter, ElementType type) {
    switch (toupper(letter)) {
    case 'N':
        return type != ELEMENT_I1 ? NULL : "numbers";
    case 'F':
        return element_is_float(type) ? NULL : "floats";
    case 'I':
        return !element_is_float(type) && type != ELEMENT_I1 ? NULL : "integers";
    case 'B':
        return type == ELEMENT_I1 ? NULL : "booleans";
    default:
        return NULL;
    }
}

static void check_input(const Call *call, int number, char letter, const Tensor **common) {
    const OnnxValue *value = call->inputs.items[number];
    if (letter == 'v' || letter == 's') {
        call_require(call, letter == 'v' || value->sequence, "input %d must be a sequence", number);
        return;
    }
    call_require(call, value->tensor, "input %d must be a tensor", number);
    ElementType type = value->tensor->type;
    call_require(call, !type_fault(letter, type), "input %d has dtype %s, but must hold %s", number,
                 element_info(type)->name, type_fault(letter, type));
    if (isupper(letter) && letter != 'B') {
        *common = *common ? *common : value->tensor;
        call_require(call, (*common)->type == type,
                     "input %d has dtype %s, but must be %s like the inputs before it", number,
                     element_info(type)->name, element_info((*common)->type)->name);
    }
}

void call_check_inputs(const Call *call, const char *letters) {
    const Tensor *common = NULL;
    bool optional = false;
    const char *at = letters;
    for (int i = 0; i < call->inputs.count || (*at && *at != '|' && *at != '*' && !optional); i++) {
        optional |= *at == '|';
        at += *at == '|';
        const char *letter = *at == '*' ? at - 1 : at;
        if (call_value(call, i)) {
            call_require(call, *letter, "it has %d inputs, which is more than this op takes",
                         call->inputs.count);
            check_input(call, i, *letter, &common);
        } else {
            call_require(call, optional || !*letter, "input %d is missing", i);
        }
        at += *at && *at != '*';
    }
}

TensorList call_all_tensors(const Call *call) {
    TensorList tensors = {0};
    for (int i = 0; i < call->inputs.count; i++) {
        PUSH(call->arena, &tensors, call_required(call, i));
    }
    return tensors;
}

Tensor *call_ranked(const Call *call, int number, int least, int most) {
    Tensor *tensor = call_tensor(call, number);
    if (tensor && (tensor->shape.rank < least || tensor->shape.rank > most)) {
        bool low = tensor->shape.rank < least;
        const char *bound = low ? "at least " : "at most ";
        call_fail(call, "input %d has rank %d, but must have %srank %d", number, tensor->shape.rank,
                  least == most ? "" : bound, low ? least : most);
    }
    return tensor;
}

const Expr *call_scalar(const Call *call, int number, const Expr *otherwise) {
    Tensor *tensor = call_tensor(call, number);
    if (!tensor) {
        return otherwise;
    }
    ExprPool *pool = call->pool;
    const Expr *count = shape_count(pool, tensor->shape);
    build_check(call->builder, EQUAL(count, expr_size(pool, 1)),
                arena_format(call->arena, "input %d has {0} elements, but must have one", number),
                (ExprList){&count, 1});
    const Expr *known = build_known_element(call->builder, tensor, 0);
    if (known && (expr_is_constant(known) || element_is_signed(known->type))) {
        return known;
    }
    return build_read(call->builder, tensor,
                      shape_position(pool, tensor->shape, expr_size(pool, 0)));
}

double call_known_real(const Call *call, int number, double otherwise) {
    Tensor *tensor = call_tensor(call, number);
    const Expr *known = tensor && expr_is(shape_count(call->pool, tensor->shape), 1)
                            ? build_known_element(call->builder, tensor, 0)
                            : NULL;
    if (!known || !expr_is_constant(known)) {
        return otherwise;
    }
    known = expr_convert(call->pool, ELEMENT_F64, known);
    return element_to_double(ELEMENT_F64, (uint64_t)known->value);
}

Tensor *call_as_weight(const Call *call, Tensor *tensor) {
    if (!tensor || !expr_is(shape_count(call->pool, tensor->shape), 1)) {
        return tensor;
    }
    const Expr *known = build_known_element(call->builder, tensor, 0);
    if (!known || !expr_is_constant(known)) {
        return tensor;
    }
    Node *node = graph_node(call->graph, NODE_WEIGHT);
    node->data = arena_copy(call->arena, &known->value, sizeof known->value);
    return node_add_result(call->graph, node, tensor->type, tensor->shape);
}

Tensor *call_floats(const Call *call, const float *numbers, Shape shape) {
    Node *node = graph_node(call->graph, NODE_WEIGHT);
    node->data = (const uint8_t *)numbers;
    return node_add_result(call->graph, node, ELEMENT_F32, shape);
}

bool call_is_zero(const Call *call, Tensor *tensor) {
    const Node *node = tensor->node;
    if (expr_is(shape_count(call->pool, tensor->shape), 1)) {
        const Expr *known = build_known_element(call->builder, tensor, 0);
        return known && expr_is(known, 0);
    }
    if (!node || node->kind != NODE_WEIGHT || !node->data) {
        return expr_is(build_element(call->builder, tensor), 0);
    }
    int64_t bytes = tensor_bytes(call->pool, tensor)->value;
    return node->data[0] == 0 && memcmp(node->data, node->data + 1, (size_t)bytes - 1) == 0;
}

static const Expr *size_of_element(const Call *call, Tensor *tensor, int64_t address) {
    const Node *node = tensor->node;
    const Expr *known = node && node->kind == NODE_WEIGHT && node->data
                            ? expr_constant(call->pool, tensor->type,
                                            scalar_load(tensor->type, node->data, address))
                            : build_known_element(call->builder, tensor, address);
    if (known && expr_is_constant(known)) {
        return expr_size(call->pool, larger(smaller(known->value, INDEX_LIMIT), -INDEX_LIMIT));
    }
    return call_size_value(call, tensor, address);
}

ExprList call_sizes(const Call *call, int number) {
    Tensor *tensor = call_tensor(call, number);
    ExprList sizes = {0};
    if (!tensor) {
        return sizes;
    }
    const Expr *count = shape_count(call->pool, tensor->shape);
    if (count->max == 1) {
        // One element of a list, taken as a slice.
        count = build_equal_size(call->builder, count, expr_size(call->pool, 1));
        tensor = build_reshape(call->builder, tensor, (Shape){0});
    }
    if (!expr_is_constant(count) || count->value > MAX_SIZES) {
        call_unsupported(call, "length of input %d: it must be static, and at most %d", number,
                         MAX_SIZES);
    }
    if (element_is_float(tensor->type) || tensor->type == ELEMENT_I1) {
        tensor = build_convert(call->builder, tensor, ELEMENT_I64);
    }
    for (int64_t i = 0; i < count->value; i++) {
        PUSH(call->arena, &sizes, size_of_element(call, tensor, i));
    }
    return sizes;
}

const Expr *call_size(const Call *call, int number) {
    ExprList sizes = call_sizes(call, number);
    call_require(call, sizes.count == 1, "input %d has %d elements, but must have one", number,
                 sizes.count);
    return sizes.items[0];
}

Shape call_shape(const Call *call, int number) {
    Shape shape = build_valid_shape(call->builder, call_sizes(call, number));
    call_check_rank(call, shape.rank);
    return shape;
}

Integers call_constants(const Call *call, int number, const char *attribute) {
    Integers constants = {0};
    const Onnx__Attribute *found = attribute ? call_attribute(call, attribute) : NULL;
    call_require(call, !found || !call_value(call, number),
                 "the attribute %s and input %d cannot both be given", attribute, number);
    for (size_t i = 0; found && i < found->n_integers; i++) {
        PUSH(call->arena, &constants,
             larger(smaller(found->integers[i], INDEX_LIMIT), -INDEX_LIMIT));
    }
    ExprList sizes = found ? (ExprList){0} : call_sizes(call, number);
    FOR_EACH (size, sizes) {
        if (!expr_is_constant(*size)) {
            call_unsupported(
                call, "dynamic value of input %d: make it a constant or an initializer", number);
        }
        PUSH(call->arena, &constants, (*size)->value);
    }
    return constants;
}

ExprList call_sizes_or_attribute(const Call *call, int input, const char *attribute) {
    if (!call_attribute(call, attribute)) {
        return call_sizes(call, input);
    }
    Shape sizes = build_shape(call->builder, call_constants(call, input, attribute));
    return (ExprList){sizes.dims, sizes.rank, sizes.rank};
}

Integers call_named_axes(const Call *call, int input, int count) {
    Integers axes = call_value(call, input) || call_attribute(call, "axes")
                        ? call_constants(call, input, "axes")
                        : integers_range(call->arena, 0, count);
    return call_axes(call, axes, call_tensor(call, 0)->shape.rank);
}

static const Onnx__Attribute *find_attribute(Onnx__Attribute *const *attributes, size_t count,
                                             const char *name) {
    for (size_t i = 0; i < count; i++) {
        if (strcmp(attributes[i]->name, name) == 0) {
            return attributes[i];
        }
    }
    return NULL;
}

const Onnx__Attribute *call_attribute(const Call *call, const char *name) {
    const Onnx__Attribute *found =
        find_attribute(call->node->attributes, call->node->n_attributes, name);
    const Scope *scope = call->scope;
    if (!found || !*found->reference || !scope->function) {
        return found;
    }
    const Onnx__Attribute *passed = call_attribute(scope->caller, found->reference);
    return passed ? passed
                  : find_attribute(scope->function->defaults, scope->function->n_defaults,
                                   found->reference);
}

static int64_t within(const Call *call, const char *name, int64_t value, int64_t least,
                      int64_t most) {
    call_require(call, value >= least && value <= most,
                 "the attribute %s holds %lld, but must be at %s %lld", name, (long long)value,
                 value < least ? "least" : "most", (long long)(value < least ? least : most));
    return value;
}

int64_t call_integer(const Call *call, const char *name, int64_t otherwise) {
    const Onnx__Attribute *found = call_attribute(call, name);
    return found ? within(call, name, found->integer, INT32_MIN, INT32_MAX) : otherwise;
}

int64_t call_within(const Call *call, const char *name, int64_t otherwise, int64_t least,
                    int64_t most) {
    call_require(call, otherwise >= least || call_attribute(call, name),
                 "the attribute %s is missing", name);
    return within(call, name, call_integer(call, name, otherwise), least, most);
}

int64_t call_positive(const Call *call, const char *name, int64_t otherwise) {
    return call_within(call, name, otherwise, 1, INT32_MAX);
}

void call_support_only(const Call *call, const char *name, int64_t supported) {
    int64_t value = call_integer(call, name, supported);
    if (value != supported) {
        call_unsupported(call, "attribute %s=%lld: croft supports only %lld", name,
                         (long long)value, (long long)supported);
    }
}

void call_refuse_flags(const Call *call, const char *const *names) {
    for (; *names; names++) {
        if (call_integer(call, *names, 0) > 0) {
            call_support_only(call, *names, 0);
        }
    }
}

double call_real(const Call *call, const char *name, double otherwise) {
    const Onnx__Attribute *found = call_attribute(call, name);
    return found ? found->real : otherwise;
}

const char *call_text(const Call *call, const char *name, const char *otherwise) {
    const Onnx__Attribute *found = call_attribute(call, name);
    return found && *found->text ? found->text : otherwise;
}

Integers call_integers(const Call *call, const char *name, int count, int64_t least,
                       int64_t otherwise) {
    const Onnx__Attribute *found = call_attribute(call, name);
    Integers integers = integers_repeat(call->arena, count, otherwise);
    if (!found || !found->n_integers) {
        call_require(call, otherwise >= least || count == 0, "the attribute %s is missing", name);
        return integers;
    }
    call_require(call, found->n_integers == (size_t)count,
                 "the attribute %s has %zu entries, but must have %d", name, found->n_integers,
                 count);
    for (int i = 0; i < count; i++) {
        integers.items[i] = within(call, name, found->integers[i], least, INT32_MAX);
    }
    return integers;
}

int call_choice(const Call *call, const char *name, const char *choices) {
    const char *text = call_text(call, name, NULL);
    int place = 0;
    for (const char *at = choices; text; place++) {
        size_t length = strcspn(at, "|");
        if (strlen(text) == length && strncmp(at, text, length) == 0) {
            break;
        }
        call_require(call, at[length], "the attribute %s is \"%s\", but must be one of %s", name,
                     onnx_printable(call->arena, text), choices);
        at += length + 1;
    }
    return place;
}

OnnxType call_type(const Call *call, int64_t code) {
    OnnxType type = onnx_type(code);
    call_require(call, code > 0, "a dtype is missing");
    if (!type.supported) {
        call_unsupported(call, "dtype %s", type.name);
    }
    return type;
}

ElementType call_element(const Call *call, const char *name, ElementType otherwise) {
    int64_t code = call_integer(call, name, 0);
    return code ? call_type(call, code).element : otherwise;
}

const Onnx__Graph *call_graph(const Call *call, const char *name) {
    const Onnx__Attribute *found = call_attribute(call, name);
    call_require(call, found && found->graph, "the attribute %s must be a graph", name);
    return found->graph;
}

int call_axis(const Call *call, int64_t axis, int rank) {
    call_require(call, axis >= -rank && axis < rank,
                 "axis %lld is out of range for a tensor of rank %d", (long long)axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

Integers call_axes(const Call *call, Integers axes, int rank) {
    Integers checked = {0};
    FOR_EACH (each, axes) {
        int axis = call_axis(call, *each, rank);
        call_require(call, integers_find(checked, axis) < 0, "axis %d is listed twice", axis);
        PUSH(call->arena, &checked, axis);
    }
    return checked;
}

Integers call_axes_from(const Call *call, int64_t axis, int rank) {
    return integers_range(call->arena, call_axis(call, axis, rank), rank);
}

void call_return_value(Call *call, const OnnxValue *value) {
    PUSH(call->arena, &call->results, value);
}

OnnxValue *call_value_of(const Call *call, Tensor *tensor) {
    OnnxValue *value = NEW(call->arena, OnnxValue);
    value->tensor = tensor;
    return value;
}

static bool is_view_of(const Tensor *tensor, const Tensor *whole) {
    enum { MOST_VIEWS = 4 };
    for (int i = 0; i < MOST_VIEWS && tensor && tensor != whole; i++) {
        const Node *node = tensor->node;
        bool is_map = node && node->kind == NODE_COMPUTE && node->values.count == 1;
        tensor = is_map ? node->values.items[0]->tensor : NULL;
    }
    return tensor == whole;
}

OnnxValue *call_return(Call *call, Tensor *tensor) {
    OnnxValue *value = call_value_of(call, tensor);
    const OnnxValue *first = call_value(call, 0);
    value->is_cast = first && first->is_cast && is_view_of(tensor, first->tensor);
    call_return_value(call, value);
    return value;
}

OnnxValue *call_return_map(Call *call, Shape domain, const Expr *element) {
    return call_return(call, graph_map(call->graph, domain, element));
}

void call_return_like_input(Call *call, Tensor *tensor) {
    call_return(call, build_convert(call->builder, tensor, call_tensor(call, 0)->type));
}

bool call_wants(const Call *call, int number) {
    return (size_t)number < call->node->n_outputs && *call->node->outputs[number];
}
