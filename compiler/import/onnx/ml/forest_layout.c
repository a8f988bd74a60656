// Turns a Forest into the tables that forest.h describes. Each tree lies breadth first, so that its
// top levels, which every row visits, share a few cache lines.
#include <stdlib.h>

#include "base/integer.h"
#include "compiler/import/onnx/ml/forest.h"

enum {
    // The trees of one chunk stay in cache while all the rows pass by.
    TREES_IN_CHUNK = 64,
    // Kernels depend on the split of a link, so nearly all forests get the same.
    USUAL_COLUMN_BITS = 14,
    // Leaves list their targets if they have weights for fewer than one in so many.
    SPARSE_TARGETS = 16,
    NO_TARGET = -1,
    SEVERAL_TARGETS = -2,
    BEING_VISITED = -1,
};

// What is known of a node and all that lies below it.
typedef struct {
    int levels; // 0 before it is visited
    int target; // the one for which its leaves have weights
    int place;  // of a branch's first child among the slots, or of a leaf's row; 0 until it has one
    int column;
} Subtree;

typedef struct {
    Draft *draft;
    Arena *arena;
    const Forest *forest;
    Subtree *subtrees; // by node
    // The node at each place of the table. The first, -1, is a leaf with no weights.
    LIST(int) slots;
    int *root_slots;
    LIST(int) columns;
    Names column_numbers;
    int rows;         // of leaves, with that first one
    int most_weights; // of a leaf
    int64_t farthest; // from a node to its children
    int features, depth;
    ElementType real, word;
} Layout;

static int joint_target(int a, int b) {
    if (a == NO_TARGET || b == NO_TARGET) {
        return a == NO_TARGET ? b : a;
    }
    return a == b ? a : SEVERAL_TARGETS;
}

static const LeafWeight *weight_at(const Forest *forest, int link) {
    return link ? &forest->weights.items[link - 1] : NULL;
}

#define FOR_EACH_WEIGHT(weight, forest, leaf)                                        \
    for (const LeafWeight *weight = weight_at(forest, (leaf)->first_weight); weight; \
         weight = weight_at(forest, weight->next))

static void survey_leaf(Layout *layout, const TreeNode *leaf, Subtree *subtree) {
    int count = 0;
    *subtree = (Subtree){1, NO_TARGET, layout->rows++};
    FOR_EACH_WEIGHT(weight, layout->forest, leaf) {
        subtree->target = joint_target(subtree->target, weight->target);
        count++;
    }
    layout->most_weights = (int)larger(layout->most_weights, count);
}

// Depth first, with a stack of its own, since a tree may be one long chain.
static void survey_tree(Layout *layout, int root, int *path) {
    Subtree *subtrees = layout->subtrees;
    path[0] = root;
    for (int length = !subtrees[root].levels; length > 0;) {
        const TreeNode *node = &layout->forest->nodes.items[path[length - 1]];
        Subtree *subtree = &subtrees[path[length - 1]];
        if (node->feature < 0) {
            survey_leaf(layout, node, subtree);
            length--;
            continue;
        }
        subtree->levels = BEING_VISITED;
        const Subtree *low = &subtrees[node->low];
        const Subtree *high = &subtrees[node->high];
        call_require(layout->draft->call,
                     low->levels != BEING_VISITED && high->levels != BEING_VISITED,
                     "a tree has a cycle");
        if (!low->levels || !high->levels) {
            path[length++] = low->levels ? node->high : node->low;
            continue;
        }
        *subtree = (Subtree){1 + (int)larger(low->levels, high->levels),
                             joint_target(low->target, high->target)};
        length--;
    }
    layout->depth = (int)larger(layout->depth, subtrees[root].levels - 1);
}

// NaN always takes the second child. So where it must go low, the feature is negated and the
// children change places.
static int column_of(Layout *layout, const TreeNode *node) {
    int entry[] = {(node->feature * COLUMN_KINDS) + (node->missing_goes_low ? COLUMN_NEGATED : 0) +
                       (node->strict != node->missing_goes_low ? COLUMN_STRICT : 0),
                   layout->columns.count};
    const int *known = names_find(&layout->column_numbers, (Bytes){(uint8_t *)entry, sizeof(int)});
    if (!known) {
        known = arena_copy(layout->arena, entry, sizeof entry);
        names_set(layout->arena, &layout->column_numbers,
                  (Bytes){(const uint8_t *)known, sizeof(int)}, known);
        PUSH(layout->arena, &layout->columns, entry[0]);
        layout->features = (int)larger(layout->features, node->feature + 1);
    }
    return known[1];
}

