// croft token create, list and revoke; and croft key.
#include "cli/farm_choice.h"
#include "coordinator/tokens.h"

// Prints the whole reply as JSON, or else one text of it, after `before`.
static Status ask_and_print(const Invocation *invocation, const char *path, json_t *request,
                            const char *before, const char *key, Error *error) {
    SCOPED(Message) reply = {0};
    TRY(farm_request(invocation, path, request, &reply, error));
    if (invocation->json) {
        return print_json(json_incref(reply.json), error);
    }
    const char *text = NULL;
    TRY(json_read(reply.json, "the farm's reply", error, "{s:s}", key, &text));
    printf("%s%s\n", before, text);
    return STATUS_OK;
}

static Status command_token_create(const Invocation *invocation, Error *error) {
    if (!flag_given(invocation, FLAG_SCOPE)) {
        return FAIL(error, STATUS_USAGE, "token create needs --scope");
    }
    Scope scope = SCOPE_READ;
    TRY(as_usage(scope_parse(flag_text(invocation, FLAG_SCOPE, ""), &scope, error), error));
    const char *name = flag_text(invocation, FLAG_NAME, NULL);
    TRY(name ? as_usage(name_check("token's name", name, error), error) : STATUS_OK);
    int64_t lifetime = 0;
    TRY(flag_integer(invocation, FLAG_EXPIRES, 1, INT32_MAX, &lifetime, error));
    json_t *request = json_pack("{s:s, s:s*, s:I}", "scope", scope_name(scope), "name", name,
                                "lifetime_seconds", (json_int_t)lifetime);
    return ask_and_print(invocation, "/v1/tokens", request, "", "token", error);
}

static Status command_token_list(const Invocation *invocation, Error *error) {
    SCOPED(Message) reply = {0};
    TRY(farm_request(invocation, "/v1/tokens", NULL, &reply, error));
    return print_rows(reply.json,
                      (const char *[]){"id", "name", "scope", "state", "created", "expires", NULL},
                      invocation->json, error);
}

static Status command_token_revoke(const Invocation *invocation, Error *error) {
    json_t *request = json_pack("{s:o}", "token", json_of_text(invocation->operands.items[0]));
    return ask_and_print(invocation, "/v1/tokens/revoke", request, "revoked ", "name", error);
}

static Status command_key(const Invocation *invocation, Error *error) {
    bool replaces = flag_given(invocation, FLAG_REPLACE);
    bool rotates = flag_given(invocation, FLAG_ROTATE);
    if (replaces && rotates) {
        return FAIL(error, STATUS_USAGE, "key takes only one of --rotate and --replace");
    }
    json_t *change = replaces || rotates ? json_pack("{s:b}", "replace", replaces) : NULL;
    SCOPED(Message) reply = {0};
    TRY(farm_request(invocation, change ? "/v1/key" : "/v1/farm", change, &reply, error));
    json_t *key = json_object_get(reply.json, "key");
    if (!json_is_string(key)) {
        return FAIL(error, STATUS_FAILED, "the farm's reply has no key");
    }
    if (invocation->json) {
        return print_json(json_pack("{s:O}", "key", key), error);
    }
    printf("%s\n", json_string_value(key));
    return STATUS_OK;
}

const Command COMMAND_TOKEN_CREATE = {
    .name = "token create",
    .operands = "",
    .run = command_token_create,
    .summary = "Make a token, and print it. It is shown only this once.",
    .example = "croft token create --scope=submit --name=ci",
    .flags = FLAG_BIT(SCOPE) | FLAG_BIT(NAME) | FLAG_BIT(EXPIRES) | FLAG_BIT(FARM),
};

const Command COMMAND_TOKEN_LIST = {
    .name = "token list",
    .operands = "",
    .run = command_token_list,
    .summary = "List the tokens.",
    .example = "croft token list",
    .flags = FLAG_BIT(FARM),
};

const Command COMMAND_TOKEN_REVOKE = {
    .name = "token revoke",
    .operands = "TOKEN",
    .run = command_token_revoke,
    .summary = "End a token, given its id, its name or the token itself.",
    .example = "croft token revoke ci",
    .flags = FLAG_BIT(FARM),
};

const Command COMMAND_KEY = {
    .name = "key",
    .operands = "",
    .run = command_key,
    .summary = "Print the farm's public key, for `croft trust`, or change it.",
    .example = "croft key > farm-key.txt",
    .flags = FLAG_BIT(ROTATE) | FLAG_BIT(REPLACE) | FLAG_BIT(FARM),
};
