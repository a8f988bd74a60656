#include "compiler/import/onnx/ml/labels.h"

#include <jansson.h>
#include <string.h>

#include "artifacts/message.h"
#include "compiler/import/onnx/operators.h"

enum { TYPE_STRING = 8 };

const Meaning MEANS_STRINGS;

// The ops that only move or compare the elements of some inputs.
typedef struct {
    const char *op;
    size_t first, last; // of those inputs
    bool gives_numbers;
} Carrier;

static const Carrier CARRIERS[] = {
    {"ArrayFeatureExtractor"},
    {"Cast"},
    {"Compress"},
    {"Concat", 0, SIZE_MAX},
    {"Equal", 0, 1, true},
    {"Expand"},
    {"Flatten"},
    {"Gather"},
    {"GatherElements"},
    {"GatherND"},
    {"Identity"},
    {"Reshape"},
    {"Shape", .gives_numbers = true},
    {"Size", .gives_numbers = true},
    {"Slice"},
    {"Split"},
    {"Squeeze"},
    {"Tile"},
    {"Transpose"},
    {"Unsqueeze"},
    {"Where", 1, 2},
};

int64_t *labels_encode(Labels *labels, Arena *arena, char *const *strings, size_t count) {
    int64_t *codes = NEW_ARRAY(arena, int64_t, count);
    for (size_t i = 0; i < count; i++) {
        const int64_t *known = names_find(&labels->codes, bytes_of_text(strings[i]));
        codes[i] = known ? *known : labels->strings.count;
        if (!known) {
            names_set(arena, &labels->codes, bytes_of_text(strings[i]), &codes[i]);
            PUSH(arena, &labels->strings, strings[i]);
        }
    }
    return codes;
}

bool labels_encode_tensor(Labels *labels, const Call *call, Onnx__Tensor *tensor) {
    if (tensor->type != TYPE_STRING) {
        return false;
    }
    size_t count = tensor->n_strings;
    tensor->type = onnx_type_code(ELEMENT_I64);
    call_require(call, (size_t)onnx_stored_bytes(tensor) == count * sizeof(int64_t),
                 "the tensor \"%s\" has %zu strings, which do not fill its shape",
                 onnx_printable(call->arena, tensor->name), count);
    tensor->has_raw = true;
    tensor->raw.len = count * sizeof(int64_t);
    tensor->raw.data = (uint8_t *)labels_encode(labels, call->arena, tensor->strings, count);
    tensor->n_strings = 0;
    return true;
}

bool labels_encode_port(Onnx__Port *port) {
    Onnx__TensorType *type = port->type ? port->type->tensor : NULL;
    if (!type || type->element != TYPE_STRING) {
        return false;
    }
    type->element = onnx_type_code(ELEMENT_I64);
    return true;
}

const Meaning *labels_meaning(const Labels *labels, const char *value) {
    return names_find(&labels->meanings, bytes_of_text(value));
}

void labels_define(Labels *labels, Arena *arena, const char *value, const Meaning *meaning) {
    if (*value && meaning != labels_meaning(labels, value)) {
        names_set(arena, &labels->meanings, bytes_of_text(value), meaning);
    }
}

const char *meaning_name(const Meaning *meaning) {
    if (!meaning) {
        return "numbers";
    }
    return meaning->keys ? "maps" : "strings";
}

static const Meaning *encode_constant(Labels *labels, const Call *call, Onnx__Attribute *value) {
    bool is_one = strcmp(value->name, "value_string") == 0;
    if (is_one || strcmp(value->name, "value_strings") == 0) {
        Onnx__Tensor *tensor = NEW(call->arena, Onnx__Tensor);
        onnx__tensor__init(tensor);
        tensor->has_type = true;
        tensor->type = TYPE_STRING;
        tensor->n_strings = is_one ? 1 : value->n_texts;
        tensor->strings =
            is_one ? (char **)arena_copy(call->arena, (void *)&value->text, sizeof(char *))
                   : value->texts;
        tensor->n_dims = !is_one;
        tensor->dims =
            arena_copy(call->arena, &(int64_t){(int64_t)value->n_texts}, sizeof(int64_t));
        onnx__attribute__init(value);
        value->name = arena_format(call->arena, "value");
        value->tensor = tensor;
    }
    return value->tensor && labels_encode_tensor(labels, call, value->tensor) ? &MEANS_STRINGS
                                                                              : NULL;
}

