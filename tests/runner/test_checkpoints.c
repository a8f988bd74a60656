#include <string.h>

#include "base/checkpoint.h"
#include "tests/runner/support.h"

// A safetensors file whose data is "abcdefgh". Single quotes in the header stand for double ones.
static Path put_tensors(const Folder *folder, const char *name, const char *header) {
    SCOPED(Buffer) file = {0};
    buffer_append(&file, &(uint64_t){strlen(header)}, 8);
    for (; *header; header++) {
        buffer_format(&file, "%c", *header == '\'' ? '"' : *header);
    }
    buffer_format(&file, "abcdefgh");
    return folder_put(folder, name, buffer_bytes(&file));
}

#define TENSOR(key, dtype, shape, offsets) \
    "'" key "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"

TEST(an_index_brings_each_shard_once_even_as_windows_saves_it) {
    Error error;
    SCOPED(Folder) folder = folder_create();
    put_tensors(&folder, "one",
                "{" TENSOR("z", "BF16", "1,2", "4,8") ",'__metadata__':{}," TENSOR("b", "F32", "",
                                                                                   "0,4") "}");
    put_tensors(&folder, "two 2", "{" TENSOR("m", "F8_E4M3", "8", "0,8") "}  ");
    Path index = folder_put(&folder, "index.json",
                            bytes_of_text("\xEF\xBB\xBF\r\n{\"weight_map\":\r\n{\"z\":\"one\","
                                          "\"m\":\"two 2\",\"b\":\"one\"}}\r\n"));
    SCOPED(Checkpoint) checkpoint = {0};
    ASSERT_OK(checkpoint_add(&checkpoint, index.text, &error));
    assert_int_equal(checkpoint.tensors.count, 3);
    const CheckpointTensor *tensor = checkpoint_find(&checkpoint, "z");
    assert_string_equal(tensor_type_text(&tensor->type).text, "1x2xbf16");
    assert_memory_equal(tensor->bytes.data, "efgh", 4);
    assert_string_equal(checkpoint_find(&checkpoint, "m")->foreign_type, "F8_E4M3");
    assert_null(checkpoint_find(&checkpoint, "a"));
    ASSERT_FAILS(checkpoint_add(&checkpoint, folder_path(&folder, "one").text, &error), "in both");
}

TEST(a_bad_header_is_refused_with_its_cause) {
    static const char *const CASES[][2] = {
        {"{" TENSOR("w", "F32", "4", "0,16") "}", "tensor 'w': the file is cut short"},
        {"{" TENSOR("w", "F32", "3", "0,8") "}", "8 bytes, which is the wrong size for 3xf32"},
        {"{" TENSOR("w", "F32", "-1", "0,4") "}", "not a list of sizes"},
        {"{" TENSOR("w", "F32", "0", "4,0") "}", "not a range"},
        {"{" TENSOR("w", "U8", "", "0,1") "," TENSOR("w", "U8", "", "1,2") "}", "duplicate"},
        {"{'w':{'dtype':'F32'}}", "shape"},
        {"[]", "not an object"},
    };
    SCOPED(Folder) folder = folder_create();
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Error error;
        SCOPED(Checkpoint) checkpoint = {0};
        Path path = put_tensors(&folder, "w", CASES[i][0]);
        ASSERT_FAILS(checkpoint_add(&checkpoint, path.text, &error), CASES[i][1]);
    }
}

TEST(a_file_of_another_kind_is_named_as_such) {
    static const char *const CASES[][2] = {
        {"", "it is empty"},
        {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
        {"PK\3\4 and so on", "zip archive"},
        {"{\"architectures\": []}", "no weight_map"},
        {"{\"weight_map\": {\"a\": \"absent\"}}", "absent"},
        {"{\"weight_map\": {\"a\": \"../w\"}}", "in the index's folder"},
    };
    SCOPED(Folder) folder = folder_create();
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        Error error;
        SCOPED(Checkpoint) checkpoint = {0};
        Path path = folder_put(&folder, "w", bytes_of_text(CASES[i][0]));
        ASSERT_FAILS(checkpoint_add(&checkpoint, path.text, &error), CASES[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_index_brings_each_shard_once_even_as_windows_saves_it),
        cmocka_unit_test(a_bad_header_is_refused_with_its_cause),
        cmocka_unit_test(a_file_of_another_kind_is_named_as_such),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
