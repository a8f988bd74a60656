"""The fixture `croft`, which runs the command in a home of its own."""

import os
import pathlib
import platform
import subprocess

import numpy as np
import pytest

BUILD = pathlib.Path(os.environ.get("CROFT_BUILD", pathlib.Path(__file__).parents[2] / "build"))
CROFT = os.environ.get("CROFT", BUILD / "croft")
# Every machine of this architecture runs it.
CPU = "--target=aarch64" if platform.machine() == "aarch64" else "--target=x86-64-v2"


class Croft:
    def __init__(self, home, scratch):
        self.environment = os.environ | {"CROFT_HOME": str(home)}
        self.environment.pop("CROFT_FARM", None)
        self.scratch = scratch

    def attempt(self, *words):
        command = [CROFT, *map(str, words)]
        return subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=120, check=False
        )

    def __call__(self, *words):
        done = self.attempt(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refusal(self, *words, status=1):
        done = self.attempt(*words)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr

    def attempt_run(self, model, feed, *flags, results=1):
        for number, array in enumerate(feed.values()):
            np.save(self.scratch / f"input{number}.npy", array)
        inputs = [f"--input={name}=@{self.scratch}/input{i}.npy" for i, name in enumerate(feed)]
        outputs = [self.scratch / f"output{i}.npy" for i in range(results)]
        done = self.attempt(
            "run", model, *flags, *inputs, *(f"--output=@{path}" for path in outputs)
        )
        return done, [] if done.returncode else [np.load(path) for path in outputs]

    def run(self, model, feed, *flags, results=1):
        done, arrays = self.attempt_run(model, feed, *flags, results=results)
        assert done.returncode == 0, done.stderr
        return arrays


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def croft(home, tmp_path):
    return Croft(home, tmp_path)
