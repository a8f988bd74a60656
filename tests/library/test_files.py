"""Files that travel with a build."""

import os
import zipfile

import croft
import pytest
from conftest import HERE
from harness import TARGET

SUBMIT = ["submit", HERE / "model.mlir", "--name=carrier", TARGET]
LARGE = os.urandom(5 << 20)  # two chunks


def carry(machine, folder, files, *flags):
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
    return machine.json(*SUBMIT, *(f"--file={folder / name}" for name in files), *flags)


def files_of(model):
    return {name: model.read_file(name) for name in model.files}


def first_function(machine):
    return machine.json("show", "carrier")["functions"][0]["name"]


def test_files_are_pulled_compared_kept_and_rolled_back_with_their_build(farm, tmp_path):
    old = {"empty": b"", "large.bin": LARGE, "my labels.txt": b"cat\r\ndog\r\n"}
    new = {"large.bin": LARGE, "my labels.txt": b"cat\n", "ünï.json": b"{}"}
    admin, reader = farm.admin, farm.machine()
    first = carry(admin, tmp_path, old, "--tag=prod")
    second = carry(admin, tmp_path, new, "--tag=prod")
    assert second["compiled"] == 0 and second["uploaded_bytes"] < 1000

    shown = admin.json("show", "carrier:prod")
    assert {file["name"]: file["bytes"] for file in shown["files"]} == {
        name: len(contents) for name, contents in new.items()
    }
    assert shown["weights"] == []
    diff = admin.json("diff", f"carrier@{first['build']}", "carrier:prod")
    changes = {file["name"]: file["change"] for file in diff["files"]}
    assert changes == {"empty": "removed", "my labels.txt": "contents", "ünï.json": "added"}
    assert diff["tensors_changed"] == []
    assert "ünï.json" in admin.run("query", "SELECT file FROM files")

    device = croft.Device(home=reader.home, farm=farm.url, token=farm.token)
    function = first_function(admin)
    newer = device.load("carrier:prod", function)
    assert files_of(newer) == new
    admin.run("rollback", "carrier:prod")
    admin.run("rebuild", "carrier:prod", "--tag=prod")
    admin.run("gc", "--keep=1", "--keep-days=0")
    assert files_of(device.load("carrier:prod", function)) == old
    assert files_of(newer) == new
    with pytest.raises(croft.NotFoundError, match="no file absent; it has large.bin, my labels"):
        newer.read_file("absent")


def test_a_damaged_file_is_fetched_again_and_never_read(farm, tmp_path):
    carry(farm.admin, tmp_path, {"labels.txt": b"the signed text"})
    function, reader = first_function(farm.admin), farm.machine()
    reader.run("pull", "carrier")
    [path] = [
        path
        for path in (reader.home / "device/objects").iterdir()
        if path.read_bytes() == b"the signed text"
    ]
    path.chmod(0o644)
    path.write_bytes(b"the forged text")
    with pytest.raises(croft.DamagedError):
        croft.Device(home=reader.home, farm="").load("carrier", function)
    model = croft.Device(home=reader.home, farm=farm.url, token=farm.token).load(
        "carrier", function
    )
    assert model.read_file("labels.txt") == b"the signed text"


def test_a_bundle_holds_the_files_and_is_refused_if_one_is_changed(site, tmp_path):
    machine, bundle, forged = site.machine(), tmp_path / "a.zip", tmp_path / "forged.zip"
    carry(machine, tmp_path, {"labels.txt": b"the signed text"})
    machine.run("pull", "carrier", "-o", bundle)
    device, function = croft.Device(home=machine.home, farm=""), first_function(machine)
    assert files_of(device.load(bundle, function)) == {"labels.txt": b"the signed text"}
    with zipfile.ZipFile(bundle) as source, zipfile.ZipFile(forged, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(b"the signed text", b"the forged text"))
    with pytest.raises(croft.DamagedError):
        device.load(forged, function)


def test_files_that_cannot_be_carried_are_refused_by_name(machine, tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "labels.txt").write_text(folder)
    (tmp_path / "pointer.json").write_text("version https://git-lfs.github.com/spec/v1\n")
    twice = [f"--file={tmp_path / folder}/labels.txt" for folder in "ab"]
    assert "both be called labels.txt" in machine.refuse(*SUBMIT, *twice, status=2)
    assert "git lfs pull" in machine.refuse(*SUBMIT, f"--file={tmp_path}/pointer.json")
    assert "absent.txt" in machine.refuse(*SUBMIT, f"--file={tmp_path}/absent.txt")
    assert "directory" in machine.refuse(*SUBMIT, f"--file={tmp_path}/a")
