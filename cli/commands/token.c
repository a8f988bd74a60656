// croft token create, list and revoke; and croft key.
#include "cli/farm_choice.h"
#include "coordinator/tokens.h"

// Prints the whole reply as JSON, or else one text of it, after `before`.
static Status print_reply(const Invocation *invocation, const Message *reply, const char *before,
                          const char *key, Error *error) {
    if (invocation->json) {
        return print_json(json_incref(reply->json), error);
    }
    const char *text = NULL;
    TRY(json_read(reply->json, "the farm's reply", error, "{s:s}", key, &text));
    printf("%s%s\n", before, text);
    return STATUS_OK;
}

static Status read_token(const Invocation *invocation, NewToken *token, Error *error) {
    if (!flag_given(invocation, FLAG_SCOPE)) {
        return FAIL(error, STATUS_USAGE, "token create needs --scope");
    }
    *token = (NewToken){.name = flag_text(invocation, FLAG_NAME, NULL),
                        .prefix = flag_text(invocation, FLAG_PREFIX, NULL),
                        .tags = invocation->flags[FLAG_TOKEN_TAG]};
    TRY(scope_parse(flag_text(invocation, FLAG_SCOPE, ""), &token->scope, error));
    TRY(token->name ? name_check("token's name", token->name, error) : STATUS_OK);
    TRY(token_check_limits(token, error));
    return flag_integer(invocation, FLAG_EXPIRES, 1, INT32_MAX, &token->lifetime_seconds, error);
}

static Status command_token_create(const Invocation *invocation, Error *error) {
    NewToken token = {0};
    TRY(as_usage(read_token(invocation, &token, error), error));
    json_t *request =
        json_pack("{s:s, s:s*, s:I, s:s*, s:o}", "scope", scope_name(token.scope), "name",
                  token.name, "lifetime_seconds", (json_int_t)token.lifetime_seconds, "prefix",
                  token.prefix, "tags", json_of_texts(token.tags));
    SCOPED(Message) reply = {0};
    TRY(farm_request(invocation, "/v1/tokens", request, &reply, error));
    if ((token.prefix || token.tags.count > 0) && !json_object_get(reply.json, "tags")) {
        return FAIL(error, STATUS_UNSUPPORTED,
                    "the farm is too old for --prefix and --tag, so it made a token with no "
                    "limits, which is not shown: upgrade the farm");
    }
    return print_reply(invocation, &reply, "", "token", error);
}

static Status command_token_list(const Invocation *invocation, Error *error) {
    SCOPED(Message) reply = {0};
    TRY(farm_request(invocation, "/v1/tokens", NULL, &reply, error));
    return print_rows(reply.json,
                      (const char *[]){"id", "name", "scope", "state", "created", "expires",
                                       "prefix", "tags", NULL},
                      invocation->json, error);
}

static Status command_token_revoke(const Invocation *invocation, Error *error) {
    json_t *request = json_pack("{s:o}", "token", json_of_text(invocation->operands.items[0]));
    SCOPED(Message) reply = {0};
    TRY(farm_request(invocation, "/v1/tokens/revoke", request, &reply, error));
    return print_reply(invocation, &reply, "revoked ", "name", error);
}

static Status command_key(const Invocation *invocation, Error *error) {
    bool replaces = flag_given(invocation, FLAG_REPLACE);
    bool rotates = flag_given(invocation, FLAG_ROTATE);
    if (replaces && rotates) {
        return FAIL(error, STATUS_USAGE, "key takes only one of --rotate and --replace");
    }
    json_t *change = replaces || rotates ? json_pack("{s:b}", "replace", replaces) : NULL;
    SCOPED(Message) reply = {0};
    TRY(farm_request(invocation, change ? "/v1/key" : "/v1/farm?teams=1", change, &reply, error));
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

static const FlagHelp TOKEN_CREATE_HELP[] = {
    {FLAG_NAME, "a name for the token, which history and `croft audit` show"},
    {0},
};

const Command COMMAND_TOKEN_CREATE = {
    .name = "token create",
    .operands = "",
    .run = command_token_create,
    .summary = "Create an access token, and print it.",
    .details = "The token is shown only once. Clients take it from CROFT_TOKEN.",
    .examples = "croft token create --scope=submit --name=ci --prefix=vision/ --tag=staging",
    .flags = FLAG_BIT(SCOPE) | FLAG_BIT(NAME) | FLAG_BIT(EXPIRES) | FLAG_BIT(PREFIX) |
             FLAG_BIT(TOKEN_TAG) | FLAG_BIT(FARM),
    .repeats = FLAG_BIT(TOKEN_TAG),
    .reworded = TOKEN_CREATE_HELP,
};

const Command COMMAND_TOKEN_LIST = {
    .name = "token list",
    .operands = "",
    .run = command_token_list,
    .summary = "List the access tokens, without their secrets.",
    .examples = "croft token list",
    .flags = FLAG_BIT(FARM),
};

const Command COMMAND_TOKEN_REVOKE = {
    .name = "token revoke",
    .operands = "TOKEN",
    .run = command_token_revoke,
    .summary = "Revoke an access token.",
    .details = "TOKEN is its id, its name or the token itself.",
    .examples = "croft token revoke ci",
    .flags = FLAG_BIT(FARM),
};

const Command COMMAND_KEY = {
    .name = "key",
    .operands = "",
    .run = command_key,
    .summary = "Print the public key that signs the farm's builds, or change it.",
    .details = "Give it to `croft trust` on a device.",
    .examples = "croft key > farm-key.txt",
    .flags = FLAG_BIT(ROTATE) | FLAG_BIT(REPLACE) | FLAG_BIT(FARM),
};
