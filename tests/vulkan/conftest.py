"""Runs small programs on Vulkan, under the validation layers and spirv-val."""

import json
import os
import pathlib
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
    def __init__(self, folder, driver=None):
        self.folder = folder
        self.model = folder / "model.mlir"
        self.environment = os.environ | VALIDATION | {"CROFT_HOME": str(folder / "home")}
        self.environment |= driver or {}

    def croft(self, *arguments, **environment):
        done = subprocess.run(
            [os.environ["CROFT"], *map(str, arguments)],
            env=self.environment | environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert "Validation" not in done.stdout + done.stderr
        return done

    def richest(self):
        """The target that states all that vulkan:0 offers."""
        devices = json.loads(self.croft("devices", "--json").stdout)
        return next(each["targets"][-1] for each in devices if each["device"] == "vulkan:0")

    def write(self, model):
        """A model is the text of StableHLO, or the bytes of ONNX."""
        is_text = isinstance(model, str)
        self.model = self.folder / ("model.mlir" if is_text else "model.onnx")
        self.model.write_bytes(model.encode() if is_text else model)

    def call(self, model, inputs, *flags):
        self.write(model)
        for number, value in enumerate(inputs):
            np.save(self.folder / f"input{number}.npy", value)
            flags += (f"--input=@{self.folder}/input{number}.npy",)
        return self.croft("run", self.model, "--device=vulkan", *flags)

    def compile(self, model, target, *flags):
        """Dumps it, and passes its modules through spirv-val."""
        self.write(model)
        dump = self.folder / "dump"
        shutil.rmtree(dump, ignore_errors=True)
        done = self.croft("dump", self.model, f"--target={target}", f"--to={dump}", *flags)
        assert done.returncode == 0, done.stderr
        modules = sorted(dump.glob("*.spv"))
        assert modules
        for module in modules:
            command = ["spirv-val", "--target-env", "vulkan1.1", module]
            subprocess.run(command, env=self.environment, check=True)

    def run(self, model, *inputs, results=1, target="vulkan", flags=()):
        """Returns the results, once every module has passed spirv-val."""
        paths = [self.folder / f"result{number}.npy" for number in range(results)]
        outputs = (f"--output=@{path}" for path in paths)
        done = self.call(model, inputs, f"--target={target}", "--trace", *outputs, *flags)
        assert done.returncode == 0, done.stderr
        self.trace = done.stderr
        self.compile(model, target, *flags)
        values = [np.load(path) for path in paths]
        return values[0] if results == 1 else values

    def listing(self, kind="", ending="spvasm"):
        """The text of the kernels of this kind that the last run dispatched."""
        numbers = sorted(set(re.findall(rf"dispatch e(\d+) {kind}", self.trace)))
        assert numbers, self.trace
        paths = (next(self.folder.glob(f"dump/e{int(n):03}-*.{ending}")) for n in numbers)
        return "".join(path.read_text() for path in paths)

    def dispatches(self):
        """The kind of each kernel that the last run dispatched, such as "contraction"."""
        return re.findall(r"dispatch e\d+ ([a-z]+)", self.trace)


@pytest.fixture(scope="session")
def richest(tmp_path_factory):
    return Vulkan(tmp_path_factory.mktemp("devices")).richest()


@pytest.fixture(params=["baseline", "richest"])
def target(request, richest):
    """Both are scheduled for a GPU, whatever the device."""
    return richest.replace("+software", "") if request.param == "richest" else "vulkan"


@pytest.fixture
def vulkan(tmp_path):
    return Vulkan(tmp_path)


@pytest.fixture
def gpu(request, tmp_path):
    """A device and its target, scheduled for a GPU. The parameter is "baseline", "richest", a
    target of integrated GPUs, or the shapes of cooperative matrices that the newer lavapipe is to
    list, as separate_memory.c takes them. The last two may name a size of subgroup."""
    mesa, driver = pathlib.Path(os.environ["NEWER_MESA"]), {}
    if request.param[0].isdigit():
        if not mesa.exists():
            pytest.skip("scripts/install adds a lavapipe with matrices where there is micromamba")
        driver = {
            "VK_ICD_FILENAMES": str(next(mesa.glob("share/vulkan/icd.d/lvp*.json"))),
            "VK_LAYER_PATH": f"{mesa}/share/vulkan/explicit_layer.d",
            "LD_LIBRARY_PATH": f"{mesa}/lib",
            "PATH": f"{mesa}/bin:{os.environ['PATH']}",
        }
        if request.param != "8x8x8,8x8x8":
            driver["MATRIX_SHAPES"] = request.param
            driver["LD_LIBRARY_PATH"] = f"{os.environ['SEPARATE_MEMORY']}:{mesa}/lib"
    if request.param.startswith("vulkan"):
        driver = {"LD_LIBRARY_PATH": os.environ["SEPARATE_MEMORY"], "INTEGRATED": "1"}
    if width := re.search(r"subgroup=(\d+)", request.param):
        driver["SUBGROUP"] = width[1]
    # Lavapipe would spend most of these tests optimising kernels that run once.
    device = Vulkan(tmp_path, driver | {"GALLIVM_PERF": "nopt"})
    device.target = request.param.replace("baseline", "vulkan")
    if not device.target.startswith("vulkan"):
        device.target = device.richest().replace("+software", "")
    return device
