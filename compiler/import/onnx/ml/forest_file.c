// Reads the attributes of a tree ensemble, and spells each kind of test with `at most` and `below`.
#include <stdlib.h>
#include <string.h>

#include "compiler/import/onnx/ml/forest.h"

// In the order of TreeEnsemble's numbers.
typedef enum {
    MODE_AT_MOST,
    MODE_BELOW,
    MODE_AT_LEAST,
    MODE_ABOVE,
    MODE_EQUAL,
    MODE_UNEQUAL,
    MODE_MEMBER,
    MODE_LEAF,
} Mode;

static const char *const MODE_NAMES[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE",    "BRANCH_GT",
                                         "BRANCH_EQ",  "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF"};

typedef struct {
    Mode mode;
    int feature;
    double value;
    int yes, no;
    bool missing_is_yes;
} Test;

// The attributes that both encodings have for each node.
typedef struct {
    Numbers features, values, yes, no, missing;
} TestLists;

static const TreeNode LEAF = {.feature = -1};

static int add_node(const Call *call, Forest *forest, TreeNode node) {
    PUSH(call->arena, &forest->nodes, node);
    return forest->nodes.count - 1;
}

static TreeNode node_of(const Call *call, Forest *forest, Test test) {
    if (test.mode == MODE_UNEQUAL) {
        test = (Test){MODE_EQUAL, test.feature, test.value, test.no, test.yes, false};
    }
    if (isnan(test.value)) {
        test.mode = MODE_BELOW;
        test.value = -INFINITY;
    }
    if (test.mode == MODE_EQUAL) {
        Test second = test;
        second.mode = MODE_AT_LEAST;
        test.yes = add_node(call, forest, node_of(call, forest, second));
    }
    bool low_is_yes = test.mode != MODE_AT_LEAST && test.mode != MODE_ABOVE;
    return (TreeNode){
        .threshold = test.value,
        .feature = test.feature,
        .low = low_is_yes ? test.yes : test.no,
        .high = low_is_yes ? test.no : test.yes,
        .strict = test.mode == MODE_BELOW || test.mode == MODE_AT_LEAST,
        .missing_goes_low = test.missing_is_yes == low_is_yes,
    };
}

static int place_within(const Call *call, const char *what, int64_t place, int64_t count) {
    call_require(call, place >= 0 && place < count,
                 "%s %lld is out of range: it must be from 0 to %lld", what, (long long)place,
                 (long long)count - 1);
    return (int)place;
}

static TestLists take_tests(Draft *draft, const char *values, int count, Forest *forest) {
    TestLists lists;
    lists.features = draft_exactly(draft, "nodes_featureids", count);
    lists.values = draft_exactly(draft, values, count);
    lists.yes = draft_exactly(draft, "nodes_truenodeids", count);
    lists.no = draft_exactly(draft, "nodes_falsenodeids", count);
    lists.missing = draft_numbers(draft, "nodes_missing_value_tracks_true");
    draft_numbers(draft, "nodes_hitrates|nodes_hitrates_as_tensor");
    forest->has_doubles |= lists.values.type == ELEMENT_F64;
    return lists;
}

// It has no children yet.
static Test test_at(const Call *call, const TestLists *lists, int place, Mode mode) {
    int64_t feature = numbers_integer(lists->features, place);
    return (Test){mode, place_within(call, "the feature", feature, INT32_MAX / COLUMN_KINDS),
                  numbers_real(lists->values, place),
                  .missing_is_yes =
                      place < lists->missing.count && numbers_integer(lists->missing, place)};
}

static void add_weight(const Call *call, Forest *forest, int leaf, int64_t target, double value) {
    TreeNode *node = &forest->nodes.items[leaf];
    PUSH(call->arena, &forest->weights,
         (LeafWeight){value, place_within(call, "the class or target", target, forest->targets),
                      node->first_weight});
    node->first_weight = forest->weights.count;
}

// --- Nodes that have ids ---

typedef struct {
    int64_t tree, node;
    int place; // in the file's lists
} NodeId;

typedef struct {
    NodeId *ids; // sorted
    int count;
    int last_found;
} Directory;

static int compare_ids(const void *first, const void *second) {
    const NodeId *a = first;
    const NodeId *b = second;
    int order = (a->tree > b->tree) - (a->tree < b->tree);
    return order ? order : (a->node > b->node) - (a->node < b->node);
}

