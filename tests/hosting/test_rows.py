"""The compiler's proof that rows are independent.

A case of rows.txt is as tests/onnx/cases.py says. Its `axes` are those that the plan must give the
rows of its inputs and results. With none, nothing may be proved.

    python test_rows.py FIRST COUNT   checks more random graphs
"""

import pathlib
import re
import sys
import tempfile

import conftest  # noqa: F401
import numpy as np
import onnx
import pytest
from harness import TARGET, temporary_site

import cases  # isort: skip
import differential  # isort: skip

BLOCKS = re.split(r"^# ", pathlib.Path(__file__).with_name("rows.txt").read_text(), flags=re.M)[1:]


def proved_axes(plan):
    found = re.search(r"^independent rows along (.*)", plan, re.M)
    return found and found[1]


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.partition("\n")[0])
def test_a_case(site, tmp_path, block):
    case = cases.parse(block.partition("\n")[2])
    plan = site.machine().run("dump", case.save(tmp_path), TARGET, "--after=plan")
    assert proved_axes(plan) == case.settings.get("axes")


def test_a_dump_says_where_rows_mix(site, tmp_path):
    text = "(float[n, 4] x) => (float[n, 4] y) { h = Exp(x) y = Softmax<axis = 0>(h) }"
    graph = site.machine().run("dump", cases.parse(text).save(tmp_path), "--after=independence")
    assert "rows may depend on each other at line 2" in graph


def check_random_graph(machine, folder, seed):
    """If rows are proved independent, ONNX Runtime must find them so. Returns whether it could."""
    graph, outputs, refusal = differential.generate(seed)
    model, feed = graph.model(outputs, np.float32)
    onnx.save(model, folder / "model.onnx")
    axes = proved_axes(
        machine.attempt("dump", folder / "model.onnx", TARGET, "--after=plan").stdout
    )
    if refusal or not axes or not all(array.size for array in feed.values()):
        return False
    inputs, results = (
        [None if axis == "none" else int(axis) for axis in side.split()]
        for side in axes.split("->")
    )
    row_axes = {name: axis for name, axis in zip(feed, inputs, strict=True) if axis is not None}
    counts = {feed[name].shape[axis] for name, axis in row_axes.items()}
    if len(counts) > 1:
        return False

    def run(rows):
        picked = {name: feed[name].take(rows, axis) for name, axis in row_axes.items()}
        return differential.run_whole(model, feed | picked)

    rows = [0, counts.pop() - 1, 0]
    try:
        together = run(rows)
    except (differential.Fail, differential.InvalidArgument):
        return False  # it broadcasts less than croft does
    alone = [run([row]) for row in rows]
    for axis, joined, *parts in zip(results, together, *alone, strict=True):
        wanted = parts[1] if axis is None else np.concatenate(parts, axis)
        assert joined.shape == wanted.shape, seed
        # ONNX Runtime sums in another order for another size.
        scale = np.abs(wanted * 1.0).max(initial=0, where=np.isfinite(wanted))
        np.testing.assert_allclose(joined * 1.0, wanted * 1.0, 0, 1e-4 * scale, err_msg=str(seed))
    return True


def test_onnx_runtime_agrees_on_random_graphs(site, tmp_path):
    machine = site.machine()
    assert sum(check_random_graph(machine, tmp_path, seed) for seed in range(200)) >= 10


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    with temporary_site() as made, tempfile.TemporaryDirectory() as name:
        seeds = range(first, first + count)
        checked = sum(check_random_graph(made.machine(), pathlib.Path(name), s) for s in seeds)
    print(f"{checked} of {count} graphs were proved and checked")
