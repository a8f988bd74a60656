// Writes the seeds that are not text into the folder named, a subfolder for each target.
#include <string.h>

#include "artifacts/chunk.h"
#include "artifacts/recipe.h"
#include "base/npy.h"
#include "tests/runner/support.h"

static void attach(Buffer *script, Bytes plain, bool packs) {
    Error error;
    SCOPED(Buffer) packed = {0};
    ASSERT_OK(chunk_pack(plain, 1, &packed, &error));
    Bytes attachment = packs ? buffer_bytes(&packed) : plain;
    buffer_append(script, &(uint32_t){(uint32_t)attachment.size}, sizeof(uint32_t));
    buffer_append(script, attachment.data, attachment.size);
}

#define NEXT "\n--\n"
#define WORK NEXT "POST /v1/work\n{\"worker\": \"w\", \"compiler\": \"%064d\""

// `more` is further fields of the result.
static void hand_in(Buffer *script, Bytes output, const char *more) {
    Digest digest = digest_of(output);
    buffer_format(script,
                  WORK ", \"result\": {\"lease\": LEASE, \"seconds\": 1, \"output\": \"%s\"%s}}%c",
                  0, digest_text(&digest).text, more, 0);
    attach(script, output, true);
}

// The requests that make a build ready, which no fuzzer would find: they agree in their digests.
static void write_build(Buffer *script, Plan plan) {
    Error error;
    Bytes source = bytes_of_text("source");
    Recipe recipe = {digest_of(source), "main"};
    SCOPED(Buffer) bytes = {0};
    ASSERT_OK(recipe_encode(&recipe, &bytes, &error));
    buffer_format(script,
                  "POST /v1/builds\n{\"name\": \"m\", \"source\": \"%s\", \"tags\": [\"t\"], "
                  "\"targets\": [\"x86-64-v2\"]}%c",
                  digest_text(&recipe.source).text, 0);
    attach(script, source, true);
    attach(script, buffer_bytes(&bytes), false);
    buffer_format(script, WORK "}", 0);

    Bytes executable = bytes_of_text("executable");
    plan.executables.items[0].digest = digest_of(executable);
    buffer_clear(&bytes);
    plan_encode(&plan, &bytes);
    hand_in(script, buffer_bytes(&bytes), "");
    attach(script, executable, true);
    hand_in(script, bytes_of_text("variant"), ", \"demands\": \"x86-64-v2\"");
    buffer_format(script, NEXT "GET /v1/models/m:t" NEXT "GET /v1/models/m/manifest");
    buffer_format(script, NEXT "POST /v1/models/m:t/rollback" NEXT "POST /v1/rechecks" WORK "}", 0);
    buffer_format(script, WORK ", \"result\": {\"lease\": LEASE, \"seconds\": 1, \"failure\": {}}}",
                  0);
}

int main(int argc, char **argv) {
    Error error;
    Folder folder;
    SCOPED(Arena) arena = {0};
    ASSERT_OK(path_format(&folder.path, &error, "%s", argv[argc - 1]));

    Plan plan = sample_plan(&arena);
    SCOPED(Buffer) bytes = {0};
    plan_encode(&plan, &bytes);
    folder_put(&folder, "plan/sample", buffer_bytes(&bytes));
    buffer_clear(&bytes);
    Plan with_state = sample_plan_with_state(&arena);
    plan_encode(&with_state, &bytes);
    folder_put(&folder, "plan/state", buffer_bytes(&bytes));
    buffer_clear(&bytes);
    write_build(&bytes, plan);
    folder_put(&folder, "request/build", buffer_bytes(&bytes));
    folder_put(&folder, "elf/scale", read_kernel(&arena, "scale"));
    folder_put(&folder, "elf/calls_out", read_kernel(&arena, "calls_out"));

    static const char NPY[] = "\x93NUMPY\2\0\x34\0\0\0"
                              "{'descr':'>i2','fortran_order':True,'shape':(2,3),}\naabbccddeeff";
    folder_put(&folder, "npy/fortran", (Bytes){(const uint8_t *)NPY, sizeof NPY - 1});
    HostTensor tensor = {{ELEMENT_C64, 2, {1, 2}}, (float[]){1, 2, 3, 4}};
    ASSERT_OK(npy_write(folder_path(&folder, "npy/complex").text, &tensor, &error));

    const char *header = "{\"__metadata__\":{},"
                         "\"a\":{\"dtype\":\"F16\",\"shape\":[2,1],\"data_offsets\":[0,4]},"
                         "\"b\":{\"dtype\":\"F8_E5M2\",\"shape\":[],\"data_offsets\":[4,5]}}";
    buffer_clear(&bytes);
    buffer_append(&bytes, &(uint64_t){strlen(header)}, 8);
    buffer_format(&bytes, "%saabbc", header);
    folder_put(&folder, "safetensors/two", buffer_bytes(&bytes));
    return 0;
}
