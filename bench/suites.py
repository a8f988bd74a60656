"""Which cases there are, where each is kept, and how it is exported."""

import dataclasses
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from bench import export_attention, export_decoder, export_int8, export_jax, export_onnx
from bench.export_attention import AttentionCall
from bench.export_decoder import DecoderCall
from bench.export_int8 import Int8Model
from bench.export_onnx import HubModel
from bench.measure import PEERS
from bench.nets import matmul, others, standard, sweep
from bench.nets.layers import Program


@dataclasses.dataclass(frozen=True)
class Case:
    path: Path  # within the folder of models
    source: Program | HubModel | DecoderCall | AttentionCall | Int8Model
    original: "Case | None" = None  # whose model file this one runs on other inputs, or quantises
    static_twin: "Case | None" = None  # what the peers run in place of a symbolic module
    more_peers: tuple[str, ...] = ()  # than its suite has

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def format(self) -> str:
        return "JAX" if isinstance(self.source, Program) else "ONNX"


@dataclasses.dataclass(frozen=True)
class Suite:
    cases: list[Case]
    peers: tuple[str, ...] = tuple(PEERS)
    turn_seconds: float = 1.0
    avx2: bool = False
    vulkan: bool = False
    headline: bool = False  # also shows memory and one thread, and has a chart


def cases_of(
    folder: str, sources: Mapping[str, Program | HubModel | AttentionCall]
) -> dict[str, Case]:
    return {name: Case(Path(folder, name), source) for name, source in sources.items()}


MODELS = cases_of("", standard.MODELS) | cases_of("", export_onnx.MODELS)

HUB_QUANTIZED = Case(Path("onnx_minilm_quantized"), export_onnx.QUANTIZED_MINILM)


def variations() -> list[Case]:
    static = cases_of("variations", standard.VARIATIONS)
    cases = list(static.values())
    for length in standard.MINILM_LENGTHS:
        path = Path("variations", f"minilm_symbolic{length}")
        twin = static[f"minilm_length{length}"]
        cases.append(Case(path, standard.symbolic_minilm(length), static_twin=twin))
    for name, (original, shape) in export_onnx.VARIATIONS.items():
        model = dataclasses.replace(export_onnx.MODELS[original], shape=shape)
        cases.append(Case(Path("variations", name), model, original=MODELS[original]))
    return cases


def int8_files() -> list[Case]:
    return [
        Case(Path(name), model, None if model.side else MODELS[model.network], None, ("OpenVINO",))
        for name, model in export_int8.MODELS.items()
    ]


def decoders() -> list[Case]:
    cases = []
    for calls in export_decoder.CALLS:
        first = Case(Path(calls[0].name), calls[0])
        cases += [first, *(Case(Path(call.name), call, original=first) for call in calls[1:])]
    return cases


def attention() -> list[Case]:
    spellings = (export_attention.PROGRAMS, export_attention.OPERATORS)
    return [case for sources in spellings for case in cases_of("attention", sources).values()]


# IREE cannot compile the other two for Vulkan.
IREE_VULKAN_MODELS = ("resnet50", "mobilenet_v2", "llama_step", "lstm")

SUITES = {
    "models": Suite([*MODELS.values()], headline=True),
    "variations": Suite(variations()),
    "avx2": Suite([*MODELS.values()], avx2=True),
    "quantized": Suite([*int8_files(), HUB_QUANTIZED], ("ONNX Runtime",)),
    "decoders": Suite(decoders(), ("ONNX Runtime",)),
    "vulkan": Suite([MODELS[name] for name in IREE_VULKAN_MODELS], ("IREE",), vulkan=True),
    "others": Suite([*cases_of("others", others.OTHERS).values()]),
    "attention": Suite(attention(), ("XLA", "ONNX Runtime")),
    "matmul": Suite([*cases_of("matmul", matmul.MATMULS).values()], ("XLA",), 0.2),
    "sweep": Suite([*cases_of("sweep", sweep.SWEEP).values()], ("XLA",), 0.1),
}


def exported(case: Case, models: Path) -> Path:
    """Returns the case's folder. It appears whole or not at all, and is never written again."""
    folder = models / case.path
    if folder.exists():
        return folder
    original = exported(case.original, models) if case.original else None
    print(f"exporting {case.name}", file=sys.stderr)
    draft = folder.with_name(f".{case.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    if isinstance(case.source, Program):
        export_jax.export(case.source, draft)
    elif isinstance(case.source, DecoderCall):
        export_decoder.export(case.source, original, draft)
    elif isinstance(case.source, AttentionCall):
        export_attention.export(case.source, draft)
    elif isinstance(case.source, Int8Model):
        export_int8.export(case.source, original, draft)
    elif original:
        export_onnx.export_variation(case.source, original, draft)
    else:
        export_onnx.export(case.source, draft)
    return draft.rename(folder)
