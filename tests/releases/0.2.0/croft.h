// libcroft runs the models that a croft farm has built, on this machine's CPU or on a GPU.
//
//     CroftDevice *device;
//     CroftModel *model;
//     CroftError error;
//     float x[4] = {1, 2, 3, 4}, y[4];
//     CroftTensor input = {.element = CROFT_F32, .rank = 1, .dims = {4}, .data = x, .bytes = 16};
//     CroftTensor result = {.data = y, .bytes = sizeof y};
//     if (croft_device_open(NULL, &device, &error) ||
//         croft_model_open(device, "scale:prod", NULL, &model, &error) ||
//         croft_model_call(model, &input, 1, &result, 1, &error)) {
//         fprintf(stderr, "%s\n", error.message);
//     }
//
// A model's outputs are called results here.
//
// Any number of threads may use one device, model or buffer at once, until it is closed or
// released. They may be closed in any order, and closing NULL does nothing. No function prints,
// exits or changes how a signal is handled. Running out of memory returns CROFT_EXHAUSTED.
//
// When a GPU is reset, the call that was running fails, and the next one opens the GPU again.
// Models stay usable. Buffers lose their contents, and using one is an error.
#ifndef CROFT_H
#define CROFT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Such as "0.1.0".
const char *croft_version(void);

// ---- Failures

typedef enum {
    CROFT_OK,
    CROFT_INVALID,     // an argument is wrong, or an input has the wrong shape or type
    CROFT_UNSUPPORTED, // the build was not compiled for this device
    CROFT_NOT_FOUND,   // no such device, build or file
    CROFT_DENIED,      // the farm refuses the token, or the build's key is not trusted
    CROFT_DAMAGED,     // a file or download is not what the farm signed
    CROFT_EXHAUSTED,   // out of memory or disk
    CROFT_UNREACHABLE, // the farm did not answer; try again
    CROFT_TOO_SMALL,   // a result is larger than the memory that was given for it
    CROFT_FAILED,      // anything else
} CroftStatus;

// A function that fails fills this in, unless it is given NULL, and sets what it would have opened
// to NULL.
typedef struct {
    CroftStatus status;
    char message[1024];
} CroftError;

// ---- Devices

// A member that is zero or NULL has its default.
typedef struct {
    const char *device; // "cpu" (the default), "vulkan" or "vulkan:N"
    // The CPU threads of one call; by default one for each core. Up to cores / threads calls run
    // at once, and others wait. So use 1 if your program already has a thread for each core.
    // A GPU runs one call at a time.
    int threads;
    // Copies weights into huge pages, which suits many calls of a large model. By default they are
    // mapped from their files, which starts sooner and lets processes share them.
    bool copy_weights;
    const char *home;  // where pulled builds and trusted keys are; by default $CROFT_HOME
    const char *farm;  // the URL to pull from, or "" for none; by default $CROFT_FARM
    const char *token; // by default $CROFT_TOKEN
} CroftOptions;

typedef struct CroftDevice CroftDevice;

// `options` may be NULL, and need not outlive the call.
CroftStatus croft_device_open(const CroftOptions *options, CroftDevice **device, CroftError *error);
// The absolute path of the device's `home`. It is valid until the device is closed.
const char *croft_device_home(const CroftDevice *device);
// The device's instruction set and features, as a --target. It is valid until the device is closed.
const char *croft_device_target(const CroftDevice *device);
void croft_device_close(CroftDevice *device);

// ---- Buffers

// Memory of a device, which holds a tensor between calls. Every model of the device can read it,
// and no call changes it unless it is donated: see "State" below.
typedef struct CroftBuffer CroftBuffer;

CroftStatus croft_buffer_create(CroftDevice *device, const void *contents, size_t bytes,
                                CroftBuffer **buffer, CroftError *error);
size_t croft_buffer_bytes(const CroftBuffer *buffer);
// A pointer to the contents, valid until the buffer is released, donated or truncated. NULL if they
// are in GPU memory, or are state with spare room between its rows: then use croft_buffer_read.
const void *croft_buffer_data(const CroftBuffer *buffer);
// Copies the first `bytes` to the host.
CroftStatus croft_buffer_read(const CroftBuffer *buffer, void *contents, size_t bytes,
                              CroftError *error);
