// The places of a generator's sequences in its KV cache. A slot keeps its tokens after its sequence
// has ended, for a later prompt that starts with them.
#pragma once

#include "runner/library/generate/decoder.h"
#include "runner/library/generate/sequence.h"

typedef struct {
    Sequence *sequence;   // NULL if the slot is free
    LIST(int32_t) cached; // the tokens whose keys and values it holds
    bool long_context;    // they were made with longrope's long factors
    int64_t last_id;      // of the last sequence that had it
    KvCache own;          // see Slots.shared
} Slot;

// Start it with slots_open.
typedef struct {
    Arena arena;
    Decoder *decoder;
    int64_t context;
    Slot *items;
    int count, limit;
    // Whether slot N is row N of `cache`. Otherwise each has a cache of its own, and a call of its
    // own. It is settled when a second slot is first needed.
    bool shared;
    KvCache cache;
} Slots;

void slots_open(Slots *slots, Decoder *decoder, int limit, int64_t context);
// Gives the sequence a free slot, which there must be, with the longest start of its prompt that
// any slot holds. `waiting` more sequences are about to follow.
Status slots_admit(Slots *slots, Sequence *sequence, bool long_context, int waiting,
                   int64_t *reused, Error *error);
// Makes a slot the row `row` of a call, and gives it room for `length` positions. It may change
// places with the slot that was there, so `number` is updated.
Status slots_place(Slots *slots, int *number, int row, int64_t length, Error *error);
KvCache *slots_cache(Slots *slots, int number);
// Notes that a call has added the sequence's next `count` tokens.
void slots_advance(Slots *slots, int number, int64_t count);
// Releases all sequences and caches.
void slots_clear(Slots *slots);
void Slots_release(Slots *slots);
