#include "runner/signature.h"

Status signature_check_input(int number, const char *name, const TensorType *wanted,
                             const TensorType *given, Error *error) {
    bool fits = given->element == wanted->element && given->rank == wanted->rank;
    for (int i = 0; fits && i < wanted->rank; i++) {
        fits = wanted->dims[i] == DYNAMIC_SIZE || wanted->dims[i] == given->dims[i];
    }
    if (fits && tensor_type_bytes(given) >= 0) {
        return STATUS_OK;
    }
    bool named = name && name[0];
    return FAIL(error, STATUS_INVALID, "input %d%s%s%s must be %s, but is %s", number,
                named ? " (" : "", named ? name : "", named ? ")" : "",
                tensor_type_text(wanted).text, tensor_type_text(given).text);
}