// The device keeps the memory for later buffers, until calls need less or a model is closed.
void croft_buffer_release(CroftBuffer *buffer);

// ---- Tensors

typedef enum {
    CROFT_BOOL, // one byte: 0 or 1
    CROFT_I8,
    CROFT_I16,
    CROFT_I32,
    CROFT_I64,
    CROFT_U8,
    CROFT_U16,
    CROFT_U32,
    CROFT_U64,
    CROFT_F16,
    CROFT_BF16,
    CROFT_F32,
    CROFT_F64,
    CROFT_C64, // a real and an imaginary f32
    CROFT_C128,
} CroftElement;

// The size of one element; 0 if the type is not valid.
size_t croft_element_bytes(CroftElement element);

enum { CROFT_MAX_RANK = 16, CROFT_DYNAMIC = -1 };

// Its elements are in row-major order, either dense at `data` or in `buffer`.
typedef struct {
    CroftElement element;
    int rank;
    int64_t dims[CROFT_MAX_RANK];
    void *data;   // aligned to an element
    size_t bytes; // the size of the memory at `data`, which may be more than the tensor needs
    CroftBuffer *buffer;
} CroftTensor;

// ---- Models

// An input or a result of a model.
typedef struct {
    const char *name; // "" if it has none
    CroftElement element;
    int rank;                     // the largest, if a result's differs from call to call
    int64_t dims[CROFT_MAX_RANK]; // CROFT_DYNAMIC where a size differs from call to call
} CroftPort;

typedef struct {
    const char *name;
    int64_t build;
    const char *target; // that the running code was compiled for
    const char *function;
    int input_count;
    int result_count;
    const CroftPort *inputs;
    const CroftPort *results;
} CroftSignature;

typedef struct CroftModel CroftModel;

// `source` is NAME, NAME:TAG, NAME@BUILD, or the path of a bundle. `function` may be NULL for
// `main`, or the only one. With a farm, the build is downloaded if it is not cached or the farm has
// a newer one. If that fails, the cached build is opened, and croft_model_warning says why. Other
// models can be called meanwhile.
CroftStatus croft_model_open(CroftDevice *device, const char *source, const char *function,
                             CroftModel **model, CroftError *error);
// The same, but it calls `interrupted` about every 50 ms, on the caller's thread. If that returns
// true, it fails with CROFT_FAILED, and a later call resumes the download.
CroftStatus croft_model_open_interruptible(CroftDevice *device, const char *source,
                                           const char *function, bool (*interrupted)(void *context),
                                           void *context, CroftModel **model, CroftError *error);
// The same, for a build that was pulled into another `home` than the device's. It contacts no farm.
CroftStatus croft_model_open_in_home(CroftDevice *device, const char *home, const char *source,
                                     const char *function, bool (*interrupted)(void *context),
                                     void *context, CroftModel **model, CroftError *error);
// NULL if the model was up to date when it was opened, or if the device has no farm. Otherwise it
// says why the model could not be updated, which you should log. It lasts as long as the model.
const CroftError *croft_model_warning(const CroftModel *model);
// The model's inputs and results. It lasts as long as the model.
const CroftSignature *croft_model_signature(const CroftModel *model);
// Whether another build has since been pulled for the model's `source`, as by `croft pull --watch`.
// It reads one small file. An open model keeps its build, so open it again to switch.
bool croft_model_is_replaced(const CroftModel *model);
// Makes random ops repeatable: the same calls in the same order then get the same random numbers,
// on every device. The first call matches `croft run --seed`. Unseeded, each run differs.
void croft_model_seed(CroftModel *model, uint64_t seed);
void croft_model_close(CroftModel *model);

