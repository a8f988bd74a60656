"""The wheel's build, as far as it can be checked without making one: see scripts/test-packages."""

import importlib.util
import re
import sys
import unittest.mock

import pytest
from conftest import HERE

ROOT = HERE.parents[1]


@pytest.fixture
def backend(monkeypatch):
    monkeypatch.setitem(sys.modules, "scikit_build_core", unittest.mock.Mock())
    spec = importlib.util.spec_from_file_location("backend", ROOT / "python/wheel/backend.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def found_in(pattern, files):
    return {found for path in ROOT.glob(files) for found in re.findall(pattern, path.read_text())}


def test_a_system_that_builds_croft_lacks_nothing(backend):
    assert backend.find_missing() == {}


def test_a_bare_system_is_told_of_every_package(backend, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit) as refusal:
        backend.build_wheel(str(tmp_path))
    named = set(re.search("apt-get install (.*)", str(refusal.value))[1].split())
    assert named <= set(re.split(r"[\s()]", (ROOT / "scripts/install").read_text()))
    linked = found_in(r"(?:PACKAGES|croft_lazy_package\(\w+) ([\w -]+)\)", "*/CMakeLists.txt")
    assert {backend.LIBRARIES[name] for names in linked for name in names.split()} < named


def test_the_wheel_brings_each_library_that_is_loaded_lazily():
    [brought] = found_in(r"foreach\(soname (.*)\)", "cmake/Packages.cmake")
    assert set(brought.split()) == found_in(r'LAZY_LIBRARY\("(.*?)"', "*/*.c")
