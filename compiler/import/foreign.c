#include "compiler/import/foreign.h"

#include <string.h>
#include <strings.h>

#include "base/arena.h"

// A zip file lists its members at its end.
enum { DIRECTORY_BYTES = 4 << 20 };

typedef struct {
    const char *what;
    size_t offset; // of `magic`
    const char *magic;
    const char *member; // NULL, or part of a name in the zip file that it is
    const char *advice;
} Format;

#define ZIP 0, "PK\x03\x04"

static const char FROM_PICKLE[] =
    "load it into its model in PyTorch, and export that:\n"
    "  torch.onnx.export(model.eval(), example_inputs, \"model.onnx\")";
static const char FROM_KERAS[] =
    "export it to ONNX:\n"
    "  python -c \"import sys, keras; "
    "keras.saving.load_model(sys.argv[1]).export('model.onnx', format='onnx')\" FILE";

// The first row that fits counts.
static const Format FORMATS[] = {
    {"a program saved by torch.export", ZIP, "archive_format",
     "export it to ONNX:\n"
     "  python -c \"import sys, torch; "
     "torch.onnx.export(torch.export.load(sys.argv[1]), f='model.onnx')\" FILE"},
    {"a TorchScript model", ZIP, "/constants.pkl",
     "export it to ONNX:\n"
     "  torch.onnx.export(torch.jit.load(FILE), example_inputs, \"model.onnx\", dynamo=False)"},
    {"a PyTorch checkpoint", ZIP, "/data.pkl", FROM_PICKLE},
    {"a PyTorch checkpoint", 0, "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46", NULL, FROM_PICKLE},
    {"a Keras model", ZIP, "model.weights.h5", FROM_KERAS},
    {"an HDF5 file, as Keras saves a model", 0, "\x89HDF\r\n", NULL, FROM_KERAS},
    {"a TensorFlow Lite model", 4, "TFL3", NULL,
     "convert it to ONNX:\n"
     "  python -m tf2onnx.convert --tflite FILE --output model.onnx"},
    {"a model in ONNX Runtime's own format", 4, "ORTM", NULL,
     "name the .onnx file that it was made from"},
    {"an ExecuTorch program", 4, "ET12", NULL,
     "export its PyTorch model to ONNX:\n"
     "  torch.onnx.export(model.eval(), example_inputs, \"model.onnx\")"},
    {"a safetensors file, which holds only weights", 8, "{\"", NULL,
     "give it as the --weights of a JAX model's StableHLO, or load it into its model in PyTorch "
     "and export that:\n"
     "  model.load_state_dict(safetensors.torch.load_file(FILE))\n"
     "  torch.onnx.export(model.eval(), example_inputs, \"model.onnx\")"},
};

static const char *const ENDINGS[] = {".pt2", ".pt",     ".pth", ".ckpt", ".keras",
                                      ".h5",  ".tflite", ".ort", ".pte",  ".safetensors"};

static bool fits(const Format *format, Bytes file) {
    size_t length = strlen(format->magic);
    if (file.size < format->offset + length ||
        memcmp(file.data + format->offset, format->magic, length) != 0) {
        return false;
    }
    // A mark that is not at the start follows a number, whose last byte is 0 as no text's is.
    if (format->offset && file.data[format->offset - 1] != 0) {
        return false;
    }
    size_t tail = file.size < DIRECTORY_BYTES ? file.size : DIRECTORY_BYTES;
    return !format->member ||
           memmem(file.data + file.size - tail, tail, format->member, strlen(format->member));
}

Status foreign_refuse(const char *path, Bytes file, Error *error) {
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        if (fits(&FORMATS[i], file)) {
            return FAIL(error, STATUS_UNSUPPORTED, "%s is %s: %s", path, FORMATS[i].what,
                        FORMATS[i].advice);
        }
    }
    return STATUS_OK;
}

bool foreign_has_ending(const char *name) {
    const char *ending = strrchr(name, '.');
    for (size_t i = 0; ending && i < COUNT_OF(ENDINGS); i++) {
        if (strcasecmp(ending, ENDINGS[i]) == 0) {
            return true;
        }
    }
    return false;
}
