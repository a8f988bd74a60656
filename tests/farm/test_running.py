"""run and bench of a model's file, as real processes."""

import os

import numpy as np
import pytest
from harness import finish

PAIR = """
func.func public @main(%a: tensor<2x2xf32> loc("a"), %b: tensor<2x2xf32> loc("b"))
    -> (tensor<2x2xf32>, tensor<2x2xi1>) {
  %0 = stablehlo.subtract %a, %b : tensor<2x2xf32>
  %1 = stablehlo.compare LT, %a, %b : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xi1>
  return %0, %1 : tensor<2x2xf32>, tensor<2x2xi1>
}
"""
PAIR_INPUTS = ("--input=b=2x2xf32=2", "--input", "2x2xf32=[1 2][3 4.5]")
PAIR_RESULTS = "result[0]: 2x2xf32=[-1 0][1 2.5]\nresult[1]: 2x2xi1=[1 0][0 0]\n"


@pytest.fixture
def pair(tmp_path):
    (tmp_path / "a pair.mlir").write_text(PAIR)
    return tmp_path / "a pair.mlir"


@pytest.mark.parametrize("flag", ["--device=reference", "--device=vulkan", "--guard-pages"])
def test_a_file_runs_with_inputs_by_name_and_order(site, pair, flag):
    assert site.machine().run("run", pair, *PAIR_INPUTS, flag) == PAIR_RESULTS


def test_outputs_are_written_and_expectations_checked(site, pair, tmp_path):
    machine = site.machine()
    run = ("run", pair, *PAIR_INPUTS)
    assert machine.run(*run, f"--output=@{tmp_path}/0.npy", f"--output=@{tmp_path}/1.bin") == ""
    assert np.load(tmp_path / "0.npy").tolist() == [[-1, 0], [1, 2.5]]
    assert (tmp_path / "1.bin").read_bytes() == b"\1\0\0\0"
    first, second = machine.json(*run, f"--expected_output=@{tmp_path}/0.npy")["results"]
    assert (first["checked"], second["value"]) == (True, "2x2xi1=[1 0][0 0]")
    wrong = "--expected_output=2x2xf32=-1,0,1,2.6"
    assert "element 3 is 2.5, but 2.6 was expected" in machine.refuse(*run, wrong)
    machine.run(*run, wrong, "--tolerance=0.1")


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_arrays_as_numpy_saves_them_are_read_alike(site, pair, tmp_path, version):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array(file, np.array([[1, 3], [2, 4.5]], ">f4").T, version)
    inputs = (f"--input=@{tmp_path}/a.npy", "--input=2x2xf32=2")
    assert site.machine().run("run", pair, *inputs, "--device=reference") == PAIR_RESULTS


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--input=2x2xf32"], 1, 'missing input "b" (float32[2, 2])'),
        (
            ["--input=2x2xf32", "--input=4xf32"],
            1,
            "input 1 (b) must be 2x2xf32, but is 4xf32",
        ),
        (["--input=c=f32"], 1, '"c". The model has 2 inputs: "a" (float32[2, 2]), "b"'),
        (["--input=a=f32", "--input=a=f32"], 1, "given twice"),
        ([*PAIR_INPUTS, "--input=f32"], 1, "too many inputs"),
        ([*PAIR_INPUTS, "--output=a.npy"], 2, "@FILE"),
        (["--device=gpu"], 2, "unknown device"),
        (["--device=vulkan:99"], 1, "99"),
        (["--target=vulkan"], 2, "does not run"),
    ],
)
def test_a_wrong_call_is_refused_with_its_cause(site, pair, flags, status, words):
    assert words in site.machine().refuse("run", pair, *flags, status=status)


def test_bench_profiles_by_source_line_and_run_traces(site, network):
    machine = site.machine()
    network.path.write_text("// A comment.\n" * 100 + network.path.read_text())
    call = (*network.files, f"--input=@{network.input_path}")
    report = machine.json("bench", *call, "--calls=4", "--threads=3", "--profile")
    assert (report["calls"], report["threads"]) == (4, 3)
    assert 0 < report["min_ms"] <= report["median_ms"]
    assert report["min_ms"] <= report["mean_ms"] <= report["max_ms"]
    assert sum(row["share"] for row in report["profile"]) == pytest.approx(1)
    slowest = report["profile"][0]
    assert 102 <= slowest["line"] <= 105
    assert slowest["executable"] in machine.attempt("run", *call, "--trace").stderr


@pytest.mark.parametrize("device", ["--device=cpu", "--device=vulkan", "--guard-pages"])
@pytest.mark.parametrize("flags", [[], ["--resident"]])
def test_bench_checks_results_whose_size_only_a_call_tells(site, tmp_path, device, flags):
    path = tmp_path / "top.mlir"
    path.write_text("""
func.func public @main(%x: tensor<?xf32>, %k: tensor<i32>) -> (tensor<?xf32>, tensor<i32>) {
  %top:2 = stablehlo.custom_call @stablehlo.dynamic_top_k(%x, %k)
      : (tensor<?xf32>, tensor<i32>) -> (tensor<?xf32>, tensor<?xi32>)
  return %top#0, %k : tensor<?xf32>, tensor<i32>
}""")
    machine = site.machine()
    bench = ["bench", path, device, *flags, "--calls=2", "--input=5xf32=3,9,1,7,5"]
    machine.run(*bench, "--input=i32=0", "--expected_output=0xf32", "--expected_output=i32=0")
    bench.append("--input=i32=3")
    machine.run(*bench, "--expected_output=3xf32=9,7,5", "--expected_output=i32=3")
    assert "element 2 is 5" in machine.refuse(*bench, "--expected_output=3xf32=9,7,3")


def test_weights_cut_short_during_a_run_are_an_error(site, network, tmp_path):
    # An input that is a pipe holds the command still after it has mapped the weights.
    os.mkfifo(tmp_path / "pipe")
    process = site.machine().start("run", *network.files, f"--input=@{tmp_path}/pipe")
    with (tmp_path / "pipe").open("wb") as pipe:
        os.truncate(network.weights_path, 0)
        pipe.write(network.input_path.read_bytes())
    done = finish(process)
    assert (done.returncode, done.stdout) == (1, "")
    assert "changed while it was being read" in done.stderr
