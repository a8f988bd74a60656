#include "compiler/import/decompose/random.h"

#include "compiler/import/decompose/elementwise.h"
#include "compiler/import/decompose/formula.h"

static const Expr *state_word(Builder *builder, Tensor *state, int number) {
    const Expr *position = expr_size(builder->pool, number);
    return expr_bitcast(builder->pool, ELEMENT_U64, build_read(builder, state, &position));
}

static void split_word(ExprPool *pool, const Expr *word, const Expr **halves) {
    halves[0] = expr_convert(pool, ELEMENT_U32, word);
    halves[1] = expr_convert(pool, ELEMENT_U32, WITH(SHIFT_RIGHT_LOGICAL, word, 32));
}

static const Expr *join_halves(ExprPool *pool, const Expr *const *halves) {
    const Expr *high = expr_convert(pool, ELEMENT_U64, halves[1]);
    return OR(expr_convert(pool, ELEMENT_U64, halves[0]), WITH(SHIFT_LEFT, high, 32));
}

// words[number], where `number` is below `count`.
static const Expr *choose(ExprPool *pool, const Expr *number, const Expr *const *words, int count) {
    const Expr *word = words[count - 1];
    for (int i = count - 2; i >= 0; i--) {
        word = SELECT(EQUAL(number, expr_size(pool, i)), words[i], word);
    }
    return word;
}

// Makes the results from the words of the next state, and from an element's bits.
static TensorList finish(Builder *builder, const Tensor *state, const Expr *const *words,
                         ElementType type, Shape shape, const Expr *bits) {
    ExprPool *pool = builder->pool;
    const Expr *word = choose(pool, build_indices(builder, state->shape)[0], words,
                              (int)state->shape.dims[0]->value);
    TensorList results = tensors_of(
        builder, graph_map(builder->graph, state->shape, expr_bitcast(pool, state->type, word)));
    bits = expr_convert(pool, element_as_integer(type, false), bits);
    PUSH(builder->arena, &results,
         graph_map(builder->graph, shape, expr_bitcast(pool, type, bits)));
    return results;
}

static void threefry_block(ExprPool *pool, const Expr *key, const Expr *counter, const Expr **x) {
    static const int ROTATIONS[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
    const Expr *keys[3];
    split_word(pool, key, keys);
    keys[2] = WITH(XOR, BINARY(XOR, keys[0], keys[1]), 0x1BD11BDA);
    split_word(pool, counter, x);
    x[0] = ADD(x[0], keys[0]);
    x[1] = ADD(x[1], keys[1]);
    for (int group = 1; group <= 5; group++) {
        for (int round = 0; round < 4; round++) {
            int bits = ROTATIONS[(group - 1) % 2][round];
            x[0] = ADD(x[0], x[1]);
            x[1] = OR(WITH(SHIFT_LEFT, x[1], bits), WITH(SHIFT_RIGHT_LOGICAL, x[1], 32 - bits));
            x[1] = BINARY(XOR, x[0], x[1]);
        }
        x[0] = ADD(x[0], keys[group % 3]);
        x[1] = ADD(x[1], PLUS(keys[(group + 1) % 3], group));
    }
}

// The axis along which neighbours share a block: the first of even size, or else the longest.
static int paired_axis(Integers dims) {
    int longest = 0;
    for (int i = 0; i < dims.count; i++) {
        if (dims.items[i] % 2 == 0) {
            return i;
        }
        longest = dims.items[i] > dims.items[longest] ? i : longest;
    }
    return longest;
}

TensorList build_threefry(Builder *builder, Tensor *state, ElementType type, Integers dims) {
    ExprPool *pool = builder->pool;
    bool wide = element_info(type)->bits == 64;
    Shape shape = build_shape(builder, dims);
    Shape blocks = shape;
    const Expr **position = build_indices(builder, shape);
    const Expr *half = expr_size(pool, 0);
    if (!wide && dims.count > 0) {
        int axis = paired_axis(dims);
        blocks =
            build_shape_with(builder, shape, axis, expr_ceil_divide(pool, shape.dims[axis], 2));
        half = expr_remainder(pool, position[axis], expr_size(pool, 2));
        position[axis] = DIVIDE(position[axis], expr_size(pool, 2));
    }
    const Expr *key = state_word(builder, state, 0);
    const Expr *counter = state_word(builder, state, 1);
    const Expr *block = expr_convert(pool, ELEMENT_U64, shape_address(pool, blocks, position));
    const Expr *x[2];
    threefry_block(pool, key, ADD(counter, block), x);
    const Expr *next[] = {key,
                          ADD(counter, expr_convert(pool, ELEMENT_U64, shape_count(pool, blocks))),
                          state_word(builder, state, (int)state->shape.dims[0]->value - 1)};
    return finish(builder, state, next, type, shape,
                  wide ? join_halves(pool, x) : choose(pool, half, x, 2));
}

// Adds to a counter of two words, the lower first.
static void advance(ExprPool *pool, const Expr *const *counter, const Expr *index,
                    const Expr **sum) {
    sum[0] = ADD(counter[0], expr_convert(pool, ELEMENT_U64, index));
    sum[1] = ADD(counter[1], expr_convert(pool, ELEMENT_U64, LESS(sum[0], counter[0])));
}

static void philox_block(ExprPool *pool, const Expr *key, const Expr *const *counter,
                         const Expr **x) {
    static const double MULTIPLIERS[] = {0xD2511F53, 0xCD9E8D57};
    static const double KEY_STEPS[] = {0x9E3779B9, 0xBB67AE85};
    const Expr *keys[2];
    split_word(pool, key, keys);
    split_word(pool, counter[0], x);
    split_word(pool, counter[1], x + 2);
    for (int round = 0; round < 10; round++) {
        const Expr *old[] = {x[0], x[1], x[2], x[3]};
        for (size_t side = 0; side < 2; side++) {
            Number source = {old[2 - (2 * side)]};
            Number multiplier = {CONSTANT(source.real, MULTIPLIERS[1 - side])};
            const Expr *high = number_apply(pool, FUNCTION_MULTIPLY_HIGH, source, multiplier).real;
            x[2 * side] = BINARY(XOR, BINARY(XOR, high, old[(2 * side) + 1]), keys[side]);
            x[(2 * side) + 1] = MULTIPLY(source.real, multiplier.real);
            keys[side] = PLUS(keys[side], KEY_STEPS[side]);
        }
    }
}

TensorList build_philox(Builder *builder, Tensor *state, ElementType type, Shape shape) {
    ExprPool *pool = builder->pool;
    int per_block = element_info(type)->bits == 64 ? 2 : 4;
    const Expr *address = shape_address(pool, shape, build_indices(builder, shape));
    // A state of two words has the key as the upper half of its counter.
    const Expr *next[3] = {state_word(builder, state, 0)};
    const Expr *counter[] = {state_word(builder, state, 1),
                             state_word(builder, state, 2 % (int)state->shape.dims[0]->value)};
    const Expr *own[2];
    advance(pool, counter, DIVIDE(address, expr_size(pool, per_block)), own);
    advance(pool, counter, expr_ceil_divide(pool, shape_count(pool, shape), per_block), next + 1);
    const Expr *x[4];
    philox_block(pool, next[0], own, x);
    const Expr *pairs[] = {join_halves(pool, x), join_halves(pool, x + 2)};
    const Expr *place = expr_remainder(pool, address, expr_size(pool, per_block));
    return finish(builder, state, next, type, shape,
                  choose(pool, place, per_block == 2 ? pairs : x, per_block));
}
