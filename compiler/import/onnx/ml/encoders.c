// Operators that look categories up, and those between tensors and maps.
#include <stdlib.h>
#include <string.h>

#include "compiler/import/decompose/bounds.h"
#include "compiler/import/decompose/reduction.h"
#include "compiler/import/onnx/ml/scores.h"
#include "compiler/import/onnx/operators.h"

static const Meaning *meaning_of(Numbers numbers) {
    return numbers.are_strings ? &MEANS_STRINGS : NULL;
}

// --- Look-ups ---

typedef struct {
    double real; // 0 for an integer
    int64_t integer;
    int position;
} SortedKey;

// NaN is the largest, and of equal keys the first stays first.
static int compare_keys(const void *first, const void *second) {
    const SortedKey *a = first;
    const SortedKey *b = second;
    int order = isnan(a->real) || isnan(b->real) ? !!isnan(a->real) - !!isnan(b->real)
                                                 : (a->real > b->real) - (a->real < b->real);
    order = order ? order : (a->integer > b->integer) - (a->integer < b->integer);
    return order ? order : a->position - b->position;
}

// What a key that is not listed gets, unless an attribute says otherwise.
static Scalar take_default(Draft *draft, Numbers values) {
    const Call *call = draft->call;
    Numbers tensor = draft_optional(draft, "default_tensor", 1);
    const Onnx__Attribute *text = draft_take(draft, "default_string");
    const Onnx__Attribute *integer = draft_take(draft, "default_int64");
    const Onnx__Attribute *real = draft_take(draft, "default_float");
    if (tensor.count) {
        call_require(call, tensor.type == values.type && tensor.are_strings == values.are_strings,
                     "default_tensor must have the same dtype as the values");
        return scalar_load(tensor.type, tensor.data, 0);
    }
    if (values.are_strings) {
        char *string = text ? text->text : arena_format(call->arena, "_Unused");
        return (Scalar)*labels_encode(draft->labels, call->arena, &string, 1);
    }
    if (element_is_float(values.type)) {
        return element_from_double(values.type, real ? real->real : -0.0);
    }
    return (Scalar)(integer ? integer->integer : -1);
}

// The keys are sorted, and the default follows the last value.
static void prepare_look_up(Draft *draft, Numbers keys, Numbers values) {
    call_require(draft->call, keys.count > 0 && keys.count == values.count,
                 "it has %d keys and %d values, but needs at least one key, and a value for each",
                 keys.count, values.count);
    SortedKey *sorted = NEW_ARRAY(draft->call->arena, SortedKey, keys.count);
    for (int i = 0; i < keys.count; i++) {
        sorted[i] = element_is_float(keys.type) ? (SortedKey){numbers_real(keys, i), 0, i}
                                                : (SortedKey){0, numbers_integer(keys, i), i};
    }
    qsort(sorted, (size_t)keys.count, sizeof *sorted, compare_keys);
    void *key_table = draft_table(draft, "keys", (TensorType){keys.type, 1, {keys.count}});
    void *value_table =
        draft_table(draft, "values", (TensorType){values.type, 1, {keys.count + 1}});
    for (int i = 0; i < keys.count; i++) {
        int from = sorted[i].position;
        scalar_store(keys.type, key_table, i, scalar_load(keys.type, keys.data, from));
        scalar_store(values.type, value_table, i, scalar_load(values.type, values.data, from));
    }
    scalar_store(values.type, value_table, keys.count, take_default(draft, values));
    draft->takes = meaning_of(keys);
    draft->gives = meaning_of(values);
}

// Strings become integers, or integers strings: whichever the input is not.
static void prepare_either_way(Draft *draft, Numbers strings, Numbers integers) {
    bool from_strings = labels_meaning(draft->labels, draft->node->inputs[0]);
    prepare_look_up(draft, from_strings ? strings : integers, from_strings ? integers : strings);
}

static void prepare_category_mapper(Draft *draft) {
    Numbers strings = draft_numbers(draft, "cats_strings");
    prepare_either_way(draft, strings, draft_numbers(draft, "cats_int64s"));
}

