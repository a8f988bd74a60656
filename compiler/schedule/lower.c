#include "compiler/schedule/lower.h"

#include <string.h>

#include "base/integer.h"
#include "compiler/graph/polynomial.h"
#include "compiler/loop/arithmetic.h"

enum { PINNED = -1 };

struct Lowered {
    int epoch;
    const Expr *mask; // that was in force
    Value value;
};

static void add_memories(Lowering *lowering, const TensorList *tensors, MemoryKind kind) {
    FOR_EACH (tensor, *tensors) {
        Memory *memory = loop_memory(lowering->kernel, kind, loop_storage_type((*tensor)->type));
        memory->written = executable_writes(lowering->executable, *tensor);
        if (kind == MEMORY_BINDING) {
            memory->segments = executable_segments(*tensor, lowering->kernel->target.binding_bytes);
        }
    }
}

// Loads that are the same everywhere happen once, so that what follows from them leaves the loops.
// Very many would only be spilled, and take a compiler quadratic time.
static void pin_uniform_loads(Lowering *lowering) {
    enum { MOST_PINNED = 64 };
    Graph *graph = lowering->executable->graph;
    ExprList loads = {0};
    FOR_EACH (stage, graph->body.nodes) {
        ExprList parts = node_parts(graph, *stage);
        FOR_EACH (part, parts) {
            const Expr *load = *part;
            if (load->op == OP_LOAD && expr_is_size(load->operands[0]) &&
                expr_is_size(load->operands[1]) &&
                !lowering->kernel->memories.items[load->tensor->id]->written) {
                PUSH(graph->arena, &loads, load);
            }
        }
    }
    for (int i = 0; i < loads.count && loads.count <= MOST_PINNED; i++) {
        lower_expr(lowering, loads.items[i]);
        lowering->lowered[loads.items[i]->id].epoch = PINNED;
    }
}

Lowering lower_start(const Executable *executable, const Target *target) {
    Lowering lowering = {.kernel = loop_kernel(executable->graph->arena, target),
                         .pool = executable->graph->pool,
                         .executable = executable,
                         .epoch = 1};
    lowering.kernel->scalar_count = executable->scalar_count;
    add_memories(&lowering, &executable->bindings, MEMORY_BINDING);
    add_memories(&lowering, &executable->locals, MEMORY_LOCAL);
    if (!executable->controls.count) {
        pin_uniform_loads(&lowering);
    }
    return lowering;
}

const Expr *lower_wrap(Lowering *lowering, ElementType type, Value value) {
    return expr_leaf(lowering->pool, OP_VALUE, type, value->id);
}

const Expr *lower_wrap_position(Lowering *lowering, Value value, const Expr *extent) {
    return expr_counter(lowering->pool, OP_VALUE, value->id, extent);
}

void lower_forget(Lowering *lowering) {
    lowering->epoch++;
}

const Expr *lower_for_range(Lowering *lowering, const Expr *first, const Expr *end, int64_t stride,
                            const Expr *extent) {
    Value from = lower_expr(lowering, first);
    Value to = lower_expr(lowering, end);
    Value counter = loop_for(lowering->kernel, from, to, loop_index(lowering->kernel, stride));
    lower_forget(lowering);
    return lower_wrap_position(lowering, counter, extent);
}

const Expr *lower_for(Lowering *lowering, const Expr *count) {
    return lower_for_range(lowering, expr_size(lowering->pool, 0), count, 1, count);
}

void lower_if(Lowering *lowering, const Expr *condition) {
    loop_if(lowering->kernel, lower_expr(lowering, condition));
}

void lower_else(Lowering *lowering) {
    loop_else(lowering->kernel);
    lower_forget(lowering);
}

void lower_end(Lowering *lowering) {
    loop_end(lowering->kernel);
    lower_forget(lowering);
}

// Vectors of positions are i32 where their range allows, which halves their registers.
static bool is_narrow(const Expr *index) {
    return index->min >= INT32_MIN && index->max <= INT32_MAX;
}

static Value lower_as(Lowering *lowering, const Expr *index, ElementType type) {
    return loop_convert(lowering->kernel, type, lower_expr(lowering, index));
}

