// out[tile] = in[tile] * FACTORS[scalars[0]]. The table gives the object a relocation.
#include "artifacts/kernel_abi.h"

static const int32_t FACTORS[] = {2, 3, 5, 7};

// NOLINTNEXTLINE(misc-use-internal-linkage): the loader finds it by name.
void kernel(void *const *bindings, const int64_t *scalars, int64_t first_tile, int64_t end_tile,
            void *scratch) {
    const int32_t *in = bindings[0];
    int32_t *out = bindings[1];
    volatile int32_t *factor = scratch;
    *factor = FACTORS[scalars[0]];
    for (int64_t tile = first_tile; tile < end_tile; tile++) {
        out[tile] = in[tile] * *factor;
    }
}
