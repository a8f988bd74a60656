#include "coordinator/names.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "artifacts/store.h"

static bool find_named(Database *index, int64_t id, const char *name, FoundBuild *build) {
    SCOPED(Rows) rows = SELECT(index, QUERY_BUILD_STATE, id, name);
    if (!rows_next(&rows)) {
        return false;
    }
    *build = (FoundBuild){id, .manifest = rows_digest(&rows, 1), .compiler = rows_digest(&rows, 2)};
    snprintf(build->name, sizeof build->name, "%s", rows_text(&rows, 3));
    snprintf(build->state, sizeof build->state, "%s", rows_text(&rows, 0));
    return true;
}

bool build_find(Database *index, int64_t id, FoundBuild *build) {
    return find_named(index, id, NULL, build);
}

Status reference_resolve(Database *index, const Reference *reference, FoundBuild *build,
                         Error *error) {
    const char *name = reference->name;
    int64_t id = reference->build;
    if (!id) {
        id = reference->tag[0] ? tag_find(index, name, reference->tag).build
                               : SELECT_INTEGER(index, QUERY_NEWEST_BUILD, name);
    }
    if (find_named(index, id, name, build)) {
        return STATUS_OK;
    }
    SCOPED(Rows) last = SELECT(index, QUERY_LAST_BUILD, name);
    if (!rows_next(&last)) {
        return FAIL(error, STATUS_NOT_FOUND, "the farm has no model called %s", name);
    }
    if (reference->build) {
        return FAIL(error, STATUS_NOT_FOUND, "%s has no build %" PRId64, name, id);
    }
    if (reference->tag[0]) {
        return FAIL(error, STATUS_NOT_FOUND, "%s has no tag %s", name, reference->tag);
    }
    return FAIL(error, STATUS_NOT_FOUND, "%s has no ready build: its latest, %s@%" PRId64 ", is %s",
                name, name, rows_integer(&last, 0), rows_text(&last, 1));
}

Status reference_resolve_pull(Database *index, const Reference *reference, FoundBuild *build,
                              Error *error) {
    return strcmp(reference->name, TRIAL_NAME) == 0 && build_find(index, -reference->build, build)
               ? STATUS_OK
               : reference_resolve(index, reference, build, error);
}

Status build_resolve(Database *index, const char *text, FoundBuild *build, Error *error) {
    Reference reference;
    TRY(reference_parse(text, &reference, error));
    return reference_resolve(index, &reference, build, error);
}

Status build_check_ready(const FoundBuild *build, Error *error) {
    return strcmp(build->state, "ready") == 0
               ? STATUS_OK
               : FAIL(error, STATUS_CONFLICT, "%s@%" PRId64 " is not ready: its state is \"%s\"",
                      build->name, build->id, build->state);
}

Status build_read_manifest(Database *index, int64_t id, Arena *arena, Manifest *manifest,
                           Error *error) {
    FoundBuild build;
    if (!build_find(index, id, &build)) {
        return FAIL(error, STATUS_NOT_FOUND, "the farm has no build %" PRId64, id);
    }
    TRY(build_check_ready(&build, error));
    SCOPED(Buffer) bytes = {0};
    TRY(blob_get(index, &build.manifest, &bytes, error));
    return manifest_decode(arena, buffer_bytes(&bytes), manifest, error);
}

TagPlace tag_find(Database *index, const char *name, const char *tag) {
    SCOPED(Rows) rows = SELECT(index, QUERY_TAG_FIND, name, tag);
    return rows_next(&rows) ? (TagPlace){rows_integer(&rows, 0), rows_integer(&rows, 1)}
                            : (TagPlace){0};
}

int64_t tag_note_move(Database *index, const TagMove *move, int64_t earlier, double now) {
    EXECUTE(index, QUERY_TAG_MOVE_ADD, move->name, move->tag, move->build, earlier, move->cause,
            move->who, now, move->request, 0.0, NO_TEXT);
    int64_t id = database_last_row(index);
    EXECUTE(index, QUERY_STAGE_DELETE, move->name, move->tag);
    EXECUTE(index, QUERY_ROLLOUT_OVERTAKE, move->name, move->tag, move->build, move->cause,
            move->who, now);
    return id;
}

void tag_audit(Database *index, const TagMove *move, const char *detail, double now) {
    SCOPED(Arena) arena = {0};
    bool is_plain = strcmp(move->cause, "submit") == 0 || strcmp(move->cause, "test") == 0;
    EXECUTE(index, QUERY_AUDIT_ADD, now, move->who, is_plain ? "tag" : move->cause,
            arena_format(&arena, "%s:%s to build %" PRId64 "%s", move->name, move->tag, move->build,
                         detail));
}

void tag_move(Database *index, const TagMove *move, int64_t earlier, double now) {
    int64_t id = tag_note_move(index, move, earlier, now);
    EXECUTE(index, QUERY_TAG_SET, move->name, move->tag, move->build, id);
    tag_audit(index, move, "", now);
}
