// The files of other frameworks, which croft does not read: what each is, and how to export it.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

// Fails if the file's contents are those of such a format.
Status foreign_refuse(const char *path, Bytes file, Error *error);
// Whether a name has one of their endings.
bool foreign_has_ending(const char *name);
