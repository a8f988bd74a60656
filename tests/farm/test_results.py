"""What `croft test` holds a build's results against, and where its values come from."""

import numpy as np
import pytest
from harness import CPU, TARGET, message
from models import write_safetensors

SCALE = """
func.func @main(%w: tensor<4xf32> loc("w"), %x: tensor<4xf32> loc("x")) -> tensor<4xf32> {
  %0 = stablehlo.multiply %w, %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}
"""
DIFFERENCE = """
!t = tensor<?xf32>
func.func @main(%a: !t loc("a"), %b: !t loc("b")) -> !t {
  %0 = stablehlo.subtract %a, %b : !t
  return %0 : !t
}
"""
FILL = """
func.func @main(%x: tensor<f32>) -> tensor<17000000xf32> {
  %0 = stablehlo.broadcast_in_dim %x, dims = [] : (tensor<f32>) -> tensor<17000000xf32>
  return %0 : tensor<17000000xf32>
}
"""
TEST = "test", "net", "--input=4xf32=1", "--calls=1"


def submit(farm, text, *flags, weight=None):
    path = farm.site.folder / "model.mlir"
    path.write_text(text)
    if weight is not None:
        write_safetensors(path.with_suffix(".safetensors"), {"w": np.float32(weight)})
        flags += (f"--weights={path.with_suffix('.safetensors')}",)
    return farm.admin.json("submit", path, "--name=net", TARGET, *flags)["build"]


def promoted(farm):
    return [row["build"] for row in farm.admin.json("query", "SELECT build FROM tags")]


def test_a_value_that_is_not_finite_where_the_baselines_is_fails(farm):
    farm.runner("cpu")
    submit(farm, SCALE, "--tag=prod", weight=[1, 2, -np.inf, np.nan])
    for value in np.nan, np.inf, -np.inf:
        submit(farm, SCALE, weight=[1, value, -np.inf, np.nan])
        text = farm.admin.refuse(*TEST, "--promote=prod")
        assert "where the baseline's is finite, in 1 of 4 elements; the first is element 1" in text
    assert promoted(farm) == [1]
    farm.admin.run(*TEST, "--baseline=net:prod", "--expected_output=4xf32=1,-inf,-inf,nan")


def test_a_baseline_excuses_no_nan(farm):
    farm.runner("cpu")
    submit(farm, SCALE, "--tag=prod", weight=[1, 2, -np.inf, np.nan])
    submit(farm, SCALE, weight=[1, 2, -np.inf, np.nan])
    assert "for finite inputs" in farm.admin.refuse(*TEST, "--promote=prod")
    build = submit(farm, SCALE, weight=[1, 2, -np.inf, 4])
    text = farm.admin.refuse(*TEST, "--promote=prod", "--max-drift=1%")
    assert "The baseline's is NaN or infinite" in text and promoted(farm) == [1]
    farm.admin.run(*TEST, "--promote=prod")
    assert promoted(farm) == [build]


def test_a_build_is_its_own_baseline_only_once_it_is_released(farm):
    farm.runner("cpu")
    submit(farm, SCALE, "--tag=prod", weight=[1, 2, 3, 4])
    submit(farm, SCALE, "--tag=staging", weight=[9, 2, 3, 4])
    for baseline in "net", "net@2", "net:staging":
        words = *TEST, f"--baseline={baseline}", "--max-drift=1%", "--promote=prod"
        assert "is net@2, the build under test" in farm.admin.refuse(*words)
    assert "the build under test" in farm.admin.refuse(*TEST, "--baseline=net")
    for flags in [], ["--baseline=net:staging"]:
        farm.admin.run(*TEST, *flags, "--max-drift=0", "--promote=staging")


def test_with_no_baseline_only_a_mask_may_be_infinite(farm):
    farm.runner("cpu")
    for weight in [1, 2, 3, np.nan], [np.inf] * 4:
        submit(farm, SCALE, weight=weight)
        assert "for finite inputs" in farm.admin.refuse(*TEST, "--promote=prod")
    build = submit(farm, SCALE, weight=[1, 2, 3, -np.inf])
    assert farm.admin.json(*TEST, "--promote=prod")[0]["drift"] is None
    assert promoted(farm) == [build]


