"""Seeded random forests, and one node of ai.onnx.ml as a model."""

import dataclasses

import numpy as np
import onnx
from onnx import helper, numpy_helper

FEATURES = 5
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
# Thresholds and features come from one short list, so that they are often equal.
NUMBERS = np.float32([-np.inf, -2, -0.3, -1e-40, -0.0, 0, 1e-40, 0.1, 0.3, 1, 2, 3e38, np.inf])


def model_of(op, given, shape=("n", None), outputs=1, opset=3, inputs=("x",), **attributes):
    """`given` is the element type of its inputs."""
    results = [f"y{number}" for number in range(outputs)]
    node = helper.make_node(op, inputs, results, domain="ai.onnx.ml", **attributes)
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(given))
    ports = [helper.make_tensor_value_info(name, kind, shape) for name in inputs]
    graph = helper.make_graph([node], op, ports, [onnx.ValueInfoProto(name=y) for y in results])
    opsets = [helper.make_opsetid("ai.onnx.ml", opset), helper.make_opsetid("", 21)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def rows_of(count, dtype=np.float32):
    random = np.random.default_rng(count)
    if np.dtype(dtype).kind == "i":
        return random.integers(-3, 4, (count, FEATURES)).astype(dtype)
    rows = random.choice([*NUMBERS, np.nan, -np.nan], (count, FEATURES)).astype(dtype)
    nudged = np.nextafter(rows, random.choice([-np.inf, np.inf], rows.shape).astype(dtype))
    return np.where(random.random(rows.shape) < 0.4, nudged, rows)


@dataclasses.dataclass
class Branch:
    feature: int
    mode: int  # 6 tests for membership
    threshold: float
    missing_is_true: int
    children: list  # each a Branch, or a leaf's {target: weight}


def grow(seed, trees, depth, weights, modes=(0, 1, 2, 3, 4, 5)):
    """`weights` takes the generator and the tree's number, and gives a leaf."""
    random = np.random.default_rng(seed)

    def node(tree, level):
        if level == depth or (level > 0 and random.random() < 0.35):
            return weights(random, tree)
        feature, missing = random.integers([FEATURES, 2]).tolist()
        test = int(random.choice(modes)), float(random.choice(NUMBERS))
        return Branch(feature, *test, missing, [node(tree, level + 1) for _ in range(2)])

    return [node(tree, 0) for tree in range(trees)]


def with_ids(roots, prefix, doubles=False):
    """The attributes of the older operators. The trees' ids fall, and the nodes' never restart."""
    nodes, leaves = [], []

    def add(tree, node):
        place = len(nodes)
        nodes.append(None)
        if isinstance(node, dict):
            nodes[place] = tree, place, 0, "LEAF", 0.0, 0, 0, 0
            leaves.extend((tree, place, *entry) for entry in node.items())
        else:
            test = node.feature, MODES[node.mode], node.threshold, node.missing_is_true
            nodes[place] = tree, place, *test, *(add(tree, child) for child in node.children)
        return place

    for tree, root in enumerate(roots):
        add(len(roots) - 1 - tree, root)
    names = "treeids nodeids featureids modes values missing_value_tracks_true truenodeids"
    names = [f"nodes_{name}" for name in [*names.split(), "falsenodeids"]]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    lists = [*zip(*nodes, strict=True), *zip(*leaves, strict=True)]
    attributes = dict(zip(names, lists, strict=True))
    for name in ("nodes_values", f"{prefix}_weights") if doubles else ():
        numbers = np.float64(attributes.pop(name))
        attributes[f"{name}_as_tensor"] = numpy_helper.from_array(np.nextafter(numbers, 0))
    return attributes


def with_places(roots, dtype):
    """The attributes of TreeEnsemble, whose leaves have one weight each."""
    nodes, leaves, members = [], [], []
    random = np.random.default_rng(0)

    def add(node):
        if isinstance(node, dict):
            leaves.extend(node.items())
            return len(leaves) - 1, 1
        place = len(nodes)
        nodes.append(None)
        if node.mode == 6:
            members.extend([*random.choice(range(-3, 4), random.integers(1, 7), False), np.nan])
        own = node.feature, node.mode, node.threshold, node.missing_is_true
        nodes[place] = *own, *add(node.children[0]), *add(node.children[1])
        return place, 0

    attributes = {"tree_roots": [add(root)[0] for root in roots]}
    names = "featureids modes splits missing_value_tracks_true truenodeids trueleafs falsenodeids"
    names = [f"nodes_{name}" for name in [*names.split(), "falseleafs"]]
    lists = [*zip(*nodes, strict=True), *zip(*leaves, strict=True)]
    attributes |= dict(zip([*names, "leaf_targetids", "leaf_weights"], lists, strict=True))
    attributes |= {"membership_values": members} if members else {}
    for name in attributes.keys() & {"nodes_splits", "leaf_weights", "membership_values"}:
        attributes[name] = numpy_helper.from_array(np.array(attributes[name], dtype))
    return attributes | {
        "nodes_modes": numpy_helper.from_array(np.uint8(attributes["nodes_modes"]))
    }


def one_weight(targets):
    return lambda random, tree: {int(random.integers(targets)): random.normal()}


def weight_by_tree(targets):
    return lambda random, tree: {tree % targets: random.normal()}


def all_weights(targets):
    return lambda random, tree: dict(enumerate(random.normal(size=targets).tolist()))
