// Turns a graph that has been through the passes into a plan and its executables.
#pragma once

#include "compiler/compiler.h"

Status plan_emit(Graph *graph, const Target *target, const StoredSchedules *stored, Shard *shard,
                 Error *error);
