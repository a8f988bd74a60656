// The graph: one function of a model, from any format, as a few primitives over tensors.
#pragma once

#include "compiler/graph/expr.h"

typedef struct Node Node;
typedef struct PassChoices PassChoices;
typedef struct Survey Survey;
typedef LIST(const Expr **) ExprSlots;

typedef struct {
    int rank;
    const Expr **dims; // sizes
} Shape;

struct Tensor {
    int id;           // dense
    ElementType type; // never complex or index
    Shape shape;
    Node *node; // that defines it; NULL for a loop's parameter
    // Whole vectors may be loaded from it without a mask, since packing padded it.
    bool padded;
};

typedef LIST(Tensor *) TensorList;

typedef struct {
    int line, column;
} Location;

// An accumulator that runs over a node's steps.
typedef struct {
    const Expr *initial; // over indices; used exactly once
    const Expr *item;    // over indices and steps; NULL in an ordered node
    // The next state. Over states and items alone, and then associative and commutative, so that
    // items may be combined in any order. In an ordered node, over anything but items.
    const Expr *next;
} Fold;

// Nodes in order of execution. They may use the tensors and symbols of enclosing blocks.
typedef struct {
    TensorList parameters;
    LIST(Node *) nodes;
    TensorList yields;
    // Few calls run it, so it takes no memory in the others, and no work of it is done ahead.
    bool rare;
    bool unusual;     // few calls run it, so it is worth no copies for special sizes
    const Expr *rows; // NULL, or the number of rows that it is such a copy for: see specialize.h
    bool one_kernel;  // it is the body of a loop that a CPU runs whole, in one dispatch
    ExprList sizes;   // in a case: what it makes of each of the node's `values`
} Block;

typedef enum {
    // An argument that the caller passes. Each dynamic size of its result is a symbol, which the
    // first input that has it defines; it is checked against the others.
    NODE_INPUT,
    // A tensor of static shape that the build supplies under `name`, or that is in `data`.
    NODE_WEIGHT,
    // At each point of `domain`: runs `folds` over `steps`, and result N is values[N], which sees
    // the final states. With no folds it is a map; a contraction is a fold that adds products.
    NODE_COMPUTE,
    // Result N starts as operands[N]. At each point of `domain`, and for each of `steps` in order:
    // if `guard` holds and `position` is inside the results, the element there becomes values[N],
    // which sees the old elements as states. Different points of `domain` never meet.
    NODE_SCATTER,
    // At each point of `domain`, sums values with the softmax of their keys' scores as weights, and
    // result N is values[N], which sees the states of attention.h. It has two steps: the keys, and
    // the depth along which a query and a key are multiplied.
    NODE_ATTENTION,
    // Carries `operands` through blocks[1] for as long as blocks[0] yields true. Both blocks have a
    // parameter for each operand, and shapes do not change. A counted loop has no blocks[0]: it
    // runs `size` times (none if that is negative), with `symbol` counting from 0.
    NODE_WHILE,
    // Runs the block that `size` names, or the last if there is none such. Its results have the
    // elements of the block's yields, in the same order. It defines `values`, which are symbols for
    // the sizes that only the blocks can tell.
    NODE_CASE,
    // Defines `symbol` as the value of operands[0], an integer or i1 tensor of one element.
    NODE_SIZE,
    // Fails the call unless `guard` holds, with `name` as the message, where {N} stands for
    // values[N]. All of these are over symbols alone.
    NODE_ASSERT,
    // Fails the call unless operands[0], an i64 of one element, is at least values[0] and below
    // values[1]. In the message, `name`, {0} stands for that element and {1} for values[2]. Later
    // nodes may run first, so that a GPU need not be waited for.
    NODE_CHECK,
    // Defines `symbol` as the word of the call's seed that `size` numbers: see base/seed.h.
    NODE_SEED,
    // Its result is operands[0], an input, with other expressions for the same sizes.
    NODE_ALIAS,
    // Its result is the memory for that of a State whose input is operands[0], with `size` as its
    // length. It defines `symbol`: 0 if that is the input's own memory, with the input's elements
    // at their positions, and 1 if its elements are undefined.
    NODE_REUSE,
} NodeKind;

