// What `croft test` shares with `croft tune`.
#pragma once

#include "cli/command.h"
#include "tester/test.h"

// The one prompt that the flags give, as tokens. A text goes through the build's own tokenizer.
Status test_read_prompt(const Invocation *invocation, const Test *test, HostTensor *prompt,
                        Error *error);
