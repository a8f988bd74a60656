// Scalar expressions: sizes, positions, and the values of elements. They are immutable and
// interned, so equal expressions are one pointer, and they are simplified as they are built.
//
// Arithmetic of type index is exact, and is kept as a sum of products in one order, so that sizes
// which are equal as polynomials are the same expression. It has add, subtract, negate, multiply,
// divide, remainder, minimum, maximum, select, the comparisons and convert.
#pragma once

#include "base/arena.h"
#include "compiler/graph/scalar.h"

typedef struct Tensor Tensor;
typedef struct Expr Expr;

// A node has at most this many indices, and as many steps.
enum { MAX_LOOPS = 32 };

// No size or position is beyond this.
#define INDEX_LIMIT ((int64_t)1 << 48)

// What an expression depends on, besides indices and steps.
enum {
    USES_SYMBOL = 1,
    USES_TENSOR = 2,
    USES_STATE = 4,
    USES_ITEM = 8,
    USES_LANE = 16,
    USES_VALUE = 32,
};

// OP_CONSTANT  `value` is a Scalar.
// OP_SYMBOL    size number `value`, which the plan holds in a register.
// OP_INDEX     position along dimension `value` of a node's domain. The operand is its extent.
// OP_STEP      position along dimension `value` of a node's steps. The operand is its extent.
// OP_STATE     the accumulator of fold `value`; in a scatter, the old element of result `value`.
// OP_ITEM      the item of fold `value`.
// OP_READ      the element of `tensor` at one position per dimension. Outside the tensor, it
//              touches no memory and yields any value: padding is a select around a read.
// OP_LOAD      a read after flattening: the element of `tensor` at a row-major address if a
//              guard holds, and zero if not.
// OP_LANE      in a schedule, the number of a vector's lane. The operand is the number of lanes.
// OP_VALUE     in a schedule, loop value number `value`. An operand is its extent.
struct Expr {
    Op op;
    ElementType type;
    int count; // of operands
    int id;    // dense, in order of creation: for tables, and never for ordering output
    int64_t value;
    Tensor *tensor;
    int64_t min, max; // bounds, for type index
    int64_t typical;  // of a symbol: what most calls make it, or 0 if nothing is known
    uint32_t indices; // bit N: it depends on index N
    uint32_t steps;   // bit N: it depends on step N
    uint32_t uses;
    int depth;
    uint64_t hash; // of its structure
    const Expr *operands[];
};

typedef LIST(const Expr *) ExprList;

// Owns expressions. One thread at a time.
typedef struct ExprPool ExprPool;

ExprPool *expr_pool_create(Arena *arena);
Arena *expr_pool_arena(ExprPool *pool);

const Expr *expr_constant(ExprPool *pool, ElementType type, Scalar bits);
// The number in any type, rounded or wrapped.
const Expr *expr_integer(ExprPool *pool, ElementType type, int64_t value);
const Expr *expr_float(ExprPool *pool, ElementType type, double value);
const Expr *expr_size(ExprPool *pool, int64_t value);
const Expr *expr_boolean(ExprPool *pool, bool value);
const Expr *expr_symbol(ExprPool *pool, int number, int64_t min, int64_t max);
const Expr *expr_typical_symbol(ExprPool *pool, int number, int64_t min, int64_t max,
                                int64_t typical);
// An index, step, lane or value that lies below `extent`. With an extent of 1, it is 0.
const Expr *expr_counter(ExprPool *pool, Op op, int number, const Expr *extent);
// A state, item or value.
const Expr *expr_leaf(ExprPool *pool, Op op, ElementType type, int number);
const Expr *expr_read(ExprPool *pool, Tensor *tensor, const Expr *const *position);
const Expr *expr_load(ExprPool *pool, Tensor *tensor, const Expr *address, const Expr *guard);
// In a GPU's schedule: the same, where the tensor's memory is taken as elements of another type.
const Expr *expr_load_as(ExprPool *pool, ElementType type, Tensor *tensor, const Expr *address,
                         const Expr *guard);

// `op` is OP_ADD or later, and `type` is the result's.
const Expr *expr_apply(ExprPool *pool, Op op, ElementType type, const Expr *const *operands);
const Expr *expr_unary(ExprPool *pool, Op op, const Expr *a);
const Expr *expr_binary(ExprPool *pool, Op op, const Expr *a, const Expr *b);
const Expr *expr_select(ExprPool *pool, const Expr *condition, const Expr *a, const Expr *b);
const Expr *expr_convert(ExprPool *pool, ElementType type, const Expr *a);
const Expr *expr_bitcast(ExprPool *pool, ElementType type, const Expr *a);

// Shorthands for expr_binary.
const Expr *expr_add(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_subtract(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_multiply(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_divide(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_remainder(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_minimum(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_maximum(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_less(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_and(ExprPool *pool, const Expr *a, const Expr *b);

// Shorthands for type index.
const Expr *expr_plus(ExprPool *pool, const Expr *a, int64_t b);
const Expr *expr_times(ExprPool *pool, const Expr *a, int64_t b);
const Expr *expr_ceil_divide(ExprPool *pool, const Expr *a, int64_t b);
// 0 <= position < extent.
const Expr *expr_within(ExprPool *pool, const Expr *position, const Expr *extent);

bool expr_is_constant(const Expr *expr);
// Whether it is the constant with these bits.
bool expr_is(const Expr *expr, int64_t bits);
// Whether it is made of constants and symbols alone.
bool expr_is_size(const Expr *expr);
// A size's value if it is static, and otherwise a typical one, for choosing between schedules.
// A call may have any other within the bounds, so no choice may repeat work in proportion to it.
int64_t expr_estimate(const Expr *size);
// Whether each of its symbols has a typical value, so that no call is far from the estimate.
bool expr_estimate_is_close(ExprPool *pool, const Expr *size);

// Returns what `expr` becomes, or NULL to rebuild it from its rewritten operands.
typedef const Expr *ExprRule(void *context, const Expr *expr);

// Rewrites expressions from the top down, each one once. A rule may call expr_rewrite itself.
typedef struct {
    ExprPool *pool;
    ExprRule *rule;
    void *context;
    int epoch;
} Rewriter;

Rewriter expr_rewriter(ExprPool *pool, ExprRule *rule, void *context);
// NULL stays NULL.
const Expr *expr_rewrite(Rewriter *rewriter, const Expr *expr);

// What stands for each leaf, by its number. Where an array or an entry is NULL, the leaf stays.
typedef struct {
    const Expr *const *indices;
    const Expr *const *steps;
    const Expr *const *states;
    const Expr *const *items;
} Bindings;

// The rule that applies a Bindings.
const Expr *expr_bind(void *bindings, const Expr *expr);
const Expr *expr_substitute(ExprPool *pool, const Expr *expr, Bindings bindings);
const Expr *expr_replace(ExprPool *pool, const Expr *expr, const Expr *from, const Expr *to);

// Appends the distinct parts of `roots` to `parts`, operands first. NULL roots are skipped.
void expr_list_parts(ExprPool *pool, const Expr *const *roots, int count, ExprList *parts);

// The rough number of instructions in these parts, not counting arithmetic on positions.
int expr_cost(const ExprList *parts);
