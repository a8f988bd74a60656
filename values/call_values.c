#include "values/call_values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/npy.h"
#include "base/tolerance.h"
#include "runner/signature.h"

enum { LISTED_PORTS = 8 };

// As in `"mask" (int64[batch, length])`, or with the port's number if it has no name.
static void append_port(const NamedTypes *ports, int number, Buffer *text) {
    const NamedType *port = &ports->items[number];
    if (port->name[0]) {
        buffer_format(text, "\"%s\" (", port->name);
    } else {
        buffer_format(text, "%d (", number);
    }
    port_describe_type(port, text);
    buffer_format(text, ")");
}

// Ends the error's message with what there is to choose from.
static Status list_ports(const NamedTypes *ports, const char *noun, Error *error) {
    SCOPED(Buffer) text = {0};
    buffer_format(&text, "%s. The model has %d %s%s", error->message, ports->count, noun,
                  ports->count == 1 ? "" : "s");
    for (int i = 0; i < ports->count && i < LISTED_PORTS; i++) {
        buffer_format(&text, "%s", i ? ", " : ": ");
        append_port(ports, i, &text);
    }
    return FAIL(error, STATUS_INVALID, "%s%s", buffer_text(&text),
                ports->count > LISTED_PORTS ? ", ..." : "");
}

static Status place_by_name(const NamedTensor *value, const NamedTypes *ports, const char *noun,
                            const HostTensor **places, Error *error) {
    Bytes name = value->name;
    for (int i = 0; i < ports->count; i++) {
        const char *known = ports->items[i].name;
        if (strlen(known) == name.size && memcmp(known, name.data, name.size) == 0) {
            if (places[i]) {
                return FAIL(error, STATUS_INVALID, "%s \"%s\" is given twice", noun, known);
            }
            places[i] = &value->tensor;
            return STATUS_OK;
        }
    }
    error_set(error, STATUS_INVALID, "unknown %s \"%.*s\"", noun, (int)name.size,
              (const char *)name.data);
    return list_ports(ports, noun, error);
}

static bool has_port(const NamedTypes *ports, const char *name) {
    bool found = false;
    FOR_EACH (port, *ports) {
        found |= strcmp(port->name, name) == 0;
    }
    return found;
}

// numpy.savez calls what it is given with no name arr_0, arr_1 and so on. And the one value for a
// function's one port needs no name, if that has none.
static void drop_idle_names(const GivenValues *given, const NamedTypes *ports) {
    FOR_EACH (number, given->archived) {
        NamedTensor *value = &given->tensors.items[*number];
        const char *name = (const char *)value->name.data;
        if ((strncmp(name, "arr_", strlen("arr_")) == 0 && !has_port(ports, name)) ||
            (ports->count == 1 && !ports->items[0].name[0])) {
            value->name.size = 0;
        }
    }
}

static Status parse_values(Arena *arena, const TextList *texts, const char *noun,
                           GivenValues *given, Error *error) {
    NamedTensors *values = &given->tensors;
    given->is_parsed = true;
    FOR_EACH (text, *texts) {
        int first = values->count;
        if (value_is_archive(*text)) {
            TRY(value_archive_read(*text + 1, arena, values, error));
            for (int i = first; i < values->count; i++) {
                PUSH(arena, &given->archived, i);
            }
            continue;
        }
        PUSH(arena, values, (NamedTensor){0});
        if (value_parse(*text, &values->items[first], error) != STATUS_OK) {
            return error_prefix(error, "%s %d", noun, first);
        }
    }
    return STATUS_OK;
}

Status call_values_parse_inputs(CallValues *values, Arena *arena, TextList texts, Error *error) {
    return parse_values(arena, &texts, "input", &values->given_inputs, error);
}

// Parses a flag's texts, and finds each value its place.
static Status place_values(Arena *arena, const TextList *texts, const NamedTypes *ports,
                           const char *noun, GivenValues *given, const HostTensor **places,
                           Error *error) {
    TRY(given->is_parsed ? STATUS_OK : parse_values(arena, texts, noun, given, error));
    drop_idle_names(given, ports);
    const NamedTensors *values = &given->tensors;
    FOR_EACH (value, *values) {
        TRY(value->name.size ? place_by_name(value, ports, noun, places, error) : STATUS_OK);
    }
    if (values->count > ports->count) {
        error_set(error, STATUS_INVALID, "too many %ss: got %d", noun, values->count);
        return list_ports(ports, noun, error);
    }
    int next = 0;
    FOR_EACH (value, *values) {
        while (!value->name.size && places[next]) {
            next++;
        }
        if (!value->name.size) {
            places[next] = &value->tensor;
        }
    }
    return STATUS_OK;
}

bool name_looks_like_weight(const char *name) {
    return strchr(name, '[') != NULL;
}

// The likely reason why inputs are missing, to end a message with.
static const char *hint_at_missing(const CallTexts *texts, const NamedTypes *ports, int given) {
    bool has_path = false;
    bool has_cache = false;
    FOR_EACH (port, *ports) {
        has_path |= name_looks_like_weight(port->name);
        has_cache |= strcmp(port->name, "past_key_values.0.key") == 0;
    }
    if (has_cache) {
        return " (`croft chat` and `croft generate` do that for a language model)";
    }
    return !texts->has_weights && (has_path || ports->count - given > LISTED_PORTS)
               ? " (is --weights missing?)"
               : "";
}

