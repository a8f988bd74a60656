"""NVIDIA's client, as its own examples use it."""

import asyncio

import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio
from harness import TARGET
from hosts import Host
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

TYPES = {"i1": np.bool_, "f16": np.float16, "f32": np.float32, "f64": np.float64}
TYPES |= {f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)}
TYPES |= {f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)}
TYPES |= {"bf16": ml_dtypes.bfloat16}
SQUARE = """func.func @main(%x: tensor<?x4xf32> loc("x")) -> tensor<?x4xf32> {
  %y = stablehlo.multiply %x, %x : tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}"""
X = np.array([[1, -4, 2, 3], [5, 0, 7, 6]], np.float32)


def echo():
    types = [f"tensor<3x{name}>" for name in TYPES]
    arguments = ", ".join(f"%a{i}: {kind}" for i, kind in enumerate(types))
    values = ", ".join(f"%a{i}" for i in range(len(types)))
    results = ", ".join(types)
    return f"func.func @main({arguments}) -> ({results}) {{ return {values} : {results} }}"


@pytest.fixture(scope="module")
def address(site):
    machine = site.machine()
    for name, text in {"square": SQUARE, "echo": echo()}.items():
        (site.folder / "model.mlir").write_text(text)
        machine.run("submit", site.folder / "model.mlir", f"--name={name}", TARGET)
    with Host(machine, "square", "echo") as host:
        yield f"127.0.0.1:{host.port}"


@pytest.fixture
def client(address):
    with triton.InferenceServerClient(address, concurrency=8) as opened:
        yield opened


def tensor(name, array, binary=True):
    made = triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    return made.set_data_from_numpy(array, binary_data=binary)


def test_health_and_descriptions(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("square") and client.is_model_ready("square", "1")
    assert not client.is_model_ready("square", "2") and not client.is_model_ready("other")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    metadata = client.get_model_metadata("square")
    assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}]
    assert metadata["outputs"][0]["name"] == "output0" and metadata["versions"] == ["1"]
    config = client.get_model_config("square")
    assert config["max_batch_size"] == 32
    assert config["input"] == [{"name": "x", "data_type": "TYPE_FP32", "dims": [4]}]
    assert client.get_model_config("echo")["max_batch_size"] == 0
    assert [model["name"] for model in client.get_model_repository_index()] == ["square", "echo"]


@pytest.mark.parametrize("binary", [True, False])
def test_every_type_keeps_its_extremes(client, binary):
    inputs, outputs, arrays = [], [], []
    for number, (name, dtype) in enumerate(TYPES.items()):
        if name == "i1":
            values = [True, False, True]
        elif "f" in name:
            values = [
                ml_dtypes.finfo(dtype).max,
                ml_dtypes.finfo(dtype).smallest_subnormal,
                -np.inf,
            ]
        else:
            values = [np.iinfo(dtype).min, np.iinfo(dtype).max, 1]
        arrays.append(np.array(values, dtype))
        as_binary = binary or name == "bf16"  # the client has no other form of it
        inputs.append(tensor(f"input{number}", arrays[-1], as_binary))
        outputs.append(triton.InferRequestedOutput(f"output{number}", as_binary))
    result = client.infer("echo", inputs[::-1], outputs=outputs[::-1])
    for number, array in enumerate(arrays):
        assert result.as_numpy(f"output{number}").tolist() == array.tolist()


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_the_options_of_a_call(client, compression):
    result = client.infer(
        "square",
        [tensor("x", X)],
        model_version="1",
        request_id="seven",
        priority=1,
        timeout=1000000,
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    assert result.get_response()["id"] == "seven"
    np.testing.assert_array_equal(result.as_numpy("output0"), X * X)


@pytest.mark.parametrize("binary", [True, False])
def test_classification(client, binary):
    output = triton.InferRequestedOutput("output0", binary, class_count=2)
    classes = client.infer("square", [tensor("x", X)], outputs=[output]).as_numpy("output0")
    assert classes.astype(str).tolist() == [["16.0:1", "9.0:3"], ["49.0:2", "36.0:3"]]


def test_many_calls_at_once_and_their_statistics(client):
    def statistics():
        [entry] = client.get_inference_statistics("square")["model_stats"]
        return np.array([entry["inference_count"], entry["inference_stats"]["success"]["count"]])

    before = statistics()
    calls = [client.async_infer("square", [tensor("x", X + i)]) for i in range(20)]
    for i, call in enumerate(calls):
        np.testing.assert_array_equal(call.get_result().as_numpy("output0"), (X + i) ** 2)
    assert (statistics() - before).tolist() == [40, 20]
    assert len(client.get_inference_statistics()["model_stats"]) == 2


def test_the_asyncio_client(address):
    async def call():
        async with tritonclient.http.aio.InferenceServerClient(address) as client:
            assert await client.is_server_ready()
            return await client.infer("square", [tensor("x", X)])

    np.testing.assert_array_equal(asyncio.run(call()).as_numpy("output0"), X * X)


def test_errors_come_as_the_client_s_exceptions(client):
    with pytest.raises(InferenceServerException, match=r'\[400\] input "x": its "datatype" must'):
        client.infer("square", [tensor("x", X.astype(np.float64))])
    with pytest.raises(InferenceServerException, match="404.*the models are square, echo"):
        client.infer("other", [tensor("x", X)])
    shared = triton.InferInput("x", X.shape, "FP32").set_shared_memory("region", X.nbytes)
    with pytest.raises(InferenceServerException, match="not support shared memory"):
        client.infer("square", [shared])
