// An infeed reads the next item of an input, and an outfeed writes the next item of a result.
#include "artifacts/feed.h"
#include "compiler/import/decompose/formula.h"
#include "compiler/import/decompose/indexing.h"
#include "compiler/import/decompose/sizes.h"
#include "compiler/import/hlo/hlo.h"
#include "compiler/import/replicas/replicas.h"

// Operand 0 is the queue, and operand 1 the count. Returns the position of that item.
static const Expr **item_position(Importer *importer, const Operation *op, const Expr *number,
                                  Shape *item) {
    *item = build_shape_without(importer->builder, importer_tensor(importer, op, 0)->shape, 0);
    const Expr **indices = build_indices(importer->builder, *item);
    const Expr **position = NEW_ARRAY(importer->arena, const Expr *, item->rank + 1);
    for (int i = 0; i <= item->rank; i++) {
        position[i] = i ? indices[i - 1] : number;
    }
    return position;
}

static Tensor *move_take(Importer *importer, const Operation *op) {
    Builder *builder = importer->builder;
    ExprPool *pool = importer->pool;
    Tensor *queue = importer_tensor(importer, op, 0);
    const Expr *number = build_size_value(builder, importer_tensor(importer, op, 1), 0);
    const char *message = arena_format(
        importer->arena, "the infeed has {0} items of type %s, but the program reads more",
        type_text(op, result_type(op, 0)));
    build_check(builder, LESS(number, queue->shape.dims[0]), message,
                (ExprList){queue->shape.dims, 1});
    Shape item = {0};
    const Expr **position = item_position(importer, op, number, &item);
    return build_view(builder, queue, item, position);
}

static Tensor *move_put(Importer *importer, const Operation *op) {
    const Expr *number = build_position_value(importer->builder, importer_tensor(importer, op, 1));
    Shape item = {0};
    return build_place(importer->builder, importer_tensor(importer, op, 0),
                       importer_tensor(importer, op, 2),
                       item_position(importer, op, number, &item));
}

// One more than the operand, or 0 if there is none.
static Tensor *move_count(Importer *importer, const Operation *op) {
    ExprPool *pool = importer->pool;
    const Expr *count =
        op->operands.count
            ? PLUS(build_read(importer->builder, importer_tensor(importer, op, 0), NULL), 1)
            : expr_integer(pool, ELEMENT_I32, 0);
    return build_scalar(importer->builder, count);
}

static const OpDefinition TAKE = {"take", .move = move_take};
static const OpDefinition PUT = {"put", .move = move_put};
static const OpDefinition COUNT = {"count", .move = move_count};
// The same tensors, grouped into other tuples.
static const OpDefinition REGROUP = {"regroup", .translate = mlir_translate_identity};

static Queue find_queue(Feeds *feeds, bool outward, const Type *item, int replica) {
    Editor *editor = feeds->editor;
    FOR_EACH (queue, feeds->queues) {
        if (queue->outward == outward && queue->replica == replica &&
            mlir_types_equal(queue->item, item)) {
            return *queue;
        }
    }
    if (mlir_element_count(item->dims) == DYNAMIC_SIZE || item->dims.count == MAX_RANK) {
        edit_unsupported(editor, "of %s: use a static shape of fewer than %d dimensions",
                         mlir_type_text(editor->arena, item), MAX_RANK);
    }
    Integers dims =
        integers_join(editor->arena, (Integers){&(int64_t){DYNAMIC_SIZE}, 1}, item->dims);
    Queue queue = {outward, item, replica,
                   edit_value(editor, mlir_tensor_type(editor->arena, dims, item->element))};
    queue.argument->name = outward ? FEED_OUT : FEED_IN;
    Region *region = editor->region;
    editor->region = &feeds->start;
    const Type *count =
        mlir_single_type(editor->arena, mlir_scalar_type(editor->arena, ELEMENT_I32));
    queue.count = edit_cell(editor, edit_result(editor, &COUNT, (MlirValueList){0}, count));
    queue.items = edit_cell(editor, queue.argument);
    editor->region = region;
    PUSH(editor->arena, &feeds->queues, queue);
    return queue;
}

// Puts `item`, or else takes one and returns it.
static MlirValue *transfer(Feeds *feeds, const Type *type, MlirValue *item, int replica) {
    Editor *editor = feeds->editor;
    Queue queue = find_queue(feeds, item != NULL, type, replica);
    MlirValue *items = edit_read(editor, queue.items);
    MlirValue *count = edit_read(editor, queue.count);
    if (item) {
        edit_write(editor, queue.items,
                   edit_result(editor, &PUT, VALUES(items, count, item), items->type));
    } else {
        item = edit_result(editor, &TAKE, VALUES(items, count), type);
    }
    edit_write(editor, queue.count, edit_result(editor, &COUNT, VALUES(count), count->type));
    return item;
}

static TypeList tensors_within(Arena *arena, MlirValueList values) {
    TypeList tensors = {0};
    FOR_EACH (value, values) {
        mlir_list_tensors(arena, (*value)->type, &tensors);
    }
    return tensors;
}

MlirValueList feeds_expand(Feeds *feeds, const Operation *op, MlirValueList operands, int replica) {
    Editor *editor = feeds->editor;
    Operation *split = edit_operation(editor, &REGROUP, operands);
    TypeList sent = tensors_within(editor->arena, operands);
    FOR_EACH (type, sent) {
        transfer(feeds, *type, edit_add_result(editor, split, *type), replica);
    }
    MlirValueList items = {0};
    TypeList received = tensors_within(editor->arena, op->results);
    FOR_EACH (type, received) {
        PUSH(editor->arena, &items, transfer(feeds, *type, NULL, replica));
    }
    Operation *join = edit_operation(editor, &REGROUP, items);
    FOR_EACH (result, op->results) {
        edit_add_result(editor, join, (*result)->type);
    }
    return join->results;
}

void feeds_finish(Feeds *feeds, MlirValueList *results) {
    Editor *editor = feeds->editor;
    FOR_EACH (op, editor->body->operations) {
        PUSH(editor->arena, &feeds->start.operations, *op);
    }
    editor->body->operations = feeds->start.operations;
    FOR_EACH (queue, feeds->queues) {
        PUSH(editor->arena, &editor->body->arguments, queue->argument);
        if (queue->outward) {
            PUSH(editor->arena, results, edit_read(editor, queue->items));
            PUSH(editor->arena, results, edit_read(editor, queue->count));
        }
    }
}
