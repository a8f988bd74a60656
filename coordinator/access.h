// What a token with a prefix, or with a list of tags, may see and move. A refusal is the same
// whether or not the thing exists. A token with neither passes every check, at no cost.
//
// In SQL, `covers(PREFIX, NAME)` is prefix_covers.
#pragma once

#include "artifacts/store.h"
#include "coordinator/route.h"

static inline bool access_is_limited(const Identity *identity) {
    return identity->prefix[0] != 0;
}

// What the server checks before any handler: the {reference}, {build} or {test} of the route's
// path. A route with none of them is refused, unless it `filters`.
Status access_check_route(const Identity *identity, const Route *route, const char *operand,
                          Store *store, Error *error);

Status access_check_name(const Identity *identity, const char *name, Error *error);
// The same, for the text of a reference.
Status access_check_reference(const Identity *identity, const char *text, Error *error);
// Whether it may move or delete a tag of that name.
Status access_check_tag(const Identity *identity, const char *tag, Error *error);

// Whether one of its builds has this source, manifest, recipe, plan, executable or variant.
bool access_has_code(Database *index, const Identity *identity, const Digest *digest);
// Whether one of its builds has the chunk, or it has sent the chunk lately.
bool access_has_chunk(Database *index, const Identity *identity, const Digest *digest);
// Whether that is the manifest of one of its builds. A source could be made to look like one.
bool access_has_manifest(Database *index, const Identity *identity, const Digest *digest);
// Notes that it has sent these chunks, and so knows what they hold.
Status access_note_chunks(Store *store, const Identity *identity, const PackedBlob *chunks,
                          int count, double now, Error *error);
