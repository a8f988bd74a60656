// What a build's config.json, generation_config.json and genai_config.json say about generating.
#pragma once

#include "runner/library/state.h"

typedef struct {
    int64_t context;       // 0 if they do not say
    int64_t short_context; // the longest sequence that longrope's short factors serve, or 0
    CroftSampling sampling;
} Settings;

// The stop tokens live in `arena`.
Status settings_read(const CroftModel *model, Arena *arena, Settings *settings, Error *error);
