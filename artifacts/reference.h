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

// A tag, or the name of anything but a model, starts with an ASCII letter or digit, and goes on
// with those and ". _ -", so it is safe as it stands in a path or a URL. `what` is for the message.
Status name_check(const char *what, const char *text, Error *error);
// A model's name is one such name, or several with a slash between two, as in "vision/resnet".
Status model_name_check(const char *text, Error *error);
// A prefix is a model's name, or the start of one up to and with a slash.
Status prefix_check(const char *text, Error *error);
// "vision/" covers the names that start so, "vision" also that name itself, and "" all.
bool prefix_covers(const char *prefix, const char *name);
#define REGISTRY_SCHEME "oci://"

// Whether an operand is meant as an address of registry/address.h. That is neither a reference nor
// a path.
bool reference_is_in_registry(const char *text);
Status reference_parse(const char *text, Reference *reference, Error *error);
// Whether an operand that may be either is the path of a model, and not a reference. A model's name
// cannot end as a model's file does. It looks at the disk only for a text such as "vision/resnet",
// which is a path if there is one, so no folder shadows a name that has no slash, or has a tag.
bool reference_is_path(const char *text);

typedef struct {
    char text[(2 * NAME_LIMIT_BYTES) + 32];
} ReferenceText;

ReferenceText reference_text(const Reference *reference);
