"""Inputs that declare no rank, initializers that a call overrides, and other frameworks' files."""

import io
import json
import pickle
import subprocess
import zipfile

import cases
import numpy as np
import onnx
import pytest
from croft_command import CPU, CROFT


@pytest.fixture
def unranked(tmp_path):
    text = (
        "(float[3] shift, float[] x, float[] scale) => (y) { s = Mul(x, scale) y = Add(s, shift) }"
    )
    return cases.parse(text).save(tmp_path)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_run_takes_ranks_from_its_inputs(croft, unranked, device):
    def run(*values):
        return croft("run", unranked, f"--device={device}", *(f"--input={v}" for v in values))

    assert run("3xf32=1", "3xf32=1,2,3", "f32=2").endswith("3xf32=3 5 7\n")
    assert run("x=f32=2", "3xf32=1", "2x1xf32=1,2").endswith("2x3xf32=[3 3 3][5 5 5]\n")


def test_run_takes_ranks_from_an_archive(croft, unranked, tmp_path):
    np.savez(tmp_path / "in.npz", np.ones(3, "f4"), np.ones((1, 1, 3), "f4"), scale=np.float32(2))
    assert "1x1x3xf32" in croft("run", unranked, f"--input=@{tmp_path}/in.npz")


def test_submit_takes_ranks_from_a_flag(croft, unranked):
    assert "axes with --rank=x=N" in croft.refusal("submit", unranked, "--name=ranked", CPU)
    croft("submit", unranked, "--name=ranked", CPU, "--rank=x=2", "--rank=scale=0", "--dim=x.1=3")
    inputs = ["--input=3xf32=1", "--input=1x3xf32=1,2,3", "--input=f32=2"]
    assert croft("run", "ranked", *inputs).endswith("1x3xf32=[3 5 7]\n")


@pytest.mark.parametrize(
    ("flag", "status", "message"),
    [
        ("--rank=x", 2, "such as x=2"),
        ("--rank=x=17", 2, "a rank up to 16"),
        ("--rank=z=1", 1, "no input tensor called z"),
        ("--rank=shift=2", 1, "has rank 1"),
        ("--override=x", 1, "no initializer called x"),
    ],
)
def test_a_wrong_flag_is_named(croft, unranked, flag, status, message):
    assert message in croft.refusal("check", unranked, flag, status=status)


@pytest.fixture
def with_defaults(tmp_path):
    """One default is large enough to be stored as a weight, and the other is in the source."""
    text = """(float[400] gain, float[1] x, float[1] shift) => (y) {
        g = ReduceMax(gain) s = Mul(x, g) y = Add(s, shift) }"""
    model = cases.parse(text).model()
    for name, array in {"gain": np.full(400, 2, "f4"), "shift": np.float32([10])}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_run_overrides_the_initializers_that_it_is_given(croft, with_defaults):
    def run(*values):
        return croft("run", with_defaults, *(f"--input={value}" for value in values))

    assert run("1xf32=3").endswith("=16\n")
    assert run("1xf32=3", "gain=400xf32=5").endswith("=25\n")
    assert run("shift=1xf32=1", "x=1xf32=3").endswith("=7\n")


def test_submit_overrides_the_initializers_that_a_flag_names(croft, with_defaults):
    croft("submit", with_defaults, "--name=overridden", CPU, "--override=gain")
    assert croft("run", "overridden", "--input=400xf32=5", "--input=1xf32=3").endswith("=25\n")


def archive(*names):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as file:
        for name in names:
            file.writestr(name, "")
    return data.getvalue()


def safetensors():
    """The first byte of its length is that of an ONNX file."""
    header = json.dumps({"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}).ljust(0x108)
    return len(header).to_bytes(8, "little") + header.encode() + b"\0"


@pytest.mark.parametrize(
    ("name", "contents", "what", "command"),
    [
        ("m.pt2", archive("m/archive_format", "m/data.pkl"), "torch.export", "torch.export.load"),
        ("m.pt", archive("m/data.pkl", "m/constants.pkl"), "TorchScript", "torch.jit.load"),
        ("m.pt", archive("m/data.pkl"), "PyTorch checkpoint", "torch.onnx.export"),
        ("m.pth", pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch", "torch.onnx.export"),
        ("m.keras", archive("config.json", "model.weights.h5"), "Keras", "format='onnx'"),
        ("m.h5", b"\x89HDF\r\n\x1a\n\0", "HDF5", "format='onnx'"),
        ("m.tflite", b"\x1c\0\0\0TFL3\0", "TensorFlow Lite", "tf2onnx.convert --tflite"),
        ("m.onnx", b"\x14\0\0\0ORTM\0", "ONNX Runtime's own", "the .onnx file"),
        ("m.safetensors", safetensors(), "safetensors", "--weights"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_frameworks_file_is_named(croft, tmp_path, name, contents, what, command):
    (tmp_path / name).write_bytes(contents)
    for words in (["run", name], ["submit", name, "--name=foreign"]):
        done = subprocess.run(
            [CROFT, *words],
            cwd=tmp_path,
            env=croft.environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 1
        assert what in done.stderr and command in done.stderr


def test_a_refusal_gives_the_names_of_the_axes_of_a_file_or_a_build(croft, tmp_path):
    path = cases.parse("(int64[batch, 3] ids, bool[batch] keep) => (y) { y = Neg(ids) }").save(
        tmp_path
    )
    croft("submit", path, "--name=axes", CPU)
    for model in path, "axes":
        refusal = croft.refusal("run", model)
        assert 'missing inputs "ids" (int64[batch, 3]), "keep" (bool[batch])' in refusal
