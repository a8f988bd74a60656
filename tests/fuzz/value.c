// Whatever reads as a value must print as text that reads as the same value.
#include "base/value.h"
#include "base/tolerance.h"

#include <string.h>

#include "tests/fuzz/support/fuzz.h"

enum { MOST_BYTES = 1 << 12 };

// A short text may name a file, or rightly ask for a huge tensor.
static bool is_cheap(const char *text) {
    for (const char *start = text; *start; start += strcspn(start, "=")) {
        start += *start == '=';
        TensorType type;
        if (tensor_type_parse((Bytes){(const uint8_t *)start, strcspn(start, "=")}, &type) &&
            tensor_type_bytes(&type) > MOST_BYTES) {
            return false;
        }
    }
    return !strchr(text, '@');
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error error;
    SCOPED(Buffer) text = {0};
    SCOPED(NamedTensor) value = {0};
    buffer_append(&text, data, size);
    if (is_cheap(buffer_text(&text)) &&
        value_parse(buffer_text(&text), &value, &error) == STATUS_OK) {
        SCOPED(Buffer) printed = {0};
        SCOPED(NamedTensor) again = {0};
        value_print(&value.tensor, &printed);
        fuzz_require(value_parse(buffer_text(&printed), &again, &error) == STATUS_OK);
        fuzz_require(tolerance_check(&again.tensor, &value.tensor, (Tolerance){0}, &error) ==
                     STATUS_OK);
    }
    return 0;
}
