// Text from users and from other machines, whose control characters a terminal would obey.
#pragma once

#include <stdint.h>
#include <string.h>

// The length of the control character at the start of `text`, or 0. UTF-8 spells those from U+0080
// to U+009F as C2 80 to C2 9F.
static inline int text_control_bytes(const char *text) {
    const uint8_t *next = (const uint8_t *)text;
    if (next[0] == 0xc2) {
        return next[1] >= 0x80 && next[1] < 0xa0 ? 2 : 0;
    }
    return next[0] < ' ' || next[0] == 0x7f;
}

// Replaces each byte of that character, if there is one.
static inline void text_replace_control(char *text, char replacement) {
    memset(text, replacement, (size_t)text_control_bytes(text));
}