// Runs the model.
//
// An input is read from its `buffer`, or if that is NULL from its `data`, which is not written.
//
// The caller sets only `data` and `bytes` of a result, and the call fills in the rest. If `data` is
// NULL, the result stays on the device, in a new `buffer` that the caller releases. Otherwise it is
// written at `data`, which must not overlap an input or another result. The CPU works on the
// caller's memory in place.
//
// After a failure there are no new buffers, and the model can be called again. After
// CROFT_TOO_SMALL, every result has its `dims`.
CroftStatus croft_model_call(CroftModel *model, const CroftTensor *inputs, int input_count,
                             CroftTensor *results, int result_count, CroftError *error);

// ---- What a model's file declared

// The name that an ONNX file gives a dynamic axis of an input or a result, such as "batch"; "" if
// there is none. `port` is one of the model's signature. It lasts as long as the model.
const char *croft_model_axis_name(const CroftModel *model, const CroftPort *port, int axis);

// One of an ONNX model's metadata_props. It lasts as long as the model.
typedef struct {
    const char *key;
    const char *value;
} CroftMetadata;

// NULL if the model has no such key.
const char *croft_model_metadata(const CroftModel *model, const char *key);
// Entries are numbered from 0, in the file's order. NULL past the last.
const CroftMetadata *croft_model_metadata_at(const CroftModel *model, int number);

// ---- Files

// A file that was submitted with the build, such as its tokenizer. It lasts as long as the model.
typedef struct {
    const char *name;
    const void *data;
    size_t bytes;
} CroftFile;

// NULL if the build has none of that name.
const CroftFile *croft_model_file(const CroftModel *model, const char *name);
// Files are numbered from 0, in order of name. Those in "croft/" are skipped. NULL past the last.
const CroftFile *croft_model_file_at(const CroftModel *model, int number);

// ---- State

// State is an input that the model returns as a result, updated or not: for example a KV cache that
// it appends to. This gives the index of that result, or -1 if the input is not state.
int croft_model_state_result(const CroftModel *model, int input);

// As croft_model_call, but the caller gives up each input whose entry in `donated` is true. Where
// such an input is state, and its result stays on the device, the result takes over its memory and
// only the new elements are written. A result that grows gets spare room for later calls, which
// croft_buffer_bytes, croft_buffer_read and other models do not see. An input at `data` is never
// written, even if it is donated.
//
// After a success, each donated buffer is empty. Release it as any other; to use it is an error.
// After a failure it is still the caller's. A cache that the model appends to is then as it was.
// In other state, the elements that the call updates may have their new values, and no others do.
//
// It is CROFT_INVALID to donate a buffer that is also another input, or that another thread is
// using. `donated` has `input_count` entries, or is NULL.
CroftStatus croft_model_call_donating(CroftModel *model, const CroftTensor *inputs,
                                      const bool *donated, int input_count, CroftTensor *results,
                                      int result_count, CroftError *error);

// How many bytes of state the model's calls have had to copy to other memory so far. It stays the
// same over calls that update their state in place.
uint64_t croft_model_copied_bytes(const CroftModel *model);

// Cuts a tensor in a buffer down to its first `length` positions along `axis`, and updates its
// `dims`. Nothing is copied, and the rest becomes spare room. So it takes a cache back to an
// earlier token, and with a length of 0 it reserves room. A buffer has spare room along one axis
// only.
CroftStatus croft_tensor_truncate(CroftTensor *tensor, int axis, int64_t length, CroftError *error);

// ---- Generation

// The `function` to open a language model with. A build that has none of this name opens its
// default one.
#define CROFT_GENERATE "generate"

// Generates tokens with a language model. It keeps the KV cache on the model's device, and batches
// several sequences in each call. One thread uses a generator at a time.
typedef struct CroftGenerator CroftGenerator;

// A member that is zero has its default.
typedef struct {
    int sequences;        // the largest batch; further sequences wait. By default 8
    int64_t context;      // the context length, in tokens; by default the model's
    int64_t chunk_tokens; // the most prompt tokens to prefill in one call; by default 512
} CroftGeneratorOptions;

