"""Runs suites of cases on the x86-64 targets that this processor may lack, in an emulator.

The host compiles each case into one CROFT_HOME. A guest with `croft` and no compiler runs them all
in one boot, and the host judges what comes back. A suite is `tuned` (the networks of tests/cpu),
`blocks` (products with weights quantised in blocks), `bytes` (int8 networks), `random` (graphs of
tests/random), or a zip file or folder of conformance cases. The suite `numbers` is the programs of
tests/numbers, whose kernels are so small that they compile them in the guest.
"""

import argparse
import concurrent.futures
import contextlib
import dataclasses
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cases
from machine import Machine

ROOT = cases.TESTS.parent
BUILD = ROOT / "build"
CROFT = BUILD / "croft"
CONFORMANCE = ROOT.parent / "shared/conformance"

# Each program's tests to run. Those of the f64 functions compare with the x87's logarithm and arc
# tangent, which Bochs computes less exactly than the kernels do.
NUMBERS = {BUILD / "tests/test_operations": "*v4", BUILD / "tests/test_math": "f32*v4"}

GENERATED_SUITES = ("tuned", "blocks", "bytes", "random")
CONFORMANCE_SUITES = ("spec", "jax", "exports", "onnx", "tosa", "linalg")

# VNNI changes only the products of narrow integers, and avx512bf16 only those of bf16. So each
# target has the patterns that a case's executables must hold for it to be worth a run.
INTEGER_PRODUCTS = (rb"multiply i32|code i32", rb"binding u?i(8|16)")
TARGETS = {
    "x86-64-v4": (),
    "x86-64-v4+avx512vnni": INTEGER_PRODUCTS,
    "x86-64-v3+avxvnni": INTEGER_PRODUCTS,
    "x86-64-v4+avx512bf16": (rb"multiply f32", rb"binding bf16"),
}


