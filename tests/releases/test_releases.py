"""What each release stored opens whole today, and its programs run on today's libcroft.

make.py says what each folder holds.
"""

import contextlib
import pathlib
import subprocess
import sys
import tarfile

import numpy as np
import pytest

HERE = pathlib.Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "farm"))

from harness import BUILD, Farm, Site  # noqa: E402

DEVICES = ["cpu", "vulkan", "reference"]
TAGGED = {"picture:prod": "picture@2", "net:prod": "net@3"}

# Its devices kept no checksums, and its farms had no mark of their place. A later farm notices that
# it was unpacked elsewhere, and records that it was restored.
of_the_first_release = pytest.mark.parametrize("release", ["0.1.0"], indirect=True)


class Release:
    def __init__(self, site, folder):
        self.site = site
        self.folder = folder
        self.values = dict(np.load(folder / "values.npz"))
        self.bundle = folder / "picture.zip"

    def machine(self, archive):
        """One with the home that the release left."""
        made = self.site.machine()
        with tarfile.open(self.folder / f"{archive}.tar.gz") as file:
            file.extractall(made.home)
        return made

    def check(self, machine, source, build, device):
        """Runs `source` on each input that `build` has a result for."""
        inputs = [key.split()[1] for key in self.values if key.startswith(f"{build} ")]
        assert inputs
        given, taken = self.site.folder / "input.npy", self.site.folder / "result.npy"
        for name in inputs:
            np.save(given, self.values[name])
            flags = [f"--device={device}", f"--input=@{given}", f"--output=@{taken}"]
            machine.run("run", source, *flags)
            np.testing.assert_allclose(np.load(taken), self.values[f"{build} {name}"], 1e-4, 1e-5)


@pytest.fixture(params=sorted(path.parent.name for path in HERE.glob("*/croft.h")))
def release(request, tmp_path):
    with contextlib.closing(Site(tmp_path)) as site:
        yield Release(site, HERE / request.param)


@pytest.fixture
def farm(release):
    made = Farm(release.site, "--workers=1", host=release.machine("farm"))
    yield made
    made.stop()


@pytest.mark.parametrize("device", DEVICES)
def test_a_device_runs_what_it_pulled_with_no_farm(release, device):
    machine = release.machine("device")
    for reference, build in TAGGED.items():
        release.check(machine, reference, build, device)
    machine.run("gc", "--local", "--keep-days=0")
    release.check(machine, "picture@2", "picture@2", device)


def damaged_device(release, size):
    """The signs of the one tensor of this size are flipped."""
    machine = release.machine("device")
    [path] = [each for each in machine.home.glob("device/objects/*") if each.stat().st_size == size]
    (-np.fromfile(path, "f")).tofile(path)
    return machine


@of_the_first_release
def test_damage_from_before_the_upgrade_gives_no_wrong_result(release):
    filter_bytes = 32 * 16 * 3 * 3 * 4
    machine = damaged_device(release, filter_bytes)
    assert "is damaged" in machine.refuse("run", "picture:prod", "--input=1x16x3x8xf32")
    machine = damaged_device(release, 4 * filter_bytes)  # after Winograd's transform
    for _ in range(2):
        release.check(machine, "picture:prod", "picture@2", "cpu")
    machine.run("verify", "--local")
    release.check(machine, "picture:prod", "picture@2", "cpu")


@pytest.mark.parametrize("device", DEVICES)
def test_a_bundle_runs_and_installs(release, device):
    [key] = (release.machine("device").home / "device/keys").iterdir()
    machine = release.site.machine()
    machine.run("trust", key.name)
    machine.run("check", release.bundle)
    release.check(machine, release.bundle, "picture@2", device)
    machine.run("pull", release.bundle, f"--device={device}")
    release.check(machine, "picture", "picture@2", device)


def test_a_farm_serves_all_of_its_builds(release, farm):
    history = {(row["name"], row["build"]): row["tags"] for row in farm.admin.json("history")}
    assert history == {("picture", 1): [], ("picture", 2): ["prod"], ("net", 3): ["prod"]}
    farm.admin.run("verify")
    machine = farm.machine()
    for device in DEVICES:
        for reference, build in {"picture@1": "picture@1", **TAGGED}.items():
            release.check(machine, reference, build, device)


@of_the_first_release
def test_a_backup_migrates_neither_the_farm_nor_the_copy(release):
    def contents(machine):
        """The index's format, its tables, and all that they hold."""
        tables = machine.sql("SELECT name, sql FROM sqlite_schema WHERE type = 'table'")
        rows = {table: machine.sql(f"SELECT * FROM {table[0]}") for table in tables}
        return machine.sql("PRAGMA user_version"), rows

    original, copy = release.machine("farm"), release.site.machine()
    before = contents(original)
    assert original.attempt("backup", copy.home).stderr == ""
    assert contents(original) == before and contents(copy) == before

    restored = Farm(release.site, "--workers=0", host=copy)
    try:
        assert restored.admin.json("status")["restored"]
        restored.admin.run("verify")
        assert restored.admin.run("key") == original.run("key")
        release.check(restored.machine(), "picture:prod", "picture@2", "cpu")
    finally:
        restored.stop()


def test_a_backup_notices_that_the_signing_key_is_lost(release):
    original = release.machine("farm")
    (original.home / "farm/signing.key").unlink()
    assert "signing.key, is missing" in original.refuse("backup", release.site.folder / "copy")


@of_the_first_release
def test_a_farm_knows_who_followed_its_tags_and_is_not_taken_for_restored(farm):
    other = HERE.parents[1] / "examples/simple_mul/model.mlir"
    words = "submit", other, "--name=picture", "--tag=prod", "--target=x86-64-v2"
    assert "picture@4 would break" in farm.admin.refuse(*words)


@pytest.mark.parametrize("device", DEVICES)
def test_a_device_follows_its_farm_back_and_forth(release, farm, device):
    machine = release.machine("device")
    machine.environment |= {"CROFT_FARM": farm.url, "CROFT_TOKEN": farm.token}
    pull = "pull", "picture:prod", f"--device={device}"
    assert machine.json(*pull)["downloaded_bytes"] == 0
    farm.admin.run("rollback", "picture:prod")
    assert machine.json(*pull)["downloaded_bytes"] == 0
    release.check(machine, "picture:prod", "picture@1", device)

    # Today's compiler builds the stored source and weights again.
    build = farm.admin.json("rebuild", "picture@2", "--tag=prod")["build"]
    assert machine.json(*pull)["build"] == build
    release.check(machine, "picture:prod", "picture@2", device)


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_a_program_built_on_its_header_runs(release, device):
    machine = release.machine("device")
    x = release.values["large"]
    for source in "picture:prod", release.bundle:
        program = BUILD / f"tests/caller_{release.folder.name}"
        command = [program, source, device, str(x.shape[0]), str(x.shape[2])]
        done = subprocess.run(
            command, input=x.tobytes(), env=machine.environment, capture_output=True, check=False
        )
        assert done.returncode == 0, done.stderr
        expected = release.values["picture@2 large"]
        np.testing.assert_allclose(np.frombuffer(done.stdout, "f"), expected.ravel(), 1e-4, 1e-5)
