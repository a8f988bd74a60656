#include "compiler/import/source.h"

#include <string.h>

#include "compiler/import/language/language.h"
#include "compiler/import/mlir/module.h"
#include "compiler/import/onnx/file.h"
#include "compiler/import/parts.h"

// Copies text with each run of spaces and comments as one space, or one line break if it has any.
typedef struct {
    Arena *arena;
    Source *source;
    Buffer text;
    int line;     // in the user's file
    char pending; // the space or line break that the next word follows, or 0
} Writer;

static void begin_word(Writer *writer) {
    if (writer->text.size && writer->pending) {
        buffer_append(&writer->text, &writer->pending, 1);
    }
    if (!writer->text.size || writer->pending == '\n') {
        PUSH(writer->arena, &writer->source->lines, writer->line);
    }
    writer->pending = 0;
}

static bool is_space(char character) {
    return character == ' ' || character == '\t' || character == '\r' || character == '\n';
}

static bool starts_comment(const char *at, const char *end) {
    return at[0] == '/' && at + 1 < end && at[1] == '/';
}

// Up to the next space or comment that is not in a string.
static const char *word_end(const char *at, const char *end) {
    for (bool quoted = false; at < end && (quoted || !(is_space(*at) || starts_comment(at, end)));
         at++) {
        quoted ^= *at == '"';
        at += quoted && *at == '\\' && at + 1 < end;
    }
    return at;
}

static void copy_text(Writer *writer, const char *at, const char *end) {
    while (at < end) {
        if (starts_comment(at, end)) {
            while (at < end && *at != '\n' && *at != '\r') {
                at++;
            }
        } else if (is_space(*at)) {
            writer->line += *at == '\n';
            writer->pending = *at++ == '\n' || writer->pending == '\n' ? '\n' : ' ';
        } else {
            const char *start = at;
            at = word_end(at, end);
            begin_word(writer);
            buffer_append(&writer->text, start, (size_t)(at - start));
        }
    }
}

static void skip_text(Writer *writer, const char *at, const char *end) {
    for (; (at = memchr(at, '\n', (size_t)(end - at))); at++) {
        writer->line++;
    }
}

static void write_name(Writer *writer, const char *name) {
    begin_word(writer);
    buffer_format(&writer->text, "loc(\"");
    for (const char *at = name; *at; at++) {
        bool plain = (unsigned char)*at >= ' ' && *at != '"' && *at != '\\';
        buffer_format(&writer->text, plain ? "%c" : "\\%02X", (unsigned char)*at);
    }
    buffer_format(&writer->text, "\")");
}

// A small resource goes into the text, since the blobs at the end of the file do not.
static void write_hex(Writer *writer, const Attribute *dense) {
    TensorType type = mlir_plain_type(dense->type);
    int64_t bytes = tensor_type_bytes(&type);
    begin_word(writer);
    buffer_format(&writer->text, "dense<\"0x");
    for (int64_t i = 0; i < bytes; i++) {
        buffer_format(&writer->text, "%02X", dense->data[i]);
    }
    buffer_format(&writer->text, "\">");
}

static void write_cut(Writer *writer, const Cut *cut) {
    const Attribute *dense = cut->dense;
    if (dense && dense->weight) {
        begin_word(writer);
        buffer_format(&writer->text, "dense_resource<weight>");
    } else if (dense && dense->text && dense->data) {
        write_hex(writer, dense);
    } else if (dense) {
        copy_text(writer, cut->start, cut->end);
        return;
    } else if (cut->argument && cut->argument->name) {
        write_name(writer, cut->argument->name);
    } else if (writer->pending == ' ') {
        writer->pending = 0;
    }
    skip_text(writer, cut->start, cut->end);
}

Status model_source(Model *model, Source *source, Error *error) {
    if (model->parts.count) {
        *source = (Source){0};
        return parts_source(model, &source->text, error);
    }
    if (model->language) {
        *source = (Source){model->language->source};
        return STATUS_OK;
    }
    if (!model->module) {
        *source = (Source){model->onnx ? onnx_source(model->onnx) : model->dumped};
        return STATUS_OK;
    }
    const Module *module = model->module;
    const char *at = (const char *)module->report.text.data;
    const char *end = at + module->report.text.size;
    *source = (Source){0};
    Writer writer = {&model->arena, source, .line = 1};
    FOR_EACH (cut, module->cuts) {
        copy_text(&writer, at, cut->start);
        write_cut(&writer, cut);
        at = cut->end;
    }
    copy_text(&writer, at, end);
    buffer_append(&writer.text, "\n", 1);
    if (module->chosen_replicas) {
        buffer_format(&writer.text, REPLICAS_ALIAS " = %d\n", module->chosen_replicas);
    }
    SCOPED(Buffer) text = writer.text;
    TRY(buffer_status(&text, error));
    source->text = (Bytes){arena_copy(&model->arena, text.data, text.size), text.size};
    return STATUS_OK;
}
