#include "compiler/import/declaration.h"

#include <string.h>

#include "compiler/import/onnx/tensor_data.h"

static const char *spell_type(Arena *arena, const Onnx__DeclaredType *type) {
    if (type && type->tensor) {
        return arena_format(arena, "tensor(%s)", onnx_type(type->tensor->element).name);
    }
    const Onnx__DeclaredItem *item = type && type->sequence ? type->sequence : NULL;
    item = type && type->maybe ? type->maybe : item;
    const Onnx__DeclaredMap *map = type ? type->map : NULL;
    const char *inner = item || map ? spell_type(arena, item ? item->type : map->value) : NULL;
    if (!inner) {
        return NULL;
    }
    return item ? arena_format(arena, "%s(%s)", type->maybe ? "optional" : "seq", inner)
                : arena_format(arena, "map(%s,%s)", onnx_type(map->key).name, inner);
}

static DeclaredPort read_port(Arena *arena, const Onnx__DeclaredPort *port) {
    const Onnx__Shape *shape = port->type && port->type->tensor ? port->type->tensor->shape : NULL;
    DeclaredPort declared = {port->name, spell_type(arena, port->type), shape != NULL};
    for (size_t i = 0; shape && i < shape->n_dims; i++) {
        const Onnx__Dimension *axis = shape->dims[i];
        bool is_static = axis->has_size && axis->size >= 0;
        PUSH(arena, &declared.axes,
             (DeclaredAxis){is_static ? axis->size : DYNAMIC_SIZE, axis->name});
    }
    return declared;
}

static void read_ports(Arena *arena, const Onnx__DeclaredGraph *graph, Declaration *declaration) {
    Names initializers = {0};
    FOR_EACH_FIELD(tensor, graph, initializers) {
        names_set(arena, &initializers, bytes_of_text((*tensor)->name), *tensor);
    }
    FOR_EACH_FIELD(input, graph, inputs) {
        bool has_value = names_find(&initializers, bytes_of_text((*input)->name)) != NULL;
        DeclaredPorts *ports = has_value ? &declaration->initializers : &declaration->inputs;
        PUSH(arena, ports, read_port(arena, *input));
    }
    FOR_EACH_FIELD(output, graph, outputs) {
        PUSH(arena, &declaration->outputs, read_port(arena, *output));
    }
}

static void list_data_files(Arena *arena, const OnnxFile *file, TextList *paths) {
    Names listed = {0};
    FOR_EACH (tensor, file->tensors) {
        FOR_EACH_FIELD(entry, *tensor, external) {
            Bytes location = bytes_of_text((*entry)->value);
            if ((*tensor)->location == LOCATION_EXTERNAL &&
                strcmp((*entry)->key, "location") == 0 && !names_find(&listed, location)) {
                names_set(arena, &listed, location, *entry);
                PUSH(arena, paths, (*entry)->value);
            }
        }
    }
}

Status onnx_declaration(const Model *model, Arena *arena, Declaration *declaration, Error *error) {
    Onnx__DeclaredModel *message = NULL;
    if (onnx_unpack_declared(arena, model->onnx->bytes, &message, error) != STATUS_OK) {
        return onnx_locate(model->onnx->path, error);
    }
    const Onnx__DeclaredGraph *graph = message->graph;
    *declaration = (Declaration){message->producer,    message->domain,    graph->name,
                                 message->description, graph->description, message->version};
    FOR_EACH_FIELD(entry, message, metadata) {
        PUSH(arena, &declaration->metadata, (DeclaredEntry){(*entry)->key, (*entry)->value});
    }
    read_ports(arena, graph, declaration);
    list_data_files(arena, model->onnx, &declaration->data_files);
    return STATUS_OK;
}
