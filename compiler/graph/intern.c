#include "compiler/graph/intern.h"

#include <string.h>

#include "base/integer.h"
#include "compiler/graph/graph.h"

// Bounds saturate here, so that adding two never overflows.
#define BOUND_LIMIT ((int64_t)1 << 61)

ExprPool *expr_pool_create(Arena *arena) {
    ExprPool *pool = NEW(arena, ExprPool);
    pool->arena = arena;
    pool->capacity = 256;
    pool->table = NEW_ARRAY(arena, Slot, pool->capacity);
    return pool;
}

Arena *expr_pool_arena(ExprPool *pool) {
    return pool->arena;
}

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15U;
    return hash ^ (hash >> 29);
}

static int64_t saturate(__int128 bound) {
    if (bound > BOUND_LIMIT) {
        return BOUND_LIMIT;
    }
    return bound < -BOUND_LIMIT ? -BOUND_LIMIT : (int64_t)bound;
}

static void set_bounds(Expr *expr, __int128 min, __int128 max) {
    expr->min = saturate(min);
    expr->max = saturate(max);
}

static void bound_product(Expr *expr, const Expr *a, const Expr *b) {
    int64_t corners[] = {saturate((__int128)a->min * b->min), saturate((__int128)a->min * b->max),
                         saturate((__int128)a->max * b->min), saturate((__int128)a->max * b->max)};
    set_bounds(expr, smaller(smaller(corners[0], corners[1]), smaller(corners[2], corners[3])),
               larger(larger(corners[0], corners[1]), larger(corners[2], corners[3])));
}

static void bound_binary(Expr *expr, const Expr *a, const Expr *b) {
    int64_t least = larger(b->min, 1); // as a divisor
    int64_t most = larger(b->max, 1);
    if (expr->op == OP_ADD) {
        set_bounds(expr, a->min + b->min, a->max + b->max);
    } else if (expr->op == OP_MULTIPLY) {
        bound_product(expr, a, b);
    } else if (expr->op == OP_DIVIDE) {
        set_bounds(expr, floor_divide(a->min, a->min < 0 ? least : most),
                   floor_divide(a->max, a->max < 0 ? most : least));
    } else if (expr->op == OP_REMAINDER) {
        set_bounds(expr, 0, a->min < 0 ? most - 1 : smaller(a->max, most - 1));
    } else if (expr->op == OP_MINIMUM) {
        set_bounds(expr, smaller(a->min, b->min), smaller(a->max, b->max));
    } else if (expr->op == OP_MAXIMUM) {
        set_bounds(expr, larger(a->min, b->min), larger(a->max, b->max));
    }
}

static void bound_conversion(Expr *expr, ElementType from) {
    int bits = element_info(from)->bits;
    if (bits > 32 || element_is_float(from)) {
        set_bounds(expr, element_info(from)->kind == KIND_UNSIGNED ? 0 : -INDEX_LIMIT, INDEX_LIMIT);
    } else if (element_is_signed(from)) {
        set_bounds(expr, -((int64_t)1 << (bits - 1)), ((int64_t)1 << (bits - 1)) - 1);
    } else {
        set_bounds(expr, 0, ((int64_t)1 << bits) - 1);
    }
}

static void bound(Expr *expr) {
    const Expr *const *operands = expr->operands;
    if (expr->op == OP_SYMBOL) {
        return;
    }
    set_bounds(expr, -BOUND_LIMIT, BOUND_LIMIT);
    if (expr->type != ELEMENT_INDEX) {
        return;
    }
    if (expr->op == OP_CONSTANT) {
        set_bounds(expr, expr->value, expr->value);
    } else if (expr->count == 3) {
        set_bounds(expr, smaller(operands[1]->min, operands[2]->min),
                   larger(operands[1]->max, operands[2]->max));
    } else if (expr->op == OP_CONVERT && expr->count == 1) {
        bound_conversion(expr, operands[0]->type);
    } else if (expr->op < OP_ADD && expr->count == 1) {
        set_bounds(expr, 0, larger(operands[0]->max - 1, 0));
    } else if (expr->count == 2) {
        bound_binary(expr, operands[0], operands[1]);
    }
}

