// Writes the seeds that are not text into the folder named, a subfolder for each target.
#include <string.h>

#include "base/npy.h"
#include "tests/runner/support.h"

int main(int argc, char **argv) {
    Error error;
    Folder folder;
    SCOPED(Arena) arena = {0};
    ASSERT_OK(path_format(&folder.path, &error, "%s", argv[argc - 1]));

    Plan plan = sample_plan(&arena);
    SCOPED(Buffer) bytes = {0};
    plan_encode(&plan, &bytes);
    folder_put(&folder, "plan/sample", buffer_bytes(&bytes));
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
