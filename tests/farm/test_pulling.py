"""A device's cache, as real processes fill it from a real farm and run from it."""

import hashlib
import os
import resource
import signal
import subprocess

import pytest
from harness import CPU, TARGET, finish, result_of, wait_until
from models import Network
from proxy import Proxy

WIDE = (1536, 2048)  # a weight of three chunks


def files_of(machine):
    return {path: path.stat().st_ctime_ns for path in machine.home.rglob("*")}


def unplugged(site, machine):
    """The same home, with no farm named."""
    return site.machine(CROFT_HOME=str(machine.home))


def run_words(network, reference="net"):
    return "run", reference, f"--input=@{network.input_path}"


def test_a_device_takes_its_best_target_and_fetches_nothing_twice(farm, tmp_path):
    network = Network(tmp_path / "wide", (512, 512, 4))
    farm.admin.submit(network, "--target=x86-64-v3", "--tag=prod")
    device = farm.machine()
    offered = device.json("devices")[0]["targets"]
    first = device.json("pull", "net")
    assert first["target"] == ("x86-64-v3" if "x86-64-v3" in offered else CPU)
    assert first["downloaded_bytes"] > 800_000
    assert device.json("pull", "net:prod")["downloaded_bytes"] == 0
    other = device.json("pull", "net", TARGET)
    assert other["target"] == CPU
    assert other["downloaded_bytes"] < 100_000
    device.check(network, "net", TARGET)
    device.check(network, "net", "--device=reference")
    assert "--target=vulkan" in device.refuse("pull", "net", "--device=vulkan")


def test_run_follows_the_farm_and_the_device_keeps_one_build_back(farm, tmp_path):
    device = farm.machine()
    networks = [Network(tmp_path / str(seed), seed=seed) for seed in range(3)]
    builds, counts = [], []
    for network in networks:
        builds.append(farm.admin.submit(network)["build"])
        device.check(network, "net")
        counts.append(len(files_of(device)))
    assert counts[0] < counts[1] == counts[2]
    assert device.json("pull", f"net@{builds[1]}")["downloaded_bytes"] == 0
    assert device.json("pull", f"net@{builds[0]}")["downloaded_bytes"] > 0
    device.check(networks[1], f"net@{builds[1]}")


def test_gc_frees_old_builds_first_and_a_pulled_one_only_for_room(site, farm, tmp_path):
    device = farm.machine()
    for seed in range(2):
        network = Network(tmp_path / str(seed), seed=seed)
        farm.admin.submit(network)
        device.run("pull", "net")
    alone = unplugged(site, device)
    objects = device.home / "device/objects"
    before = len(os.listdir(objects))
    alone.run("gc")
    alone.run("gc", "--max-size=1", "--dry-run")
    assert len(os.listdir(objects)) == before
    alone.run("gc", "--keep-days=0")
    assert len(os.listdir(objects)) < before
    alone.check(network, "net")
    alone.run("gc", "--max-size=1")
    assert os.listdir(objects) == []


def test_gc_makes_no_more_room_than_it_must_and_takes_the_oldest_first(site, farm, tmp_path):
    device = farm.machine()
    names = ["a", "a", "b", "c", "d"]
    for seed, name in enumerate(names):
        farm.admin.submit(Network(tmp_path / str(seed), seed=seed), name=name)
        device.run("pull", name)
    alone = unplugged(site, device)

    def shrink():
        kept = alone.json("gc", "--dry-run")["device"]["kept_bytes"]
        assert alone.json("gc", f"--max-size={kept - 1}")["device"]["kept_bytes"] < kept
        return "".join(sorted(name[0] for name in os.listdir(device.home / "device/records")))

    assert [shrink() for _ in names] == ["abcd", "bcd", "cd", "d", ""]


def test_a_device_runs_what_it_has_whatever_keeps_it_from_updating(site, farm, network, tmp_path):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    device = farm.machine()
    build = farm.admin.submit(network)["build"]
    results = device.run(*run_words(network))
    farm.admin.submit(Network(tmp_path / "newer", seed=1))
    full = finish(device.start(*run_words(network), preexec_fn=no_room))
    assert (full.returncode, full.stdout) == (0, results)
    assert f"warning: running net@{build}" in full.stderr
    before = files_of(device)
    farm.process.send_signal(signal.SIGSTOP)
    hung = device.attempt(*run_words(network))
    farm.kill()
    assert hung.stdout == results
    assert device.run(*run_words(network)) == results
    assert device.attempt(*run_words(network, f"net@{build}")).stderr == ""
    quiet = unplugged(site, device).attempt(*run_words(network))
    assert (quiet.stdout, quiet.stderr) == (results, "")
    assert files_of(device) == before
    device.refuse("run", "other", status=3)


