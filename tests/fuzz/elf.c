#include "runner/cpu/elf.h"
#include "tests/fuzz/support/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error error;
    SCOPED(ElfKernel) kernel = {0};
    if (elf_kernel_load((Bytes){data, size}, &kernel, &error) == STATUS_OK) {
        fuzz_require((uintptr_t)kernel.function - (uintptr_t)kernel.image <= kernel.image_bytes);
    }
    return 0;
}
