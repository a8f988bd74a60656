#include "submit/attachments.h"

#include <string.h>

#include "artifacts/manifest.h"
#include "base/text.h"

static const char *const PUBLISHED_NAMES[] = {
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "config.json",
    "genai_config.json",
    "generation_config.json",
    "merges.txt",
    "normalizer.json",
    "preprocessor_config.json",
    "processor_config.json",
    "sentence_bert_config.json",
    "special_tokens_map.json",
    "spiece.model",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
    "1_Pooling/config.json",
};

static Status check_name(const char *name, Error *error) {
    SCOPED(Json) spelled = json_string(name);
    bool good = spelled != NULL;
    for (const char *at = name; *at; at++) {
        good &= !text_control_bytes(at);
    }
    return good ? STATUS_OK
                : FAIL(error, STATUS_INVALID,
                       "a file's name must be UTF-8, with no control characters");
}

Status model_file_attach(ModelFile *file, const char *name, Bytes contents, Error *error) {
    TRY(check_name(name, error));
    ModelTensor tensor = {arena_format(&file->arena, MANIFEST_FILE_PREFIX "%s", name),
                          {ELEMENT_U8, 1, {(int64_t)contents.size}},
                          contents};
    ModelTensor *earlier = model_file_find_weight(file, tensor.name);
    if (earlier) {
        *earlier = tensor;
    } else {
        model_file_add_weights(file, (ModelTensors){&tensor, 1});
    }
    return STATUS_OK;
}

static Status attach_path(ModelFile *file, const char *path, const char *name, Error *error) {
    PUSH(&file->arena, &file->attached, (AttachedFile){path});
    MappedFile *mapped = &file->attached.items[file->attached.count - 1].file;
    TRY(file_map(path, mapped, error));
    if (model_is_lfs_pointer(mapped->bytes)) {
        return FAIL(error, STATUS_INVALID,
                    "%s: this is a Git LFS pointer, and not the file: run `git lfs pull`", path);
    }
    return model_file_attach(file, name, mapped->bytes, error) == STATUS_OK
               ? STATUS_OK
               : error_prefix(error, "%s", path);
}

Status model_file_attach_paths(ModelFile *file, TextList paths, Error *error) {
    for (int i = 0; i < paths.count; i++) {
        const char *name = basename(paths.items[i]);
        for (int j = 0; j < i; j++) {
            if (strcmp(basename(paths.items[j]), name) == 0) {
                return FAIL(error, STATUS_USAGE, "%s and %s would both be called %s in the build",
                            paths.items[j], paths.items[i], name);
            }
        }
        TRY(attach_path(file, paths.items[i], name, error));
    }
    return STATUS_OK;
}

Status model_file_attach_folder(ModelFile *file, const char *folder, Error *error) {
    for (size_t i = 0; i < COUNT_OF(PUBLISHED_NAMES); i++) {
        const char *path = arena_format(&file->arena, "%s/%s", folder, PUBLISHED_NAMES[i]);
        TRY(file_exists(path) ? attach_path(file, path, PUBLISHED_NAMES[i], error) : STATUS_OK);
    }
    return STATUS_OK;
}

Status model_file_check_attached(const ModelFile *file, Error *error) {
    FOR_EACH (attached, file->attached) {
        TRY(file_check_unchanged(attached->path, &attached->file, error));
    }
    return STATUS_OK;
}
