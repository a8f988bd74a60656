#include "coordinator/fleet_metrics.h"

#include <string.h>

// The first columns of QUERY_FLEET_METRICS. Four of them tell a series from all others.
static const char *const LABELS[] = {"device", "name",  "tag",      "kind",   "build",
                                     "target", "state", "hardware", "labels", "error"};

enum { KEY_LABELS = 4 };

// The rest of its columns.
static const struct {
    const char *name, *type, *help;
    int labels;
} FAMILIES[] = {
    {"info", "gauge", "What a device follows and runs.", COUNT_OF(LABELS)},
    {"last_seen_seconds", "gauge", "Unix time of the device's last report.", KEY_LABELS},
    {"requests_total", "counter", "Requests that croft host ran on this build.", KEY_LABELS + 1},
    {"failures_total", "counter", "Requests that failed on this build.", KEY_LABELS + 1},
    {"latency_seconds", "gauge", "Mean latency of recent requests.", KEY_LABELS + 1},
};

// No text holds a line break.
static void append_escaped(Buffer *text, const char *value) {
    while (value && *value) {
        size_t plain = strcspn(value, "\\\"");
        buffer_append(text, value, plain);
        value += plain;
        if (*value) {
            buffer_format(text, "\\%c", *value++);
        }
    }
}

static void append_sample(Buffer *text, size_t family, const Rows *row) {
    const char *value = rows_text(row, (int)(COUNT_OF(LABELS) + family));
    if (!value) {
        return;
    }
    const char *name = FAMILIES[family].name;
    if (text->size == 0) {
        buffer_format(text, "# HELP croft_device_%s %s\n# TYPE croft_device_%s %s\n", name,
                      FAMILIES[family].help, name, FAMILIES[family].type);
    }
    buffer_format(text, "croft_device_%s", name);
    for (int i = 0; i < FAMILIES[family].labels; i++) {
        buffer_format(text, "%s%s=\"", i > 0 ? "\"," : "{", LABELS[i]);
        append_escaped(text, rows_text(row, i));
    }
    buffer_format(text, "\"} %s\n", value);
}

Status fleet_metrics_append(Database *index, Buffer *text, Error *error) {
    // The lines of a family must stand together.
    Buffer families[COUNT_OF(FAMILIES)] = {0};
    SCOPED(Rows) rows = SELECT(index, QUERY_FLEET_METRICS);
    while (rows_next(&rows)) {
        for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
            append_sample(&families[i], i, &rows);
        }
    }
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        buffer_append(text, buffer_text(&families[i]), families[i].size);
        text->failed |= families[i].failed;
        Buffer_release(&families[i]);
    }
    return buffer_status(text, error);
}
