// A list of texts in an arena, such as the values of a flag that repeats.
#pragma once

#include "base/arena.h"

typedef LIST(const char *) TextList;
