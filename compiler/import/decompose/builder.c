#include "compiler/import/decompose/builder.h"

#include "base/integer.h"

Builder builder_start(Graph *graph) {
    return (Builder){graph, graph->pool, graph->arena, &graph->body};
}

Integers integers_repeat(Arena *arena, int count, int64_t value) {
    Integers integers = {NEW_ARRAY(arena, int64_t, count), count, count};
    for (int i = 0; i < count; i++) {
        integers.items[i] = value;
    }
    return integers;
}

Integers integers_join(Arena *arena, Integers a, Integers b) {
    Integers joined = integers_repeat(arena, a.count + b.count, 0);
    for (int i = 0; i < joined.count; i++) {
        joined.items[i] = i < a.count ? a.items[i] : b.items[i - a.count];
    }
    return joined;
}

Integers integers_range(Arena *arena, int first, int end) {
    Integers range = {0};
    for (int i = first; i < end; i++) {
        PUSH(arena, &range, i);
    }
    return range;
}

Integers integers_except(Arena *arena, int end, Integers left_out) {
    Integers rest = {0};
    for (int i = 0; i < end; i++) {
        if (integers_find(left_out, i) < 0) {
            PUSH(arena, &rest, i);
        }
    }
    return rest;
}

Integers integers_copy(Arena *arena, Integers integers) {
    return integers_join(arena, integers, (Integers){0});
}

int integers_find(Integers integers, int64_t value) {
    for (int i = 0; i < integers.count; i++) {
        if (integers.items[i] == value) {
            return i;
        }
    }
    return -1;
}

TensorList tensors_of(Builder *builder, Tensor *tensor) {
    return tensors_of_array(builder, (Array){tensor});
}

TensorList tensors_of_array(Builder *builder, Array array) {
    TensorList tensors = {NEW_ARRAY(builder->arena, Tensor *, 2), array.imaginary ? 2 : 1, 2};
    tensors.items[0] = array.real;
    tensors.items[1] = array.imaginary;
    return tensors;
}

TensorList tensors_range(TensorList tensors, int first, int count) {
    return count ? (TensorList){tensors.items + first, count, count} : (TensorList){0};
}

void tensors_append(Builder *builder, TensorList *tensors, TensorList more) {
    FOR_EACH (tensor, more) {
        PUSH(builder->arena, tensors, *tensor);
    }
}

Shape build_shape(Builder *builder, Integers dims) {
    Shape shape = {dims.count, NEW_ARRAY(builder->arena, const Expr *, dims.count)};
    for (int i = 0; i < dims.count; i++) {
        shape.dims[i] = expr_size(builder->pool, dims.items[i]);
    }
    return shape;
}

Shape build_shape_with(Builder *builder, Shape shape, int axis, const Expr *size) {
    Shape copy = shape_of(builder->graph, shape.rank, shape.dims);
    copy.dims[axis] = size;
    return copy;
}

Shape build_shape_plus(Builder *builder, Shape shape, const Expr *last) {
    Shape longer = {shape.rank + 1, NEW_ARRAY(builder->arena, const Expr *, shape.rank + 1)};
    for (int i = 0; i <= shape.rank; i++) {
        longer.dims[i] = i < shape.rank ? shape.dims[i] : last;
    }
    return longer;
}

Shape shape_part(Shape shape, int first, int end) {
    return end > first ? (Shape){end - first, shape.dims + first} : (Shape){0};
}

Shape build_shape_without(Builder *builder, Shape shape, int axis) {
    Shape shorter = shape_of(builder->graph, shape.rank - 1, shape.dims);
    for (int i = axis; i < shorter.rank; i++) {
        shorter.dims[i] = shape.dims[i + 1];
    }
    return shorter;
}

static const Expr **counters(Builder *builder, Op op, Shape shape) {
    const Expr **position = NEW_ARRAY(builder->arena, const Expr *, MAX_LOOPS);
    for (int i = 0; i < shape.rank; i++) {
        position[i] = expr_counter(builder->pool, op, i, shape.dims[i]);
    }
    return position;
}

const Expr **build_indices(Builder *builder, Shape domain) {
    return counters(builder, OP_INDEX, domain);
}

const Expr **build_indices_without(Builder *builder, Shape domain, int axis) {
    return build_shape_without(builder, (Shape){domain.rank, build_indices(builder, domain)}, axis)
        .dims;
}

const Expr **build_steps(Builder *builder, Shape steps) {
    return counters(builder, OP_STEP, steps);
}

