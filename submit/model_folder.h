// The folders that models are published in. Hugging Face's layout has the tokenizer and the
// settings at the top, and ONNX files in onnx/, often in several variants.
#pragma once

#include "base/error.h"
#include "base/text_list.h"

// The names in a folder that end with `ending`, sorted, less the hidden ones. None for a file.
TextList folder_list(Arena *arena, const char *folder, const char *ending);
// The last part of its real path; "" if there is no such folder.
const char *folder_own_name(Arena *arena, const char *folder);
// A link counts even if its file is missing, so that it is reported and not skipped.
bool folder_has(Arena *arena, const char *folder, const char *name);
// The model's top folder if `folder` is the onnx/ of Hugging Face's layout, and otherwise NULL.
const char *folder_above_onnx(Arena *arena, const char *folder);
// Fails, with what to name in place of a folder that holds no model.
Status folder_refuse(Arena *arena, const char *folder, Error *error);
