// The schedules that an executable could have, in the order in which they are worth timing.
#pragma once

#include "compiler/schedule/schedule.h"

typedef LIST(Decisions) Alternatives;

// Up to `most` distinct schedules, in the executable's arena. The first is the cost model's. Then
// come those that the back end's other machine models would choose, and then the rest, by the
// slowdown that is expected of them. A smaller `most` gives the start of the same list.
Alternatives alternatives_list(const Executable *executable, const Target *target, int most);
// For `croft dump`: the executable's whole record, and of the first alternatives, what each sets
// otherwise than the cost model would.
Status alternatives_print(const Executable *executable, const Target *target, Buffer *text,
                          Error *error);
