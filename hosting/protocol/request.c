#include "hosting/protocol/request.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "hosting/protocol/numbers.h"

// The key under which the envelope has the number of a list that was cut out of it.
#define LIST_KEY "#"

enum { INPUT_DEPTH = 3 }; // of an input's keys: in the request, its "inputs", and that input

typedef struct {
    const Interface *interface;
    InferenceRequest *request;
    LIST(Bytes) lists; // the text of each "data"
    Bytes binary;      // what no input has taken yet
    bool *given;       // for each input
} Parser;

// The place after the string that starts at `at`.
static size_t skip_string(Bytes text, size_t at) {
    for (at++; at < text.size && text.data[at] != '"'; at++) {
        at += text.data[at] == '\\';
    }
    return at < text.size ? at + 1 : text.size;
}

static size_t skip_spaces(Bytes text, size_t at) {
    while (at < text.size && isspace(text.data[at])) {
        at++;
    }
    return at;
}

// The list after the string at `at`, if that is the key "data" and the list is closed.
static Bytes find_data(Bytes text, size_t at) {
    static const char KEY[] = "\"data\"";
    if (text.size - at < strlen(KEY) || memcmp(text.data + at, KEY, strlen(KEY)) != 0) {
        return (Bytes){0};
    }
    size_t colon = skip_spaces(text, at + strlen(KEY));
    size_t start = skip_spaces(text, colon + 1);
    if (start >= text.size || text.data[colon] != ':' || text.data[start] != '[') {
        return (Bytes){0};
    }
    size_t depth = 0;
    for (size_t end = start; end < text.size;) {
        uint8_t letter = text.data[end];
        end = letter == '"' ? skip_string(text, end) : end + 1;
        depth += letter == '[';
        if (letter == ']' && --depth == 0) {
            return (Bytes){text.data + start, end - start};
        }
    }
    return (Bytes){text.data + start, 0};
}

// Leaves Jansson the JSON without the inputs' numbers.
static Status cut_out_lists(Parser *parser, Bytes text, Buffer *envelope, Error *error) {
    int depth = 0;
    size_t copied = 0;
    for (size_t at = 0; at < text.size;) {
        uint8_t letter = text.data[at];
        Bytes list = letter == '"' && depth == INPUT_DEPTH ? find_data(text, at) : (Bytes){0};
        depth += (letter == '[' || letter == '{') - (letter == ']' || letter == '}');
        at = letter == '"' ? skip_string(text, at) : at + 1;
        if (list.data && !list.size) {
            return FAIL(error, STATUS_INVALID, "the request is cut short in an input's data");
        }
        if (list.data) {
            size_t start = (size_t)(list.data - text.data);
            buffer_append(envelope, text.data + copied, start - copied);
            buffer_format(envelope, "{\"" LIST_KEY "\":%d}", parser->lists.count);
            PUSH(&parser->request->arena, &parser->lists, list);
            at = copied = start + list.size;
        }
        if (envelope->size + (at - copied) > REQUEST_ENVELOPE_LIMIT_BYTES) {
            return FAIL(error, STATUS_TOO_LARGE,
                        "the request has over %d bytes of JSON besides its inputs' data",
                        REQUEST_ENVELOPE_LIMIT_BYTES);
        }
    }
    buffer_append(envelope, text.data + copied, text.size - copied);
    return buffer_status(envelope, error);
}

// Many clients write null for what they leave out.
static json_t *member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static json_t *parameter(const json_t *owner, const char *key) {
    return member(member(owner, "parameters"), key);
}

// Leaves `value` alone if the parameter is missing.
static Status read_truth(const json_t *owner, const char *key, bool *value, Error *error) {
    const json_t *given = parameter(owner, key);
    if (given && !json_is_boolean(given)) {
        return FAIL(error, STATUS_INVALID, "\"%s\" must be true or false", key);
    }
    *value = given ? json_is_true(given) : *value;
    return STATUS_OK;
}

static bool is_count(const json_t *json) {
    return json_is_integer(json) && json_integer_value(json) >= 0;
}

static Status refuse_shared_memory(const json_t *tensor, Error *error) {
    return parameter(tensor, "shared_memory_region")
               ? FAIL(error, STATUS_INVALID,
                      "croft host does not support shared memory: send the tensor as binary data")
               : STATUS_OK;
}

static Status find_port(InterfacePorts ports, const char *noun, const json_t *tensor, int *number,
                        Error *error) {
    const char *name = json_string_value(member(tensor, "name"));
    if (!name) {
        return FAIL(error, STATUS_INVALID, "each %s needs a \"name\"", noun);
    }
    *number = interface_find_port(ports, name);
    if (*number >= 0) {
        return STATUS_OK;
    }
    SCOPED(Buffer) names = {0};
    FOR_EACH (port, ports) {
        buffer_format(&names, "%s\"%s\"", names.size ? ", " : "", port->name);
    }
    return FAIL(error, STATUS_INVALID, "the model has no %s \"%.200s\": it has %s", noun, name,
                names.size ? buffer_text(&names) : "none");
}