// Names each input that has no value.
static Status refuse_missing(const CallTexts *texts, const NamedTypes *ports,
                             const HostTensor *const *places, int given, Error *error) {
    SCOPED(Buffer) list = {0};
    int missing = ports->count - given;
    for (int i = 0, listed = 0; i < ports->count && listed < LISTED_PORTS; i++) {
        if (!places[i]) {
            buffer_format(&list, "%s", listed++ ? ", " : "");
            append_port(ports, i, &list);
        }
    }
    if (missing > LISTED_PORTS) {
        buffer_format(&list, " and %d more", missing - LISTED_PORTS);
    }
    return FAIL(error, STATUS_INVALID, "missing input%s %s: give %s with %s%s",
                missing == 1 ? "" : "s", buffer_text(&list), missing == 1 ? "it" : "each",
                texts->inputs_flag ? texts->inputs_flag : "--input",
                hint_at_missing(texts, ports, given));
}

static Status read_inputs(CallValues *values, Arena *arena, const CallTexts *texts,
                          const NamedTypes *ports, Error *error) {
    const HostTensor **places = NEW_ARRAY(arena, const HostTensor *, ports->count);
    TRY(place_values(arena, &texts->inputs, ports, "input", &values->given_inputs, places, error));
    int given = values->given_inputs.tensors.count;
    TRY(given < ports->count ? refuse_missing(texts, ports, places, given, error) : STATUS_OK);
    values->inputs = NEW_ARRAY(arena, HostTensor, ports->count);
    for (int i = 0; i < ports->count; i++) {
        values->inputs[i] = *places[i];
        TRY(signature_check_input(i, ports->items[i].name, &ports->items[i].type, &places[i]->type,
                                  error));
    }
    return STATUS_OK;
}

static Status read_outputs(CallValues *values, Arena *arena, const TextList *texts,
                           const NamedTypes *ports, Error *error) {
    if (texts->count > ports->count) {
        error_set(error, STATUS_INVALID, "--output is given %d times", texts->count);
        return list_ports(ports, "output", error);
    }
    values->output_paths = NEW_ARRAY(arena, const char *, ports->count);
    for (int i = 0; i < texts->count; i++) {
        const char *text = texts->items[i];
        if (strcmp(text, "-") != 0 && (text[0] != '@' || !text[1])) {
            return FAIL(error, STATUS_USAGE,
                        "--output takes @FILE, as in --output=@y.npy, or - to print, not \"%s\"",
                        text);
        }
        if (value_is_archive(text)) {
            return FAIL(error, STATUS_USAGE,
                        "cannot write %s: each --output is one tensor, in a .npy or .bin file",
                        text + 1);
        }
        values->output_paths[i] = text[0] == '@' ? text + 1 : NULL;
    }
    return STATUS_OK;
}

static Status read_tolerance(CallValues *values, const char *text, Error *error) {
    char *end = NULL;
    values->tolerance = text ? strtod(text, &end) : -1;
    if (text && (*end || !isfinite(values->tolerance) || values->tolerance < 0)) {
        return FAIL(error, STATUS_USAGE, "--tolerance takes a number such as 1e-3, not \"%s\"",
                    text);
    }
    return STATUS_OK;
}

Status call_values_read(CallValues *values, Arena *arena, const CallTexts *given,
                        const NamedTypes *inputs, const NamedTypes *results, Error *error) {
    values->expected = NEW_ARRAY(arena, const HostTensor *, results->count);
    TRY(read_tolerance(values, given->tolerance, error));
    TRY(read_outputs(values, arena, &given->outputs, results, error));
    TRY(read_inputs(values, arena, given, inputs, error));
    return place_values(arena, &given->expected, results, "output", &values->given_results,
                        values->expected, error);
}

static Status write_result(const char *path, const HostTensor *result, Error *error) {
    const char *extension = strrchr(path, '.');
    if (extension && strcmp(extension, ".bin") == 0) {
        Bytes bytes = host_tensor_bytes(result);
        return file_write(path, &bytes, 1, error);
    }
    return npy_write(path, result, error);
}

static Status check_results(const CallValues *values, const HostTensor *results, int count,
                            Error *error) {
    for (int i = 0; i < count; i++) {
        const HostTensor *expected = values->expected[i];
        if (expected &&
            tolerance_check(&results[i], expected, tolerance_for(expected, values->tolerance),
                            error) != STATUS_OK) {
            return error_prefix(error, "result[%d] is not as expected", i);
        }
    }
    return STATUS_OK;
}

Status call_values_deliver(const CallValues *values, const HostTensor *results, int count,
                           Error *error) {
    // The check comes first, since an output may replace the file of an expected value.
    Status status = check_results(values, results, count, error);
    for (int i = 0; i < count; i++) {
        if (values->output_paths[i]) {
            TRY(write_result(values->output_paths[i], &results[i], error));
        }
    }
    return status;
}

void CallValues_release(CallValues *values) {
    FOR_EACH (value, values->given_inputs.tensors) {
        NamedTensor_release(value);
    }
    FOR_EACH (value, values->given_results.tensors) {
        NamedTensor_release(value);
    }
}
