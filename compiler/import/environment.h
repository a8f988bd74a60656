// The SPIR-V environment that a model states for itself, as a target.
#pragma once

#include "artifacts/target.h"
#include "compiler/import/import.h"

// From the first `#spirv.target_env` in the model, wherever it stands. What an environment does not
// limit, such as the number of bindings, is as in the target `vulkan`.
Status model_environment(const Model *model, Target *target, Error *error);
