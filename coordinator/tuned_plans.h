// The plans that a build has beside its general ones: one for each target and each hardware on
// which some of its executables have winners. Both run inside the caller's transaction.
#pragma once

#include "artifacts/recipe.h"
#include "artifacts/store.h"

// Stores the recipe that `general` becomes with these sorted schedules, and gives its digest.
Status tuned_recipe_put(Database *index, const Digest *general, RecipeSchedules schedules,
                        double now, Digest *tuned, Error *error);
// Does nothing while the build waits for jobs. Otherwise it takes up the winners for what its plans
// have, and may then wait again: a pass that decides otherwise makes other executables.
Status tuned_plans_add(Database *index, int64_t build, double now, Error *error);
