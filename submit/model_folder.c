#include "submit/model_folder.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/file.h"

// Any project may have an onnx/ and a config.json, which is then not the model's to upload.
static const char *const SIGNS_OF_A_MODEL[] = {"tokenizer.json", "tokenizer_config.json",
                                               "preprocessor_config.json"};

static int compare_names(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

TextList folder_list(Arena *arena, const char *folder, const char *ending) {
    TextList names = {0};
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, compare_names);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        // macOS leaves a hidden "._" file beside each that it copies.
        if (name[0] != '.' && strlen(name) >= strlen(ending) &&
            strcasecmp(name + strlen(name) - strlen(ending), ending) == 0) {
            PUSH(arena, &names, arena_format(arena, "%s", name));
        }
        free(entries[i]);
    }
    free((void *)entries);
    return names;
}

const char *folder_own_name(Arena *arena, const char *folder) {
    Path real;
    return realpath(folder, real.text) ? arena_format(arena, "%s", basename(real.text)) : "";
}

bool folder_has(Arena *arena, const char *folder, const char *name) {
    return lstat(arena_format(arena, "%s/%s", folder, name), &(struct stat){0}) == 0;
}

const char *folder_above_onnx(Arena *arena, const char *folder) {
    Path real;
    if (!realpath(folder, real.text) || strcmp(basename(real.text), "onnx") != 0) {
        return NULL;
    }
    const char *top = arena_format(arena, "%s", path_parent(real.text).text);
    for (size_t i = 0; i < COUNT_OF(SIGNS_OF_A_MODEL); i++) {
        if (folder_has(arena, top, SIGNS_OF_A_MODEL[i])) {
            return top;
        }
    }
    return NULL;
}

Status folder_refuse(Arena *arena, const char *folder, Error *error) {
    TextList names = folder_list(arena, folder, "");
    FOR_EACH (name, names) {
        const char *path = arena_format(arena, "%s/%s", folder, *name);
        SCOPED(MappedFile) missing = {0};
        TRY(strstr(*name, ".safetensors") && !file_exists(path) ? file_map(path, &missing, error)
                                                                : STATUS_OK);
    }
    TextList files = folder_list(arena, folder, ".gguf");
    if (files.count) {
        return FAIL(error, STATUS_INVALID,
                    "give the GGUF file instead of its folder, such as %s/%s", folder,
                    files.items[0]);
    }
    TextList snapshots = folder_list(arena, arena_format(arena, "%s/snapshots", folder), "");
    if (snapshots.count) {
        return FAIL(error, STATUS_INVALID,
                    "this is a Hugging Face cache folder: give one of its snapshots, such as "
                    "%s/snapshots/%s",
                    folder, snapshots.items[0]);
    }
    return FAIL(error, STATUS_INVALID,
                "%s holds no model: a folder needs ONNX files, or config.json and "
                "model.safetensors",
                folder);
}