// The register tile that packing laid a contraction's operands out for.
typedef struct {
    int rows;    // 0: the node was not packed
    int columns; // along the last dimension of the domain
    int depth;   // if not 0, the extent of a last step that one instruction multiplies and adds
} Tile;

// The expressions of NODE_ATTENTION, all over its indices. The first four are f32.
typedef struct {
    const Expr *query; // over the depth too
    const Expr *key;   // over both steps
    const Expr *score; // over the keys, and item 0: the product of the query and the key
    const Expr *value; // over the keys
    // Only the keys from `first` and before `end` count. Others weigh nothing, or belong to another
    // split of the keys. `span` is a size that no query's count is above.
    const Expr *first, *end, *span;
    bool few_queries; // the calls that run it have few, as a step of decoding has
} Attention;

struct Node {
    NodeKind kind;
    Location location;
    TensorList results;
    TensorList operands; // those that expressions read are not listed

    Shape domain;
    Shape steps;
    LIST(Fold) folds;
    bool ordered; // the folds take their steps one by one, in row-major order
    ExprList values;
    // Where values go. Before flattening, only a scatter has these, with a position for each
    // dimension. After it, every compute and scatter node has one address, and a guard.
    ExprList position;
    const Expr *guard;
    Tile tile;
    Attention attention;
    // So many first dimensions of its results pick planes that are used side by side. Flattening
    // leaves gaps between those, so that they do not compete for one set of a cache.
    int plane_rank;
    // It is a product that the model takes in f16, so its factors may be rounded to that precision.
    bool half_precision;
    // It is a map select(c, input, 0) at its own indices. Where a call updates that input in place,
    // it may have the input's elements for those zeros.
    bool may_keep_input;
    // It is a scatter that fills what NODE_REUSE left undefined, and changes nothing else. If it
    // has a `size`, that is the NODE_REUSE's symbol, and it is skipped when that is 0.
    bool appends;
    // It is a scatter that writes at no wrong position even in a call that fails a check.
    bool guards_position;
    // It works on weights alone, so a device runs it once.
    bool fixed;
    // It is a later stage of the same executable as the node before it.
    bool joined;

    LIST(Block *) blocks;
    const Expr *size;
    const Expr *symbol;
    const char *name;
    const uint8_t *data;

    Survey *survey; // what node_parts last found
};

// An argument or result of the function. A complex one has a last dimension of 2 in its tensor.
typedef struct {
    const char *name; // "" if it has none
    TensorType type;  // as declared
    Tensor *tensor;
    Shape shape; // set once the tensor may have another: see port_shape
    // NULL, or a result's rank in each call. Its tensor has more dimensions, of size 1, at the end.
    const Expr *rank;
} Port;

// A result that starts with an input, and that pass_state prepared to take over its memory.
typedef struct {
    Tensor *input;
    int result;
    int axis; // along which it grows; negative if it does not
    // Symbols that no node defines. The tensors of both are so much longer than their ports.
    const Expr *input_spare, *result_spare;
} State;

typedef struct {
    Arena *arena;
    ExprPool *pool;
    const char *path; // of its source, for messages
    const char *function;
    // An argument's node is a NODE_INPUT, until graph_bind_weight makes it a NODE_WEIGHT.
    LIST(Port) arguments;
    LIST(Port) results;
    LIST(State *) states;
    Block body; // has no parameters or yields
    int tensor_count;
    int symbol_count;
    // By the number of a symbol that no node defines: the size that it is short for, which follows
    // from the inputs' sizes. The entries of other symbols are NULL, or missing.
    ExprList abbreviations;
    bool specialized;       // it has copies of blocks for several sizes, which share their weights
    PassChoices *choices;   // NULL if passes take their guesses
    LIST(int32_t) row_axes; // as in a plan
    int mixing_line;        // of a node that kept rows from being proved independent; or 0

    // Where new nodes go, and what they are blamed on.
    Block *block;
    Location location;

    // Room for node_parts to work in.
    ExprSlots spare_slots;
    ExprList spare_exprs;
} Graph;

Graph *graph_create(Arena *arena, const char *function);

