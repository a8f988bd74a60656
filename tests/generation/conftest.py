"""One farm, which has a build of each kind of decoder."""

import pathlib
import sys

import pytest

HERE = pathlib.Path(__file__).resolve().parent
sys.path += [str(HERE.parent / "farm"), str(HERE.parent / "decoders")]

from harness import BUILD, TARGET, Farm, Site  # noqa: E402

sys.path.insert(0, str(BUILD / "python"))

import croft  # noqa: E402
import exports  # noqa: E402


@pytest.fixture(scope="session")
def farm(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    site.variables["CROFT_PYTHON"] = sys.executable
    made = Farm(site, "--workers=1")
    yield made
    made.stop()
    site.close()


@pytest.fixture(scope="session")
def folders(farm, tmp_path_factory):
    """By the names of their builds."""
    root = tmp_path_factory.mktemp("models")
    made = {
        "llama": exports.llama(root / "llama"),
        "genai": exports.genai(root / "genai"),
        "optimum": exports.optimum(root / "optimum"),
        "parrot": exports.parrot(root / "parrot"),
    }
    for name, folder in made.items():
        gpu = ["--target=vulkan"] if name in ("genai", "parrot") else []
        farm.admin.run("submit", folder, f"--name={name}", TARGET, *gpu)
    return made


@pytest.fixture(scope="session")
def load(farm, folders):
    settings = {"home": farm.admin.home, "farm": farm.url, "token": farm.token, "threads": 1}
    devices = {name: croft.Device(name, **settings) for name in ("cpu", "vulkan")}
    return lambda name, device="cpu", function="generate": devices[device].load(name, function)
