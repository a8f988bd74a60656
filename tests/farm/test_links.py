"""Pulls over links that are slow, far away or unreliable."""

import signal

from harness import result_of, wait_until
from link import Link
from models import Network

EIGHT_CHUNKS = (2048, 4096)


def staged_bytes(device):
    files = (device.home / "device/staged").glob("*/*")
    return sum(512 * path.stat().st_blocks for path in files)


def stall_after_a_chunk(link, device, reference):
    """Starts a pull, and returns it once it has staged a chunk and can get no further."""
    link.stall = 20 << 20
    pull = device.start("pull", reference, "--json")
    wait_until(lambda: link.down >= link.stall and staged_bytes(device) >= 4 << 20)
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
