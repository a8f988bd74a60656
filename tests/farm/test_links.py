"""Pulls over links that are slow, far away or unreliable."""

import os
import pathlib
import shutil
import signal
import tempfile

import pytest
from harness import CROFT, finish, make_certificate, result_of, wait_until
from link import Link
from models import Network

EIGHT_CHUNKS = (2048, 4096)


def staged_bytes(device):
    files = (device.home / "device/staged").glob("*/*")
    return sum(512 * path.stat().st_blocks for path in files)


def stall_after_a_chunk(link, device, reference):
    """Starts a pull, and returns it once it has staged a chunk and can get no further."""
    # Of its four connections' chunks, four are then whole, and at least one is written.
    link.stall = 24 << 20
    pull = device.start("pull", reference, "--json")
    wait_until(lambda: link.down >= link.stall and staged_bytes(device) >= 16 << 20)
    return pull


def test_a_stalled_pull_holds_up_nothing_else_and_loses_nothing_to_it(farm, network, tmp_path):
    large = Network(tmp_path / "large", EIGHT_CHUNKS)
    farm.admin.submit(network, "--tag=old")
    farm.admin.submit(network, name="other")
    farm.admin.submit(large)
    with Link(farm) as link:
        device = link.machine()
        pull = stall_after_a_chunk(link, device, "net")
        beside = farm.machine(CROFT_HOME=str(device.home))
        for reference in "other", "net:old":
            beside.check(network, reference)
        beside.run("trust", "ab" * 32)
        beside.run("gc", "--local", "--keep-days=0", "--max-size=1")
        assert pull.poll() is None
        link.stall = None
        assert result_of(pull)["downloaded_bytes"] < 32 << 20
    farm.stop()
    beside.check(large, "net")
    assert staged_bytes(device) == 0


def test_an_interrupted_pull_keeps_its_progress_until_gc_needs_the_room(farm, network, tmp_path):
    large = Network(tmp_path / "large", EIGHT_CHUNKS)
    farm.admin.submit(network, name="other")
    whole = farm.admin.submit(large, "--tag=prod")["uploaded_bytes"]

    def interrupted():
        with Link(farm) as link:
            device = link.machine()
            pull = stall_after_a_chunk(link, device, "net")
            pull.send_signal(signal.SIGKILL)
            pull.wait()
        return farm.machine(CROFT_HOME=str(device.home))

    for reference in "net", "net:prod":
        device = interrupted()
        device.run("pull", "other")
        device.run("gc", "--local")
        assert device.json("pull", reference)["downloaded_bytes"] < whole - (3 << 20)
        device.check(large, reference)
    for flag in "--keep-days=0", "--max-size=1M":
        device = interrupted()
        assert device.json("gc", "--local", flag)["device"]["freed_bytes"] >= 4 << 20
        assert staged_bytes(device) == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="it acts as two users")
def test_an_interrupted_pull_of_roots_does_not_stop_the_devices_own_user(farm, tmp_path):
    farm.admin.submit(Network(tmp_path / "large", EIGHT_CHUNKS))
    with tempfile.TemporaryDirectory() as name:
        os.chown(name, 4321, 4321)
        home = pathlib.Path(name) / "home"
        owner = farm.machine(CROFT_HOME=str(home))
        owner.program = shutil.copy(CROFT, name)
        as_owner = {"user": 4321, "group": 4321}
        result_of(owner.start("trust", owner.run("key").strip(), "--json", **as_owner))
        with Link(farm) as link:
            root = link.machine(CROFT_HOME=str(home))
            root.home = home
            pull = stall_after_a_chunk(link, root, "net")
            pull.kill()
            pull.wait()
        assert result_of(owner.start("pull", "net", "--json", **as_owner))["build"] == 1


def many_small(folder, count=300, **options):
    return Network(folder, [8] * (count + 1), **options)


def test_small_blobs_cost_no_round_trips(farm, tmp_path):
    network = many_small(tmp_path / "deep")
    farm.admin.submit(network)
    device = farm.machine()
    # The manifest, the code, the weights and the report; a bundle needs no plan read first.
    for words, requests in (["pull", "net"], 4), (["pull", "net", "-o", tmp_path / "net.zip"], 2):
        before = farm.metric("requests_total")
        device.run(*words)
        assert farm.metric("requests_total") - before - 1 <= requests
    device.check(network, "net")
    device.check(network, tmp_path / "net.zip")

    for name in list(network.weights)[::2]:
        network.weights[name] *= -1
    network.save_weights()
    uploaded = farm.admin.submit(network)["uploaded_bytes"]
    assert device.json("pull", "net")["downloaded_bytes"] == uploaded
    device.check(network, "net")


