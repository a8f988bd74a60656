"""A device never runs a damaged file of its cache, and repairs what it can."""

import json
import mmap
import shutil
import subprocess

import pytest
from harness import CPU
from models import Biased, Network

CHUNK_BYTES = 4 << 20


def flip(path, place=None, bit=0x40):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2 | 3 if place is None else place)
        byte = file.read(1)[0]
        file.seek(-1, 1)
        file.write(bytes([byte ^ bit]))


def unplugged(machine):
    return machine.site.machine(CROFT_HOME=str(machine.home))


def run_words(network, *flags):
    return "run", "net", f"--input=@{network.input_path}", *flags


@pytest.fixture
def biased(farm, tmp_path):
    """Its weights are packed or plain, and each kind is both read and mapped."""
    network = Biased(tmp_path / "biased", (8, 4096, 4))
    farm.admin.submit(network, "--target=vulkan")
    return network


@pytest.mark.parametrize("kind", ["cpu", "vulkan", "reference"])
def test_a_flipped_bit_in_any_file_is_refused_offline_and_repaired_online(farm, biased, kind):
    device = farm.machine()
    words = run_words(biased, f"--device={kind}")
    device.check(biased, "net", f"--device={kind}")
    results = device.run(*words)
    cache = device.home / "device"
    shutil.copytree(cache, intact := device.home / "intact")
    files = [*cache.glob("objects/*"), *cache.glob("holds/*"), *cache.glob("records/*")]
    refused = 0
    for path in [*files, cache / "sums"]:
        flip(path)
        offline = unplugged(device).attempt(*words)
        assert (offline.returncode, offline.stdout) in [(0, results), (1, "")], path
        refused += "damaged" in offline.stderr
        assert device.run(*words) == results
        assert unplugged(device).run(*words) == results
        shutil.rmtree(cache)
        shutil.copytree(intact, cache)
    assert refused >= 6


def test_a_later_build_does_not_inherit_damage_that_left_no_trace(farm, biased, tmp_path):
    device = farm.machine()
    device.run("pull", "net")
    with Rot(device, 4096 * 4) as rot:
        rot.strike()
        edited = Biased(tmp_path / "edited", (8, 4096, 4), edits={1: "abs"})
        farm.admin.submit(edited)
        device.check(edited, "net")


class Rot:
    """Changes a file as a bad disk does, which leaves its times alone.

    A file's time changes only at the first write to a page of its mapping, so that write comes
    early, and the device checks the file after it.
    """

    def __init__(self, device, size):
        [path] = [
            each for each in device.home.glob("device/objects/*") if each.stat().st_size == size
        ]
        with path.open("r+b") as file:
            self.memory = mmap.mmap(file.fileno(), 0)
        self.memory[3] = self.memory[3]
        device.run("pull", "net")

    def strike(self):
        self.memory[3] ^= 0x80

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.memory.close()


def test_a_start_hashes_a_weight_again_only_after_a_restart(farm, biased, tmp_path):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode != 0:
        pytest.skip("this system allows no private mounts")
    device = farm.machine()
    device.run("pull", "net")
    alone, restarted = unplugged(device), unplugged(device)
    (tmp_path / "boot").write_text("another\n")
    script = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"'
    prefix = "--map-root-user", "--mount", "sh", "-c", script, tmp_path / "boot", alone.program
    restarted.program = "unshare"
    with Rot(device, 4096 * 4) as rot:
        rot.strike()
        alone.run(*run_words(biased))
        assert "is damaged" in restarted.refuse(*prefix, *run_words(biased))
        rot.strike()
        # The first start after the restart leaves word for the next.
        results = restarted.run(*prefix, *run_words(biased))
        rot.strike()
        assert restarted.run(*prefix, *run_words(biased)) != results


