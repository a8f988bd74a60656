// Resolves references to builds, and moves tags.
#pragma once

#include "artifacts/database.h"
#include "artifacts/manifest.h"
#include "artifacts/reference.h"

typedef struct {
    int64_t id;
    char name[NAME_LIMIT_BYTES + 1]; // "" for an unnamed build
    char state[16];
    Digest manifest; // if it is ready
    Digest compiler;
} FoundBuild;

bool build_find(Database *index, int64_t id, FoundBuild *build);
// NAME@BUILD may be in any state.
Status reference_resolve(Database *index, const Reference *reference, FoundBuild *build,
                         Error *error);
// The same for a pull, which may also be of a trial.
Status reference_resolve_pull(Database *index, const Reference *reference, FoundBuild *build,
                              Error *error);
// The same as reference_resolve, for the text of a reference.
Status build_resolve(Database *index, const char *text, FoundBuild *build, Error *error);
// STATUS_CONFLICT, saying why, unless devices can have the build.
Status build_check_ready(const FoundBuild *build, Error *error);
// Of a build that is ready. It lives in `arena`.
Status build_read_manifest(Database *index, int64_t id, Arena *arena, Manifest *manifest,
                           Error *error);

// Both are 0 if there is no such tag.
typedef struct {
    int64_t build;
    int64_t move;
} TagPlace;

TagPlace tag_find(Database *index, const char *name, const char *tag);

typedef struct {
    const char *name;
    const char *tag;
    int64_t build;
    const char *cause; // "submit", "tag", "test", "rollback", "rollout", "halt" or "delete"
    const char *who;
    const char *request; // may be NULL
} TagMove;

// These run inside the caller's transaction.

// For all of the tag's devices, so it ends any stage and rollout. A rollback will go back to the
// move `earlier`.
void tag_move(Database *index, const TagMove *move, int64_t earlier, double now);
// Its parts. The first ends those and writes history, and returns the id of the move.
int64_t tag_note_move(Database *index, const TagMove *move, int64_t earlier, double now);
void tag_audit(Database *index, const TagMove *move, const char *detail, double now);