def test_drift_is_reported_and_bounded_whatever_is_masked(farm):
    farm.runner("cpu")
    submit(farm, SCALE, "--tag=prod", weight=[3, 4, -1e8, -1e8])
    submit(farm, SCALE, weight=[3.375, 3.5, -1e8, -1e8])
    assert farm.admin.json(*TEST, "--baseline=net@1")[0]["drift"] == pytest.approx(0.125)
    text = farm.admin.refuse(*TEST, "--promote=prod", "--max-drift=10%")
    assert "drift of 0.125 from the baseline's, and 0.1 is allowed" in text
    assert promoted(farm) == [1]
    assert "DRIFT" in farm.admin.run(*TEST, "--promote=prod", "--max-drift=0.13")
    assert promoted(farm) == [2]
    rows = farm.admin.json("query", "SELECT drift FROM runs")
    assert [row["drift"] for row in rows] == pytest.approx([0.125] * 3)
    assert "needs --baseline" in farm.admin.refuse(*TEST, "--max-drift=1", status=2)
    assert "such as 0.01" in farm.admin.refuse(*TEST, "--max-drift=much", status=2)


def test_drift_is_the_relative_norm_of_the_error_and_notices_a_lost_mask(farm):
    farm.runner("cpu")
    for before, after, drift in [
        ([12, -5, 0, 0.001], [12, -5, 0.13, 0.001], 0.01),
        ([200, 400, 400, 800], [210, 400, 400, 800], 0.01),
        ([3, 4, -1e4, -1e9], [3, 4, -1e4, 0], 1),
        ([3, 4, -1e4, -1e9], [3, 4, -5e3, -1e9], 0.5),
        ([0, 0, 0, 0], [0, 0, 0, 1e-6], 1e-4),
    ]:
        baseline = submit(farm, SCALE, weight=before)
        submit(farm, SCALE, weight=after)
        [run] = farm.admin.json(*TEST, f"--baseline=net@{baseline}")
        assert run["drift"] == pytest.approx(drift, rel=1e-4), (before, after)


def test_the_sample_stands_in_for_inputs_that_are_not_given(farm):
    farm.runner("cpu")
    test = "test", "net", "--calls=1"
    submit(farm, DIFFERENCE)
    assert "missing inputs" in farm.admin.refuse(*test)
    submit(farm, DIFFERENCE, "--sample=2xf32=5,7", "--sample=2xf32=1,2")
    farm.admin.run(*test, "--expected_output=2xf32=4,5")
    farm.admin.run(*test, "--input=1xf32=3", "--input=1xf32=1", "--expected_output=1xf32=2")
    assert 'missing input "b"' in farm.admin.refuse(*test, "--input=2xf32")


def test_a_baseline_that_takes_other_inputs_fails_only_a_test_that_asks_for_it(farm):
    farm.runner("cpu")
    submit(farm, DIFFERENCE, "--tag=prod")
    submit(farm, SCALE, weight=[1, 2, 3, 4])
    assert "the baseline net@1" in farm.admin.refuse(*TEST, "--promote=prod", "--max-drift=1")
    done = farm.admin.attempt(*TEST, "--promote=prod")
    assert done.returncode == 0 and "had no baseline" in done.stderr and promoted(farm) == [2]


def test_large_results_are_compared_and_stay_on_their_runner(farm):
    farm.runner("cpu")
    submit(farm, FILL, "--tag=prod")
    test = "test", "net", "--input=f32=3", "--calls=1"
    assert farm.admin.json(*test, "--baseline=net:prod")[0]["drift"] == 0
    assert farm.metric("received_bytes_total") < 1e6
    assert "17000000 of 17000000" in farm.admin.refuse(*test, "--expected_output=17000000xf32=4")


def test_tensors_of_several_parts_reach_each_runner_whole(farm, tmp_path):
    farm.runner("first")
    farm.runner("second", TARGET)
    submit(farm, DIFFERENCE)
    a, b = np.random.default_rng(0).normal(size=(2, 1_200_001)).astype(np.float32)
    np.savez(tmp_path / "inputs.npz", b=b, a=a)
    np.save(tmp_path / "expected.npy", a - b)
    test = "test", "net", f"--input=@{tmp_path}/inputs.npz", "--calls=1"
    farm.admin.run(*test, f"--expected_output=@{tmp_path}/expected.npy")
    assert [run["passed"] for run in farm.admin.json(*test)] == [True, True]
    assert farm.host.sql("SELECT shared FROM runs WHERE shared NOT NULL") == [('["1200001xf32"]',)]
    assert farm.host.sql("SELECT count(*) FROM test_parts") == [(0,)]


