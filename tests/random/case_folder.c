#include "tests/random/case_folder.h"

#include "base/file.h"
#include "base/npy.h"

static Status write_weights(const char *path, Generator *generator,
                            const ReferenceTensor *arguments, Error *error) {
    SCOPED(Buffer) header = {0};
    SCOPED(Buffer) data = {0};
    for (int i = 0; i < generator->arguments.count; i++) {
        const Term *term = &generator->arguments.items[i];
        if (!term->is_weight) {
            continue;
        }
        size_t start = data.size;
        buffer_append(&data, arguments[i].data, (size_t)tensor_type_bytes(&term->type));
        buffer_format(&header, "%s\"v%d\":{\"dtype\":\"%s\",\"shape\":[%s],",
                      header.size ? "," : "{", term->number,
                      element_info(term->type.element)->safetensors,
                      list_text(generator, term->type.dims, term->type.rank));
        buffer_format(&header, "\"data_offsets\":[%zu,%zu]}", start, data.size);
    }
    if (header.size == 0) {
        return STATUS_OK;
    }
    buffer_format(&header, "}");
    TRY(buffer_status(&header, error));
    TRY(buffer_status(&data, error));
    uint64_t length = header.size;
    Bytes parts[] = {
        {(const uint8_t *)&length, sizeof length}, buffer_bytes(&header), buffer_bytes(&data)};
    return file_write(path, parts, COUNT_OF(parts), error);
}

static Status write_tensor(const char *path, const ReferenceTensor *tensor, Error *error) {
    return npy_write(path, &(HostTensor){tensor->type, tensor->data}, error);
}

static Status write_text(const char *path, const Buffer *text, Error *error) {
    TRY(buffer_status(text, error));
    return file_write(path, &(Bytes){text->data, text->size}, 1, error);
}

Status case_folder_write(const char *folder, Generator *generator, const ReferenceTensor *arguments,
                         const ReferenceTensor *results, Error *error) {
    TRY(file_make_folders(folder, error));
    TRY(write_text(TEXT("%s/model.mlir", folder), &generator->text, error));
    TRY(write_weights(TEXT("%s/weights.safetensors", folder), generator, arguments, error));
    for (int i = 0, inputs = 0; i < generator->arguments.count; i++) {
        if (!generator->arguments.items[i].is_weight) {
            TRY(write_tensor(TEXT("%s/input%d.npy", folder, inputs++), &arguments[i], error));
        }
    }
    SCOPED(Buffer) tolerances = {0};
    for (int i = 0; i < generator->results.count; i++) {
        TRY(write_tensor(TEXT("%s/expected%d.npy", folder, i), &results[i], error));
        buffer_format(&tolerances, "%.17g\n", generator->results.items[i].error);
    }
    return write_text(TEXT("%s/tolerances.txt", folder), &tolerances, error);
}