// The type in which to work on the operands of `expr`, from number `first` on.
static ElementType index_type(Lowering *lowering, const Expr *expr, int first) {
    bool vector = false;
    bool narrow = expr->type != ELEMENT_INDEX || is_narrow(expr);
    for (int i = 0; i < expr->count; i++) {
        vector |= lower_expr(lowering, expr->operands[i])->lanes > 1;
        narrow &= i < first || is_narrow(expr->operands[i]);
    }
    return vector && narrow ? ELEMENT_I32 : ELEMENT_INDEX;
}

static Value add_values(Kernel *kernel, Value a, Value b) {
    if (a && b) {
        return loop_binary(kernel, OP_ADD, a, b);
    }
    return a ? a : b;
}

// Adds the outermost terms first, so that they leave inner loops, and the constant last, so that
// it becomes the displacement of an address.
static Value lower_sum(Lowering *lowering, const Expr *expr, const Polynomial *sum) {
    Kernel *kernel = lowering->kernel;
    Value terms[MAX_TERMS];
    ElementType vector_type = is_narrow(expr) ? ELEMENT_I32 : ELEMENT_INDEX;
    for (int i = 0; i < sum->count; i++) {
        Value term = lower_expr(lowering, sum->terms[i].product);
        term = loop_convert(kernel, term->lanes > 1 ? vector_type : ELEMENT_INDEX, term);
        if (sum->terms[i].coefficient != 1) {
            Value coefficient = loop_integer(kernel, term->type, sum->terms[i].coefficient);
            term = loop_binary(kernel, OP_MULTIPLY, term, coefficient);
        }
        int place = i;
        for (; place > 0 && terms[place - 1]->depth > term->depth; place--) {
            terms[place] = terms[place - 1];
        }
        terms[place] = term;
    }
    Value uniform = NULL;
    Value varying = NULL;
    for (int i = 0; i < sum->count; i++) {
        Value *total = terms[i]->lanes > 1 ? &varying : &uniform;
        *total = add_values(kernel, *total, terms[i]);
    }
    uniform = add_values(kernel, uniform, sum->constant ? loop_index(kernel, sum->constant) : NULL);
    if (uniform && varying) {
        uniform = loop_convert(kernel, vector_type, uniform);
    }
    return add_values(kernel, varying, uniform);
}

static const Expr *find_lane(const Expr *expr) {
    for (int i = 0; i < expr->count && expr->op != OP_LANE; i++) {
        if (expr->operands[i]->uses & USES_LANE) {
            return find_lane(expr->operands[i]);
        }
    }
    return expr->op == OP_LANE ? expr : NULL;
}

// No processor divides vectors. Where the lanes are near neighbours, one scalar division does for
// the first, and a multiplication finds how far the others have got. NULL if they are not.
static Value lower_lane_division(Lowering *lowering, const Expr *expr) {
    enum { LEAST_LANES = 8, MOST_SPAN = 127, FRACTION_BITS = 16 };
    ExprPool *pool = lowering->pool;
    Kernel *kernel = lowering->kernel;
    const Expr *lane = find_lane(expr->operands[0]);
    const Expr *stride = lane ? polynomial_stride(pool, expr->operands[0], lane) : NULL;
    if (!stride || lane->max + 1 < LEAST_LANES || !expr_is_constant(stride) || stride->value < 1 ||
        stride->value > MOST_SPAN / lane->max || !expr_is_size(expr->operands[1]) ||
        expr_is_constant(expr->operands[1]) || (expr->operands[0]->uses & USES_TENSOR)) {
        return NULL;
    }
    const Expr *offset = expr_multiply(pool, lane, stride);
    const Expr *first = expr_subtract(pool, expr->operands[0], offset);
    if (lower_expr(lowering, first)->lanes > 1) {
        return NULL;
    }
    const Expr *divisor = expr_maximum(pool, expr->operands[1], expr_size(pool, 1));
    const Expr *rest = expr_remainder(pool, first, divisor);
    // A divisor past the lanes' span is crossed once at most, so it acts as the least such does.
    const Expr *cap = expr_size(pool, offset->max + 1);
    const Expr *small = expr_minimum(pool, divisor, cap);
    const Expr *gap = expr_minimum(pool, expr_subtract(pool, divisor, rest), cap);
    const Expr *inverse =
        expr_divide(pool, expr_plus(pool, small, (1 << FRACTION_BITS) - 1), small);
    Value passed = lower_as(lowering, expr_subtract(pool, small, gap), ELEMENT_I32);
    passed = loop_binary(kernel, OP_ADD, passed, lower_as(lowering, offset, ELEMENT_I32));
    passed = loop_binary(kernel, OP_MULTIPLY, passed, lower_as(lowering, inverse, ELEMENT_I32));
    passed = loop_binary(kernel, OP_SHIFT_RIGHT_LOGICAL, passed,
                         loop_integer(kernel, ELEMENT_I32, FRACTION_BITS));
    const Expr *crossings = lower_wrap_position(lowering, passed, cap);
    const Expr *result = expr->op == OP_DIVIDE
                             ? expr_add(pool, expr_divide(pool, first, divisor), crossings)
                             : expr_subtract(pool, expr_add(pool, rest, offset),
                                             expr_multiply(pool, crossings, divisor));
    return lower_as(lowering, result, is_narrow(expr) ? ELEMENT_I32 : ELEMENT_INDEX);
}