def test_values_come_from_one_npz_or_safetensors_file(site, tmp_path):
    (tmp_path / "model.mlir").write_text(DIFFERENCE)
    a, b = np.float32([5, 7]), np.float32([1, 2])
    np.savez(tmp_path / "by name.npz", b=b, a=a.astype(">f4"))
    np.savez_compressed(tmp_path / "in order.npz", a, b)
    write_safetensors(tmp_path / "both.safetensors", {"b": b, "a": a})
    np.savez(tmp_path / "half.npz", b=b)
    np.savez(tmp_path / "stray.npz", a=a, b=b, c=b)
    machine = site.machine()
    run = "run", tmp_path / "model.mlir", "--device=reference"
    for name in "by name.npz", "in order.npz", "both.safetensors":
        assert machine.run(*run, f"--input=@{tmp_path / name}").endswith("=4 5\n")
    half = f"--input=@{tmp_path}/half.npz"
    assert machine.run(*run, half, "--input=2xf32=5,7").endswith("=4 5\n")
    machine.run(*run, half, "--input=2xf32=2,4", f"--expected_output=@{tmp_path}/half.npz")
    assert "missing input" in machine.refuse(*run, half)
    assert 'unknown input "c"' in machine.refuse(*run, f"--input=@{tmp_path}/stray.npz")
    np.savez(tmp_path / "empty.npz")
    write_safetensors(tmp_path / "empty.safetensors", {})
    for kind in "npz", "safetensors":
        words = *run, half, "--input=2xf32"
        empty, output = tmp_path / f"empty.{kind}", tmp_path / f"out.{kind}"
        assert "holds no tensors" in machine.refuse(*words, f"--expected_output=@{empty}")
        assert "a .npy or .bin file" in machine.refuse(*words, f"--output=@{output}", status=2)
        assert not output.exists()
    whole = (tmp_path / "half.npz").read_bytes()
    for damaged, cause in (whole[:-30], "cut short"), (whole.replace(b.tobytes(), bytes(8)), "CRC"):
        (tmp_path / "half.npz").write_bytes(damaged)
        assert cause in machine.refuse(*run, half, "--input=2xf32")


@pytest.mark.parametrize(
    ("element", "masks", "wrong"),
    [
        ("bf16", ["-1e9"], "-4000,2500"),
        ("f32", ["-1e8"], "2.51,-1.5"),
        ("f16", ["-65504"], "2.6,-1.5"),
        ("f32", ["1e4"], "2.51,-1.5"),
        ("f32", ["-9998.5", "-10003", "-20001"], "2.51,-1.5"),
        ("f32", ["-1e4", "-1e8", "-3e38"], "2.51,-1.5"),
    ],
)
def test_masked_elements_do_not_widen_the_tolerance_of_the_rest(
    site, tmp_path, element, masks, wrong
):
    kind = f"tensor<32x{element}>"
    text = f"func.func @main(%x: {kind}) -> {kind} {{\nreturn %x : {kind}\n}}"
    (tmp_path / "model.mlir").write_text(text)
    rest = ",".join(masks * (30 // len(masks)))
    run = "run", tmp_path / "model.mlir", "--device=reference"
    run += (f"--expected_output=32x{element}=2.5,-1.5,{rest}",)
    machine = site.machine()
    machine.run(*run, f"--input=32x{element}=2.5002,-1.5,{rest}")
    assert "not as expected" in machine.refuse(*run, f"--input=32x{element}={wrong},{rest}")


def test_a_runner_or_a_client_of_the_last_release_is_told_to_upgrade(farm):
    submit(farm, DIFFERENCE)
    runner = {"name": "a", "hardware": "a", "device": "cpu", "threads": 1, "offers": CPU}
    runner |= {"forced": "", "labels": [], "version": "0.1.0"}
    order = {"function": "main", "inputs": ["1xf32"], "results": 1, "on": []}
    for path, body in [
        ("/v1/runs", {"session": "ab" * 32, "runner": runner}),
        ("/v1/models/net/test", message(order, bytes(4))),
    ]:
        status, reply = farm.call("POST", path, body)
        assert status == 501 and b"upgrade it" in reply