// A node with two parents has two slots, which lead to the same pair of children.
static void place_tree(Layout *layout, int root) {
    PUSH(layout->arena, &layout->slots, root);
    for (int slot = layout->slots.count - 1; slot < layout->slots.count; slot++) {
        const TreeNode *node = &layout->forest->nodes.items[layout->slots.items[slot]];
        Subtree *subtree = &layout->subtrees[layout->slots.items[slot]];
        if (node->feature < 0) {
            continue;
        }
        if (!subtree->place) {
            subtree->place = layout->slots.count;
            subtree->column = column_of(layout, node);
            PUSH(layout->arena, &layout->slots, node->missing_goes_low ? node->high : node->low);
            PUSH(layout->arena, &layout->slots, node->missing_goes_low ? node->low : node->high);
        }
        layout->farthest = larger(layout->farthest, abs(subtree->place - slot));
    }
}

// The group of each tree. In a boosted classifier, a tree has weights for one class only.
static int group_of(const Layout *layout, int tree, int groups) {
    int target = layout->subtrees[layout->forest->roots.items[tree]].target;
    return groups > 1 ? (int)larger(target, 0) : 0;
}

static int64_t largest_group(const Layout *layout, int groups) {
    int *counts = NEW_ARRAY(layout->arena, int, groups);
    int64_t most = 0;
    for (int i = 0; i < layout->forest->roots.count; i++) {
        most = larger(most, ++counts[group_of(layout, i, groups)]);
    }
    return most;
}

static int count_groups(const Layout *layout) {
    const Forest *forest = layout->forest;
    bool are_apart = forest->targets <= forest->roots.count;
    FOR_EACH (root, forest->roots) {
        are_apart &= layout->subtrees[*root].target != SEVERAL_TARGETS;
    }
    // Smaller groups are filled up with empty trees.
    return are_apart && largest_group(layout, forest->targets) * forest->targets <=
                            2L * forest->roots.count
               ? forest->targets
               : 1;
}

static void write_roots(const Layout *layout, int groups) {
    int64_t trees = largest_group(layout, groups);
    int64_t chunks = larger(ceil_divide(trees, ceil_divide(TREES_IN_CHUNK, groups)), 1);
    TensorType type = {ELEMENT_I32, 3, {chunks, ceil_divide(trees, chunks), groups}};
    int32_t *roots = draft_table(layout->draft, "roots", type);
    int64_t *counts = NEW_ARRAY(layout->arena, int64_t, groups);
    for (int i = 0; i < layout->forest->roots.count; i++) {
        int group = group_of(layout, i, groups);
        roots[(counts[group]++ * groups) + group] = layout->root_slots[i];
    }
}

static double combine(Aggregate aggregate, double a, double b) {
    Op op = aggregate_op(aggregate);
    if (op == OP_ADD) {
        return a + b;
    }
    return op == OP_MINIMUM ? fmin(a, b) : fmax(a, b);
}

// What a leaf gives a target for which it has no weight.
static double no_weight(Aggregate aggregate) {
    Op op = aggregate_op(aggregate);
    return op == OP_ADD ? 0 : copysign(INFINITY, op == OP_MINIMUM ? 1 : -1);
}

static void write_leaves(const Layout *layout) {
    const Forest *forest = layout->forest;
    bool is_sparse = (int64_t)layout->most_weights * SPARSE_TARGETS < forest->targets;
    int64_t width = is_sparse ? larger(layout->most_weights, 1) : forest->targets;
    TensorType type = {layout->real, 2, {layout->rows, width}};
    void *leaves = draft_table(layout->draft, "leaves", type);
    type.element = ELEMENT_I32;
    int32_t *targets = is_sparse ? draft_table(layout->draft, "targets", type) : NULL;
    Scalar nothing = element_from_double(layout->real, no_weight(forest->aggregate));
    for (int64_t i = 0; nothing && i < layout->rows * width; i++) {
        scalar_store(layout->real, leaves, i, nothing);
    }
    for (int i = 0; i < forest->nodes.count; i++) {
        int64_t start = layout->subtrees[i].place * width;
        int64_t next = start;
        const TreeNode *node = layout->subtrees[i].levels == 1 ? &forest->nodes.items[i] : NULL;
        FOR_EACH_WEIGHT(weight, forest, node ? node : &(TreeNode){0}) {
            int64_t place = targets ? next++ : start + weight->target;
            double before = numbers_real((Numbers){layout->real, leaves}, place);
            double value = combine(forest->aggregate, before, weight->value);
            scalar_store(layout->real, leaves, place, element_from_double(layout->real, value));
            if (targets) {
                targets[place] = weight->target;
            }
        }
    }
}

