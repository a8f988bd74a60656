// The time that a model's calls spend in each kernel.
#include <string.h>

#include "runner/library/state.h"

// One for each executable, and then one for copies.
static int usage_count(const CroftModel *model) {
    return model->function.plan.executables.count + 1;
}

void croft_model_profile(CroftModel *model, bool on) {
    for (int i = 0; i < model->device->stream_count; i++) {
        SCOPED(TakenStream) stream = stream_take(model->device, i);
        Instance *instance = &model->instances[stream.number];
        if (on) {
            memset(instance->usage, 0, (size_t)usage_count(model) * sizeof *instance->usage);
        }
        instance->watch.usage = on ? instance->usage : NULL;
    }
}

bool croft_model_read_profile(CroftModel *model, int number, CroftKernelProfile *profile) {
    if (number < 0 || number >= usage_count(model)) {
        return false;
    }
    ProgramUsage sum = {0};
    for (int i = 0; i < model->device->stream_count; i++) {
        SCOPED(TakenStream) stream = stream_take(model->device, i);
        const ProgramUsage *usage = &model->instances[stream.number].usage[number];
        sum.seconds += usage->seconds;
        sum.count += usage->count;
        sum.view_bytes += usage->view_bytes;
    }
    const PlanExecutable *executable = number < usage_count(model) - 1
                                           ? &model->function.plan.executables.items[number]
                                           : &(PlanExecutable){.name = "(copies)"};
    *profile = (CroftKernelProfile){
        .name = executable->name,
        .line = executable->line,
        .dispatches = sum.count,
        .seconds = sum.seconds,
        .flops = (double)executable->flops * (double)sum.count,
        // A view may be far longer than what is read of it, so the compiler's count is preferred.
        .bytes = executable->bytes ? (double)executable->bytes * (double)sum.count
                                   : (double)sum.view_bytes,
    };
    _Static_assert(sizeof profile->digest == sizeof(DigestText), "it holds a digest's text");
    memcpy(profile->digest, digest_text(&executable->digest).text, sizeof profile->digest);
    return true;
}

void library_trace(CroftModel *model, void (*trace)(void *context, const char *line),
                   void *context) {
    model->instances[0].watch.trace = trace;
    model->instances[0].watch.context = context;
}
