"""IREE's llvm-cpu back end on its task runtime, or its Vulkan one, with the weights as parameters.

Were they left as arguments, data tiling would pack them again at every call.
"""

import hashlib
import importlib.metadata
import json
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from iree import runtime

from bench.engines import Library, Settings
from bench.folder import WEIGHTS, Tensor, load_arrays, model_path

# With its default limit on the stack, IREE refuses its own code for attention.
STACK_BYTES = 1 << 20
CPU_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    f"--iree-llvmcpu-stack-allocation-limit={STACK_BYTES}",
]
# Most ambitious first. The compiler fails on some models under each, and the next is then tried.
CPU_TUNINGS = [
    ["--iree-opt-level=O3", "--iree-opt-data-tiling", "--iree-llvmcpu-enable-ukernels=all"],
    ["--iree-opt-level=O2", "--iree-opt-data-tiling"],
    ["--iree-opt-level=O3"],
    ["--iree-opt-level=O2"],
]
VULKAN_FLAGS = ["--iree-hal-target-device=vulkan"]
VULKAN_TUNINGS = [["--iree-opt-level=O3"], ["--iree-opt-level=O2"], ["--iree-opt-level=O0"]]
MAIN = re.compile(r"func\.func public @main\((.*)\) -> (.*) \{$", re.MULTILINE)
ARGUMENT = re.compile(r"""%arg\d+: (tensor<[^ ]*>) loc\("(?:params\['([^']*)'\])?""")


def with_parameters(text: str) -> str:
    """Adds a function `run`, which takes the inputs and calls `main` with them and the weights."""
    main = MAIN.search(text)
    if not main:
        raise ValueError("the module has no main function as JAX writes it")
    declarations, loads, inputs = [], [], []
    arguments = ARGUMENT.findall(main[1])
    for index, (kind, weight) in enumerate(arguments):
        if weight:
            value = f'#flow.parameter.named<"model"::"{weight}"> : {kind}'
            declarations.append(f"util.global private @weight{index} = {value}")
            loads.append(f"%a{index} = util.global.load @weight{index} : {kind}")
        else:
            inputs.append(f"%a{index}: {kind}")
    result_types = re.findall(r"tensor<[^ ]*>", main[2])
    returned = ", ".join(result_types)
    results = ", ".join(f"%r{index}" for index in range(len(result_types)))
    passed = ", ".join(f"%a{index}" for index in range(len(arguments)))
    passed_types = ", ".join(kind for kind, _ in arguments)
    lines = [
        *declarations,
        f"func.func public @run({', '.join(inputs)}) -> ({returned}) {{",
        *loads,
        f"{results} = func.call @main({passed}) : ({passed_types}) -> ({returned})",
        f"return {results} : {returned}",
        "}",
        main[0].replace("public", "private", 1),
    ]
    return text[: main.start()] + "\n".join(lines) + text[main.end() :]


def run_compiler(text: str, flags: list[str], module: Path, seconds: float) -> dict[str, Any]:
    """Gives "seconds" or "error", or nothing if the time runs out."""
    command = [str(Path(sys.executable).with_name("iree-compile")), *flags, "-", "-o", str(module)]
    start = time.perf_counter()
    try:
        done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        return {}
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error" in line]
        return {"error": errors[0] if errors else f"iree-compile ended with {done.returncode}"}
    return {"seconds": time.perf_counter() - start}


def compile_tuned(
    text: str, flags: list[str], tunings: list[list[str]], module: Path, seconds: float
) -> dict[str, Any]:
    """The time that it gives is that of the one attempt that succeeded."""
    end = time.monotonic() + seconds
    for tuning in tunings:
        outcome = run_compiler(text, [*flags, *tuning], module, end - time.monotonic())
        if "error" not in outcome:
            break
    return outcome | {"tuning": " ".join(tuning)} if outcome else {"gave_up_seconds": seconds}