static Scalar single_weight(const Layout *layout, const TreeNode *leaf) {
    double value = no_weight(layout->forest->aggregate);
    FOR_EACH_WEIGHT(weight, layout->forest, leaf) {
        value = combine(layout->forest->aggregate, value, weight->value);
    }
    return element_from_double(layout->real, value);
}

// As the kernels make a feature's key: both zeros are 0.
static Scalar key_of(const Layout *layout, double value) {
    Scalar size = element_from_double(layout->real, fabs(value));
    return value < 0 ? -size : size;
}

static void write_nodes(const Layout *layout, int column_bits, bool has_rows) {
    TensorType type = {layout->word, 2, {layout->slots.count, 2}};
    void *table = draft_table(layout->draft, "nodes", type);
    for (int64_t slot = 0; slot < layout->slots.count; slot++) {
        int number = layout->slots.items[slot];
        const TreeNode *node = slot ? &layout->forest->nodes.items[number] : &(TreeNode){0, -1};
        Subtree subtree = slot ? layout->subtrees[number] : (Subtree){0};
        Scalar link = 0;
        Scalar payload = 0;
        if (node->feature >= 0) {
            link = ((Scalar)(subtree.place - slot) << column_bits) | (Scalar)subtree.column;
            payload = key_of(layout, node->missing_goes_low ? -node->threshold : node->threshold);
        } else {
            payload = has_rows ? (Scalar)subtree.place : single_weight(layout, node);
        }
        scalar_store(layout->word, table, (2 * slot) + WORD_LINK, link);
        scalar_store(layout->word, table, (2 * slot) + WORD_PAYLOAD, payload);
    }
}

// Also chooses the types. Links that do not fit 32 bits take the words of f64 thresholds.
static int choose_column_bits(Layout *layout) {
    int bits = USUAL_COLUMN_BITS;
    while ((1L << bits) < layout->columns.count) {
        bits++;
    }
    while (layout->farthest >> (31 - bits) && (1L << bits) >= 2L * layout->columns.count) {
        bits--;
    }
    bool is_wide = layout->forest->has_doubles || layout->farthest >> (31 - bits);
    layout->real = is_wide ? ELEMENT_F64 : ELEMENT_F32;
    layout->word = is_wide ? ELEMENT_I64 : ELEMENT_I32;
    return is_wide && bits < USUAL_COLUMN_BITS ? USUAL_COLUMN_BITS : bits;
}

void forest_lay_out(Draft *draft, const Forest *forest) {
    Arena *arena = draft->call->arena;
    Layout layout = {draft,
                     arena,
                     forest,
                     NEW_ARRAY(arena, Subtree, forest->nodes.count),
                     LIST_WITH_ROOM(arena, int, forest->nodes.count + 1),
                     NEW_ARRAY(arena, int, forest->roots.count),
                     .rows = 1};
    PUSH(arena, &layout.slots, -1);
    PUSH(arena, &layout.columns, 0);
    int *path = NEW_ARRAY(arena, int, forest->nodes.count);
    for (int i = 0; i < forest->roots.count; i++) {
        survey_tree(&layout, forest->roots.items[i], path);
        layout.root_slots[i] = layout.slots.count;
        place_tree(&layout, forest->roots.items[i]);
    }
    int column_bits = choose_column_bits(&layout);
    int groups = count_groups(&layout);
    write_nodes(&layout, column_bits, groups < forest->targets);
    write_roots(&layout, groups);
    if (groups < forest->targets) {
        write_leaves(&layout);
    }
    draft_vector(draft, "columns",
                 (Numbers){ELEMENT_I32, layout.columns.items, layout.columns.count});
    draft_integer(draft, "column bits", column_bits);
    draft_integer(draft, "depth", layout.depth);
    draft_integer(draft, "count of features", layout.features);
    draft_integer(draft, "count of targets", forest->targets);
    draft_integer(draft, "count of trees", forest->roots.count);
}
