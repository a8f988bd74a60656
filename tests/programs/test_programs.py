"""Runs each .mlir file below this folder on every device, as its comments say.

// run VALUE...   starts a call with these inputs; a word that starts with -- is a flag
// gives VALUE    its next result prints exactly so
// near VALUE     its next result has this type, and numbers within 1e-5 of these
// fails TEXT     it exits with status 1, and its message holds TEXT
// refused PLACE TEXT   `croft check` says TEXT at LINE:COLUMN; the file lists every message
// only DEVICE... limits the calls that follow to these devices
"""

import math
import os
import pathlib
import re
import shlex
import subprocess

import pytest

FOLDER = pathlib.Path(__file__).parent
DEVICES = ("reference", "cpu", "vulkan")
NUMBER = re.compile(r"-?(?:nan|inf|[\d.]+(?:e[-+]?\d+)?)")


def directives(path):
    return re.findall(r"^// (run|gives|near|fails|refused|only)\b ?(.*)$", path.read_text(), re.M)


def calls(path, device):
    """Yield (arguments, expectations) for each call that the file makes on the device."""
    found, devices = [], DEVICES
    for word, rest in directives(path):
        if word == "only":
            devices = rest.split()
        elif word == "run":
            found.append((devices, shlex.split(rest), []))
        elif word != "refused":
            found[-1][2].append((word, rest))
    return [(words, expected) for devices, words, expected in found if device in devices]


def name(path):
    return f"{path.parent.name}/{path.stem}"


PROGRAMS = sorted(FOLDER.glob("*/*.mlir"))
RUNS = [
    pytest.param(path, device, id=f"{device}-{name(path)}")
    for device in DEVICES
    for path in PROGRAMS
    if calls(path, device)
]
REFUSALS = [
    pytest.param(path, id=f"reference-{name(path)}")
    for path in PROGRAMS
    if not any(word == "run" for word, _ in directives(path))
]


@pytest.fixture(scope="session")
def croft(tmp_path_factory):
    environment = os.environ | {"CROFT_HOME": str(tmp_path_factory.mktemp("home"))}
    environment.pop("CROFT_FARM", None)

    def call(*words):
        command = [os.environ["CROFT"], *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)

    return call


def is_near(got, wanted):
    if math.isnan(wanted):
        return math.isnan(got)
    return math.isclose(got, wanted, rel_tol=1e-5, abs_tol=1e-6)


def assert_near(got, wanted):
    (got_type, got_numbers), (wanted_type, wanted_numbers) = (
        (kind, [float(number) for number in NUMBER.findall(numbers)])
        for kind, numbers in (got.split("="), wanted.split("="))
    )
    assert (got_type, len(got_numbers)) == (wanted_type, len(wanted_numbers)), got
    assert all(map(is_near, got_numbers, wanted_numbers)), f"{got} is not near {wanted}"


@pytest.mark.parametrize(("path", "device"), RUNS)
def test_program_gives_its_results(croft, path, device):
    for words, expected in calls(path, device):
        flags = [word if word.startswith("--") else f"--input={word}" for word in words]
        done = croft("run", path, f"--device={device}", *flags)
        if expected[0][0] == "fails":
            assert done.returncode == 1, done.stderr
            assert all(text in done.stderr for _, text in expected), done.stderr
            continue
        assert done.returncode == 0, done.stderr
        results = [line.partition(": ")[2] for line in done.stdout.splitlines()]
        assert len(results) == len(expected), done.stdout
        for got, (word, wanted) in zip(results, expected, strict=True):
            if word == "gives":
                assert got == wanted
            else:
                assert_near(got, wanted)


@pytest.mark.parametrize("device", DEVICES)
def test_a_chain_of_100000_operations_runs(croft, tmp_path, device):
    """Too long to keep in a file. A pass that recurses or rescans would crash or never end."""
    pairs = 50_000
    lines = ["!t = tensor<3xi32>", "func.func @main(%x0: !t, %y: !t) -> !t {"]
    values, steps = [1, 2, 3], [5, 7, 11]
    for i in range(pairs):
        lines.append(f"%sum{i} = stablehlo.add %x{i}, %y : !t")
        lines.append(f"%x{i + 1} = stablehlo.reverse %sum{i}, dims = [0] : !t")
        values = [value + step for value, step in zip(values, steps, strict=True)][::-1]
    path = tmp_path / "chain.mlir"
    path.write_text("\n".join([*lines, f"return %x{pairs} : !t", "}"]))
    done = croft("run", path, f"--device={device}", "--input=3xi32=1,2,3", "--input=3xi32=5,7,11")
    assert done.stdout == f"result[0]: 3xi32={' '.join(map(str, values))}\n", done.stderr


@pytest.mark.parametrize("path", REFUSALS)
def test_program_gets_its_messages(croft, path):
    done = croft("check", path)
    messages = re.findall(rf"^{re.escape(str(path))}:(\d+:\d+): error: (.*)$", done.stderr, re.M)
    expected = [rest.split(" ", 1) for _, rest in directives(path)]
    assert done.returncode == 1
    assert expected
    assert [place for place, _ in messages] == [place for place, _ in expected], done.stderr
    for (_, message), (_, text) in zip(messages, expected, strict=True):
        assert text in message
