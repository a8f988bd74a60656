#include "compiler/import/mlir/module.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "compiler/import/mlir/location.h"

enum { MAX_ATTRIBUTE_INTEGERS = 1 << 16 };

static const char *const KIND_NAMES[] = {
    [ATTRIBUTE_UNIT] = "a name alone",
    [ATTRIBUTE_INTEGER] = "an integer",
    [ATTRIBUTE_FLOAT] = "a floating-point number",
    [ATTRIBUTE_STRING] = "a string",
    [ATTRIBUTE_SYMBOL] = "the @name of a function",
    [ATTRIBUTE_WORD] = "a member of its enumeration",
    [ATTRIBUTE_TYPE] = "a type",
    [ATTRIBUTE_LIST] = "a list",
    [ATTRIBUTE_DICTIONARY] = "a set of named fields",
    [ATTRIBUTE_DENSE] = "a dense tensor",
    [ATTRIBUTE_MAP] = "an affine map",
    [ATTRIBUTE_OPAQUE] = "an attribute of a dialect",
};

int mlir_replica_count(const Module *module) {
    int count = module->chosen_replicas ? module->chosen_replicas : module->named_replicas;
    return count > 1 ? count : 1;
}

const Attribute *mlir_find(EntryList entries, const char *name) {
    FOR_EACH (entry, entries) {
        if (entry->name && strcmp(entry->name, name) == 0) {
            return entry->value;
        }
    }
    return NULL;
}

const Operation *mlir_find_function(const Module *module, const char *name) {
    return names_find(&module->function_names, bytes_of_text(name));
}

const Type *mlir_function_type(const Operation *function) {
    return mlir_attribute(function, "function_type", ATTRIBUTE_TYPE)->type;
}

bool mlir_function_is_public(const Operation *function) {
    const Attribute *visibility = mlir_find(function->attributes, "sym_visibility");
    return !visibility || !visibility->text || strcmp(visibility->text, "public") == 0;
}

TypeList mlir_value_types(Arena *arena, MlirValueList values) {
    TypeList types = {0};
    FOR_EACH (value, values) {
        PUSH(arena, &types, (*value)->type);
    }
    return types;
}

MlirValueList mlir_region_yields(const Region *region) {
    return region->operations.items[region->operations.count - 1]->operands;
}

bool mlir_invalid(const Operation *op, const char *format, ...) {
    Module *module = op->module;
    if (report_stopped(&module->report)) {
        return false;
    }
    char message[ERROR_MESSAGE_BYTES / 4];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    report_add(&module->report, STATUS_INVALID, op->at, mlir_location_origin(module, op->location),
               "%s: %s", op->name, message);
    return false;
}

static const Attribute *find_path(const Operation *op, const char *name) {
    const char *dot = strchr(name, '.');
    const Attribute *direct = mlir_find(op->attributes, name);
    if (direct || !dot) {
        return direct;
    }
    const char *outer_name = arena_copy(op->module->arena, name, (size_t)(dot - name));
    const Attribute *outer = mlir_find(op->attributes, outer_name);
    return outer ? mlir_find(outer->entries, dot + 1) : NULL;
}

bool mlir_has(const Operation *op, const char *name) {
    return find_path(op, name) != NULL;
}

const Attribute *mlir_attribute(const Operation *op, const char *name, AttributeKind kind) {
    static const Type NO_TYPE = {.kind = TYPE_OPAQUE, .name = "none"};
    static const Attribute NOTHING = {.text = "", .type = &NO_TYPE};
    const Attribute *attribute = find_path(op, name);
    if (attribute && attribute->kind == kind) {
        return attribute;
    }
    if (attribute) {
        mlir_invalid(op, "the attribute %s must be %s", name, KIND_NAMES[kind]);
    } else {
        mlir_invalid(op, "the attribute %s is missing", name);
    }
    return &NOTHING;
}

// Keeps the verifiers' sums far from overflow.
static int64_t bounded(const Operation *op, const char *name, int64_t value) {
    if (value < -MAX_ELEMENTS || value > MAX_ELEMENTS) {
        mlir_invalid(op, "%s holds %" PRId64 ", which is past the limit of 2^44", name, value);
        return 0;
    }
    return value;
}

int64_t mlir_integer(const Operation *op, const char *name) {
    return bounded(op, name, mlir_attribute(op, name, ATTRIBUTE_INTEGER)->integer);
}

int64_t mlir_integer_or(const Operation *op, const char *name, int64_t otherwise) {
    return mlir_has(op, name) ? mlir_integer(op, name) : otherwise;
}

static Integers dense_integers(const Operation *op, const char *name, const Attribute *dense) {
    Integers integers = {0};
    const Type *element = dense->type->element;
    int64_t count = mlir_element_count(dense->type->dims);
    bool whole = mlir_is_integer(element) || element->number == KIND_BOOLEAN;
    if (!dense->data || !whole || count > MAX_ATTRIBUTE_INTEGERS) {
        mlir_invalid(op, "the attribute %s must be a short list of integers", name);
        return integers;
    }
    for (int64_t i = 0; i < count; i++) {
        Scalar value = scalar_load(element->stored, dense->data, dense->splat ? 0 : i);
        PUSH(op->module->arena, &integers, bounded(op, name, (int64_t)value));
    }
    return integers;
}

Integers mlir_integers(const Operation *op, const char *name) {
    const Attribute *attribute = find_path(op, name);
    if (attribute && attribute->kind == ATTRIBUTE_DENSE) {
        return dense_integers(op, name, attribute);
    }
    Integers integers = {0};
    EntryList entries = mlir_attribute(op, name, ATTRIBUTE_LIST)->entries;
    FOR_EACH (entry, entries) {
        if (entry->value->kind != ATTRIBUTE_INTEGER) {
            mlir_invalid(op, "the attribute %s must be a list of integers", name);
        }
        PUSH(op->module->arena, &integers, bounded(op, name, entry->value->integer));
    }
    return integers;
}

Integers mlir_integers_or(const Operation *op, const char *name, int count, int64_t otherwise) {
    Integers integers = mlir_has(op, name) ? mlir_integers(op, name) : (Integers){0};
    return integers.count ? integers : integers_repeat(op->module->arena, count, otherwise);
}

int mlir_word_number(const char *words, const char *word) {
    size_t length = strlen(word);
    for (int number = 0; *words; number++) {
        size_t candidate = strcspn(words, " ");
        if (candidate == length && memcmp(words, word, length) == 0) {
            return number;
        }
        words += candidate + (words[candidate] == ' ');
    }
    return -1;
}

int mlir_choice(const Operation *op, const char *name, const char *words) {
    const Attribute *attribute = find_path(op, name);
    // Older MHLO spells its enumerations as strings.
    if (!attribute || attribute->kind != ATTRIBUTE_STRING) {
        attribute = mlir_attribute(op, name, ATTRIBUTE_WORD);
    }
    int number = mlir_word_number(words, attribute->text);
    if (number < 0) {
        mlir_invalid(op, "%s is %s, but must be one of: %s", name, attribute->text, words);
        return 0;
    }
    return number;
}
