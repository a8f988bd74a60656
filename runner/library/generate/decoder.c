#include "runner/library/generate/decoder.h"

#include <string.h>

#include "base/integer.h"

typedef enum {
    ROLE_TOKENS,
    ROLE_POSITIONS,
    ROLE_MASK,
    ROLE_KEPT,
    ROLE_LONG_CONTEXT,
    ROLE_HAS_PAST,
    ROLE_CACHE,
} Role;

static const struct {
    const char *name;
    int rank;
} ROLES[ROLE_CACHE] = {
    [ROLE_TOKENS] = {"input_ids", 2},          [ROLE_POSITIONS] = {"position_ids", 2},
    [ROLE_MASK] = {"attention_mask", 2},       [ROLE_KEPT] = {"logits_to_keep", 2},
    [ROLE_LONG_CONTEXT] = {"long_context", 1}, [ROLE_HAS_PAST] = {"use_cache_branch", 1},
};

struct DecoderInput {
    Role role;
    int tensor;      // of the cache
    Buffer elements; // of any other input
};

static Status take_cache_input(Decoder *decoder, int number, Error *error) {
    const CroftModel *model = decoder->model;
    const PlanPort *port = &model->function.plan.inputs.items[number];
    if (model->input_states[number] < 0) {
        return FAIL(error, STATUS_INVALID,
                    "its input \"%s\" is neither a standard decoder input nor a KV cache with a "
                    "matching output",
                    model->signature.inputs[number].name);
    }
    const TensorType *type = &port->type;
    int axis = model->function.plan.states.items[model->input_states[number]].axis;
    bool appends = axis != PLAN_NO_AXIS;
    bool fits = type->rank >= 3 && (!appends || axis == type->rank - 2) &&
                (decoder->cache_types.count == 0 || appends == decoder->appends);
    for (int i = 1; i < type->rank; i++) {
        fits &= (type->dims[i] == DYNAMIC_SIZE) == (i == type->rank - 2);
    }
    if (!fits) {
        return FAIL(error, STATUS_INVALID,
                    "its input \"%s\" is %s, but a KV cache must be [batch, heads, past, head "
                    "size], with a dynamic past and a static head size",
                    model->signature.inputs[number].name, tensor_type_text(type).text);
    }
    decoder->appends = appends;
    decoder->roles[number] = (DecoderInput){ROLE_CACHE, decoder->cache_types.count};
    decoder->donated[number] = true;
    PUSH(&decoder->arena, &decoder->cache_types, *type);
    return STATUS_OK;
}

static Status take_input(Decoder *decoder, int number, Error *error) {
    const CroftPort *port = &decoder->model->signature.inputs[number];
    for (Role role = 0; role < ROLE_CACHE; role++) {
        if (strcmp(port->name, ROLES[role].name) != 0) {
            continue;
        }
        if (port->rank != ROLES[role].rank || port->element > CROFT_U64) {
            return FAIL(error, STATUS_INVALID,
                        "its input \"%s\" must be an integer tensor of rank %d", port->name,
                        ROLES[role].rank);
        }
        decoder->roles[number].role = role;
        decoder->has_mask |= role == ROLE_MASK;
        decoder->takes_long_context |= role == ROLE_LONG_CONTEXT;
        return STATUS_OK;
    }
    return take_cache_input(decoder, number, error);
}

static const CroftPort *find_port(const CroftPort *ports, int count, const char *name) {
    for (int i = 0; i < count; i++) {
        if (strcmp(ports[i].name, name) == 0) {
            return &ports[i];
        }
    }
    return NULL;
}

static Status take_ports(Decoder *decoder, Error *error) {
    const CroftSignature *signature = &decoder->model->signature;
    const CroftPort *logits = find_port(signature->results, signature->result_count, "logits");
    if (!logits || !find_port(signature->inputs, signature->input_count, "input_ids")) {
        return FAIL(error, STATUS_INVALID,
                    "it needs an input \"input_ids\" and an output \"logits\"");
    }
    if (logits->rank != 3 || logits->dims[2] < 1 || logits->dims[2] > INT32_MAX ||
        !element_is_float((ElementType)logits->element)) {
        return FAIL(error, STATUS_INVALID,
                    "its logits must be floats of [batch, length, vocabulary], with a static "
                    "vocabulary");
    }
    decoder->logits = (int)(logits - signature->results);
    decoder->vocabulary = logits->dims[2];
    for (int i = 0; i < signature->input_count; i++) {
        TRY(take_input(decoder, i, error));
    }
    return decoder->cache_types.count > 0
               ? STATUS_OK
               : FAIL(error, STATUS_INVALID,
                      "it takes no KV cache: export it with the task text-generation-with-past");
}

Status decoder_open(Decoder *decoder, CroftModel *model, Error *error) {
    Arena *arena = &decoder->arena;
    const CroftSignature *signature = &model->signature;
    decoder->roles = NEW_ARRAY(arena, DecoderInput, signature->input_count);
    decoder->inputs = NEW_ARRAY(arena, CroftTensor, signature->input_count);
    decoder->donated = NEW_ARRAY(arena, bool, signature->input_count);
    decoder->results = NEW_ARRAY(arena, CroftTensor, signature->result_count);
    decoder->model = model;
    return take_ports(decoder, error) == STATUS_OK
               ? STATUS_OK
               : error_prefix(error, "%s cannot generate tokens", signature->name);
}

