"""The operators of ai.onnx.ml, with their strings and maps, held to ONNX Runtime.

They run on the CPU, and on the other devices that CROFT_TEST_DEVICES lists.
"""

import json
import os

import croft
import forests
import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import HERE
from forests import all_weights, grow, model_of, one_weight, rows_of, weight_by_tree, with_ids
from harness import TARGET

onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(4)
pytestmark = pytest.mark.usefixtures("own_process")

DEVICES = os.environ.get("CROFT_TEST_DEVICES", "cpu").split()
PROVIDERS = {"cpu": "CPUExecutionProvider", "vulkan": "VulkanExecutionProvider"}
EXPORTS = sorted((HERE / "classical").glob("*.onnx"))
# Trees take one way for few rows, and another for many.
ROW_COUNTS = 1, 32, 33, 200
WORDS = np.array([["a", "b", ""], ["new", "émeu", "a"]], object)


def peer(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # more add the trees in another order
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def session_of(model, device="cpu"):
    return croft.InferenceSession(model.SerializeToString(), providers=[PROVIDERS[device]])


def assert_same(found, wanted):
    assert type(found) is type(wanted)
    if isinstance(wanted, list):
        assert [[*row] for row in found] == [[*row] for row in wanted]
        found, wanted = (np.array([[*row.values()] for row in each]) for each in (found, wanted))
    if wanted.dtype.kind == "f":
        np.testing.assert_allclose(found, wanted, 1e-4, 1e-5, strict=True)
    else:
        np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.fixture
def agree(machine, tmp_path):
    """The reference device is the command's alone, and that takes only numbers."""

    def on_reference(model, session, feed):
        labels = session._usual.labels
        feed, strings = labels.encode(feed) if labels else (feed, None)
        onnx.save(model, tmp_path / "model.onnx")
        for name, array in feed.items():
            np.save(tmp_path / f"{name}.npy", array)
        paths = [tmp_path / f"{port.name}.out.npy" for port in model.graph.output]
        flags = [f"--input={name}=@{tmp_path}/{name}.npy" for name in feed]
        flags += [f"--output=@{path}" for path in paths]
        machine.run("run", tmp_path / "model.onnx", "--device=reference", *flags)
        results = [*map(np.load, paths)]
        return labels.decode(results, strings) if labels else results

    def compare(model, *feeds):
        theirs = peer(model)
        for device in DEVICES:
            ours = session_of(model, "cpu" if device == "reference" else device)
            for feed in feeds:
                feed = feed if isinstance(feed, dict) else {"x": feed}
                is_run = device != "reference"
                found = ours.run(None, feed) if is_run else on_reference(model, ours, feed)
                for pair in zip(found, theirs.run(None, feed), strict=True):
                    assert_same(*pair)

    return compare


def regressor(roots, targets=1, dtype=np.float32, doubles=False, **attributes):
    attributes |= with_ids(roots, "target", doubles)
    return model_of("TreeEnsembleRegressor", dtype, n_targets=targets, **attributes)


def classifier(roots, **attributes):
    attributes |= with_ids(roots, "class")
    return model_of("TreeEnsembleClassifier", np.float32, outputs=2, **attributes)


# ---- What exporters write


def feed_for(model, count):
    random = np.random.default_rng(count)
    takes_gaps = model.graph.name.startswith(("forest", "xgboost", "lightgbm", "logistic"))
    feed = {}
    for port in peer(model).get_inputs():
        if port.type.startswith("map"):
            feed[port.name] = {"a": float(count), "c": 2.0, "unknown": 5.0}
        elif port.type == "tensor(string)":
            feed[port.name] = random.choice(WORDS.ravel(), (count, 1))
        else:
            rows = np.round(2 * random.standard_normal((count, port.shape[1]), np.float32), 1)
            gaps = takes_gaps & (random.random(rows.shape) < 0.2)
            feed[port.name] = np.where(gaps, np.nan, np.where(rows > 1, np.round(rows), rows))
    return feed


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_an_export_gives_onnx_runtimes_answers(agree, path):
    model = onnx.load(path)
    agree(model, feed_for(model, 1), feed_for(model, 100))
    ours, theirs = session_of(model), peer(model)
    for side in "get_inputs", "get_outputs":
        described = [[(p.name, p.type) for p in getattr(each, side)()] for each in (ours, theirs)]
        assert described[0] == described[1]


# ---- Trees


@pytest.mark.parametrize(
    ("dtype", "doubles"),
    [(np.float32, False), (np.float64, False), (np.float64, True)],
)
def test_each_test_sends_each_kind_of_number_the_right_way(agree, dtype, doubles):
    model = regressor(grow(1, 70, 9, one_weight(1)), dtype=dtype, doubles=doubles)
    agree(model, *(rows_of(count, dtype) for count in ROW_COUNTS))


@pytest.mark.parametrize(
    ("targets", "weights", "attributes"),
    [
        (3, weight_by_tree, {"post_transform": "SOFTMAX", "base_values": [1.0, 2.0, 3.0]}),
        (3, all_weights, {"aggregate_function": "AVERAGE", "post_transform": "LOGISTIC"}),
        (40, one_weight, {"post_transform": "SOFTMAX_ZERO"}),
        (40, one_weight, {"aggregate_function": "MAX"}),
        (4, one_weight, {"aggregate_function": "MIN", "base_values": [1.0, 2.0, 3.0, 4.0]}),
    ],
)
def test_leaves_are_combined(agree, targets, weights, attributes):
    model = regressor(grow(2, 71, 4, weights(targets)), targets, **attributes)
    agree(model, rows_of(3), rows_of(100))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_ensemble_of_opset_5_tests_for_membership(agree, dtype):
    roots = grow(3, 9, 6, one_weight(2), modes=(0, 1, 2, 3, 4, 5, 6, 6, 6))
    attributes = forests.with_places(roots, dtype)
    model = model_of("TreeEnsemble", dtype, opset=5, n_targets=2, **attributes)
    rows = np.where(np.isnan(rows_of(200)), np.nan, rows_of(200, np.int64)).astype(dtype)
    agree(model, rows[:20], rows)


@pytest.mark.parametrize(
    ("weights", "attributes"),
    [
        (one_weight(1), {"post_transform": "LOGISTIC", "base_values": [0.3]}),
        (one_weight(1), {}),
        (lambda random, _: {0: random.random() / 9}, {}),
    ],
)
def test_one_score_speaks_for_two_classes(agree, weights, attributes):
    model = classifier(grow(4, 9, 3, weights), classlabels_strings=["no", "yes"], **attributes)
    agree(model, rows_of(100))


def test_the_better_of_two_scores_is_the_label():
    """ONNX Runtime gives 1 wherever the second is positive."""
    model = classifier(grow(5, 9, 3, all_weights(2)), classlabels_int64s=[5, 7])
    labels, scores = session_of(model).run(None, {"x": rows_of(100)})
    assert_same(scores, peer(model).run(None, {"x": rows_of(100)})[1])
    assert_same(labels, np.array([5, 7])[scores.argmax(axis=1)])


def test_trees_take_integers_static_shapes_and_no_rows(agree):
    attributes = with_ids(grow(6, 5, 4, weight_by_tree(3)), "class")
    attributes |= {"classlabels_int64s": [4, 5, 6], "outputs": 2}
    for count in 2, 70:
        model = model_of("TreeEnsembleClassifier", np.int64, (count, 5), **attributes)
        agree(model, rows_of(count, np.int64))
    session = session_of(regressor(grow(6, 5, 4, one_weight(1))))
    assert session.run(None, {"x": rows_of(0)})[0].shape == (0, 1)
    with pytest.raises(croft.InvalidError, match="a row has 4 features, but the trees need 5"):
        session.run(None, {"x": rows_of(2)[:, :4]})


def chain(count):
    """Each branch's true child is the one leaf, and its false child the next."""
    return {
        "nodes_treeids": [0] * (count + 2),
        "nodes_nodeids": range(count + 2),
        "nodes_featureids": [0] * (count + 2),
        "nodes_modes": ["BRANCH_EQ"] * count + ["LEAF"] * 2,
        "nodes_values": [float(value) for value in range(count + 2)],
        "nodes_truenodeids": [count + 1] * count + [0, 0],
        "nodes_falsenodeids": [*range(1, count + 1), 0, 0],
        "target_treeids": [0, 0],
        "target_nodeids": [count, count + 1],
        "target_ids": [0, 0],
        "target_weights": [1.0, 2.0],
        "n_targets": 1,
    }


@pytest.mark.parametrize("features", [1, 10_000])
def test_a_long_chain_may_share_a_child(features):
    """Its links need more bits than usual, and with many features more than 32."""
    count = 70_000
    attributes = chain(count) | {"nodes_featureids": np.arange(count + 2) % features}
    session = session_of(model_of("TreeEnsembleRegressor", np.float32, **attributes))
    rows = np.float32([[0], [count - 1], [count], [0.5], [np.nan]]).repeat(features, axis=1)
    assert session.run(None, {"x": rows})[0].ravel().tolist() == [2, 2, 1, 1, 1]


def test_a_row_gets_the_same_bits_among_any_others():
    session = session_of(regressor(grow(7, 150, 6, one_weight(1))))
    rows = rows_of(130)
    alone = [session.run(None, {"x": row[None]})[0] for row in rows]
    assert_same(session.run(None, {"x": rows})[0].view(np.int32), np.vstack(alone).view(np.int32))


@pytest.mark.parametrize(
    ("classes", "weights"), [(2, one_weight(1)), (3, all_weights(3)), (3, weight_by_tree(3))]
)
def test_a_retrained_forest_compiles_nothing(machine, tmp_path, classes, weights):
    """It has other numbers of nodes, of levels and of kinds of tests, and other labels."""
    builds = []
    for seed, depth, modes in (8, 3, [0]), (9, 12, [0, 1]):
        settings = {"classlabels_int64s": range(seed, seed + classes), "base_values": [seed / 9]}
        model = classifier(grow(seed, 90, depth, weights, modes), **settings)
        onnx.save(model, tmp_path / "model.onnx")
        words = "submit", tmp_path / "model.onnx", "--name=forest", TARGET, "--target=vulkan"
        builds.append(machine.json(*words))
    assert builds[0]["compiled"] > 0
    assert builds[1]["compiled"] == 0


# ---- The other operators

FLOATS = np.float32([[-3, 1, 2], [0, 0, 0], [-1, -2, -4], [0.5, 7, 0]])
KEYS = np.float32([[np.nan, 1, 2.5], [-7, 3, 0]])
INTEGERS = np.int64([[2**40, 1, 2], [-7, 3, 0]])
SIX = [0.5, -1.0, 0.25, 2.0, 0.1, -0.3]
CATEGORIES = {"cats_strings": ["émeu", "a"], "cats_int64s": [3, -7]}


def tensor(*numbers, dtype):
    return onnx.numpy_helper.from_array(np.array(numbers, dtype))


@pytest.mark.parametrize(
    ("op", "given", "attributes"),
    [
        ("Binarizer", FLOATS, {"threshold": 0.5}),
        ("Scaler", INTEGERS, {"offset": [1.0], "scale": [0.5]}),
        ("Scaler", FLOATS[0].astype(np.float64), {"offset": SIX[:3], "scale": SIX[3:]}),
        ("Normalizer", FLOATS, {"norm": "MAX"}),
        ("Normalizer", FLOATS[0], {"norm": "L1"}),
        ("Imputer", FLOATS, {"imputed_value_floats": [9.0], "replaced_value_float": 0.0}),
        ("Imputer", INTEGERS, {"imputed_value_int64s": [4, 5, 6], "replaced_value_int64": 2**40}),
        ("FeatureVectorizer", INTEGERS, {"inputs": ["x"], "inputdimensions": [5]}),
        ("OneHotEncoder", FLOATS, {"cats_int64s": [7, 0, -3]}),
        ("CategoryMapper", WORDS, CATEGORIES | {"default_int64": 9}),
        ("CategoryMapper", INTEGERS, CATEGORIES | {"default_string": "other"}),
        ("LabelEncoder", WORDS, {"opset": 1, "classes_strings": ["b", "a"], "default_int64": 9}),
        ("LabelEncoder", WORDS, {"keys_strings": ["", "a"], "values_strings": ["a", "z"]}),
        ("LabelEncoder", INTEGERS, {"keys_int64s": [3, 2**40, 3], "values_floats": SIX[:3]}),
        (
            "LabelEncoder",
            KEYS,
            {"opset": 4, "keys_floats": [3, np.nan, -7.0], "values_int64s": [1, 2, 3]},
        ),
        (
            "LabelEncoder",
            WORDS,
            {
                "opset": 4,
                "keys_tensor": tensor("b", "new", dtype=object),
                "values_tensor": tensor(4, 5, dtype=np.int16),
                "default_tensor": tensor(6, dtype=np.int16),
            },
        ),
        ("ZipMap", FLOATS, {"classlabels_strings": ["z", "a", "é"]}),
        ("ZipMap", FLOATS[0], {"classlabels_int64s": [1, 2, 2**40]}),
        (
            "LinearRegressor",
            FLOATS,
            {"coefficients": SIX, "targets": 2, "post_transform": "SOFTMAX"},
        ),
        (
            "LinearRegressor",
            FLOATS / 20,
            {"coefficients": SIX[:3], "intercepts": [0.5], "post_transform": "PROBIT"},
        ),
        (
            "LinearClassifier",
            INTEGERS[1],
            {
                "outputs": 2,
                "coefficients": SIX[:3],
                "intercepts": [0.5],
                "classlabels_ints": [4, 2],
            },
        ),
        (
            "SVMRegressor",
            FLOATS,
            {"coefficients": SIX[:3], "rho": [0.5], "one_class": 1, "kernel_params": SIX[:3]},
        ),
        (
            "SVMClassifier",
            FLOATS,
            {
                "outputs": 2,
                "coefficients": SIX + SIX[1:4],
                "rho": [0.5],
                "classlabels_strings": [*"abc"],
                "kernel_params": SIX[:3],
            },
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_operator_agrees(agree, op, given, attributes):
    agree(model_of(op, given.dtype, [None] * given.ndim, **attributes), given)


def test_a_look_up_finds_each_of_many_keys(agree):
    keys = np.random.default_rng(0).permutation(3000)[:1000]
    model = model_of("LabelEncoder", np.int64, ["n"], keys_int64s=keys, values_int64s=range(1000))
    agree(model, np.arange(-2, 3002))


# ---- Strings


def parse(graph):
    opsets = '"" : 21, "ai.onnx.ml" : 3, "com.microsoft" : 1'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> net {graph}")


def test_strings_are_moved_and_compared(agree):
    model = parse("""(string[n,3] x, string[n,3] z, int64[2] i) =>
        (bool[n,3] same, string[n,3] filled, string[n,2] picked, string word)
        <string[1] empty = {""}> {
      same = Equal(x, z)
      word = Constant<value_string = "none">()
      gap = Equal(x, empty)
      cast = Cast<to = 8>(x)
      filled = Where(gap, word, cast)
      picked = ai.onnx.ml.ArrayFeatureExtractor(z, i)
    }""")
    agree(model, {"x": WORDS, "z": np.array([[*"ac "], ["new", "b", "b"]]), "i": np.array([2, 0])})


def test_without_python_a_label_is_its_place_in_the_builds_file(machine):
    path = HERE / "classical/forest_of_names.onnx"
    row = np.float32([[2, -2, 0, 1]])
    [label], [chances] = peer(onnx.load(path)).run(None, {"X": row})
    place = [*chances].index(label)
    assert f"1xi64={place}\n" in machine.run("run", path, "--input=1x4xf32=2,-2,0,1")
    machine.run("submit", path, "--name=names", TARGET)
    model = croft.load("names")
    assert json.loads(model.read_file("croft/labels.json")) == {
        "strings": [*chances],
        "inputs": {},
        "results": {"output_label": {"strings": True}, "output_probability": {"keys": [*chances]}},
    }
    assert model.labels.decode(model.run([row]))[0].tolist() == [label]
    assert croft.InferenceSession("names").run(["output_label"], {"X": row})[0].tolist() == [label]


def test_a_call_with_the_wrong_things_says_so():
    session = session_of(model_of("OneHotEncoder", object, cats_strings=["a"], zeros=0))
    assert session.run(None, {"x": [["a"]]})[0].tolist() == [[[1]]]
    with pytest.raises(croft.InvalidError, match="an unknown category"):
        session.run(None, {"x": [["b"]]})
    with pytest.raises(croft.InvalidError, match='"x" takes strings, not int64'):
        session.run(None, {"x": np.int64([[0]])})


# ---- Refusals


def broken_chain(**changes):
    return model_of("TreeEnsembleRegressor", np.float32, **chain(2) | changes)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (broken_chain(nodes_falsenodeids=[1, 0, 0, 0]), "a tree has a cycle"),
        (broken_chain(nodes_falsenodeids=[1, 9, 0, 0]), "tree 0 has no node 9"),
        (broken_chain(nodes_nodeids=[0, 1, 1, 3]), "tree 0 has node 1 twice"),
        (broken_chain(nodes_featureids=[0, -1, 0, 0]), "the feature -1 is out of range"),
        (broken_chain(nodes_values=[1.0]), "nodes_values has 1 entries, but must have 4"),
        (broken_chain(nodes_modes=["LEAF"] * 3 + ["X"]), 'the unknown mode "X"'),
        (broken_chain(target_ids=[0, 1]), "the class or target 1 is out of range"),
        (
            model_of("Scaler", np.float32, [1, 3], scale=SIX),
            "3 columns, but the node's attributes have values for 6",
        ),
        (
            model_of("LinearRegressor", np.float32, [1, 3], coefficients=SIX),
            "3 features, but the model was fitted to 6",
        ),
        (model_of("Normalizer", object), "unsupported input 0, which holds strings"),
        (
            model_of("OneHotEncoder", np.int64, cats_strings=["a"]),
            "holds numbers, but must hold strings",
        ),
        (model_of("ZipMap", np.float32, classlabels_strings=[b"\xff"]), "is not UTF-8"),
        (parse("(string[1] x) => (y) { y = Cast<to = 1>(x) }"), "cast of strings to numbers"),
        (
            parse("(string[1] x, int64[1] z) => (y) { y = Concat<axis = 0>(z, x) }"),
            "others are numbers",
        ),
        (
            parse(
                "(string[1] x) => (y) { z = StringNormalizer(x) y = com.microsoft.Tokenizer(z) }"
            ),
            "2 unsupported ops",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named(machine, tmp_path, model, message):
    onnx.save(model, tmp_path / "model.onnx")
    assert message in machine.refuse("check", tmp_path / "model.onnx")
