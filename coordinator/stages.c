#include "coordinator/stages.h"

#include <stdio.h>
#include <string.h>

Stage stage_find(Database *index, const char *name, const char *tag, Arena *arena) {
    SCOPED(Rows) rows = SELECT(index, QUERY_STAGE_FIND, name, tag);
    return rows_next(&rows) ? (Stage){rows_integer(&rows, 0), rows_real(&rows, 1),
                                      arena_format(arena, "%s", rows_text(&rows, 2)),
                                      arena_format(arena, "%s", rows_text(&rows, 3))}
                            : (Stage){.labels = "", .canaries = ""};
}

double stage_place(const char *name, const char *tag, const char *asker) {
    char text[sizeof(ReferenceText) + LOT_DIGITS];
    snprintf(text, sizeof text, "%s:%s %.*s", name, tag, LOT_DIGITS, asker);
    Digest digest = digest_of(bytes_of_text(text));
    double fraction = 0;
    for (int i = 4; i-- > 0;) {
        fraction = (fraction + digest.bytes[i]) / 256;
    }
    return 100 * fraction;
}

// `item` ends at a comma too.
static bool lists(const char *list, const char *item) {
    size_t length = strcspn(item, ",");
    while (*list) {
        size_t listed = strcspn(list, ",");
        if (listed == length && memcmp(list, item, length) == 0) {
            return true;
        }
        list += listed + (list[listed] == ',');
    }
    return false;
}

bool stage_includes(const Stage *stage, const char *name, const char *tag, const char *asker) {
    if (!stage->build || !asker[0]) {
        return false;
    }
    for (const char *comma = strchr(asker, ','); comma; comma = strchr(comma + 1, ',')) {
        if (lists(stage->labels, comma + 1)) {
            return true;
        }
    }
    return lists(stage->canaries, asker) || stage_place(name, tag, asker) < stage->share;
}

Status stage_read_labels(const json_t *labels, Arena *arena, Stage *stage, Error *error) {
    if (labels && !json_is_array(labels)) {
        return FAIL(error, STATUS_INVALID, "the labels must be a list");
    }
    SCOPED(Buffer) joined = {0};
    for (size_t i = 0; i < json_array_size(labels); i++) {
        const char *label = json_string_value(json_array_get(labels, i));
        TRY(label_check(label ? label : "", error));
        buffer_format(&joined, "%s%s", i > 0 ? "," : "", label);
    }
    if (joined.size > LABELS_LIMIT_BYTES) {
        return FAIL(error, STATUS_INVALID, "the labels are longer than %d bytes",
                    LABELS_LIMIT_BYTES);
    }
    stage->labels = joined.size ? arena_format(arena, "%s", buffer_text(&joined)) : stage->labels;
    return buffer_status(&joined, error);
}

Status stage_resolve(Database *index, const Reference *reference, const Asker *asker,
                     FoundBuild *build, Error *error) {
    SCOPED(Arena) arena = {0};
    Reference meant = *reference;
    if (reference->tag[0] && asker->text[0]) {
        Stage stage = stage_find(index, reference->name, reference->tag, &arena);
        if (stage_includes(&stage, reference->name, reference->tag, asker->text)) {
            meant.build = stage.build;
        }
    }
    return reference_resolve_pull(index, &meant, build, error);
}

void stage_set(Database *index, const TagMove *move, const Stage *stage, double now) {
    EXECUTE(index, QUERY_STAGE_SET, move->name, move->tag, move->build, stage->share, stage->labels,
            stage->canaries);
    EXECUTE(index, QUERY_TAG_MOVE_ADD, move->name, move->tag, move->build, 0, move->cause,
            move->who, now, move->request, stage->share, stage->labels);
    SCOPED(Arena) arena = {0};
    tag_audit(index, move,
              arena_format(&arena, " for %g%% of its devices%s%s", stage->share,
                           stage->labels[0] ? ", and those labelled " : "", stage->labels),
              now);
}

void stage_withdraw(Database *index, const TagMove *move, double now) {
    tag_note_move(index, move, 0, now);
    tag_audit(index, move, " for all of its devices again", now);
}