const Expr *tensor_bytes(ExprPool *pool, const Tensor *tensor);
// Each size that is not a constant is DYNAMIC_SIZE. The rank must be at most MAX_RANK.
TensorType tensor_plain_type(const Tensor *tensor);
// The sizes that the caller sees.
Shape port_shape(const Port *port);

// Copies the sizes.
Shape shape_of(Graph *graph, int rank, const Expr *const *dims);
const Expr *shape_count(ExprPool *pool, Shape shape);
// As expr_estimate, and never above INDEX_LIMIT.
int64_t shape_estimate(Shape shape);
// `kind`, and then the sizes of the node's domain and steps, as in "contraction_nx768_64".
const char *node_name(Arena *arena, const char *kind, const Node *node);
bool shape_equal(Shape a, Shape b);
// The OP_INDEX or OP_STEP of each dimension, in a new array.
const Expr **shape_counters(ExprPool *pool, Op op, Shape shape);
// From a position to its row-major address, and back.
const Expr *shape_address(ExprPool *pool, Shape shape, const Expr *const *position);
const Expr **shape_position(ExprPool *pool, Shape shape, const Expr *address);
// The read of a tensor at the indices of a domain of its own shape.
const Expr *read_in_place(ExprPool *pool, Tensor *tensor);

const Expr *graph_symbol(Graph *graph, int64_t min, int64_t max);
// A symbol that is short for `size`, within these bounds. `typical` may be 0.
const Expr *graph_abbreviate(Graph *graph, const Expr *size, int64_t min, int64_t max,
                             int64_t typical);
// What a symbol is short for, or NULL.
const Expr *graph_abbreviated(const Graph *graph, const Expr *symbol);
// A tensor with no node: a loop's parameter.
Tensor *graph_tensor(Graph *graph, ElementType type, Shape shape);
// Appends a node to the current block. The caller fills it in.
Node *graph_node(Graph *graph, NodeKind kind);
Tensor *node_add_result(Graph *graph, Node *node, ElementType type, Shape shape);
// Adds a value to a compute node, and the result that holds it.
Tensor *node_add_value(Graph *graph, Node *node, const Expr *value);
Tensor *graph_map(Graph *graph, Shape domain, const Expr *value);
// Appends a map whose result is a tensor that exists already.
void graph_define(Graph *graph, Tensor *tensor, const Expr *value);
// Folds `item` over `steps` with a binary `op`.
Tensor *graph_reduce(Graph *graph, Shape domain, Shape steps, Op op, const Expr *initial,
                     const Expr *item);
// Appends an argument, and returns its tensor. It copies the sizes.
Tensor *graph_add_input(Graph *graph, const char *name, ElementType type, Shape shape);
void graph_add_result(Graph *graph, const char *name, Tensor *tensor);
// Makes an argument of static shape a weight, called `name`.
void graph_bind_weight(Graph *graph, int argument, const char *name);

// Appends the addresses of a node's expressions, other than its sizes, to `slots`.
void node_slots(Graph *graph, Node *node, ExprSlots *slots);
// The distinct parts of those expressions, operands first. The list is not to be changed.
ExprList node_parts(Graph *graph, Node *node);
void node_rewrite(Graph *graph, Node *node, Rewriter *rewriter);
void node_substitute(Graph *graph, Node *node, Bindings bindings);
// The distinct tensors that a node itself uses, in order of first use; not those of its blocks.
TensorList node_inputs(Graph *graph, Node *node);
// How many points a node visits, as expr_estimate sees it.
int64_t node_estimate(const Node *node);
bool node_is_kernel(const Node *node); // compute, scatter or attention

// `node` may be NULL.
static inline bool node_is_map(const Node *node) {
    return node && node->kind == NODE_COMPUTE && !node->folds.count && node->results.count == 1;
}

// A node in no block, with lists of its own and the same tensors.
Node *node_copy(Graph *graph, const Node *node);

// The tensor's place in the list: -1 if it is not there, or the end, where it is then appended.
int tensor_list_find(const TensorList *list, const Tensor *tensor);
int tensor_list_include(Arena *arena, TensorList *list, Tensor *tensor);

void graph_print(const Graph *graph, Buffer *text);
// Checks the rules stated here. A failure is a fault in croft, not in the model.
Status graph_verify(Graph *graph, Error *error);
