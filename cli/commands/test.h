// What `croft test` shares with `croft tune`.
#pragma once

#include "cli/farm_choice.h"
#include "tester/test.h"

// Starts the order with the flags that both take: the inputs and the runners.
Status test_read_order(const Invocation *invocation, const char *reference, TestOrder *order,
                       Error *error);
// Connects, opens the test, and gives the order any prompt. Start `connection` and `test` as {0}.
Status test_begin(const Invocation *invocation, Connection *connection, TestOrder *order,
                  Test *test, Error *error);