static void summarize(Expr *expr) {
    static const uint32_t USES[OP_ADD] = {
        [OP_SYMBOL] = USES_SYMBOL, [OP_STATE] = USES_STATE, [OP_ITEM] = USES_ITEM,
        [OP_READ] = USES_TENSOR,   [OP_LOAD] = USES_TENSOR, [OP_LANE] = USES_LANE,
        [OP_VALUE] = USES_VALUE,
    };
    expr->uses = expr->op < OP_ADD ? USES[expr->op] : 0;
    expr->indices = expr->op == OP_INDEX ? 1U << expr->value : 0;
    expr->steps = expr->op == OP_STEP ? 1U << expr->value : 0;
    for (int i = 0; i < expr->count; i++) {
        const Expr *operand = expr->operands[i];
        expr->uses |= operand->uses;
        expr->indices |= operand->indices;
        expr->steps |= operand->steps;
        expr->depth = (int)larger(expr->depth, operand->depth + 1);
    }
    bound(expr);
}

static bool matches(const Expr *expr, const Expr *model, const Expr *const *operands) {
    if (expr->op != model->op || expr->type != model->type || expr->count != model->count ||
        expr->value != model->value || expr->tensor != model->tensor) {
        return false;
    }
    for (int i = 0; i < expr->count; i++) {
        if (expr->operands[i] != operands[i]) {
            return false;
        }
    }
    return expr->op != OP_SYMBOL ||
           (expr->min == model->min && expr->max == model->max && expr->typical == model->typical);
}

static void grow(ExprPool *pool) {
    size_t capacity = 2 * pool->capacity;
    Slot *table = NEW_ARRAY(pool->arena, Slot, capacity);
    for (size_t i = 0; i < pool->capacity; i++) {
        if (pool->table[i].expr) {
            size_t slot = pool->table[i].hash & (capacity - 1);
            while (table[slot].expr) {
                slot = (slot + 1) & (capacity - 1);
            }
            table[slot] = pool->table[i];
        }
    }
    pool->table = table;
    pool->capacity = capacity;
}

const Expr *intern(ExprPool *pool, Expr model, const Expr *const *operands) {
    if (2 * (size_t)pool->marks.count > pool->capacity) {
        grow(pool);
    }
    if (model.op == OP_SYMBOL) {
        set_bounds(&model, model.min, model.max);
    }
    model.hash = mix(mix(mix(1, model.op), model.type), (uint64_t)model.value);
    model.hash = mix(model.hash, model.tensor ? (uint64_t)model.tensor->id : 0);
    for (int i = 0; i < model.count; i++) {
        model.hash = mix(model.hash, operands[i]->hash);
    }
    size_t slot = model.hash & (pool->capacity - 1);
    for (; pool->table[slot].expr; slot = (slot + 1) & (pool->capacity - 1)) {
        Slot found = pool->table[slot];
        if (found.hash == model.hash && matches(found.expr, &model, operands)) {
            return found.expr;
        }
    }
    Expr *expr =
        arena_allocate(pool->arena, 1, sizeof(Expr) + ((size_t)model.count * sizeof(Expr *)));
    *expr = model;
    for (int i = 0; i < model.count; i++) {
        expr->operands[i] = operands[i];
    }
    expr->id = pool->marks.count;
    expr->depth = 0;
    summarize(expr);
    PUSH(pool->arena, &pool->marks, (Mark){0});
    pool->table[slot] = (Slot){model.hash, expr};
    return expr;
}

const Expr *intern_binary(ExprPool *pool, Op op, ElementType type, const Expr *a, const Expr *b) {
    return intern(pool, (Expr){.op = op, .type = type, .count = 2}, (const Expr *[]){a, b});
}
