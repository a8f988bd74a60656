"""Signed answers, and the life of a farm's key."""

import shutil

import pytest
from harness import finish, submission
from models import Network
from proxy import Proxy


def pinned(device):
    return sorted(path.name for path in (device.home / "device/keys").iterdir())


def running(device, network, reference="net:prod"):
    """The number of the build that `run` takes, and its warning."""
    done = device.attempt("run", reference, f"--input=@{network.input_path}", "--json")
    assert done.returncode == 0, done.stderr
    return int(done.stdout.split()[1].rstrip(",")), done.stderr


class Cache:
    """A proxy's meddling: it notes each answer about a reference, and may give one again."""

    def __init__(self):
        self.answers, self.replayed, self.drops_queries = [], None, False

    def __call__(self, path, forward):
        if "/manifest" not in path:
            return forward()
        if not self.replayed:
            self.answers.append(forward(path.partition("?")[0] if self.drops_queries else path))
        return self.replayed or self.answers[-1]


def test_a_cache_can_neither_hold_a_device_back_unnoticed_nor_send_it_back(farm, network):
    cache = Cache()
    with Proxy(farm, cache) as proxy:
        device = proxy.machine
        for _ in range(2):
            farm.admin.submit(network, "--tag=prod")
            device.run("pull", "net:prod")
        assert running(device, network) == (2, "")
        farm.admin.submit(network, "--tag=prod")
        for answer in cache.answers:
            cache.replayed = answer
            build, warning = running(device, network)
            assert build == 2 and "is not fresh" in warning
            assert "is not fresh" in device.refuse("pull", "net:prod")
        watcher = device.start("pull", "net:prod", "--watch", "--interval=0.01")
        assert "is not fresh" in watcher.stderr.readline()
        cache.replayed = None
        assert "net@3" in watcher.stdout.readline()
        farm.admin.run("rollback", "net:prod")
        assert "net@2" in watcher.stdout.readline()
        watcher.terminate()
        assert finish(watcher).returncode == 0

        cache.drops_queries = True
        assert "is not signed" in running(device, network)[1]


def test_an_answer_that_is_changed_on_its_way_is_refused(farm, network):
    farm.admin.submit(network, "--tag=prod")
    farm.admin.submit(network, "--tag=prod")
    older = farm.call("GET", "/v1/models/net@1/manifest")[1]
    for change, cause in [
        (lambda reply: reply.replace(b'"counter":2', b'"counter":3'), "bad signature"),
        (
            lambda reply: reply[: reply.index(b"croft-manifest")] + older,
            "not the one that the farm",
        ),
        (lambda reply: reply[: reply.index(b"\ncroft-manifest")], "cut short"),
    ]:

        def meddle(path, forward, change=change):
            status, headers, reply = forward()
            return status, headers, change(reply)

        with Proxy(farm, meddle) as proxy:
            assert cause in proxy.machine.refuse("pull", "net:prod")


@pytest.mark.parametrize("removed", [["keys/*"], ["keys"], ["keys/*", "known-keys"]])
def test_a_withdrawn_key_does_not_pin_itself_again(farm, network, removed):
    """The last case is a cache of the last release, which had no list of known keys."""
    farm.admin.submit(network, "--tag=prod")
    device = farm.machine()
    device.run("pull", "net:prod")
    for path in [path for pattern in removed for path in (device.home / "device").glob(pattern)]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    farm.admin.submit(network, "--tag=prod")
    build, warning = running(device, network)
    assert build == 1 and "croft trust" in warning
    assert "croft trust" in device.refuse("pull", "net@2") and pinned(device) == []
    device.run("trust", farm.admin.run("key").strip())
    assert running(device, network) == (2, "")


def test_a_key_that_was_withdrawn_before_any_pull_stays_so_for_a_runner_too(farm, network):
    farm.admin.submit(network)
    device, key = farm.machine(), farm.admin.run("key").strip()
    device.run("trust", key)
    (device.home / "device/keys" / key).unlink()
    device.start("runner").stderr.readline()
    assert "no longer trusts" in farm.admin.refuse("test", "net", *network.test_flags())
    assert "no longer trusts" in device.refuse("pull", "net")


