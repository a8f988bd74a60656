// What the files of libcroft share.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "runner/library/private.h"

// One thread uses a Device at a time, so each call that may run at once has a stream of its own.
typedef struct {
    Device *device; // see stream_open
    bool taken;
} Stream;

typedef struct Waiter Waiter;
typedef struct Allocation Allocation;

struct CroftDevice {
    atomic_int holders; // its opener, its models and its buffers
    Arena arena;
    const char *name;
    const char *home;
    const char *target;
    DeviceOptions options;
    Device facts; // of each stream's device, with no methods. Any thread may read them
    bool copies_weights;
    Cache cache;
    FarmAddress farm; // with no URL if there is none
    int stream_count;
    Stream *streams;
    _Atomic int64_t used_bytes; // in buffers that are not released

    pthread_mutex_t mutex; // guards Stream.taken and the rest
    Waiter *waiters;       // in the order in which they came
    Allocation *spares;    // of released buffers, the newest first
};

struct Allocation {
    DeviceBuffer *memory; // `host`, or that of `gpu`
    OpenDevice gpu;       // the first stream's when it was made, which may since be lost
    DeviceBuffer host;
    Allocation *next; // among the spares
};

struct CroftBuffer {
    CroftDevice *device;
    Allocation *allocation; // NULL once it was donated
    Pitch pitch;
    atomic_int users; // that read it now, or BUFFER_CHANGING
};

enum { BUFFER_CHANGING = -1 };

// Memory that a call reads or writes.
typedef struct {
    uintptr_t start, end;
    int number;
    bool is_result;
} Span;

// A model on one stream, with room for the work of a call.
typedef struct {
    ProgramWatch watch;
    ProgramUsage *usage; // see ProgramWatch; it lasts as long as the model
    Arena arena;
    Program *program; // NULL until it is needed
    Device *device;   // that the program is on
    HostTensor *inputs;
    DeviceBuffer **resident;
    DeviceBuffer *borrowed; // for each result: the caller's memory
    Span *spans;
    CroftBuffer **buffers; // for each input: the caller's, a dense copy of that, or NULL
    Donation *donations;   // for each of the plan's states
} Instance;

typedef LIST(CroftFile) CroftFileList;

// What MANIFEST_DECLARED_FILE says of one function.
typedef struct {
    const char *(*axis_names)[CROFT_MAX_RANK]; // of each input, and then each result; may be NULL
    LIST(CroftMetadata) metadata;
} Declared;

struct CroftModel {
    atomic_int sharers; // its generators: each adds one croft_model_close before it goes
    CroftDevice *device;
    BuildRequest request;
    PulledBuild build;
    PulledFunction function; // a model of no build has only its plan
    ProgramParts compiled;   // of such a model
    ProgramParts sampler;    // of SAMPLER_FUNCTION, on a GPU; it has no plan if there is none
    CroftSignature signature;
    CroftFileList files;
    CroftFileList own_files; // those in MANIFEST_OWN_FOLDER
    Declared declared;
    CroftError warning;  // its status is CROFT_OK if there is none
    Instance *instances; // for each stream
    int *input_states;   // for each input: its number among the plan's states, or -1
    _Atomic uint64_t copied_bytes;
    // As in Seed.
    atomic_bool has_seed;
    _Atomic uint64_t seed, calls;
    bool was_opened; // on a GPU
};

enum { ANY_STREAM = -1 };

// The use of a stream until the end of a scope. Start it with stream_take.
typedef struct {
    CroftDevice *device;
    int number;
} TakenStream;

// Waits its turn.
TakenStream stream_take(CroftDevice *device, int wanted);
void TakenStream_release(const TakenStream *stream);
// The stream's device, which is opened when it is first needed, and again after it was lost.
Status stream_open(const TakenStream *stream, Device **device, Error *error);

// Whether buffers are plain memory of the host. If not, there is one stream, which its taker alone
// may allocate from.
static inline bool device_is_host(const CroftDevice *device) {
    return device->facts.binds_host_memory;
}

// On a GPU, the caller of these two has taken the stream. The contents are undefined.
Status spares_take(CroftDevice *device, int64_t bytes, Allocation **allocation, Error *error);
// Frees all but the newest spares, up to `bytes` of them.
void spares_keep(CroftDevice *device, int64_t bytes);
// `allocation` may be NULL.
void spares_give(CroftDevice *device, Allocation *allocation);

// A buffer with no memory yet.
Status buffer_new(CroftDevice *device, CroftBuffer **buffer, Error *error);
// Starts to use a buffer that is not donated, alone if it `changes` it. It fails if another thread
// is in the way. buffer_leave follows a success.
Status buffer_enter(const CroftBuffer *buffer, bool changes, Error *error);
void buffer_leave(const CroftBuffer *buffer);
// Fails if the buffer's contents went with a lost device. The caller has taken a stream.
Status buffer_check_kept(const CroftBuffer *buffer, Error *error);
// A copy with no spare room, made on the device of a stream that the caller has taken. The caller
// releases it, even after a failure.
Status buffer_copy_dense(const CroftBuffer *buffer, Device *device, CroftBuffer **copy,
                         Error *error);
// These two are croft_buffer_read and croft_model_call_donating, for the library's own use.
Status buffer_read(const CroftBuffer *buffer, void *contents, size_t bytes, Error *error);
Status model_call(CroftModel *model, const CroftTensor *inputs, const bool *donated,
                  CroftTensor *results, Error *error);
// False if the tensor has no valid element or rank.
bool tensor_read_type(const CroftTensor *tensor, TensorType *type);

// Opens the model's program on a stream that the caller has taken, unless it is open.
Status model_open_instance(CroftModel *model, const TakenStream *stream, Error *error);

// Fills in model->declared, once the model has its signature and its files.
Status model_read_declared(CroftModel *model, Error *error);

// Hands an outcome to the library's caller.
CroftStatus conclude(Status status, const Error *error, CroftError *told);