static void prepare_label_encoder(Draft *draft) {
    if (draft->call->opset > 1) {
        Numbers keys = draft_numbers(draft, "keys_floats|keys_int64s|keys_strings|keys_tensor");
        prepare_look_up(
            draft, keys,
            draft_numbers(draft, "values_floats|values_int64s|values_strings|values_tensor"));
        return;
    }
    Numbers classes = draft_numbers(draft, "classes_strings");
    Integers places = integers_range(draft->call->arena, 0, classes.count);
    prepare_either_way(draft, classes, (Numbers){ELEMENT_I64, places.items, places.count});
}

static const Expr *read_entry(const Call *call, Tensor *table, const Expr *place) {
    ExprPool *pool = call->pool;
    const Expr *last = expr_plus(pool, table->shape.dims[0], -1);
    return READ(call, table, MAXIMUM(MINIMUM(CONVERT(ELEMENT_INDEX, place), last), SIZE(0)));
}

// A binary search counts the keys that are below each element.
static void translate_look_up(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *input = call_tensor(call, 0);
    Tensor *keys = prepared_table(call, "keys", 1);
    Tensor *values = prepared_table(call, "values", 1);
    call_require(call, input->type == keys->type, "input 0 is %s, but its keys are %s",
                 element_info(input->type)->name, element_info(keys->type)->name);
    int64_t count = keys->shape.dims[0]->value;
    int bits = 64 - __builtin_clzll((uint64_t)count);
    Shape steps = SHAPE(call, SIZE(bits));
    const Expr *x = own_element(call, input);
    const Expr *zero = expr_integer(pool, ELEMENT_I32, 0);
    const Expr *below = expr_leaf(pool, OP_STATE, ELEMENT_I32, 0);
    const Expr *stride = BINARY(SHIFT_RIGHT_LOGICAL, CONSTANT(zero, 1 << (bits - 1)),
                                CONVERT(ELEMENT_I32, build_steps(call->builder, steps)[0]));
    const Expr *tried = ADD(below, stride);
    const Expr *key = read_entry(call, keys, PLUS(tried, -1));
    const Expr *is_below = AND(NOT(LESS_EQUAL(x, key)), EQUAL(key, key));
    const Expr *next = SELECT(is_below, tried, below);
    Node *node = build_ordered_node(call->builder, input->shape, steps, (ExprList){&zero, 1},
                                    (ExprList){&next, 1});
    key = read_entry(call, keys, below);
    const Expr *is_found = OR(EQUAL(key, x), AND(NOT_EQUAL(key, key), NOT_EQUAL(x, x)));
    const Expr *place = SELECT(is_found, below, expr_integer(pool, ELEMENT_I32, count));
    call_return(call, node_add_value(call->graph, node, read_entry(call, values, place)));
}

// --- One-hot vectors ---

static void prepare_one_hot(Draft *draft) {
    Numbers categories = draft_numbers(draft, "cats_int64s|cats_strings");
    draft_vector(draft, "categories", categories);
    draft->takes = meaning_of(categories);
}

static void translate_one_hot(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *input = call_tensor(call, 0);
    Tensor *categories = prepared_table_as(call, "categories", 1, ELEMENT_I64);
    int axis = input->shape.rank;
    call_check_rank(call, axis + 1);
    Shape domain = shape_join(call, input->shape, categories->shape);
    const Expr *x = CONVERT(ELEMENT_I64, own_element(call, input));
    const Expr *category = READ(call, categories, build_indices(call->builder, domain)[axis]);
    Tensor *hot = graph_map(call->graph, domain, CONVERT(ELEMENT_F32, EQUAL(x, category)));
    if (!call_integer(call, "zeros", 1)) {
        Tensor *found = build_reduce_by(call->builder, hot, INTEGER_LIST(axis), OP_ADD);
        build_data_check(call->builder, input->shape, ABOVE(own_element(call, found), 0),
                         "the input holds an unknown category, and the attribute zeros is 0");
    }
    call_return(call, hot);
}

// --- Maps, which are the tensors of their values ---

