#include "submit/onnx_folder.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "artifacts/reference.h"
#include "compiler/import/parts.h"

static const char ENDING[] = ".onnx";

// macOS leaves a hidden "._" file beside each that it copies.
static int is_model(const struct dirent *entry) {
    const char *ending = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && ending && strcasecmp(ending, ENDING) == 0;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

// None if it is no folder.
static TextList list_models(Arena *arena, const char *folder) {
    TextList names = {0};
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_model, NULL);
    for (int i = 0; i < count; i++) {
        PUSH(arena, &names, arena_format(arena, "%s", entries[i]->d_name));
        free(entries[i]);
    }
    free((void *)entries);
    if (names.count) {
        qsort((void *)names.items, (size_t)names.count, sizeof(const char *), compare_names);
    }
    return names;
}

bool onnx_folder_is_one(const char *path) {
    SCOPED(Arena) arena = {0};
    return list_models(&arena, path).count > 0;
}

Status onnx_folder_parse(ModelFile *file, Error *error) {
    Arena *arena = &file->arena;
    const char *folder = file->path;
    TextList names = list_models(arena, folder);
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
