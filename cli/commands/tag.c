// croft tag, rollback and cancel: the commands that change what a name stands for.
#include <inttypes.h>

#include "artifacts/reference.h"
#include "cli/farm_choice.h"

static Status move_tag(const Invocation *invocation, const char *route, json_t *request,
                       Error *error) {
    SCOPED(Json) owned = request;
    const char *path = NULL;
    TRY(reference_path(invocation, route, &path, error));
    SCOPED(Message) reply = {0};
    TRY(farm_request(invocation, path, json_incref(owned), &reply, error));
    if (invocation->json) {
        return print_json(json_incref(reply.json), error);
    }
    const char *name = NULL;
    const char *tag = NULL;
    json_int_t build = 0;
    TRY(json_read(reply.json, "the farm's reply", error, "{s:s, s:s, s:I}", "name", &name, "tag",
                  &tag, "build", &build));
    const json_t *share = json_object_get(reply.json, "share");
    const char *labels = text_at(reply.json, "labels");
    if (flag_given(invocation, FLAG_DELETE)) {
        printf("%s:%s is deleted; it was %s@%lld\n", name, tag, name, build);
    } else if (share && json_number_value(share) == 0 && !labels[0]) {
        printf("%s:%s no longer gives %s@%lld to any device\n", name, tag, name, build);
    } else if (share) {
        printf("%s:%s is now %s@%lld for %g%% of its devices%s%s\n", name, tag, name, build,
               json_number_value(share), labels[0] ? ", and those labelled " : "", labels);
    } else {
        printf("%s:%s is now %s@%lld\n", name, tag, name, build);
    }
    return STATUS_OK;
}

static Status delete_tag(const Invocation *invocation, Error *error) {
    Reference reference;
    TRY(as_usage(reference_parse(invocation->operands.items[0], &reference, error), error));
    if (!reference.tag[0] || invocation->operands.count > 1 || flag_given(invocation, FLAG_SHARE) ||
        flag_given(invocation, FLAG_DEVICES_ON) || flag_given(invocation, FLAG_IF_AT)) {
        return FAIL(error, STATUS_USAGE,
                    "--delete takes NAME:TAG, with no second argument, --share, --on or --if-at");
    }
    return move_tag(invocation, "/untag", json_object(), error);
}

static Status command_tag(const Invocation *invocation, Error *error) {
    if (flag_given(invocation, FLAG_DELETE)) {
        return delete_tag(invocation, error);
    }
    if (invocation->operands.count < 2) {
        return FAIL(error, STATUS_USAGE, "tag needs TAG, as in `croft tag resnet@42 prod`");
    }
    const char *tag = invocation->operands.items[1];
    TRY(as_usage(name_check("tag", tag, error), error));
    int64_t expected = -1;
    TRY(flag_integer(invocation, FLAG_IF_AT, 0, INT64_MAX, &expected, error));
    SCOPED(Json)
    request = json_pack("{s:s, s:I, s:b}", "tag", tag, "if_at", (json_int_t)expected, "force",
                        flag_given(invocation, FLAG_FORCE));
    FOR_EACH (text, invocation->flags[FLAG_SHARE]) {
        double share = 0;
        TRY(flag_read_percent(FLAG_SHARE, *text, 100, &share, error));
        json_object_set_new(request, "share", json_real(share));
    }
    if (flag_given(invocation, FLAG_DEVICES_ON)) {
        json_object_set_new(request, "labels", json_of_texts(invocation->flags[FLAG_DEVICES_ON]));
    }
    // A farm that knows no stages would move the tag for all, so they have a route of their own.
    bool is_whole = !flag_given(invocation, FLAG_SHARE) && !flag_given(invocation, FLAG_DEVICES_ON);
    return move_tag(invocation, is_whole ? "/tag" : "/stage", json_incref(request), error);
}

static Status command_rollback(const Invocation *invocation, Error *error) {
    Reference reference;
    TRY(as_usage(reference_parse(invocation->operands.items[0], &reference, error), error));
    if (!reference.tag[0]) {
        return FAIL(error, STATUS_USAGE, "rollback needs NAME:TAG");
    }
    return move_tag(invocation, "/rollback", json_object(), error);
}

static Status command_cancel(const Invocation *invocation, Error *error) {
    Reference reference;
    TRY(as_usage(reference_parse(invocation->operands.items[0], &reference, error), error));
    if (!reference.build) {
        return FAIL(error, STATUS_USAGE, "cancel needs NAME@BUILD");
    }
    const char *path = NULL;
    TRY(reference_path(invocation, "/cancel", &path, error));
    SCOPED(Message) reply = {0};
    TRY(farm_request(invocation, path, json_object(), &reply, error));
    if (invocation->json) {
        return print_json(json_incref(reply.json), error);
    }
    printf("%s@%" PRId64 " is cancelled\n", reference.name, reference.build);
    return STATUS_OK;
}

const Command COMMAND_TAG = {
    .name = "tag",
    .operands = "REF [TAG]",
    .run = command_tag,
    .summary = "Point a tag, such as prod, at a build, or delete a tag.",
    .details =
        "Devices that follow the tag switch to the build. Without --force, the move is refused if "
        "the build's inputs or outputs have changed, or if one of those devices cannot run it.",
    .examples = "croft tag resnet@42 prod\n"
                "croft tag resnet@42 prod --share=5\n"
                "croft tag resnet:old --delete",
    .flags = FLAG_BIT(SHARE) | FLAG_BIT(DEVICES_ON) | FLAG_BIT(DELETE) | FLAG_BIT(IF_AT) |
             FLAG_BIT(FORCE) | FLAG_BIT(FARM),
    .repeats = FLAG_BIT(DEVICES_ON),
};

const Command COMMAND_ROLLBACK = {
    .name = "rollback",
    .operands = "NAME:TAG",
    .run = command_rollback,
    .summary = "Point a tag back at its previous build.",
    .details = "Run it again to go further back. During a rollout, or after `croft tag --share`, "
               "it first undoes that.",
    .examples = "croft rollback resnet:prod",
    .flags = FLAG_BIT(FARM),
};

const Command COMMAND_CANCEL = {
    .name = "cancel",
    .operands = "NAME@BUILD",
    .run = command_cancel,
    .summary = "Cancel a build that is still compiling.",
    .examples = "croft cancel resnet@42",
    .flags = FLAG_BIT(FARM),
};
