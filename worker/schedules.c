#include "worker/schedules.h"

#include "compiler/graph/executable.h"
#include "compiler/passes/choices.h"
#include "compiler/schedule/alternatives.h"

typedef struct {
    const Recipe *recipe;
    const Target *target;
} Finder;

static const char *find_record(void *context, Bytes text) {
    const Finder *finder = context;
    Digest key = digest_of(text);
    const RecipeSchedule *found = recipe_find_schedule(finder->recipe, &key);
    SCOPED(Arena) arena = {0};
    Executable executable;
    Error ignored;
    bool applies = found && executable_parse(&arena, text, &executable, &ignored) == STATUS_OK &&
                   schedule_plan(&executable, finder->target, found->record, &(Schedule){0},
                                 &ignored) == STATUS_OK;
    return applies ? found->record : NULL;
}

static Status list_alternatives(Bytes text, const Target *target, int count, json_t *list,
                                Error *error) {
    SCOPED(Arena) arena = {0};
    Executable executable;
    TRY(executable_parse(&arena, text, &executable, error));
    Alternatives alternatives = alternatives_list(&executable, target, 1 + count);
    for (int i = 1; i < alternatives.count; i++) {
        Settings record = decisions_record(&arena, &alternatives.items[i], true);
        json_array_append_new(list, json_string(settings_text(&arena, &record)));
    }
    return STATUS_OK;
}

static Status report_executables(const Finder *finder, const Shard *shard, json_t *report,
                                 Error *error) {
    json_t *keys = json_object_get(report, "keys");
    json_t *alternatives = json_object_get(report, "alternatives");
    for (int i = 0; i < shard->plan.executables.count; i++) {
        const Digest *key = &shard->keys[i];
        const RecipeSchedule *asked = recipe_find_schedule(finder->recipe, key);
        const Digest *digest = &shard->plan.executables.items[i].digest;
        if (!digest_equal(digest, key)) {
            json_object_set_new(keys, digest_text(digest).text, json_of_digest(key));
        }
        if (asked && asked->listed) {
            json_t *list = json_array();
            json_object_set_new(alternatives, digest_text(key).text, list);
            TRY(list_alternatives(shard->executables[i], finder->target, asked->listed, list,
                                  error));
        }
    }
    return STATUS_OK;
}

Status schedules_shard(Graph *graph, const Target *target, const Recipe *recipe, Shard *shard,
                       json_t **report, Error *error) {
    if (!recipe->is_tuned) {
        return compiler_shard(graph, target, NULL, NULL, shard, error);
    }
    Digest key;
    TRY(recipe_key(recipe, &key, error));
    const RecipeSchedule *own = recipe_find_schedule(recipe, &key);
    PassChoices *choices = graph->choices = NEW(graph->arena, PassChoices);
    choices->chooser.arena = graph->arena;
    Error ignored;
    settings_parse(graph->arena, own ? own->record : "", &choices->chooser.given, &ignored);
    Finder finder = {recipe, target};
    TRY(compiler_shard(graph, target, &(StoredSchedules){find_record, &finder}, NULL, shard,
                       error));
    TextList alternatives = own && own->listed ? pass_alternatives(choices) : (TextList){0};
    *report = json_pack("{s:o, s:{}, s:{s:o}}", "passes", json_of_digest(&key), "keys",
                        "alternatives", digest_text(&key).text, json_of_texts(alternatives));
    return report_executables(&finder, shard, *report, error);
}
