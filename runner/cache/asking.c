#include "runner/cache/asking.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "runner/cache/headroom.h"
#include "runner/cache/identity.h"
#include "runner/cache/record.h"
#include "runner/cache/trust.h"

typedef struct {
    Arena arena;
    Buffer wire;
    SignedDocument document;
    Bytes manifest; // empty if the device has it
    Answer answer;
} Reply;

static void Reply_release(Reply *reply) {
    Buffer_release(&reply->wire);
    Arena_release(&reply->arena);
}

static Path move_path(const Question *question) {
    Digest farm = record_farm_name(question->url);
    char text[sizeof(DigestText) + sizeof(ReferenceText)];
    snprintf(text, sizeof text, "%s %s", digest_text(&farm).text,
             reference_text(question->reference).text);
    Digest name = digest_of(bytes_of_text(text));
    return cache_digest_path(question->cache, CACHE_MOVES, &name);
}

typedef struct {
    char text[64];
} MoveText;

// It ends with a check, since a bit that made a number larger would refuse every later answer.
static MoveText move_text(MoveOrder order) {
    Digest check = digest_of((Bytes){(const uint8_t *)&order, sizeof order});
    MoveText line;
    snprintf(line.text, sizeof line.text, "%" PRId64 " %" PRId64 " %.16s\n", order.epoch,
             order.counter, digest_text(&check).text);
    return line;
}

MoveOrder asking_last_move(const Question *question) {
    SCOPED(Buffer) text = {0};
    Error none;
    file_read(move_path(question).text, &text, &none);
    char *rest = NULL;
    MoveOrder order = {strtoll(buffer_text(&text), &rest, 10)};
    order.counter = strtoll(rest, NULL, 10);
    return strcmp(buffer_text(&text), move_text(order).text) == 0 ? order : (MoveOrder){0};
}

Status asking_check(const Question *question, const Expectation *expected, Bytes reply,
                    Arena *arena, Answer *answer, Error *error) {
    ReferenceText reference = reference_text(question->reference);
    SignedDocument document = {ANSWER_KIND, .url = question->url};
    TRY(answer_split(reply, &document.bytes, &(Bytes){0}, error));
    TRY(trust_check(question->cache, &document, error));
    TRY(answer_decode(arena, document.bytes, answer, error));
    if (strcmp(answer->reference, reference.text) != 0) {
        return FAIL(error, STATUS_DAMAGED, "the farm sent %s, which is not what was asked for",
                    answer->reference);
    }
    if (!digest_equal(&answer->nonce, &expected->nonce)) {
        return FAIL(error, STATUS_CONFLICT,
                    "the answer for %s is not fresh: a cache or proxy in front of %s is replaying "
                    "an old response",
                    reference.text, question->url);
    }
    if (strcmp(answer->asker.text, expected->asker.text) != 0) {
        return FAIL(error, STATUS_CONFLICT,
                    "the answer for %s is meant for another device: a proxy in front of %s is "
                    "changing requests",
                    reference.text, question->url);
    }
    if (move_is_earlier(answer->order, expected->last_move)) {
        return FAIL(error, STATUS_CONFLICT,
                    "the answer for %s is older than one that this device has already seen, so %s "
                    "is an old copy of the farm. If you restored it on purpose, start it once with "
                    "`croft serve --restored`",
                    reference.text, question->url);
    }
    return STATUS_OK;
}

static Status ask(const Question *question, const Digest *unless, Reply *reply, Error *error) {
    DeviceIdentity identity = {0};
    TRY(question->for_others ? STATUS_OK : identity_read(question->cache, &identity, error));
    Expectation expected = {random_digest(), identity.asker, asking_last_move(question)};
    TRY(client_get_manifest_for(question->client, reference_text(question->reference).text, unless,
                                &expected.nonce, expected.asker.text, &reply->wire, error));
    Bytes wire = buffer_bytes(&reply->wire);
    TRY(asking_check(question, &expected, wire, &reply->arena, &reply->answer, error));
    reply->document = (SignedDocument){ANSWER_KIND, .url = question->url};
    return answer_split(wire, &reply->document.bytes, &reply->manifest, error);
}

Status asking_poll(const Question *question, Digest *manifest, Error *error) {
    SCOPED(Reply) reply = {0};
    TRY(ask(question, manifest, &reply, error));
    *manifest = reply.answer.manifest;
    return STATUS_OK;
}

static Status note_move(const Question *question, MoveOrder order, Error *error) {
    if (question->reference->build || !move_is_earlier(asking_last_move(question), order)) {
        return STATUS_OK;
    }
    MoveText line = move_text(order);
    TRY(file_make_folders(cache_path(question->cache, CACHE_MOVES, "").text, error));
    Path path = move_path(question);
    return headroom_replace_file(question->cache, &path, bytes_of_text(line.text), error);
}

Status asking_take(const Question *question, Buffer *manifest, Error *error) {
    SCOPED(Reply) reply = {0};
    TRY(ask(question, NULL, &reply, error));
    Digest digest = digest_of(reply.manifest);
    if (!digest_equal(&digest, &reply.answer.manifest)) {
        return FAIL(error, STATUS_DAMAGED, "the manifest is not the one that the farm signed");
    }
    // The first contact pins a key, and only one pull may be the first.
    SCOPED(FileLock) lock = {0};
    TRY(cache_lock(question->cache, &lock, error));
    TRY(trust_adopt(question->cache, &reply.document, error));
    // Pulling what the device has already needs no room on the disk.
    Status status = note_move(question, reply.answer.order, error);
    TRY(status == STATUS_EXHAUSTED ? STATUS_OK : status);
    buffer_append(manifest, reply.manifest.data, reply.manifest.size);
    return buffer_status(manifest, error);
}

void asking_forget_moves(const Cache *cache) {
    file_remove_tree(cache_path(cache, CACHE_MOVES, "").text);
}
