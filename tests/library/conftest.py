"""The farm's harness, the built Python package, and a home that holds model.mlir."""

import os
import pathlib
import sys

import pytest

HERE = pathlib.Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "farm"))

from harness import BUILD, TARGET, Farm, Site  # noqa: E402

sys.path.insert(0, str(BUILD / "python"))


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    made = Site(tmp_path_factory.mktemp("site"))
    yield made
    made.close()


@pytest.fixture(scope="session")
def machine(site):
    made = site.machine()
    made.run("submit", HERE / "model.mlir", "--name=model", TARGET, "--target=vulkan")
    return made


@pytest.fixture(scope="session")
def state_model(machine):
    machine.run("submit", HERE / "state.mlir", "--name=state", TARGET, "--target=vulkan")
    return "state"


@pytest.fixture
def own_process(machine, monkeypatch):
    """Makes this process one of the machine's."""
    for name in [name for name in os.environ if name.startswith("CROFT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CROFT_HOME", str(machine.home))
    monkeypatch.setenv("PATH", f"{BUILD}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(BUILD / "python"))


@pytest.fixture
def farm(site):
    made = Farm(site, "--workers=1")
    yield made
    if made.process.poll() is None:
        made.stop()
