// Weights by key, from any number of safetensors files. They are mapped, not read.
#pragma once

#include "base/arena.h"
#include "base/element.h"
#include "base/file.h"

typedef struct {
    const char *key;
    const char *path; // of its file
    // The file's name of a type that croft lacks, such as "F8_E4M3"; otherwise NULL. Such a tensor
    // is a fault only if it is used, and `type.element` means nothing.
    const char *foreign_type;
    TensorType type;
    Bytes bytes; // not always aligned
    int origin;  // which call of checkpoint_add brought it, from 0
} CheckpointTensor;

typedef struct {
    const char *path; // NULL if checkpoint_join made it
    MappedFile file;
} CheckpointFile;

// Start it as {0}.
typedef struct {
    Arena arena;
    LIST(CheckpointFile) files;
    LIST(CheckpointTensor) tensors; // sorted by key
    LIST(const char *) origins;     // the paths that were added
} Checkpoint;

// Adds a safetensors file, or each file that a sharded checkpoint's JSON index names. A key that is
// in two files is an error.
Status checkpoint_add(Checkpoint *checkpoint, const char *path, Error *error);
// Adds the tensors of a safetensors file that stays in memory. `path` is for messages.
Status checkpoint_add_bytes(Checkpoint *checkpoint, const char *path, Bytes file, Error *error);
// Maps a file of any kind for as long as the checkpoint lasts.
Status checkpoint_map(Checkpoint *checkpoint, const char *path, CheckpointFile *mapped,
                      Error *error);
// Copies tensors, one after another, to a file with no name in $TMPDIR or /var/tmp, and maps that.
Status checkpoint_join(Checkpoint *checkpoint, const Bytes *parts, int count, Bytes *joined,
                       Error *error);
// Stops charging this process for the memory of `part`, if that lies in one of the files.
void checkpoint_forget(const Checkpoint *checkpoint, Bytes part);
// NULL if there is none.
const CheckpointTensor *checkpoint_find(const Checkpoint *checkpoint, const char *key);
// STATUS_CONFLICT if a file was written since it was added. Call it after reading tensors.
Status checkpoint_check_unchanged(const Checkpoint *checkpoint, Error *error);
void Checkpoint_release(Checkpoint *checkpoint);
