#include "submit/onnx_folder.h"

#include <string.h>
#include <strings.h>

#include "artifacts/reference.h"
#include "compiler/import/parts.h"
#include "submit/model_folder.h"

static const char ENDING[] = ".onnx";

bool onnx_folder_is_one(const char *path) {
    SCOPED(Arena) arena = {0};
    return folder_list(&arena, path, ENDING).count > 0;
}

// A file's name less its variant, such as _fp16 or _qint8_avx512.
static const char *part_of(Arena *arena, const char *name) {
    static const char *const LAST_WORDS[] = {"model_merged", "model"};
    for (size_t i = 0; i < COUNT_OF(LAST_WORDS); i++) {
        const char *found = strstr(name, LAST_WORDS[i]);
        if (found) {
            return arena_copy(arena, name, (size_t)(found - name) + strlen(LAST_WORDS[i]));
        }
    }
    return name;
}

// Sorting puts the variants of a part side by side, and the plain one first.
static Status refuse_variants(Arena *arena, const char *folder, TextList names, Error *error) {
    for (int i = 1; i < names.count; i++) {
        if (strcmp(part_of(arena, names.items[i - 1]), part_of(arena, names.items[i])) == 0) {
            return FAIL(error, STATUS_INVALID,
                        "the folder has several variants of the model: give one file, such as "
                        "%s/%s, or download only one variant of each file",
                        folder, names.items[i - 1]);
        }
    }
    return STATUS_OK;
}

Status onnx_folder_parse(ModelFile *file, const char *folder, Error *error) {
    Arena *arena = &file->arena;
    TextList names = folder_list(arena, folder, ENDING);
    TRY(folder_above_onnx(arena, folder) ? refuse_variants(arena, folder, names, error)
                                         : STATUS_OK);
    if (names.count == 1) {
        file->path = arena_format(arena, "%s/%s", folder, names.items[0]);
        TRY(file_map(file->path, &file->file, error));
        return model_parse(file->path, file->file.bytes, &file->model, error);
    }
    file->model.path = folder;
    FOR_EACH (name, names) {
        const char *path = arena_format(arena, "%s/%s", folder, *name);
        const char *function = arena_copy(arena, *name, strlen(*name) - strlen(ENDING));
        if (name_check("function's name", function, error) != STATUS_OK) {
            return error_prefix(error, "%s", path);
        }
        if (name > names.items && strcasecmp(name[-1], *name) == 0) {
            return FAIL(error, STATUS_INVALID, "%s has two models called %s", folder, function);
        }
        TRY(parts_add_file(&file->model, function, path, error));
    }
    return STATUS_OK;
}
