// The files that travel with a build, such as a tokenizer. Each becomes one of the model's weights,
// under MANIFEST_FILE_PREFIX, and so is stored, signed and pulled as those are.
#pragma once

#include "submit/model_file.h"

// `contents` must last as long as the model. It takes the place of an earlier file of that name.
Status model_file_attach(ModelFile *file, const char *name, Bytes contents, Error *error);
// Each is attached under the last part of its path. The settings of a module of
// sentence-transformers keep their folder, as in 1_Pooling/config.json.
Status model_file_attach_paths(ModelFile *file, TextList paths, Error *error);
// The tokenizer, the chat template and the settings that a published model's folder has.
Status model_file_attach_folder(ModelFile *file, const char *folder, Error *error);
// Adds the path of each file that it looks for there.
void attachments_list_published(Arena *arena, const char *folder, TextList *paths);
// Refuses a file that croft is going to read as JSON, and cannot. Warns of a tokenizer that it
// cannot read.
Status model_file_check_contents(const ModelFile *file, Error *error);
// STATUS_CONFLICT if one was written since it was attached.
Status model_file_check_attached(const ModelFile *file, Error *error);
