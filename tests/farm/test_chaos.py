"""Clients submit and devices run, while gc runs throughout, workers and the coordinator are killed,
disks fill up, bits flip on the devices, and the farm is restored from a backup.

CROFT_CHAOS=BUILDS,KILLS,SEED sets the size. The full run is 200,100,1.
"""

import collections
import concurrent.futures
import contextlib
import json
import os
import pathlib
import random
import shutil
import threading
import time

import numpy as np
from harness import fill, submission, wait_until
from models import Biased

BUILDS, KILLS, SEED = map(int, os.environ.get("CROFT_CHAOS", "16,8,1").split(","))
CLIENTS = 8

Build = collections.namedtuple("Build", "number tag network began ended")


def test_no_device_gives_a_wrong_result_and_only_a_restore_loses_builds(
    mount_disk, site, serve, tmp_path
):
    host = site.machine()
    host.home.symlink_to(mount_disk("farm"))
    farm = serve("--workers=0", "--lease-seconds=1", host=host)
    HardChaos(farm, tmp_path, mount_disk("devices")).run()


def test_every_acknowledged_build_survives(bare_farm, tmp_path):
    Chaos(bare_farm, tmp_path).run()


class Chaos:
    """Only the kills and gc."""

    def __init__(self, farm, folder):
        self.farm, self.folder = farm, folder
        self.chance = random.Random(SEED)
        self.workers = [farm.worker() for _ in range(3)]
        self.acknowledged = []
        self.over = threading.Event()
        self.tasks = [self.collect]

    def is_excused(self, done, began):
        """Status 3 says that the farm was down when the command began."""
        return done.returncode == 3

    def attempt(self, *words):
        """What it printed, or None after a failure that is allowed."""
        began = time.monotonic()
        done = self.farm.admin.attempt(*words, "--json")
        assert done.returncode == 0 or self.is_excused(done, began), done.stderr
        return None if done.returncode else json.loads(done.stdout)

    def submit(self, network, *flags):
        while not (summary := self.attempt(*submission(network, *flags))):
            time.sleep(0.05)
        return summary["build"]

    def build(self, number):
        chance = random.Random(f"{SEED} {number}")
        widths = [chance.randrange(4, 24) for _ in range(4)]
        widths[1] += chance.choice([0, 1000])  # for weights that a device maps
        # An untagged twin gives gc something to take, and shares blobs with what must stay.
        self.submit(Biased(self.folder / f"twin{number}", widths, seed=number % 4))
        network = Biased(self.folder / str(number), widths, seed=number % 8)
        began = time.monotonic()
        made = self.submit(network, f"--tag=t{number}")
        self.acknowledged.append(Build(made, f"t{number}", network, began, time.monotonic()))

    def collect(self):
        collected = 0
        while not self.over.wait(0.05):
            report = self.attempt("gc", "--max-size=0")
            collected += len(report["builds"]) if report else 0
        assert collected > 0

    def strike(self, number):
        victim = self.chance.randrange(len(self.workers) + 2)
        if victim < len(self.workers):
            self.workers[victim].kill()
            self.workers[victim] = self.farm.worker()
        else:
            self.farm.kill()
            self.farm.start()

    def run(self):
        with concurrent.futures.ThreadPoolExecutor(CLIENTS + len(self.tasks)) as pool:
            self.running = [pool.submit(task) for task in self.tasks]
            clients = [pool.submit(self.build, number) for number in range(BUILDS)]
            try:
                for kill in range(KILLS):
                    # The kills are spread over the builds, however fast the machine is.
                    due = kill * (BUILDS - CLIENTS) // KILLS
                    while sum(client.done() for client in clients) < due:
                        time.sleep(0.005)
                    time.sleep(self.chance.uniform(0, 0.1))
                    self.strike(kill)
                for client in clients:
                    client.result()
                self.linger()
            finally:
                self.over.set()
            for task in self.running:
                task.result()
        assert len({build.number for build in self.acknowledged}) == BUILDS
        self.check_builds()
        assert self.farm.admin.json("verify")["problems"] == []

    def linger(self):
        pass

    def check_builds(self):
        device = self.farm.machine()
        for build in self.acknowledged:
            device.check(build.network, f"net@{build.number}")


