#include "compiler/import/decompose/sizes.h"

#include "base/integer.h"
#include "compiler/import/decompose/elementwise.h"
#include "compiler/import/decompose/formula.h"

// Past these, a value is read back at run time instead.
enum { MAX_KNOWN_ELEMENTS = 256, MAX_CHAIN = 200, MAX_PARTS = 128 };

// Each attempt to lift a position walks it again, so a deeper one stays as it is.
enum { MAX_LIFTED_DEPTH = 32 };

// Marks an element that was tried.
static const Expr UNKNOWN;

static const Expr *known_element(Builder *builder, Tensor *tensor, int64_t address, int depth);

static const Expr *known_read(Builder *builder, Tensor *tensor, const Expr *const *position,
                              int depth) {
    for (int i = 0; i < tensor->shape.rank; i++) {
        if (!expr_is_constant(position[i]) ||
            !expr_is(expr_within(builder->pool, position[i], tensor->shape.dims[i]), 1)) {
            return NULL;
        }
    }
    const Expr *address = shape_address(builder->pool, tensor->shape, position);
    return expr_is_constant(address) ? known_element(builder, tensor, address->value, depth + 1)
                                     : NULL;
}

// What one part of a map's value comes to, given what its operands came to.
static const Expr *known_part(Builder *builder, const Expr *part, const Expr *const *operands,
                              int depth) {
    if (part->op == OP_SELECT && operands[0] && expr_is_constant(operands[0])) {
        return operands[operands[0]->value ? 1 : 2];
    }
    for (int i = 0; i < part->count; i++) {
        if (!operands[i]) {
            return NULL;
        }
    }
    if (part->op == OP_READ) {
        return known_read(builder, part->tensor, operands, depth);
    }
    if (part->op < OP_ADD) {
        return expr_is_size(part) ? part : NULL;
    }
    return expr_apply(builder->pool, part->op, part->type, operands);
}

static const Expr *evaluate(Builder *builder, const Expr *value, const Expr *const *position,
                            int depth) {
    const Expr *results[MAX_PARTS];
    ExprList parts = {0};
    expr_list_parts(builder->pool, &value, 1, &parts);
    if (parts.count < 1 || parts.count > MAX_PARTS) {
        return NULL;
    }
    for (int i = 0; i < parts.count; i++) {
        const Expr *part = parts.items[i];
        const Expr *operands[MAX_LOOPS] = {0};
        for (int operand = 0; operand < part->count; operand++) {
            for (int earlier = 0; earlier < i; earlier++) {
                if (parts.items[earlier] == part->operands[operand]) {
                    operands[operand] = results[earlier];
                }
            }
        }
        results[i] = part->op == OP_INDEX ? position[part->value]
                                          : known_part(builder, part, operands, depth);
    }
    return results[parts.count - 1];
}

// The value of a tensor that a map with one result makes, or NULL.
static const Expr *mapped_value(const Tensor *tensor) {
    const Node *node = tensor ? tensor->node : NULL;
    bool is_map = node && node->kind == NODE_COMPUTE && !node->folds.count;
    return is_map && node->values.count == 1 ? node->values.items[0] : NULL;
}

typedef struct {
    ExprPool *pool;
    bool may_wrap;
    bool failed;
    Rewriter rewriter;
} Lifter;

static const Expr *truncating_divide(ExprPool *pool, const Expr *a, const Expr *positive) {
    const Expr *negative = LESS(a, expr_size(pool, 0));
    return SELECT(negative, NEGATE(DIVIDE(NEGATE(a), positive)), DIVIDE(a, positive));
}