const Expr **build_position_with(Builder *builder, int rank, const Expr *const *position, int axis,
                                 const Expr *entry) {
    const Expr **copy = NEW_ARRAY(builder->arena, const Expr *, MAX_LOOPS);
    for (int i = 0; i < rank; i++) {
        copy[i] = position[i];
    }
    copy[axis] = entry;
    return copy;
}

// The message, with the values that are constants written into it.
static const char *fill_in(Builder *builder, const char *message, ExprList values) {
    SCOPED(Buffer) text = {0};
    for (const char *at = message; *at; at++) {
        int number = at[0] == '{' && at[1] && at[2] == '}' ? at[1] - '0' : -1;
        if (number >= 0 && number < values.count && expr_is_constant(values.items[number])) {
            buffer_format(&text, "%lld", (long long)values.items[number]->value);
            at += 2;
        } else {
            buffer_append(&text, at, 1);
        }
    }
    return arena_format(builder->arena, "%s", buffer_text(&text));
}

void build_check(Builder *builder, const Expr *guard, const char *message, ExprList values) {
    if (expr_is(guard, 1)) {
        return;
    }
    bool always_runs = builder->graph->block == builder->certain;
    if (always_runs && expr_is(guard, 0) && !builder->contradiction) {
        builder->contradiction = fill_in(builder, message, values);
    }
    if (always_runs && guard->op == OP_EQUAL && guard->operands[0]->op == OP_SYMBOL &&
        guard->operands[1]->op == OP_SYMBOL) {
        PUSH(builder->arena, &builder->equal_symbols, guard->operands[0]);
        PUSH(builder->arena, &builder->equal_symbols, guard->operands[1]);
    }
    Node *node = graph_node(builder->graph, NODE_ASSERT);
    node->guard = guard;
    node->name = arena_format(builder->arena, "%s", message);
    FOR_EACH (value, values) {
        PUSH(builder->arena, &node->values, *value);
    }
}

const Expr *build_matching_size(Builder *builder, const Expr *a, const Expr *b,
                                const char *message) {
    if (a == b) {
        return a;
    }
    build_check(builder, expr_binary(builder->pool, OP_EQUAL, a, b), message, EXPRS(a, b));
    return !expr_is_constant(a) && (expr_is_constant(b) || b->depth < a->depth) ? b : a;
}

const Expr *build_equal_size(Builder *builder, const Expr *a, const Expr *b) {
    return build_matching_size(
        builder, a, b, "shape mismatch: two axes that must be equal have sizes {0} and {1}");
}

Shape build_equal_shape(Builder *builder, Shape a, Shape b) {
    if (shape_equal(a, b)) {
        return a;
    }
    Shape shape = shape_of(builder->graph, a.rank, a.dims);
    for (int i = 0; i < a.rank; i++) {
        shape.dims[i] = build_equal_size(builder, a.dims[i], b.dims[i]);
    }
    return shape;
}

Shape build_common_shape(Builder *builder, TensorList tensors) {
    Shape shape = tensors.items[0]->shape;
    FOR_EACH (tensor, tensors) {
        shape = build_equal_shape(builder, shape, (*tensor)->shape);
    }
    return shape;
}

Tensor *build_conform(Builder *builder, Tensor *tensor, Shape shape) {
    if (shape_equal(tensor->shape, shape)) {
        return tensor;
    }
    build_equal_shape(builder, shape, tensor->shape);
    return build_view(builder, tensor, shape, build_indices(builder, shape));
}

const Expr *build_read(Builder *builder, Tensor *tensor, const Expr *const *position) {
    const Node *node = tensor->node;
    // An importer may yet widen arithmetic on f16, so it must not be folded here.
    if (node && node->kind == NODE_COMPUTE && node->values.count == 1 &&
        expr_is_constant(node->values.items[0]) && tensor->type != ELEMENT_F16) {
        return node->values.items[0];
    }
    return expr_read(builder->pool, tensor, position);
}

const Expr *build_read_through(Builder *builder, Tensor *tensor, const Expr *const *position) {
    const Node *node = tensor->node;
    if (!node || node->kind != NODE_COMPUTE || node->folds.count || node->values.count != 1) {
        return build_read(builder, tensor, position);
    }
    return expr_substitute(builder->pool, node->values.items[0], (Bindings){.indices = position});
}

const Expr *build_element(Builder *builder, Tensor *tensor) {
    return build_read(builder, tensor, build_indices(builder, tensor->shape));
}

Number build_read_array(Builder *builder, Array array, const Expr *const *position) {
    return (Number){build_read(builder, array.real, position),
                    array.imaginary ? build_read(builder, array.imaginary, position) : NULL};
}

