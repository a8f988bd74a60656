"""A farm's disk: full, shared by processes and users, on a network, and left by a command that was
interrupted."""

import concurrent.futures
import os
import pathlib
import shutil
import signal
import tempfile
import time

import pytest
from harness import CROFT, fill, finish, preloading, submission, wait_until
from link import Link
from models import Network

COLLECT = "gc", "--keep=1", "--keep-days=0"


def serve_on(disk, serve, site):
    host = site.machine()
    host.home.symlink_to(disk)
    return serve("--workers=1", host=host)


def submit_until_full(farm, folder, widths):
    networks = []
    while True:
        network = Network(folder / str(len(networks)), widths, seed=len(networks))
        done = farm.admin.attempt(*submission(network, "--tag=prod"))
        if done.returncode:
            assert "disk is full" in done.stderr and "croft gc" in done.stderr
            return networks
        networks.append(network)


def test_uploads_that_fill_the_disk_leave_room_to_roll_back_and_to_collect(
    small_disk, serve, site, tmp_path
):
    farm = serve_on(small_disk, serve, site)
    networks = submit_until_full(farm, tmp_path, (1024, 1024))
    farm.admin.run("rollback", "net:prod")
    assert len(farm.admin.json(*COLLECT)["builds"]) == len(networks) - 3
    assert shutil.disk_usage(small_disk).free > 64 << 20
    farm.machine().check(networks[-2], "net:prod")
    farm.admin.submit(networks[0])
    farm.admin.run("verify")


@pytest.mark.parametrize("state", ["serving", "stopped", "killed", "restarted"])
def test_gc_frees_a_disk_that_something_else_has_filled(small_disk, serve, site, tmp_path, state):
    farm = serve_on(small_disk, serve, site)
    networks = [Network(tmp_path / str(seed), [128] * 49, seed) for seed in range(8)]
    for network in networks:
        farm.admin.submit(network)
    if state != "serving":
        farm.kill() if state == "killed" else farm.stop()
    fill(small_disk)
    if state == "restarted":
        farm.start()
    operator = farm.host if state in ("stopped", "killed") else farm.admin
    assert len(operator.json(*COLLECT, "--dry-run")["builds"]) == 7
    # The first frees nothing, and must leave the second its means.
    for flags, collected in (["gc"], 0), (COLLECT, 7):
        fill(small_disk)
        assert len(operator.json(*flags)["builds"]) == collected
    assert shutil.disk_usage(small_disk).free > 12 << 20
    operator.check(networks[-1], "net")
    operator.run("verify")


def test_tags_roll_back_on_a_disk_that_something_else_has_filled(small_disk, serve, site, network):
    farm = serve_on(small_disk, serve, site)
    for _ in range(3):
        farm.admin.submit(network, "--tag=prod")
    for build in 2, 1:
        fill(small_disk)
        assert "croft gc" in farm.admin.refuse("tag", "net@3", "other")
        assert farm.admin.json("rollback", "net:prod")["build"] == build
    assert (small_disk / "farm/reserve").stat().st_size > 6 << 20


def test_the_size_of_the_weights_includes_their_log(farm, tmp_path):
    uploaded = farm.admin.submit(Network(tmp_path / "wide", (1024, 1024)))["uploaded_bytes"]
    files = [farm.host.home / f"farm/weights.db{end}" for end in ("", "-wal")]
    assert uploaded < farm.metric("weights_bytes") == sum(path.stat().st_size for path in files)


def test_no_process_commits_while_another_checkpoints(serve, site, tmp_path):
    """Before 3.51.3, SQLite can lose such a transaction."""
    mark = tmp_path / "paused"
    host = site.machine(**preloading("failing_disk"), PAUSE_MARK=str(mark))
    farm = serve("--workers=0", host=host)
    beside = site.machine(CROFT_HOME=str(host.home))
    mark.mkdir()

    def write_until_a_checkpoint():
        while mark.exists():
            farm.ask("/v1/tokens", {"scope": "read"})

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write_until_a_checkpoint)
        try:
            wait_until((mark / "in").exists)
            writer = beside.start("token", "create", "--scope=read", "--name=beside")
            assert beside.json("history") == []
            time.sleep(0.5)
            assert host.sql("SELECT id FROM tokens WHERE name = 'beside'") == []
        finally:
            mark.rename(tmp_path / "resumed")
        writing.result()
    assert finish(writer).returncode == 0


def test_a_farm_is_refused_on_nfs_where_a_device_may_be(site, farm, network):
    machine = site.machine(**preloading("failing_disk"), DISK_TYPE="0x6969")
    for words in submission(network), ["serve", "--listen=127.0.0.1:0"]:
        message = machine.refuse(*words)
        assert "is on NFS" in message and "set CROFT_HOME" in message
    assert not list(machine.home.rglob("*.db"))
    farm.admin.submit(network)
    machine.environment.update(CROFT_FARM=farm.url, CROFT_TOKEN=farm.token)
    machine.check(network, "net")


@pytest.mark.skipif(os.geteuid() != 0, reason="it acts as two users")
def test_what_root_does_to_a_farm_leaves_it_to_its_owner(site, network):
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        root = site.machine(CROFT_HOME=str(folder / "home"))
        root.submit(network)
        shutil.copy(CROFT, folder)
        for path in folder.glob("home/farm/*lock"):
            path.unlink()
        for path in folder, *folder.rglob("*"):
            os.chown(path, 4321, 4321)
        assert finish(root.start("backup", site.folder / "backup", umask=0o077)).returncode == 0
        root.run("key", "--rotate")
        assert {path.stat().st_uid for path in folder.glob("home/farm/*")} == {4321}

        # As a backup of 0.1.0 left it.
        os.chown(folder / "home/farm/objects.lock", 0, 0)
        (folder / "home/farm/objects.lock").chmod(0o644)
        root.program = folder / "croft"
        for words in COLLECT, ["backup", folder / "copy"]:
            done = finish(root.start(*words, user=4321, group=4321))
            assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_bundle_leaves_nothing_behind(farm, tmp_path, ending):
    farm.admin.submit(Network(tmp_path / "wide", (1024, 2048)))
    (folder := tmp_path / "out").mkdir()
    with Link(farm, stall=5 << 20) as link:
        writer = link.machine().start("pull", "net", "-o", folder / "a.zip")
        wait_until(lambda: link.down >= link.stall)
        farm.admin.run("pull", "net", "-o", folder / "b.zip")
        assert len(os.listdir(folder)) == 2
        writer.send_signal(ending)
        assert writer.wait() == -ending
    if ending == signal.SIGKILL:
        farm.admin.run("pull", "net", "-o", folder / "b.zip")
    assert os.listdir(folder) == ["b.zip"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_an_interrupted_backup_leaves_nothing_behind(site, network, tmp_path, ending):
    (mark := tmp_path / "paused").mkdir()
    machine = site.machine()
    machine.submit(network)
    pausing = site.machine(
        **preloading("failing_disk"), PAUSE_MARK=str(mark), CROFT_HOME=str(machine.home)
    )
    copier = pausing.start("backup", folder := tmp_path / "backup")
    wait_until((mark / "in").exists)
    assert list(folder.rglob("index.db"))
    copier.send_signal(ending)
    assert copier.wait() == -ending
    assert len(os.listdir(folder)) == (ending == signal.SIGKILL)
    machine.run("backup", folder)
    assert os.listdir(folder) == ["farm"]
