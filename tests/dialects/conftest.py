import os
import subprocess

import numpy as np
import pytest


class Croft:
    """Runs the real program on models that a test writes."""

    def __init__(self, home, folder):
        self.environment = os.environ | {"CROFT_HOME": str(home)}
        self.environment.pop("CROFT_FARM", None)
        self.folder = folder

    def __call__(self, *words, status=0):
        command = [os.environ["CROFT"], *map(str, words)]
        done = subprocess.run(
            command, capture_output=True, text=True, env=self.environment, timeout=300
        )
        assert done.returncode == status, done.stderr
        return done

    def write(self, text):
        path = self.folder / "model.mlir"
        path.write_text(text)
        return path

    def save(self, name, array):
        np.save(self.folder / f"{name}.npy", array)
        return self.folder / f"{name}.npy"

    def expect(self, model, device, inputs, expected, *flags):
        """`expected` is a list of arrays, or a dictionary of them by what they test."""
        named = expected if isinstance(expected, dict) else dict(enumerate(expected))
        path = self.write(model) if isinstance(model, str) else model
        outputs = [self.folder / f"output{i}.npy" for i in range(len(named))]
        done = self(
            "run",
            path,
            f"--device={device}",
            *flags,
            *(f"--input=@{self.save(f'input{i}', array)}" for i, array in enumerate(inputs)),
            *(f"--output=@{output}" for output in outputs),
        )
        assert "result[" not in done.stdout
        for output, (name, wanted) in zip(outputs, named.items(), strict=True):
            got, wanted = np.load(output), np.asarray(wanted)
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), name
            if got.dtype.kind in "fc":
                np.testing.assert_allclose(got, wanted, rtol=2e-5, atol=2e-5, err_msg=str(name))
            else:
                np.testing.assert_array_equal(got, wanted, err_msg=str(name))


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def croft(home, tmp_path):
    return Croft(home, tmp_path)


@pytest.fixture(params=["reference", "cpu", "vulkan"])
def device(request):
    return request.param
