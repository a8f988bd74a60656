"""Runs small programs on Vulkan, under the validation layers and spirv-val."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

VALIDATION = {
    "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
    "VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
    # Newer layers warn that the setting above has a newer name.
    "VK_LAYER_MESSAGE_ID_FILTER": "0x7f1922d7",
}


class Vulkan:
    def __init__(self, folder):
        self.folder = folder
        self.model = folder / "model.mlir"

    def croft(self, *arguments, **environment):
        done = subprocess.run(
            [os.environ["CROFT"], *map(str, arguments)],
            env=os.environ | VALIDATION | {"CROFT_HOME": str(self.folder / "home")} | environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert "Validation" not in done.stdout + done.stderr
        return done

    def call(self, text, inputs, *flags):
        self.model.write_text(text)
        for number, value in enumerate(inputs):
            np.save(self.folder / f"input{number}.npy", value)
            flags += (f"--input=@{self.folder}/input{number}.npy",)
        return self.croft("run", self.model, "--device=vulkan", *flags)

    def run(self, text, *inputs, results=1, target="vulkan"):
        """Returns the results, once every module has passed spirv-val."""
        paths = [self.folder / f"result{number}.npy" for number in range(results)]
        done = self.call(
            text, inputs, f"--target={target}", "--trace", *(f"--output=@{p}" for p in paths)
        )
        assert done.returncode == 0, done.stderr
        self.trace = done.stderr
        dump = self.folder / "dump"
        shutil.rmtree(dump, ignore_errors=True)
        done = self.croft("dump", self.model, f"--target={target}", f"--to={dump}")
        assert done.returncode == 0, done.stderr
        modules = sorted(dump.glob("*.spv"))
        assert modules
        for module in modules:
            subprocess.run(["spirv-val", "--target-env", "vulkan1.1", module], check=True)
        values = [np.load(path) for path in paths]
        return values[0] if results == 1 else values

    def dispatches(self):
        """The kind of each kernel that the last run dispatched, such as "contraction"."""
        return re.findall(r"dispatch e\d+ ([a-z]+)", self.trace)


@pytest.fixture(scope="session")
def richest(tmp_path_factory):
    """The target that states all that vulkan:0 offers."""
    devices = json.loads(
        Vulkan(tmp_path_factory.mktemp("devices")).croft("devices", "--json").stdout
    )
    return next(each["targets"][-1] for each in devices if each["device"] == "vulkan:0")


@pytest.fixture(params=["baseline", "richest"])
def target(request, richest):
    """Both are scheduled for a GPU, whatever the device."""
    return richest.replace("+software", "") if request.param == "richest" else "vulkan"


@pytest.fixture
def vulkan(tmp_path):
    return Vulkan(tmp_path)
