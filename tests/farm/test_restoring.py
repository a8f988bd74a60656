"""A farm that is served from a copy of itself, or that has lost its index."""

import concurrent.futures
import json
import shutil

import pytest
from harness import submission, wait_until
from models import Network


def restore_warnings(farm):
    events = map(json.loads, farm.log_path.read_text().splitlines())
    return [event["warning"] for event in events if event["event"] == "restored"]


def put_back(farm, copy, in_place=False):
    if not in_place:
        shutil.rmtree(farm.host.home / "farm")
    shutil.copytree(copy / "farm", farm.host.home / "farm", dirs_exist_ok=True)


@pytest.mark.parametrize("way", ["backup", "backup in place", "plain copy"])
def test_a_restored_farm_gives_no_number_twice_and_devices_follow_it(farm, network, tmp_path, way):
    lost = Network(tmp_path / "lost", seed=1)
    farm.admin.submit(network, "--tag=prod")
    for name in "leaked", "retired":
        farm.admin.run("token", "create", "--scope=submit", f"--name={name}")
    farm.admin.run("token", "revoke", "retired")
    farm.stop()
    if way == "plain copy":
        shutil.copytree(farm.host.home, tmp_path / "copy")
    else:
        farm.host.run("backup", tmp_path / "copy")
    farm.start()
    farm.admin.run("token", "revoke", "leaked")
    device, numbers = farm.machine(), []
    assert restore_warnings(farm) == [] and "restored" not in farm.admin.json("status")

    for _ in range(2):
        numbers.append(farm.admin.submit(lost, "--tag=prod")["build"])
        device.check(lost, "net:prod")
        farm.stop()
        put_back(farm, tmp_path / "copy", in_place=way == "backup in place")
        farm.start()
        device.check(network, "net:prod")
    farm.stop()
    farm.start()
    numbers.append(farm.admin.submit(lost)["build"])
    assert 2 == numbers[0] < numbers[1] < numbers[2] < 2**53
    assert farm.admin.submit(lost)["build"] == numbers[2] + 1
    device.check(lost, f"net@{numbers[2]}")

    _, warning = restore_warnings(farm)
    assert warning.endswith("revoke it again: admin, leaked")
    assert f"numbered from {numbers[2]}" in warning
    assert warning in [row["subject"] for row in farm.admin.json("audit")]
    assert farm.admin.json("status")["restored_to"] in warning


def test_a_watching_device_tells_a_restored_farm_that_it_follows(farm, network, tmp_path):
    farm.admin.submit(network, "--tag=prod")
    farm.host.run("backup", tmp_path / "copy")
    device = farm.machine(CROFT_DEVICE_NAME="kiosk")
    watcher = device.start("pull", "net:prod", "--watch", "--interval=0.05")
    assert "net@1 is ready" in watcher.stdout.readline()
    farm.stop()
    put_back(farm, tmp_path / "copy")
    farm.start()
    wait_until(lambda: farm.admin.json("query", "SELECT * FROM pulls"))
    other = Network(tmp_path / "other", (7, 4))
    assert "kiosk: " in farm.admin.refuse(*submission(other, "--tag=prod"))
    assert len(farm.admin.json("query", "SELECT * FROM pulls")) == 1


def test_looking_into_a_backup_does_not_use_up_its_warning(site, serve, network):
    original, copy = site.machine(), site.machine()
    original.submit(network)
    original.run("backup", copy.home)
    assert "was restored" in copy.attempt("verify").stderr
    assert copy.attempt("verify").stderr == ""
    assert len(restore_warnings(serve("--workers=0", host=copy))) == 1


def test_a_home_that_is_only_renamed_is_not_restored(site, network):
    first, second = site.machine(), site.machine()
    first.submit(network)
    first.home.rename(second.home)
    assert second.submit(network)["build"] == 2


def test_a_farm_whose_index_is_cut_short_says_to_restore(site, network):
    machine = site.machine()
    machine.submit(network)
    index = machine.home / "farm/index.db"
    index.write_bytes(index.read_bytes()[:8192])
    assert "restore the farm from a backup" in machine.refuse("serve", "--listen=127.0.0.1:0")


def test_a_farm_keeps_its_index_with_the_weights_of_another(site, network, tmp_path):
    machine, other = site.machine(), site.machine()
    machine.submit(network, "--tag=prod")
    other.submit(Network(tmp_path / "other", seed=1))
    shutil.copy(other.home / "farm/weights.db", machine.home / "farm")
    assert "net@1 lacks" in machine.attempt("verify").stdout
    machine.submit(network)
    machine.check(network, "net:prod")


@pytest.mark.parametrize("database", ["index", "weights"])
def test_damage_is_not_backed_up(site, network, tmp_path, database):
    machine = site.machine()
    machine.submit(network)
    query = "SELECT hex(digest) FROM blobs ORDER BY id DESC LIMIT 1"
    machine.damage(machine.sql(query, database=database)[0][0], database)
    assert "run `croft verify` first" in machine.refuse("backup", tmp_path / "copy")
    assert not (tmp_path / "copy").exists()
    assert "Damaged blobs were dropped" in machine.refuse("verify")
    machine.run("backup", tmp_path / "copy")


@pytest.mark.parametrize("name", ["index.db", "weights.db"])
@pytest.mark.parametrize("contents", [None, b""])
def test_a_farm_that_lost_a_database_does_not_start_empty(site, network, name, contents):
    machine = site.machine()
    machine.submit(network)
    path = machine.home / "farm" / name
    path.unlink() if contents is None else path.write_bytes(contents)
    for words in ["serve", "--listen=127.0.0.1:0"], submission(network), ["history"]:
        assert f"has lost its {name}" in machine.refuse(*words)
    assert (path.read_bytes() if path.exists() else None) == contents


def test_a_snapshot_that_is_rolled_back_sends_no_device_back_until_it_is_declared(farm, network):
    farm.admin.submit(network, "--tag=prod")
    index = farm.host.home / "farm/index.db"
    farm.stop()
    snapshot = index.read_bytes()
    farm.start()
    farm.admin.submit(network, "--tag=prod")
    device = farm.machine()
    device.run("pull", "net:prod")
    farm.stop()
    index.write_bytes(snapshot)
    farm.start()
    assert "serve --restored" in device.refuse("pull", "net:prod")
    farm.stop()
    farm.flags += ("--restored",)
    farm.start()
    assert device.json("pull", "net:prod")["build"] == 1
    assert farm.admin.submit(network)["build"] > 2


def test_an_index_that_is_removed_while_the_farm_serves_is_not_made_again(farm, tmp_path):
    index = farm.host.home / "farm/index.db"
    index.rename(tmp_path / "index.db")
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: farm.call("POST", "/v1/tokens", {"scope": "read"}), range(64)))
    assert not index.exists()
    farm.kill()
