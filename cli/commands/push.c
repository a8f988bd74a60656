// croft push: copies a build from the farm to an OCI registry.
#include "registry/push.h"

#include <inttypes.h>

#include "cli/pulling.h"

static Status print_report(const Invocation *invocation, const PushOrder *order,
                           const PushReport *report, Error *error) {
    if (report->warning.status != STATUS_OK) {
        fprintf(stderr, "croft: warning: devices that pulled this tag before will refuse it: %s\n",
                report->warning.message);
    }
    const char *digest =
        arena_format(invocation->arena, DIGEST_ALGORITHM "%s", digest_text(&report->digest).text);
    if (invocation->json) {
        return print_json(json_pack("{s:s, s:I, s:s, s:i, s:I, s:I}", "name",
                                    order->reference->name, "build", (json_int_t)report->build,
                                    "digest", digest, "layers", report->layers, "uploaded_bytes",
                                    (json_int_t)report->uploaded_bytes, "downloaded_bytes",
                                    (json_int_t)report->downloaded_bytes),
                          error);
    }
    printf("%s holds %s@%" PRId64 " as %s; uploaded %s\n", order->address->text,
           order->reference->name, report->build, digest, size_text(report->uploaded_bytes).text);
    return STATUS_OK;
}

static Status push_from_farm(const Invocation *invocation, PushOrder order, PushReport *report,
                             Error *error) {
    SCOPED(Connection) connection = {0};
    TRY(farm_connect(&connection, invocation, error));
    SCOPED(ShownSource) source = pull_source_of(&connection);
    order.farm = source.address;
    order.client = source.client;
    order.progress = source.progress;
    return connection_explain(&connection, registry_push(&order, report, error), error);
}

static Status command_push(const Invocation *invocation, Error *error) {
    Reference reference;
    RegistryAddress address;
    TRY(as_usage(reference_parse(invocation->operands.items[0], &reference, error), error));
    TRY(as_usage(registry_address_parse(invocation->operands.items[1], &address, error), error));
    if (address.is_digest) {
        return FAIL(error, STATUS_USAGE,
                    "cannot push to a digest: give a tag, as in oci://HOST/REPOSITORY:TAG");
    }
    PushOrder order = {.reference = &reference, .address = &address};
    PushReport report;
    TRY(push_from_farm(invocation, order, &report, error));
    return print_report(invocation, &order, &report, error);
}

const Command COMMAND_PUSH = {
    .name = "push",
    .operands = "REF oci://HOST/REPOSITORY:TAG",
    .run = command_push,
    .summary = "Upload a build to an OCI (Docker) registry, for `croft pull`.",
    .details = "It uses the credentials of `docker login`, and uploads only the layers that the "
               "registry lacks.",
    .examples = "croft push resnet:prod oci://registry.example/models/resnet:prod",
    .flags = FLAG_BIT(FARM),
};