// The index operation that equals an integer one, or NULL. A size may be divided by one that may be
// 0, since that leaves it undefined.
static const Expr *lift_operation(ExprPool *pool, const Expr *expr, const Expr *const *operands,
                                  bool is_size) {
    const Expr *a = operands[0];
    if (expr->op == OP_CONVERT) {
        if (expr->type == ELEMENT_I1) {
            return a->type == ELEMENT_I1 ? a : NOT_EQUAL(a, expr_size(pool, 0));
        }
        return a->type == ELEMENT_I1 ? SELECT(a, expr_size(pool, 1), expr_size(pool, 0)) : a;
    }
    if (expr->type == ELEMENT_I1) {
        return expr_apply(pool, expr->op, ELEMENT_I1, operands);
    }
    if (expr->op == OP_ABS) {
        return MAXIMUM(a, NEGATE(a));
    }
    if (operands[1] && (expr->op == OP_DIVIDE || expr->op == OP_REMAINDER) &&
        expr->type != ELEMENT_INDEX) {
        const Expr *quotient = truncating_divide(pool, a, operands[1]);
        const Expr *rest = SUBTRACT(a, MULTIPLY(quotient, operands[1]));
        if (operands[1]->min < (is_size ? 0 : 1)) {
            return NULL;
        }
        return expr->op == OP_DIVIDE ? quotient : rest;
    }
    bool arithmetic = expr->op <= OP_NEGATE || expr->op == OP_SELECT;
    return arithmetic ? expr_apply(pool, expr->op, ELEMENT_INDEX, operands) : NULL;
}

static bool holds_range(ElementType type, const Expr *index) {
    int bits = element_info(type)->bits - element_is_signed(type);
    int64_t limit = (int64_t)1 << smaller(bits, 46);
    return index->max < limit && index->min >= (element_is_signed(type) ? -limit : 0);
}

static const Expr *lift_part(void *context, const Expr *expr) {
    Lifter *lifter = context;
    const Expr *lifted = NULL;
    bool is_position = expr->type == ELEMENT_INDEX && (expr->indices || expr->steps);
    if (expr->op == OP_SYMBOL || is_position ||
        (expr_is_constant(expr) && expr->type == ELEMENT_I1)) {
        return expr;
    }
    if (expr_is_constant(expr)) {
        lifted = expr_size(lifter->pool, expr->value);
    } else if (!element_is_float(expr->type) && expr->op >= OP_ADD) {
        const Expr *operands[3] = {0};
        for (int i = 0; i < expr->count; i++) {
            operands[i] = expr_rewrite(&lifter->rewriter, expr->operands[i]);
        }
        lifted = lifter->failed || !operands[0]
                     ? NULL
                     : lift_operation(lifter->pool, expr, operands, lifter->may_wrap);
    }
    bool trusted =
        expr->type == ELEMENT_I1 ||
        (lifted && !expr_is_constant(lifted) &&
         (expr->type == ELEMENT_INDEX ||
          (lifter->may_wrap && (expr->type == ELEMENT_I32 || expr->type == ELEMENT_I64))));
    lifter->failed |=
        !lifted || element_is_float(expr->type) || !(trusted || holds_range(expr->type, lifted));
    return lifter->failed ? expr : lifted;
}

// An integer expression over symbols, as one of type index or i1; or NULL.
static const Expr *lift(ExprPool *pool, const Expr *expr, bool may_wrap) {
    Lifter lifter = {pool, may_wrap};
    lifter.rewriter = expr_rewriter(pool, lift_part, &lifter);
    const Expr *lifted = expr_rewrite(&lifter.rewriter, expr);
    return lifter.failed ? NULL : lifted;
}

// Division that rounds down is spelled with a truncating one and a correction. Seeing through that
// keeps sizes comparable with those that the decompositions compute.
static const Expr *simplify_floor_division(Builder *builder, const Expr *value,
                                           const Expr *const *position, const Expr *known,
                                           int depth) {
    ExprPool *pool = builder->pool;
    const Expr *division = value->op == OP_SELECT ? mapped_value(value->operands[2]->tensor) : NULL;
    if (!division || division->op != OP_DIVIDE || value->operands[2]->count != 0) {
        return known;
    }
    const Expr *a = evaluate(builder, division->operands[0], position, depth);
    const Expr *b = evaluate(builder, division->operands[1], position, depth);
    if (!a || !b) {
        return known;
    }
    const Expr *signs_differ = NOT_EQUAL(number_sign(pool, a), number_sign(pool, b));
    const Expr *inexact = NOT_EQUAL(expr_remainder(pool, a, b), CONSTANT(a, 0));
    const Expr *quotient = DIVIDE(a, b);
    const Expr *spelled =
        SELECT(AND(signs_differ, inexact), SUBTRACT(quotient, CONSTANT(a, 1)), quotient);
    a = lift(pool, a, true);
    b = lift(pool, b, false);
    if (spelled != known || !a || !b || b->min < 1) {
        return known;
    }
    return expr_convert(pool, known->type, DIVIDE(a, b));
}

