// Opening a model: pulling it if need be, and giving it a program on each lane that calls it.
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>

#include "base/no_memory.h"
#include "base/stopwatch.h"
#include "runner/library/state.h"
#include "runner/opening.h"

typedef struct {
    CroftModel *model;
    const char *source;
    const char *function;
    Interruption interruption; // the caller's
    double next_ask_seconds;
    bool interrupted;
    FarmAddress farm;
} Opening;

// The caller is asked no more often than it was promised, and its yes stands.
static bool is_interrupted(void *context) {
    Opening *opening = context;
    if (!opening->interrupted && stopwatch_seconds() >= opening->next_ask_seconds) {
        opening->interrupted = opening->interruption.asked(opening->interruption.context);
        opening->next_ask_seconds = stopwatch_seconds() + INTERRUPTION_POLL_SECONDS;
    }
    return opening->interrupted;
}

// OpenSSL writes to its socket with no guard against a peer that has hung up, and the signal
// would end the process. Threads that start meanwhile inherit the mask.
typedef sigset_t SavedSignals;

static sigset_t broken_pipe(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGPIPE);
    return set;
}

static SavedSignals hold_broken_pipes(void) {
    sigset_t set = broken_pipe();
    SavedSignals before;
    pthread_sigmask(SIG_BLOCK, &set, &before);
    return before;
}

static void SavedSignals_release(const SavedSignals *before) {
    sigset_t set = broken_pipe();
    if (!sigismember(before, SIGPIPE)) {
        sigtimedwait(&set, NULL, &(struct timespec){0});
        pthread_sigmask(SIG_SETMASK, before, NULL);
    }
}

static Status ask_farm(void *context, const BuildRequest *request, Digest *manifest, Error *error) {
    SCOPED(SavedSignals) signals = hold_broken_pipes();
    return build_ask_farm(&((Opening *)context)->farm, request, manifest, error);
}

// Initializers run on a device of their own, so that no lane is kept from its calls.
static Status open_aside(const CroftDevice *device, const BuildRequest *request,
                         BuildRequest *aside, Device **opened, Error *error) {
    TRY(device_open(device->name, &device->options, opened, error));
    *aside = *request;
    aside->device = *opened;
    return STATUS_OK;
}

static Status pull(void *context, const BuildRequest *request, Error *error) {
    const Opening *opening = context;
    SCOPED(SavedSignals) signals = hold_broken_pipes();
    SCOPED(OpenDevice) opened = NULL;
    SCOPED(OpenClient) client = NULL;
    BuildRequest aside;
    TRY(open_aside(opening->model->device, request, &aside, &opened, error));
    TRY(client_open(&opening->farm, &client, error));
    PullSource source = {&opening->farm, client, opening->farm.url};
    return pull_build(&aside, &source, &(PullReport){0}, error);
}

static void warn(void *context, const PulledBuild *build, const Error *error) {
    Error told = *error;
    error_prefix(&told, "opened %s@%" PRId64 " as it was pulled", build->manifest.name,
                 build->manifest.build);
    conclude(told.status, &told, &((Opening *)context)->model->warning);
}

static Status load(void *context, PulledBuild *build, Error *error) {
    const Opening *opening = context;
    CroftModel *model = opening->model;
    SCOPED(OpenDevice) opened = NULL;
    BuildRequest request = model->request;
    TRY(interruption_check(&request.interruption, error));
    TRY(pulled_load_function(&request, build, opening->function, &model->function, error));
    if (pulled_derives(&request, build, &model->function)) {
        TRY(open_aside(model->device, &model->request, &request, &opened, error));
    }
    return pulled_derive(&request, build, &model->function, error);
}

static const CroftPort *describe_ports(Arena *arena, const PlanPort *ports, int count) {
    CroftPort *described = NEW_ARRAY(arena, CroftPort, count);
    for (int i = 0; i < count; i++) {
        const TensorType *type = &ports[i].type;
        described[i] = (CroftPort){ports[i].name ? ports[i].name : "", (CroftElement)type->element,
                                   type->rank};
        for (int axis = 0; axis < type->rank; axis++) {
            described[i].dims[axis] = type->dims[axis];
        }
    }
    return described;
}

static void prepare(CroftModel *model) {
    Arena *arena = &model->build.arena;
    const Plan *plan = &model->function.plan;
    model->signature = (CroftSignature){
        .name = model->build.manifest.name,
        .build = model->build.manifest.build,
        .target = arena_format(arena, "%s", target_text(&model->build.target->target).text),
        .function = plan->function ? plan->function : "",
        .input_count = plan->inputs.count,
        .result_count = plan->results.count,
        .inputs = describe_ports(arena, plan->inputs.items, plan->inputs.count),
        .results = describe_ports(arena, plan->results.items, plan->results.count),
    };
    model->input_states = NEW_ARRAY(arena, int, plan->inputs.count);
    for (int i = 0; i < plan->inputs.count; i++) {
        model->input_states[i] = -1;
    }
    for (int i = 0; i < plan->states.count; i++) {
        model->input_states[plan->states.items[i].input] = i;
    }
    model->seats = NEW_ARRAY(arena, Seat, model->device->lane_count);
}

// A bundle's weights are forgotten once a GPU's initializers have read them.
static Status read_spent_weights(CroftModel *model, Error *error) {
    PulledFunction *function = &model->function;
    for (int i = 0; model->build.bundle && i < function->plan.buffers.count; i++) {
        if (function->plan.buffers.items[i].kind == PLAN_BUFFER_WEIGHT && !function->used[i]) {
            TRY(pulled_load_buffer(&model->request.cache, &model->build, function, i, error));
        }
    }
    return STATUS_OK;
}

