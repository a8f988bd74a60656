// Opening a device, and taking turns on its streams.
#include <stdlib.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/no_memory.h"
#include "runner/cpu/probe.h"
#include "runner/library/state.h"

// A stream is handed straight to the first who waits for it, since a mutex would let a thread that
// calls in a loop keep the others out for ever.
struct Waiter {
    pthread_cond_t handed;
    int stream;
    bool served;
    Waiter *next;
};

static int wait_for_stream(CroftDevice *device, int wanted) {
    Waiter waiter = {PTHREAD_COND_INITIALIZER, wanted};
    Waiter **last = &device->waiters;
    while (*last) {
        last = &(*last)->next;
    }
    *last = &waiter;
    while (!waiter.served) {
        pthread_cond_wait(&waiter.handed, &device->mutex);
    }
    pthread_cond_destroy(&waiter.handed);
    // NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): whoever serves it unlinks it.
    return waiter.stream;
}

TakenStream stream_take(CroftDevice *device, int wanted) {
    int number = wanted == ANY_STREAM ? 0 : wanted;
    int end = wanted == ANY_STREAM ? device->stream_count : wanted + 1;
    pthread_mutex_lock(&device->mutex);
    while (number < end && device->streams[number].taken) {
        number++;
    }
    number = number < end ? number : wait_for_stream(device, wanted);
    device->streams[number].taken = true;
    pthread_mutex_unlock(&device->mutex);
    return (TakenStream){device, number};
}

void TakenStream_release(const TakenStream *stream) {
    CroftDevice *device = stream->device;
    pthread_mutex_lock(&device->mutex);
    Waiter **link = &device->waiters;
    while (*link && (*link)->stream != ANY_STREAM && (*link)->stream != stream->number) {
        link = &(*link)->next;
    }
    Waiter *waiter = *link;
    if (waiter) {
        *link = waiter->next;
        waiter->stream = stream->number;
        waiter->served = true;
        pthread_cond_signal(&waiter->handed);
    } else {
        device->streams[stream->number].taken = false;
    }
    pthread_mutex_unlock(&device->mutex);
}

Status stream_open(const TakenStream *stream, Device **device, Error *error) {
    CroftDevice *owner = stream->device;
    Device **own = &owner->streams[stream->number].device;
    if (*own && (*own)->lost) {
        spares_keep(owner, 0);
    }
    TRY(*own ? device_renew(owner->name, &owner->options, own, error)
             : device_open(owner->name, &owner->options, own, error));
    *device = *own;
    return STATUS_OK;
}

// NULL if `text` is NULL or empty.
static const char *keep_text(CroftDevice *device, const char *text) {
    return text && text[0] ? arena_format(&device->arena, "%s", text) : NULL;
}

typedef struct {
    CroftDevice *device;
    const CroftOptions *options;
    bool guard_pages;
    bool for_one_thread;
} Setting;

static Status set_up(void *context, Error *error) {
    const Setting *setting = context;
    CroftDevice *device = setting->device;
    const CroftOptions *options = setting->options;
    Path home;
    TRY(options->home && options->home[0] ? path_format(&home, error, "%s", options->home)
                                          : path_of_home(&home, error));
    // The process may change its folder before it opens a model.
    Path here = {""};
    if (home.text[0] != '/' && !getcwd(here.text, sizeof here.text)) {
        return error_from_errno(error, "cannot find the current folder");
    }
    device->home =
        arena_format(&device->arena, "%s%s%s", here.text, here.text[0] ? "/" : "", home.text);
    TRY(cache_open(device->home, &device->cache, error));
    FarmAddress *farm = &device->farm;
    *farm = farm_address_from_environment(options->farm ? options->farm : getenv("CROFT_FARM"));
    farm->url = keep_text(device, farm->url);
    farm->token = keep_text(device, options->token ? options->token : farm->token);
    farm->authorities = keep_text(device, farm->authorities);
    device->name = arena_format(&device->arena, "%s", options->device ? options->device : "cpu");
    device->copies_weights = options->copy_weights;
    device->options = (DeviceOptions){
        .threads = options->threads,
        .guard_pages = setting->guard_pages,
        .cache_folder = arena_format(&device->arena, "%s/pipelines", device->cache.folder),
    };
    SCOPED(OpenDevice) first = NULL;
    TRY(device_open(device->name, &device->options, &first, error));
    device->facts = *first;
    device->facts.methods = NULL;
    device->target = arena_format(&device->arena, "%s", target_text(&first->target).text);
    bool shares_cores = first->threads && options->threads && !setting->for_one_thread;
    int stream_count = shares_cores ? (int)larger(probe_threads() / first->threads, 1) : 1;
    device->streams = NEW_ARRAY(&device->arena, Stream, stream_count);
    device->stream_count = stream_count;
    device->streams[0].device = device_share(first);
    return STATUS_OK;
}

static Status open_device(Setting setting, CroftDevice **device, Error *error) {
    *device = setting.device = malloc(sizeof **device);
    if (!*device) {
        return FAIL(error, STATUS_EXHAUSTED, "out of memory");
    }
    **device = (CroftDevice){.holders = 1, .mutex = PTHREAD_MUTEX_INITIALIZER};
    Status status = no_memory_catch(set_up, &setting, error);
    if (status != STATUS_OK) {
        croft_device_close(*device);
        *device = NULL;
    }
    return status;
}

CroftStatus croft_device_open(const CroftOptions *options, CroftDevice **device,
                              CroftError *error) {
    Error cause;
    Setting setting = {.options = options ? options : &(CroftOptions){0}};
    return conclude(open_device(setting, device, &cause), &cause, error);
}

Status library_open_device(const CroftOptions *options, bool guard_pages, CroftDevice **device,
                           Error *error) {
    return open_device((Setting){NULL, options, guard_pages, .for_one_thread = true}, device,
                       error);
}

Device *library_device(CroftDevice *device) {
    return device->streams[0].device;
}

int library_stream_count(const CroftDevice *device) {
    return device->stream_count;
}

const char *croft_device_home(const CroftDevice *device) {
    return device->home;
}

const char *croft_device_target(const CroftDevice *device) {
    return device->target;
}

void croft_device_close(CroftDevice *device) {
    if (!device || --device->holders > 0) {
        return;
    }
    spares_keep(device, 0);
    for (int i = 0; i < device->stream_count; i++) {
        OpenDevice_release(&device->streams[i].device);
    }
    Arena_release(&device->arena);
    free(device);
}
