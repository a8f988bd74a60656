#include "base/checkpoint.h"
#include "tests/fuzz/support/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error error;
    SCOPED(Checkpoint) checkpoint = {0};
    if (checkpoint_add_bytes(&checkpoint, "input", (Bytes){data, size}, &error) == STATUS_OK) {
        FOR_EACH (tensor, checkpoint.tensors) {
            fuzz_require(checkpoint_find(&checkpoint, tensor->key) == tensor);
            fuzz_require(tensor->bytes.data > data &&
                         tensor->bytes.data + tensor->bytes.size <= data + size);
        }
    }
    return 0;
}
