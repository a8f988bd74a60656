#include "base/python_json.h"

#include <string.h>

typedef struct {
    const char *python, *strict;
    bool in_string;
} Spelling;

// The escapes that stay as they are keep the scan from misreading their second character.
static const Spelling SPELLINGS[] = {
    {"NaN", "\"NaN\""},           {"Infinity", "\"Infinity\""}, {"-Infinity", "\"-Infinity\""},
    {"\\u0000", "\\u0001", true}, {"\\\\", "\\\\", true},       {"\\\"", "\\\"", true},
};

static const Spelling *spelling_at(Bytes rest, bool in_string) {
    for (const Spelling *each = SPELLINGS; each < SPELLINGS + COUNT_OF(SPELLINGS); each++) {
        if (each->in_string == in_string && rest.data[0] == (uint8_t)each->python[0] &&
            bytes_start_with(rest, each->python)) {
            return each;
        }
    }
    return NULL;
}

json_t *python_json_parse(Bytes text, json_error_t *fault) {
    text = bytes_without_mark(text.size ? text : bytes_of_text(""));
    SCOPED(Buffer) strict = {0};
    size_t copied = 0;
    bool in_string = false;
    for (size_t at = 0; at < text.size;) {
        const Spelling *spelling = spelling_at((Bytes){text.data + at, text.size - at}, in_string);
        if (spelling) {
            buffer_append(&strict, text.data + copied, at - copied);
            buffer_append(&strict, spelling->strict, strlen(spelling->strict));
            copied = at += strlen(spelling->python);
        } else {
            in_string ^= text.data[at++] == '"';
        }
    }
    buffer_append(&strict, text.data + copied, text.size - copied);
    return json_loadb(buffer_text(&strict), strict.size, JSON_DECODE_INT_AS_REAL, fault);
}