static Directory take_ids(Draft *draft) {
    const Call *call = draft->call;
    Numbers trees = draft_numbers(draft, "nodes_treeids");
    Numbers nodes = draft_exactly(draft, "nodes_nodeids", trees.count);
    Directory directory = {NEW_ARRAY(call->arena, NodeId, trees.count), trees.count};
    NodeId *ids = directory.ids;
    bool is_sorted = true;
    for (int i = 0; i < trees.count; i++) {
        ids[i] = (NodeId){numbers_integer(trees, i), numbers_integer(nodes, i), i};
        is_sorted &= i == 0 || compare_ids(&ids[i - 1], &ids[i]) < 0;
    }
    if (!is_sorted) {
        qsort(ids, (size_t)trees.count, sizeof *ids, compare_ids);
    }
    for (int i = 1; i < trees.count; i++) {
        call_require(call, compare_ids(&ids[i - 1], &ids[i]) != 0, "tree %lld has node %lld twice",
                     (long long)ids[i].tree, (long long)ids[i].node);
    }
    return directory;
}

// Exporters number a tree's nodes one after another, so the last one found tells where to look.
static int find_node(const Call *call, Directory *directory, int64_t tree, int64_t node) {
    NodeId wanted = {tree, node};
    uint64_t guess = (uint64_t)directory->last_found + (uint64_t)node -
                     (uint64_t)directory->ids[directory->last_found].node;
    const NodeId *found =
        guess < (uint64_t)directory->count && compare_ids(&directory->ids[guess], &wanted) == 0
            ? &directory->ids[guess]
            : bsearch(&wanted, directory->ids, (size_t)directory->count, sizeof wanted,
                      compare_ids);
    call_require(call, found, "tree %lld has no node %lld", (long long)tree, (long long)node);
    directory->last_found = (int)(found - directory->ids);
    return found->place;
}

static Mode mode_named(const Call *call, const char *name) {
    for (Mode mode = 0; mode <= MODE_LEAF; mode++) {
        if (mode != MODE_MEMBER && strcmp(MODE_NAMES[mode], name) == 0) {
            return mode;
        }
    }
    call_fail(call, "nodes_modes holds the unknown mode \"%s\"", onnx_printable(call->arena, name));
}

static int compare_places(const void *first, const void *second) {
    return *(const int *)first - *(const int *)second;
}

// A tree's root is the first of its nodes in the file, and the trees keep the file's order.
static void find_roots(const Call *call, const Directory *directory, Forest *forest) {
    for (int i = 0; i < directory->count; i++) {
        const NodeId *id = &directory->ids[i];
        if (i == 0 || id->tree != id[-1].tree) {
            PUSH(call->arena, &forest->roots, id->place);
        }
        int *root = &forest->roots.items[forest->roots.count - 1];
        *root = id->place < *root ? id->place : *root;
    }
    if (forest->roots.count > 1) {
        qsort(forest->roots.items, (size_t)forest->roots.count, sizeof(int), compare_places);
    }
}

static void read_weights(Draft *draft, const char *prefix, Directory *directory, Forest *forest) {
    const Call *call = draft->call;
    Arena *arena = call->arena;
    Numbers values = draft_numbers(
        draft, arena_format(arena, "%s_weights|%s_weights_as_tensor", prefix, prefix));
    Numbers trees = draft_exactly(draft, arena_format(arena, "%s_treeids", prefix), values.count);
    Numbers nodes = draft_exactly(draft, arena_format(arena, "%s_nodeids", prefix), values.count);
    Numbers targets = draft_exactly(draft, arena_format(arena, "%s_ids", prefix), values.count);
    forest->has_doubles |= values.type == ELEMENT_F64;
    forest->weights = (__typeof__(forest->weights))LIST_WITH_ROOM(arena, LeafWeight, values.count);
    for (int i = 0; i < values.count; i++) {
        int leaf = find_node(call, directory, numbers_integer(trees, i), numbers_integer(nodes, i));
        // Old exporters give weights to branches too.
        if (forest->nodes.items[leaf].feature < 0) {
            add_weight(call, forest, leaf, numbers_integer(targets, i), numbers_real(values, i));
        }
    }
}