Status model_take_seat(CroftModel *model, const TakenLane *lane, Error *error) {
    Seat *seat = &model->seats[lane->number];
    CroftDevice *device = model->device;
    if (seat->program && !seat->device->lost) {
        return STATUS_OK;
    }
    OpenProgram_release(&seat->program);
    TRY(lane_open(lane, &seat->device, error));
    if (!device_is_host(device)) {
        TRY(model->was_seated ? read_spent_weights(model, error) : STATUS_OK);
        model->was_seated = true;
    }
    const Plan *plan = &model->function.plan;
    Arena_release(&seat->arena);
    seat->inputs = NEW_ARRAY(&seat->arena, HostTensor, plan->inputs.count);
    seat->resident = NEW_ARRAY(&seat->arena, DeviceBuffer *, plan->inputs.count);
    seat->borrowed = NEW_ARRAY(&seat->arena, DeviceBuffer, plan->results.count);
    seat->spans = NEW_ARRAY(&seat->arena, Span, plan->inputs.count + plan->results.count);
    seat->buffers = NEW_ARRAY(&seat->arena, CroftBuffer *, plan->inputs.count);
    seat->donations = NEW_ARRAY(&seat->arena, Donation, plan->states.count);
    // Several lanes share the mapped weights, where each would have a copy.
    ProgramParts parts = pulled_program_parts(&model->build, &model->function,
                                              device->copies_weights && device->lane_count == 1);
    return program_open(seat->device, &parts, &seat->program, error);
}

static Status open_model(void *context, Error *error) {
    Opening *opening = context;
    CroftModel *model = opening->model;
    const char *source = opening->source;
    CroftDevice *device = model->device;
    if (reference_is_path(source) && !bundle_is_path(source)) {
        return FAIL(error, STATUS_INVALID,
                    "%s is not a bundle, and libcroft has no compiler: `croft submit` it, and open "
                    "it by its name",
                    source);
    }
    model->request = (BuildRequest){.cache = device->cache, .device = &device->facts};
    opening->farm = device->farm;
    if (opening->interruption.asked) {
        model->request.interruption = (Interruption){is_interrupted, opening};
        opening->farm.interruption = model->request.interruption;
    }
    bool has_farm = device->farm.url != NULL;
    Opener opener = {
        device->farm.url, has_farm ? ask_farm : NULL, has_farm ? pull : NULL, warn, load, opening};
    Status status = build_open(&model->request, source, &opener, &model->build, error);
    model->request.interruption = (Interruption){0};
    if (status == STATUS_NOT_FOUND && !has_farm && !bundle_is_path(source)) {
        return FAIL(error, status,
                    "%s is not on this device, and no farm is named: run `croft pull %s "
                    "--device=%s`",
                    source, source, device->name);
    }
    TRY(status);
    prepare(model);
    SCOPED(TakenLane) lane = lane_take(device, ANY_LANE);
    return model_take_seat(model, &lane, error);
}

CroftStatus croft_model_open(CroftDevice *device, const char *source, const char *function,
                             CroftModel **model, CroftError *error) {
    return croft_model_open_interruptible(device, source, function, NULL, NULL, model, error);
}

CroftStatus croft_model_open_interruptible(CroftDevice *device, const char *source,
                                           const char *function, bool (*interrupted)(void *context),
                                           void *context, CroftModel **model, CroftError *error) {
    Error cause;
    *model = NULL;
    if (!device || !source) {
        return conclude(FAIL(&cause, STATUS_INVALID, "the device or the source is NULL"), &cause,
                        error);
    }
    CroftModel *opened = calloc(1, sizeof *opened);
    if (!opened) {
        return conclude(FAIL(&cause, STATUS_EXHAUSTED, "out of memory"), &cause, error);
    }
    device->holders++;
    opened->device = device;
    Opening opening = {opened, source, function, {interrupted, context}};
    Status status = no_memory_catch(open_model, &opening, &cause);
    if (status == STATUS_OK) {
        *model = opened;
    } else {
        croft_model_close(opened);
    }
    return conclude(status, &cause, error);
}

const CroftError *croft_model_warning(const CroftModel *model) {
    return model->warning.status == CROFT_OK ? NULL : &model->warning;
}

const CroftSignature *croft_model_signature(const CroftModel *model) {
    return &model->signature;
}

static Status check_current(void *context, Error *error) {
    const CroftModel *model = context;
    return pulled_is_replaced(&model->request, &model->build)
               ? FAIL(error, STATUS_CONFLICT, "the model is replaced")
               : STATUS_OK;
}

bool croft_model_is_replaced(const CroftModel *model) {
    Error outcome;
    return no_memory_catch(check_current, (void *)model, &outcome) == STATUS_CONFLICT;
}

void croft_model_close(CroftModel *model) {
    if (!model) {
        return;
    }
    CroftDevice *device = model->device;
    for (int i = 0; model->seats && i < device->lane_count; i++) {
        if (model->seats[i].program) {
            SCOPED(TakenLane) lane = lane_take(device, i);
            OpenProgram_release(&model->seats[lane.number].program);
            spares_keep(device, 0);
        }
        Arena_release(&model->seats[i].arena);
    }
    PulledBuild_release(&model->build);
    free(model);
    croft_device_close(device);
}
