"""The way of a model from CI to a fleet and back, with real processes all along."""

import json

from harness import CPU, TARGET, finish
from models import Network


def test_a_model_is_released_retrained_guarded_rolled_back_and_outlives_the_farm(farm, tmp_path):
    def member(scope, **variables):
        token = farm.admin.run("token", "create", f"--scope={scope}", f"--name={scope}").strip()
        return farm.machine(CROFT_TOKEN=token, **variables)

    ci, device = member("submit"), member("read", CROFT_DEVICE_NAME="till")
    farm.runner("cpu")
    farm.runner("gpu", "--device=vulkan")
    widths = 1024, 512, 512, 64
    first, retrained = Network(tmp_path / "first", widths), Network(tmp_path / "next", widths)

    def release(network, flags):
        """Submits it, and has the runners decide whether it goes to prod."""
        built = ci.submit(network, "--target=vulkan")
        words = "test", f"net@{built['build']}", *flags, "--promote=prod", "--json"
        return built, ci.attempt(*words)

    # It is tested on a CPU and on Vulkan, and promoted. A device that follows the tag gets it.
    _, tested = release(first, first.test_flags())
    runs = [(run["runner"], run["target"], run["passed"]) for run in json.loads(tested.stdout)]
    assert runs == [("cpu", CPU, True), ("gpu", "vulkan", True)], tested.stderr
    watcher = device.start("pull", "net:prod", TARGET, "--watch", "--interval=0.05", "--json")
    whole = json.loads(watcher.stdout.readline())
    assert whole["build"] == 1 and whole["downloaded_bytes"] > 2e6
    device.check(first, "net:prod")

    # With its last layer retrained, nothing is compiled, and only that layer travels.
    last_layer = retrained.weights["layers.2"]
    last_layer *= 0.9
    retrained.save_weights()
    built, tested = release(retrained, retrained.test_flags())
    assert built["compiled"] == 0 and tested.returncode == 0, tested.stderr
    update = json.loads(watcher.stdout.readline())
    assert update["build"] == 2 and 0 < update["downloaded_bytes"] < last_layer.nbytes + 1e6
    device.check(retrained, "net:prod")

    # A build with wrong results is not promoted.
    _, tested = release(Network(tmp_path / "bad", widths, edits={2: "abs"}), retrained.test_flags())
    assert tested.returncode == 1 and "result[0] differs from --expected_output" in tested.stderr
    assert [run["passed"] for run in json.loads(tested.stdout)] == [False, False]
    assert ci.json("show", "net:prod")["build"] == 2

    # A rollback reaches the device, which still has all of that build.
    ci.run("rollback", "net:prod")
    update = json.loads(watcher.stdout.readline())
    assert (update["build"], update["downloaded_bytes"]) == (1, 0)
    moves = ci.json("query", "SELECT build, cause, who FROM tag_moves ORDER BY move")
    assert [tuple(move.values()) for move in moves] == [
        (1, "test", "submit"),
        (2, "test", "submit"),
        (1, "rollback", "submit"),
    ]
    assert ci.json("query", "SELECT device, build FROM devices") == [{"device": "till", "build": 1}]

    # The farm stops, and the device still runs.
    farm.stop()
    device.check(first, "net:prod")
    assert watcher.poll() is None
    watcher.terminate()
    finish(watcher)