void forest_read_by_ids(Draft *draft, const char *leaf_prefix, Forest *forest) {
    const Call *call = draft->call;
    Directory directory = take_ids(draft);
    int count = directory.count;
    call_require(call, count, "it has no trees");
    TestLists lists = take_tests(draft, "nodes_values|nodes_values_as_tensor", count, forest);
    const Onnx__Attribute *modes = draft_take(draft, "nodes_modes");
    call_require(call, modes && modes->n_texts == (size_t)count, "nodes_modes must have %d entries",
                 count);
    forest->nodes =
        (__typeof__(forest->nodes)){NEW_ARRAY(call->arena, TreeNode, count), count, count};
    for (const NodeId *id = directory.ids; id < directory.ids + count; id++) {
        Mode mode = mode_named(call, modes->texts[id->place]);
        TreeNode node = LEAF;
        if (mode != MODE_LEAF) {
            Test test = test_at(call, &lists, id->place, mode);
            test.yes = find_node(call, &directory, id->tree, numbers_integer(lists.yes, id->place));
            test.no = find_node(call, &directory, id->tree, numbers_integer(lists.no, id->place));
            node = node_of(call, forest, test);
        }
        forest->nodes.items[id->place] = node;
    }
    find_roots(call, &directory, forest);
    read_weights(draft, leaf_prefix, &directory, forest);
}

// --- Nodes that are known by their places: the branches, and after them the leaves ---

static int compare_reals(const void *first, const void *second) {
    double a = *(const double *)first;
    double b = *(const double *)second;
    return (a > b) - (a < b);
}

// A binary search of the sorted members. A missing feature goes the way of the least.
static TreeNode search_members(const Call *call, Forest *forest, Test test, const double *members,
                               int count) {
    if (count <= 1) {
        test.mode = MODE_EQUAL;
        test.value = count ? members[0] : NAN;
        return node_of(call, forest, test);
    }
    int half = count / 2;
    TreeNode node = {members[half - 1], test.feature, .missing_goes_low = true};
    node.low = add_node(call, forest, search_members(call, forest, test, members, half));
    node.high =
        add_node(call, forest, search_members(call, forest, test, members + half, count - half));
    return node;
}

// The sets of all nodes are in one list, and a NaN ends each. `*next` is where this node's starts.
static TreeNode node_of_set(const Call *call, Forest *forest, Test test, Numbers sets, int *next) {
    call_require(call, *next < sets.count,
                 "membership_values has fewer sets than there are BRANCH_MEMBER nodes");
    LIST(double) members = {0};
    for (; *next < sets.count && !isnan(numbers_real(sets, *next)); ++*next) {
        PUSH(call->arena, &members, numbers_real(sets, *next));
    }
    ++*next;
    if (members.count) {
        qsort(members.items, (size_t)members.count, sizeof(double), compare_reals);
    }
    return search_members(call, forest, test, members.items, members.count);
}

static int child_at(const Call *call, Numbers places, Numbers are_leaves, int node, int leaves) {
    int64_t place = numbers_integer(places, node);
    return numbers_integer(are_leaves, node)
               ? places.count + place_within(call, "the leaf", place, leaves)
               : place_within(call, "the node", place, places.count);
}

void forest_read_by_places(Draft *draft, Forest *forest) {
    const Call *call = draft->call;
    Numbers modes = draft_numbers(draft, "nodes_modes");
    TestLists lists = take_tests(draft, "nodes_splits", modes.count, forest);
    Numbers yes_is_leaf = draft_exactly(draft, "nodes_trueleafs", modes.count);
    Numbers no_is_leaf = draft_exactly(draft, "nodes_falseleafs", modes.count);
    Numbers sets = draft_numbers(draft, "membership_values");
    Numbers values = draft_numbers(draft, "leaf_weights");
    Numbers targets = draft_exactly(draft, "leaf_targetids", values.count);
    Numbers roots = draft_numbers(draft, "tree_roots");
    call_require(call, roots.count, "it has no trees");
    forest->has_doubles |= values.type == ELEMENT_F64;
    for (int i = 0; i < modes.count + values.count; i++) {
        add_node(call, forest, LEAF);
    }
    for (int i = 0; i < values.count; i++) {
        add_weight(call, forest, modes.count + i, numbers_integer(targets, i),
                   numbers_real(values, i));
    }
    for (int i = 0, next_set = 0; i < modes.count; i++) {
        Mode mode = (Mode)place_within(call, "the mode", numbers_integer(modes, i), MODE_LEAF);
        Test test = test_at(call, &lists, i, mode);
        test.yes = child_at(call, lists.yes, yes_is_leaf, i, values.count);
        test.no = child_at(call, lists.no, no_is_leaf, i, values.count);
        TreeNode node = mode == MODE_MEMBER ? node_of_set(call, forest, test, sets, &next_set)
                                            : node_of(call, forest, test);
        forest->nodes.items[i] = node;
    }
    for (int i = 0; i < roots.count; i++) {
        PUSH(call->arena, &forest->roots,
             place_within(call, "the root", numbers_integer(roots, i), modes.count));
    }
}
