"""An x86-64 farm with devices of both architectures. scripts/test-aarch64 runs this."""

import hashlib
import json
import pathlib
import sys

import numpy as np
import pytest

TESTS = pathlib.Path(__file__).resolve().parents[1]
sys.path += [str(TESTS / folder) for folder in ("farm", "cpu", "decoders")]

import families  # noqa: E402
from harness import ROOT, Farm, Site  # noqa: E402
from network import Network  # noqa: E402

# What each of qemu's processors gets by default, of a model in floats and of a quantised one.
PROCESSORS = {
    "cortex-a72": ("aarch64", "aarch64"),
    "cortex-a76": ("aarch64", "aarch64+dotprod"),
    "max": ("aarch64", "aarch64+dotprod+i8mm"),
}


def write_resnet(folder):
    """A stem and two bottleneck blocks. Returns the flags that submit it, and its inputs."""
    network = Network()

    def layer(x, features, size):
        return network.batch_norm(network.convolution(x, features, size))

    def relu(x):
        return network.map("maximum", x, network.spread(network.weight(np.float32(0)), [], x))

    x = relu(layer(network.input(network.numbers(1, 14, 14, 3)), 64, 7))
    for _ in range(2):
        inner = relu(layer(relu(layer(x, 32, 1)), 32, 3))
        x = relu(network.map("add", x, layer(inner, 64, 1)))
    flat = network.operation("reshape", [x], "", (1, 14 * 14 * 64))
    (folder / "resnet.mlir").write_text(network.text(network.dense(flat, 10)))
    return [folder / "resnet.mlir"], network.inputs


def write_llama(folder):
    """The same for a Llama in 4 bits, and a prompt."""
    config = families.config_of("llama")
    tokens = families.TOKENS[None, :21]
    shape = 1, config["num_key_value_heads"], 32, families.head_size(config)
    caches = [np.zeros(shape, np.float16)] * (2 * families.LAYERS)
    inputs = [tokens, np.arange(21)[None], np.array([[20]]), *caches]
    return [families.write_folder(folder / "llama", config), "--quantize=q4_0"], inputs


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    made = Farm(site, "--workers=2")
    yield made
    made.stop()
    site.close()


def arm_machine(farm, processor, **variables):
    machine = farm.machine(QEMU_CPU=processor, **variables)
    machine.program = ROOT / "scripts/croft-aarch64"
    return machine


def input_flags(folder, inputs):
    for number, array in enumerate(inputs):
        np.save(folder / f"input{number}.npy", array)
    return [f"--input=@{folder}/input{number}.npy" for number in range(len(inputs))]


def first_result(machine, folder, count, *words):
    machine.run("run", *words, *(f"--output=@{folder}/result{i}.npy" for i in range(count)))
    return np.load(folder / "result0.npy")


def held_variants(machine):
    objects = (path.read_bytes() for path in machine.home.rglob("objects/*"))
    return {hashlib.sha256(data).hexdigest() for data in objects if data.startswith(b"\x7fELF")}


@pytest.mark.parametrize(
    ("name", "write", "tolerance"), [("resnet", write_resnet, 1e-4), ("llama", write_llama, 2e-2)]
)
def test_devices_that_follow_one_tag_fetch_only_their_own_variants(
    farm, tmp_path, name, write, tolerance
):
    model, inputs = write(tmp_path)
    is_quantised = name == "llama"
    build = farm.admin.json("submit", *model, f"--name={name}", "--tag=prod")["build"]
    words = f"{name}:prod", *input_flags(tmp_path, inputs)
    results = len(inputs) - 2 if is_quantised else 1
    expected = first_result(farm.machine(), tmp_path, results, *words, "--device=reference")

    devices = [(farm.machine(), None)]
    devices += [(arm_machine(farm, cpu), gets[is_quantised]) for cpu, gets in PROCESSORS.items()]
    for device, wanted in devices:
        target = device.json("pull", words[0])["target"]
        assert target == wanted if wanted else target.startswith("x86-64")
        sql = f"SELECT variant FROM executables WHERE build = {build} AND target = '{target}'"
        assert held_variants(device) == {row["variant"] for row in farm.admin.json("query", sql)}
        found = first_result(device, tmp_path, results, *words, "--guard-pages")
        np.testing.assert_allclose(found, expected, 0, tolerance * np.abs(expected).max())


def test_a_runner_on_arm_takes_part_in_a_test(farm, tmp_path):
    model, inputs = write_resnet(tmp_path)
    farm.admin.run("submit", *model, "--name=tested")
    flags = input_flags(tmp_path, inputs)
    first_result(farm.machine(), tmp_path, 1, "tested", *flags, "--device=reference")
    farm.runner("desk")
    token = farm.ask("/v1/tokens", {"scope": "run"})["token"]
    runner = arm_machine(farm, "cortex-a76", CROFT_TOKEN=token).start("runner", "--name=pi")
    assert "takes tests" in (line := runner.stderr.readline()), line
    flags += [f"--expected_output=@{tmp_path}/result0.npy", "--calls=1", "--json"]
    runs = {run["runner"]: run for run in json.loads(farm.admin.run("test", "tested", *flags))}
    assert runs["desk"]["passed"] and runs["pi"]["passed"]
    assert (runs["pi"]["target"], runs["pi"]["hardware"]) == ("aarch64", "Arm Cortex-A76")
