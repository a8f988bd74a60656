// A stage gives some of a tag's devices another build than the tag's own. Each device has a fixed
// place from 0 to 100 for each tag, so a larger share holds all that a smaller one did.
#pragma once

#include "artifacts/answer.h"
#include "coordinator/names.h"

// A device is in it if its place is below the share, or it has one of the labels, or is a canary.
typedef struct {
    int64_t build; // 0 if the tag has no stage
    double share;
    const char *labels;   // with commas between
    const char *canaries; // the same, of lots
} Stage;

// The texts live in `arena`.
Stage stage_find(Database *index, const char *name, const char *tag, Arena *arena);
// `asker` is the text of an Asker.
double stage_place(const char *name, const char *tag, const char *asker);
bool stage_includes(const Stage *stage, const char *name, const char *tag, const char *asker);
// Reads a JSON list of labels. It leaves the stage's alone if there are none.
Status stage_read_labels(const json_t *labels, Arena *arena, Stage *stage, Error *error);

// The build that a reference stands for on one device.
Status stage_resolve(Database *index, const Reference *reference, const Asker *asker,
                     FoundBuild *build, Error *error);

// These two run inside the caller's transaction, and go into history.

// The move's build is the stage's.
void stage_set(Database *index, const TagMove *move, const Stage *stage, double now);
// Gives every device the tag's own build again, which is the move's, and cancels any rollout.
void stage_withdraw(Database *index, const TagMove *move, double now);