static int64_t element_of(Role role, const DecoderCall *call, const DecoderRow *row,
                          int64_t column) {
    switch (role) {
    case ROLE_TOKENS:
        return row->tokens[column];
    case ROLE_POSITIONS:
        return row->past + column;
    case ROLE_MASK:
        return column < row->past + call->length;
    case ROLE_KEPT:
        return call->length - 1;
    case ROLE_LONG_CONTEXT:
        return row->long_context;
    case ROLE_HAS_PAST:
    case ROLE_CACHE:
        break;
    }
    return row->past > 0;
}

// `total` is the length that the longest row comes to.
static Status fill_input(Decoder *decoder, int number, const DecoderCall *call, int64_t total,
                         Error *error) {
    DecoderInput *input = &decoder->roles[number];
    const CroftPort *port = &decoder->model->signature.inputs[number];
    const int64_t widths[ROLE_CACHE] = {
        [ROLE_TOKENS] = call->length,     [ROLE_POSITIONS] = call->length, [ROLE_MASK] = total,
        [ROLE_KEPT] = call->wants_logits, [ROLE_LONG_CONTEXT] = 1,         [ROLE_HAS_PAST] = 1,
    };
    int64_t width = widths[input->role];
    int rows = input->role == ROLE_HAS_PAST ? 1 : call->row_count;
    size_t bytes = croft_element_bytes(port->element);
    buffer_clear(&input->elements);
    uint8_t *next = buffer_extend(&input->elements, (size_t)(rows * width) * bytes);
    TRY(buffer_status(&input->elements, error));
    for (int row = 0; row < rows; row++) {
        for (int64_t column = 0; column < width; column++, next += bytes) {
            int64_t little_endian = element_of(input->role, call, &call->rows[row], column);
            memcpy(next, &little_endian, bytes);
        }
    }
    decoder->inputs[number] = (CroftTensor){
        port->element, port->rank, {rows, width}, input->elements.data, input->elements.size};
    return STATUS_OK;
}

static void release_results(Decoder *decoder) {
    for (int i = 0; decoder->model && i < decoder->model->signature.result_count; i++) {
        croft_buffer_release(decoder->results[i].buffer);
        decoder->results[i].buffer = NULL;
    }
}

// The results take the place of the cache's donated buffers. They have the same memory, unless the
// model has made them longer than `present`.
static bool take_back_cache(Decoder *decoder, KvCache *cache, int64_t present) {
    bool as_expected = true;
    for (int i = 0; i < decoder->model->signature.input_count; i++) {
        if (decoder->roles[i].role == ROLE_CACHE) {
            CroftBuffer **kept = &cache->buffers[decoder->roles[i].tensor];
            CroftTensor *result = &decoder->results[croft_model_state_result(decoder->model, i)];
            as_expected &= result->dims[result->rank - 2] == present;
            croft_buffer_release(*kept);
            *kept = result->buffer;
            result->buffer = NULL;
        }
    }
    return as_expected;
}

// The model sees `past` positions of each row.
static Status call_with_past(Decoder *decoder, const DecoderCall *call, int64_t past, int64_t total,
                             Error *error) {
    const CroftSignature *signature = &decoder->model->signature;
    release_results(decoder);
    for (int i = 0; i < signature->input_count; i++) {
        if (decoder->roles[i].role == ROLE_CACHE) {
            decoder->inputs[i] =
                kv_cache_view(call->cache, decoder->roles[i].tensor, call->row_count, past);
        } else {
            TRY(fill_input(decoder, i, call, total, error));
        }
    }
    TRY(model_call(decoder->model, decoder->inputs, decoder->donated, decoder->results, error));
    return take_back_cache(decoder, call->cache, larger(past, total))
               ? STATUS_OK
               : FAIL(error, STATUS_UNSUPPORTED,
                      "%s does not add one position to its KV cache for each token",
                      signature->name);
}

// GroupQueryAttention writes each row's tokens after that row's own, into a cache that is long
// enough. Other decoders append them, and so refuse such a call or return a longer cache.
bool decoder_shares_calls(Decoder *decoder) {
    const CroftSignature *signature = &decoder->model->signature;
    if (find_port(signature->inputs, signature->input_count, "input_ids")->dims[0] !=
        CROFT_DYNAMIC) {
        return false;
    }
    if (!decoder->appends || !decoder->has_mask) {
        return !decoder->appends;
    }
    Error refusal;
    SCOPED(KvCache) cache = {decoder->model->device, decoder->cache_types};
    DecoderCall call = {&cache, &(DecoderRow){&(int32_t){0}}, 1, 1};
    return kv_cache_grow(&cache, 1, 1, NULL, &refusal) == STATUS_OK &&
           call_with_past(decoder, &call, 1, 1, &refusal) == STATUS_OK;
}

Status decoder_call(Decoder *decoder, const DecoderCall *call, const CroftTensor **logits,
                    Error *error) {
    int64_t total = 0;
    for (int i = 0; i < call->row_count; i++) {
        total = larger(total, call->rows[i].past + call->length);
    }
    int64_t past = call->row_count > 1 ? total : total - call->length;
    TRY(call_with_past(decoder, call, decoder->appends ? past : call->cache->capacity, total,
                       error));
    *logits = &decoder->results[decoder->logits];
    bool whole = (*logits)->dims[0] == call->row_count && (*logits)->dims[1] >= call->wants_logits;
    return whole ? STATUS_OK
                 : FAIL(error, STATUS_UNSUPPORTED, "%s returns no logits for some of its tokens",
                        decoder->model->signature.name);
}

void Decoder_release(Decoder *decoder) {
    release_results(decoder);
    for (int i = 0; decoder->model && i < decoder->model->signature.input_count; i++) {
        Buffer_release(&decoder->roles[i].elements);
    }
    Arena_release(&decoder->arena);
}
