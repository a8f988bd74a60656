#include "compiler/import/onnx/ml/draft.h"

#include <string.h>

#include "compiler/import/onnx/constant.h"

double numbers_real(Numbers numbers, int64_t position) {
    Scalar bits = scalar_load(numbers.type, numbers.data, position);
    return element_is_float(numbers.type) ? element_to_double(numbers.type, bits)
                                          : (double)(int64_t)bits;
}

int64_t numbers_integer(Numbers numbers, int64_t position) {
    return (int64_t)scalar_load(numbers.type, numbers.data, position);
}

const Onnx__Attribute *draft_take(Draft *draft, const char *name) {
    Onnx__Node *node = draft->node;
    FOR_EACH_FIELD(each, node, attributes) {
        const Onnx__Attribute *attribute = *each;
        if (strcmp(attribute->name, name) == 0) {
            *each = node->attributes[--node->n_attributes];
            return attribute;
        }
    }
    return NULL;
}

static Numbers take_tensor(Draft *draft, Onnx__Tensor *tensor) {
    const Call *call = draft->call;
    bool are_strings = labels_encode_tensor(draft->labels, call, tensor);
    OnnxType type = call_type(call, tensor->type);
    size_t count = tensor->raw.len / (size_t)element_info(type.element)->bytes;
    if (type.packed_bits || count > MAX_TABLE_ELEMENTS) {
        call_unsupported(call, "tensor of %zu elements of type %s", count, type.name);
    }
    // Its data is not to be stored a second time.
    tensor->raw.len = 0;
    return (Numbers){type.element, tensor->raw.data, (int)count, are_strings};
}

static Numbers numbers_of(Draft *draft, const Onnx__Attribute *attribute) {
    const Call *call = draft->call;
    if (attribute->tensor) {
        return take_tensor(draft, attribute->tensor);
    }
    if (attribute->n_texts) {
        const int64_t *codes =
            labels_encode(draft->labels, call->arena, attribute->texts, attribute->n_texts);
        return (Numbers){ELEMENT_I64, codes, (int)attribute->n_texts, true};
    }
    return attribute->n_integers
               ? (Numbers){ELEMENT_I64, attribute->integers, (int)attribute->n_integers}
               : (Numbers){ELEMENT_F32, attribute->reals, (int)attribute->n_reals};
}

Numbers draft_numbers(Draft *draft, const char *names) {
    Numbers found = {ELEMENT_F32};
    for (const char *at = names; *at; at += *at == '|') {
        size_t length = strcspn(at, "|");
        const Onnx__Attribute *attribute =
            draft_take(draft, arena_copy(draft->call->arena, at, length));
        Numbers numbers = attribute ? numbers_of(draft, attribute) : (Numbers){0};
        call_require(draft->call, !numbers.count || !found.count,
                     "it may have only one of the attributes %s", names);
        found = numbers.count ? numbers : found;
        at += length;
    }
    return found;
}

static Numbers counted(const Draft *draft, const char *names, Numbers numbers, int64_t count) {
    call_require(draft->call, numbers.count == count, "%.*s has %d entries, but must have %lld",
                 (int)strcspn(names, "|"), names, numbers.count, (long long)count);
    return numbers;
}

Numbers draft_exactly(Draft *draft, const char *names, int64_t count) {
    return counted(draft, names, draft_numbers(draft, names), count);
}

Numbers draft_optional(Draft *draft, const char *names, int64_t count) {
    Numbers numbers = draft_numbers(draft, names);
    return numbers.count ? counted(draft, names, numbers, count) : numbers;
}

static Onnx__Attribute *add_prepared(Draft *draft, const char *name) {
    Arena *arena = draft->call->arena;
    Onnx__Node *node = draft->node;
    Onnx__Attribute **grown = NEW_ARRAY(arena, Onnx__Attribute *, node->n_prepared + 1);
    for (size_t i = 0; i < node->n_prepared; i++) {
        grown[i] = node->prepared[i];
    }
    Onnx__Attribute *attribute = grown[node->n_prepared++] = NEW(arena, Onnx__Attribute);
    node->prepared = grown;
    onnx__attribute__init(attribute);
    attribute->name = arena_format(arena, "%s", name);
    return attribute;
}

