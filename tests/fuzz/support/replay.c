// Stands in for libFuzzer in an ordinary build: runs a target on each file in the folders named.
#include <glob.h>
#include <stdio.h>

#include "base/file.h"
#include "tests/fuzz/support/fuzz.h"

int main(int argc, char **argv) {
    glob_t found = {0};
    for (int i = 1; i < argc; i++) {
        SCOPED(Buffer) pattern = {0};
        buffer_format(&pattern, "%s/*", argv[i]);
        glob(buffer_text(&pattern), i > 1 ? GLOB_APPEND : 0, NULL, &found);
    }
    size_t replayed = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        SCOPED(Buffer) input = {0};
        Error error;
        if (file_read(found.gl_pathv[i], &input, &error) == STATUS_OK) {
            LLVMFuzzerTestOneInput(buffer_bytes(&input).data, input.size);
            replayed++;
        }
    }
    globfree(&found);
    printf("replayed %zu inputs\n", replayed);
    return replayed == 0;
}
