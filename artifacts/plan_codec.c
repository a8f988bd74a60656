// A plan as bytes; docs/formats.md has the grammar. One walk over the plan both writes and reads
// it, so the two cannot disagree.
#include <inttypes.h>
#include <string.h>

#include "artifacts/kernel_abi.h"
#include "artifacts/plan.h"

static const char MAGIC[8] = {'c', 'r', 'o', 'f', 't', 'p', 'l', 'n'};

// Each version only adds to the one before it.
enum {
    OLDEST_PLAN_VERSION = 1,
    FIRST_VERSION_WITH_STATES = 3,
    FIRST_VERSION_WITH_ROWS = 4,
    PLAN_VERSION = 4
};

// Writes to `output` if there is one, and otherwise reads `input`. After a failure it reads zeros.
typedef struct {
    Buffer *output;
    Bytes input;
    Arena *arena;
    bool failed;
} Codec;

static const uint8_t *take(Codec *codec, size_t bytes) {
    codec->failed |= bytes > codec->input.size;
    if (codec->failed) {
        return NULL;
    }
    const uint8_t *taken = codec->input.data;
    codec->input = (Bytes){taken + bytes, codec->input.size - bytes};
    return taken;
}

static void write_integer(Buffer *output, int64_t value) {
    uint8_t bytes[10];
    size_t count = 0;
    uint64_t bits = ((uint64_t)value << 1) ^ (uint64_t)(value >> 63);
    for (; bits >= 128; bits >>= 7) {
        bytes[count++] = (uint8_t)(bits | 128);
    }
    bytes[count++] = (uint8_t)bits;
    buffer_append(output, bytes, count);
}

static int64_t read_integer(Codec *codec, int64_t least, int64_t most) {
    uint64_t bits = 0;
    const uint8_t *byte = NULL;
    for (int shift = 0; shift < 64 && (byte = take(codec, 1)); shift += 7) {
        bits |= (uint64_t)(*byte & 127) << shift;
        int64_t value = (int64_t)((bits >> 1) ^ (0 - (bits & 1)));
        if (*byte < 128) {
            codec->failed |= value < least || value > most;
            return codec->failed ? 0 : value;
        }
    }
    codec->failed = true;
    return 0;
}

// Codes an integer field of any type. Writing leaves the plan untouched.
#define CODE_INTEGER(codec, field, least, most)                         \
    ((codec)->output ? write_integer((codec)->output, (int64_t)(field)) \
                     : (void)((field) = (__typeof__(field))read_integer(codec, least, most)))

static void code_int64(Codec *codec, int64_t *value) {
    CODE_INTEGER(codec, *value, INT64_MIN, INT64_MAX);
}

static void code_int32(Codec *codec, int32_t *value) {
    CODE_INTEGER(codec, *value, INT32_MIN, INT32_MAX);
}

// An item takes at least a byte, which bounds what a damaged count can allocate.
static void *code_count(Codec *codec, void *items, int *count, int *capacity, size_t item_bytes) {
    int64_t most = codec->input.size < INT32_MAX ? (int64_t)codec->input.size : INT32_MAX;
    CODE_INTEGER(codec, *count, 0, most);
    if (codec->output) {
        return items;
    }
    *capacity = *count;
    return arena_allocate(codec->arena, (size_t)*count, item_bytes);
}

#define CODE_LIST(codec, list, code_item)                                              \
    do {                                                                               \
        void *items = code_count(codec, (list).items, &(list).count, &(list).capacity, \
                                 sizeof *(list).items);                                \
        if (!(codec)->output) {                                                        \
            (list).items = items;                                                      \
        }                                                                              \
        FOR_EACH (item, list) {                                                        \
            code_item(codec, item);                                                    \
        }                                                                              \
    } while (0)

// Returns what was read, followed by a zero byte.
static const void *code_bytes(Codec *codec, const void *data, size_t bytes) {
    if (codec->output) {
        buffer_append(codec->output, data, bytes);
        return data;
    }
    const uint8_t *taken = take(codec, bytes);
    return taken ? arena_copy(codec->arena, taken, bytes) : "";
}

static void code_text(Codec *codec, const char **text) {
    size_t length = *text ? strlen(*text) : 0;
    CODE_INTEGER(codec, length, 0, INT32_MAX);
    const char *coded = length ? code_bytes(codec, *text, length) : "";
    if (!codec->output) {
        *text = coded;
    }
}

static void code_port(Codec *codec, PlanPort *port) {
    code_text(codec, &port->name);
    code_int32(codec, &port->buffer);
    CODE_INTEGER(codec, port->type.element, 0, ELEMENT_TYPE_COUNT - 1);
    CODE_INTEGER(codec, port->type.rank, 0, MAX_RANK);
    for (int i = 0; i < port->type.rank; i++) {
        code_int64(codec, &port->type.dims[i]);
        code_int32(codec, &port->sizes[i]);
    }
}

