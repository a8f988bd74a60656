// The decisions of passes, which shape several kernels at once. A stored record may replace their
// guesses, as it does a schedule's. A decision is named for the sizes of its node, as in
// "winograd_28x28x128_3x3x128", so equal layers decide alike.
#pragma once

#include "base/text_list.h"
#include "compiler/graph/graph.h"
#include "compiler/schedule/chooser.h"

// Start it with its chooser's arena and given settings. Those that do not apply are ignored.
struct PassChoices {
    Chooser chooser;
    LIST(double) work; // that each of its decisions bears on; 0 for the whole graph
};

// Every value must give right results. `node` is NULL for a decision about the whole graph.
bool pass_choose_flag(Graph *graph, const Node *node, const char *name, bool guess);
int64_t pass_choose_among(Graph *graph, const Node *node, const char *name, int64_t guess,
                          const int64_t *values, int count);

// Each setting that was valid and was not taken. Those that bear on the most work come first.
TextList pass_alternatives(const PassChoices *choices);
