// One node as it is translated: what an operator's function reads, and where its results go.
//
// A translation that fails does not return: call_fail jumps to the end of the import. So it keeps
// all that it allocates in the arena.
#pragma once

#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/movement.h"
#include "compiler/import/decompose/quantized.h"
#include "compiler/import/onnx/tensor_data.h"

typedef struct Call Call;
typedef struct Draft Draft;
typedef struct OnnxImporter OnnxImporter;
typedef struct Scope Scope;
typedef struct Sequence Sequence;

// A tensor, a sequence, or neither: an optional that is empty.
typedef struct {
    Tensor *tensor;
    const Sequence *sequence;
    const Quantized *quantized; // what the tensor was made from, if anything
    Tensor *unblocked;          // NULL, or the image that it holds in blocks: see channels.c
    int packed_bits;            // as in OnnxType
    bool is_scale;              // it is a quantisation scale that the model computes
    bool is_cast;               // a Cast made it from another type, or made what it is a view of
} OnnxValue;

typedef LIST(const OnnxValue *) OnnxValueList;

// `inputs` has a letter for each input. Those after '|' may be left out, and '*' repeats the last.
//   T any tensor    N numbers    F floats    I integers    B booleans    v any value    s sequence
// All the capitals but B have one element type. In lower case, each has a type of its own.
typedef struct {
    const char *name;
    const char *inputs;
    void (*translate)(Call *call);
    int variant;            // for the function's own use
    int since;              // the first opset in which it means what it is translated as
    const char *attributes; // see attributes.h
    // NULL, or what turns its attributes into tables: see ml/draft.h.
    void (*prepare)(Draft *draft);
} Operator;

struct Call {
    Builder *builder;
    Graph *graph;
    ExprPool *pool;
    Arena *arena;
    OnnxImporter *importer;
    const Scope *scope;
    const Onnx__Node *node; // NULL for the model itself
    int64_t opset;
    int variant;
    OnnxValueList inputs; // NULL where one is left out
    OnnxValueList results;
};

_Noreturn void call_stop(const Call *call, Status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define call_fail(call, ...) call_stop((call), STATUS_INVALID, __VA_ARGS__)
#define call_unsupported(call, ...) \
    call_stop((call), STATUS_UNSUPPORTED, "unsupported " __VA_ARGS__)
#define call_require(call, holds, ...) ((holds) ? (void)0 : call_fail((call), __VA_ARGS__))

// Refuses a rank above MAX_RANK.
void call_check_rank(const Call *call, int rank);
void call_check_inputs(const Call *call, const char *letters);
// These are NULL for an input that is left out.
const OnnxValue *call_value(const Call *call, int number);
Tensor *call_tensor(const Call *call, int number);
// Fails if it is left out.
Tensor *call_required(const Call *call, int number);
// As call_tensor, and checks that its rank is in this range.
Tensor *call_ranked(const Call *call, int number, int least, int most);
// None may be left out.
TensorList call_all_tensors(const Call *call);
// The only element of an input, or `otherwise` if it is left out.
const Expr *call_scalar(const Call *call, int number, const Expr *otherwise);
// A number that is known, or `otherwise`.
double call_known_real(const Call *call, int number, double otherwise);
// The same tensor, but a float constant of one element stays a weight, so that no kernel depends on
// its value.
Tensor *call_as_weight(const Call *call, Tensor *tensor);
// A constant of a static shape, whose numbers must last as long as the graph.
Tensor *call_floats(const Call *call, const float *numbers, Shape shape);
bool call_is_zero(const Call *call, Tensor *tensor);

// The elements of an integer input of static shape, as sizes. Those that depend on data are read
// back, and constants are clamped to INDEX_LIMIT. Empty if it is left out.
ExprList call_sizes(const Call *call, int number);
const Expr *call_size(const Call *call, int number);
// The same, checked to be a shape.
Shape call_shape(const Call *call, int number);
// The same, where they must be constants; or else the attribute, which older opsets use.
Integers call_constants(const Call *call, int number, const char *attribute);
ExprList call_sizes_or_attribute(const Call *call, int input, const char *attribute);
// The axes of input 0 that an input or the attribute `axes` names; or else the first `count`.
Integers call_named_axes(const Call *call, int input, int count);

// Attributes, with the references of a function's body resolved. Integers are within 32 bits.
const Onnx__Attribute *call_attribute(const Call *call, const char *name);
int64_t call_integer(const Call *call, const char *name, int64_t otherwise);
int64_t call_within(const Call *call, const char *name, int64_t otherwise, int64_t least,
                    int64_t most);
int64_t call_positive(const Call *call, const char *name, int64_t otherwise);
// Refuses, as unsupported, any value of the attribute but this one.
void call_support_only(const Call *call, const char *name, int64_t supported);
// Likewise any value above 0, for each of `names`, which ends in NULL.
void call_refuse_flags(const Call *call, const char *const *names);
double call_real(const Call *call, const char *name, double otherwise);
const char *call_text(const Call *call, const char *name, const char *otherwise);
// Exactly `count` of them, none below `least`. If it is absent, all are `otherwise`.
Integers call_integers(const Call *call, const char *name, int count, int64_t least,
                       int64_t otherwise);
// The place of a text attribute among `choices`, which '|' parts. The default is the first.
int call_choice(const Call *call, const char *name, const char *choices);
OnnxType call_type(const Call *call, int64_t code);
// The element type that an attribute names.
ElementType call_element(const Call *call, const char *name, ElementType otherwise);
const Onnx__Graph *call_graph(const Call *call, const char *name);

// Axes may count from the end. These check them, and return them counted from the start.
int call_axis(const Call *call, int64_t axis, int rank);
Integers call_axes(const Call *call, Integers axes, int rank);
// That axis, and all after it.
Integers call_axes_from(const Call *call, int64_t axis, int rank);

OnnxValue *call_value_of(const Call *call, Tensor *tensor);
// Each appends a result. Those that the node does not name are dropped.
OnnxValue *call_return(Call *call, Tensor *tensor);
OnnxValue *call_return_map(Call *call, Shape domain, const Expr *element);
// Converted to the type of input 0.
void call_return_like_input(Call *call, Tensor *tensor);
void call_return_value(Call *call, const OnnxValue *value);
// Whether the node names result `number`.
bool call_wants(const Call *call, int number);
