// How users name a build: NAME (its newest good build), NAME:TAG or NAME@BUILD.
#pragma once

#include <stdint.h>

#include "base/error.h"

enum { NAME_LIMIT_BYTES = 128 };

// The name by which a runner pulls the short-lived builds that it times while tuning. No model can
// have it.
#define TRIAL_NAME "_trial"

typedef struct {
    char name[NAME_LIMIT_BYTES + 1];
    char tag[NAME_LIMIT_BYTES + 1]; // "" if there is none
    int64_t build;                  // 0 if there is none
} Reference;

// A name or a tag starts with an ASCII letter or digit, and goes on with those and ". _ -", so it
// is safe as it stands in a path or a URL. `what` is for the message.
Status name_check(const char *what, const char *text, Error *error);
Status reference_parse(const char *text, Reference *reference, Error *error);
// Whether an operand that may be either is the path of a model, and not a reference. A model's name
// cannot end as a model's file does. It never looks at the disk, so no folder shadows a name.
bool reference_is_path(const char *text);

typedef struct {
    char text[(2 * NAME_LIMIT_BYTES) + 32];
} ReferenceText;

ReferenceText reference_text(const Reference *reference);
