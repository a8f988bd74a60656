"""libcroft as a C program meets it."""

import os
import subprocess

import numpy as np
import pytest
from harness import BUILD, ROOT, TARGET
from models import Network

VALIDATION = {
    "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
    "VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
}


def symbols(*flags):
    lines = subprocess.check_output(["nm", *flags], text=True).splitlines()
    return {line.split()[-1].partition("@")[0] for line in lines if " " in line}


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
@pytest.mark.parametrize(("program", "model"), [("calls", "model"), ("donation", "state")])
@pytest.mark.usefixtures("state_model")
def test_calls(machine, program, model, device):
    machine.run("pull", model, f"--device={device}")
    command = [BUILD / f"tests/library_{program}", device]
    environment = {**machine.environment, **VALIDATION}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Validation" not in done.stdout


@pytest.mark.parametrize(
    ("source", "device", "libraries"),
    [
        ("cache", "cpu", ["libcroft", "libjansson"]),
        ("bundle", "cpu", ["libcroft", "libzip", "libz.so"]),
        ("farm", "cpu", ["libcroft"]),
        ("bundle", "vulkan", ["libcroft"]),
    ],
)
def test_each_allocation_may_fail(farm, tmp_path, source, device, libraries):
    network = Network(tmp_path, (8, 600))
    farm.admin.submit(network, "--target=vulkan")
    network.input.tofile(tmp_path / "input")
    network.expected().tofile(tmp_path / "result")
    machine = farm.machine()
    machine.run("pull", "net")
    machine.run("pull", "net", "-o", tmp_path / "net.zip")
    if source != "farm":
        del machine.environment["CROFT_FARM"]
    if "libzip" in libraries:
        machine.environment["ASAN_OPTIONS"] = "detect_leaks=0"  # it has some of its own
    machine.program = BUILD / "tests/scarce_memory"
    operand = tmp_path / "net.zip" if source == "bundle" else "net"
    allocations = machine.run(operand, device, tmp_path / "input", tmp_path / "result", *libraries)
    assert int(allocations) > 30


def test_a_donated_buffer_outlives_each_allocation_that_fails(site, tmp_path):
    (tmp_path / "double.mlir").write_text(
        """func.func @main(%x: tensor<2x?xf32>) -> tensor<2x?xf32> {
          %y = stablehlo.concatenate %x, %x, dim = 1
              : (tensor<2x?xf32>, tensor<2x?xf32>) -> tensor<2x?xf32>
          return %y : tensor<2x?xf32>
        }"""
    )
    x = np.arange(600, dtype=np.float32).reshape(2, 300)
    x.tofile(tmp_path / "input")
    np.tile(x, 2).tofile(tmp_path / "result")
    machine = site.machine()
    assert "\nstate s0" in machine.run("dump", tmp_path / "double.mlir", "--after=plan")
    machine.run("submit", tmp_path / "double.mlir", "--name=double", TARGET)
    machine.run("pull", "double")
    machine.program = BUILD / "tests/scarce_memory"
    machine.run("double", "cpu", tmp_path / "input", tmp_path / "result", "libcroft")


def test_the_libraries_show_only_their_own_names_and_cannot_print_or_exit():
    shown = symbols("--dynamic", "--defined-only", BUILD / "libcroft.so")
    assert "croft_model_call" in shown
    assert all(name.startswith("croft_") for name in shown)
    assert symbols("--extern-only", "--defined-only", BUILD / "libcroft.a") == shown
    needed = symbols("--dynamic", "--undefined-only", BUILD / "libcroft.so")
    assert not needed & {
        "exit",
        "_exit",
        "stdout",
        "stderr",
        "printf",
        "puts",
        "signal",
        "sigaction",
    }
    assert not any("LLVM" in name or "sqlite" in name for name in needed)
    if not any("__asan" in name for name in needed):
        assert os.path.getsize(BUILD / "libcroft.so") < 1_000_000
        assert os.path.getsize(BUILD / "libcroft.a") < 1_000_000


def test_bench_gives_the_same_results_from_tensors_left_on_the_device(machine):
    for device in ["cpu", "vulkan"]:
        flags = ["--function=add", "--input=3xi32=1,2,3", "--input=3xi32=5", f"--device={device}"]
        machine.run(
            "bench", "model", *flags, "--resident", "--calls=2", "--expected_output=3xi32=6,7,8"
        )


def test_the_example_runs_a_bundle_through_the_static_library(machine, tmp_path):
    digits = ROOT / "examples/digits"
    weights = f"--weights={digits}/weights.safetensors"
    machine.run("submit", digits / "model.mlir", weights, "--name=digits", TARGET)
    machine.run("pull", "digits", "-o", tmp_path / "digits.zip")
    command = [BUILD / "tests/example_read", tmp_path / "digits.zip"]
    assert subprocess.check_output(command, env=machine.environment).startswith(b"it is a 7 (")
