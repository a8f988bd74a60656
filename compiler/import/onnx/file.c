#include "compiler/import/onnx/file.h"

#include <string.h>

#include "compiler/import/onnx/order.h"
#include "compiler/import/onnx/tensor_data.h"

enum { SHOWN_NAME_BYTES = 200 };

bool onnx_is_file(const char *path, Bytes bytes) {
    const char *suffix = strrchr(path, '.');
    bool starts_with_version = bytes.size > 1 && bytes.data[0] == 0x08 && bytes.data[1] != 0;
    return starts_with_version || (suffix && strcasecmp(suffix, ".onnx") == 0);
}

const char *onnx_printable(Arena *arena, const char *text) {
    size_t length = strnlen(text, SHOWN_NAME_BYTES);
    while (length > 0 && ((unsigned char)text[length] & 0xC0) == 0x80) {
        length--;
    }
    char *copy = arena_copy(arena, text, length);
    for (char *at = copy; *at; at++) {
        *at = (char)((unsigned char)*at < ' ' || *at == 0x7F ? ' ' : *at);
    }
    return copy;
}

const char *onnx_describe_node(Arena *arena, const Onnx__Node *node) {
    const char *op = onnx_printable(arena, node->op);
    if (*node->name || !node->n_outputs) {
        return arena_format(arena, "node \"%s\" (%s)", onnx_printable(arena, node->name), op);
    }
    return arena_format(arena, "the node with output \"%s\" (%s)",
                        onnx_printable(arena, node->outputs[0]), op);
}

Bytes onnx_function_key(Arena *arena, const char *domain, const char *name, const char *overload) {
    return bytes_of_text(arena_format(arena, "%s\n%s\n%s", domain, name, overload));
}

Status onnx_locate(const char *path, Error *error) {
    error_prefix(error, "%s: error", path);
    error->located = true;
    return error->status;
}

static void list_graph(OnnxFile *file, Onnx__Graph *graph);

static void list_attribute(OnnxFile *file, Onnx__Attribute *attribute) {
    if (attribute->tensor) {
        PUSH(file->arena, &file->tensors, attribute->tensor);
    }
    if (attribute->graph) {
        list_graph(file, attribute->graph);
    }
}

static void list_node(OnnxFile *file, Onnx__Node *node) {
    PUSH(file->arena, &file->nodes, node);
    node->number = file->nodes.count;
    node->has_number = false;
    FOR_EACH_FIELD(attribute, node, attributes) {
        list_attribute(file, *attribute);
    }
    FOR_EACH_FIELD(attribute, node, prepared) {
        list_attribute(file, *attribute);
    }
}

// Also drops what must not reach the canonical source: metadata holds paths of the user's machine.
static void list_graph(OnnxFile *file, Onnx__Graph *graph) {
    FOR_EACH_FIELD(entry, graph, metadata) {
        // torch.export proves or asserts that the dynamic sizes which meet are equal.
        if (strcmp((*entry)->key, "pkg.torch.export.ExportedProgram.graph_signature") == 0) {
            file->message->has_strict_sizes = file->message->strict_sizes = true;
        }
    }
    graph->n_metadata = 0;
    FOR_EACH_FIELD(output, graph, outputs) {
        (*output)->type = NULL;
    }
    FOR_EACH_FIELD(tensor, graph, initializers) {
        PUSH(file->arena, &file->tensors, *tensor);
    }
    FOR_EACH_FIELD(node, graph, nodes) {
        list_node(file, *node);
    }
}

static Status index_message(OnnxFile *file, Error *error) {
    Onnx__Model *message = file->message;
    if (!message->graph) {
        return FAIL(error, STATUS_INVALID,
                    "the file has no graph: it is truncated, or not an ONNX model");
    }
    // onnx_is_file knows a canonical source by this field.
    message->has_ir_version = true;
    message->ir_version = 1;
    TRY(onnx_order_nodes(file->arena, message, error));
    list_graph(file, message->graph);
    FOR_EACH_FIELD(each, message, functions) {
        Onnx__Function *function = *each;
        names_set(
            file->arena, &file->functions,
            onnx_function_key(file->arena, function->domain, function->name, function->overload),
            function);
        FOR_EACH_FIELD(attribute, function, defaults) {
            list_attribute(file, *attribute);
        }
        FOR_EACH_FIELD(node, function, nodes) {
            list_node(file, *node);
        }
    }
    return STATUS_OK;
}