static Value lower_division(Lowering *lowering, const Expr *expr) {
    Kernel *kernel = lowering->kernel;
    const Expr *dividend = expr->operands[0];
    const Expr *divisor = expr->operands[1];
    ElementType type = index_type(lowering, expr, 0);
    Value a = lower_as(lowering, dividend, type);
    if (expr_is_constant(divisor) && divisor->value > 0 &&
        (divisor->value & (divisor->value - 1)) == 0) {
        int64_t bits = __builtin_ctzll((uint64_t)divisor->value);
        bits = smaller(bits, kernel->has.index_bits - 1); // a longer shift would give any value
        return expr->op == OP_DIVIDE
                   ? loop_binary(kernel, OP_SHIFT_RIGHT_ARITHMETIC, a,
                                 loop_integer(kernel, type, bits))
                   : loop_binary(kernel, OP_AND, a, loop_integer(kernel, type, divisor->value - 1));
    }
    Value b = lower_as(lowering, divisor, type);
    if (!expr_is_constant(divisor)) {
        b = loop_binary(kernel, OP_MAXIMUM, b, loop_integer(kernel, type, 1));
    }
    if (dividend->min >= 0 && is_narrow(dividend) && is_narrow(divisor)) {
        a = loop_convert(kernel, ELEMENT_U32, a);
        b = loop_convert(kernel, ELEMENT_U32, b);
        return loop_convert(kernel, type, loop_binary(kernel, expr->op, a, b));
    }
    Value result = loop_binary(kernel, expr->op, a, b);
    if (dividend->min >= 0) {
        return result;
    }
    Value remainder = loop_binary(kernel, OP_REMAINDER, a, b);
    Value negative = loop_binary(kernel, OP_LESS, remainder, loop_integer(kernel, type, 0));
    Value correction = expr->op == OP_DIVIDE ? loop_integer(kernel, type, -1) : b;
    return loop_select(kernel, negative, loop_binary(kernel, OP_ADD, result, correction), result);
}

// Compares the lane's share of a < b with a scalar that holds the rest. NULL if it is not linear.
static Value lower_lane_comparison(Lowering *lowering, const Expr *a, const Expr *b) {
    ExprPool *pool = lowering->pool;
    const Expr *difference = expr_subtract(pool, a, b);
    const Expr *lane = find_lane(difference);
    const Expr *stride = lane ? polynomial_stride(pool, difference, lane) : NULL;
    if (!stride || !expr_is_constant(stride)) {
        return NULL;
    }
    const Expr *varying = expr_multiply(pool, lane, stride);
    const Expr *limit = expr_subtract(pool, varying, difference);
    if (!is_narrow(limit)) {
        limit = expr_maximum(pool, limit, expr_size(pool, varying->min));
        limit = expr_minimum(pool, limit, expr_size(pool, varying->max + 1));
    }
    ElementType type = is_narrow(limit) && is_narrow(varying) ? ELEMENT_I32 : ELEMENT_INDEX;
    Value left = lower_as(lowering, varying, type);
    return loop_binary(lowering->kernel, OP_LESS, left, lower_as(lowering, limit, type));
}

