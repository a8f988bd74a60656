#include "artifacts/manifest.h"
#include "tests/fuzz/support/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error error;
    Manifest manifest;
    SCOPED(Arena) arena = {0};
    if (manifest_decode(&arena, (Bytes){data, size}, &manifest, &error) != STATUS_OK) {
        return 0;
    }
    signed_verify(MANIFEST_KIND, (Bytes){data, size}, &(FarmKey){0}, &error);
    lines_map(manifest.lines, (int)size);
    FOR_EACH (weight, manifest.weights) {
        fuzz_require(manifest_weight(&manifest, weight->name) == weight);
        manifest_weight_digest(weight);
    }
    FOR_EACH (built, manifest.targets) {
        Target again;
        fuzz_require(target_parse(target_text(&built->target).text, &again, &error) == STATUS_OK);
        fuzz_require(target_fits(&built->target, &again, NULL));
    }
    return 0;
}