@dataclasses.dataclass
class Batch:
    """The cases of one suite that run on one target. Its paths are relative to the work folder."""

    suite: Path
    target: str
    cases: list[Path]

    @property
    def results(self) -> Path:
        return Path("results", self.target, self.suite.name)

    @property
    def is_generated(self) -> bool:
        return self.suite.name in GENERATED_SUITES

    def compile(self, case: Path) -> None:
        """`croft run` keeps what it has compiled, even where it then cannot run it."""
        command = [CROFT, *cases.run_arguments(case), f"--target={self.target}"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0 and "which lacks" not in done.stderr:
            print(f"{case} on {self.target}: {done.stderr.strip()}")

    def guest_command(self, case: Path) -> str:
        """As many_runs.c reads it."""
        results = self.results / case.name
        count = len(cases.numbered(case, "expected"))
        words = [str(results), *cases.run_arguments(case), f"--target={self.target}"]
        words += [f"--output=@{results}/output{i}.npy" for i in range(count)]
        words += ["--guard-pages"] if self.is_generated else []
        return "\0".join([*words, "", ""])

    def passes(self) -> bool:
        print(f"{self.suite.name} on {self.target}")
        if self.is_generated:
            faults = {case: cases.fault_of(case, self.results / case.name) for case in self.cases}
            for case in filter(faults.get, faults):
                print(f"{case}: {faults[case]}")
            print(f"{list(faults.values()).count(None)} of {len(faults)} right")
            return not any(faults.values())
        check = [sys.executable, CONFORMANCE / "check", f"--croft={ROOT}/tests/emulated/replay"]
        environment = os.environ | {"GUEST_RESULTS": str(self.results)}
        return subprocess.call([*check, *self.cases], env=environment) == 0


@contextlib.contextmanager
def step(name: str) -> Iterator[None]:
    started = time.monotonic()
    print(f"==== {name}")
    yield
    print(f"==== {time.monotonic() - started:.0f} s")


def write_suite(source: Path, options: argparse.Namespace) -> Path:
    suite = Path("cases", source.stem)
    suite.parent.mkdir(exist_ok=True)
    if source.name == "tuned":
        cases.write_tuned_suite(suite, BUILD)
    elif source.name == "blocks":
        cases.write_onnx_suite(suite, BUILD, "block_products", "exact_sums or f16 or nibbles", 16)
    elif source.name == "bytes":
        cases.write_onnx_suite(suite, BUILD, "int8_networks", "", 0)
    elif source.name == "random":
        cases.write_random_suite(suite, BUILD, options.first_seed, options.graphs)
    elif source.is_dir():
        shutil.copytree(source, suite)
    else:
        shutil.unpack_archive(source, suite)
    return suite


def executables_of(case: Path) -> bytes:
    dump = [CROFT, "dump", *cases.model_arguments(case), "--after=executables"]
    target = "--target=x86-64-v4+avx512vnni"
    return subprocess.run([*dump, target], capture_output=True, check=False).stdout


def make_batches(options: argparse.Namespace) -> list[Batch]:
    batches = []
    for source in options.suites:
        if source.name == "numbers":
            continue
        suite = write_suite(source, options)
        chosen = [case for case in cases.cases_of(suite) if re.search(options.match, case.name)]
        texts = {case: executables_of(case) for case in chosen}
        for target in options.target or TARGETS:
            patterns = TARGETS.get(target, ())
            fit = [case for case in chosen if all(re.search(p, texts[case]) for p in patterns)]
            batches.append(Batch(suite, target, fit))
    return [batch for batch in batches if batch.cases]


def emulate(batches: list[Batch], programs: list[Path], machine: Machine) -> None:
    lines = ["export CROFT_HOME=/work/home"]
    shutil.copy(BUILD / "tests/emulated/libmany_runs.so", ".")
    Path("results").mkdir()
    for program in programs:
        command, log = f"{program.name} '{NUMBERS[program]}'", f"results/{program.name}"
        lines.append(f"echo {log}; {command} >{log} 2>&1; echo $? >>{log}")
    for number, batch in enumerate(batches):
        for case in batch.cases:
            (batch.results / case.name).mkdir(parents=True)
        Path(f"commands{number}").write_text("".join(map(batch.guest_command, batch.cases)))
        lines.append(shlex.join(["echo", str(batch.results)]))
        lines.append(f"LD_PRELOAD=./libmany_runs.so croft <commands{number}")
    machine.run([CROFT, *programs], Path.cwd(), "\n".join(lines) + "\n")


def program_passes(program: Path) -> bool:
    output, status = Path("results", program.name).read_text().rstrip().rsplit("\n", 1)
    print(f"{program.name} on x86-64-v4\n{output}")
    return status == "0" and "SKIPPED" not in output


def run(options: argparse.Namespace, folder: Path) -> bool:
    (folder / "work").mkdir(parents=True)
    os.chdir(folder / "work")
    os.environ["CROFT_HOME"] = str(folder / "work/home")
    with step("writing the cases"):
        batches = make_batches(options)
    programs = [*NUMBERS] if any(suite.name == "numbers" for suite in options.suites) else []
    if not batches and not programs:
        raise SystemExit("No case was chosen")
    with step("compiling"), concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        for batch in batches:
            list(pool.map(batch.compile, batch.cases))
    with step(f"running on {options.processor}; see {folder}/console.log"):
        emulate(batches, programs, Machine(options.processor, BUILD / "emulator", folder))
    with step("judging"):
        verdicts = [*map(program_passes, programs), *(batch.passes() for batch in batches)]
    return all(verdicts)


def parse_options() -> argparse.Namespace:
    def absolute(text: str) -> Path:
        return Path(text).resolve()

    usual = [Path(name) for name in ("numbers", *GENERATED_SUITES)]
    if CONFORMANCE.exists():
        usual += [CONFORMANCE / f"{name}.zip" for name in CONFORMANCE_SUITES]
    parser = argparse.ArgumentParser(prog="scripts/test-emulated", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", type=absolute, default=usual, help="default: all that are present")
    add("--target", action="append", help=f"default: {', '.join(TARGETS)}")
    add("--match", default="", metavar="REGEX", help="only the cases whose names match")
    add("--graphs", type=int, default=500, help="how many random ones (default: 500)")
    add("--first-seed", type=int, default=0)
    add("--processor", default="sapphire_rapids", help="a model of Bochs (default: %(default)s)")
    add("--keep", type=absolute, metavar="FOLDER", help="work in this new folder, and leave it")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    if options.keep and options.keep.exists():
        raise SystemExit(f"{options.keep} is already there")
    with tempfile.TemporaryDirectory(prefix="croft-emulated-") as scratch:
        return 0 if run(options, options.keep or Path(scratch)) else 1


if __name__ == "__main__":
    sys.exit(main())