class HardChaos(Chaos):
    """Two devices share a small disk, and the farm has another."""

    def __init__(self, farm, folder, disk):
        super().__init__(farm, folder)
        self.disk = disk
        self.devices = [farm.machine(), farm.machine()]
        for number, device in enumerate(self.devices):
            (disk / str(number)).mkdir()
            device.home.symlink_to(disk / str(number))
        self.tasks += [lambda number=number: self.use_device(number) for number in range(2)]
        self.calm_since = 0  # of the farm; infinite while its disk is full or it is being restored
        self.lost_spans = []  # from the start of each backup to the end of its restore
        self.outcomes = []

    def is_excused(self, done, began):
        return super().is_excused(done, began) or (done.returncode == 1 and began < self.calm_since)

    def try_model(self, device, build, reference, kind):
        """It may fail, and must not be wrong or crash. Returns what it said, if it failed."""
        output = self.folder / f"{threading.get_ident()}.npy"
        flags = f"--device={kind}", f"--input=@{build.network.input_path}", f"--output=@{output}"
        done = device.attempt("run", reference, *flags)
        assert done.returncode in (0, 1, 3), done.stderr
        if done.returncode == 0:
            np.testing.assert_allclose(np.load(output), build.network.expected(), 1e-4, 1e-5)
        self.outcomes.append(done)
        return done.stderr if done.returncode else None

    def use_device(self, number):
        chance = random.Random(f"{SEED} device {number}")
        device = self.devices[number]
        offline = self.farm.site.machine(CROFT_HOME=str(device.home))
        while not self.over.wait(0.005):
            if not self.acknowledged:
                continue
            build = chance.choice(self.acknowledged[:2] + self.acknowledged[-3:])
            reference = chance.choice([f"net@{build.number}", f"net:{build.tag}"])
            kind = chance.choice(["cpu", "cpu", "reference"])
            self.try_model(device, build, reference, kind)
            # The same model is then opened again after the damage, with and without the farm.
            self.flip_bits(device, chance)
            self.try_model(offline, build, reference, kind)
            self.try_model(device, build, reference, kind)
            if chance.random() < 0.1:
                words = chance.choice([["verify", "--local"], ["gc", "--local", "--max-size=200K"]])
                assert device.attempt(*words).returncode in (0, 1)

    def flip_bits(self, device, chance):
        """In files of every kind but keys, and most often in those that were written last."""
        files = {}
        for folder, _, names in os.walk(device.home / "device"):
            for path in (pathlib.Path(folder, name) for name in names):
                with contextlib.suppress(OSError):
                    if (facts := path.stat()).st_size and path.parent.name != "keys":
                        files[path] = facts
        newest = sorted(files, key=lambda path: files[path].st_mtime_ns)[-20:]
        for path in (chance.choice(group) for group in (newest, newest, list(files)) if group):
            with contextlib.suppress(OSError), path.open("r+b", buffering=0) as file:
                # The last byte of a float, where a flipped bit is sure to show.
                place = min(chance.randrange(files[path].st_size) | 3, files[path].st_size - 1)
                [byte] = os.pread(file.fileno(), 1, place)
                os.pwrite(file.fileno(), bytes([byte ^ 1 << chance.randrange(8)]), place)
                os.utime(path, ns=(files[path].st_atime_ns, files[path].st_mtime_ns))

    def let_devices_run(self, runs):
        enough = len(self.outcomes) + runs
        wait_until(lambda: len(self.outcomes) >= enough or any(t.done() for t in self.running))

    @contextlib.contextmanager
    def troubling_the_farm(self):
        self.calm_since = float("inf")
        try:
            yield
        finally:
            self.calm_since = time.monotonic()

    @contextlib.contextmanager
    def full(self, disk):
        with contextlib.suppress(AssertionError):  # others may have freed some since
            fill(disk)
        try:
            yield
        finally:
            (disk / "filler").unlink()

    def restore(self):
        copy = self.folder / f"backup{len(self.lost_spans)}"
        began = time.monotonic()
        self.farm.host.run("backup", copy)
        # A build that the backup lacks, which both devices have.
        lost = Biased(copy / "lost", (8, 16, 4), seed=100 + len(self.lost_spans))
        number = self.submit(lost, "--tag=lost")
        for device in self.devices:
            device.attempt("pull", f"net@{number}")
        with self.troubling_the_farm():
            self.farm.kill()
            shutil.rmtree(self.farm.host.home / "farm")
            shutil.copytree(copy / "farm", self.farm.host.home / "farm")
            self.farm.start()
        self.lost_spans.append((began, time.monotonic(), number))

    def strike(self, number):
        super().strike(number)
        if number % 8 in (2, 6):
            with self.full(self.disk):
                self.let_devices_run(6)
        elif number % 8 == 3:
            with self.troubling_the_farm(), self.full(self.farm.host.home):
                self.let_devices_run(6)
        elif number % 32 == 4:
            self.restore()

    def count_damaged(self):
        return sum(done.returncode != 0 and "damaged" in done.stderr for done in self.outcomes)

    def linger(self):
        """A short run goes on until some flipped bits have landed where they matter."""
        while self.count_damaged() < 3 and not any(task.done() for task in self.running):
            self.let_devices_run(3)
            assert len(self.outcomes) < 50 * BUILDS + 500, "no damage is ever noticed"

    def check_builds(self):
        fresh = self.farm.machine()
        for build in self.acknowledged:
            assert all(build.number != lost for _, _, lost in self.lost_spans)
            may_be_lost = any(
                began < build.ended and build.began < ended for began, ended, _ in self.lost_spans
            )
            for device in fresh, *self.devices:
                for reference in f"net@{build.number}", f"net:{build.tag}":
                    failure = self.try_model(device, build, reference, "cpu")
                    assert may_be_lost or not failure, failure
        refused = sum(done.returncode != 0 for done in self.outcomes)
        print(f"{len(self.outcomes)} runs; {refused} refused, {self.count_damaged()} as damaged")
