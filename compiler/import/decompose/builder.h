// What every importer builds graphs with. The other files of this folder each decompose a family
// of operations into the graph's primitives, and know nothing of any source format. They trust
// their callers to have checked ranks, axes and static sizes.
#pragma once

#include "compiler/graph/graph.h"

typedef LIST(int64_t) Integers;

// These last as long as the block that they are written in.
#define INTEGER_LIST(...) \
    ((Integers){(int64_t[]){__VA_ARGS__}, (int)COUNT_OF(((int64_t[]){__VA_ARGS__}))})

#define EXPRS(...) \
    ((ExprList){(const Expr *[]){__VA_ARGS__}, (int)COUNT_OF(((const Expr *[]){__VA_ARGS__}))})

// Starts an empty LIST whose length is known, so that it need not grow.
#define LIST_WITH_ROOM(arena, Type, count) {NEW_ARRAY((arena), Type, (count)), 0, (count)}

// A real number, whose imaginary part is NULL, or a complex one.
typedef struct {
    const Expr *real, *imaginary;
} Number;

// A tensor of such numbers.
typedef struct {
    Tensor *real, *imaginary;
} Array;

// No dynamic size is larger.
#define MAX_DYNAMIC_SIZE INT32_MAX

// Start it with builder_start.
typedef struct {
    Graph *graph;
    ExprPool *pool;
    Arena *arena;
    const Block *certain; // the block that every call runs: at first, the graph's body
    // The sides of each check, made on every call, that two symbols are equal.
    ExprList equal_symbols;
    // The message of the first check that would fail on every call.
    const char *contradiction;
    LIST(const Expr **) known; // sizes.c's memory, by tensor
} Builder;

Builder builder_start(Graph *graph);

Integers integers_repeat(Arena *arena, int count, int64_t value);
Integers integers_join(Arena *arena, Integers a, Integers b);
// From `first` up to `end`; and from 0 up to `end`, but for some.
Integers integers_range(Arena *arena, int first, int end);
Integers integers_except(Arena *arena, int end, Integers left_out);
Integers integers_copy(Arena *arena, Integers integers);
// The position of `value`, or -1.
int integers_find(Integers integers, int64_t value);

TensorList tensors_of(Builder *builder, Tensor *tensor);
TensorList tensors_of_array(Builder *builder, Array array);
TensorList tensors_range(TensorList tensors, int first, int count);
void tensors_append(Builder *builder, TensorList *tensors, TensorList more);

Shape build_shape(Builder *builder, Integers dims);
// It shares its sizes with `shape`.
Shape shape_part(Shape shape, int first, int end);
// These return changed copies.
Shape build_shape_with(Builder *builder, Shape shape, int axis, const Expr *size);
Shape build_shape_plus(Builder *builder, Shape shape, const Expr *last);
Shape build_shape_without(Builder *builder, Shape shape, int axis);
// The counters of a domain or of steps, in a new array that has room for MAX_LOOPS.
const Expr **build_indices(Builder *builder, Shape domain);
const Expr **build_steps(Builder *builder, Shape steps);
// The indices, less that of one axis.
const Expr **build_indices_without(Builder *builder, Shape domain, int axis);
// A copy of the first `rank` entries of `position`, with another one at `axis`.
const Expr **build_position_with(Builder *builder, int rank, const Expr *const *position, int axis,
                                 const Expr *entry);

// Fails the call unless `guard` holds. In `message`, {N} stands for values[N].
void build_check(Builder *builder, const Expr *guard, const char *message, ExprList values);
// Checks that two sizes are equal, and returns the simpler.
const Expr *build_equal_size(Builder *builder, const Expr *a, const Expr *b);
// The same, with a message in which {0} and {1} stand for them.
const Expr *build_matching_size(Builder *builder, const Expr *a, const Expr *b,
                                const char *message);
Shape build_equal_shape(Builder *builder, Shape a, Shape b);
Shape build_common_shape(Builder *builder, TensorList tensors);
// The tensor, with exactly these expressions as its sizes, which are checked.
Tensor *build_conform(Builder *builder, Tensor *tensor, Shape shape);

// A splat reads as its constant. `position` may be NULL where the rank is 0.
const Expr *build_read(Builder *builder, Tensor *tensor, const Expr *const *position);
// A read of a map's result, as the expression that the map computes there.
const Expr *build_read_through(Builder *builder, Tensor *tensor, const Expr *const *position);
// A tensor's element at its own indices.
const Expr *build_element(Builder *builder, Tensor *tensor);
Number build_read_array(Builder *builder, Array array, const Expr *const *position);
ExprList build_read_each(Builder *builder, TensorList tensors, const Expr *const *position);
// A tensor of rank 0.
Tensor *build_scalar(Builder *builder, const Expr *value);
Array build_map_array(Builder *builder, Shape domain, Number value);
// The elements of `tensor` at `position`, for each point of `domain`.
Tensor *build_view(Builder *builder, Tensor *tensor, Shape domain, const Expr *const *position);
Tensor *build_convert(Builder *builder, Tensor *tensor, ElementType type);
Tensor *build_zeros(Builder *builder, ElementType type, Shape shape);

// f32 for a 16-bit float, and otherwise the type itself.
ElementType element_widened(ElementType type);
// The integer type of the same width.
ElementType element_as_integer(ElementType type, bool is_signed);
// The type of a complex number's parts, and otherwise the type itself.
ElementType element_part(ElementType type);

// Between a complex array and one tensor with a last dimension of 2.
Array build_split_pairs(Builder *builder, Tensor *pairs);
Tensor *build_join_pairs(Builder *builder, Array array);

// A loop that is being built: new nodes go into its body.
typedef struct {
    Node *node;
    Block *outer;
    TensorList carried; // the body's parameters
    const Expr *counter;
} OpenLoop;

// A new block with a parameter for each of `like`, which becomes the current block.
Block *build_enter_block(Builder *builder, TensorList like);
OpenLoop build_loop_begin(Builder *builder, const Expr *count, TensorList initial);
// `condition` has a parameter for each of `initial`, and yields whether to go on.
OpenLoop build_loop_while(Builder *builder, Block *condition, TensorList initial);
TensorList build_loop_end(Builder *builder, const OpenLoop *loop, TensorList yields);
