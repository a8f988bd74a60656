"""InferenceSession, held to ONNX Runtime's, and the cache of compiled files."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import croft
import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import HERE
from harness import TARGET

onnxruntime.disable_telemetry_events()
pytestmark = pytest.mark.usefixtures("own_process")

LAYER = """(float[batch, 32] x, int64[2] pick) => (float[batch, 32] y, float[batch, 2] picked) {
  y = MatMul(x, w)
  picked = Gather<axis = 1>(y, pick)
}"""
DIGITS = HERE.parents[1] / "examples/digits"
FEED = {"x": np.arange(96, dtype=np.float32).reshape(3, 32), "pick": np.array([5, -1])}


def model_of(graph=LAYER, scale=1):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> net {graph}')
    if "(x, w)" in graph:
        weights = (np.arange(1024, dtype=np.float32).reshape(32, 32) % 7) * scale
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    model.producer_name, model.model_version, model.doc_string = "tests", 3, "/home/someone"
    onnx.helper.set_model_props(model, {"character": "a\nü\n中", "empty": ""})
    return model


def save(path, model=None, **options):
    onnx.save(model or model_of(), path, **options)
    return path


def agree(session, source, feed=FEED, names=None):
    wanted = onnxruntime.InferenceSession(source).run(names, feed)
    for found, array in zip(session.run(names, feed), wanted, strict=True):
        np.testing.assert_array_equal(found, array, strict=True)


def ports_of(session):
    sides = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    return [[(port.name, port.type, port.shape) for port in side] for side in sides]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return save(tmp_path_factory.mktemp("my models") / "né t.onnx")


@pytest.fixture
def commands(monkeypatch):
    """The commands of croft that are run from now on."""
    heard, run = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda c, **k: heard.append(c[1]) or run(c, **k))
    return heard


@pytest.mark.parametrize("form", [str, lambda path: path, lambda path: path.read_bytes()])
def test_a_session_says_and_gives_what_onnx_runtimes_does(path, form):
    session, peer = croft.InferenceSession(form(path)), onnxruntime.InferenceSession(form(path))
    assert ports_of(session) == ports_of(peer)
    for field, value in vars(session.get_modelmeta()).items():
        assert value == getattr(peer.get_modelmeta(), field), field
    assert session.get_providers() == ["CPUExecutionProvider"]
    for names in None, [], ["picked"], ["picked", "y"]:
        agree(session, path, FEED, names)
    agree(session, path, {"x": FEED["x"][::-2], "pick": [1, 2]})
    agree(session, path, FEED | {"x": np.ones((500, 32), np.float32)})
    agree(session, path, FEED | {"x": FEED["x"][:0]})


def test_a_reference_has_its_axes_names_and_metadata_but_no_doc_string(machine, path):
    machine.run("submit", path, "--name=layer", "--tag=prod", TARGET)
    session, peer = croft.InferenceSession("layer:prod"), onnxruntime.InferenceSession(path)
    assert ports_of(session) == ports_of(peer)
    agree(session, path)
    model = croft.load("layer:prod")
    assert [port.axes for port in model.inputs] == [("batch", None), (None,)]
    assert model.metadata == session.get_modelmeta().custom_metadata_map
    assert model.metadata == peer.get_modelmeta().custom_metadata_map
    assert model.files == () and b"someone" not in model.read_file("croft/declared.json")


def test_a_second_start_runs_no_command_and_a_changed_model_is_compiled(tmp_path, commands):
    data = {"save_as_external_data": True, "location": "weights.bin"}
    path = save(tmp_path / "model.onnx", **data)
    agree(croft.InferenceSession(path), path)
    commands.clear()
    agree(croft.InferenceSession(path), path)
    assert commands == []

    times = os.stat(tmp_path / "weights.bin")
    (tmp_path / "weights.bin").write_bytes(model_of(scale=2).graph.initializer[0].raw_data)
    os.utime(tmp_path / "weights.bin", ns=(times.st_atime_ns, times.st_mtime_ns))
    agree(croft.InferenceSession(path), path)
    for scale in 3, 4:
        save(path, model_of(scale=scale))
        agree(croft.InferenceSession(path), path)

    commands.clear()
    agree(croft.InferenceSession(shutil.copy(path, tmp_path / "copy.onnx")), path)
    agree(croft.InferenceSession(path.read_bytes()), path)
    assert "submit" not in commands


@pytest.fixture(params=["disk", "tmpfs"])
def folder(request, tmp_path):
    with tempfile.TemporaryDirectory(
        dir=tmp_path if request.param == "disk" else "/dev/shm"
    ) as made:
        yield Path(made)


def test_weights_that_are_edited_through_a_mapping_are_read_again(folder):
    path = save(folder / "model.onnx", save_as_external_data=True, location="weights.bin")
    weights = np.memmap(folder / "weights.bin", np.float32, "r+")
    for value in 10, 20:
        weights[0] = weights[32] = value
        time.sleep(0.05)  # The digest of a file that was written a moment ago is not kept.
        agree(croft.InferenceSession(path), path)


def test_a_path_object_is_never_taken_for_a_name(machine, path, tmp_path, monkeypatch):
    machine.run("submit", path, "--name=namesake", TARGET)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError):
        croft.load(Path("./namesake"))
    save("namesake", model_of(scale=2))
    doubled = 2 * croft.load("namesake")(**FEED)[0]
    np.testing.assert_array_equal(croft.load(Path("./namesake"))(**FEED)[0], doubled)


def test_a_damaged_or_deleted_cache_is_made_again(tmp_path, path, monkeypatch):
    monkeypatch.setenv("CROFT_HOME", str(tmp_path))
    croft.InferenceSession(path)
    for folder in "index", "device/objects":
        for file in (tmp_path / "files" / folder).iterdir():
            size = file.stat().st_size
            file.unlink()
            file.write_bytes(b"{" * size)
        agree(croft.InferenceSession(path), path)
    shutil.rmtree(tmp_path / "files")
    agree(croft.InferenceSession(path), path)


def test_the_cache_keeps_to_its_size(tmp_path, monkeypatch, commands):
    monkeypatch.setenv("CROFT_HOME", str(tmp_path))
    monkeypatch.setenv("CROFT_FILES_SIZE", "1")
    first, second = (model_of(scale=scale).SerializeToString() for scale in (1, 2))
    early = croft.InferenceSession(first)
    croft.InferenceSession(second)
    agree(early, first)
    agree(croft.InferenceSession(first), first)
    assert commands.count("submit") == 3


def test_a_file_never_reaches_a_farm(farm, tmp_path, monkeypatch):
    monkeypatch.setenv("CROFT_HOME", str(tmp_path))
    monkeypatch.setenv("CROFT_FARM", farm.url)
    monkeypatch.setenv("CROFT_TOKEN", farm.token)
    path = save(tmp_path / "model.onnx")
    agree(croft.InferenceSession(path), path)
    agree(croft.InferenceSession(path.read_bytes()), path)
    assert croft.load(path, dims={"batch": 3})(**FEED)[1].shape == (3, 2)
    assert farm.admin.json("history") == []
    assert not (tmp_path / "farm").exists()


def test_processes_that_start_together_compile_once(machine, tmp_path, path):
    script = "import croft, sys; croft.InferenceSession(sys.argv[1])"
    home = os.environ | {"CROFT_HOME": str(tmp_path)}
    starts = [subprocess.Popen([sys.executable, "-c", script, path], env=home) for _ in range(3)]
    assert [process.wait() for process in starts] == [0, 0, 0]
    assert len(croft.command.run(["history"], {"CROFT_HOME": f"{tmp_path}/files"})) == 1


def test_options_and_providers(path, tmp_path):
    options = croft.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = croft.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    options.add_free_dimension_override_by_name("batch", 3)
    options.add_free_dimension_override_by_name("absent", 1)
    with pytest.warns(UserWarning, match="no CUDAExecutionProvider"):
        providers = [("CUDAExecutionProvider", {"device_id": 1}), "CPUExecutionProvider"]
        session = croft.InferenceSession(path, options, providers)
    assert session.get_inputs()[0].shape == [3, 32]
    agree(session, options.optimized_model_filepath)
    session.set_providers(["VulkanExecutionProvider"])
    assert session.get_providers() == ["VulkanExecutionProvider", "CPUExecutionProvider"]
    agree(session, path)
    agree(croft.InferenceSession(path, providers=session.get_providers()), path)
    with pytest.raises(croft.UnsupportedError):
        options.add_initializer("w", None)


def test_bindings_values_and_calls_on_other_threads(path):
    session = croft.InferenceSession(path)
    y, picked = onnxruntime.InferenceSession(path).run(None, FEED)
    values = {name: croft.OrtValue.ortvalue_from_numpy(array) for name, array in FEED.items()}
    [value] = session.run_with_ort_values(["y"], values)
    assert (value.shape(), value.data_type()) == ([3, 32], "tensor(float)")
    np.testing.assert_array_equal(np.from_dlpack(value), y)

    x, binding = FEED["x"].copy(), session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_ortvalue_input("pick", values["pick"])
    binding.bind_output("picked")
    binding.bind_output("y", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.get_outputs()[0].numpy(), picked)
    np.testing.assert_array_equal(x, y)

    heard, done = [], threading.Semaphore(0)
    for feed in FEED, {}:
        session.run_async(["y"], feed, lambda *told: (heard.append(told), done.release()), 7)
        assert done.acquire(timeout=60)
    np.testing.assert_array_equal(heard[0][0][0], y)
    assert heard[0][1:] == (7, "") and "missing inputs" in heard[1][2]


def test_mistakes_are_named_as_python_has_them(path, tmp_path):
    run = croft.InferenceSession(path).run
    cases = [
        ({"x": FEED["x"]}, r'missing input "pick" \(int64\[2\]\)'),
        (FEED | {"z": 1}, "no input 'z': it has 'x', 'pick'"),
        (FEED | {"x": np.ones((3, 32))}, r"\(x\) must be float32, but is float64"),
        (FEED | {"x": FEED["x"][0]}, r"must be float32\[batch, 32\], but is float32\[32\]"),
        (FEED | {"x": None}, r"must be an array of float32\[batch, 32\], but is None"),
        (FEED | {"x": [[1], [2, 3]]}, r"\(x\) is not an array"),
        (FEED | {"pick": np.array([0, 32])}, "index 32 is outside"),
    ]
    for feed, message in cases:
        with pytest.raises(ValueError, match=message):
            run(None, feed)
    with pytest.raises(ValueError, match="no output 'z': it has 'y', 'picked'"):
        run(["z"], FEED)
    for call in lambda: run("y", FEED), lambda: run(None, [1]), lambda: croft.InferenceSession(1):
        with pytest.raises(TypeError):
            call()
    with pytest.raises(FileNotFoundError, match="No such file or directory: .*absent.onnx"):
        croft.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(ValueError, match="^model: the file is truncated"):
        croft.InferenceSession(path.read_bytes()[:500])
    with pytest.raises(croft.UnsupportedError, match="Novel: 1 use"):
        croft.InferenceSession(model_of("(float[1] x) => (y) { y = Novel(x) }").SerializeToString())


def test_packages_that_import_onnxruntime_get_croft(path):
    script = """if True:
        import croft, sys
        croft.replace_onnxruntime()
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
        assert onnxruntime.InferenceSession is croft.InferenceSession
        assert tuple(map(int, onnxruntime.__version__.split("."))) > (1, 19)
        try:
            onnxruntime.InferenceSession("absent.onnx")
        except NoSuchFile:
            print("caught")"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"caught\n"