static Value lower_index_operation(Lowering *lowering, const Expr *expr) {
    if (expr->op == OP_DIVIDE || expr->op == OP_REMAINDER) {
        Value by_lanes = lower_lane_division(lowering, expr);
        return by_lanes ? by_lanes : lower_division(lowering, expr);
    }
    if (expr->op == OP_ADD || (expr->op == OP_MULTIPLY && expr_is_constant(expr->operands[1]))) {
        Polynomial sum = polynomial_of(expr);
        if (!sum.overflowed && sum.count > 0) {
            return lower_sum(lowering, expr, &sum);
        }
    }
    Value compared = expr->op == OP_LESS
                         ? lower_lane_comparison(lowering, expr->operands[0], expr->operands[1])
                         : NULL;
    if (compared) {
        return compared;
    }
    int first = expr->op == OP_SELECT;
    ElementType type = index_type(lowering, expr, first);
    Value operands[3] = {0};
    for (int i = 0; i < expr->count; i++) {
        operands[i] = lower_as(lowering, expr->operands[i], i < first ? ELEMENT_I1 : type);
    }
    return loop_apply(lowering->kernel, expr->op, expr->type == ELEMENT_INDEX ? type : expr->type,
                      operands[0], operands[1], operands[2]);
}

// Where memory is touched: an address as loop_load takes it, a mask, and a number of lanes.
typedef struct {
    Value address, mask;
    int lanes;
} Access;

static Access lower_access(Lowering *lowering, const Expr *address, const Expr *guard,
                           const Expr *mask) {
    ExprPool *pool = lowering->pool;
    Access access = {0};
    const Expr *lane = find_lane(address);
    const Expr *stride = lane ? polynomial_stride(pool, address, lane) : NULL;
    if (stride && expr_is(stride, 1)) {
        access.address = lower_expr(lowering, expr_subtract(pool, address, lane));
        access.lanes = (int)lane->operands[0]->value;
    }
    if (!access.address || access.address->lanes > 1) {
        access.address = lower_expr(lowering, address);
        access.lanes = access.address->lanes;
    }
    access.mask = lower_expr(lowering, guard);
    if (access.mask->lanes > access.lanes) {
        access.lanes = access.mask->lanes;
        access.address = loop_splat(lowering->kernel, access.address, access.lanes);
    }
    if (mask && access.lanes > 1) {
        access.mask = lower_expr(lowering, expr_and(pool, guard, mask));
    }
    return access;
}

int short_stride(ExprPool *pool, const Expr *address, const Expr *counter) {
    const Expr *stride = polynomial_stride(pool, address, counter);
    bool known =
        stride && expr_is_constant(stride) && !(address->uses & (USES_STATE | USES_TENSOR));
    return known && (stride->value == -1 || (stride->value >= 2 && stride->value <= 4))
               ? (int)stride->value
               : 0;
}

// Loads whole vectors that cover the lanes and nothing beyond, and picks the lanes from them.
static Value load_shuffled(Kernel *kernel, const Memory *memory, Value first, Value mask, int lanes,
                           int stride) {
    int *picks = NEW_ARRAY(kernel->arena, int, lanes);
    int last = stride * (lanes - 1);
    Value picked = NULL;
    for (int part = 0; part < larger(stride, 1); part++) {
        int start = stride < 0 ? last : (int)smaller((int64_t)part * lanes, last + 1 - lanes);
        Value address = loop_binary(kernel, OP_ADD, first, loop_index(kernel, start));
        Value loaded = loop_load_anywhere(kernel, memory, address, mask, lanes);
        for (int i = 0; i < lanes; i++) {
            int place = (i * stride) - start;
            picks[i] = place >= 0 && place < lanes ? lanes + place : i;
        }
        picked = loop_shuffle(kernel, picked ? picked : loaded, loaded, picks, lanes);
    }
    return picked;
}

// NULL unless shuffles do better than a gather.
static Value lower_strided_load(Lowering *lowering, const Expr *load) {
    ExprPool *pool = lowering->pool;
    Kernel *kernel = lowering->kernel;
    const Expr *lane = find_lane(load->operands[0]);
    int stride = lane ? short_stride(pool, load->operands[0], lane) : 0;
    if (!stride || !kernel->has.cheap_shuffles || lane->operands[0]->value < 4) {
        return NULL;
    }
    int lanes = (int)lane->operands[0]->value;
    const Expr *guard = load->operands[1];
    Value first =
        lower_expr(lowering, expr_replace(pool, load->operands[0], lane, expr_size(pool, 0)));
    Value mask =
        lower_expr(lowering, lowering->mask ? expr_and(pool, guard, lowering->mask) : guard);
    if (first->lanes > 1 || (mask->lanes > 1 && stride > 0)) {
        return NULL;
    }
    if (mask->lanes > 1) {
        int *backward = NEW_ARRAY(kernel->arena, int, lanes);
        for (int i = 0; i < lanes; i++) {
            backward[i] = lanes - 1 - i;
        }
        mask = loop_shuffle(kernel, mask, mask, backward, lanes);
    }
    return load_shuffled(kernel, kernel->memories.items[load->tensor->id], first, mask, lanes,
                         stride);
}

