// Most initializers only move a weight's elements about and add zeros. A device then keeps the
// packed form alone, and gets the weight back from it if a later build needs that.
//
// Nothing here knows a layout, and nothing here is trusted: the chunks of a weight that was
// unpacked are checked against their digests, and any that is wrong is downloaded.
#pragma once

#include "runner/cache/pulled.h"

// The derived buffers that calls read and that are made from one weight alone.
typedef struct {
    int64_t bytes; // of them all
    int32_t whole; // one that is large enough to hold the weight; negative if there is none
} PackedForms;

// For each of the plan's buffers. Only a weight has any.
PackedForms *packing_find_forms(const PulledFunction *function, Arena *arena);
// Whether it is a weight of bytes, as quantised ones are, whose forms take its whole size. Devices
// that run such models are short of room, so they drop it even if its bits cannot be got back.
bool packing_replaces_codes(const ManifestWeight *weight, PackedForms forms);
// Whether `packed` has each element of the weight once, and otherwise zeros.
bool packing_holds(const ManifestWeight *weight, Bytes raw, Bytes packed);

typedef struct {
    const PulledFunction *function; // whose contents are not needed
    const ManifestWeight *weight;
    int32_t raw, packed; // numbers of buffers
    Bytes contents;      // of the packed one
} PackedWeight;

// Appends the weight. To learn where each element went, it packs their positions in their place.
Status packing_undo(Device *device, const PackedWeight *packed, Buffer *raw, Error *error);
