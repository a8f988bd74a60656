// What a running program cannot show: canonical sources, names of weights, sizes and limits.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

// cmocka needs the headers above.
#include <cmocka.h>

#include "compiler/import/source.h"
#include "compiler/import/weights.h"

// A model, and the graph of its main function.
typedef struct {
    Model model;
    Arena arena;
    Graph *graph;
    Error error;
} Opened;

static void Opened_release(Opened *opened) {
    Arena_release(&opened->arena);
    Model_release(&opened->model);
}

static Status open_bytes(Opened *opened, Bytes file) {
    TRY(model_parse("model.mlir", file, &opened->model, &opened->error));
    TRY(model_import(&opened->model, NULL, &opened->arena, &opened->graph, &opened->error));
    return graph_verify(opened->graph, &opened->error);
}

static void open_text(Opened *opened, const char *text) {
    if (open_bytes(opened, bytes_of_text(text)) != STATUS_OK) {
        fail_msg("%s", opened->error.message);
    }
}

static void assert_says(const Error *error, const char *text) {
    if (!strstr(error->message, text)) {
        fail_msg("\"%s\" does not hold \"%s\"", error->message, text);
    }
}

static void assert_refused(Bytes file, Status status, const char *text) {
    SCOPED(Opened) opened = {0};
    assert_int_equal(open_bytes(&opened, file), status);
    assert_says(&opened.error, text);
}

static Source source_of(Opened *opened) {
    Source source = {0};
    assert_int_equal(model_source(&opened->model, &source, &opened->error), STATUS_OK);
    return source;
}

static void repeat(Buffer *text, const char *piece, int count) {
    for (int i = 0; i < count; i++) {
        buffer_append(text, piece, strlen(piece));
    }
}

static void a_source_has_no_trace_of_its_file(void **state) {
    (void)state;
    SCOPED(Opened) plain = {0};
    SCOPED(Opened) saved = {0};
    open_text(&plain, "func.func @main(%x: tensor<f32> loc(\"a//\\22b\")) -> tensor<f32> {\n"
                      "%0 = stablehlo.negate %x : tensor<f32>\n"
                      "return %0 : tensor<f32>\n"
                      "}\n");
    open_text(&saved, "\xef\xbb\xbf// A comment.\r\n"
                      "#name = loc(\"a//\\\"b\"(#place))\r\n"
                      "func.func @main(%x: tensor<f32> loc(#name))  -> tensor<f32> { // More.\r\n"
                      "\r\n"
                      "\t%0 = stablehlo.negate %x : tensor<f32> loc(callsite(#place at #name))\r\n"
                      "\treturn %0 : tensor<f32> loc(unknown)\r\n"
                      "} loc(#place)\r\n"
                      "#place = loc(\"/home/someone/model.py\":3:4 to :9)");
    Source source = source_of(&saved);
    assert_string_equal(source.text.data, source_of(&plain).text.data);
    assert_int_equal(source.lines.count, 4);
    assert_memory_equal(source.lines.items, ((int[]){3, 5, 6, 7}), 4 * sizeof(int));

    SCOPED(Opened) uploaded = {0};
    open_text(&uploaded, (const char *)source.text.data);
    assert_string_equal(uploaded.graph->arguments.items[0].name, "a//\"b");
}

enum { CONSTANT_COUNT = 300 };

static void write_constant(Buffer *text, const char *opening, const char *element,
                           const char *closing, const char *resource) {
    buffer_format(text, "func.func @main() -> tensor<300xf32> {\n%%0 = stablehlo.constant %s",
                  opening);
    repeat(text, resource ? "" : element, CONSTANT_COUNT - 1);
    buffer_format(text, "%s : tensor<300xf32>\nreturn %%0 : tensor<300xf32>\n}\n", closing);
    if (resource) {
        buffer_format(text, "{-# dialect_resources: {builtin: {%s: \"0x04000000", resource);
        repeat(text, element, CONSTANT_COUNT - 1);
        buffer_format(text, "000000C0\"}} #-}\n");
    }
}

static void large_constants_become_weights_however_they_are_written(void **state) {
    (void)state;
    Buffer texts[3] = {0};
    write_constant(&texts[0], "dense<[", "1.5e+00,\n", "-2.0]>", NULL);
    write_constant(&texts[1], "dense<\"0x", "0000c03F", "000000C0\">", NULL);
    write_constant(&texts[2], "dense_resource<blob", "0000C03F", ">", "blob");
    float expected[CONSTANT_COUNT];
    for (int i = 0; i < CONSTANT_COUNT; i++) {
        expected[i] = i < CONSTANT_COUNT - 1 ? 1.5F : -2.0F;
    }
    SCOPED(Opened) first = {0};
    open_text(&first, buffer_text(&texts[0]));
    for (int i = 0; i < 3; i++) {
        SCOPED(Opened) opened = {0};
        SCOPED(Opened) uploaded = {0};
        open_text(&opened, buffer_text(&texts[i]));
        assert_int_equal(opened.model.tensors.count, 1);
        const ModelTensor *tensor = opened.model.tensors.items;
        assert_int_equal(tensor->data.size, sizeof expected);
        assert_memory_equal(tensor->data.data, expected, sizeof expected);
        assert_string_equal(source_of(&opened).text.data, source_of(&first).text.data);

        open_text(&uploaded, (const char *)source_of(&opened).text.data);
        const Node *node = uploaded.graph->results.items[0].tensor->node;
        assert_int_equal(node->kind, NODE_WEIGHT);
        assert_string_equal(node->name, tensor->name);
        assert_null(node->data);
    }
    for (int i = 0; i < 3; i++) {
        Buffer_release(&texts[i]);
    }
}