def test_packages_find_the_version_and_the_modules_that_they_import():
    script = """if True:
        import croft, importlib.metadata, numpy, sys
        sys.path.clear()  # so that ONNX Runtime is not installed
        sys.path.append(importlib.__path__[0] + "/..")
        croft.replace_onnxruntime()
        croft.replace_onnxruntime()
        import onnxruntime
        from onnxruntime.capi._pybind_state import get_available_providers
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
        from onnxruntime.transformers.io_binding_helper import TypeHelper
        assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
        assert onnxruntime.get_version_string() == onnxruntime.__version__
        assert InferenceSession is croft.InferenceSession
        assert TypeHelper.ort_type_to_numpy_type("tensor(float)") is numpy.float32
        assert TypeHelper.ort_type_to_numpy_type("tensor(int64)") is numpy.int64"""
    subprocess.run([sys.executable, "-Werror", "-c", script], check=True)


def test_replacing_onnxruntime_after_its_import_warns():
    script = "import croft, onnxruntime; croft.replace_onnxruntime()"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert b"onnxruntime is already imported" in ended.stderr


def test_loose_arguments_that_onnx_runtime_allows():
    graph = "(float[n] x, float gain) => (float[n] y) { y = Mul(x, gain) }"
    contents, x = model_of(graph).SerializeToString(), np.float32([1, 2])
    session = croft.InferenceSession(contents, None, "CPUExecutionProvider", [])
    assert session._model_bytes == contents
    for gain in np.array(3, np.float32), np.float32([3]), [3.0]:
        agree(session, contents, {"x": x, "gain": gain})
        agree(session, contents, {"x": x, "gain": gain, "token_type_ids": None})
    with pytest.raises(ValueError, match=r"\(gain\) must be float32\[\], but is float32\[2\]"):
        session.run(None, {"x": x, "gain": x})


