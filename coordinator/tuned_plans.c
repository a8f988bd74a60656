#include "coordinator/tuned_plans.h"

#include "coordinator/queue.h"

Status tuned_recipe_put(Database *index, const Digest *general, RecipeSchedules schedules,
                        double now, Digest *tuned, Error *error) {
    SCOPED(Arena) arena = {0};
    Bytes stored;
    Recipe recipe;
    TRY(blob_keep(index, general, &arena, &stored, error));
    TRY(recipe_decode(&arena, stored, &recipe, error));
    recipe.is_tuned = true;
    recipe.schedules = schedules;
    SCOPED(Buffer) bytes = {0};
    TRY(recipe_encode(&recipe, &bytes, error));
    return blob_put_plain(index, buffer_bytes(&bytes), now, tuned, error);
}

typedef struct {
    const char *target, *hardware, *function;
    Digest general, tuned; // recipes; the second is zeros until it has one
} WantedPlan;

typedef LIST(WantedPlan) WantedPlans;

static WantedPlans read_wanted(Database *index, int64_t build, Arena *arena) {
    WantedPlans plans = {0};
    SCOPED(Rows) rows = SELECT(index, QUERY_TUNED_PLANS_WANTED, build);
    while (rows_next(&rows)) {
        PUSH(arena, &plans,
             (WantedPlan){arena_format(arena, "%s", rows_text(&rows, 0)),
                          arena_format(arena, "%s", rows_text(&rows, 1)),
                          arena_format(arena, "%s", rows_text(&rows, 2)), rows_digest(&rows, 3),
                          rows_digest(&rows, 4)});
    }
    return plans;
}

static RecipeSchedules read_schedules(Database *index, int64_t build, const WantedPlan *plan,
                                      Arena *arena) {
    RecipeSchedules schedules = {0};
    SCOPED(Rows) rows = SELECT(index, QUERY_BUILD_SCHEDULES, build, plan->target, plan->hardware);
    while (rows_next(&rows)) {
        PUSH(arena, &schedules,
             (RecipeSchedule){rows_digest(&rows, 0),
                              arena_format(arena, "%s", rows_text(&rows, 1))});
    }
    return schedules;
}

Status tuned_plans_add(Database *index, int64_t build, double now, Error *error) {
    for (bool changed = true; changed && !SELECT_INTEGER(index, QUERY_BUILD_WAITS, build);) {
        changed = false;
        EXECUTE(index, QUERY_BUILD_TAKE_WINNERS, build);
        SCOPED(Arena) arena = {0};
        WantedPlans plans = read_wanted(index, build, &arena);
        FOR_EACH (plan, plans) {
            Digest recipe;
            TRY(tuned_recipe_put(index, &plan->general, read_schedules(index, build, plan, &arena),
                                 now, &recipe, error));
            if (!digest_equal(&recipe, &plan->tuned)) {
                changed |= EXECUTE(index, QUERY_TUNED_PLAN_PUT, build, plan->target, plan->hardware,
                                   plan->function, &recipe) > 0;
            }
        }
        if (changed) {
            queue_plan_build(index, build);
        } else {
            EXECUTE(index, QUERY_BUILD_DROP_UNUSED_WINNERS, build);
        }
    }
    return STATUS_OK;
}
