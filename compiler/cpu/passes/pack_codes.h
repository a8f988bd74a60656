// Lays out a contraction whose right factor is quantised in blocks. The codes stay packed, in a
// 32-bit word for each column, and the last step becomes a run of elements that share their scales.
// cpu/schedule/quantized.h describes the result.
#pragma once

#include "compiler/cpu/passes/pack_choice.h"

// Joins the dimensions that flattening split because codes share a byte along the columns.
void merge_code_columns(Graph *graph, Node *node);
// The node's item is its left factor times its right, and its columns come last. Gives it a tile,
// or returns false and changes nothing.
bool pack_codes(const Packer *packer, Node *node, Choice *choice);
