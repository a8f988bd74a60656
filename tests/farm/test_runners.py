"""`croft test` on real runners: who runs it, what fails it, and what it promotes."""

import contextlib
import json
import os
import pathlib
import signal

import pytest
from harness import CPU, TARGET, children, finish, message, wait_until
from models import Network

ENDLESS = """
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %r = stablehlo.while(%y = %x) : tensor<f32>
  cond {
    %c = stablehlo.compare EQ, %y, %y : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %c : tensor<i1>
  } do {
    %z = stablehlo.negate %y : tensor<f32>
    stablehlo.return %z : tensor<f32>
  }
  return %r : tensor<f32>
}
"""


def tagged(farm):
    return {row["tag"]: row["build"] for row in farm.admin.json("query", "SELECT * FROM tags")}


def refusal(farm, **order):
    """Why a test cannot start. Unlike `croft test`, it gives the runners no time to come."""
    order = {"function": "main", "inputs": [], "expected": [None], "on": [], **order}
    status, reply = farm.call("POST", "/v1/models/net/test", order)
    assert status == 409, reply
    return reply.decode()


def timing_process(runner):
    for pid in children(runner.pid):
        with contextlib.suppress(OSError):
            if b"\0bench\0" in pathlib.Path(f"/proc/{pid}/cmdline").read_bytes():
                return pid
    return None


class PuppetRunner:
    """A runner that does only what the test tells it."""

    def __init__(self, farm, hardware, **description):
        self.farm = farm
        self.session = {"session": os.urandom(32).hex()}
        self.description = {"name": hardware, "hardware": hardware, "device": "cpu", "threads": 1}
        self.description |= {"offers": CPU, "forced": "", "labels": [], "version": "0"}
        self.description |= description
        self.take(0)

    def leave(self):
        self.farm.ask("/v1/runs", {**self.session, "leaving": True})

    def take(self, wait_seconds=20):
        request = {**self.session, "runner": self.description, "wait_seconds": wait_seconds}
        request["checks_results"] = True
        return self.farm.ask("/v1/runs", request).get("job")

    def hand_in(self, job, shared=None):
        path = f"/v1/runs/{job['run']}"
        times = {"target": CPU, "median_ms": 1, "min_ms": 1, "memory_bytes": 1}
        body = {**self.session, "measured": times}
        if shared is not None:
            part = shared.tobytes().ljust(64, b"\0")
            self.farm.ask(f"{path}/parts", message({**self.session, "part": 0}, part))
            body["shared"] = [f"{'x'.join(map(str, shared.shape))}xf32"]
        return self.farm.ask(path, body)["held"]


def test_one_runner_of_each_kind_runs_it_and_labels_choose(farm, network):
    farm.admin.submit(network)
    farm.runner("a", "--label=lab")
    twin = farm.runner("b", "--label=shop")
    farm.runner("c", TARGET, "--label=shop")
    farm.runner("gpu", "--device=vulkan", "--label=gpu")
    test = ["test", "net", *network.test_flags(), "--json"]

    done = farm.admin.attempt(*test)
    assert done.returncode == 0 and "skipping the runner gpu" in done.stderr
    first, second = json.loads(done.stdout)
    assert first["runner"] in "ab" and second["runner"] == "c"
    assert first["passed"] and first["target"] == CPU and first["median_ms"] > 0
    assert 1 << 20 < first["memory_bytes"] < 1 << 30
    shown = farm.admin.json("show", "net")["runs"]
    assert shown == [first, second]
    assert farm.host.sql("SELECT count(*) FROM test_parts") == [(0,)]

    twin.terminate()
    assert finish(twin).returncode == 0
    assert "b (" in refusal(farm, on=["shop"])  # a is of its kind, and lacks the label
    farm.admin.run("forget", "b")
    assert [run["runner"] for run in farm.admin.json(*test, "--on=shop")] == ["c"]
    assert "--target=vulkan" in farm.admin.refuse(*test, "--on=gpu")
    online = farm.admin.json("query", "SELECT runner FROM runners WHERE online ORDER BY 1")
    assert [row["runner"] for row in online] == ["a", "c", "gpu"]
    assert farm.admin.json("query", "SELECT * FROM devices") == []


