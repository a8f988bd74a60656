// croft diff: what changed from one build to another, and why each cache miss was one.
#include "artifacts/reference.h"
#include "cli/farm_choice.h"

// Puts the name, line and growth of each row's slowest-growing kernel into the row itself.
static void flatten_kernels(const json_t *latency) {
    for (size_t i = 0; i < json_array_size(latency); i++) {
        json_t *row = json_array_get(latency, i);
        json_t *kernel = json_object_get(row, "slower_kernel");
        json_object_update(row, kernel);
        json_object_set(row, "kernel", json_object_get(kernel, "name"));
    }
}

static void print_targets(const json_t *diff, const char *key, const char *title) {
    const json_t *targets = json_object_get(diff, key);
    for (size_t i = 0; i < json_array_size(targets); i++) {
        printf("%s %s\n", title, text_of(json_array_get(targets, i)));
    }
}

static const char *quantization_at(const json_t *diff, const char *key) {
    return text_at(diff, key)[0] ? text_at(diff, key) : "none";
}

static void print_diff(const json_t *diff) {
    printf("from %s to %s: the source %s, and the compiler %s\n", text_at(diff, "from"),
           text_at(diff, "to"),
           json_is_true(json_object_get(diff, "source_changed")) ? "changed" : "is the same",
           json_is_true(json_object_get(diff, "compiler_changed")) ? "changed" : "is the same");
    if (json_is_true(json_object_get(diff, "quantize_changed"))) {
        printf("the quantization changed from %s to %s\n", quantization_at(diff, "quantize_before"),
               quantization_at(diff, "quantize"));
    }
    if (json_is_true(json_object_get(diff, "tuning_changed"))) {
        printf("the tuning changed\n");
    }
    print_targets(diff, "targets_added", "added the target");
    print_targets(diff, "targets_removed", "removed the target");
    const char *const executables[] = {"name", "line", "targets", "digest", NULL};
    print_section(diff, "labels", "labels", (const char *[]){"key", "before", "after", NULL});
    print_section(diff, "tensors", "tensors that changed",
                  (const char *[]){"name", "change", "type_before", "type", "bytes", NULL});
    print_section(diff, "files", "files that changed",
                  (const char *[]){"name", "change", "bytes", NULL});
    print_section(diff, "winners", "tuned schedules that changed",
                  (const char *[]){"hardware", "target", "name", "gain", "after", NULL});
    print_section(diff, "executables_removed", "executables removed", executables);
    print_section(diff, "executables_added", "executables added", executables);
    print_section(diff, "misses", "cache misses",
                  (const char *[]){"name", "line", "target", "reason", NULL});
    flatten_kernels(json_object_get(diff, "latency"));
    print_section(diff, "latency", "latency, and the kernel that grew most",
                  (const char *[]){"hardware", "target", "before_ms", "after_ms",
                                   "slowdown_percent", "kernel", "line", "more_ms", NULL});
}

static Status command_diff(const Invocation *invocation, Error *error) {
    const char *start = NULL;
    TRY(reference_path(invocation, "/diff", &start, error));
    const char *other = invocation->operands.items[1];
    TRY(as_usage(reference_parse(other, &(Reference){0}, error), error));
    SCOPED(Message) reply = {0};
    TRY(farm_request(invocation, arena_format(invocation->arena, "%s?to=%s", start, other), NULL,
                     &reply, error));
    if (invocation->json) {
        return print_json(json_incref(reply.json), error);
    }
    print_diff(reply.json);
    return STATUS_OK;
}

const Command COMMAND_DIFF = {
    .name = "diff",
    .operands = "REF REF",
    .run = command_diff,
    .summary = "Compare two builds: their weights, kernels and latency.",
    .details = "It also says why each kernel that missed the cache had to be compiled.",
    .examples = "croft diff resnet:prod resnet:staging",
    .flags = FLAG_BIT(FARM),
};