static Value lower_load(Lowering *lowering, const Expr *load) {
    Kernel *kernel = lowering->kernel;
    if (lowering->variables && lowering->variables[load->tensor->id]) {
        return loop_from_storage(kernel, load->type,
                                 loop_get(kernel, lowering->variables[load->tensor->id]));
    }
    Value strided = lower_strided_load(lowering, load);
    if (strided) {
        return loop_from_storage(kernel, load->type, strided);
    }
    Access access = lower_access(lowering, load->operands[0], load->operands[1],
                                 load->tensor->padded ? NULL : lowering->mask);
    const Memory *memory = kernel->memories.items[load->tensor->id];
    if (memory->type != loop_storage_type(load->type)) {
        memory = loop_memory_as(kernel, memory, loop_storage_type(load->type));
    }
    // A guard picks a side of a concatenation or a padding.
    Value stored = (expr_is(load->operands[1], 1) ? loop_load : loop_load_anywhere)(
        kernel, memory, access.address, access.mask, access.lanes);
    return loop_from_storage(kernel, load->type, stored);
}

static void store(Lowering *lowering, const Tensor *tensor, const Expr *address, const Expr *guard,
                  Value value) {
    Kernel *kernel = lowering->kernel;
    if (lowering->variables && lowering->variables[tensor->id]) {
        loop_set(kernel, lowering->variables[tensor->id],
                 loop_to_storage(kernel, tensor->type, value));
        return;
    }
    Access access = lower_access(lowering, address, guard, lowering->mask);
    if (value->lanes > access.lanes) {
        // Lanes share an address only where it is outside the tensor, or the program lied.
        access.address = loop_splat(kernel, access.address, value->lanes);
        access.lanes = value->lanes;
        access.mask = lower_expr(
            lowering, lowering->mask ? expr_and(lowering->pool, guard, lowering->mask) : guard);
    }
    Value stored = loop_splat(kernel, loop_to_storage(kernel, tensor->type, value), access.lanes);
    loop_store(kernel, kernel->memories.items[tensor->id], access.address, access.mask, stored);
}

void lower_store(Lowering *lowering, const Tensor *tensor, const Expr *address, const Expr *guard,
                 Value value) {
    store(lowering, tensor, address, guard, value);
    lower_forget(lowering);
}

// Fuses a product into the sum that takes it, or returns NULL. Differences are left alone, so that
// subtracting a row's maximum from the same product gives zero.
static Value lower_multiply_add(Lowering *lowering, const Expr *expr) {
    if (expr->op != OP_ADD || (expr->type != ELEMENT_F32 && expr->type != ELEMENT_F64)) {
        return NULL;
    }
    int side = expr->operands[1]->op == OP_MULTIPLY;
    const Expr *product = expr->operands[side];
    if (product->op != OP_MULTIPLY) {
        return NULL;
    }
    Value a = lower_expr(lowering, product->operands[0]);
    Value b = lower_expr(lowering, product->operands[1]);
    Value c = lower_expr(lowering, expr->operands[1 - side]);
    return loop_apply(lowering->kernel, OP_MULTIPLY_ADD, expr->type, a, b, c);
}

static Value lower_operation(Lowering *lowering, const Expr *expr) {
    ElementType from = expr->operands[0]->type;
    if (expr->op != OP_CONVERT && (expr->type == ELEMENT_INDEX || from == ELEMENT_INDEX)) {
        return lower_index_operation(lowering, expr);
    }
    Value fused = lower_multiply_add(lowering, expr);
    if (fused) {
        return fused;
    }
    Value operands[3] = {lower_expr(lowering, expr->operands[0])};
    for (int i = 1; i < expr->count; i++) {
        operands[i] = lower_expr(lowering, expr->operands[i]);
    }
    bool narrow = expr->type == ELEMENT_INDEX && operands[0]->lanes > 1 && is_narrow(expr);
    return loop_compute(lowering->kernel, expr->op, narrow ? ELEMENT_I32 : expr->type,
                        from == ELEMENT_INDEX ? operands[0]->type : from, operands);
}

