#include "submit/attachments.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "artifacts/manifest.h"
#include "base/python_json.h"
#include "base/text.h"
#include "submit/model_folder.h"

typedef enum {
    USE_NONE,           // croft only carries it
    USE_JSON,           // croft reads it
    USE_SLOW_TOKENIZER, // transformers can make a tokenizer.json of it
} Use;

static const struct {
    const char *name;
    Use use;
} PUBLISHED[] = {
    {"added_tokens.json"},
    {"chat_template.jinja"},
    {"chat_template.json", USE_JSON},
    {"config.json", USE_JSON},
    {"config_sentence_transformers.json", USE_JSON},
    {"genai_config.json", USE_JSON},
    {"generation_config.json", USE_JSON},
    {"merges.txt"},
    {"modules.json", USE_JSON},
    {"normalizer.json"},
    {"preprocessor_config.json"},
    {"processor_config.json"},
    {"sentence_bert_config.json", USE_JSON},
    {"special_tokens_map.json", USE_JSON},
    {"spiece.model", USE_SLOW_TOKENIZER},
    {"tokenizer.json", USE_JSON},
    {"tokenizer.model", USE_SLOW_TOKENIZER},
    {"tokenizer_config.json", USE_JSON},
    {"vocab.json", USE_SLOW_TOKENIZER},
    {"vocab.txt", USE_SLOW_TOKENIZER},
    {"1_Pooling/config.json", USE_JSON},
    {"2_Dense/config.json"},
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
    PUSH(&file->arena, &file->attached, (AttachedFile){path, name});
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

static const char *name_in_build(Arena *arena, const char *path) {
    const char *folder = folder_own_name(arena, path_parent(path).text);
    bool is_of_module =
        fnmatch("[0-9]_Pooling", folder, 0) == 0 || fnmatch("[0-9]_Dense", folder, 0) == 0;
    return is_of_module ? arena_format(arena, "%s/%s", folder, basename(path)) : basename(path);
}

Status model_file_attach_paths(ModelFile *file, TextList paths, Error *error) {
    int first = file->attached.count;
    FOR_EACH (path, paths) {
        const char *name = name_in_build(&file->arena, *path);
        for (int i = first; i < file->attached.count; i++) {
            if (strcmp(file->attached.items[i].name, name) == 0) {
                return FAIL(error, STATUS_USAGE, "%s and %s would both be called %s in the build",
                            file->attached.items[i].path, *path, name);
            }
        }
        TRY(attach_path(file, *path, name, error));
    }
    return STATUS_OK;
}

Status model_file_attach_folder(ModelFile *file, const char *folder, Error *error) {
    Arena *arena = &file->arena;
    for (size_t i = 0; i < COUNT_OF(PUBLISHED); i++) {
        const char *name = PUBLISHED[i].name;
        Path inner = path_parent(name);
        bool is_cut_off = folder_has(arena, folder, inner.text) &&
                          !file_exists(arena_format(arena, "%s/%s", folder, inner.text));
        if (is_cut_off || folder_has(arena, folder, name)) {
            const char *path = arena_format(arena, "%s/%s", folder, is_cut_off ? inner.text : name);
            TRY(attach_path(file, path, name, error));
        }
    }
    return STATUS_OK;
}

void attachments_list_published(Arena *arena, const char *folder, TextList *paths) {
    for (size_t i = 0; i < COUNT_OF(PUBLISHED); i++) {
        PUSH(arena, paths, arena_format(arena, "%s/%s", folder, PUBLISHED[i].name));
    }
}

// The one that the build gets; NULL if there is none.
static const AttachedFile *find_attached(const ModelFile *file, const char *name) {
    const AttachedFile *last = NULL;
    FOR_EACH (attached, file->attached) {
        last = strcmp(attached->name, name) == 0 ? attached : last;
    }
    return last;
}

static Status check_json(const AttachedFile *attached, Error *error) {
    json_error_t fault;
    SCOPED(Json) json = python_json_parse(attached->file.bytes, &fault);
    return json ? STATUS_OK
                : FAIL(error, STATUS_INVALID, "%s is not JSON, or is cut short: line %d: %s",
                       attached->path, fault.line, fault.text);
}

Status model_file_check_contents(const ModelFile *file, Error *error) {
    const AttachedFile *slow = NULL;
    for (size_t i = 0; i < COUNT_OF(PUBLISHED); i++) {
        const AttachedFile *attached = find_attached(file, PUBLISHED[i].name);
        TRY(attached && PUBLISHED[i].use == USE_JSON ? check_json(attached, error) : STATUS_OK);
        slow = attached && PUBLISHED[i].use == USE_SLOW_TOKENIZER ? attached : slow;
    }
    if (slow && !find_attached(file, "tokenizer.json")) {
        fprintf(stderr,
                "croft: warning: the model will take token ids but no text, since croft needs "
                "tokenizer.json and cannot read %s. To create it, run "
                "transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)\n",
                slow->name);
    }
    return STATUS_OK;
}

Status model_file_check_attached(const ModelFile *file, Error *error) {
    FOR_EACH (attached, file->attached) {
        TRY(file_check_unchanged(attached->path, &attached->file, error));
    }
    return STATUS_OK;
}
