#include "submit/declared.h"

#include <string.h>

#include "artifacts/generation.h"
#include "artifacts/manifest.h"
#include "artifacts/message.h"
#include "compiler/import/declaration.h"
#include "compiler/import/names.h"
#include "compiler/import/parts.h"
#include "submit/attachments.h"

static void set_by_text(json_t *object, const char *key, json_t *value) {
    SCOPED(Json) spelled = json_of_text(key);
    json_object_set_new(object, json_string_value(spelled), value);
}

static json_t *describe_model(const Declaration *declaration) {
    json_t *metadata = json_object();
    FOR_EACH (entry, declaration->metadata) {
        set_by_text(metadata, entry->key, json_of_text(entry->value));
    }
    return json_pack("{s:o, s:o, s:o, s:I, s:o}", "producer", json_of_text(declaration->producer),
                     "domain", json_of_text(declaration->domain), "graph",
                     json_of_text(declaration->graph), "version", (json_int_t)declaration->version,
                     "metadata", metadata);
}

// ---- For this machine

static json_t *describe_axis(const DeclaredAxis *axis) {
    if (axis->size != DYNAMIC_SIZE) {
        return json_integer(axis->size);
    }
    return *axis->name ? json_of_text(axis->name) : json_null();
}

static json_t *describe_ports(DeclaredPorts ports) {
    json_t *list = json_array();
    FOR_EACH (port, ports) {
        json_t *shape = port->has_rank ? json_array() : NULL;
        FOR_EACH (axis, port->axes) {
            json_array_append_new(shape, describe_axis(axis));
        }
        json_array_append_new(list, json_pack("{s:o, s:s?, s:o?}", "name", json_of_text(port->name),
                                              "type", port->type, "shape", shape));
    }
    return list;
}

// The bytes of a path need not be UTF-8, so each is given as the character of its number.
static json_t *describe_path(const char *path) {
    SCOPED(Buffer) text = {0};
    for (const uint8_t *at = (const uint8_t *)path; *at; at++) {
        uint8_t wide[] = {(uint8_t)(0xC0 | *at >> 6), (uint8_t)(0x80 | (*at & 0x3F))};
        buffer_append(&text, *at < 0x80 ? at : wide, *at < 0x80 ? 1 : 2);
    }
    return json_string(buffer_text(&text));
}

static Status describe_onnx(ModelFile *file, json_t **onnx, TextList *paths, Error *error) {
    Arena *arena = &file->arena;
    Declaration declaration;
    TRY(onnx_declaration(&file->model, arena, &declaration, error));
    *onnx = describe_model(&declaration);
    json_object_update_new(*onnx,
                           json_pack("{s:o, s:o, s:o, s:o, s:o}", "description",
                                     json_of_text(declaration.description), "graph_description",
                                     json_of_text(declaration.graph_description), "inputs",
                                     describe_ports(declaration.inputs), "outputs",
                                     describe_ports(declaration.outputs), "initializers",
                                     describe_ports(declaration.initializers)));
    FOR_EACH (location, declaration.data_files) {
        PUSH(arena, paths, arena_format(arena, "%s/%s", path_parent(file->path).text, *location));
    }
    return STATUS_OK;
}

Status declared_describe(ModelFile *file, json_t **description, Error *error) {
    TextList paths = {0};
    json_t *onnx = NULL;
    TRY(file->model.onnx ? describe_onnx(file, &onnx, &paths, error) : STATUS_OK);
    FOR_EACH (folder, file->folders) {
        attachments_list_published(&file->arena, *folder, &paths);
    }
    json_t *files = json_array();
    FOR_EACH (path, paths) {
        json_array_append_new(files, describe_path(*path));
    }
    *description = json_pack("{s:o?, s:o}", "onnx", onnx, "files", files);
    return STATUS_OK;
}

// ---- For a build

