// A schedule's record: the decisions that, with an executable and a target, fix its kernel.
//
//     record   = setting, separated by spaces
//     setting  = [STAGE "."] NAME "=" VALUE        as in "kind=gemm tile=6x16" or "2.lanes=8"
//
// A record may leave decisions out. Those are then the cost model's.
#pragma once

#include "base/buffer.h"

typedef struct {
    const char *name; // with its stage
    const char *value;
} Setting;

typedef LIST(Setting) Settings;

Status settings_parse(Arena *arena, const char *text, Settings *record, Error *error);
const char *settings_text(Arena *arena, const Settings *record);
// The value of a setting, or NULL.
const char *settings_find(const Settings *record, const char *name);