def test_verify_finds_what_left_no_trace_and_repairs_it_from_the_farm(farm, biased):
    device = farm.machine()
    for kind in "cpu", "vulkan":
        device.run("pull", "net", f"--device={kind}")
    clean = {"builds": 2, "repaired": [], "downloaded_bytes": 0, "problems": []}
    assert unplugged(device).json("verify", "--local") == clean
    with Rot(device, 4096 * 4) as rot:
        rot.strike()
        done = unplugged(device).attempt("verify", "--local", "--json")
    assert done.returncode == 1 and len(json.loads(done.stdout)["problems"]) == 2
    assert "is damaged" in unplugged(device).refuse(*run_words(biased))
    farm.admin.submit(Network(biased.path.parent / "newer"))
    assert device.json("verify", "--local")["repaired"] == [f"net@1 for {CPU}"]
    unplugged(device).check(biased, "net")
    assert device.json("verify", "--local") == clean


def test_verify_repairs_every_object_and_hold_at_once(farm, biased):
    device = farm.machine()
    kinds = "cpu", "vulkan", "reference"
    for kind in kinds:
        device.run("pull", "net", f"--device={kind}")
    cache = device.home / "device"

    def contents():
        return {
            path: path.read_bytes() for path in [*cache.glob("objects/*"), *cache.glob("holds/*")]
        }

    for path in (before := contents()):
        flip(path)
    assert len(device.json("verify", "--local")["repaired"]) == 3
    assert {path: held for path, held in contents().items() if "objects" in str(path)} == {
        path: held for path, held in before.items() if "objects" in str(path)
    }
    alone = unplugged(device)
    alone.run("gc")
    for kind in kinds:
        alone.check(biased, "net", f"--device={kind}")
    flip(next(cache.glob("records/net+cpu*")), 0)
    done = device.attempt("verify", "--local")
    assert done.returncode == 1 and "net: a record was damaged" in done.stdout


def test_lost_sums_are_worked_out_again_with_no_farm(farm, biased):
    device = farm.machine()
    device.run("pull", "net")
    (device.home / "device/sums").unlink()
    alone = unplugged(device)
    assert "croft verify --local" in alone.refuse(*run_words(biased))
    shutil.rmtree(device.home / "farm", ignore_errors=True)
    assert "repaired the checksums of net@1" in alone.run("verify", "--local")
    alone.check(biased, "net")
    flip(device.home / "device/sums", 31)
    assert "repaired the checksums of net@1" in alone.run("verify", "--local")
    assert "repaired" not in alone.run("verify", "--local")


@pytest.mark.parametrize("kind", ["cpu", "reference"])
def test_a_repair_downloads_only_the_damaged_chunk(farm, tmp_path, kind):
    network = Network(tmp_path / "wide", (1536, 2048))
    farm.admin.submit(network)
    device = farm.machine()
    device.run("pull", "net", f"--device={kind}")
    flip(max(device.home.glob("device/objects/*"), key=lambda path: path.stat().st_size))
    assert 0 < device.json("pull", "net", f"--device={kind}")["downloaded_bytes"] <= CHUNK_BYTES
    unplugged(device).check(network, "net", f"--device={kind}")


def test_a_damaged_record_does_not_make_one_build_stand_for_another(farm, network):
    farm.admin.submit(network)
    device = farm.machine()
    device.run("pull", "net")
    [record] = device.home.glob("device/records/*")
    flip(record, 3 * 65, bit=2)  # its build, after three digests
    words = "run", "net@3", f"--input=@{network.input_path}"
    assert "is damaged" in unplugged(device).refuse(*words)


def test_a_damaged_note_of_a_tags_move_does_not_stop_updates(farm, network, tmp_path):
    farm.admin.submit(network, "--tag=prod")
    device = farm.machine()
    device.run("pull", "net:prod")
    [note] = device.home.glob("device/moves/*")
    flip(note, note.read_text().index(" ") + 1, bit=8)  # the move's counter, from 1 to 9
    farm.admin.submit(newer := Network(tmp_path / "newer", seed=1), "--tag=prod")
    device.run("pull", "net:prod")
    unplugged(device).check(newer, "net:prod")


def test_a_pull_mends_a_hold_before_it_sweeps(farm, network):
    farm.admin.submit(network)
    device = farm.machine()
    device.run("pull", "net")
    [hold] = device.home.glob("device/holds/*")
    for place in range(0, hold.stat().st_size, 32):
        flip(hold, place)
        assert device.json("pull", "net")["downloaded_bytes"] == 0
        unplugged(device).check(network, "net")
