// Opening a model: pulling it if need be, and giving it a program on each stream that calls it.
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "artifacts/generation.h"
#include "base/no_memory.h"
#include "base/stopwatch.h"
#include "runner/cache/opening.h"
#include "runner/library/state.h"

typedef struct {
    CroftModel *model;
    const char *source;
    const char *function;
    Interruption interruption; // the caller's
    const char *home;          // NULL for the device's own
    const FarmAccess *access;  // NULL for the device's own farm
    const Target *forced;
    const Target *target; // that a model of no build was compiled for
    const ProgramParts *parts;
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

// Initializers run on a device of their own, so that no stream is kept from its calls.
static Status open_side_device(const CroftDevice *device, const BuildRequest *request,
                               BuildRequest *on_side, Device **opened, Error *error) {
    TRY(device_open(device->name, &device->options, opened, error));
    *on_side = *request;
    on_side->device = *opened;
    return STATUS_OK;
}

static Status pull(void *context, const BuildRequest *request, Error *error) {
    const Opening *opening = context;
    SCOPED(SavedSignals) signals = hold_broken_pipes();
    SCOPED(OpenDevice) opened = NULL;
    SCOPED(OpenClient) client = NULL;
    BuildRequest on_side;
    TRY(open_side_device(opening->model->device, request, &on_side, &opened, error));
    TRY(client_open(&opening->farm, &client, error));
    PullSource source = {&opening->farm, client, opening->farm.url};
    return pull_build(&on_side, &source, &(PullReport){0}, error);
}

static void warn(void *context, const PulledBuild *build, const Error *error) {
    Error told = *error;
    error_prefix(&told, "opened %s@%" PRId64 ", which may be out of date", build->manifest.name,
                 build->manifest.build);
    conclude(told.status, &told, &((Opening *)context)->model->warning);
}

void library_add_file(CroftModel *model, CroftFile file) {
    if (strncmp(file.name, MANIFEST_OWN_FOLDER, strlen(MANIFEST_OWN_FOLDER)) == 0) {
        PUSH(&model->build.arena, &model->own_files, file);
    } else {
        PUSH(&model->build.arena, &model->files, file);
    }
}

// They are mapped now, since a later pull may sweep them from the cache.
static Status load_files(CroftModel *model, Error *error) {
    model->files = model->own_files = (CroftFileList){0};
    FOR_EACH (weight, model->build.manifest.weights) {
        const char *name = manifest_file_name(weight->name);
        if (name) {
            Bytes contents;
            TRY(pulled_load_weight(&model->request.cache, &model->build, weight, &contents, error));
            library_add_file(model, (CroftFile){name, contents.data, contents.size});
        }
    }
    return STATUS_OK;
}

void library_set_sampler(CroftModel *model, const ProgramParts *parts) {
    model->sampler = *parts;
}

static Status load_function(const Opening *opening, const char *name, PulledFunction *function,
                            Error *error) {
    CroftModel *model = opening->model;
    SCOPED(OpenDevice) opened = NULL;
    BuildRequest request = model->request;
    TRY(interruption_check(&request.interruption, error));
    TRY(pulled_load_function(&request, &model->build, name, function, error));
    if (!opening->access && pulled_derives(&request, &model->build, function)) {
        TRY(open_side_device(model->device, &model->request, &request, &opened, error));
    }
    return pulled_derive(&request, &model->build, function, error);
}

static Status load(void *context, PulledBuild *build, Error *error) {
    const Opening *opening = context;
    CroftModel *model = opening->model;
    TRY(load_function(opening, opening->function, &model->function, error));
    model->sampler = (ProgramParts){0};
    FOR_EACH (listed, build->target->functions) {
        if (!device_is_host(model->device) && strcmp(listed->name, SAMPLER_FUNCTION) == 0) {
            PulledFunction *sampler = NEW(&build->arena, PulledFunction);
            TRY(load_function(opening, listed->name, sampler, error));
            model->sampler = pulled_program_parts(build, sampler, false);
        }
    }
    return load_files(model, error);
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

static Status prepare(CroftModel *model, const char *name, const Target *target, Error *error) {
    Arena *arena = &model->build.arena;
    const Plan *plan = &model->function.plan;
    model->signature = (CroftSignature){
        .name = name,
        .build = model->build.manifest.build,
        .target = arena_format(arena, "%s", target_text(target).text),
        .function = plan->function ? plan->function : "",
        .input_count = plan->inputs.count,
        .result_count = plan->results.count,
        .inputs = describe_ports(arena, plan->inputs.items, plan->inputs.count),
        .results = describe_ports(arena, plan->results.items, plan->results.count),
    };
    TRY(model_read_declared(model, error));
    model->input_states = NEW_ARRAY(arena, int, plan->inputs.count);
    for (int i = 0; i < plan->inputs.count; i++) {
        model->input_states[i] = -1;
    }
    for (int i = 0; i < plan->states.count; i++) {
        model->input_states[plan->states.items[i].input] = i;
    }
    Instance *instances = NEW_ARRAY(arena, Instance, model->device->stream_count);
    for (int i = 0; i < model->device->stream_count; i++) {
        instances[i].usage = NEW_ARRAY(arena, ProgramUsage, plan->executables.count + 1);
    }
    model->instances = instances;
    SCOPED(TakenStream) stream = stream_take(model->device, ANY_STREAM);
    return model_open_instance(model, &stream, error);
}

// A bundle's weights are forgotten once a GPU has them.
static Status read_spent_weights(CroftModel *model, Error *error) {
    PulledFunction *function = &model->function;
    for (int i = 0; model->build.bundle && i < function->plan.buffers.count; i++) {
        if (function->plan.buffers.items[i].kind == PLAN_BUFFER_WEIGHT) {
            TRY(pulled_load_buffer(&model->request.cache, &model->build, function, i, error));
        }
    }
    return STATUS_OK;
}

Status model_open_instance(CroftModel *model, const TakenStream *stream, Error *error) {
    Instance *instance = &model->instances[stream->number];
    CroftDevice *device = model->device;
    if (instance->program && !instance->device->lost) {
        return STATUS_OK;
    }
    OpenProgram_release(&instance->program);
    TRY(stream_open(stream, &instance->device, error));
    if (!device_is_host(device)) {
        TRY(model->was_opened ? read_spent_weights(model, error) : STATUS_OK);
        model->was_opened = true;
    }
    const Plan *plan = &model->function.plan;
    Arena_release(&instance->arena);
    instance->inputs = NEW_ARRAY(&instance->arena, HostTensor, plan->inputs.count);
    instance->resident = NEW_ARRAY(&instance->arena, DeviceBuffer *, plan->inputs.count);
    instance->borrowed = NEW_ARRAY(&instance->arena, DeviceBuffer, plan->results.count);
    instance->spans = NEW_ARRAY(&instance->arena, Span, plan->inputs.count + plan->results.count);
    instance->buffers = NEW_ARRAY(&instance->arena, CroftBuffer *, plan->inputs.count);
    instance->donations = NEW_ARRAY(&instance->arena, Donation, plan->states.count);
    // Several streams share the mapped weights, where each would have a copy.
    bool copies = device->copies_weights && device->stream_count == 1;
    ProgramParts parts = model->compiled;
    parts.copies_weights = copies;
    parts = parts.plan ? parts : pulled_program_parts(&model->build, &model->function, copies);
    return program_open(instance->device, &parts, &instance->program, error);
}

static Status open_build(void *context, Error *error) {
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
    Device *own = opening->access ? library_device(device) : &device->facts;
    model->request =
        (BuildRequest){.cache = device->cache, .device = own, .forced = opening->forced};
    TRY(opening->home ? cache_open(opening->home, &model->request.cache, error) : STATUS_OK);
    opening->farm = device->farm;
    if (opening->interruption.asked) {
        model->request.interruption = (Interruption){is_interrupted, opening};
        opening->farm.interruption = model->request.interruption;
    }
    FarmAccess access = {device->farm.url, ask_farm, pull, warn, opening};
    access = device->farm.url && !opening->home ? access : (FarmAccess){0};
    Opener opener = {opening->access ? *opening->access : access, load, opening};
    Status status = build_open(&model->request, source, &opener, &model->build, error);
    model->request.interruption = (Interruption){0};
    model->request.device = &device->facts;
    if (status == STATUS_NOT_FOUND && !opener.farm.pull && !bundle_is_path(source)) {
        return FAIL(error, status,
                    "%s is not on this device, and no farm is named: run `croft pull %s "
                    "--device=%s`",
                    source, source, device->name);
    }
    TRY(status);
    return prepare(model, model->build.manifest.name, &model->build.target->target, error);
}

static Status open_compiled(void *context, Error *error) {
    const Opening *opening = context;
    opening->model->compiled = *opening->parts;
    opening->model->function.plan = *opening->parts->plan;
    return prepare(opening->model, opening->source, opening->target, error);
}

static Status create_model(CroftDevice *device, Opening *opening, CroftModel **model,
                           Error *error) {
    *model = opening->model = calloc(1, sizeof **model);
    if (!*model) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    device->holders++;
    (*model)->device = device;
    Status status = no_memory_catch(opening->parts ? open_compiled : open_build, opening, error);
    if (status != STATUS_OK) {
        croft_model_close(*model);
        *model = NULL;
    }
    return status;
}

Status library_open_build(CroftDevice *device, const char *source, const char *function,
                          const Target *forced, const FarmAccess *farm, CroftModel **model,
                          Error *error) {
    Opening opening = {.source = source, .function = function, .access = farm, .forced = forced};
    return create_model(device, &opening, model, error);
}

Status library_open_compiled(CroftDevice *device, const char *name, const Target *target,
                             const ProgramParts *parts, CroftModel **model, Error *error) {
    return create_model(device, &(Opening){.source = name, .target = target, .parts = parts}, model,
                        error);
}

CroftStatus croft_model_open(CroftDevice *device, const char *source, const char *function,
                             CroftModel **model, CroftError *error) {
    return croft_model_open_interruptible(device, source, function, NULL, NULL, model, error);
}

CroftStatus croft_model_open_interruptible(CroftDevice *device, const char *source,
                                           const char *function, bool (*interrupted)(void *context),
                                           void *context, CroftModel **model, CroftError *error) {
    return croft_model_open_in_home(device, NULL, source, function, interrupted, context, model,
                                    error);
}

CroftStatus croft_model_open_in_home(CroftDevice *device, const char *home, const char *source,
                                     const char *function, bool (*interrupted)(void *context),
                                     void *context, CroftModel **model, CroftError *error) {
    Error cause;
    *model = NULL;
    if (!device || !source) {
        return conclude(FAIL(&cause, STATUS_INVALID, "the device or the source is NULL"), &cause,
                        error);
    }
    Opening opening = {NULL, source, function, {interrupted, context}, home};
    return conclude(create_model(device, &opening, model, &cause), &cause, error);
}

const CroftError *croft_model_warning(const CroftModel *model) {
    return model->warning.status == CROFT_OK ? NULL : &model->warning;
}

const CroftSignature *croft_model_signature(const CroftModel *model) {
    return &model->signature;
}

static const CroftFile *find_file(CroftFileList files, const char *name) {
    FOR_EACH (file, files) {
        if (name && strcmp(file->name, name) == 0) {
            return file;
        }
    }
    return NULL;
}

const CroftFile *croft_model_file(const CroftModel *model, const char *name) {
    const CroftFile *file = find_file(model->files, name);
    return file ? file : find_file(model->own_files, name);
}

const CroftFile *croft_model_file_at(const CroftModel *model, int number) {
    return number >= 0 && number < model->files.count ? &model->files.items[number] : NULL;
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
    if (!model || model->sharers-- > 0) {
        return;
    }
    CroftDevice *device = model->device;
    for (int i = 0; model->instances && i < device->stream_count; i++) {
        if (model->instances[i].program) {
            SCOPED(TakenStream) stream = stream_take(device, i);
            OpenProgram_release(&model->instances[stream.number].program);
            spares_keep(device, 0);
        }
        Arena_release(&model->instances[i].arena);
    }
    PulledBuild_release(&model->build);
    free(model);
    croft_device_close(device);
}
