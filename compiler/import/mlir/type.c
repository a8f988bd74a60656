#include "compiler/import/mlir/type.h"

#include <inttypes.h>
#include <string.h>

const Type *mlir_tensor_type(Arena *arena, Integers dims, const Type *element) {
    Type *type = NEW(arena, Type);
    *type = (Type){.kind = TYPE_TENSOR, .dims = dims, .element = element};
    return type;
}

const Type *mlir_single_type(Arena *arena, const Type *element) {
    return mlir_tensor_type(arena, (Integers){0}, element);
}

const Type *mlir_scalar_type(Arena *arena, ElementType stored) {
    const ElementInfo *info = element_info(stored);
    Type *type = NEW(arena, Type);
    *type = (Type){.kind = TYPE_SCALAR,
                   .name = info->name,
                   .number = info->kind,
                   .bits = info->bits,
                   .supported = true,
                   .stored = stored};
    return type;
}

static void print_type(const Type *type, Buffer *text);

static void print_types(TypeList types, const char *before, const char *after, Buffer *text) {
    buffer_format(text, "%s", before);
    for (int i = 0; i < types.count; i++) {
        buffer_format(text, "%s", i ? ", " : "");
        print_type(types.items[i], text);
    }
    buffer_format(text, "%s", after);
}

static void print_type(const Type *type, Buffer *text) {
    switch (type->kind) {
    case TYPE_SCALAR:
    case TYPE_TOKEN:
    case TYPE_OPAQUE:
        buffer_format(text, "%s", type->name);
        break;
    case TYPE_TENSOR:
        buffer_format(text, "tensor<");
        FOR_EACH (size, type->dims) {
            if (*size == DYNAMIC_SIZE) {
                buffer_format(text, "?x");
            } else {
                buffer_format(text, "%" PRId64 "x", *size);
            }
        }
        buffer_format(text, "%s>", type->element->name);
        break;
    case TYPE_TUPLE:
        print_types(type->members, "tuple<", ">", text);
        break;
    case TYPE_FUNCTION:
        print_types(type->members, "(", ") -> ", text);
        print_types(type->results, "(", ")", text);
        break;
    }
}

const char *mlir_type_text(Arena *arena, const Type *type) {
    SCOPED(Buffer) text = {0};
    print_type(type, &text);
    return arena_format(arena, "%s", buffer_text(&text));
}

const char *mlir_types_text(Arena *arena, TypeList types) {
    SCOPED(Buffer) text = {0};
    print_types(types, "(", ")", &text);
    return arena_format(arena, "%s", buffer_text(&text));
}

bool mlir_sizes_agree(int64_t a, int64_t b) {
    return a == b || a == DYNAMIC_SIZE || b == DYNAMIC_SIZE;
}

static bool shapes_match(Integers a, Integers b, bool exactly) {
    bool match = a.count == b.count;
    for (int i = 0; match && i < a.count; i++) {
        match = exactly ? a.items[i] == b.items[i] : mlir_sizes_agree(a.items[i], b.items[i]);
    }
    return match;
}

static bool types_match(const Type *a, const Type *b, bool exactly);

static bool lists_match(TypeList a, TypeList b, bool exactly) {
    bool match = a.count == b.count;
    for (int i = 0; match && i < a.count; i++) {
        match = types_match(a.items[i], b.items[i], exactly);
    }
    return match;
}

static bool types_match(const Type *a, const Type *b, bool exactly) {
    if (a == b || a->kind != b->kind) {
        return a == b;
    }
    switch (a->kind) {
    case TYPE_TOKEN:
        return true;
    case TYPE_SCALAR:
    case TYPE_OPAQUE:
        return strcmp(a->name, b->name) == 0;
    case TYPE_TENSOR:
        return shapes_match(a->dims, b->dims, exactly) && types_match(a->element, b->element, true);
    case TYPE_TUPLE:
    case TYPE_FUNCTION:
        break;
    }
    return lists_match(a->members, b->members, exactly) &&
           lists_match(a->results, b->results, exactly);
}

bool mlir_types_equal(const Type *a, const Type *b) {
    return types_match(a, b, true);
}

bool mlir_shapes_agree(Integers a, Integers b) {
    return shapes_match(a, b, false);
}

bool mlir_types_agree(const Type *a, const Type *b) {
    return types_match(a, b, false);
}

bool mlir_type_lists_agree(TypeList a, TypeList b) {
    return lists_match(a, b, false);
}

const Type *mlir_element(const Type *type) {
    return type->kind == TYPE_TENSOR ? type->element : type;
}

bool mlir_is_integer(const Type *scalar) {
    return scalar->number == KIND_SIGNED || scalar->number == KIND_UNSIGNED;
}

int64_t mlir_element_count(Integers dims) {
    int64_t count = 1;
    FOR_EACH (size, dims) {
        if (*size == DYNAMIC_SIZE) {
            return DYNAMIC_SIZE;
        }
        count *= *size;
    }
    return count;
}

const Type *mlir_unsupported_part(const Type *type) {
    if (type->kind == TYPE_TENSOR || type->kind == TYPE_SCALAR) {
        return mlir_element(type)->supported ? NULL : mlir_element(type);
    }
    if (type->kind != TYPE_TUPLE) {
        return type->kind == TYPE_TOKEN ? NULL : type;
    }
    FOR_EACH (member, type->members) {
        const Type *part = mlir_unsupported_part(*member);
        if (part) {
            return part;
        }
    }
    return NULL;
}

TensorType mlir_plain_type(const Type *tensor) {
    TensorType type = {.element = tensor->element->stored, .rank = tensor->dims.count};
    for (int i = 0; i < type.rank; i++) {
        type.dims[i] = tensor->dims.items[i];
    }
    return type;
}

void mlir_list_tensors(Arena *arena, const Type *type, TypeList *tensors) {
    if (type->kind == TYPE_TENSOR) {
        PUSH(arena, tensors, type);
    } else if (type->kind == TYPE_SCALAR) {
        PUSH(arena, tensors, mlir_single_type(arena, type));
    } else if (type->kind == TYPE_TUPLE) {
        FOR_EACH (member, type->members) {
            mlir_list_tensors(arena, *member, tensors);
        }
    }
}
