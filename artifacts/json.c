#include "artifacts/json.h"

#include <errno.h>
#include <string.h>

void Json_release(Json *json) {
    json_decref(*json);
    *json = NULL;
}

Status json_read(json_t *json, const char *what, Error *error, const char *format, ...) {
    json_error_t fault;
    va_list arguments;
    va_start(arguments, format);
    errno = 0;
    int result = json_vunpack_ex(json, &fault, 0, format, arguments);
    va_end(arguments);
    if (result == 0) {
        return STATUS_OK;
    }
    error_set(error, STATUS_INVALID, "%s is malformed: %s", what, fault.text);
    return error_unless_no_memory(error);
}

void json_list_add(json_t **list, json_t *item) {
    if (json_array_append_new(*list, item) != 0) {
        Json_release(list);
    }
}

json_t *json_of_digest(const Digest *digest) {
    return json_string_nocheck(digest_text(digest).text);
}

Status json_read_digest(const json_t *json, Digest *digest, Error *error) {
    return digest_read(json_string_value(json), digest, error);
}

json_t *json_of_text(const char *text) {
    json_t *json = json_string(text);
    if (json) {
        return json;
    }
    SCOPED(Buffer) ascii = {0};
    for (; *text; text++) {
        buffer_append(&ascii, (uint8_t)*text < 128 ? text : "?", 1);
    }
    return json_string(buffer_text(&ascii));
}

json_t *json_of_texts(TextList texts) {
    json_t *list = json_array();
    FOR_EACH (text, texts) {
        json_array_append_new(list, json_of_text(*text));
    }
    return list;
}

static int append_part(const char *part, size_t size, void *text) {
    buffer_append(text, part, size);
    return 0;
}

Status json_append(const json_t *json, Buffer *text, Error *error) {
    if (json_dump_callback(json, append_part, text, JSON_COMPACT | JSON_ENCODE_ANY) != 0) {
        return FAIL(error, STATUS_INVALID, "a name or other text is not UTF-8");
    }
    return buffer_status(text, error);
}

typedef struct {
    Bytes rest;
    bool short_of_memory;
} JsonFeed;

// Jansson drops a letter that it has no memory for, and goes on, so errno is the only sign. It also
// clears errno at each number, so each part ends where a number may start.
static size_t feed_part(void *part, size_t room, void *context) {
    JsonFeed *feed = context;
    feed->short_of_memory |= errno == ENOMEM;
    size_t size = 0;
    for (bool ends = false; !ends && size < room && size < feed->rest.size; size++) {
        char letter = (char)feed->rest.data[size];
        ((char *)part)[size] = letter;
        ends = letter == ':' || letter == ',' || letter == '[';
    }
    feed->rest = (Bytes){size ? feed->rest.data + size : NULL, feed->rest.size - size};
    return size;
}

Status json_to_text(Arena *arena, const json_t *json, const char **text, Error *error) {
    SCOPED(Buffer) buffer = {0};
    TRY(json_append(json, &buffer, error));
    *text = arena_format(arena, "%s", buffer_text(&buffer));
    return STATUS_OK;
}

Status json_parse(Bytes text, const char *what, json_t **json, Error *error) {
    // An allocation that succeeds at its second try sets errno too, so one is not yet a failure.
    for (int tries = 0; tries < 2; tries++) {
        json_error_t fault;
        JsonFeed feed = {text};
        errno = 0;
        *json = json_load_callback(feed_part, &feed, JSON_REJECT_DUPLICATES, &fault);
        if (!feed.short_of_memory && errno != ENOMEM) {
            return *json ? STATUS_OK
                         : FAIL(error, STATUS_INVALID, "%s is not JSON: %s", what, fault.text);
        }
        Json_release(json);
    }
    return FAIL(error, STATUS_EXHAUSTED, "out of memory");
}

json_t *json_of_error(const Error *error) {
    return json_pack("{s:s, s:o, s:b}", "status", status_info(error->status)->name, "message",
                     json_of_text(error->message), "located", error->located);
}

Status json_read_error(const json_t *json, Error *error) {
    const char *name = json_string_value(json_object_get(json, "status"));
    const char *message = json_string_value(json_object_get(json, "message"));
    Status status = STATUS_FAILED;
    // A peer's refusal is never wrong usage here, nor a success.
    for (Status known = STATUS_INVALID; name && known < STATUS_FAILED; known++) {
        status = strcmp(name, status_info(known)->name) == 0 ? known : status;
    }
    error_set(error, status, "%s", message ? message : "a failure came with no message");
    error->located = json_is_true(json_object_get(json, "located"));
    return status;
}