// Binds a model whose arguments have these names to f32 scalars with these keys.
static Status bind_keys(Opened *opened, const char *const *names, const char *const *keys,
                        ElementType element) {
    SCOPED(Buffer) text = {0};
    buffer_format(&text, "func.func @main(");
    for (int i = 0; names[i]; i++) {
        buffer_format(&text,
                      *names[i] ? "%s%%a%d: tensor<f32> loc(\"%s\")" : "%s%%a%d: tensor<f32>%s",
                      i ? ", " : "", i, names[i]);
    }
    buffer_format(&text, ") { return }");
    open_text(opened, arena_format(&opened->arena, "%s", buffer_text(&text)));
    LIST(WeightOffer) offers = {0};
    for (int i = 0; keys[i]; i++) {
        PUSH(&opened->arena, &offers, (WeightOffer){keys[i], {element}, "w.safetensors"});
    }
    return weights_bind(&opened->arena, &opened->graph, 1, offers.items, offers.count,
                        &(WeightBindings){0}, &opened->error);
}

static void arguments_take_the_keys_of_their_paths(void **state) {
    (void)state;
    static const char *const NAMES[] = {"params['blocks'][10].kernel",
                                        "params['params']['a/b.c']",
                                        "scale",
                                        "ema['w']",
                                        "batch['x']",
                                        NULL};
    static const char *const KEYS[] = {
        "blocks.10.kernel", "params.a/b.c", "scale", "ema.w", "spare", NULL};
    SCOPED(Opened) opened = {0};
    assert_int_equal(bind_keys(&opened, NAMES, KEYS, ELEMENT_F32), STATUS_OK);
    for (int i = 0; i < 4; i++) {
        assert_string_equal(opened.graph->arguments.items[i].tensor->node->name, KEYS[i]);
    }
    assert_int_equal(opened.graph->arguments.items[4].tensor->node->kind, NODE_INPUT);
}