// As the protocol spells it: "[-1,3]".
static const char *shape_text(Arena *arena, const TensorType *type) {
    const char *sizes = "";
    for (int i = 0; i < type->rank; i++) {
        sizes = arena_format(arena, "%s%s%" PRId64, sizes, i ? "," : "", type->dims[i]);
    }
    return arena_format(arena, "[%s]", sizes);
}

static Status refuse_shape(const InterfacePort *port, Error *error) {
    SCOPED(Arena) arena = {0};
    return FAIL(error, STATUS_INVALID, "its \"shape\" must be %s%s",
                shape_text(&arena, &port->type),
                tensor_type_bytes(&port->type) < 0 ? ", where -1 stands for any size" : "");
}

static Status read_type(const InterfacePort *port, const json_t *input, TensorType *type,
                        Error *error) {
    *type = port->type;
    const char *datatype = json_string_value(member(input, "datatype"));
    if (!datatype || strcmp(datatype, datatype_name(type->element)) != 0) {
        return FAIL(error, STATUS_INVALID, "its \"datatype\" must be %s, and is %.20s",
                    datatype_name(type->element), datatype ? datatype : "missing");
    }
    const json_t *shape = member(input, "shape");
    if (!json_is_array(shape) || json_array_size(shape) != (size_t)type->rank) {
        return refuse_shape(port, error);
    }
    int64_t extent = 1;
    for (int i = 0; i < type->rank; i++) {
        const json_t *size = json_array_get(shape, (size_t)i);
        type->dims[i] = json_integer_value(size);
        if (!is_count(size) ||
            (port->type.dims[i] != DYNAMIC_SIZE && port->type.dims[i] != type->dims[i])) {
            return refuse_shape(port, error);
        }
        // A size of 0 hides the others from the count of bytes, but not from the model's loops.
        if (__builtin_mul_overflow(extent, type->dims[i] ? type->dims[i] : 1, &extent) ||
            extent > INT32_MAX) {
            return FAIL(error, STATUS_TOO_LARGE, "its \"shape\" is too large");
        }
    }
    return STATUS_OK;
}

static Status take_binary(Parser *parser, const json_t *size, NamedTensor *value, Error *error) {
    Bytes elements = {parser->binary.data, host_tensor_bytes(&value->tensor).size};
    if (!is_count(size) || (size_t)json_integer_value(size) != elements.size) {
        return FAIL(error, STATUS_INVALID, "its \"binary_data_size\" must be %zu, for that shape",
                    elements.size);
    }
    if (elements.size > parser->binary.size) {
        return FAIL(error, STATUS_INVALID,
                    "it needs %zu bytes of binary data, and the body has only %zu left: check the "
                    "header " JSON_LENGTH_HEADER,
                    elements.size, parser->binary.size);
    }
    parser->binary = (Bytes){elements.data + elements.size, parser->binary.size - elements.size};
    ElementType type = value->tensor.type.element;
    if (type == ELEMENT_I1 || (uintptr_t)elements.data % (size_t)element_info(type)->bytes) {
        return value_copy_elements(value, elements, error);
    }
    value->tensor.data = elements.data;
    return STATUS_OK;
}

static Status read_elements(Parser *parser, const json_t *input, NamedTensor *value, Error *error) {
    TRY(refuse_shared_memory(input, error));
    const json_t *size = parameter(input, "binary_data_size");
    const json_t *data = member(input, "data");
    if (!size == !data) {
        return FAIL(error, STATUS_INVALID, "it needs either \"data\" or a \"binary_data_size\"");
    }
    if (size) {
        return take_binary(parser, size, value, error);
    }
    const json_t *number = member(data, LIST_KEY);
    if (!is_count(number) || json_integer_value(number) >= parser->lists.count) {
        return FAIL(error, STATUS_INVALID, "its \"data\" must be a list");
    }
    return numbers_parse(parser->lists.items[json_integer_value(number)], value, error);
}

static Status read_input(Parser *parser, const json_t *input, Error *error) {
    int number = 0;
    TRY(find_port(parser->interface->inputs, "input", input, &number, error));
    const InterfacePort *port = &parser->interface->inputs.items[number];
    if (parser->given[number]) {
        return FAIL(error, STATUS_INVALID, "input \"%s\" is given twice", port->name);
    }
    parser->given[number] = true;
    NamedTensor *value = &parser->request->inputs.items[number];
    if (read_type(port, input, &value->tensor.type, error) != STATUS_OK ||
        read_elements(parser, input, value, error) != STATUS_OK) {
        return error_prefix(error, "input \"%s\"", port->name);
    }
    return STATUS_OK;
}

