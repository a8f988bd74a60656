"""The manual's chart: each engine's speed on each model, as a share of the machine's limit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bench.measure import CROFT
from bench.report import Row, engines_of, number

COLORS = {
    CROFT: "#d55e00",
    "XLA": "#0072b2",
    "IREE": "#56b4e9",
    "ONNX Runtime": "#009e73",
    "OpenVINO": "#999999",
}
BAR_HEIGHT = 0.27


def draw_row(axes: Any, position: int, row: Row) -> None:
    drawn = {engine: found for engine, found in row.engines.items() if engine in COLORS}
    for index, (engine, measurement) in enumerate(drawn.items()):
        run_ms = measurement.figure("run_ms")
        share = 100 * row.limit_ms / run_ms if run_ms else 0
        middle = position + (index - (len(drawn) - 1) / 2) * BAR_HEIGHT
        bar = axes.barh(middle, share, BAR_HEIGHT, color=COLORS[engine])
        label = f"{number(run_ms)} ms" if run_ms else f"{engine}: {measurement.fault}"
        axes.bar_label(bar, [label], padding=3, fontsize=8)


def draw(rows: Sequence[Row], path: Path) -> None:
    figure = Figure(figsize=(8, 1.2 + 0.55 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for position, row in enumerate(rows):
        draw_row(axes, position, row)
    axes.axvline(100, color="black", linewidth=0.8, linestyle=":")
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.margins(x=0.1, y=0.02)
    axes.invert_yaxis()
    axes.set_xlabel("speed, % of the machine's limit (longer is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    keys = [
        Patch(color=COLORS[engine], label=engine) for engine in engines_of(rows) if engine in COLORS
    ]
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "croft"}):
        figure.savefig(path, metadata={"Date": None})