static const Expr *compute_element(Builder *builder, Tensor *tensor, int64_t address, int depth) {
    ExprPool *pool = builder->pool;
    if (tensor->node->kind == NODE_WEIGHT && tensor->node->data) {
        return expr_constant(pool, tensor->type,
                             scalar_load(tensor->type, tensor->node->data, address));
    }
    const Expr *value = mapped_value(tensor);
    if (!value) {
        return NULL;
    }
    const Expr **position = shape_position(pool, tensor->shape, expr_size(pool, address));
    const Expr *known = evaluate(builder, value, position, depth);
    if (!known || known->depth > MAX_CHAIN) {
        return NULL;
    }
    bool integer = !element_is_float(known->type) && !expr_is_constant(known);
    return integer ? simplify_floor_division(builder, value, position, known, depth) : known;
}

// The element as an expression of the tensor's type, over symbols; or NULL.
static const Expr *known_element(Builder *builder, Tensor *tensor, int64_t address, int depth) {
    const Expr *count = shape_count(builder->pool, tensor->shape);
    if (!tensor->node || depth > MAX_CHAIN || !expr_is_constant(count) ||
        count->value > MAX_KNOWN_ELEMENTS || address >= count->value) {
        return NULL;
    }
    while (builder->known.count <= tensor->id) {
        PUSH(builder->arena, &builder->known, NULL);
    }
    if (!builder->known.items[tensor->id]) {
        builder->known.items[tensor->id] = NEW_ARRAY(builder->arena, const Expr *, count->value);
    }
    const Expr **elements = builder->known.items[tensor->id];
    if (!elements[address]) {
        const Expr *element = compute_element(builder, tensor, address, depth);
        elements[address] = element ? element : &UNKNOWN;
    }
    return elements[address] == &UNKNOWN ? NULL : elements[address];
}

const Expr *build_known_value(Builder *builder, Tensor *tensor, int64_t address) {
    return lift(builder->pool, known_element(builder, tensor, address, 0), false);
}

const Expr *build_read_back(Builder *builder, Tensor *tensor, int64_t address) {
    ExprPool *pool = builder->pool;
    if (tensor->shape.rank > 0) {
        const Expr **position = shape_position(pool, tensor->shape, expr_size(pool, address));
        tensor = build_view(builder, tensor, (Shape){0}, position);
    }
    int bits = element_info(tensor->type)->bits - element_is_signed(tensor->type);
    int64_t limit = bits < 48 ? (int64_t)1 << bits : INDEX_LIMIT;
    Node *node = graph_node(builder->graph, NODE_SIZE);
    PUSH(builder->arena, &node->operands, tensor);
    node->symbol = graph_symbol(builder->graph, element_is_signed(tensor->type) ? -limit : 0,
                                limit - (bits < 48));
    return node->symbol;
}

const Expr *build_read_count(Builder *builder, Tensor *count) {
    Node *node = graph_node(builder->graph, NODE_SIZE);
    PUSH(builder->arena, &node->operands, count);
    node->symbol = graph_symbol(builder->graph, 0, MAX_DYNAMIC_SIZE);
    return node->symbol;
}

const Expr *build_known_element(Builder *builder, Tensor *tensor, int64_t address) {
    return known_element(builder, tensor, address, 0);
}

const Expr *build_known_size(Builder *builder, Tensor *tensor, int64_t address) {
    return lift(builder->pool, known_element(builder, tensor, address, 0), true);
}

const Expr *build_as_size(Builder *builder, const Expr *integer) {
    return expr_is_size(integer) ? lift(builder->pool, integer, true) : NULL;
}