static Status read_inputs(Parser *parser, Error *error) {
    InferenceRequest *request = parser->request;
    InterfacePorts ports = parser->interface->inputs;
    parser->given = NEW_ARRAY(&request->arena, bool, ports.count);
    request->inputs.items = NEW_ARRAY(&request->arena, NamedTensor, ports.count);
    request->inputs.count = ports.count;
    const json_t *inputs = member(request->json, "inputs");
    if (!json_is_array(inputs)) {
        return FAIL(error, STATUS_INVALID, "the request needs a list of \"inputs\"");
    }
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        TRY(read_input(parser, json_array_get(inputs, i), error));
    }
    for (int i = 0; i < ports.count; i++) {
        if (!parser->given[i]) {
            const InterfacePort *port = &ports.items[i];
            return FAIL(error, STATUS_INVALID, "missing input \"%s\" (%s %s)", port->name,
                        datatype_name(port->type.element),
                        shape_text(&request->arena, &port->type));
        }
    }
    return parser->binary.size == 0
               ? STATUS_OK
               : FAIL(error, STATUS_INVALID, "%zu bytes at the end of the body belong to no input",
                      parser->binary.size);
}

static Status read_output(Parser *parser, const json_t *output, bool is_binary, Error *error) {
    InferenceRequest *request = parser->request;
    WantedOutput wanted = {.is_binary = is_binary};
    TRY(find_port(parser->interface->outputs, "output", output, &wanted.port, error));
    FOR_EACH (earlier, request->outputs) {
        if (earlier->port == wanted.port) {
            return FAIL(error, STATUS_INVALID, "output \"%s\" is asked for twice",
                        parser->interface->outputs.items[wanted.port].name);
        }
    }
    TRY(refuse_shared_memory(output, error));
    TRY(read_truth(output, "binary_data", &wanted.is_binary, error));
    const json_t *classes = parameter(output, "classification");
    if (classes && !is_count(classes)) {
        return FAIL(error, STATUS_INVALID, "\"classification\" must be a number of classes");
    }
    wanted.classes = json_integer_value(classes);
    PUSH(&request->arena, &request->outputs, wanted);
    return STATUS_OK;
}

static Status read_outputs(Parser *parser, Error *error) {
    InferenceRequest *request = parser->request;
    bool is_binary = false;
    TRY(read_truth(request->json, "binary_data_output", &is_binary, error));
    const json_t *outputs = member(request->json, "outputs");
    if (outputs && !json_is_array(outputs)) {
        return FAIL(error, STATUS_INVALID, "\"outputs\" must be a list");
    }
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        TRY(read_output(parser, json_array_get(outputs, i), is_binary, error));
    }
    for (int i = 0; json_array_size(outputs) == 0 && i < parser->interface->outputs.count; i++) {
        PUSH(&request->arena, &request->outputs, (WantedOutput){i, is_binary});
    }
    return STATUS_OK;
}

static Status split_body(Bytes body, const char *json_length, Bytes *text, Bytes *binary,
                         Error *error) {
    char *end = "";
    size_t bytes = json_length ? strtoull(json_length, &end, 10) : body.size;
    if (json_length && (!isdigit((uint8_t)json_length[0]) || *end || bytes > body.size)) {
        return FAIL(error, STATUS_INVALID,
                    JSON_LENGTH_HEADER " must be a number of bytes, up to the body's %zu",
                    body.size);
    }
    *text = bytes_without_mark((Bytes){body.data, bytes});
    *binary = (Bytes){body.data + bytes, body.size - bytes};
    return STATUS_OK;
}

Status inference_request_parse(const Interface *interface, Bytes body, const char *json_length,
                               InferenceRequest *request, Error *error) {
    if (body.size == 0) {
        return FAIL(error, STATUS_INVALID, "the request has no body");
    }
    request->arena = arena_in(&request->start);
    Parser parser = {interface, request};
    Bytes text;
    TRY(split_body(body, json_length, &text, &parser.binary, error));
    SCOPED(Buffer) envelope = {0};
    TRY(cut_out_lists(&parser, text, &envelope, error));
    TRY(json_parse(buffer_bytes(&envelope), "the request", &request->json, error));
    request->id = member(request->json, "id");
    if (request->id && !json_is_string(request->id)) {
        return FAIL(error, STATUS_INVALID, "\"id\" must be a string");
    }
    TRY(read_inputs(&parser, error));
    return read_outputs(&parser, error);
}

void InferenceRequest_release(InferenceRequest *request) {
    FOR_EACH (input, request->inputs) {
        NamedTensor_release(input);
    }
    Json_release(&request->json);
    Arena_release(&request->arena);
    *request = (InferenceRequest){0};
}
