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
    printf("%s:%s is now %s@%lld\n", name, tag, name, build);
    return STATUS_OK;
}

static Status command_tag(const Invocation *invocation, Error *error) {
    const char *tag = invocation->operands.items[1];
    TRY(as_usage(name_check("tag", tag, error), error));
    int64_t expected = -1;
    TRY(flag_integer(invocation, FLAG_IF_AT, 0, INT64_MAX, &expected, error));
    return move_tag(invocation, "/tag",
                    json_pack("{s:s, s:I, s:b}", "tag", tag, "if_at", (json_int_t)expected, "force",
                              flag_given(invocation, FLAG_FORCE)),
                    error);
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
    .operands = "REF TAG",
    .run = command_tag,
    .summary = "Move a tag to a build.\n"
               "It is refused if devices that follow the tag would get other inputs or results,\n"
               "or no variant.",
    .example = "croft tag resnet@42 prod --if-at=37",
    .flags = FLAG_BIT(IF_AT) | FLAG_BIT(FORCE) | FLAG_BIT(FARM),
};

const Command COMMAND_ROLLBACK = {
    .name = "rollback",
    .operands = "NAME:TAG",
    .run = command_rollback,
    .summary = "Move a tag back to where it was. Each use goes one step further.",
    .example = "croft rollback resnet:prod",
    .flags = FLAG_BIT(FARM),
};

const Command COMMAND_CANCEL = {
    .name = "cancel",
    .operands = "NAME@BUILD",
    .run = command_cancel,
    .summary = "End a build that is in flight.",
    .example = "croft cancel resnet@42",
    .flags = FLAG_BIT(FARM),
};
