"""Models straight from JAX. `scripts/test-packages jax` installs what these need, and runs them."""

import os
import subprocess
import sys

import croft
import jax
import jax.numpy as jnp
import numpy as np
import pages
import pytest
from harness import CPU, ROOT, TARGET

pytestmark = pytest.mark.usefixtures("own_process")


def apply(state, x):
    for layer in state["layers"]:
        x = jnp.tanh(x @ layer["kernel"] + layer["bias"].astype(jnp.float32))
    return {"sum": x.sum(-1) * state["scale"], "x": x}


def make_params(seed):
    normal = np.random.default_rng(seed).normal
    layers = [
        {"kernel": jnp.array(normal(size=(8, 8))), "bias": jnp.array(normal(size=8), jnp.bfloat16)}
        for _ in range(2)
    ]
    return {"layers": layers, "scale": jnp.float32(1 + seed), "unused": jnp.ones(3)}


def assert_agrees(build, params, x):
    for got, wanted in zip(croft.load(build)(x), jax.tree.leaves(apply(params, x)), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-5)


def test_a_lowered_function_takes_its_parameters_as_weights():
    x = jnp.ones((3, 8))
    for seed in range(2):
        params = make_params(seed)
        build = croft.submit(jax.jit(apply).lower(params, x), params, name="net")
        assert (build.compiled == 0) == (seed == 1)
        assert_agrees(build, params, x)
    with pytest.raises(croft.InvalidError, match="one array"):
        croft.submit(jax.jit(jnp.dot).lower(x, x.T), x, name="dot")
    with pytest.raises(TypeError, match="lower"):
        croft.submit(apply, params, name="net")


def test_an_exported_function_keeps_its_dynamic_sizes():
    params = make_params(0)
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 8"), jnp.float32)
    build = croft.submit(jax.export.export(jax.jit(apply))(params, rows), params, name="net")
    for count in [1, 7]:
        assert_agrees(build, params, np.ones((count, 8), np.float32))


@pytest.mark.parametrize("name", ["int8", "q8_0"])
def test_stacked_weights_are_quantised_through_a_scan_and_a_cast(name):
    def apply_layers(params, x):
        def layer(x, w):
            return jnp.tanh(x.astype(jnp.bfloat16) @ w.astype(jnp.bfloat16)).astype(x.dtype), None

        return jax.lax.scan(layer, x, params["w"])[0]

    random = np.random.default_rng(0)
    params = {"w": random.normal(0, 0.125, (20, 64, 64)).astype(np.float32)}
    x = random.normal(size=(9, 64)).astype(np.float32)
    lowered = jax.jit(apply_layers).lower(params, x)
    build = croft.submit(lowered, params, name="scan", targets=CPU, quantize=name)
    assert build.uploaded_bytes < params["w"].nbytes / 3
    exact = np.asarray(apply_layers(params, x))
    assert np.linalg.norm(croft.load(build)(x) - exact) < 0.08 * np.linalg.norm(exact)


def test_a_scan_over_layers_updates_a_donated_cache_in_place():
    def step(cache, x, at):
        def layer(x, own):
            own = own.at[at].set(x)
            return x + own.mean(0), own

        return jax.lax.scan(layer, x, cache)

    cache, x = np.ones((3, 50, 8), np.float32), np.arange(8, dtype=np.float32)
    lowered = jax.jit(step, donate_argnums=0).lower(cache, x, np.int32(7))
    model = croft.load(croft.submit(lowered, name="step"))
    got = model.run([model.device.put(cache), x, 7], donate=[0])
    for result, wanted in zip(got, step(cache, x, 7), strict=True):
        np.testing.assert_allclose(result, wanted, 1e-5)
    assert model.state[0] == 1
    assert model.copied_bytes < cache[0].nbytes


def test_the_example_says_what_transformers_says_with_the_same_model():
    folder = ROOT / "examples/generate"
    subprocess.run([sys.executable, folder / "export.py", TARGET], check=True)
    command = [folder / "generate.py", "What is the capital of France?", "--tokens=30"]
    assert subprocess.check_output([sys.executable, *command], text=True) == (
        "The capital of France is Paris. Paris is a city located in the northern part of the "
        "country, and it is known for its historical landmarks, cultural\n"
    )


def test_the_manual_exports_and_submits_from_jax(machine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    params, x = make_params(0), np.ones((3, 8), np.float32)
    names = {"apply": apply, "params": params, "x": x, "croft": croft}
    export, dynamic = pages.blocks("docs/models", "python")
    exec(export, names)
    build = croft.submit("model.mlir", weights="model.safetensors", name="net")
    assert_agrees(build, params, x)
    exec(pages.blocks("docs/libraries", "python")[1], names)
    assert_agrees(names["build"], params, x)

    exec(dynamic, names := {"jax": jax, "jnp": jnp, "apply": jnp.add, "params": np.int32(1)})
    (tmp_path / "dynamic.mlir").write_text(names["text"])
    assert "?x?xi32" in machine.run("check", tmp_path / "dynamic.mlir")


def test_the_manual_embeds_sentences_with_a_model_from_the_hub(machine, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    [script] = pages.blocks("docs/onnx", "sh")
    script = script.replace("pip install", f"PATH='{os.path.dirname(sys.executable)}':$PATH #")
    assert pages.shell(machine, script, tmp_path).endswith(pages.blocks("docs/onnx", "")[0])


def test_arrays_go_in_and_out_through_dlpack():
    x = jnp.arange(6, dtype=jnp.bfloat16).reshape(2, 3)
    model = croft.load(croft.submit(jax.jit(jnp.negative).lower(x), name="negative"))
    [kept] = model.run([x], keep=[0])
    np.testing.assert_array_equal(jax.dlpack.from_dlpack(kept), -x, strict=True)
    with pytest.raises(croft.InvalidError, match="writable"):
        model.run([x], out={0: jnp.zeros_like(x)})