static const Meaning *take_keys(Draft *draft, const char *strings, const char *integers) {
    const Onnx__Attribute *by_string = draft_take(draft, strings);
    const Onnx__Attribute *by_integer = draft_take(draft, integers);
    bool has_strings = by_string && by_string->n_texts;
    call_require(draft->call, has_strings != (by_integer && by_integer->n_integers),
                 "it must have either %s or %s", strings, integers);
    Meaning *meaning = NEW(draft->call->arena, Meaning);
    meaning->keys = has_strings ? by_string : by_integer;
    return meaning;
}

static int64_t count_keys(const Meaning *meaning) {
    return (int64_t)(meaning->keys->n_texts + meaning->keys->n_integers);
}

static void prepare_zip_map(Draft *draft) {
    draft->gives = take_keys(draft, "classlabels_strings", "classlabels_int64s");
    draft_integer(draft, "count of labels", count_keys(draft->gives));
}

static void translate_zip_map(Call *call) {
    ExprPool *pool = call->pool;
    Tensor *scores = scores_features(call);
    const Expr *sizes[] = {scores->shape.dims[1],
                           SIZE(prepared_integer(call, "count of labels", 1, INT32_MAX))};
    build_check(call->builder, EQUAL(sizes[0], sizes[1]),
                "the input has {0} scores in a row, but there are {1} class labels",
                (ExprList){sizes, 2});
    call_return(call, build_convert(call->builder, scores, ELEMENT_F32));
}

// The model's input becomes the row that this node would make of it.
static void prepare_dict_vectorizer(Draft *draft) {
    Arena *arena = draft->call->arena;
    Onnx__Type *type = NULL;
    FOR_EACH_FIELD(input, draft->file->message->graph, inputs) {
        type = strcmp((*input)->name, draft->node->inputs[0]) == 0 ? (*input)->type : type;
    }
    if (!type || !type->map || !type->map->value || !type->map->value->tensor) {
        call_unsupported(draft->call,
                         "input: it must be a graph input of type map that no other node uses");
    }
    draft->takes = take_keys(draft, "string_vocabulary", "int64_vocabulary");
    labels_define(draft->labels, arena, draft->node->inputs[0], draft->takes);
    type->tensor = type->map->value->tensor;
    type->map = NULL;
    Onnx__Shape *shape = type->tensor->shape = NEW(arena, Onnx__Shape);
    onnx__shape__init(shape);
    shape->dims = NEW_ARRAY(arena, Onnx__Dimension *, 2);
    for (; shape->n_dims < 2; shape->n_dims++) {
        Onnx__Dimension *dimension = shape->dims[shape->n_dims] = NEW(arena, Onnx__Dimension);
        onnx__dimension__init(dimension);
        dimension->has_size = true;
        dimension->size = shape->n_dims ? count_keys(draft->takes) : 1;
    }
}

static void translate_dict_vectorizer(Call *call) {
    call_return(call, call_tensor(call, 0));
}

const Operator ONNX_ENCODERS_OPS[] = {
    {"ai.onnx.ml.CategoryMapper", "I", translate_look_up, .prepare = prepare_category_mapper,
     .attributes = "cats_int64s:I cats_strings:S default_int64:i default_string:s"},
    {"ai.onnx.ml.DictVectorizer", "N", translate_dict_vectorizer,
     .prepare = prepare_dict_vectorizer, .attributes = "int64_vocabulary:I string_vocabulary:S"},
    {"ai.onnx.ml.LabelEncoder", "N", translate_look_up, .prepare = prepare_label_encoder,
     .attributes = "classes_strings:S-1 default_float:f2- default_int64:i default_string:s "
                   "default_tensor:t4- keys_floats:F2- keys_int64s:I2- keys_strings:S2- "
                   "keys_tensor:t4- values_floats:F2- values_int64s:I2- values_strings:S2- "
                   "values_tensor:t4-"},
    {"ai.onnx.ml.OneHotEncoder", "N", translate_one_hot, .prepare = prepare_one_hot,
     .attributes = "cats_int64s:I cats_strings:S zeros:i"},
    {"ai.onnx.ml.ZipMap", "F", translate_zip_map, .prepare = prepare_zip_map,
     .attributes = "classlabels_int64s:I classlabels_strings:S"},
    {0},
};
