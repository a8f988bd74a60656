"""Bundles, from a farm to machines that never reach it."""

import hashlib
import shutil
import subprocess
import zipfile

import pytest
from harness import CPU, TARGET
from models import Network


def trusting(site, farm):
    machine = site.machine()
    machine.run("trust", farm.admin.run("key").strip())
    return machine


def rewrite(bundle, path, change):
    """A valid zip file, with entries as `change` makes them: None leaves one out."""
    with zipfile.ZipFile(bundle) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            if (contents := change(name, old.read(name))) is not None:
                new.writestr(name, contents)
    return path


@pytest.fixture
def bundle(farm, network, tmp_path):
    farm.admin.submit(network, "--target=vulkan", "--tag=prod")
    path = tmp_path / "my net.zip"
    assert farm.machine().json("pull", "net:prod", "-o", path)["target"] == f"{CPU},vulkan"
    return path


def test_a_bundle_runs_on_every_device_and_only_under_a_pinned_key(site, farm, network, bundle):
    device = trusting(site, farm)
    key = farm.admin.run("key").strip()
    farm.stop()
    before = sorted(device.home.rglob("*"))
    device.check(network, bundle)
    device.check(network, bundle, "--device=reference")
    assert sorted(device.home.rglob("*")) == before
    device.check(network, bundle, "--device=vulkan")
    assert device.run("check", bundle) == device.run("check", *network.files)
    assert "already built" in device.refuse("submit", bundle, "--name=again")
    stranger = site.machine()
    for command in ["run", "pull", "check", "run"]:
        assert f"croft trust {key}" in stranger.refuse(command, bundle)


def test_unzip_opens_a_bundle_and_the_same_build_gives_the_same_bytes(farm, bundle, tmp_path):
    subprocess.run(["unzip", "-q", bundle, "-d", tmp_path / "opened"], check=True)
    assert (tmp_path / "opened/manifest").read_text().startswith("croft-manifest 1 ")
    blobs = list((tmp_path / "opened/blobs").iterdir())
    assert len(blobs) > 4
    assert all(hashlib.sha256(blob.read_bytes()).hexdigest() == blob.name for blob in blobs)
    farm.machine(TZ="Asia/Tokyo").run("pull", "net:prod", "-o", tmp_path / "again.zip")
    assert (tmp_path / "again.zip").read_bytes() == bundle.read_bytes()


def test_a_bundle_holds_the_targets_that_were_named(site, farm, bundle, network, tmp_path):
    path = tmp_path / "some.zip"
    device = trusting(site, farm)
    assert farm.admin.json("pull", "net", "-o", path, "--target=vulkan")["target"] == "vulkan"
    assert "It holds vulkan." in device.refuse("run", path)
    assert "lacks the model's source" in device.refuse("run", path, "--device=reference")
    assert [row["target"] for row in device.json("devices", path)[:2]] == [None, "vulkan"]
    assert farm.admin.json("pull", "net", "-o", path, "--device=cpu")["target"] == CPU
    before = path.read_bytes()
    assert "--target=x86-64-v4" in farm.admin.refuse(
        "pull", "net", "-o", path, TARGET, "--target=x86-64-v4"
    )
    assert path.read_bytes() == before
    device.check(network, path)
    farm.admin.refuse("pull", "net", "-o", tmp_path / "net.tar", status=2)
    assert "cannot write" in farm.admin.refuse("pull", "net", "-o", tmp_path / "no/net.zip")


def test_a_changed_bundle_never_runs(site, farm, network, bundle, tmp_path):
    device = trusting(site, farm)
    device.check(network, rewrite(bundle, tmp_path / "same.zip", lambda _, contents: contents))
    weight = network.weights["layers.0"].tobytes()

    def flip(chosen):
        return lambda _, old: old[:-1] + bytes([old[-1] ^ 1]) if chosen(old) else old

    changes = [
        ("not what the farm signed", flip(lambda old: old == weight)),
        ("not what the farm signed", flip(lambda old: old.startswith(b"\x7fELF"))),
        ("bad signature", flip(lambda old: old.startswith(b"croft-manifest"))),
        ("not a complete bundle", lambda _, old: None if old == weight else old),
        ("has no manifest", lambda name, old: None if name == "manifest" else old),
    ]
    for message, change in changes:
        changed = rewrite(bundle, tmp_path / "changed.zip", change)
        assert message in device.refuse("run", changed, f"--input=@{network.input_path}")
        assert message in trusting(site, farm).refuse("pull", changed)
        assert message in device.refuse("check", changed)
    changed.write_bytes(bundle.read_bytes()[:-100])
    assert "cut short" in device.refuse("run", changed)
    assert "No such file" in device.refuse("run", tmp_path / "none.zip")


def test_a_bundle_that_fails_half_way_leaves_the_old_file(farm, network, bundle):
    before = bundle.read_bytes()
    digest = hashlib.sha256(network.weights["layers.1"].tobytes()).hexdigest()
    farm.host.damage(digest, "weights")
    farm.admin.refuse("pull", "net", "-o", bundle)
    assert bundle.read_bytes() == before
    assert list(bundle.parent.glob("*.zip*")) == [bundle]


def test_pulling_a_bundle_installs_it_under_its_name(site, tmp_path):
    network = Network(tmp_path / "wide", (1536, 2048, 4))
    maker = site.machine()
    build = maker.submit(network)["build"]
    bundle = tmp_path / "net.zip"
    maker.run("pull", "net", "-o", bundle)
    maker.check(network, bundle)
    device = site.machine()
    device.run("trust", maker.run("key").strip())
    assert device.json("pull", bundle)["build"] == build
    bundle.unlink()
    shutil.rmtree(maker.home)
    device.check(network, "net")
    device.check(network, f"net@{build}")
