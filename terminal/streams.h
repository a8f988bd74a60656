// Names, labels and messages come from models and from other machines, and a terminal would obey
// the control characters in them.
#pragma once

// From now on, `stdout` and `stderr` spell each control character but tabs and line ends as
// \u001b, which is also how JSON spells it.
void terminal_guard_streams(void);
// Goes to the start of the last line of standard error, and erases it.
void terminal_clear_line(void);
