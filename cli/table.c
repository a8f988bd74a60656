#include "cli/table.h"

#include <ctype.h>
#include <string.h>

#include "cli/command.h"

enum { MAX_COLUMNS = 12 };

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
    for (size_t i = 0; i < cell->size; i++) {
        width += (cell->data[i] & 0xc0) != 0x80;
    }
    return width;
}

void print_table(const json_t *rows, const char *const *keys, const char *indent) {
    size_t count = json_array_size(rows);
    SCOPED(Buffer) cell = {0};
    int widths[MAX_COLUMNS] = {0};
    for (size_t row = 0; row <= count; row++) {
        for (int column = 0; column < MAX_COLUMNS && keys[column]; column++) {
            int width = format_cell(rows, row, keys[column], &cell);
            widths[column] = width > widths[column] ? width : widths[column];
        }
    }
    for (size_t row = 0; count > 0 && row <= count; row++) {
        fputs(indent, stdout);
        for (int column = 0; column < MAX_COLUMNS && keys[column]; column++) {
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
