// The passes over the graph that serve every device. compiler.c lists the first ones in order, and
// each pipeline of backend.h places the rest among its own.
#pragma once

#include "artifacts/target.h"
#include "compiler/graph/graph.h"

typedef void Pass(Graph *graph, const Target *target);

typedef struct {
    const char *name; // for `croft dump --after`
    Pass *run;
} NamedPass;

// Inlines views, shrinks broadcasts, drops dimensions of 1, and shares equal nodes.
Pass pass_simplify;
// Changes nothing, and sets the graph's `row_axes` if it can prove that its rows are independent.
Pass pass_independence;
// Takes what does not change out of a loop's state, finds counted loops, and unrolls short ones.
Pass pass_loops;
// Moves the dequantisation of weights into the products that read them.
Pass pass_quantized;
// Gives the products of an f16 model factors in f16, where a matrix instruction takes those.
Pass pass_half_products;
// Folds wide pooling windows in several passes.
Pass pass_windows;
// Makes one node of attention, however plain ops spell it, so that its scores are never stored.
Pass pass_attention;
// Stores tensors in the order that their products with weights run best in.
Pass pass_layout;
// Works out the scale and shift of a batch norm ahead.
Pass pass_affine;
// Substitutes nodes into their one user, where that repeats no work.
Pass pass_fuse;
// Joins maps over one domain into a kernel with several results.
Pass pass_merge;
// Turns positions into guarded addresses, and gives each node the fewest dimensions that keep its
// addresses linear.
Pass pass_flatten;
// Lets the scatters of a loop, and those of state, update their operands in place.
Pass pass_in_place;
// Moves work on weights alone to the front.
Pass pass_initializers;
// Joins neighbouring nodes that work row by row into one executable.
Pass pass_group;

// What passes share.

// Returns whether to keep the node. Nodes that it adds to the graph land before it.
typedef bool NodeVisitor(void *context, Node *node);
// Visits every node in order, those of a node's blocks before the node itself.
void visit_nodes(Graph *graph, NodeVisitor *visitor, void *context);
// Returns whether it added nodes that define the results of a loop, which is then to be dropped.
bool unroll_if_short(Graph *graph, const Node *loop);
// Drops the assertions of loops that earlier ones imply, and makes others once, before the loop.
void move_assertions_out_of_loops(Graph *graph);
// Removes the nodes and results that nothing uses.
void remove_dead_nodes(Graph *graph);
// By tensor id: how many nodes, ports and yields use it.
int *count_readers(Graph *graph);
// Sets Node.fixed throughout.
void mark_fixed_nodes(Graph *graph);
// Whether the tensor is the same in every call.
bool tensor_is_fixed(const Tensor *tensor);
// Whether it reads no other tensors than those.
bool expr_is_fixed(ExprPool *pool, const Expr *expr);
// The position, from 0 to its `max`, with which a call picks one matrix of a stack of weights, as a
// token picks an expert. NULL unless the expression is fixed but for that.
const Expr *expr_weights_pick(ExprPool *pool, const Expr *expr);
// Whether it is fixed, or has such a pick.
bool expr_is_weights(ExprPool *pool, const Expr *expr);
// Whether it is a shifted read where a condition on positions holds, and one value elsewhere.
bool expr_is_padding(const Expr *value);
// Makes each load in it depend on `guard` as well.
const Expr *expr_guard_loads(ExprPool *pool, const Expr *expr, const Expr *guard);
// Reads all of a tensor: along the axes whose bits are set as steps, and along the others as a
// domain.
const Expr *read_by_rows(Graph *graph, Tensor *tensor, uint32_t stepped, Shape *domain,
                         Shape *steps);
// As a mask, the axes along which a read moves with the steps.
uint32_t stepped_axes(const Expr *read);
// Of a tensor that has an element for each of those rows, the one for the row that `read` falls in.
const Expr *read_for_row(ExprPool *pool, Tensor *per_row, uint32_t stepped, const Expr *read);
// As graph_map, for a flattened graph. It sets Node.fixed.
Tensor *add_flat_map(Graph *graph, Shape domain, const Expr *value);
// The node's indices and then its steps whose bits are set.
ExprList counters_used(Graph *graph, const Node *node, uint32_t indices, uint32_t steps);
// How many points those counters run over, as shape_estimate sees it.
int64_t counters_estimate(Graph *graph, ExprList counters);
// Makes `counters` a new node's domain (OP_INDEX) or steps (OP_STEP), and notes what each becomes.
Shape renumber_counters(Graph *graph, ExprList counters, Op op, const Expr **indices,
                        const Expr **steps);
// Stores `value` with a dimension for each of `counters`, and returns the load that replaces it.
const Expr *add_flat_copy(Graph *graph, const Expr *value, ExprList counters);
// Likewise for the sums of `item` over the counters in `summed`, times `factor` and in its type.
const Expr *add_flat_sum(Graph *graph, const Expr *item, ExprList counters, ExprList summed,
                         const Expr *factor);
// Splits each dimension of the domain (OP_INDEX) or the steps (OP_STEP) whose counter is divided by
// a divisor of its extent.
void split_dimensions(Graph *graph, Node *node, Op op);
// Merges neighbouring dimensions wherever that adds no division.
void merge_dimensions(Graph *graph, Node *node, Op op);
// Sorts the dimensions by their keys, and equal ones by their numbers. New dimension N is old
// dimension order[N]. Returns false if they are in order.
bool sort_dimensions(Graph *graph, Node *node, Op op, const int64_t *keys, int *order);
// Splits and merges a flattened node's dimensions, as pass_flatten does.
void normalize_dimensions(Graph *graph, Node *node);
// Makes `dims` the domain (OP_INDEX) or the steps (OP_STEP). Old counter N becomes `old[N]`.
void replace_dimensions(Graph *graph, Node *node, Op op, Shape dims, const Expr *const *old);
// Replaces `removed` dimensions from number `first` on by `added`, which cover the same points in
// the same order.
void reshape_dimensions(Graph *graph, Node *node, Op op, int first, int removed, Shape added);
