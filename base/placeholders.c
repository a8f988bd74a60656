#include "base/placeholders.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void placeholders_fill(Buffer *text, const char *message, const int64_t *values, int count) {
    for (const char *rest = message; *rest; rest++) {
        size_t digits = *rest == '{' ? strspn(rest + 1, "0123456789") : 0;
        long number = digits && rest[1 + digits] == '}' ? strtol(rest + 1, NULL, 10) : INT32_MAX;
        if (number < count) {
            buffer_format(text, "%" PRId64, values[number]);
            rest += 1 + digits;
        } else {
            buffer_append(text, rest, 1);
        }
    }
}
