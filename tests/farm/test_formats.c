// The packed form of blobs, messages, references and manifests.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "artifacts/chunk.h"
#include "artifacts/manifest.h"
#include "artifacts/reference.h"

// Bytes whose planes differ in how well they compress, as those of weights do.
static void fill(Buffer *plain, size_t size, size_t element_bytes) {
    uint8_t *bytes = buffer_extend(plain, size);
    uint64_t state = size;
    for (size_t i = 0; i < size; i++) {
        state = (state * 6364136223846793005U) + 1442695040888963407U;
        bytes[i] = (uint8_t)(state >> (i % element_bytes == element_bytes - 1 ? 62 : 56));
    }
}

static void blobs_of_any_size_and_element_come_back(void **state) {
    (void)state;
    static const size_t SIZES[] = {0, 1, 15, 16, 24, 130, 4104, (1 << 20) + 40, (2 << 20) + 3};
    for (size_t element_bytes = 1; element_bytes <= 16; element_bytes *= 2) {
        for (size_t i = 0; i < COUNT_OF(SIZES); i++) {
            SCOPED(Buffer) plain = {0};
            SCOPED(Buffer) packed = {0};
            SCOPED(Buffer) back = {0};
            Error error;
            fill(&plain, SIZES[i], element_bytes);
            Digest digest = digest_of(buffer_bytes(&plain));
            assert_false(chunk_pack(buffer_bytes(&plain), (int)element_bytes, &packed, &error));
            assert_false(chunk_unpack(buffer_bytes(&packed), &digest, &back, &error));
            assert_int_equal(back.size, plain.size);
            assert_memory_equal(back.data, plain.data, plain.size);
        }
    }
}

static void each_byte_of_an_element_is_compressed_apart(void **state) {
    (void)state;
    for (size_t element_bytes = 2; element_bytes <= 8; element_bytes *= 2) {
        SCOPED(Buffer) plain = {0};
        SCOPED(Buffer) packed = {0};
        Error error;
        fill(&plain, 1 << 20, element_bytes);
        assert_false(chunk_pack(buffer_bytes(&plain), (int)element_bytes, &packed, &error));
        // The last byte of each element holds 2 bits, and the others 8.
        size_t entropy = plain.size - (plain.size / element_bytes * 6 / 8);
        assert_in_range(packed.size, entropy, entropy + (entropy / 100));
    }
}

static void no_changed_or_shortened_blob_gives_other_bytes(void **state) {
    (void)state;
    SCOPED(Buffer) plain = {0};
    SCOPED(Buffer) packed = {0};
    Error error;
    fill(&plain, 600, 4);
    Digest digest = digest_of(buffer_bytes(&plain));
    assert_false(chunk_pack(buffer_bytes(&plain), 4, &packed, &error));
    for (size_t at = 0; at < packed.size; at++) {
        SCOPED(Buffer) back = {0};
        assert_int_equal(chunk_unpack((Bytes){packed.data, at}, &digest, &back, &error),
                         STATUS_DAMAGED);
        packed.data[at] ^= 0x41;
        Status status = chunk_unpack(buffer_bytes(&packed), &digest, &back, &error);
        packed.data[at] ^= 0x41;
        assert_int_equal(back.size, status == STATUS_OK ? plain.size : 0);
        assert_true(status == STATUS_DAMAGED || memcmp(back.data, plain.data, plain.size) == 0);
    }
}

static void a_message_keeps_its_attachments_and_refuses_a_cut(void **state) {
    (void)state;
    SCOPED(Message) sent = {.json = json_pack("{s:i}", "a", 1)};
    message_attach(&sent, bytes_of_text(""));
    message_attach(&sent, (Bytes){(const uint8_t *)"x\0y", 3});
    SCOPED(Buffer) wire = {0};
    Error error;
    assert_false(message_encode(&sent, &wire, &error));
    SCOPED(Message) whole = {0};
    assert_false(message_decode(buffer_bytes(&wire), &whole, &error));
    assert_true(json_equal(whole.json, sent.json));
    assert_int_equal(whole.attachments.count, 2);
    assert_memory_equal(whole.attachments.items[1].data, "x\0y", 3);
    for (size_t cut = 1; cut < 7; cut++) {
        SCOPED(Message) part = {0};
        assert_int_equal(message_decode((Bytes){wire.data, wire.size - cut}, &part, &error),
                         STATUS_INVALID);
    }
}