static Status read_file(OnnxFile *file, Error *error) {
    if (file->bytes.size == 0) {
        return FAIL(error, STATUS_INVALID, "the file is empty");
    }
    if (file->bytes.data[0] == '<' || file->bytes.data[0] == '{') {
        return FAIL(error, STATUS_INVALID,
                    "this is text, such as a web page or JSON, and not an ONNX model");
    }
    TRY(onnx_unpack(file->arena, file->bytes, &file->message, error));
    TRY(index_message(file, error));
    return onnx_decode_tensors(file, error);
}

Status onnx_parse(const char *path, Bytes bytes, Model *model, Error *error) {
    model->onnx = NEW(&model->arena, OnnxFile);
    *model->onnx = (OnnxFile){&model->arena, path, bytes};
    PUSH(&model->arena, &model->functions, "main");
    if (read_file(model->onnx, error) != STATUS_OK) {
        return onnx_locate(path, error);
    }
    // Only a canonical source names weights. Those of a user's file are listed as it is verified.
    FOR_EACH (tensor, model->onnx->tensors) {
        if (*(*tensor)->weight && onnx_type((*tensor)->type).supported) {
            PUSH(&model->arena, &model->tensors,
                 (ModelTensor){(*tensor)->weight, onnx_stored_type(*tensor)});
        }
    }
    return STATUS_OK;
}

Status onnx_fix_dimension(OnnxFile *file, const char *name, int64_t size, Error *error) {
    Names listed = {0};
    SCOPED(Buffer) choices = {0};
    bool found = false;
    FOR_EACH_FIELD(input, file->message->graph, inputs) {
        const Onnx__TensorType *type = (*input)->type ? (*input)->type->tensor : NULL;
        for (size_t i = 0; type && type->shape && i < type->shape->n_dims; i++) {
            Onnx__Dimension *dimension = type->shape->dims[i];
            const char *place = arena_format(file->arena, "%s.%zu", (*input)->name, i);
            const char *choice = *dimension->name ? dimension->name : place;
            if (dimension->has_size && dimension->size >= 0) {
                continue;
            }
            if (strcmp(name, choice) == 0 || strcmp(name, place) == 0) {
                dimension->has_size = found = true;
                dimension->size = size;
            } else if (!names_find(&listed, bytes_of_text(choice))) {
                names_set(file->arena, &listed, bytes_of_text(choice), choice);
                buffer_format(&choices, "%s%s", choices.size ? ", " : "",
                              onnx_printable(file->arena, choice));
                if (choice != place) {
                    buffer_format(&choices, " (%s)", onnx_printable(file->arena, place));
                }
            }
        }
    }
    if (!found) {
        return FAIL(error, STATUS_INVALID, "%s has no dynamic axis called %s; it has: %s",
                    file->path, name, choices.size ? buffer_text(&choices) : "none");
    }
    return STATUS_OK;
}

bool onnx_assume_channel_block(OnnxFile *file, int block) {
    bool needs_one = false;
    FOR_EACH (node, file->nodes) {
        needs_one |= strcmp((*node)->domain, "com.microsoft.nchwc") == 0;
    }
    file->message->has_channel_block = needs_one;
    file->message->channel_block = block;
    return needs_one;
}

Bytes onnx_source(OnnxFile *file) {
    uint8_t *packed = NEW_ARRAY(file->arena, uint8_t, onnx__model__get_packed_size(file->message));
    return (Bytes){packed, onnx__model__pack(file->message, packed)};
}

void onnx_release(OnnxFile *file) {
    FOR_EACH (data, file->data_files) {
        MappedFile_release(&(*data)->file);
    }
}
