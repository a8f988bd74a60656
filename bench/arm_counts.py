"""The instructions that a whole model executes on AArch64, counted in qemu, against its multiplies.

    python3 -m bench.arm_counts CASE_FOLDER... [--target=aarch64+dotprod] [--flags=--quantize=int8]

It lists the kernels that execute the most other instructions. Scalar ones are all that work on no
vector, and are not loads or stores.
"""

import argparse
import collections
import os
import re
import subprocess
import tempfile
from pathlib import Path

from bench.arm_loops import MULTIPLIES, model_words

ROOT = Path(__file__).resolve().parent.parent
PAGE_BYTES = 4096
CODE_OFFSET = 64  # in a variant's image: see runner/cpu/elf.c
LEAST_MATCH = 0.8  # the rest was relocated

Counts = collections.Counter[str]


def listing(path: Path) -> list[tuple[int, str]]:
    """Each instruction's word and kind."""
    text = subprocess.check_output(["llvm-objdump-22", "-d", "-z", "--mattr=+all", path], text=True)
    found = re.findall(r"(?m)^ +\w+: (\w{8})\s+(\S+)(.*)", text)
    return [(int(word, 16), kind_of(name, operands)) for word, name, operands in found]


def kind_of(name: str, operands: str) -> str:
    if name.startswith(("ld", "st", "prf")):
        return "memory"
    if not re.match(r"\s*v\d+\.\d", operands):
        return "scalar"
    return "multiply" if name in MULTIPLIES else "vector"


def executed(log: Path) -> dict[int, tuple[int, int]]:
    """By address: the instruction's word, and how often it ran."""
    found: dict[int, tuple[int, int]] = {}
    for line in log.read_text().splitlines():
        runs, start, *words = (int(number, 16) for number in line.split())
        for number, word in enumerate(words):
            address = start + 4 * number
            found[address] = word, runs + found.get(address, (0, 0))[1]
    return found


def count_kernels(log: Path, objects: Path) -> dict[str, Counts]:
    """A kernel is the variant whose words are most like those that ran from its entry on."""
    ran = executed(log)
    listings = {path.stem: listing(path) for path in sorted(objects.glob("*.o"))}
    kernels: dict[str, Counts] = collections.defaultdict(Counts)

    def likeness(entry: int, name: str) -> tuple[float, int]:
        places = [(ran.get(entry + 4 * i), word) for i, (word, _) in enumerate(listings[name])]
        same = [found[0] == word for found, word in places if found]
        return sum(same) / len(same), len(same)

    for entry in (address for address in ran if address % PAGE_BYTES == CODE_OFFSET):
        names = [name for name, words in listings.items() if words[0][0] == ran[entry][0]]
        scores = {name: likeness(entry, name) for name in names}
        names = [name for name in names if scores[name][0] > LEAST_MATCH]
        if names:
            best = max(names, key=lambda name: (2 * scores[name][0] - 1) * scores[name][1])
            for number, (_, kind) in enumerate(listings[best]):
                kernels[best][kind] += ran.get(entry + 4 * number, (0, 0))[1]
    return kernels


def describe(name: str, counts: Counts) -> str:
    total = counts.total()
    kinds = ("multiply", "vector", "memory", "scalar")
    shares = ", ".join(f"{counts[kind] / total:4.0%} {kind}" for kind in kinds)
    return f"{name:<52} {total / 1e6:8.1f} M: {shares}"


def report(case: Path, options: argparse.Namespace, scratch: Path) -> None:
    def call(croft: str, *words: object, **variables: str) -> None:
        variables = {**os.environ, "CROFT_HOME": str(scratch / "home"), **variables}
        command = [str(ROOT / croft), *map(str, words)]
        subprocess.run(command, env=variables, check=True, stdout=subprocess.DEVNULL)

    plugin, log = scratch / "plugin.so", scratch / "blocks"
    subprocess.run(
        ["cc", "-shared", "-fPIC", ROOT / "bench/arm_blocks.c", "-o", plugin], check=True
    )
    model = [*model_words(case), *options.flags, f"--target={options.target}"]
    call("build/croft", "dump", *model, "--after=variant", f"--to={scratch / 'objects'}")
    call("build/croft", "submit", *model, "--name=case")
    call("scripts/croft-aarch64", "pull", "case")
    inputs = [f"--input=@{case}/input{i}.npy" for i in range(len([*case.glob("input*.npy")]))]
    counting = f"{plugin},to={log}"
    call("scripts/croft-aarch64", "run", "case", *inputs, "--threads=1", QEMU_PLUGIN=counting)
    kernels = count_kernels(log, scratch / "objects")
    print(describe(f"{case.name}, {options.target}", sum(kernels.values(), Counts())))
    names = sorted(kernels, key=lambda name: kernels[name]["multiply"] - kernels[name].total())
    for name in names[: options.kernels]:
        print(describe(f"  {name}", kernels[name]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path, help="as scripts/bench exports them")
    parser.add_argument("--target", default="aarch64+dotprod")
    parser.add_argument("--flags", action="append", default=[], help="for croft")
    parser.add_argument("--kernels", type=int, default=5, help="how many to list")
    options = parser.parse_args()
    for case in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            report(case, options, Path(scratch))


if __name__ == "__main__":
    main()