void *draft_table(Draft *draft, const char *name, TensorType type) {
    const Call *call = draft->call;
    int64_t bytes = tensor_type_bytes(&type);
    if (bytes < 0 || bytes / element_info(type.element)->bytes > MAX_TABLE_ELEMENTS) {
        call_stop(call, STATUS_TOO_LARGE,
                  "its table of %s would be %s, past the limit of %d elements", name,
                  tensor_type_text(&type).text, MAX_TABLE_ELEMENTS);
    }
    Onnx__Tensor *tensor = add_prepared(draft, name)->tensor = NEW(call->arena, Onnx__Tensor);
    onnx__tensor__init(tensor);
    tensor->name =
        arena_format(call->arena, "%s.%d.%s", draft->node->op, draft->node->number, name);
    tensor->has_type = true;
    tensor->type = onnx_type_code(type.element);
    tensor->n_dims = (size_t)type.rank;
    tensor->dims = arena_copy(call->arena, type.dims, sizeof type.dims);
    tensor->has_raw = true;
    tensor->raw = (ProtobufCBinaryData){(size_t)bytes, NEW_ARRAY(call->arena, uint8_t, bytes)};
    PUSH(call->arena, &draft->file->tensors, tensor);
    return tensor->raw.data;
}

void draft_vector(Draft *draft, const char *name, Numbers numbers) {
    if (numbers.count) {
        TensorType type = {numbers.type, 1, {numbers.count}};
        memcpy(draft_table(draft, name, type), numbers.data, (size_t)tensor_type_bytes(&type));
    }
}

void draft_transposed(Draft *draft, const char *name, Numbers matrix, int64_t rows) {
    call_require(draft->call, rows > 0 && matrix.count > 0 && matrix.count % rows == 0,
                 "the attribute %s has %d entries, which cannot be split into %lld equal rows",
                 name, matrix.count, (long long)rows);
    int64_t columns = matrix.count / rows;
    float *table = draft_table(draft, name, (TensorType){ELEMENT_F32, 2, {columns, rows}});
    for (int64_t i = 0; i < matrix.count; i++) {
        table[(i % columns * rows) + (i / columns)] = (float)numbers_real(matrix, i);
    }
}

void draft_integer(Draft *draft, const char *name, int64_t value) {
    Onnx__Attribute *attribute = add_prepared(draft, name);
    attribute->has_integer = true;
    attribute->integer = value;
}

static const Onnx__Attribute *find_prepared(const Call *call, const char *name) {
    FOR_EACH_FIELD(attribute, call->node, prepared) {
        if (strcmp((*attribute)->name, name) == 0) {
            return *attribute;
        }
    }
    return NULL;
}

Tensor *prepared_table_if_any(const Call *call, const char *name, int rank) {
    const Onnx__Attribute *found = find_prepared(call, name);
    if (!found || !found->tensor) {
        return NULL;
    }
    Tensor *table = constant_value(call, found->tensor)->tensor;
    int64_t count = shape_count(call->pool, table->shape)->value;
    call_require(call, table->shape.rank == rank && count > 0 && count <= MAX_TABLE_ELEMENTS,
                 "its table of %s has the wrong shape", name);
    return call_as_weight(call, table);
}

Tensor *prepared_table(const Call *call, const char *name, int rank) {
    Tensor *table = prepared_table_if_any(call, name, rank);
    call_require(call, table, "it has no %s", name);
    return table;
}

Tensor *prepared_table_as(const Call *call, const char *name, int rank, ElementType type) {
    return build_convert(call->builder, prepared_table(call, name, rank), type);
}

int64_t prepared_integer(const Call *call, const char *name, int64_t least, int64_t most) {
    const Onnx__Attribute *found = find_prepared(call, name);
    call_require(call, found && found->integer >= least && found->integer <= most,
                 "its %s is missing or out of range", name);
    return found->integer;
}