def test_a_test_that_cannot_be_run_is_refused_with_the_cause(farm, network):
    farm.admin.submit(network)
    test = ["test", "net", *network.test_flags()]
    assert "2x8xf32" in farm.admin.refuse("test", "net", "--input=3xf32")
    assert "no tag prdo" in farm.admin.refuse("test", "net:prdo")
    assert "such as 10%" in farm.admin.refuse(*test, "--max-slowdown=0.1", status=2)
    assert "needs --baseline" in farm.admin.refuse(*test, "--max-slowdown=10%", status=2)
    PuppetRunner(farm, "board")
    assert "baseline: net has no tag prdo" in farm.admin.refuse(*test, "--baseline=net:prdo")
    assert "no runner with the label phone" in refusal(farm, on=["phone"])
    assert "no runner other than those in --without" in refusal(farm, without=["board"])
    assert farm.admin.json("show", "net")["runs"] == []


def test_a_kind_that_is_offline_blocks_a_promotion_until_left_out_or_forgotten(farm, network):
    farm.admin.submit(network)
    farm.runner("cpu")
    kiosk = PuppetRunner(farm, "board", name="kiosk")
    assert "kiosk is connected" in farm.admin.refuse("forget", "kiosk")
    kiosk.leave()
    test = ["test", "net", *network.test_flags()]
    assert "kiosk (board) is offline since 20" in farm.admin.refuse(*test, "--promote=prod")
    assert tagged(farm) == {}
    assert "kiosk" in refusal(farm, without=["kioks"])
    [run] = farm.admin.json(*test, "--without=kiosk", "--promote=staging")
    assert run["runner"] == "cpu" and "kiosk" in refusal(farm)

    assert "or device called kioks" in farm.admin.refuse("forget", "kioks")
    farm.admin.run("forget", "kiosk")
    assert farm.admin.json("audit")[0]["subject"] == "kiosk"
    farm.admin.run(*test, "--promote=prod")
    assert tagged(farm) == {"staging": 1, "prod": 1}


def test_a_build_that_drops_a_kind_of_device_is_not_promoted_over_one_that_has_it(farm, network):
    farm.admin.submit(network, "--target=vulkan", "--tag=prod")
    farm.admin.submit(network)
    farm.runner("cpu")
    farm.runner("gpu", "--device=vulkan")
    test = ["test", "net@2", *network.test_flags(), "--promote=prod"]
    assert "gpu: net@2 has no variant" in farm.admin.refuse(*test) and tagged(farm) == {"prod": 1}
    farm.admin.run(*test, "--without=gpu")
    assert tagged(farm) == {"prod": 2}


@pytest.mark.parametrize(("flags", "downloads"), [([], 1), (["--cache-size=1"], 2)])
def test_a_runner_keeps_tested_builds_while_it_has_room(farm, network, flags, downloads):
    farm.runner("cpu", *flags)
    farm.admin.submit(network)
    for _ in range(2):
        farm.admin.run("test", "net", f"--input=@{network.input_path}", "--calls=1")
    pulls = farm.admin.json("query", "SELECT build FROM pulls WHERE downloaded_bytes > 0")
    assert len(pulls) == downloads


def test_which_offline_runners_a_test_needs(farm, network):
    farm.admin.submit(network)
    PuppetRunner(farm, "twin", name="first").leave()
    PuppetRunner(farm, "twin", name="second")
    PuppetRunner(farm, "restarted", threads=4).leave()
    PuppetRunner(farm, "restarted")
    PuppetRunner(farm, "gpu", offers="vulkan").leave()  # the build has no variant for it
    PuppetRunner(farm, "old board", name="localhost/cpu").leave()
    farm.host.sql("UPDATE runners SET expires = expires - 3600 WHERE hardware = 'old board'")
    PuppetRunner(farm, "new board", name="localhost/cpu")
    PuppetRunner(farm, "retired").leave()
    farm.host.sql("UPDATE runners SET expires = expires - 8 * 86400 WHERE name = 'retired'")
    text = refusal(farm)
    assert text.count("is offline") == 1 and "localhost/cpu (old board)" in text


