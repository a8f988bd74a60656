#include "runner/library/generate/slots.h"

#include "base/integer.h"

enum {
    CAPACITY_STEP = 64,
    RESERVED_NEW_TOKENS = 256, // a reply is seldom as long as it may be
};

void slots_open(Slots *slots, Decoder *decoder, int limit, int64_t context) {
    *slots = (Slots){.decoder = decoder, .context = context, .limit = limit, .shared = true};
    slots->cache = (KvCache){decoder->model->device, decoder->cache_types};
    slots->items = NEW_ARRAY(&slots->arena, Slot, limit);
}

KvCache *slots_cache(Slots *slots, int number) {
    return slots->shared ? &slots->cache : &slots->items[number].own;
}

static CacheRow row_of(Slots *slots, int number) {
    return (CacheRow){slots_cache(slots, number), slots->shared ? number : 0,
                      slots->items[number].cached.count};
}

// A cache grows by half, so all its moves add up to three times its last size at most.
static Status reserve(Slots *slots, int number, int rows, int64_t length, Error *error) {
    KvCache *cache = slots_cache(slots, number);
    rows = slots->shared ? (int)larger(rows, cache->rows) : 1;
    if (length <= cache->capacity && rows == cache->rows) {
        return STATUS_OK;
    }
    int64_t capacity = cache->capacity;
    if (length > capacity) {
        capacity = round_up(larger(length, capacity + (capacity / 2)), CAPACITY_STEP);
    }
    SCOPED(Arena) scratch = {0};
    int64_t *lengths = NEW_ARRAY(&scratch, int64_t, rows);
    for (int row = 0; row < rows; row++) {
        lengths[row] = slots->items[slots->shared ? row : number].cached.count;
    }
    return kv_cache_grow(cache, rows, smaller(capacity, slots->context), lengths, error);
}

// The prompt's last token is never among them, since its logits are needed.
static int common_length(const Slot *slot, const Sequence *sequence, bool long_context) {
    int most = (int)smaller(slot->cached.count, sequence->tokens.count - 1);
    int length = 0;
    while (length < most && slot->cached.items[length] == sequence->tokens.items[length]) {
        length++;
    }
    return slot->long_context == long_context ? length : 0;
}

static int add_slot(Slots *slots) {
    KvCache empty = {slots->cache.device, slots->cache.types};
    if (slots->count == 1 && !decoder_shares_calls(slots->decoder)) {
        slots->shared = false;
        slots->items[0].own = slots->cache;
        slots->cache = empty;
    }
    slots->items[slots->count].own = empty;
    return slots->count++;
}

// It is the source itself if the prompt goes on from most of that. Otherwise another conversation
// may yet come back for what the source holds.
static int choose_slot(Slots *slots, int source, int common) {
    if (source >= 0 && !slots->items[source].sequence &&
        2 * common >= slots->items[source].cached.count) {
        return source;
    }
    if (slots->count < slots->limit) {
        return add_slot(slots);
    }
    int oldest = -1;
    for (int i = 0; i < slots->count; i++) {
        const Slot *slot = &slots->items[i];
        if (!slot->sequence && (oldest < 0 || slot->last_id < slots->items[oldest].last_id)) {
            oldest = i;
        }
    }
    return oldest;
}

Status slots_admit(Slots *slots, Sequence *sequence, bool long_context, int waiting,
                   int64_t *reused, Error *error) {
    int source = -1;
    int common = -1;
    for (int i = 0; i < slots->count; i++) {
        int length = common_length(&slots->items[i], sequence, long_context);
        if (length > common || (length == common && !slots->items[i].sequence)) {
            source = i;
            common = length;
        }
    }
    int number = choose_slot(slots, source, common);
    Slot *slot = &slots->items[number];
    slot->sequence = sequence;
    slot->last_id = sequence->id;
    slot->long_context = long_context;
    *reused = larger(common, 0);
    slot->cached.count = number == source ? common : 0;
    int64_t new_tokens = sequence->sampling.new_tokens;
    new_tokens = new_tokens ? smaller(new_tokens, RESERVED_NEW_TOKENS) : RESERVED_NEW_TOKENS;
    int rows = slots->count;
    if (rows > 1 && rows > slots->cache.rows) {
        rows = (int)smaller(rows + waiting, slots->limit);
    }
    TRY(reserve(slots, number, rows, smaller(sequence->tokens.count + new_tokens, slots->context),
                error));
    if (number == source || common <= 0) {
        return STATUS_OK;
    }
    CacheRow from = row_of(slots, source);
    from.length = common;
    TRY(kv_cache_copy(from, row_of(slots, number), error));
    slots_advance(slots, number, common);
    return STATUS_OK;
}

Status slots_place(Slots *slots, int *number, int row, int64_t length, Error *error) {
    if (slots->shared && *number != row) {
        TRY(kv_cache_swap(row_of(slots, *number), row_of(slots, row), error));
        Slot other = slots->items[row];
        slots->items[row] = slots->items[*number];
        slots->items[*number] = other;
        *number = row;
    }
    return reserve(slots, *number, 1, length, error);
}

void slots_advance(Slots *slots, int number, int64_t count) {
    Slot *slot = &slots->items[number];
    for (int64_t i = 0; i < count; i++) {
        PUSH(&slots->arena, &slot->cached, slot->sequence->tokens.items[slot->cached.count]);
    }
}

void slots_clear(Slots *slots) {
    for (int i = 0; i < slots->count; i++) {
        Slot *slot = &slots->items[i];
        sequence_release(slot->sequence);
        slot->sequence = NULL;
        slot->cached.count = 0;
        KvCache_release(&slot->own);
    }
    KvCache_release(&slots->cache);
    slots->count = 0;
    slots->shared = true;
}

void Slots_release(Slots *slots) {
    slots_clear(slots);
    Arena_release(&slots->arena);
}
