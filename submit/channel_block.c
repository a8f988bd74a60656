#include "submit/channel_block.h"

#include <stdlib.h>
#include <string.h>

enum { NARROW_BLOCK = 8, WIDE_BLOCK = 16 };

// That of ONNX Runtime on this machine.
static int native_block(void) {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx512f") ? WIDE_BLOCK : NARROW_BLOCK;
#else
    return WIDE_BLOCK;
#endif
}

static Status parse_block(const char *text, int *block, Error *error) {
    bool is_native = strcmp(text, "native") == 0;
    if (!is_native && strcmp(text, "8") != 0 && strcmp(text, "16") != 0) {
        return FAIL(error, STATUS_USAGE, "--channel-block takes 8, 16 or native, not %s", text);
    }
    *block = is_native ? native_block() : (int)strtol(text, NULL, 10);
    return STATUS_OK;
}

// The importer refuses channels that are not padded to whole blocks. The model keeps the block.
static bool fits_block(Model *model, int block) {
    model_assume_channel_block(model, block);
    bool fits = true;
    FOR_EACH (function, model->functions) {
        SCOPED(Arena) scratch = {0};
        Graph *graph = NULL;
        Error ignored;
        fits = fits && model_import(model, *function, &scratch, &graph, &ignored) == STATUS_OK;
    }
    return fits;
}

Status channel_block_settle(Model *model, const char *given, Error *error) {
    int block = NARROW_BLOCK;
    TRY(given ? parse_block(given, &block, error) : STATUS_OK);
    if (!model_assume_channel_block(model, block) || given) {
        return STATUS_OK;
    }
    bool fits_narrow = fits_block(model, NARROW_BLOCK);
    bool fits_wide = fits_block(model, WIDE_BLOCK);
    // If neither fits, the import that follows says why.
    model_assume_channel_block(model, fits_wide ? WIDE_BLOCK : NARROW_BLOCK);
    if (fits_narrow && fits_wide) {
        return FAIL(error, STATUS_USAGE,
                    "%s was saved by ONNX Runtime at ORT_ENABLE_ALL, so the layout of its weights "
                    "depends on the CPU that saved it, which the file does not record. Use the "
                    "original model, or save it at ORT_ENABLE_EXTENDED. Otherwise give "
                    "--channel-block=8 if that CPU was an x86-64 without AVX-512, 16 if it was any "
                    "other, or native if it was this one",
                    model->path);
    }
    return STATUS_OK;
}