const Expr *build_size_value(Builder *builder, Tensor *tensor, int64_t address) {
    const Expr *known = build_known_size(builder, tensor, address);
    return known ? known : build_read_back(builder, tensor, address);
}

const Expr *build_position_value(Builder *builder, Tensor *scalar) {
    const Expr *known = build_known_size(builder, scalar, 0);
    return known ? known
                 : expr_convert(builder->pool, ELEMENT_INDEX, build_read(builder, scalar, NULL));
}

typedef struct {
    Builder *builder;
    Rewriter rewriter;
} PositionLifter;

// Whether a GPU's 32 bits hold it.
static bool is_small_index(const Expr *index) {
    return index && index->type == ELEMENT_INDEX && holds_range(ELEMENT_I32, index);
}

// A dynamic broadcast reads at `size == 1 ? 0 : index`, which is the index if that runs over the
// size.
static const Expr *without_idle_broadcast(ExprPool *pool, const Expr *position) {
    ExprList parts = {0};
    expr_list_parts(pool, &position, 1, &parts);
    FOR_EACH (part, parts) {
        const Expr *counter = *part;
        if ((counter->op == OP_INDEX || counter->op == OP_STEP) &&
            position == SELECT(EQUAL(counter->operands[0], expr_size(pool, 1)), expr_size(pool, 0),
                               counter)) {
            return counter;
        }
    }
    return position;
}

static const Expr *lift_position(void *context, const Expr *expr) {
    PositionLifter *lifter = context;
    ExprPool *pool = lifter->builder->pool;
    if (expr->op == OP_READ && !expr->count && !element_is_float(expr->type)) {
        return known_element(lifter->builder, expr->tensor, 0, 0);
    }
    if (expr->depth > MAX_LIFTED_DEPTH) {
        return NULL;
    }
    if (expr->op == OP_CONVERT && expr->type == ELEMENT_INDEX) {
        const Expr *value = expr_rewrite(&lifter->rewriter, expr->operands[0]);
        const Expr *lifted = value->uses & ~(uint32_t)USES_SYMBOL ? NULL : lift(pool, value, true);
        return expr_convert(pool, ELEMENT_INDEX,
                            lifted ? without_idle_broadcast(pool, lifted) : value);
    }
    if (!op_is_comparison(expr->op) || (expr->uses & (USES_STATE | USES_ITEM))) {
        return NULL;
    }
    const Expr *sides[2];
    for (int i = 0; i < 2; i++) {
        const Expr *side = expr_rewrite(&lifter->rewriter, expr->operands[i]);
        sides[i] = side->uses & USES_TENSOR ? NULL : lift(pool, side, false);
    }
    bool small = is_small_index(sides[0]) && is_small_index(sides[1]);
    return small ? expr_binary(pool, expr->op, sides[0], sides[1]) : NULL;
}

const Expr *build_lift_positions(Builder *builder, const Expr *value) {
    PositionLifter lifter = {builder};
    lifter.rewriter = expr_rewriter(builder->pool, lift_position, &lifter);
    return expr_rewrite(&lifter.rewriter, value);
}

ExprList build_size_values(Builder *builder, Tensor *tensor) {
    ExprList values = {0};
    int64_t count = shape_count(builder->pool, tensor->shape)->value;
    for (int64_t address = 0; address < count; address++) {
        PUSH(builder->arena, &values, build_size_value(builder, tensor, address));
    }
    return values;
}

const Expr *build_valid_size(Builder *builder, const Expr *size) {
    ExprPool *pool = builder->pool;
    const Expr *zero = expr_size(pool, 0);
    build_check(builder, LESS_EQUAL(zero, size), "an axis would have the negative size {0}",
                (ExprList){&size, 1});
    return MAXIMUM(size, zero);
}

Shape build_valid_shape(Builder *builder, ExprList sizes) {
    Shape shape = {sizes.count, NEW_ARRAY(builder->arena, const Expr *, sizes.count)};
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = build_valid_size(builder, sizes.items[i]);
    }
    return shape;
}

Shape build_shape_value(Builder *builder, Tensor *tensor) {
    return build_valid_shape(builder, build_size_values(builder, tensor));
}
