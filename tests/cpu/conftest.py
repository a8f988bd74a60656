import json
import os
import re
import subprocess

import numpy as np
import pytest


class Croft:
    def __init__(self, folder):
        self.folder, self.model = folder, folder / "model.mlir"

    def call(self, *arguments):
        done = subprocess.run(
            [os.environ["CROFT"], *map(str, arguments)],
            env=os.environ | {"CROFT_HOME": str(self.folder / "home")},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        self.said = done.stderr
        return done.stdout

    def run(self, network, *flags):
        for number, array in enumerate(network.inputs):
            np.save(self.folder / f"input{number}.npy", array)
            flags += (f"--input=@{self.folder}/input{number}.npy",)
        self.call("run", self.model, *flags, f"--output=@{self.folder}/result.npy")
        return np.load(self.folder / "result.npy")

    def dispatched(self, network):
        self.run(network, "--trace")
        return re.findall(r"dispatch \S+ (\w+)", self.said)

    def check(self, network, result):
        """Compares every target that this CPU runs, and returns the kernels that a call runs."""
        self.model.write_text(network.text(result))
        expected = self.run(network, "--device=reference")
        levels = json.loads(self.call("devices", "--json"))[0]["targets"]
        assert levels
        for target in levels:
            found = self.run(network, f"--target={target}", "--guard-pages", "--threads=3")
            np.testing.assert_allclose(found, expected, 0, 2e-5 * np.abs(expected).max())
        np.testing.assert_array_equal(found, self.run(network, f"--target={target}", "--threads=1"))
        plan = self.call("dump", self.model, "--target=x86-64-v4+avx512vnni", "--after=plan")
        return re.findall(r"dispatch \S+ (\w+)", plan.partition("\nsteps")[2])


@pytest.fixture
def croft(tmp_path):
    return Croft(tmp_path)
