// The model's file that a command's first operand and its flags choose.
#pragma once

#include "cli/command.h"
#include "submit/model_file.h"

// The flags that model_choice_open reads, and those of them that repeat.
#define MODEL_FLAGS \
    (MODEL_LISTS | FLAG_BIT(REPLICAS) | FLAG_BIT(QUANTIZE) | FLAG_BIT(CHANNEL_BLOCK))
#define MODEL_LISTS \
    (FLAG_BIT(WEIGHTS) | FLAG_BIT(DIM) | FLAG_BIT(RANK) | FLAG_BIT(OVERRIDE) | FLAG_BIT(FILE))

Status model_choice_open(ModelFile *file, const Invocation *invocation, Error *error);
// The same, for a call whose inputs are known.
Status model_choice_open_for(ModelFile *file, const Invocation *invocation, CallPreview call,
                             Error *error);
// Passes on the `status` of opening the operand as a reference, and adds to a failure how to name
// a file or folder that is spelled the same.
Status model_choice_explain(const Invocation *invocation, Status status, Error *error);
// STATUS_USAGE if one of those flags is given, for an operand that is built already.
Status model_choice_refuse_flags(const Invocation *invocation, Error *error);
