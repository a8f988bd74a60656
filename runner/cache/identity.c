#include "runner/cache/identity.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/random.h"
#include "base/text.h"

static Path secret_path(const Cache *cache) {
    return cache_path(cache, CACHE_TOP, "identity");
}

void identity_create(const Cache *cache) {
    Path path = secret_path(cache);
    Error ignored;
    if (!file_exists(path.text) && file_make_folders(cache->folder, &ignored) == STATUS_OK) {
        file_create(path.text, bytes_of_text(random_text().text), 0666, &ignored);
    }
}

// Appends each of CROFT_DEVICE_LABELS after a comma.
static Status add_labels(Buffer *asker, Error *error) {
    SCOPED(Arena) arena = {0};
    char *rest = arena_format(&arena, "%s", environment_text("CROFT_DEVICE_LABELS", ""));
    for (char *label = NULL; (label = strsep(&rest, ", \t\r\n"));) {
        if (label[0] && label_check(label, error) != STATUS_OK) {
            error->status = STATUS_USAGE;
            return error_prefix(error, "CROFT_DEVICE_LABELS");
        }
        buffer_format(asker, "%s%s", label[0] ? "," : "", label);
    }
    return asker->size < sizeof(Asker)
               ? buffer_status(asker, error)
               : FAIL(error, STATUS_USAGE, "CROFT_DEVICE_LABELS is longer than %d bytes",
                      LABELS_LIMIT_BYTES);
}

static void replace_controls(char *text, char replacement) {
    for (; *text; text++) {
        text_replace_control(text, replacement);
    }
}

ReportedError reported_error(const Error *error) {
    ReportedError reported = {""};
    memcpy(reported.text, error->message, strnlen(error->message, sizeof reported.text - 1));
    replace_controls(reported.text, ' ');
    return reported;
}

Status identity_read(const Cache *cache, DeviceIdentity *identity, Error *error) {
    *identity = (DeviceIdentity){0};
    const char *given = environment_text("CROFT_DEVICE_NAME", NULL);
    if (given) {
        // A file of variables may have Windows' line ends.
        snprintf(identity->name, sizeof identity->name, "%.*s", (int)strcspn(given, "\r"), given);
    } else {
        gethostname(identity->name, sizeof identity->name - 1);
    }
    replace_controls(identity->name, '?');
    SCOPED(Buffer) secret = {0};
    Error none;
    bool has_secret = file_read(secret_path(cache).text, &secret, &none) == STATUS_OK;
    buffer_format(&secret, "%s", identity->name);
    TRY(buffer_status(&secret, error));
    Digest key = digest_of(buffer_bytes(&secret));
    identity->key = has_secret ? digest_text(&key) : identity->key;
    // A name that was given keeps its lot on a new disk. Many machines may have one host's name.
    Digest lot = digest_of(given ? bytes_of_text(identity->name) : (Bytes){key.bytes, sizeof key});
    SCOPED(Buffer) asker = {0};
    buffer_format(&asker, "%.*s", LOT_DIGITS, digest_text(&lot).text);
    TRY(add_labels(&asker, error));
    snprintf(identity->asker.text, sizeof identity->asker.text, "%s", buffer_text(&asker));
    return STATUS_OK;
}

json_t *identity_describe(const DeviceIdentity *identity, const BuildRequest *request) {
    const Device *device = request->device;
    return json_pack("{s:o, s:s, s:s, s:o, s:s, s:s, s:s, s:i}", "device",
                     json_of_text(identity->name), "key", identity->key.text, "asker",
                     identity->asker.text, "hardware", json_of_text(device ? device->hardware : ""),
                     "offers", device ? target_text(&device->target).text : "reference", "forced",
                     request->forced ? target_text(request->forced).text : "", "version",
                     CROFT_VERSION, "plan_format", plan_newest_format());
}
