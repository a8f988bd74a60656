// A submit that waits moves its tags itself, once the build is ready, so one that is interrupted
// moves none. This tells the user so.
#pragma once

#include "base/text_list.h"

// Start it as {0}. A process has one at a time.
typedef struct {
    int armed_signals;
} TagWarning;

// Until the warning is released, a signal that ends the process first names the tags.
void tag_warning_arm(TagWarning *warning, const char *name, TextList tags);
void TagWarning_release(TagWarning *warning);