def test_a_slower_build_is_not_promoted_and_history_names_the_kernel(farm, tmp_path):
    quick = Network(tmp_path / "quick", (8, 16, 16, 4))
    slow = Network(tmp_path / "slow", (8, 2048, 2048, 4))
    farm.runner("cpu")
    gate = ["--max-slowdown=100%", "--promote=prod"]
    farm.admin.submit(quick)
    done = farm.admin.attempt("test", "net@1", *quick.test_flags(), *gate)
    assert "no baseline" in done.stderr and "net:prod is now net@1" in done.stdout

    farm.admin.submit(slow)
    text = farm.admin.refuse("test", "net@2", *slow.test_flags(), *gate, "--baseline=net:prod")
    assert "slower than the baseline" in text and tagged(farm) == {"prod": 1}
    [row] = farm.admin.json("query", "SELECT * FROM latency WHERE slowdown_percent > 100")
    assert (row["build"], row["earlier_build"]) == (2, 1)
    assert row["kernel"].startswith("contraction_2x2048_") and row["kernel"] in text
    assert row["kernel_line"] in (4, 5)  # the second layer
    [latency] = farm.admin.json("diff", "net@1", "net@2")["latency"]
    assert latency["slower_kernel"]["name"] == row["kernel"]
    assert row["kernel"] in farm.admin.run("diff", "net@1", "net@2").rpartition("latency")[2]
    longest = "SELECT executable FROM kernel_times WHERE build = 2 ORDER BY ms DESC LIMIT 1"
    assert farm.admin.json("query", longest) == [{"executable": row["kernel"]}]


def test_runners_that_disagree_fail_a_test_with_no_expected_output(farm, network):
    farm.admin.submit(network)
    farm.runner("good")
    farm.runner("twin", TARGET)
    faulty = PuppetRunner(farm, "faulty")
    words = ["test", "net", f"--input=@{network.input_path}", "--calls=1", "--promote=prod"]
    testing = farm.admin.start(*words, "--json")
    faulty.hand_in(faulty.take(), network.expected() + 0.01)
    done = finish(testing)
    assert done.returncode == 1 and "on the runner faulty" in done.stderr
    assert "good: result[0] differs from the result" in done.stderr
    assert [run["passed"] for run in json.loads(done.stdout)] == [True, False, False]
    assert tagged(farm) == {}


def test_runners_may_differ_by_the_allowed_drift_unless_a_tolerance_is_given(farm, network):
    farm.admin.submit(network, "--tag=prod")
    farm.admin.submit(network)
    farm.runner("good")
    first = PuppetRunner(farm, "first")
    words = "test", "net", f"--input=@{network.input_path}", "--calls=1", "--baseline=net:prod"
    for flags, fault in [
        ([], "The drift between them is 0.0476: for a quantised build"),
        (["--max-drift=4%"], "the drift between them is 0.0476, and 0.04 is allowed"),
        (["--max-drift=5%", "--tolerance=1e-3"], "elements differ"),
        (["--max-drift=5%"], None),
    ]:
        testing = farm.admin.start(*words, *flags)
        first.hand_in(first.take(), (network.expected() * 1.05).astype("f"))
        done = finish(testing)
        assert fault in done.stderr if fault else done.returncode == 0, done.stderr


def test_a_tag_that_moved_during_the_test_stays_where_it_was_put(farm, network):
    for _ in range(3):
        farm.admin.submit(network)
    farm.admin.run("tag", "net@1", "prod")
    runner, stranger = PuppetRunner(farm, "board"), PuppetRunner(farm, "other")
    stranger.leave()
    farm.admin.run("forget", "other")
    testing = farm.admin.start("test", "net@3", *network.test_flags(), "--promote=prod")
    job = runner.take()
    farm.admin.run("tag", "net@2", "prod")
    assert not stranger.hand_in(job)
    assert runner.hand_in(job)
    done = finish(testing)
    assert done.returncode == 1 and "net:prod was moved" in done.stderr
    assert tagged(farm) == {"prod": 2}


