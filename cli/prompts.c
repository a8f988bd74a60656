#include "cli/prompts.h"

#include <stdlib.h>

#include "base/value.h"
#include "cli/python.h"

bool prompts_are_given(const Invocation *invocation) {
    return flag_given(invocation, FLAG_TOKENS) || flag_given(invocation, FLAG_PROMPT);
}

const char *prompts_function(const Invocation *invocation) {
    return flag_text(invocation, FLAG_FUNCTION,
                     prompts_are_given(invocation) ? CROFT_GENERATE : NULL);
}

Status prompt_parse(Arena *arena, Flag flag, const char *text, Prompt *tokens, Error *error) {
    for (const char *at = text;; at++) {
        char *end = NULL;
        long long token = strtoll(at, &end, 10);
        if (end == at || token < 0 || token > INT32_MAX || (*end && *end != ',')) {
            return FAIL(error, STATUS_USAGE, "--%s takes token ids, as in 1,2,3, not \"%.80s\"",
                        flag_info(flag)->name, text);
        }
        PUSH(arena, tokens, (int32_t)token);
        at = end;
        if (!*at) {
            return STATUS_OK;
        }
    }
}

// A matrix has a prompt in each row.
static Status read_array(Arena *arena, const char *text, Prompts *prompts, Error *error) {
    SCOPED(NamedTensor) value = {0};
    TRY(value_parse(text, &value, error));
    const TensorType *type = &value.tensor.type;
    const ElementInfo *element = element_info(type->element);
    int64_t count = host_tensor_count(&value.tensor);
    if ((element->kind != KIND_SIGNED && element->kind != KIND_UNSIGNED) || type->rank < 1 ||
        type->rank > 2 || count == 0 || count > INT32_MAX) {
        return FAIL(error, STATUS_INVALID,
                    "%s is %s, but token ids must be integers of shape [length] or [batch, length]",
                    text + 1, tensor_type_text(type).text);
    }
    uint64_t most = element->bits > 32
                        ? INT32_MAX
                        : (UINT64_C(1) << (element->bits - (element->kind == KIND_SIGNED))) - 1;
    for (int64_t i = 0; i < count; i++) {
        uint64_t token = host_tensor_part(&value.tensor, i);
        if (token > most || token > INT32_MAX) {
            return FAIL(error, STATUS_INVALID, "%s holds a token id that is negative or too large",
                        text + 1);
        }
        if (i % type->dims[type->rank - 1] == 0) {
            PUSH(arena, prompts, (Prompt){0});
        }
        PUSH(arena, &prompts->items[prompts->count - 1], (int32_t)token);
    }
    return STATUS_OK;
}

// Has Python do the `task` with the build's tokenizer. It takes all prompts in one call, since it
// takes far longer to start than to tokenize.
static Status call_tokenizer(const Invocation *invocation, const char *task, CroftFiles files,
                             const json_t *input, Buffer *printed, Error *error) {
    json_t *listed = json_array();
    SCOPED(Buffer) contents = {0};
    FOR_EACH (file, files) {
        json_array_append_new(listed, json_pack("[s, I]", file->name, (json_int_t)file->bytes));
        buffer_append(&contents, file->data, file->bytes);
    }
    SCOPED(Json)
    order = json_pack("{s:s, s:o, s:o}", "task", task, "files", listed, "source",
                      json_of_text(invocation->operands.items[0]));
    TRY(json_append(input, &contents, error));
    TRY(buffer_status(&contents, error));
    return python_call(order, buffer_bytes(&contents), printed, error);
}

static Status tokenize(const Invocation *invocation, CroftFiles files, Prompts *prompts,
                       Error *error) {
    SCOPED(Json) texts = json_array();
    FOR_EACH (text, invocation->flags[FLAG_PROMPT]) {
        if (json_array_append_new(texts, json_string(*text)) != 0) {
            return FAIL(error, STATUS_INVALID, "it is not UTF-8");
        }
    }
    SCOPED(Buffer) printed = {0};
    SCOPED(Json) lists = NULL;
    TRY(call_tokenizer(invocation, "encode", files, texts, &printed, error));
    TRY(json_parse(buffer_bytes(&printed), "what Python printed", &lists, error));
    for (size_t number = 0; number < json_array_size(lists); number++) {
        const json_t *tokens = json_array_get(lists, number);
        Prompt prompt = {0};
        for (size_t i = 0; i < json_array_size(tokens); i++) {
            int32_t token = (int32_t)json_integer_value(json_array_get(tokens, i));
            PUSH(invocation->arena, &prompt, token);
        }
        PUSH(invocation->arena, prompts, prompt);
    }
    return STATUS_OK;
}

json_t *prompt_json(const Prompt *tokens) {
    json_t *list = json_array();
    FOR_EACH (token, *tokens) {
        json_array_append_new(list, json_integer(*token));
    }
    return list;
}

Status prompts_print_continuations(const Invocation *invocation, CroftFiles files, Prompts prompts,
                                   const Prompt *new_tokens, Error *error) {
    SCOPED(Json) pairs = json_array();
    for (int i = 0; i < prompts.count; i++) {
        json_array_append_new(pairs, json_pack("[o, o]", prompt_json(&prompts.items[i]),
                                               prompt_json(&new_tokens[i])));
    }
    SCOPED(Buffer) printed = {0};
    TRY(call_tokenizer(invocation, "decode", files, pairs, &printed, error));
    fputs(buffer_text(&printed), stdout);
    return STATUS_OK;
}

Status prompts_read(const Invocation *invocation, CroftFiles files, Prompts *prompts,
                    Error *error) {
    if (flag_given(invocation, FLAG_PROMPT) &&
        tokenize(invocation, files, prompts, error) != STATUS_OK) {
        return error_prefix(error, "cannot tokenize --prompt (--tokens takes token ids instead)");
    }
    FOR_EACH (text, invocation->flags[FLAG_TOKENS]) {
        if (**text == '@') {
            TRY(read_array(invocation->arena, *text, prompts, error));
            continue;
        }
        Prompt prompt = {0};
        TRY(prompt_parse(invocation->arena, FLAG_TOKENS, *text, &prompt, error));
        PUSH(invocation->arena, prompts, prompt);
    }
    return STATUS_OK;
}
