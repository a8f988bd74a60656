// The prompts that --tokens and --prompt give a language model.
#pragma once

#include "cli/command.h"
#include "runner/library/croft.h"

#define PROMPT_FLAGS (FLAG_BIT(TOKENS) | FLAG_BIT(PROMPT))

// Without --new-tokens.
enum { DEFAULT_NEW_TOKENS = 32 };

typedef LIST(int32_t) Prompt;
typedef LIST(Prompt) Prompts;
typedef LIST(CroftFile) CroftFiles;

bool prompts_are_given(const Invocation *invocation);
// --function, or else the one that suits the prompts; NULL for the default.
const char *prompts_function(const Invocation *invocation);
// They live in the invocation's arena. A text goes through the tokenizer among the build's `files`,
// with no chat template.
Status prompts_read(const Invocation *invocation, CroftFiles files, Prompts *prompts, Error *error);
// Prints each prompt's new tokens as text that is safe for a terminal, with a blank line between.
Status prompts_print_continuations(const Invocation *invocation, CroftFiles files, Prompts prompts,
                                   const Prompt *new_tokens, Error *error);
json_t *prompt_json(const Prompt *tokens);
// Appends those of "1,2,3".
Status prompt_parse(Arena *arena, Flag flag, const char *text, Prompt *tokens, Error *error);