@pytest.mark.parametrize("bundles", [False, True])
@pytest.mark.parametrize("widths, cut", [((1536, 2048), 256_000), ([8] * 301, 20_000)])
def test_a_link_that_is_cut_again_and_again_moves_little_twice(
    farm, tmp_path, widths, cut, bundles
):
    network = Network(tmp_path / "network", widths)
    farm.admin.submit(network)
    moved = []
    for number, limit in enumerate((None, cut)):
        operand = tmp_path / f"{number}.zip" if bundles else "net"
        with Link(farm, cut=limit) as link:
            device = link.machine()
            device.run("pull", "net", *(["-o", operand] if bundles else []))
            moved.append(link.down + link.up)
    assert link.connections > moved[0] / cut - 1 and moved[1] < 1.3 * moved[0]
    farm.machine(CROFT_HOME=str(device.home)).check(network, operand)


def test_a_reply_that_is_cut_among_its_headers_is_not_taken_for_an_empty_one(farm):
    with Link(farm) as link:
        link.machine().run("status")
        whole = link.down
        for link.cut in range(20, whole, 16):
            assert "is unreachable" in link.machine(CROFT_PATIENCE="0").refuse("status", status=3)


def test_a_pull_goes_on_where_it_was_after_the_farm_restarts(farm, tmp_path):
    network = Network(tmp_path / "large", EIGHT_CHUNKS)
    whole = farm.admin.submit(network)["uploaded_bytes"]
    with Link(farm) as link:
        device = link.machine()
        pull = stall_after_a_chunk(link, device, "net")
        farm.kill()
        link.stall = None
        farm.start()
        result_of(pull)
        assert link.down < 1.05 * whole
        device.check(network, "net")


def test_a_manifest_that_takes_seconds_reaches_run_and_a_watcher(farm, tmp_path):
    network = many_small(tmp_path / "deep", 200)
    farm.admin.submit(network, "--tag=prod")
    with Link(farm) as link:
        runs, watches = link.machine(), link.machine()
        runs.run("pull", "net:prod")
        watcher = watches.start("pull", "net:prod", "--watch", "--interval=0.05")
        assert "net@1" in watcher.stdout.readline()
        size = len(farm.call("GET", "/v1/models/net/manifest")[1])
        link.rate = size / 1.25  # which the two share
        network.weights["layers.199"] *= -1
        network.save_weights()
        farm.admin.submit(network, "--tag=prod")
        runs.check(network, "net:prod")
        assert "net@2" in watcher.stdout.readline()
        watcher.terminate()
        assert finish(watcher).stderr == ""


def device_behind(link, farm, network, tmp_path, **variables):
    """It has `network` as net@1, and the farm has a large net@2."""
    farm.admin.submit(network)
    device = link.machine(**variables)
    device.run("pull", "net")
    farm.admin.submit(Network(tmp_path / "large", (2048, 2048)))
    return device


def test_a_link_that_goes_silent_uses_up_the_patience(farm, network, tmp_path):
    with Link(farm) as link:
        device = device_behind(link, farm, network, tmp_path, CROFT_PATIENCE="1")
        link.stall = link.down + (1 << 20)
        for _ in "among the weights", "from the start":
            assert "no answer in 2 seconds" in device.refuse("pull", "net", status=3)


def test_run_waits_less_for_a_silent_link_when_it_has_a_build(farm, network, tmp_path):
    with Link(farm) as link:
        device = device_behind(link, farm, network, tmp_path, CROFT_PATIENCE="1000")
        link.stall = link.down + (1 << 20)
        done = device.attempt("run", "net", f"--input=@{network.input_path}")
        assert done.returncode == 0 and "running net@1, which may be out of date" in done.stderr
        assert "no answer in" in done.stderr


def test_a_slow_link_does_not_use_up_the_patience(serve, tmp_path):
    certificate, key = make_certificate(tmp_path)
    farm = serve("--workers=1", f"--certificate={certificate}", f"--private-key={key}")
    farm.machine(CROFT_CA_FILE=str(certificate)).submit(Network(tmp_path / "large", (2048, 2048)))
    # Each of four connections gets its turn every three seconds, and a TLS record takes four turns.
    with Link(farm, rate=5000) as link:
        device = link.machine(CROFT_CA_FILE=str(certificate), CROFT_PATIENCE="0")
        pull = device.start("pull", "net", "--json")
        wait_until(lambda: link.down > 50_000 or pull.poll() is not None)
        assert link.connections == 4
        link.rate = None
        assert result_of(pull)["build"] == 1


def test_run_does_not_wait_for_a_watch_that_is_downloading(farm, network, tmp_path):
    with Link(farm) as link:
        device = device_behind(link, farm, network, tmp_path, CROFT_PATIENCE="1000")
        link.stall = link.down + (1 << 20)
        watcher = device.start("pull", "net", "--watch")
        wait_until(lambda: link.down >= link.stall)
        beside = farm.machine(CROFT_HOME=str(device.home))
        done = beside.attempt("run", "net", f"--input=@{network.input_path}")
        assert done.returncode == 0
        assert (
            "net@1, which may be out of date: another process is still pulling net" in done.stderr
        )
        link.stall = None
        assert "net@2" in watcher.stdout.readline()
        watcher.terminate()
        finish(watcher)
