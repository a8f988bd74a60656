// What `croft tune` shares with `croft submit --tune`.
#pragma once

#include "cli/prompts.h"

#define TUNING_LISTS (FLAG_BIT(INPUT) | FLAG_BIT(ON) | FLAG_BIT(WITHOUT))
#define TUNING_FLAGS                                                                               \
    (TUNING_LISTS | FLAG_BIT(FUNCTION) | PROMPT_FLAGS | FLAG_BIT(NEW_TOKENS) | FLAG_BIT(SECONDS) | \
     FLAG_BIT(AGAIN) | FLAG_BIT(DEVICE) | FLAG_BIT(THREADS))

// Tunes a build, and moves each --tag to the result. Unless the command prints JSON, it prints what
// it found. `summary` is what `croft tune --json` prints.
Status tune_build(const Invocation *invocation, const char *reference, json_t **summary,
                  Error *error);