// Strings can only be cast to strings, which leaves their codes as they are.
static void encode_cast(const Call *call, Onnx__Node *node) {
    Onnx__Attribute *to = (Onnx__Attribute *)call_attribute(call, "to");
    if (!to || to->integer != TYPE_STRING || node->n_inputs != 1) {
        call_unsupported(call, "cast of strings to numbers");
    }
    to->integer = onnx_type_code(ELEMENT_I64);
}

static const Carrier *find_carrier(const Onnx__Node *node) {
    for (const Carrier *each = CARRIERS; each < CARRIERS + COUNT_OF(CARRIERS); each++) {
        if (strcmp(each->op, node->op) == 0) {
            return each;
        }
    }
    return NULL;
}

const Meaning *labels_follow(Labels *labels, const Call *call, Onnx__Node *node) {
    if (strcmp(node->op, "Constant") == 0 && node->n_attributes == 1) {
        return encode_constant(labels, call, node->attributes[0]);
    }
    const Carrier *carrier = labels->meanings.count ? find_carrier(node) : NULL;
    const Meaning *carried = carrier && carrier->first < node->n_inputs
                                 ? labels_meaning(labels, node->inputs[carrier->first])
                                 : NULL;
    for (size_t i = 0; i < node->n_inputs; i++) {
        const Meaning *meaning = labels_meaning(labels, node->inputs[i]);
        bool is_carried = carrier && i >= carrier->first && i <= carrier->last;
        if (meaning && (!is_carried || (meaning->keys && strcmp(node->op, "Identity") != 0))) {
            call_unsupported(call, "input %zu, which holds %s", i, meaning_name(meaning));
        }
        call_require(call, !is_carried || meaning == carried,
                     "some of its inputs are strings and others are numbers");
    }
    if (carried && strcmp(node->op, "Cast") == 0) {
        encode_cast(call, node);
    }
    return carried && !carrier->gives_numbers ? carried : NULL;
}

// NULL if one is not UTF-8.
static json_t *json_of_strings(const char *const *strings, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        if (json_array_append_new(list, json_string(strings[i])) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static json_t *json_of_meaning(const Meaning *meaning) {
    const Onnx__Attribute *keys = meaning->keys;
    if (!keys) {
        return json_pack("{s:b}", "strings", true);
    }
    json_t *list = json_of_strings((const char *const *)keys->texts, keys->n_texts);
    FOR_EACH_FIELD(key, keys, integers) {
        json_array_append_new(list, json_integer(*key));
    }
    return json_pack("{s:o}", "keys", list);
}

static json_t *json_of_ports(const Labels *labels, Onnx__Port *const *ports, size_t count) {
    json_t *object = json_object();
    for (size_t i = 0; i < count; i++) {
        const Meaning *meaning = labels_meaning(labels, ports[i]->name);
        if (meaning && json_object_set_new(object, ports[i]->name, json_of_meaning(meaning)) != 0) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}

Status labels_attach(const Labels *labels, Model *model, Error *error) {
    const Onnx__Graph *graph = model->onnx->message->graph;
    SCOPED(Json) inputs = json_of_ports(labels, graph->inputs, graph->n_inputs);
    SCOPED(Json) results = json_of_ports(labels, graph->outputs, graph->n_outputs);
    if (inputs && results && json_object_size(inputs) + json_object_size(results) == 0) {
        return STATUS_OK;
    }
    SCOPED(Json) strings = json_of_strings(labels->strings.items, (size_t)labels->strings.count);
    SCOPED(Json)
    json = json_pack("{s:O,s:O,s:O}", "strings", strings, "inputs", inputs, "results", results);
    return json ? model_attach_json(model, LABELS_FILE, json, error)
                : FAIL(error, STATUS_INVALID,
                       "a class label, a category, or the name of an input or output is not UTF-8");
}