// Exporters often leave the shape that an output had when it was traced.
static bool fits(const DeclaredPort *declared, const TensorType *type) {
    bool fitting = declared->axes.count == type->rank;
    for (int i = 0; fitting && i < type->rank; i++) {
        int64_t size = declared->axes.items[i].size;
        fitting = size == DYNAMIC_SIZE || type->dims[i] == DYNAMIC_SIZE || size == type->dims[i];
    }
    return fitting;
}

static void index_ports(Arena *arena, DeclaredPorts ports, Names *by_name) {
    FOR_EACH (port, ports) {
        names_set(arena, by_name, bytes_of_text(port->name), port);
    }
}

// Of each port that has a dynamic axis with a name.
static json_t *name_axes(const Names *by_name, const Port *ports, int count) {
    json_t *by_port = json_object();
    for (const Port *port = ports; port < ports + count; port++) {
        const DeclaredPort *declared =
            port->name ? names_find(by_name, bytes_of_text(port->name)) : NULL;
        int rank = declared && fits(declared, &port->type) ? port->type.rank : 0;
        SCOPED(Json) names = json_array();
        bool has_name = false;
        for (int i = 0; i < rank; i++) {
            const char *name =
                port->type.dims[i] == DYNAMIC_SIZE ? declared->axes.items[i].name : "";
            json_array_append_new(names, json_of_text(name));
            has_name |= *name != 0;
        }
        if (has_name) {
            set_by_text(by_port, port->name, json_incref(names));
        }
    }
    return by_port;
}

static Status add_function(Arena *arena, const Model *model, const Graph *graph, json_t *functions,
                           Error *error) {
    Declaration declaration;
    TRY(onnx_declaration(model, arena, &declaration, error));
    Names inputs = {0};
    Names outputs = {0};
    index_ports(arena, declaration.inputs, &inputs);
    index_ports(arena, declaration.initializers, &inputs);
    index_ports(arena, declaration.outputs, &outputs);
    json_t *function = describe_model(&declaration);
    json_object_set_new(function, "inputs",
                        name_axes(&inputs, graph->arguments.items, graph->arguments.count));
    json_object_set_new(function, "outputs",
                        name_axes(&outputs, graph->results.items, graph->results.count));
    set_by_text(functions, graph->function, function);
    return STATUS_OK;
}

// NULL unless the function comes from an ONNX file.
static const Model *model_of(const ModelFile *file, const char *function) {
    FOR_EACH (part, file->model.parts) {
        if (strcmp((*part)->function, function) == 0) {
            return &(*part)->model;
        }
    }
    return file->model.onnx && strcmp(function, SAMPLER_FUNCTION) != 0 ? &file->model : NULL;
}

Status declared_attach(ModelFile *file, Error *error) {
    json_t *functions = file->declared = json_object();
    FOR_EACH (function, file->functions) {
        const Model *model = model_of(file, function->recipe.function);
        TRY(model ? add_function(&file->arena, model, function->graph, functions, error)
                  : STATUS_OK);
    }
    if (json_object_size(functions) == 0) {
        return STATUS_OK;
    }
    const char *text = NULL;
    TRY(json_to_text(&file->arena, functions, &text, error));
    return model_file_attach(file, MANIFEST_DECLARED_FILE, bytes_of_text(text), error);
}

static NamedType describe_port(const json_t *by_port, const Port *port) {
    NamedType described = {port->name, port->type};
    const json_t *names = json_object_get(by_port, port->name);
    for (int i = 0; i < port->type.rank; i++) {
        described.axes[i] = json_string_value(json_array_get(names, (size_t)i));
    }
    return described;
}

void declared_ports(const json_t *declared, const Graph *graph, Arena *arena, NamedTypes *inputs,
                    NamedTypes *results) {
    const json_t *function = json_object_get(declared, graph->function);
    FOR_EACH (port, graph->arguments) {
        if (port->tensor->node->kind == NODE_INPUT) {
            PUSH(arena, inputs, describe_port(json_object_get(function, "inputs"), port));
        }
    }
    FOR_EACH (port, graph->results) {
        PUSH(arena, results, describe_port(json_object_get(function, "outputs"), port));
    }
}