static void a_doubtful_binding_is_refused(void **state) {
    (void)state;
    static const struct {
        const char *names[3], *keys[2];
        ElementType element;
        const char *message;
    } CASES[] = {
        {{"params['a']", "params['b']"}, {"a"}, ELEMENT_F32, "the weight b is missing"},
        {{"params['a']"}, {"a"}, ELEMENT_BF16, "the tensor a is bf16"},
        {{"params['a']"}, {"other"}, ELEMENT_F32, "no tensor in w.safetensors"},
        {{""}, {"a"}, ELEMENT_F32, "debug_info=True"},
        {{"params['a']", "ema['a']"}, {"a"}, ELEMENT_F32, "a full name, such as params.a"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        SCOPED(Opened) opened = {0};
        assert_int_equal(bind_keys(&opened, CASES[i].names, CASES[i].keys, CASES[i].element),
                         STATUS_INVALID);
        assert_says(&opened.error, CASES[i].message);
    }
}

static void symbolic_exports_keep_their_names_and_share_their_sizes(void **state) {
    (void)state;
    SCOPED(Opened) opened = {0};
    open_text(&opened,
              "!v = tensor<?xf32>\n"
              "func.func @main(%a: !v loc(unknown), %b: !v loc(unknown), %c: !v) -> !v {\n"
              "  %0 = call @_wrapped_jax_export_main(%b, %a) : (!v, !v) -> !v\n"
              "  return %0 : !v\n"
              "}\n"
              "func.func private @_wrapped_jax_export_main(%x: !v loc(\"x\"), %y: !v loc(\"y\")) "
              "-> !v {\n"
              "  %0 = stablehlo.add %x, %y : !v\n"
              "  return %0 : !v\n"
              "}\n");
    SCOPED(Opened) uploaded = {0};
    open_text(&uploaded, (const char *)source_of(&opened).text.data);
    const Port *arguments = uploaded.graph->arguments.items;
    assert_string_equal(arguments[0].name, "y");
    assert_string_equal(arguments[1].name, "x");
    assert_ptr_equal(arguments[0].tensor->shape.dims[0], arguments[1].tensor->shape.dims[0]);
    assert_ptr_not_equal(arguments[0].tensor->shape.dims[0], arguments[2].tensor->shape.dims[0]);
}

static void a_refusal_shows_its_line_and_the_users_own(void **state) {
    (void)state;
    assert_refused(bytes_of_text("func.func @main() {\n"
                                 "  call @inner() : () -> () loc(#outer)\n"
                                 "  return\n"
                                 "}\n"
                                 "func.func private @inner() {\n"
                                 "  stablehlo.custom_call @magic() : () -> ()\n"
                                 "  return\n"
                                 "}\n"
                                 "#outer = loc(\"jit(f)\"(callsite(#place at \"run.py\":1:1)))\n"
                                 "#place = loc(\"net.py\":12:8 to :30)\n"),
                   STATUS_UNSUPPORTED,
                   "\n  stablehlo.custom_call @magic() : () -> ()\n  ^\nnet.py:12:8: note:");
}

static void other_forms_say_how_to_get_text(void **state) {
    (void)state;
    static const uint8_t SERIALIZED[] = "\x14\0\0\0ML\xefR";
    assert_refused(bytes_of_text("ML\xefR\rStableHLO_v1.15.0"), STATUS_UNSUPPORTED,
                   "mlir_module()");
    assert_refused(bytes_of_text("ML\xefR\rMLIR23.0.0git"), STATUS_UNSUPPORTED, "as_text(");
    assert_refused((Bytes){SERIALIZED, sizeof SERIALIZED}, STATUS_UNSUPPORTED, "deserialize(");
    assert_refused(bytes_of_text("HloModule jit_f"), STATUS_UNSUPPORTED, "HLO text");
    assert_refused((Bytes){0}, STATUS_INVALID, "no public function");
}

static void a_file_cut_anywhere_is_refused(void **state) {
    (void)state;
    Bytes whole = bytes_of_text(
        "module { func.func @main(%x: tensor<2xf32> loc(\"x\")) -> tensor<f32> {\n"
        "%c = stablehlo.constant dense<\"0x0000803F\"> : tensor<f32>\n"
        "%0 = stablehlo.reduce(%x init: %c) applies stablehlo.add across dimensions = [0] : "
        "(tensor<2xf32>, tensor<f32>) -> tensor<f32>\n"
        "return %0 : tensor<f32> } }");
    for (size_t size = 1; size < whole.size; size++) {
        assert_refused((Bytes){whole.data, size}, STATUS_INVALID, "cut short");
    }
}

// The chain also gives a size, which is too long to fold and so is read back.
static void a_chain_of_100000_operations_imports(void **state) {
    (void)state;
    enum { LENGTH = 100000 };
    SCOPED(Buffer) text = {0};
    buffer_format(&text, "!s = tensor<2xi32>\nfunc.func @main() -> tensor<?x?xi32> {\n"
                         "%%0 = stablehlo.iota dim = 0 : !s\n");
    for (int i = 1; i <= LENGTH; i++) {
        buffer_format(&text, "%%%d = stablehlo.add %%%d, %%%d : !s\n", i, i - 1, i - 1);
    }
    buffer_format(&text,
                  "%%r = stablehlo.dynamic_iota %%%d, dim = 0 : (!s) -> tensor<?x?xi32>\n"
                  "return %%r : tensor<?x?xi32> }",
                  LENGTH);
    SCOPED(Opened) opened = {0};
    open_text(&opened, buffer_text(&text));
    assert_true(opened.graph->body.nodes.count > LENGTH);
}

static void write_calls(Buffer *text, int depth, int width) {
    buffer_clear(text);
    for (int i = 0; i <= depth; i++) {
        buffer_format(text, "func.func %s @f%d() {\n", i ? "private" : "", i);
        for (int call = 0; call < width && i < depth; call++) {
            buffer_format(text, "call @f%d() : () -> ()\n", i + 1);
        }
        buffer_format(text, "return }\n");
    }
}

static void each_limit_is_named(void **state) {
    (void)state;
    SCOPED(Buffer) text = {0};
    buffer_format(&text, "#a = ");
    repeat(&text, "[", 1000000);
    assert_refused(buffer_bytes(&text), STATUS_TOO_LARGE, "nests more than 100 deep");
    assert_refused(bytes_of_text("!t = tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>"),
                   STATUS_TOO_LARGE, "16 dimensions");
    assert_refused(bytes_of_text("!t = tensor<4294967296x4294967296xf32>"), STATUS_TOO_LARGE,
                   "2^44 elements");
    write_calls(&text, 300, 1);
    assert_refused(buffer_bytes(&text), STATUS_TOO_LARGE, "nest more than 200 deep");
    write_calls(&text, 60, 2);
    assert_refused(buffer_bytes(&text), STATUS_TOO_LARGE, "limit of 1000000 operations");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_source_has_no_trace_of_its_file),
        cmocka_unit_test(large_constants_become_weights_however_they_are_written),
        cmocka_unit_test(arguments_take_the_keys_of_their_paths),
        cmocka_unit_test(a_doubtful_binding_is_refused),
        cmocka_unit_test(symbolic_exports_keep_their_names_and_share_their_sizes),
        cmocka_unit_test(a_refusal_shows_its_line_and_the_users_own),
        cmocka_unit_test(other_forms_say_how_to_get_text),
        cmocka_unit_test(a_file_cut_anywhere_is_refused),
        cmocka_unit_test(a_chain_of_100000_operations_imports),
        cmocka_unit_test(each_limit_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