def test_load_takes_a_file_with_its_weights_and_results_by_name(path):
    model = croft.load(path, dims={"batch": 3})
    y = np.empty((3, 32), np.float32)
    placed, kept = model.run(FEED, out={"y": y}, keep=["picked"])
    assert placed is y and isinstance(kept, croft.DeviceArray)
    np.testing.assert_array_equal(kept.numpy(), y[:, [5, -1]])
    with pytest.raises(ValueError, match=r"no output 'z': it has \"y\" \(float32\[3, 32\]\)"):
        model.run(FEED, keep=["z"])
    digits = croft.load(f"{DIGITS}/model.mlir", weights=f"{DIGITS}/weights.safetensors")
    assert digits([[1, 1, 1], [0, 0, 1], [0, 1, 0], [0, 1, 0], [0, 1, 0]])[0] == 7


def test_an_input_with_no_rank_takes_that_of_each_call_even_if_the_file_is_gone(tmp_path):
    model = model_of("(float[1] x, float[n] b) => (y) { y = Add(x, b) }")
    model.graph.input[0].type.tensor_type.ClearField("shape")
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    session = croft.InferenceSession(save(tmp_path / "model.onnx", model))
    (tmp_path / "model.onnx").unlink()
    assert ports_of(session) == ports_of(onnxruntime.InferenceSession(model.SerializeToString()))
    for shape in (3,), (2, 3), (), (4, 3):
        feed = {"x": np.ones(shape, np.float32), "b": np.float32([1, 2, 3])}
        agree(session, model.SerializeToString(), feed)


