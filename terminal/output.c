#include "terminal/output.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/text.h"

Status print_json(json_t *value, Error *error) {
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_decref(value);
    if (!text) {
        return FAIL(error, STATUS_FAILED,
                    "cannot print the result as JSON: it has a name that is not UTF-8, or a number "
                    "that is not finite");
    }
    puts(text);
    free(text);
    return STATUS_OK;
}

Status print_document(const Buffer *text, bool as_json, Error *error) {
    TRY(buffer_status(text, error));
    if (as_json) {
        return print_json(json_string(buffer_text(text)), error);
    }
    fputs(buffer_text(text), stdout);
    return STATUS_OK;
}

Status flush_output(Error *error) {
    return fflush(stdout) == 0 ? STATUS_OK
                               : error_from_errno(error, "cannot write to standard output");
}

void print_error(const Error *error) {
    size_t length = strlen(error->message);
    bool ends_line = length > 0 && error->message[length - 1] == '\n';
    fprintf(stderr, "%s%s%s", error->located ? "" : "croft: error: ", error->message,
            ends_line ? "" : "\n");
}

SizeText size_text(int64_t bytes) {
    static const char *const UNITS[] = {"B", "kB", "MB", "GB", "TB"};
    double amount = (double)bytes;
    size_t unit = 0;
    while (amount >= 999.5 && unit + 1 < COUNT_OF(UNITS)) {
        amount /= 1000;
        unit++;
    }
    SizeText size;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit > 0 && amount < 10, amount, UNITS[unit]);
    return size;
}

static void format_scalar(const json_t *value, Buffer *cell) {
    if (json_is_string(value)) {
        buffer_format(cell, "%s", json_string_value(value));
    } else if (json_is_integer(value)) {
        buffer_format(cell, "%lld", json_integer_value(value));
    } else if (json_is_real(value)) {
        buffer_format(cell, "%.4f", json_real_value(value));
    } else if (json_is_boolean(value)) {
        buffer_format(cell, "%s", json_is_true(value) ? "yes" : "no");
    }
}

static void format_value(json_t *value, Buffer *cell) {
    format_scalar(value, cell);
    for (size_t i = 0; i < json_array_size(value); i++) {
        buffer_format(cell, "%s", i > 0 ? "," : "");
        format_scalar(json_array_get(value, i), cell);
    }
    const char *key = NULL;
    json_t *member = NULL;
    json_object_foreach(value, key, member) {
        buffer_format(cell, "%s%s=", cell->size > 0 ? " " : "", key);
        format_scalar(member, cell);
    }
    buffer_format(cell, "%s", cell->size > 0 ? "" : "-");
}

// Row 0 is the headings. Returns the cell's width, in characters.
static int format_cell(const json_t *rows, size_t row, const char *key, Buffer *cell) {
    buffer_clear(cell);
    for (const char *letter = key; row == 0 && *letter; letter++) {
        buffer_format(cell, "%c", toupper((unsigned char)*letter));
    }
    if (row > 0) {
        format_value(json_object_get(json_array_get(rows, row - 1), key), cell);
    }
    int width = 0;
    for (char *next = (char *)cell->data; next && *next; next++) {
        text_replace_control(next, '?');
        width += (*next & 0xc0) != 0x80;
    }
    return width;
}

void print_table(const json_t *rows, const char *const *keys, const char *indent) {
    size_t count = json_array_size(rows);
    SCOPED(Buffer) cell = {0};
    int columns = 0;
    while (keys[columns]) {
        columns++;
    }
    SCOPED(Arena) arena = {0};
    int *widths = NEW_ARRAY(&arena, int, columns);
    for (size_t row = 0; row <= count; row++) {
        for (int column = 0; column < columns; column++) {
            int width = format_cell(rows, row, keys[column], &cell);
            widths[column] = width > widths[column] ? width : widths[column];
        }
    }
    for (size_t row = 0; count > 0 && row <= count; row++) {
        fputs(indent, stdout);
        for (int column = 0; column < columns; column++) {
            int width = format_cell(rows, row, keys[column], &cell);
            printf("%s%*s", buffer_text(&cell), keys[column + 1] ? widths[column] - width + 2 : 0,
                   "");
        }
        putchar('\n');
    }
}

Status print_rows(json_t *rows, const char *const *keys, bool as_json, Error *error) {
    if (as_json) {
        return print_json(json_incref(rows), error);
    }
    print_table(rows, keys, "");
    return STATUS_OK;
}

void print_section(const json_t *object, const char *key, const char *title,
                   const char *const *keys) {
    if (json_array_size(json_object_get(object, key)) > 0) {
        printf("\n%s\n", title);
        print_table(json_object_get(object, key), keys, "  ");
    }
}

const char *text_of(const json_t *value) {
    return json_is_string(value) ? json_string_value(value) : "";
}

const char *text_at(const json_t *object, const char *key) {
    return text_of(json_object_get(object, key));
}
