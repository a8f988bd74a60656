#include "compiler/import/onnx/attributes.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/import/onnx/file.h"

typedef struct {
    char letter;
    int code; // the standard's
    const char *name;
} AttributeType;

static const AttributeType TYPES[] = {
    {'f', 1, "a float"},
    {'i', 2, "an integer"},
    {'s', 3, "a string"},
    {'t', 4, "a tensor"},
    {'g', 5, "a graph"},
    {'F', 6, "a list of floats"},
    {'I', 7, "a list of integers"},
    {'S', 8, "a list of strings"},
    {'p', 11, "a sparse tensor"},
    {'y', 13, "a type"},
};

typedef struct {
    const char *name;
    size_t name_bytes;
    char letter;
    int64_t first, last; // opsets
    bool required;
} Definition;

// Reads the word at `*words`, and moves past it. False if there is none.
static bool next_definition(const char **words, Definition *definition) {
    const char *at = *words + strspn(*words, " ");
    if (!*at) {
        return false;
    }
    size_t length = strcspn(at, ":");
    assert(at[length] == ':');
    *definition = (Definition){at, length, at[length + 1], .last = INT64_MAX};
    at += length + 2;
    const char *end = at + strcspn(at, " ");
    const char *dash = memchr(at, '-', (size_t)(end - at));
    if (dash) {
        definition->first = dash > at ? strtol(at, NULL, 10) : 0;
        definition->last =
            dash[1] >= '0' && dash[1] <= '9' ? strtol(dash + 1, NULL, 10) : INT64_MAX;
    }
    definition->required = end[-1] == '!';
    *words = end;
    return true;
}

static bool find_definition(const char *words, const char *name, Definition *definition) {
    while (next_definition(&words, definition)) {
        if (strlen(name) == definition->name_bytes &&
            strncmp(name, definition->name, strlen(name)) == 0) {
            return true;
        }
    }
    return false;
}

static bool holds(const Onnx__Attribute *attribute, char letter) {
    return (letter == 'f' && attribute->has_real) || (letter == 'i' && attribute->has_integer) ||
           (letter == 's' && *attribute->text) || (letter == 't' && attribute->tensor) ||
           (letter == 'g' && attribute->graph) || (letter == 'F' && attribute->n_reals) ||
           (letter == 'I' && attribute->n_integers) || (letter == 'S' && attribute->n_texts) ||
           (letter == 'p' && attribute->sparse_tensor);
}

// A file may leave out the type, or a value that is zero or empty. What it has must fit.
static void check_type(const Call *call, const char *name, const Onnx__Attribute *attribute,
                       char letter) {
    const AttributeType *wanted = TYPES;
    while (wanted->letter != (letter == 'b' ? 'i' : letter)) {
        wanted++;
    }
    for (const AttributeType *other = TYPES; other < TYPES + COUNT_OF(TYPES); other++) {
        call_require(call,
                     other == wanted ||
                         (attribute->type != other->code && !holds(attribute, other->letter)),
                     "the attribute %s is %s, but must be %s", name, other->name, wanted->name);
    }
    call_require(call, !attribute->type || attribute->type == wanted->code,
                 "the attribute %s must be %s", name, wanted->name);
    call_require(call, letter != 'b' || attribute->integer == 0 || attribute->integer == 1,
                 "the attribute %s is %lld, but must be 0 or 1", name,
                 (long long)attribute->integer);
}

// ONNX leaves names that start with "__" to runtimes. The other was a hint about memory.
static bool is_note(const Call *call, const char *name) {
    return strncmp(name, "__", 2) == 0 || (call->opset < 6 && strcmp(name, "consumed_inputs") == 0);
}

static void check_attribute(const Call *call, const char *words, size_t number) {
    const char *name = call->node->attributes[number]->name;
    const Onnx__Attribute *attribute = is_note(call, name) ? NULL : call_attribute(call, name);
    if (!attribute) {
        return;
    }
    Definition definition;
    call_require(call, find_definition(words, name, &definition),
                 "unknown attribute \"%s\" for this op", onnx_printable(call->arena, name));
    bool early = call->opset < definition.first;
    call_require(call, !early && call->opset <= definition.last,
                 "the attribute %s only exists %s opset %lld, but the model uses opset %lld", name,
                 early ? "from" : "up to", (long long)(early ? definition.first : definition.last),
                 (long long)call->opset);
    for (size_t i = 0; i < number; i++) {
        call_require(call, strcmp(call->node->attributes[i]->name, name) != 0,
                     "the attribute %s is given twice", name);
    }
    call_require(call, !*attribute->reference,
                 "the attribute %s has a ref_attr_name, but the node is not inside a function",
                 name);
    check_type(call, name, attribute, definition.letter);
}

void attributes_check(const Call *call, const char *words) {
    words = words ? words : "";
    for (size_t i = 0; i < call->node->n_attributes; i++) {
        check_attribute(call, words, i);
    }
    for (Definition definition; next_definition(&words, &definition);) {
        if (definition.required && call->opset >= definition.first &&
            call->opset <= definition.last) {
            const char *name = arena_copy(call->arena, definition.name, definition.name_bytes);
            call_require(call, call_attribute(call, name), "the attribute %s is missing", name);
        }
    }
}
