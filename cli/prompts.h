// The prompts that --tokens gives a language model.
#pragma once

#include "cli/command.h"

// What `bench` and `test` generate.
enum { DEFAULT_NEW_TOKENS = 32 };

typedef LIST(int32_t) Prompt;
typedef LIST(Prompt) Prompts;

bool prompts_are_given(const Invocation *invocation);
// They live in the invocation's arena.
Status prompts_read(const Invocation *invocation, Prompts *prompts, Error *error);
// Appends those of "1,2,3".
Status prompt_parse(Arena *arena, Flag flag, const char *text, Prompt *tokens, Error *error);