ExprList build_read_each(Builder *builder, TensorList tensors, const Expr *const *position) {
    ExprList elements = {0};
    FOR_EACH (tensor, tensors) {
        PUSH(builder->arena, &elements, build_read(builder, *tensor, position));
    }
    return elements;
}

Tensor *build_scalar(Builder *builder, const Expr *value) {
    return graph_map(builder->graph, (Shape){0}, value);
}

Array build_map_array(Builder *builder, Shape domain, Number value) {
    Array array = {graph_map(builder->graph, domain, value.real)};
    if (value.imaginary) {
        array.imaginary = graph_map(builder->graph, domain, value.imaginary);
    }
    return array;
}

Tensor *build_view(Builder *builder, Tensor *tensor, Shape domain, const Expr *const *position) {
    return graph_map(builder->graph, domain, build_read(builder, tensor, position));
}

Tensor *build_convert(Builder *builder, Tensor *tensor, ElementType type) {
    if (tensor->type == type) {
        return tensor;
    }
    const Expr *element = build_element(builder, tensor);
    return graph_map(builder->graph, tensor->shape, expr_convert(builder->pool, type, element));
}

Tensor *build_zeros(Builder *builder, ElementType type, Shape shape) {
    return graph_map(builder->graph, shape, expr_constant(builder->pool, type, 0));
}

ElementType element_widened(ElementType type) {
    return type == ELEMENT_F16 || type == ELEMENT_BF16 ? ELEMENT_F32 : type;
}

ElementType element_as_integer(ElementType type, bool is_signed) {
    int doublings = __builtin_ctz((unsigned)element_info(type)->bytes);
    return (ElementType)((is_signed ? ELEMENT_I8 : ELEMENT_U8) + doublings);
}

ElementType element_part(ElementType type) {
    if (element_info(type)->kind != KIND_COMPLEX) {
        return type;
    }
    return type == ELEMENT_C64 ? ELEMENT_F32 : ELEMENT_F64;
}

Array build_split_pairs(Builder *builder, Tensor *pairs) {
    Shape domain = build_shape_without(builder, pairs->shape, pairs->shape.rank - 1);
    const Expr **position = build_indices(builder, domain);
    position[domain.rank] = expr_size(builder->pool, 0);
    const Expr *real = build_read(builder, pairs, position);
    position[domain.rank] = expr_size(builder->pool, 1);
    return build_map_array(builder, domain, (Number){real, build_read(builder, pairs, position)});
}

Tensor *build_join_pairs(Builder *builder, Array array) {
    ExprPool *pool = builder->pool;
    Shape domain = build_shape_plus(builder, array.real->shape, expr_size(pool, 2));
    const Expr **position = build_indices(builder, domain);
    Number number = build_read_array(builder, array, position);
    const Expr *first = expr_less(pool, position[domain.rank - 1], expr_size(pool, 1));
    return graph_map(builder->graph, domain,
                     expr_select(pool, first, number.real, number.imaginary));
}

Block *build_enter_block(Builder *builder, TensorList like) {
    Block *block = NEW(builder->arena, Block);
    FOR_EACH (tensor, like) {
        PUSH(builder->arena, &block->parameters,
             graph_tensor(builder->graph, (*tensor)->type, (*tensor)->shape));
    }
    builder->graph->block = block;
    return block;
}

OpenLoop build_loop_while(Builder *builder, Block *condition, TensorList initial) {
    Block *outer = builder->graph->block;
    Node *node = graph_node(builder->graph, NODE_WHILE);
    tensors_append(builder, &node->operands, initial);
    Block *body = build_enter_block(builder, initial);
    PUSH(builder->arena, &node->blocks, condition);
    PUSH(builder->arena, &node->blocks, body);
    return (OpenLoop){node, outer, body->parameters};
}

OpenLoop build_loop_begin(Builder *builder, const Expr *count, TensorList initial) {
    OpenLoop loop = build_loop_while(builder, NULL, initial);
    loop.counter = graph_symbol(builder->graph, 0, larger(count->max - 1, 0));
    loop.node->size = count;
    loop.node->symbol = loop.counter;
    return loop;
}

TensorList build_loop_end(Builder *builder, const OpenLoop *loop, TensorList yields) {
    Block *body = loop->node->blocks.items[1];
    for (int i = 0; i < yields.count; i++) {
        const Tensor *parameter = body->parameters.items[i];
        PUSH(builder->arena, &body->yields,
             build_conform(builder, yields.items[i], parameter->shape));
        node_add_result(builder->graph, loop->node, parameter->type, parameter->shape);
    }
    builder->graph->block = loop->outer;
    return tensors_range(loop->node->results, 0, yields.count);
}
