// A recipe's schedules on their way into the compiler, and the report of what became of them:
//
//   "passes"        the key of the decisions of the passes
//   "keys"          the key of each executable that took a record, by the digest that it now has
//   "alternatives"  the records that were to be listed, by key
#pragma once

#include "artifacts/recipe.h"
#include "compiler/compiler.h"

// As compiler_shard. A record that no longer applies is left out. `report` stays NULL unless the
// recipe is tuned.
Status schedules_shard(Graph *graph, const Target *target, const Recipe *recipe, Shard *shard,
                       json_t **report, Error *error);