def test_a_call_may_feed_an_initializer():
    contents = model_of(LAYER.replace("x, int64", "x, float[32, 32] w, int64")).SerializeToString()
    session = croft.InferenceSession(contents)
    assert ports_of(session) == ports_of(onnxruntime.InferenceSession(contents))
    for feed in FEED, FEED | {"w": np.eye(32, dtype=np.float32)}, FEED:
        agree(session, contents, feed)


def test_a_file_with_blocked_channels_needs_their_block(tmp_path):
    graph = """(float[1, 16, 1, 2] x) => (float[1, 16, 1, 2] y) {
      y = com.microsoft.nchwc.ReorderOutput<channels = 16>(x) }"""
    model = model_of(graph)
    model.opset_import.add(domain="com.microsoft.nchwc", version=1)
    path = save(tmp_path / "blocked.onnx", model)
    with pytest.raises(croft.InvalidError, match='"croft.channel_block", VALUE.$'):
        croft.InferenceSession(path)
    x = np.arange(32, dtype=np.float32).reshape(1, 16, 1, 2)
    options = croft.SessionOptions()
    options.add_session_config_entry("croft.channel_block", "8")
    [narrow] = croft.InferenceSession(path, options).run(None, {"x": x})
    for block, y in (8, narrow), (16, croft.load(path, channel_block=16)(x)):
        np.testing.assert_array_equal(y, x.reshape(-1, 2, block).swapaxes(1, 2).reshape(x.shape))
