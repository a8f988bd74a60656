#include "cli/model_choice.h"

#include "base/file.h"
#include "cli/prompts.h"
#include "runner/cache/bundle.h"

Status model_choice_open(ModelFile *file, const Invocation *invocation, Error *error) {
    return model_choice_open_for(file, invocation, (CallPreview){0}, error);
}

Status model_choice_open_for(ModelFile *file, const Invocation *invocation, CallPreview call,
                             Error *error) {
    const char *path = invocation->operands.items[0];
    if (bundle_is_path(path)) {
        return FAIL(error, STATUS_INVALID,
                    "%s is a bundle, which is already built: %s takes a model's file or folder",
                    path, invocation->command->name);
    }
    int64_t replicas = 0;
    TRY(flag_integer(invocation, FLAG_REPLICAS, 1, MAX_REPLICAS, &replicas, error));
    ModelOptions options = {path,
                            invocation->flags[FLAG_WEIGHTS],
                            invocation->flags[FLAG_DIM],
                            (int)replicas,
                            flag_text(invocation, FLAG_QUANTIZE, NULL),
                            invocation->flags[FLAG_FILE],
                            prompts_are_given(invocation),
                            .ranks = invocation->flags[FLAG_RANK],
                            .overrides = invocation->flags[FLAG_OVERRIDE],
                            .call = call,
                            .channel_block = flag_text(invocation, FLAG_CHANNEL_BLOCK, NULL)};
    return model_file_open(file, &options, error);
}

Status model_choice_explain(const Invocation *invocation, Status status, Error *error) {
    const char *operand = invocation->operands.items[0];
    if ((status != STATUS_NOT_FOUND && status != STATUS_USAGE) || bundle_is_path(operand) ||
        !file_exists(operand)) {
        return status;
    }
    Error cause = *error;
    return FAIL(error, status, "%s. To use the file or folder of that name, write ./%s",
                cause.message, operand);
}

Status model_choice_refuse_flags(const Invocation *invocation, Error *error) {
    static const Flag OF_FILES[] = {FLAG_WEIGHTS,  FLAG_DIM,      FLAG_RANK, FLAG_OVERRIDE,
                                    FLAG_REPLICAS, FLAG_QUANTIZE, FLAG_FILE, FLAG_CHANNEL_BLOCK};
    for (size_t i = 0; i < COUNT_OF(OF_FILES); i++) {
        if (flag_given(invocation, OF_FILES[i])) {
            return FAIL(error, STATUS_USAGE,
                        "--%s applies only to a model's file, and %s is already built: give the "
                        "flag to `croft submit`",
                        flag_info(OF_FILES[i])->name, invocation->operands.items[0]);
        }
    }
    return STATUS_OK;
}
