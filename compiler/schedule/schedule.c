#include "compiler/schedule/schedule.h"

#include "compiler/backend.h"
#include "compiler/loop/lane_loads.h"

Schedule schedule_choose(const Executable *executable, const Target *target, Chooser *chooser) {
    Schedule schedule = pipeline_of(target)->schedule(executable, target, chooser);
    schedule.decisions = chooser->decisions;
    if (chooser->given.count && !chooser->refusal) {
        Settings made = decisions_record(chooser->arena, &schedule.decisions, true);
        FOR_EACH (setting, chooser->given) {
            if (!chooser->refusal && !settings_find(&made, setting->name)) {
                chooser->refusal = arena_format(chooser->arena, "it has no %s", setting->name);
            }
        }
    }
    return schedule;
}

Status schedule_plan(const Executable *executable, const Target *target, const char *record,
                     Schedule *schedule, Error *error) {
    Chooser chooser = {executable->graph->arena};
    TRY(settings_parse(chooser.arena, record ? record : "", &chooser.given, error));
    *schedule = schedule_choose(executable, target, &chooser);
    return chooser.refusal
               ? FAIL(error, STATUS_INVALID, "the schedule does not apply to its executable: %s",
                      chooser.refusal)
               : STATUS_OK;
}

Kernel *schedule_emit(const Executable *executable, const Target *target,
                      const Schedule *schedule) {
    Lowering lowering = lower_start(executable, target);
    schedule->emit(&lowering, schedule);
    if (lowering.kernel->has.multiplies_by_lane) {
        loop_load_lanes(lowering.kernel);
    }
    loop_finish(lowering.kernel);
    return lowering.kernel;
}
