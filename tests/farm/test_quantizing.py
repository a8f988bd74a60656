"""--quantize on a farm: what is recorded, cached and rebuilt. tests/onnx has its arithmetic."""

import hashlib
import json

import numpy as np
import pytest
from models import Network

WIDTHS = (256, 64, 16)


def result(machine, network, *words):
    path = network.path.with_name("output.npy")
    machine.run("run", *words, f"--input=@{network.input_path}", f"--output=@{path}")
    return np.load(path)


@pytest.mark.parametrize("name", ["int8", "q4_k"])
def test_a_quantised_build_is_recorded_cached_and_reproduced(farm, tmp_path, name):
    admin, network = farm.admin, Network(tmp_path, WIDTHS)
    plain = admin.submit(network)
    built = admin.submit(network, f"--quantize={name}")
    assert built["uploaded_bytes"] < plain["uploaded_bytes"] / 3
    assert [admin.json("show", f"net@{n}")["quantize"] for n in (1, 2)] == [None, name]
    assert f"quantize  {name}" in admin.run("show", "net")
    diff = admin.json("diff", "net@1", "net@2")
    assert diff["quantize_changed"] and not diff["source_changed"]
    assert f"quantization changed from none to {name}" in admin.run("diff", "net@1", "net@2")
    first = result(admin, network, "net@2")
    assert 1e-4 < np.abs(first - network.expected()).max() < 0.2

    assert admin.json("rebuild", "net@2")["compiled"] == 0
    assert not admin.json("diff", "net@2", "net@3")["quantize_changed"]
    assert (result(admin, network, "net@3") == first).all()
    reference = result(admin, network, "net@3", "--device=reference")
    np.testing.assert_allclose(reference, first, atol=1e-5)
    farm.host.run("verify", "--rebuild")

    retrained = admin.submit(Network(tmp_path, WIDTHS, seed=1), f"--quantize={name}")
    assert retrained["compiled"] == 0 and retrained["uploaded_bytes"] > 0


def test_a_baseline_shows_what_quantising_cost(farm, tmp_path):
    network = Network(tmp_path, WIDTHS)
    farm.runner("cpu")
    farm.admin.submit(network)
    test = ["test", "net", "--baseline=net@1", f"--input=@{network.input_path}", "--calls=2"]
    drifts = []
    for name in "q8_0", "q4_0":
        farm.admin.submit(network, f"--quantize={name}")
        drifts.append(farm.admin.json(*test)[0]["drift"])
    assert 0 < drifts[0] < 0.02 < drifts[1]
    assert "drift" in farm.admin.refuse(*test, "--max-drift=2%")


def test_a_project_names_each_model_s_format(site, tmp_path):
    machine, network = site.machine(), Network(tmp_path, WIDTHS)
    model = {"name": "net", "model": network.path.name, "weights": network.weights_path.name}
    project = tmp_path / "croft.json"
    project.write_text(json.dumps({"models": [model | {"quantize": "q4_0"}]}))
    machine.run("submit", project, "--target=x86-64-v2")
    assert machine.json("show", "net")["quantize"] == "q4_0"
    assert "only to a model's file" in machine.refuse("run", "net", "--quantize=int8", status=2)
    project.write_text(json.dumps({"models": [model | {"quantize": ["q4_0", "int8"]}]}))
    assert "expected a string" in machine.refuse("submit", project)


BASES = ["x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64", "vulkan"]
VNNI = ["x86-64-v3+avxvnni", "x86-64-v4+avx512vnni"]
ARM = ["aarch64+dotprod", "aarch64+dotprod+i8mm"]


def variants(machine, build, target):
    sql = f"SELECT digest, variant FROM executables WHERE build = {build} AND target = '{target}'"
    return {(row["digest"], row["variant"]) for row in machine.json("query", sql)}


@pytest.mark.parametrize("element", ["bf16", "f16"])
def test_bf16_products_get_their_instructions_by_default(site, tmp_path, element):
    machine, path, matrix = site.machine(), tmp_path / "square.mlir", f"tensor<4x4x{element}>"
    path.write_text(f"""func.func @main(%x: {matrix}) -> {matrix} {{
        %y = stablehlo.dot %x, %x : ({matrix}, {matrix}) -> {matrix}
        return %y : {matrix}
    }}""")
    machine.run("submit", path, "--name=square")
    added = (
        ["x86-64-v4+avx512bf16+avx512vnni", "aarch64+dotprod+i8mm+bf16"]
        if element == "bf16"
        else []
    )
    assert machine.json("show", "square")["targets"] == BASES + added


def test_integer_products_get_vnni_by_default_and_other_kernels_are_compiled_once(site, tmp_path):
    machine, network = site.machine(), Network(tmp_path, WIDTHS)
    network.path.write_text(network.path.read_text().replace("<2x", "<32x"))
    machine.run("submit", *network.files, "--name=net")
    assert machine.json("show", "net")["targets"] == BASES
    assert machine.json("rebuild", "net", *(f"--target={name}" for name in VNNI))["compiled"] == 0

    built = machine.json("submit", *network.files, "--name=net", "--quantize=int8")
    assert machine.json("show", "net")["targets"] == BASES + VNNI + ARM
    found = {target: variants(machine, built["build"], target) for target in BASES + VNNI + ARM}
    levels = [found[BASES[1]] | found[VNNI[0]], found[BASES[2]] | found[VNNI[1]]]
    levels += [found[BASES[0]], found["aarch64"] | found[ARM[0]] | found[ARM[1]], found["vulkan"]]
    assert built["compiled"] + built["cached"] == sum(map(len, levels))
    for plain, target in zip(BASES[1:3], VNNI, strict=True):
        assert found[target] & found[plain] and found[target] - found[plain]
        # What the farm shares is what a compiler told of the features makes.
        folder = tmp_path / target
        flags = ["--quantize=int8", f"--target={target}", "--after=all", f"--to={folder}"]
        machine.run("dump", *network.files, *flags)
        made = {hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.rglob("*.o")}
        assert made == {variant for _, variant in found[target]}
        assert any("vpdpbusd" in path.read_text() for path in folder.rglob("*.s"))


def test_a_shared_kernel_s_miss_is_not_blamed_on_its_target(site, tmp_path):
    machine = site.machine()
    for edits in {}, {1: "abs"}:
        network = Network(tmp_path, edits=edits)
        machine.run("submit", *network.files, "--name=net", f"--target={VNNI[0]}")
    misses = machine.json("diff", "net@1", "net@2")["misses"]
    assert [miss["reason"] for miss in misses] == ["new executable"]
