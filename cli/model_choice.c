#include "cli/model_choice.h"

#include "cli/prompts.h"
#include "runner/bundle.h"

Status model_choice_open(ModelFile *file, const Invocation *invocation, Error *error) {
    const char *path = invocation->operands.items[0];
    if (bundle_is_path(path)) {
        return FAIL(error, STATUS_INVALID,
                    "%s is a bundle, which is already built: %s takes a .mlir or .onnx file", path,
                    invocation->command->name);
    }
    int64_t replicas = 0;
    TRY(flag_integer(invocation, FLAG_REPLICAS, 1, MAX_REPLICAS, &replicas, error));
    ModelOptions options = {path,
                            invocation->flags[FLAG_WEIGHTS],
                            invocation->flags[FLAG_DIM],
                            (int)replicas,
                            flag_text(invocation, FLAG_QUANTIZE, NULL),
                            invocation->flags[FLAG_FILE],
                            prompts_are_given(invocation)};
    return model_file_open(file, &options, error);
}
