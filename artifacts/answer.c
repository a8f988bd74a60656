#include "artifacts/answer.h"

#include <string.h>

#include "artifacts/manifest.h"

#define LABEL_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-=:/"

Status label_check(const char *text, Error *error) {
    return text[0] && !text[strspn(text, LABEL_LETTERS)]
               ? STATUS_OK
               : FAIL(error, STATUS_INVALID,
                      "\"%.100s\" is not a label: use only ASCII letters, digits and . _ - = : /",
                      text);
}

Status asker_parse(const char *text, Asker *asker, Error *error) {
    *asker = (Asker){""};
    if (!text || !text[0]) {
        return STATUS_OK;
    }
    if (strspn(text, "0123456789abcdef") != LOT_DIGITS || strcspn(text, ",") != LOT_DIGITS ||
        text[strspn(text, LABEL_LETTERS ",")] || strlen(text) >= sizeof asker->text) {
        return FAIL(error, STATUS_INVALID,
                    "\"asker\" must be %d hex digits, followed by \",LABEL\" for each label",
                    LOT_DIGITS);
    }
    memcpy(asker->text, text, strlen(text));
    return STATUS_OK;
}

Status answer_encode(const Answer *answer, const Signer *signer, Buffer *reply, Error *error) {
    SCOPED(Json)
    json = json_pack("{s:s, s:o, s:I, s:I, s:o}", "reference", answer->reference, "manifest",
                     json_of_digest(&answer->manifest), "epoch", (json_int_t)answer->order.epoch,
                     "counter", (json_int_t)answer->order.counter, "nonce",
                     json_of_digest(&answer->nonce));
    if (answer->asker.text[0]) {
        json_object_set_new(json, "asker", json_string(answer->asker.text));
    }
    TRY(signer_sign(signer, ANSWER_KIND, json, reply, error));
    buffer_format(reply, "\n");
    return buffer_status(reply, error);
}

Status answer_split(Bytes reply, Bytes *document, Bytes *manifest, Error *error) {
    FarmKey key;
    if (reply.size == 0 || signed_read_key(MANIFEST_KIND, reply, &key, error) == STATUS_OK) {
        return FAIL(
            error, STATUS_UNSUPPORTED,
            "the farm's answer is not signed, so it could be out of date. Either the farm runs "
            "croft 0.1.0 and needs an upgrade, or a proxy drops the query string of URLs");
    }
    TRY(signed_read_key(ANSWER_KIND, reply, &key, error));
    const uint8_t *end = reply.data + reply.size;
    const uint8_t *json = (const uint8_t *)memchr(reply.data, '\n', reply.size) + 1;
    const uint8_t *gap = memchr(json, '\n', (size_t)(end - json));
    if (!gap) {
        return FAIL(error, STATUS_DAMAGED, "the farm's answer is cut short");
    }
    *document = (Bytes){reply.data, (size_t)(gap - reply.data)};
    *manifest = (Bytes){gap + 1, (size_t)(end - gap - 1)};
    return STATUS_OK;
}

Status answer_decode(Arena *arena, Bytes document, Answer *answer, Error *error) {
    SCOPED(Json) json = NULL;
    TRY(signed_read_json(ANSWER_KIND, document, &json, error));
    const char *reference = NULL;
    json_int_t epoch = 0;
    json_int_t counter = 0;
    TRY(json_read(json, "the farm's answer", error, "{s:s, s:I, s:I}", "reference", &reference,
                  "epoch", &epoch, "counter", &counter));
    *answer = (Answer){arena_format(arena, "%s", reference), .order = {epoch, counter}};
    TRY(asker_parse(json_string_value(json_object_get(json, "asker")), &answer->asker, error));
    TRY(json_read_digest(json_object_get(json, "manifest"), &answer->manifest, error));
    return json_read_digest(json_object_get(json, "nonce"), &answer->nonce, error);
}
