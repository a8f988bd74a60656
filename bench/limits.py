"""The least time that this machine could take over a case: its arithmetic, or its reading."""

import dataclasses
import json
import math
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import openvino
from jax.extend.core import jaxprs_in_params
from safetensors import safe_open

from bench import export_decoder
from bench.engines.open_vino import read_static_model
from bench.export_attention import AttentionCall
from bench.export_decoder import DecoderCall
from bench.folder import WEIGHTS, load_arrays
from bench.nets.layers import Program
from bench.suites import Case

ROOT = Path(__file__).parent.parent
SCRATCH = ROOT / "build/bench"


class Work(NamedTuple):
    flops: float  # of matrix products and convolutions, computed directly
    bytes: float  # of inputs, results and weights, but for tables that only a gather reads


@dataclasses.dataclass(frozen=True)
class Machine:
    processor: str
    threads: int
    flops_per_second: float
    reads: list[tuple[int, float]]  # a working set's bytes, and bytes a second; smallest first

    def limit_ms(self, work: Work) -> float:
        # The best rate of any set from half this size up, so that the limit errs on the low side.
        rates = [rate for size, rate in self.reads if 2 * size > work.bytes]
        rate = max(rates, default=self.reads[-1][1])
        return 1e3 * max(work.flops / self.flops_per_second, work.bytes / rate)


def one_cpu_per_core() -> list[int]:
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text(), cpu)
    return list(cores.values())


def processor_name() -> str:
    """On Arm, /proc/cpuinfo has no name, and there are no families."""
    text = subprocess.check_output(["lscpu"], env={**os.environ, "LC_ALL": "C"}, text=True)
    facts = dict(re.findall(r"(?m)^ *(.*?): +(.*)$", text))
    numbers = "CPU family" in facts and f" (family {facts['CPU family']}, model {facts['Model']})"
    return f"{facts['Model name']}{numbers or ''}"


def measure_machine(avx2: bool) -> Machine:
    program = str(SCRATCH / "machine")
    flags = ["-O2", "-ffp-contract=fast", "-D_GNU_SOURCE", f"-I{ROOT}", "-pthread"]
    flags.append("-march=x86-64-v3" if avx2 else "-march=native")
    subprocess.run(["cc", *flags, str(ROOT / "bench/machine.c"), "-lm", "-o", program], check=True)
    rates = json.loads(subprocess.check_output([program]))
    return Machine(processor_name(), len(os.sched_getaffinity(0)), **rates)


def equation_flops(equation: Any) -> Iterator[float]:
    params = equation.params
    if equation.primitive.name == "dot_general":
        summed = params["dimension_numbers"][0][0]
        depth = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
        yield 2 * equation.outvars[0].aval.size * depth
    elif equation.primitive.name == "conv_general_dilated":
        kernel = equation.invars[1].aval
        depth = kernel.size / kernel.shape[params["dimension_numbers"].rhs_spec[0]]
        # The zeros that a transposed convolution puts between its inputs need no arithmetic.
        yield 2 * equation.outvars[0].aval.size * depth / math.prod(params["lhs_dilation"])
    for inner in jaxprs_in_params(params):
        yield params.get("length", 1) * jaxpr_flops(inner)


def jaxpr_flops(jaxpr: Any) -> float:
    return sum(flops for equation in jaxpr.eqns for flops in equation_flops(equation))


def jax_work(program: Program, folder: Path) -> Work:
    params = {}
    if (folder / WEIGHTS).exists():
        with safe_open(folder / WEIGHTS, "numpy") as weights:
            for name in weights.keys():
                shape = weights.get_slice(name).get_shape()
                params[name] = jax.ShapeDtypeStruct(shape, program.weight_type)
    with jax.enable_x64(program.wide_types):
        jaxpr = jax.make_jaxpr(program.apply)(params, *load_arrays(folder, "input")).jaxpr
    read_whole = {
        id(operand)
        for equation in jaxpr.eqns
        for operand in equation.invars[equation.primitive.name in ("gather", "slice") :]
    }
    values = [value for value in jaxpr.invars if id(value) in read_whole] + jaxpr.outvars
    return Work(jaxpr_flops(jaxpr), sum(v.aval.size * v.aval.dtype.itemsize for v in values))


def onnx_work(folder: Path) -> Work:
    """Counted on OpenVINO's reading of the file, which knows the shape of every value."""
    model = read_static_model(openvino.Core(), folder)
    flops = 0
    size = sum(a.nbytes for name in ("input", "expected") for a in load_arrays(folder, name))
    for node in model.get_ops():
        kind = node.get_type_name()
        if kind == "MatMul":
            depth = node.input(0).get_shape()[-2 if node.get_attributes()["transpose_a"] else -1]
            flops += 2 * math.prod(node.output(0).get_shape()) * depth
        elif kind == "Convolution":
            depth = math.prod(list(node.input(1).get_shape())[1:])
            flops += 2 * math.prod(node.output(0).get_shape()) * depth
        elif kind == "Constant":
            readers = node.output(0).get_target_inputs()
            if any(reader.get_node().get_type_name() != "Gather" for reader in readers):
                size += node.get_byte_size()
    return Work(flops, size)


def work_of(case: Case, folder: Path) -> Work:
    if isinstance(case.source, DecoderCall):
        return Work(*export_decoder.work(case.source, folder))
    if isinstance(case.source, AttentionCall):
        return Work(case.source.flops, sum(array.nbytes for array in load_arrays(folder, "input")))
    return jax_work(case.source, folder) if isinstance(case.source, Program) else onnx_work(folder)