static void code_buffer(Codec *codec, PlanBuffer *buffer) {
    enum { KINDS = PLAN_BUFFER_RESULT + 1 };
    int kind = (int)buffer->kind + (KINDS * buffer->looked_up);
    CODE_INTEGER(codec, kind, 0, (2 * KINDS) - 1);
    if (!codec->output) {
        buffer->kind = (PlanBufferKind)(kind % KINDS);
        buffer->looked_up = kind >= KINDS;
    }
    CODE_INTEGER(codec, buffer->bytes, 0, INT64_MAX);
    code_text(codec, &buffer->name);
    if (buffer->kind == PLAN_BUFFER_CONSTANT) {
        const uint8_t *data = code_bytes(codec, buffer->data, (size_t)buffer->bytes);
        if (!codec->output) {
            buffer->data = data;
        }
    }
}

static void code_executable(Codec *codec, PlanExecutable *executable) {
    const void *digest = code_bytes(codec, &executable->digest, DIGEST_BYTES);
    if (!codec->output && !codec->failed) {
        memcpy(&executable->digest, digest, DIGEST_BYTES);
    }
    code_text(codec, &executable->name);
    code_int32(codec, &executable->line);
    code_int64(codec, &executable->cost);
    code_int64(codec, &executable->flops);
    code_int64(codec, &executable->bytes);
}

static void code_view(Codec *codec, PlanView *view) {
    code_int32(codec, &view->buffer);
    code_int32(codec, &view->offset);
    code_int32(codec, &view->length);
    CODE_INTEGER(codec, view->written, 0, 1);
}

static void code_step(Codec *codec, PlanStep *step) {
    CODE_INTEGER(codec, step->op, 0, PLAN_OP_COUNT - 1);
    code_int32(codec, &step->a);
    code_int32(codec, &step->b);
    code_int32(codec, &step->c);
    code_int32(codec, &step->number);
    code_int32(codec, &step->line);
    code_text(codec, &step->message);
    CODE_LIST(codec, step->views, code_view);
    CODE_LIST(codec, step->scalars, code_int32);
}

static void code_state(Codec *codec, PlanState *state) {
    code_int32(codec, &state->input);
    code_int32(codec, &state->result);
    code_int32(codec, &state->axis);
    code_int32(codec, &state->input_spare);
    code_int32(codec, &state->result_spare);
    CODE_INTEGER(codec, state->awaits_checks, 0, 1);
}

static void code_plan(Codec *codec, int64_t version, Plan *plan) {
    code_text(codec, &plan->function);
    CODE_LIST(codec, plan->inputs, code_port);
    CODE_LIST(codec, plan->results, code_port);
    CODE_LIST(codec, plan->buffers, code_buffer);
    CODE_LIST(codec, plan->registers, code_int64);
    CODE_LIST(codec, plan->executables, code_executable);
    CODE_LIST(codec, plan->initializers, code_step);
    CODE_LIST(codec, plan->steps, code_step);
    if (version >= FIRST_VERSION_WITH_STATES) {
        CODE_LIST(codec, plan->states, code_state);
    }
    if (version >= FIRST_VERSION_WITH_ROWS) {
        CODE_LIST(codec, plan->row_axes, code_int32);
    }
}

void plan_encode(const Plan *plan, Buffer *bytes) {
    buffer_append(bytes, MAGIC, sizeof MAGIC);
    write_integer(bytes, PLAN_VERSION);
    write_integer(bytes, KERNEL_ABI_VERSION);
    Plan copy = *plan;
    code_plan(&(Codec){.output = bytes}, PLAN_VERSION, &copy);
}

static Status check_version(Codec *codec, const char *what, int oldest, int known, Error *error) {
    int64_t version = read_integer(codec, 0, INT64_MAX);
    if (codec->failed || (version >= oldest && version <= known)) {
        return STATUS_OK;
    }
    return FAIL(error, STATUS_UNSUPPORTED,
                "the plan has %s version %" PRId64 ", and croft " CROFT_VERSION
                " runs version %d: %s",
                what, version, known, version > known ? "update croft" : "submit the model again");
}

Status plan_decode(Arena *arena, Bytes bytes, Plan *plan, Error *error) {
    Codec codec = {.input = bytes, .arena = arena};
    const uint8_t *magic = take(&codec, sizeof MAGIC);
    if (!magic || memcmp(magic, MAGIC, sizeof MAGIC) != 0) {
        return FAIL(error, STATUS_INVALID, "this is not a plan");
    }
    TRY(check_version(&codec, "format", OLDEST_PLAN_VERSION, PLAN_VERSION, error));
    TRY(check_version(&codec, "kernel ABI", KERNEL_ABI_VERSION, KERNEL_ABI_VERSION, error));
    *plan = (Plan){0};
    code_plan(&codec, plan_format(bytes), plan);
    if (codec.failed || codec.input.size) {
        return FAIL(error, STATUS_INVALID, "the plan is malformed at byte %zu",
                    bytes.size - codec.input.size);
    }
    return plan_verify(plan, error);
}

int plan_newest_format(void) {
    return PLAN_VERSION;
}

int64_t plan_format(Bytes bytes) {
    Codec codec = {.input = bytes};
    take(&codec, sizeof MAGIC);
    return read_integer(&codec, 0, INT64_MAX);
}
