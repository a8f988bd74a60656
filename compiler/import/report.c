#include "compiler/import/report.h"

#include <stdio.h>
#include <string.h>

enum { MAX_MESSAGES = 1000, SHOWN_BEFORE_BYTES = 80, SHOWN_AFTER_BYTES = 120 };

static bool continues_character(char byte) {
    return ((unsigned char)byte & 0xC0) == 0x80;
}

// A model's text must not steer the terminal.
static void append_printable(Buffer *messages, const char *from, const char *to) {
    for (const char *at = from; at < to; at++) {
        bool control = (unsigned char)*at < ' ' || *at == 0x7F;
        buffer_append(messages, control ? " " : at, 1);
    }
}

// Shows the part of the line around `at`, and a caret under it.
static void show_line(Buffer *messages, const char *line, const char *at, const char *end) {
    const char *from = at - line > SHOWN_BEFORE_BYTES ? at - SHOWN_BEFORE_BYTES : line;
    while (from < at && continues_character(*from)) {
        from++;
    }
    const char *to = at;
    while (to < end && *to != '\n' && *to != '\r' &&
           (to - at < SHOWN_AFTER_BYTES ||
            (to - at < SHOWN_AFTER_BYTES + 3 && continues_character(*to)))) {
        to++;
    }
    int indent = from > line ? 3 : 0;
    buffer_format(messages, "%.*s", indent, "...");
    append_printable(messages, from, to);
    for (const char *byte = from; byte < at; byte++) {
        indent += !continues_character(*byte);
    }
    bool cut = to < end && *to != '\n' && *to != '\r';
    buffer_format(messages, "%s\n%*s^\n", cut ? "..." : "", indent, "");
}

void report_add(Report *report, Status status, const char *at, const char *origin,
                const char *format, ...) {
    if (report_stopped(report) || (status == STATUS_UNSUPPORTED && report->count >= MAX_MESSAGES)) {
        return;
    }
    if (status != STATUS_UNSUPPORTED) {
        buffer_clear(report->messages);
        report->count = 0;
    }
    report->status = status;
    report->count++;

    const char *line = (const char *)report->text.data;
    const char *end = line + report->text.size;
    int number = 1;
    for (const char *next; (next = memchr(line, '\n', (size_t)(at - line))); line = next + 1) {
        number++;
    }
    char message[ERROR_MESSAGE_BYTES / 4];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    buffer_format(report->messages, "%s:%d:%td: error: ", report->path, number, at - line + 1);
    append_printable(report->messages, message, message + strlen(message));
    buffer_format(report->messages, "\n");
    show_line(report->messages, line, at, end);
    if (origin) {
        append_printable(report->messages, origin, origin + strnlen(origin, sizeof message));
        buffer_format(report->messages, ": note: it comes from here\n");
    }
}

bool report_stopped(const Report *report) {
    return report->status != STATUS_OK && report->status != STATUS_UNSUPPORTED;
}

Status report_finish(const Report *report, Error *error) {
    static const char MORE[] = "\n... and more: `croft check` lists them all";
    if (report->status == STATUS_OK) {
        return STATUS_OK;
    }
    TRY(buffer_status(report->messages, error));
    const char *text = buffer_text(report->messages);
    size_t length = report->messages->size - 1;
    size_t room = ERROR_MESSAGE_BYTES - sizeof MORE;
    bool cut = length > room;
    if (cut) {
        const char *last_break = memrchr(text, '\n', room);
        length = last_break ? (size_t)(last_break - text) : room;
    }
    error_set(error, report->status, "%.*s%s", (int)length, text, cut ? MORE : "");
    error->located = true;
    return report->status;
}
