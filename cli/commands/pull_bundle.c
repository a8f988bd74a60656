// croft pull -o: writes a build's bundle. The device's cache has no part in it.
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/commands/pull.h"

static const char *list_targets(Arena *arena, ManifestTargets targets, const char *separator) {
    const char *list = "";
    FOR_EACH (built, targets) {
        if (!built->hardware) {
            list = arena_format(arena, "%s%s%s", list, list[0] ? separator : "",
                                target_text(&built->target).text);
        }
    }
    return list;
}

// Marks the target, and its tuned forms. Returns whether the build has it.
static bool mark_target(ManifestTargets all, const Target *target, bool *marks) {
    bool found = false;
    for (int i = 0; i < all.count; i++) {
        if (strcmp(target_text(&all.items[i].target).text, target_text(target).text) == 0) {
            found = marks[i] = true;
        }
    }
    return found;
}

static void keep_marked(ManifestTargets *targets, const bool *marks) {
    int kept = 0;
    for (int i = 0; i < targets->count; i++) {
        if (marks[i]) {
            targets->items[kept++] = targets->items[i];
        }
    }
    targets->count = kept;
}

// They need not suit any device of this machine.
static Status keep_named_targets(const Invocation *invocation, Manifest *manifest, Error *error) {
    ManifestTargets all = manifest->targets;
    bool *named = NEW_ARRAY(invocation->arena, bool, all.count);
    FOR_EACH (text, invocation->flags[FLAG_TARGET]) {
        Target target;
        TRY(as_usage(target_parse(*text, &target, error), error));
        if (!mark_target(all, &target, named)) {
            return FAIL(error, STATUS_CONFLICT,
                        "%s@%" PRId64 " was built for %s. Submit it with --target=%s",
                        manifest->name, manifest->build, list_targets(invocation->arena, all, ", "),
                        *text);
        }
    }
    keep_marked(&manifest->targets, named);
    return STATUS_OK;
}

static Status choose_contents(const Invocation *invocation, const BuildRequest *request,
                              PulledBuild *build, bool *with_source, Error *error) {
    if (!flag_given(invocation, FLAG_DEVICE)) {
        *with_source = !flag_given(invocation, FLAG_TARGET);
        return *with_source ? STATUS_OK : keep_named_targets(invocation, &build->manifest, error);
    }
    TRY(pulled_choose_target(request, false, build, error));
    *with_source = !build->target;
    bool *marks = NEW_ARRAY(invocation->arena, bool, build->manifest.targets.count);
    if (build->target) {
        mark_target(build->manifest.targets, &build->target->target, marks);
    }
    keep_marked(&build->manifest.targets, marks);
    return STATUS_OK;
}

static Status open_request(const Invocation *invocation, DeviceChoice *choice, Error *error) {
    const char *path = flag_text(invocation, FLAG_BUNDLE, "");
    if (!bundle_is_path(path)) {
        return FAIL(error, STATUS_USAGE, "a bundle's name must end in .zip: \"%s\" does not", path);
    }
    TRY(as_usage(reference_parse(invocation->operands.items[0], &choice->request.reference, error),
                 error));
    if (!flag_given(invocation, FLAG_DEVICE)) {
        return cache_open_at_home(&choice->request.cache, error);
    }
    if (invocation->flags[FLAG_TARGET].count > 1) {
        return FAIL(error, STATUS_USAGE,
                    "--device takes one --target: leave out --device to bundle several");
    }
    return device_choice_open(choice, invocation, error);
}

static Status report(const Invocation *invocation, const Manifest *manifest,
                     int64_t downloaded_bytes, Error *error) {
    const char *path = flag_text(invocation, FLAG_BUNDLE, "");
    struct stat facts;
    if (stat(path, &facts) != 0) {
        return error_from_errno(error, "cannot write %s", path);
    }
    const char *targets =
        manifest->targets.count
            ? list_targets(invocation->arena, manifest->targets, invocation->json ? "," : ", ")
            : "reference";
    if (invocation->json) {
        return print_json(json_pack("{s:I, s:s, s:I, s:I}", "build", (json_int_t)manifest->build,
                                    "target", targets, "downloaded_bytes",
                                    (json_int_t)downloaded_bytes, "bundle_bytes",
                                    (json_int_t)facts.st_size),
                          error);
    }
    printf("%s (%s) holds %s@%" PRId64 " for %s\n", path, size_text(facts.st_size).text,
           manifest->name, manifest->build, targets);
    return STATUS_OK;
}

static Status write_bundle(const Invocation *invocation, const Connection *connection,
                           const BuildRequest *request, PulledBuild *build, Error *error) {
    SCOPED(ShownSource) source = pull_source_of(connection);
    SCOPED(Buffer) manifest = {0};
    TRY(pull_manifest(request, &source, &manifest, build, error));
    BundleContents contents = {buffer_bytes(&manifest), &build->manifest, .client = source.client,
                               .progress = source.progress};
    TRY(choose_contents(invocation, request, build, &contents.with_source, error));
    return bundle_write(flag_text(invocation, FLAG_BUNDLE, ""), &contents, error);
}

Status pull_to_bundle(const Invocation *invocation, Error *error) {
    SCOPED(DeviceChoice) choice = {0};
    SCOPED(Connection) connection = {0};
    SCOPED(PulledBuild) build = {0};
    TRY(open_request(invocation, &choice, error));
    choice.request.for_others = true;
    TRY(farm_connect(&connection, invocation, error));
    TRY(connection_explain(
        &connection, write_bundle(invocation, &connection, &choice.request, &build, error), error));
    return report(invocation, &build.manifest, client_downloaded_bytes(connection.client), error);
}