def test_a_run_outlives_its_runner_and_the_coordinator(serve, network):
    farm = serve("--workers=1", "--lease-seconds=1")
    farm.admin.submit(network)
    lost = farm.runner("lost")
    wait_until(lambda: farm.host.sql("SELECT 1 FROM runners WHERE expires > seen + 5"))
    lost.send_signal(signal.SIGSTOP)
    testing = farm.admin.start("test", "net", *network.test_flags(), "--promote=prod")
    wait_until(lambda: farm.host.sql("SELECT 1 FROM runs WHERE state = 'running'"))
    farm.runner("spare")
    farm.kill()
    farm.start()
    done = finish(testing)
    assert done.returncode == 0 and "spare" in done.stdout and tagged(farm) == {"prod": 1}


def test_a_run_with_no_runner_left_fails(serve, network):
    farm = serve("--workers=1", "--lease-seconds=1")
    farm.admin.submit(network)
    runner = PuppetRunner(farm, "board")
    testing = farm.admin.start("test", "net", *network.test_flags())
    runner.take()
    assert "board: no runner of its kind is still connected" in finish(testing).stderr


def test_a_model_that_crashes_or_never_ends_fails_only_its_own_run(farm, tmp_path):
    (tmp_path / "endless.mlir").write_text(ENDLESS)
    farm.admin.run("submit", tmp_path / "endless.mlir", "--name=endless", TARGET)
    patient = farm.runner("patient", "--label=patient")
    hasty = farm.runner("hasty", "--label=hasty", "--job-seconds=1")
    test = ["test", "endless", "--calls=1"]
    assert "stopped after 1 seconds" in farm.admin.refuse(*test, "--input=f32=1", "--on=hasty")
    assert children(hasty.pid) == []

    testing = farm.admin.start(*test, "--input=f32=1", "--on=patient")
    os.kill(wait_until(lambda: timing_process(patient)), signal.SIGKILL)
    assert "patient: it crashed: Killed" in finish(testing).stderr
    assert farm.admin.json(*test, "--input=f32=nan", "--on=patient")[0]["passed"]


def test_a_cancelled_job_promotes_nothing_and_leaves_no_tensors(farm, network):
    farm.admin.submit(network)
    runner = PuppetRunner(farm, "board")
    testing = farm.admin.start("test", "net", *network.test_flags(), "--promote=prod")
    job = runner.take()
    testing.kill()
    testing.wait()
    assert runner.hand_in(job)

    def is_abandoned():
        farm.host.sql("UPDATE tests SET expires = 1")  # as if minutes had passed
        return not runner.take(0) and farm.host.sql("SELECT state FROM tests") == [("abandoned",)]

    wait_until(is_abandoned)
    assert farm.host.sql("SELECT count(*) FROM test_parts") == [(0,)] and tagged(farm) == {}
    assert farm.admin.json("show", "net")["runs"][0]["passed"] is None


def test_a_runner_trusts_only_the_keys_that_its_device_does(farm, network):
    farm.admin.submit(network)
    device = farm.machine()
    device.run("trust", "ab" * 32)
    device.start("runner").stderr.readline()
    test = ["test", "net", *network.test_flags()]
    assert "does not trust" in farm.admin.refuse(*test)
    device.run("trust", device.run("key").strip())
    farm.admin.run(*test)


def test_a_runs_memory_is_its_own_and_not_that_of_the_run_before(farm, tmp_path):
    vector = "tensor<?xf32>"
    body = f"%y = stablehlo.abs %x : {vector}\nreturn %y : {vector}"
    (tmp_path / "abs.mlir").write_text(f"func.func @main(%x: {vector}) -> {vector} {{\n{body}\n}}")
    farm.admin.run("submit", tmp_path / "abs.mlir", "--name=abs", TARGET)
    farm.runner("cpu")
    large, small = (
        farm.admin.json("test", "abs", f"--input={size}xf32=-1", "--calls=1")[0]["memory_bytes"]
        for size in (16_000_000, 0)
    )
    assert large - small > 120e6  # the input and the result
