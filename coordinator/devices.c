#include "coordinator/devices.h"

#include "artifacts/target.h"

enum { SUFFIX_DIGITS = 6 };

static const char *kind_of(const char *offers) {
    Target target;
    Error unknown;
    return target_parse(offers, &target, &unknown) == STATUS_OK ? target_device_kind(&target)
                                                                : "reference";
}

static const char *hash_text(Arena *arena, const char *text) {
    Digest digest = digest_of(bytes_of_text(text));
    return arena_format(arena, "%s", digest_text(&digest).text);
}

Status device_report_read(Request *request, const char *offers, DeviceReport *device,
                          Error *error) {
    *device = (DeviceReport){.hardware = "", .offers = offers, .forced = "", .version = ""};
    const char *secret = "";
    const char *asker = NULL;
    json_int_t plan_format = 1; // croft 0.1.0 does not say
    TRY(json_read(request->body.json, "the device's report", error,
                  "{s:s, s?s, s?s, s?s, s?s, s?s, s?s, s?I}", "device", &device->name, "key",
                  &secret, "asker", &asker, "hardware", &device->hardware, "offers",
                  &device->offers, "forced", &device->forced, "version", &device->version,
                  "plan_format", &plan_format));
    TRY(text_check("the device's name", device->name, DEVICE_NAME_LIMIT_BYTES, error));
    TRY(text_check("the device's hardware", device->hardware, TEXT_LIMIT_BYTES, error));
    TRY(text_check("the device's target", device->offers, TEXT_LIMIT_BYTES, error));
    TRY(text_check("the forced target", device->forced, TEXT_LIMIT_BYTES, error));
    TRY(text_check("the device's version", device->version, TEXT_LIMIT_BYTES, error));
    TRY(asker_parse(asker, &device->asker, error));
    Arena *arena = &request->arena;
    device->plan_format = plan_format;
    device->kind = kind_of(device->offers);
    device->tokens_key = arena_format(arena, "token %s %s", request->identity.name, device->name);
    device->key = secret[0] ? hash_text(arena, arena_format(arena, "%s\n%s", device->name, secret))
                            : device->tokens_key;
    return STATUS_OK;
}

const char *follow_tag(const char *tag, bool is_pinned) {
    return is_pinned ? "@" : tag;
}

static KnownDevice find_device(Request *request, const char *key) {
    SCOPED(Rows) rows = SELECT(request->index, QUERY_DEVICE_FIND, key);
    return rows_next(&rows)
               ? (KnownDevice){rows_integer(&rows, 0),
                               arena_format(&request->arena, "%s", rows_text(&rows, 1))}
               : (KnownDevice){0, ""};
}

// A device that was upgraded keeps its name, and one with a suffix loses that once it can.
KnownDevice device_claim(Request *request, const DeviceReport *device) {
    Database *index = request->index;
    Arena *arena = &request->arena;
    EXECUTE(index, QUERY_DEVICE_ADOPT, device->key, device->tokens_key);
    EXECUTE(index, QUERY_DEVICE_CLAIM_NAME, device->key, device->name);
    KnownDevice known = find_device(request, device->key);
    for (int digits = SUFFIX_DIGITS; !known.id && digits <= 2 * DIGEST_BYTES; digits *= 2) {
        EXECUTE(
            index, QUERY_DEVICE_CLAIM_NAME, device->key,
            arena_format(arena, "%s~%.*s", device->name, digits, hash_text(arena, device->key)));
        known = find_device(request, device->key);
    }
    return known;
}

static const char *report_text(Request *request, const DeviceReport *device,
                               const FollowReport *follow) {
    SCOPED(Json)
    json = json_pack("{s:s, s:s, s:s, s:s, s:s, s:s, s:I, s:I, s:I, s:s, s:s, s:b}", "who",
                     request->identity.name, "offers", device->offers, "forced", device->forced,
                     "asker", device->asker.text, "hardware", device->hardware, "version",
                     device->version, "plan_format", (json_int_t)device->plan_format, "build",
                     (json_int_t)follow->build, "coming", (json_int_t)follow->coming, "target",
                     follow->target, "error", follow->error, "failed", follow->failed);
    const char *text = "";
    Error ignored;
    json_to_text(&request->arena, json, &text, &ignored);
    return text;
}

int64_t follow_write(Request *request, int64_t device_id, const DeviceReport *device,
                     const FollowReport *follow, bool is_pull) {
    const char *text = report_text(request, device, follow);
    Digest digest = digest_of(bytes_of_text(text));
    EXECUTE(request->index, QUERY_FOLLOW_UPGRADE, device_id, follow->name, device->plan_format);
    return SELECT_INTEGER(request->index, QUERY_FOLLOW_SET, device_id, follow->name, follow->tag,
                          device->kind, request->identity.name, text, is_pull ? NO_DIGEST : &digest,
                          request->now);
}

int64_t follow_find_unchanged(Request *request, const DeviceReport *device,
                              const FollowReport *follow) {
    Digest digest = digest_of(bytes_of_text(report_text(request, device, follow)));
    return SELECT_INTEGER(request->index, QUERY_FOLLOW_UNCHANGED, device->key, follow->name,
                          follow->tag, device->kind, &digest);
}