static Value lower_anew(Lowering *lowering, const Expr *expr) {
    Kernel *kernel = lowering->kernel;
    if (expr->op == OP_CONSTANT && loop_value_type(expr->type) != expr->type) {
        return loop_float(kernel, ELEMENT_F32,
                          element_to_double(expr->type, (uint64_t)expr->value));
    }
    if (expr->op == OP_CONSTANT) {
        return loop_constant(kernel, expr->type, (Scalar)expr->value);
    }
    if (expr->op == OP_SYMBOL) {
        return loop_scalar(kernel, (int)expr->value);
    }
    if (expr->op == OP_LANE) {
        return loop_ramp(kernel, ELEMENT_I32, (int)expr->operands[0]->value);
    }
    if (expr->op == OP_VALUE) {
        return kernel->instructions.items[expr->value];
    }
    return expr->op == OP_LOAD ? lower_load(lowering, expr) : lower_operation(lowering, expr);
}

static void reserve(Lowering *lowering, const Expr *expr) {
    if (!lowering->lowered || expr->id >= lowering->lowered_capacity) {
        int capacity = (2 * expr->id) + 256;
        struct Lowered *grown = NEW_ARRAY(lowering->kernel->arena, struct Lowered, capacity);
        if (lowering->lowered) {
            memcpy(grown, lowering->lowered, (size_t)lowering->lowered_capacity * sizeof *grown);
        }
        lowering->lowered = grown;
        lowering->lowered_capacity = capacity;
    }
}

void lower_define(Lowering *lowering, const Expr *symbol, const Expr *value) {
    Value lowered = lower_expr(lowering, value);
    reserve(lowering, symbol);
    lowering->lowered[symbol->id] = (struct Lowered){PINNED, NULL, lowered};
}

Value lower_expr(Lowering *lowering, const Expr *expr) {
    reserve(lowering, expr);
    const Expr *mask =
        (expr->uses & USES_TENSOR) && (expr->uses & USES_LANE) ? lowering->mask : NULL;
    struct Lowered known = lowering->lowered[expr->id];
    if (known.epoch == PINNED || (known.epoch == lowering->epoch && known.mask == mask)) {
        return known.value;
    }
    Value value = lower_anew(lowering, expr);
    lowering->lowered[expr->id] = (struct Lowered){lowering->epoch, mask, value};
    return value;
}

static Value *lower_values(Lowering *lowering, const Node *stage, Bindings bindings) {
    Value *values = NEW_ARRAY(lowering->kernel->arena, Value, stage->results.count);
    for (int i = 0; i < stage->results.count; i++) {
        values[i] =
            lower_expr(lowering, expr_substitute(lowering->pool, stage->values.items[i], bindings));
    }
    return values;
}

static void store_values(Lowering *lowering, const Node *stage, Bindings bindings,
                         const Value *values) {
    const Expr *address = expr_substitute(lowering->pool, stage->position.items[0], bindings);
    const Expr *guard = expr_substitute(lowering->pool, stage->guard, bindings);
    for (int i = 0; i < stage->results.count; i++) {
        store(lowering, stage->results.items[i], address, guard, values[i]);
    }
}

void lower_interleaved(Lowering *lowering, const Node *stage, const Bindings *points, int count) {
    Value *marks = NEW_ARRAY(lowering->kernel->arena, Value, count);
    Value **values = NEW_ARRAY(lowering->kernel->arena, Value *, count);
    for (int i = 0; i < count; i++) {
        marks[i] = loop_mark(lowering->kernel);
        values[i] = lower_values(lowering, stage, points[i]);
    }
    loop_interleave(lowering->kernel, marks, count);
    for (int i = 0; i < count; i++) {
        store_values(lowering, stage, points[i], values[i]);
    }
}

void lower_results(Lowering *lowering, const Node *stage, Bindings bindings) {
    ExprPool *pool = lowering->pool;
    if (stage->kind == NODE_SCATTER) {
        const Expr *address = expr_substitute(pool, stage->position.items[0], bindings);
        const Expr *guard = expr_substitute(pool, stage->guard, bindings);
        const Expr **old = NEW_ARRAY(lowering->kernel->arena, const Expr *, stage->results.count);
        for (int i = 0; i < stage->results.count; i++) {
            old[i] = expr_load(pool, stage->results.items[i], address, guard);
        }
        bindings.states = old;
    }
    store_values(lowering, stage, bindings, lower_values(lowering, stage, bindings));
    // Only a scatter reads what it writes.
    if (stage->kind == NODE_SCATTER) {
        lower_forget(lowering);
    }
}