static void references_follow_one_rule(void **state) {
    (void)state;
    Reference reference;
    Error error;
    assert_false(reference_parse("a.b-c_1:v1.2", &reference, &error));
    assert_string_equal(reference.name, "a.b-c_1");
    assert_string_equal(reference.tag, "v1.2");
    assert_false(reference_parse("a@12", &reference, &error));
    assert_int_equal(reference.build, 12);
    assert_false(reference_parse("team/a:prod", &reference, &error));
    assert_string_equal(reference.name, "team/a");
    static const char *const WRONG[] = {"",       "..",     "-a",  "a//b",  "/a",  "a/",
                                        "a/../b", "a:",     "a@",  "a@0",   "a@x", "a b",
                                        "a:b@1",  "m.mlir", "<a>", "a:../b"};
    for (size_t i = 0; i < COUNT_OF(WRONG); i++) {
        assert_int_equal(reference_parse(WRONG[i], &reference, &error), STATUS_INVALID);
    }
}

static void sign_small_manifest(Buffer *bytes, FarmKey *key) {
    Digest secret = digest_of(bytes_of_text("secret"));
    Signer *signer = NULL;
    Error error;
    assert_false(signer_create((Bytes){secret.bytes, DIGEST_BYTES}, NULL, &signer, &error));
    Manifest manifest = {"m", 7, .lines = {(LineRun[]){{1, 3}, {5, 20}}, 2},
                         .weights = {&(ManifestWeight){"w", "2xf32", 8, {&secret, 1}}, 1}};
    assert_false(manifest_encode(&manifest, signer, bytes, &error));
    *key = signer_key(signer);
    OwnedSigner_release(&signer);
}

static void a_manifest_reads_back_and_no_byte_of_it_can_change(void **state) {
    (void)state;
    SCOPED(Buffer) bytes = {0};
    FarmKey key;
    sign_small_manifest(&bytes, &key);
    FarmKey signed_by;
    Error error;
    assert_false(signed_verify(MANIFEST_KIND, buffer_bytes(&bytes), &signed_by, &error));
    assert_true(digest_equal(&key, &signed_by));

    SCOPED(Arena) arena = {0};
    Manifest manifest;
    assert_false(manifest_decode(&arena, buffer_bytes(&bytes), &manifest, &error));
    assert_int_equal(manifest.build, 7);
    assert_int_equal(manifest_weight(&manifest, "w")->bytes, 8);
    assert_null(manifest_weight(&manifest, "x"));
    assert_int_equal(lines_map(manifest.lines, 0), 0);
    assert_int_equal(lines_map(manifest.lines, 4), 6);
    assert_int_equal(lines_map(manifest.lines, 6), 21);

    for (size_t at = 0; at < bytes.size; at++) {
        bytes.data[at] ^= 1;
        assert_true(signed_verify(MANIFEST_KIND, buffer_bytes(&bytes), &signed_by, &error));
        bytes.data[at] ^= 1;
        assert_true(signed_verify(MANIFEST_KIND, (Bytes){bytes.data, at}, &signed_by, &error));
    }
}

static void a_newer_manifest_is_refused_with_both_versions(void **state) {
    (void)state;
    FarmKey key;
    Error error;
    assert_int_equal(
        signed_verify(MANIFEST_KIND, bytes_of_text("croft-manifest 2 new\n"), &key, &error),
        STATUS_UNSUPPORTED);
    assert_non_null(strstr(error.message, "has version 2"));
    assert_non_null(strstr(error.message, "reads version 1"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blobs_of_any_size_and_element_come_back),
        cmocka_unit_test(each_byte_of_an_element_is_compressed_apart),
        cmocka_unit_test(no_changed_or_shortened_blob_gives_other_bytes),
        cmocka_unit_test(a_message_keeps_its_attachments_and_refuses_a_cut),
        cmocka_unit_test(references_follow_one_rule),
        cmocka_unit_test(a_manifest_reads_back_and_no_byte_of_it_can_change),
        cmocka_unit_test(a_newer_manifest_is_refused_with_both_versions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
