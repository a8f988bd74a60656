// croft pull: brings a build to this device, from a farm or a bundle.
#include "cli/commands/pull.h"

#include <inttypes.h>

#include "runner/cache/opening.h"
#include "runner/cache/registry_source.h"

static Status pull_from_bundle(const Invocation *invocation, BuildRequest *request,
                               PullReport *report, Error *error) {
    SCOPED(PulledBuild) named = {0};
    TRY(build_open_bundle(request, invocation->operands.items[0], &named, error));
    SCOPED(ShownSource) source = pull_source_of(&(Connection){.url = farm_url(invocation)});
    source.bundle = named.bundle;
    return pull_build(request, &source, report, error);
}

Status pull_print_report(const Invocation *invocation, const PullReport *report, Error *error) {
    const char *name = report->reference.name;
    if (invocation->json) {
        json_t *line = json_pack("{s:I, s:s, s:I}", "build", (json_int_t)report->build, "target",
                                 report->target.text, "downloaded_bytes",
                                 (json_int_t)report->downloaded_bytes);
        if (flag_given(invocation, FLAG_WATCH)) {
            const char *tag = report->reference.tag;
            json_object_update_new(
                line, json_pack("{s:s, s:s?}", "name", name, "tag", tag[0] ? tag : NULL));
        }
        return print_json(line, error);
    }
    printf("%s@%" PRId64 " is ready for %s; downloaded %s\n", name, report->build,
           report->target.text, size_text(report->downloaded_bytes).text);
    return STATUS_OK;
}

static Status pull_from_registry(const Invocation *invocation, Error *error) {
    if (flag_given(invocation, FLAG_LOCAL)) {
        return FAIL(error, STATUS_USAGE,
                    "--local pulls from the embedded farm, so it cannot be used with oci://");
    }
    SCOPED(RegistrySource) source = {0};
    SCOPED(DeviceChoice) choice = {0};
    TRY(as_usage(registry_source_open(&source, invocation->operands.items[0], error), error));
    TRY(device_choice_open(&choice, invocation, error));
    SCOPED(ShownSource) shown = pull_source_of(&(Connection){0});
    source.progress = shown.progress;
    PullReport report;
    TRY(registry_source_ask(&source, (Interruption){0}, &(Digest){0}, error));
    TRY(registry_source_pull(&source, &choice.request, &report, error));
    return pull_print_report(invocation, &report, error);
}

static Status ask_embedded_farm(void *context, const BuildRequest *request, Digest *manifest,
                                Error *error) {
    (void)context;
    return embedded_find_manifest(&request->reference, manifest, error);
}

static Status report_kept(const Invocation *invocation, const BuildRequest *request,
                          const Record *record, Error *error) {
    Error clash;
    bool warns = build_check_name_clash(request, &(FarmAccess){.ask = ask_embedded_farm},
                                        &record->manifest, &clash) != STATUS_OK;
    if (invocation->json) {
        return print_json(json_pack("{s:I, s:s*}", "build", (json_int_t)record->build, "warning",
                                    warns ? clash.message : NULL),
                          error);
    }
    printf("%s@%" PRId64 " is kept, since it came from another farm or a bundle%s%s\n",
           request->reference.name, record->build, warns ? ": " : "", warns ? clash.message : "");
    return STATUS_OK;
}

static Status check_usage(const Invocation *invocation, Error *error) {
    bool watches = flag_given(invocation, FLAG_WATCH);
    bool bundles = flag_given(invocation, FLAG_BUNDLE);
    bool is_local = flag_given(invocation, FLAG_LOCAL);
    if (watches + bundles + is_local + bundle_is_path(invocation->operands.items[0]) > 1) {
        return FAIL(error, STATUS_USAGE,
                    "pull takes only one of --watch, -o, --local and a bundle as the source");
    }
    if (!watches && invocation->operands.count > 1) {
        return FAIL(error, STATUS_USAGE, "pull does not expect \"%s\": only --watch takes several",
                    invocation->operands.items[1]);
    }
    if (!watches && flag_given(invocation, FLAG_INTERVAL)) {
        return FAIL(error, STATUS_USAGE, "--interval needs --watch");
    }
    if (!bundles && invocation->flags[FLAG_TARGET].count > 1) {
        return FAIL(error, STATUS_USAGE,
                    "--target is given twice: only a bundle (-o) takes several");
    }
    return STATUS_OK;
}

static Status command_pull(const Invocation *invocation, Error *error) {
    TRY(check_usage(invocation, error));
    if (flag_given(invocation, FLAG_BUNDLE)) {
        return pull_to_bundle(invocation, error);
    }
    if (flag_given(invocation, FLAG_WATCH)) {
        return pull_watch(invocation, error);
    }
    if (flag_given(invocation, FLAG_TRY)) {
        return pull_try(invocation, error);
    }
    const char *operand = invocation->operands.items[0];
    SCOPED(DeviceChoice) choice = {0};
    BuildRequest *request = &choice.request;
    if (reference_is_in_registry(operand)) {
        return pull_from_registry(invocation, error);
    }
    if (!bundle_is_path(operand)) {
        TRY(as_usage(reference_parse(operand, &request->reference, error), error));
    }
    TRY(device_choice_open(&choice, invocation, error));
    Record record;
    if (flag_given(invocation, FLAG_LOCAL) && build_came_from_elsewhere(request, &record)) {
        return report_kept(invocation, request, &record, error);
    }
    PullReport report;
    TRY(bundle_is_path(operand) ? pull_from_bundle(invocation, request, &report, error)
                                : pull_from_farm(invocation, request, &report, error));
    return pull_print_report(invocation, &report, error);
}

static const FlagHelp PULL_HELP[] = {
    {FLAG_LOCAL, "pull from the embedded farm even if CROFT_FARM is set, but keep a build that "
                 "came from elsewhere"},
    {FLAG_TARGET, "take the code for this target: x86-64-v2, x86-64-v3, x86-64-v4, aarch64 or "
                  "vulkan, with any +FEATURE. Only a bundle takes several (default: the best that "
                  "the device supports, or all for a bundle)"},
    {0},
};

const Command COMMAND_PULL = {
    .name = "pull",
    .operands = "REF|BUNDLE...",
    .run = command_pull,
    .summary = "Download a build to this machine, ready to run offline.",
    .details = "It takes the code that suits the device, and only the weights that this machine "
               "lacks. The source may also be a bundle (.zip), or oci://HOST/REPOSITORY:TAG. Only "
               "--watch takes several sources.",
    .examples = "croft pull resnet:prod --farm=https://farm.example:7420\n"
                "croft pull resnet:prod embed:prod --watch\n"
                "croft pull resnet:prod -o resnet.zip --target=aarch64",
    .flags = DEVICE_FLAGS | FLAG_BIT(FARM) | FLAG_BIT(LOCAL) | FLAG_BIT(BUNDLE) | FLAG_BIT(WATCH) |
             FLAG_BIT(INTERVAL) | FLAG_BIT(TRY),
    .repeats = FLAG_BIT(TARGET),
    .reworded = PULL_HELP,
};