def test_a_name_means_the_build_of_the_farm_in_use(site, farm, network, tmp_path):
    device = farm.machine()
    farm.admin.submit(network)
    device.check(network, "net")
    local = Network(tmp_path / "local", seed=1)
    unplugged(site, device).submit(local)
    unplugged(site, device).run("pull", "net")
    unplugged(site, device).check(local, "net")
    device.check(network, "net")


def test_many_processes_share_one_pull(farm, network):
    farm.admin.submit(network)
    device = farm.machine()
    pulls = [device.start("pull", "net", "--json") for _ in range(4)]
    runs = [device.start(*run_words(network), "--json") for _ in range(4)]
    assert sum(result_of(pull)["downloaded_bytes"] > 0 for pull in pulls) <= 1
    assert [result_of(run) for run in runs] == [device.json(*run_words(network))] * 4
    device.check(network, "net")


@pytest.mark.parametrize("area", ["objects", "records"])
def test_files_that_were_cut_short_are_fetched_again(farm, network, area):
    farm.admin.submit(network)
    device = farm.machine()
    device.run("pull", "net")
    for path in (device.home / "device" / area).iterdir():
        os.truncate(path, path.stat().st_size // 2)
    device.check(network, "net")


def test_damaged_code_never_runs(site, farm, network):
    farm.admin.submit(network)
    device = farm.machine()
    device.run("pull", "net")
    for path in (device.home / "device/objects").iterdir():
        if (contents := path.read_bytes()).startswith(b"\x7fELF"):
            path.write_bytes(contents[:100] + bytes([contents[100] ^ 1]) + contents[101:])
    assert "is damaged" in unplugged(site, device).refuse(*run_words(network))
    device.check(network, "net")


def test_a_key_pinned_beforehand_rules_out_the_first_contact(farm, network):
    farm.admin.submit(network)
    device = farm.machine()
    device.refuse("trust", "abc", status=2)
    device.run("trust", "ab" * 32)
    assert "does not trust" in device.refuse("pull", "net")
    assert os.listdir(device.home / "device/objects") == []


def test_a_pull_that_meets_a_changed_chunk_fails_and_is_resumed(site, farm, tmp_path):
    network = Network(tmp_path / "wide", WIDE)
    farm.admin.submit(network)
    last = hashlib.sha256(network.weights["layers.0"].tobytes()[8 << 20 :]).hexdigest()
    packed = farm.call("GET", f"/v1/blobs/{last}")[1]

    def change_the_last_chunk(_, forward):
        status, headers, body = forward()
        if packed in body:
            staged = proxy.machine.home / "device/staged"
            wait_until(lambda: sum(path.stat().st_blocks for path in staged.glob("*/*")) >= 16384)
        return status, headers, body.replace(packed, packed[:5000] + bytes(100) + packed[5100:])

    with Proxy(farm, change_the_last_chunk) as proxy:
        proxy.machine.refuse("pull", "net")
    unplugged(site, proxy.machine).refuse(*run_words(network))
    device = farm.machine(CROFT_HOME=str(proxy.machine.home))
    assert 0 < device.json("pull", "net")["downloaded_bytes"] < 4 << 20
    device.check(network, "net")


def test_a_device_with_a_read_only_disk_runs_what_it_has(farm, network, tmp_path):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode != 0:
        pytest.skip("this system allows no private mounts")
    device = farm.machine()
    farm.admin.submit(network)
    results = device.run(*run_words(network))
    farm.admin.submit(Network(tmp_path / "newer", seed=1))
    script = 'mount --bind -o ro "$CROFT_HOME" "$CROFT_HOME" && exec "$@"'
    words = "--map-root-user", "--mount", "sh", "-c", script, "sh", device.program
    device.program = "unshare"
    done = device.attempt(*words, *run_words(network))
    assert (done.returncode, done.stdout) == (0, results) and "Read-only" in done.stderr


def test_gc_does_not_disturb_a_model_that_is_running(site, farm, network, tmp_path):
    device = farm.machine()
    farm.admin.submit(network)
    results = device.run(*run_words(network))
    alone = unplugged(site, device)
    os.mkfifo(tmp_path / "late.npy")
    process = alone.start("run", "net", f"--input=@{tmp_path}/late.npy")
    with (tmp_path / "late.npy").open("wb") as late:  # the model is loaded, and waits for its input
        alone.run("gc", "--max-size=1")
        assert os.listdir(device.home / "device/objects") == []
        late.write(network.input_path.read_bytes())
    assert finish(process).stdout == results
