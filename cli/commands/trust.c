#include "runner/cache/trust.h"

#include <string.h>

#include "cli/command.h"
#include "runner/cache/asking.h"

static Status command_trust(const Invocation *invocation, Error *error) {
    // "$(cat FILE)" keeps the spaces around a key that was pasted, and the CR of Windows.
    static const char BLANKS[] = " \t\r\n";
    const char *given = invocation->operands.items[0];
    given += strspn(given, BLANKS);
    size_t length = strlen(given);
    while (length > 0 && strchr(BLANKS, given[length - 1])) {
        length--;
    }
    const char *text = arena_copy(invocation->arena, given, length);
    Digest key;
    if (!digest_parse(text, &key)) {
        return FAIL(error, STATUS_USAGE, "a farm's key is 64 lower-case hex digits, not \"%.80s\"",
                    text);
    }
    Cache cache;
    SCOPED(FileLock) lock = {0};
    TRY(cache_open_at_home(&cache, error));
    TRY(cache_lock(&cache, &lock, error));
    TRY(trust_pin(&cache, &key, error));
    // It may be that of a new farm at an old one's URL.
    asking_forget_moves(&cache);
    if (invocation->json) {
        return print_json(json_pack("{s:s}", "key", text), error);
    }
    printf("this device now trusts builds signed by %s\n", text);
    return STATUS_OK;
}

const Command COMMAND_TRUST = {
    .name = "trust",
    .operands = "KEY",
    .run = command_trust,
    .summary = "Let this machine run builds that are signed with a farm's key.",
    .details = "KEY is what `croft key` prints on the farm. A machine trusts the first farm that "
               "it pulls from automatically, so this is for bundles, registries and further farms.",
    .examples = "croft trust \"$(cat farm-key.txt)\"",
};