def test_devices_follow_a_rotation_and_then_refuse_the_old_key(site, farm, network, tmp_path):
    retrained = Network(tmp_path / "retrained", seed=1)
    online, offline, old_key = farm.machine(), site.machine(), farm.admin.run("key").strip()
    for model in retrained, network:
        farm.admin.submit(model, "--tag=prod")
        online.run("pull", "net:prod")
    offline.run("trust", old_key)
    farm.admin.run("pull", "net:prod", "-o", tmp_path / "old.zip")

    farm.admin.run("key", "--rotate")
    key = farm.host.run("key", "--rotate").strip()  # by another coordinator of the home
    assert key != old_key and farm.admin.run("key").strip() == key
    assert [path.name for path in farm.host.home.glob("farm/signing*")] == ["signing.key"]
    assert running(online, network) == (2, "") and pinned(online) == [key]
    farm.admin.run("rollback", "net:prod")
    assert online.json("pull", "net:prod")["downloaded_bytes"] == 0
    assert "no longer trusts" in online.refuse("check", tmp_path / "old.zip")

    farm.admin.run("pull", "net@2", "-o", tmp_path / "new.zip")
    offline.check(network, tmp_path / "new.zip")
    assert pinned(offline) == [old_key]
    offline.run("pull", tmp_path / "new.zip")
    assert pinned(offline) == [key]
    farm.stop()
    farm.start()
    farm.admin.run("gc")
    farm.admin.run("verify")
    newcomer = farm.machine()
    newcomer.run("trust", key)
    newcomer.check(retrained, "net@1")


def test_a_rotation_that_was_cut_off_after_its_commit_is_finished(farm, network):
    farm.admin.submit(network)
    path = farm.host.home / "farm/signing.key"
    old_secret = path.read_bytes()
    key = farm.admin.run("key", "--rotate").strip()
    farm.kill()
    path.rename(f"{path}.{key}")
    path.write_bytes(old_secret)
    farm.start()
    assert farm.admin.run("key").strip() == key
    farm.machine().check(network, "net")


@pytest.mark.parametrize(
    "damage",
    [lambda path: path.unlink(), lambda path: path.write_bytes(b""), lambda path: flip(path)],
)
def test_a_lost_or_damaged_key_is_never_replaced_silently(farm, network, damage):
    farm.admin.submit(network, "--tag=prod")
    device, path = farm.machine(), farm.host.home / "farm/signing.key"
    device.run("pull", "net:prod")
    secret = path.read_bytes()
    assert "--rotate" in farm.admin.refuse("key", "--replace") and path.read_bytes() == secret
    damage(path)
    done = farm.admin.attempt("verify")
    assert done.returncode == 1 and "signing key" in done.stdout and "dropped" not in done.stderr
    farm.stop()
    serve = "serve", "--listen=127.0.0.1:0"
    for words in serve, submission(network), ["key"], ["backup", farm.site.folder / "copy"]:
        assert "copy it from a backup" in farm.host.refuse(*words)
    assert not (farm.site.folder / "copy").exists()
    path.write_bytes(secret)
    farm.start()
    assert running(device, network) == (1, "")
    farm.stop()

    damage(path)
    key = farm.host.run("key", "--replace").strip()
    farm.start()
    assert f"croft trust {key}" in running(device, network)[1]
    device.run("trust", key)
    assert running(device, network) == (1, "")


def test_a_farm_that_loses_its_key_while_serving_saves_itself_by_rotating(farm, network):
    farm.admin.submit(network, "--tag=prod")
    device = farm.machine()
    device.run("pull", "net:prod")
    (farm.host.home / "farm/signing.key").unlink()
    farm.admin.submit(network, "--tag=prod")
    farm.admin.run("key", "--rotate")
    farm.stop()
    farm.start()
    assert running(device, network) == (2, "")


def flip(path):
    secret = path.read_bytes()
    path.write_bytes(bytes([secret[0] ^ 1]) + secret[1:])


def test_the_embedded_farm_does_not_take_the_place_of_a_pulled_build(site, farm, network, tmp_path):
    own = Network(tmp_path / "own", seed=1)
    device = site.machine()
    device.submit(own, "--tag=prod")
    farm.admin.submit(network, "--tag=prod")
    device.environment["CROFT_TOKEN"] = farm.token
    device.run("pull", "net:prod", f"--farm={farm.url}")
    for reference in "net:prod", "net@1":
        device.check(network, reference)
        assert "embedded farm has a different model" in running(device, network, reference)[1]
    shutil.rmtree(device.home / "device/objects")
    assert "again from the farm or" in device.refuse("run", "net:prod", "--input=2x8xf32")
    device.run("pull", "net:prod")
    device.check(own, "net:prod")
