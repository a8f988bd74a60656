// Copies a contraction's right factor into panels: all the steps of a tile's columns, one after
// another.
#pragma once

#include "compiler/cpu/passes/pack_choice.h"

int panel_columns(const Choice *choice);
// Adds the node that packs `source`, and returns the load that takes its place.
const Expr *pack_panels(Graph *graph, const Node *node, const Choice *choice, const Expr *source);
