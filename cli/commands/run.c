#include "cli/run/callable.h"

static json_t *describe_result(const Callable *callable, int number, const Buffer *printed) {
    return json_pack("{s:s, s:s, s:s*, s:s*, s:b}", "name",
                     callable->result_types.items[number].name, "type",
                     tensor_type_text(&callable->results[number].type).text, "value",
                     (const char *)printed->data, "file", callable->values.output_paths[number],
                     "checked", callable->values.expected[number] != NULL);
}

// Prints those that went to no file. With --json, all are listed.
static Status print_results(const Callable *callable, const TextList *outfeed, Error *error) {
    const Invocation *invocation = callable->invocation;
    SCOPED(Json) results = json_array();
    for (int i = 0; i < callable->feeds.own_results; i++) {
        SCOPED(Buffer) printed = {0};
        if (!callable->values.output_paths[i] && !callable->values.expected[i]) {
            value_print(&callable->results[i], &printed);
            TRY(buffer_status(&printed, error));
        }
        if (invocation->json) {
            json_array_append_new(results, describe_result(callable, i, &printed));
        } else if (printed.size || callable->values.expected[i]) {
            printf("result[%d]: %s\n", i, printed.size ? buffer_text(&printed) : "as expected");
        }
    }
    SCOPED(Json) items = outfeed->count ? json_array() : NULL;
    for (int i = 0; i < outfeed->count; i++) {
        json_array_append_new(items, json_string(outfeed->items[i]));
        if (!invocation->json) {
            printf("outfeed[%d]: %s\n", i, outfeed->items[i]);
        }
    }
    if (!invocation->json) {
        return STATUS_OK;
    }
    json_int_t build = callable->build;
    return print_json(json_pack("{s:o?, s:s, s:O, s:O*}", "build",
                                build ? json_integer(build) : NULL, "target", callable->target,
                                "results", results, "outfeed", items),
                      error);
}

static Status command_run(const Invocation *invocation, Error *error) {
    SCOPED(Callable) callable = {0};
    TRY(callable_open(&callable, invocation, error));
    TRY(callable_call_first(&callable, error));
    TextList outfeed = {0};
    TRY(feeds_deliver(&callable.feeds, callable.results, &outfeed, error));
    TRY(call_values_deliver(&callable.values, callable.results, callable.feeds.own_results, error));
    TRY(print_results(&callable, &outfeed, error));
    // Whoever reads them need not wait for the weights to be unmapped.
    return flush_output(error);
}

const Command COMMAND_RUN = {
    .name = "run",
    .operands = "REF|MODEL",
    .run = command_run,
    .summary = "Run a model once, and print or save its outputs.",
    .details = "A file is compiled for this machine on first use, and cached. A build is pulled if "
               "this machine lacks it or the farm has a newer one. A bundle (.zip) works too. "
               "`croft check` lists a model's inputs.",
    .examples = "croft run model.onnx --input=@image.npy --output=@logits.npy\n"
                "croft run add.mlir --input=4xf32=1,2,3,4 --input=@b.npy\n"
                "croft run resnet:prod --input=@image.npy --device=vulkan",
    .flags = RUN_FLAGS,
    .repeats = RUN_LISTS,
};