// How a sequence's tokens are chosen. A member that is zero has no effect, so {0} is greedy
// decoding until the context is full. The penalties apply first, and then the rest in order.
typedef struct {
    float temperature;
    int32_t top_k; // keeps the likeliest tokens
    float top_p;   // keeps the likeliest tokens whose probabilities add up to this
    float min_p;   // drops tokens less than this many times as likely as the likeliest
    // Divides the positive logits, and multiplies the negative ones, of all tokens so far.
    float repetition_penalty;
    float presence_penalty;  // subtracted from the logit of each token that was generated
    float frequency_penalty; // the same, once for each time that it was generated
    bool has_seed;           // otherwise each sequence gets a random seed
    uint64_t seed;
    int64_t new_tokens; // the most to generate
    const int32_t *stop_tokens;
    int stop_count;
} CroftSampling;

typedef struct {
    int64_t context;
    int64_t vocabulary;
    CroftSampling sampling; // as the build's generation_config.json has it, with its stop tokens
    // The rest change as the generator is used.
    int64_t running;       // sequences that were added and have not ended
    int64_t reused_tokens; // prompt tokens that were already in the KV cache
    int64_t prompt_tokens; // prompt tokens that were prefilled
    int64_t step_tokens;   // decoded tokens, less the first of each sequence, which prefill gives
    double prompt_seconds, step_seconds;
} CroftGeneratorFacts;

typedef struct {
    const int32_t *prompt;
    int64_t prompt_count;
    const CroftSampling *sampling; // NULL for the model's
    // NULL, or room for a float for each token of the vocabulary, which must last until the first
    // new token has come. It receives the logits of the prompt's last token.
    float *logits;
} CroftRequest;

typedef enum {
    CROFT_NOT_ENDED,
    CROFT_AT_STOP_TOKEN, // this token is a stop token
    CROFT_AT_LIMIT,      // `new_tokens` were generated
    CROFT_CONTEXT_FULL,  // the sequence is cut short, since the context has no room for this token
} CroftEnding;

typedef struct {
    int64_t sequence;
    int32_t token;
    CroftEnding ending;
} CroftToken;

// `options` may be NULL. It is CROFT_INVALID if the model is not a decoder with a KV cache.
CroftStatus croft_generator_open(CroftModel *model, const CroftGeneratorOptions *options,
                                 CroftGenerator **generator, CroftError *error);
// The generator's settings and counters. They last as long as the generator.
const CroftGeneratorFacts *croft_generator_facts(const CroftGenerator *generator);
// Adds a sequence, at any time between steps. Unless `sequence` is NULL, it receives the id, which
// counts from 1. The prompt and the sampling are copied. A prefix that is still in the KV cache
// from an earlier sequence is reused. It is CROFT_INVALID if the prompt does not fit the context.
CroftStatus croft_generator_add(CroftGenerator *generator, const CroftRequest *request,
                                int64_t *sequence, CroftError *error);
// Prefills a chunk of one prompt, or decodes a token for each sequence that is prefilled. So
// `count` may be 0. The tokens last until the next step. A failure ends all sequences, as
// croft_generator_clear does.
CroftStatus croft_generator_step(CroftGenerator *generator, const CroftToken **tokens, int *count,
                                 CroftError *error);
// Ends a sequence early. It does nothing if that has ended.
void croft_generator_remove(CroftGenerator *generator, int64_t sequence);
// Ends all sequences, and releases the cache.
void croft_generator_clear(CroftGenerator *generator);
void croft_generator_close(CroftGenerator *generator);

// ---- Profiles

// What one of a model's kernels has done while the model was profiled.
typedef struct {
    const char *name; // it lasts as long as the model
    char digest[65];  // of its executable, as `croft show` prints it
    int line;         // of its first use in the model's file; for ONNX, the node's number, from 1
    int64_t dispatches;
    double seconds; // in total
    double flops;   // 0 if the compiler could not count them, as with dynamic sizes
    double bytes;   // read and written
} CroftKernelProfile;

// Starts to time each kernel of the model's calls, from zero, or stops. Calls are slower meanwhile.
// Both functions wait for the device's calls that are running.
void croft_model_profile(CroftModel *model, bool on);
// Kernels are numbered from 0, and it returns false past the last. That one is "(copies)", which
// stands for all copies between the device's buffers.
bool croft_model_read_profile(CroftModel *model, int number, CroftKernelProfile *profile);

#ifdef __cplusplus
}
#endif

#endif
