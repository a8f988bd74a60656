"""The suite `int8`: --quantize=int8 on the ONNX models, beside the peers' f32."""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from bench import export_onnx
from bench.engines import Settings
from bench.folder import QUANTIZATION_MARGIN, load_arrays, model_path, relative_error
from bench.limits import SCRATCH
from bench.measure import CROFT, CROFT_INT8, measure
from bench.report import RUN, aligned, cell, number
from bench.suites import MODELS, exported

PARTS = [*export_onnx.MODELS]
PEERS = ["ONNX Runtime", "OpenVINO"]


def dynamic_error(folder: Path) -> float:
    """That of ONNX Runtime's quantize_dynamic, as it comes, in the first result."""
    import onnx
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    kept = SCRATCH / "int8" / f"{folder.name}.{onnxruntime.__version__}.txt"
    if not kept.exists():
        model = onnx.load(model_path(folder))
        del model.graph.value_info[:]  # it transposes weights, and would trip over their shapes
        with tempfile.TemporaryDirectory() as scratch:
            quantize_dynamic(model, f"{scratch}/model.onnx")
            session = onnxruntime.InferenceSession(f"{scratch}/model.onnx")
        names = [value.name for value in session.get_inputs()]
        results = session.run(None, dict(zip(names, load_arrays(folder, "input"), strict=True)))
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(str(relative_error(results[0], load_arrays(folder, "expected")[0])))
    return float(kept.read_text())


def markdown(parts: list[str], options: argparse.Namespace) -> str:
    threads = len(os.sched_getaffinity(0))
    settings = Settings(threads, options.time_limit, str(options.croft), str(SCRATCH / "iree"))
    engines = [CROFT_INT8, CROFT, *PEERS]
    lines = [["Time of a call, ms", *engines, "best peer / int8", "error", "`quantize_dynamic`'s"]]
    ratios = []
    for part in parts:
        folder = exported(MODELS[part], options.models)
        bound = dynamic_error(folder)
        found = measure(dict.fromkeys(engines, folder), settings, options.rounds, SCRATCH / "logs")
        ours = found[CROFT_INT8]
        if ours.fault or not ours.error <= QUANTIZATION_MARGIN * bound:
            raise SystemExit(f"{part}: {ours.reason or f'off by {ours.error:.2g} of its norm'}")
        ratios.append(min(found[p].run_ms for p in PEERS if not found[p].fault) / ours.run_ms)
        figures = [f"{ratios[-1]:.2f}x", f"{number(100 * ours.error)}%", f"{number(100 * bound)}%"]
        lines.append([part, *(cell(found[name], RUN) for name in engines), *figures])
        print(" ".join(lines[-1]), file=sys.stderr)
    mean = statistics.geometric_mean(ratios)
    return f"{aligned(lines)}\n\n- Best peer in f32 / croft in int8: geometric mean {mean:.2f}x."