def copy_to_host(array: Any) -> Tensor:
    """IREE's own to_host hands Vulkan memory that is not aligned to a page, which it refuses."""
    device, source = array._device, array._buffer_view.get_buffer()
    staging = device.allocator.allocate_buffer(
        memory_type=int(runtime.MemoryType.HOST_LOCAL | runtime.MemoryType.DEVICE_VISIBLE),
        allowed_usage=int(runtime.BufferUsage.TRANSFER_TARGET | runtime.BufferUsage.MAPPING_SCOPED),
        allocation_size=source.byte_length(),
    )
    progress = device.create_semaphore(0)
    start, done = (runtime.HalFence.create_at(progress, at) for at in (0, 1))
    device.queue_copy(source, staging, wait_semaphores=start, signal_semaphores=done)
    done.wait()
    result: Tensor = staging.map().asarray(array._buffer_view.shape, array.dtype).copy()
    return result


class Runner(Library):
    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__(folder, settings)
        path = self.compiled_module()
        runtime.flags.parse_flags(
            f"--task_topology_group_count={settings.threads}",
            f"--task_worker_stack_size={2 * STACK_BYTES}",
        )
        config = runtime.Config("vulkan" if settings.vulkan else "local-task")
        weights = runtime.ParameterIndex()
        if (folder / WEIGHTS).exists():
            weights.load(str(folder / WEIGHTS))
        provider = weights.create_provider(scope="model")
        self.module = runtime.load_vm_modules(
            runtime.create_io_parameters_module(config.vm_instance, provider),
            runtime.VmModule.mmap(config.vm_instance, str(path)),
            config=config,
        )[-1]
        self.function = self.module["run"]
        self.inputs = [
            runtime.asdevicearray(config.device, array) for array in load_arrays(folder, "input")
        ]

    def compiled_module(self) -> Path:
        """The cache keeps failures too, since they take as long to repeat."""
        text = with_parameters(model_path(self.folder).read_text())
        processor = "x86-64-v3" if self.settings.avx2 else "host"
        flags, tunings = [*CPU_FLAGS, f"--iree-llvmcpu-target-cpu={processor}"], CPU_TUNINGS
        if self.settings.vulkan:
            flags, tunings = VULKAN_FLAGS, VULKAN_TUNINGS
        flags = ["--iree-input-type=stablehlo", *flags]
        features = re.findall(r"(?:flags|Features).*", Path("/proc/cpuinfo").read_text())[0]
        key = repr(
            (text, flags, tunings, features, importlib.metadata.version("iree-base-compiler"))
        )
        module = Path(self.settings.cache, f"{hashlib.sha256(key.encode()).hexdigest()}.vmfb")
        record = module.with_suffix(".json")
        # Less than the whole limit, so that there is time to record that it was passed.
        seconds = 0.9 * self.settings.time_limit_seconds
        outcome = json.loads(record.read_text()) if record.exists() else {}
        gave_up_sooner = outcome.get("gave_up_seconds", seconds) < seconds
        if not outcome or gave_up_sooner or self.settings.time_compile:
            record.unlink(missing_ok=True)
            outcome = compile_tuned(text, flags, tunings, module, seconds)
            record.write_text(json.dumps(outcome))
        if "gave_up_seconds" in outcome:
            raise TimeoutError(f"not compiled in {outcome['gave_up_seconds']:.0f} s")
        if "error" in outcome:
            raise RuntimeError(outcome["error"])
        self.facts["compile_seconds"] = outcome["seconds"]
        self.facts["flags"] = outcome["tuning"]
        return module

    def call(self) -> Any:
        return self.function(*self.inputs)

    def results(self) -> Sequence[Tensor]:
        results = self.call()
        fetch = copy_to_host if self.settings.vulkan else runtime.DeviceArray.to_host
        return [fetch(r) for r in (results if isinstance(results, tuple) else [results])]
