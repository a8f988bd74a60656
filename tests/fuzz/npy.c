#include "base/npy.h"
#include "base/tolerance.h"
#include "base/value.h"
#include "tests/fuzz/support/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error error;
    HostTensor tensor;
    SCOPED(Buffer) storage = {0};
    if (npy_parse((Bytes){data, size}, &tensor, &storage, &error) == STATUS_OK) {
        fuzz_require(tolerance_check(&tensor, &tensor, (Tolerance){0}, &error) == STATUS_OK);
    }
    return 0;
}
