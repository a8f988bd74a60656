"""How near an AArch64 model's inner loops come to the multiply pipes, by llvm-mca's models.

    python3 -m bench.arm_loops MODEL... [--flags=--quantize=q4_0] [--each]

A loop's share is the cycles that its multiplications would take alone, over those that it takes. It
assumes that every load hits the first level of cache.
"""

import argparse
import collections
import heapq
import re
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple


class Core(NamedTuple):
    name: str
    target: str
    pipes: int  # multiplications that start in a cycle


CORES = [
    Core("neoverse-n1", "aarch64+dotprod+fp16", 2),
    Core("neoverse-v2", "aarch64+dotprod+i8mm+fp16+bf16", 4),
]

# The multiply-adds that one instruction does on a whole vector. Where a loop has several kinds, the
# first is its product, and the others scale its sums.
MULTIPLIES = {
    **dict.fromkeys(["smmla", "ummla", "usmmla"], 32),
    **dict.fromkeys(["sdot", "udot", "usdot", "sudot"], 16),
    **dict.fromkeys(["bfdot", "smull", "umull", "smull2", "umull2"], 8),
    **dict.fromkeys(["smlal", "smlal2", "fmla", "mla"], 4),
}
# A smaller tile has only a few rows, and waits for its weights to come from memory.
LEAST_SUMS = 12
LEAST_PRODUCTS = 40  # of integers, in one turn of a loop
ITERATIONS = 100
BRANCH = re.compile(r"b[ .]|[ct]bn?z |ret")


class Loop(NamedTuple):
    kernel: str
    lines: list[str]
    product: str
    multiplies: int
    sums: int

    @property
    def is_tile(self) -> bool:
        """The polynomial of an activation has multiply-adds too, but it stores its results."""
        if self.product != "fmla":
            return self.multiplies >= LEAST_PRODUCTS
        stores = any(re.match(r"st\w+ (?!.*\[sp)", line) for line in self.lines)
        return self.sums >= LEAST_SUMS and not stores

    @property
    def kind(self) -> str:
        """Only products and attention use each operand often enough to fill the pipes."""
        loads = sum(2 if line.startswith("ldp") else line.startswith("ld") for line in self.lines)
        # Such a tile unpacks its weights for itself, or streams them from memory as it goes.
        is_alone = any(re.match(r"(ushr|and|tbl) v|prfm pldl1", line) for line in self.lines)
        if "decode" in self.kernel or is_alone:
            return "few rows"
        by_lane = any(re.match(r"fmla .*\]$", line) for line in self.lines)
        if self.product == "fmla" and (loads >= self.multiplies or not by_lane):
            return "unshared"  # a depthwise convolution, or a weighted sum
        return "attention" if "attention" in self.kernel else "products"

    @property
    def spills(self) -> int:
        return sum(bool(re.match(r"(ld|st)\w+ [qdsv{].*\[sp", line)) for line in self.lines)


def basic_blocks(path: Path) -> tuple[list[list[str]], list[list[int]]]:
    """Each one's instructions, and the numbers of those that can follow it."""
    blocks: list[list[str]] = [[]]
    labels = {}
    for line in (" ".join(line.split()) for line in path.read_text().splitlines()):
        if line.endswith(":") or (blocks[-1] and BRANCH.match(blocks[-1][-1])):
            blocks.append([])
        if line.endswith(":"):
            labels[line[:-1]] = len(blocks) - 1
        elif line and not line.startswith("."):
            blocks[-1].append(line)
    successors = []
    for number, block in enumerate(blocks):
        last = block[-1] if block else ""
        goes_on = not re.match(r"b |ret", last) and number + 1 < len(blocks)
        target = labels.get(last.rpartition(" ")[2]) if BRANCH.match(last) else None
        successors.append([number + 1] * goes_on + ([] if target is None else [target]))
    return blocks, successors


def loop_bodies(path: Path) -> Iterator[list[str]]:
    """The shortest way from each block back to itself, where that block is most of it."""
    blocks, successors = basic_blocks(path)
    are_loops = {number for number, following in enumerate(successors) if number in following}
    for start, block in enumerate(blocks):
        ways = [(len(block), start, block)]
        seen: set[int] = set()
        while ways and ways[0][0] < 1.5 * len(block):
            _, last, lines = heapq.heappop(ways)
            if start in successors[last]:
                yield lines
                break
            for number in set(successors[last]) - seen - are_loops:
                seen.add(number)
                longer = lines + blocks[number]
                heapq.heappush(ways, (len(longer), number, longer))


def inner_loops(path: Path) -> Iterator[Loop]:
    for body in loop_bodies(path):
        found = collections.defaultdict(list)
        for line in body:
            if match := re.match(r"(\w+) (v\d+)\.", line):
                found[match[1]].append(match[2])
        if product := next((name for name in MULTIPLIES if name in found), None):
            same = [name for name in found if name.rstrip("2") == product]
            sums = [register for name in same for register in found[name]]
            yield Loop(path.stem, body, product, len(sums), len(set(sums)))


def cycles(lines: Sequence[str], core: Core) -> float:
    command = ["llvm-mca-22", "-mtriple=aarch64", f"-mcpu={core.name}", "--all-views=false"]
    command += ["--summary-view", f"-iterations={ITERATIONS}"]
    report = subprocess.check_output(command, input="\n".join(lines), text=True)
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / ITERATIONS


def model_words(folder: Path) -> list[str]:
    if not folder.is_dir():
        return [str(folder)]
    weights = folder / "weights.safetensors"
    model = next(path for path in sorted(folder.glob("model.*")) if path.suffix != ".data")
    return [str(model), *([f"--weights={weights}"] if weights.exists() else [])]


def tile_loops(folder: Path) -> Iterator[Loop]:
    """Those of products, convolutions and attention, but not the ones that take leftover steps."""
    for path in sorted(folder.glob("*.s")):
        loops = [loop for loop in inner_loops(path) if loop.is_tile]
        most = max((loop.multiplies for loop in loops), default=0)
        yield from (loop for loop in loops if 2 * loop.multiplies > most)


def report(croft: str, case: Path, flags: list[str], core: Core, each: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        words = [*model_words(case), *flags, f"--target={core.target}", f"--to={scratch}"]
        subprocess.run([croft, "dump", *words, "--after=assembly"], check=True, capture_output=True)
        loops = list(tile_loops(Path(scratch)))
    kinds = collections.defaultdict(list)
    for loop in loops:
        share = loop.multiplies / core.pipes / cycles(loop.lines, core)
        kinds[loop.kind, loop.product].append((share, loop.spills))
        if each:
            print(
                f"  {loop.kernel:<50} {loop.multiplies:3} {loop.product} of {len(loop.lines):3}"
                f" {share:5.1%}, {loop.spills} spills"
            )
    for (kind, product), found in kinds.items():
        shares = [share for share, _ in found]
        print(
            f"{case.name:<28} {core.name} {kind:<9} {product:<6} {len(found):3} loops:"
            f" least {min(shares):5.1%}, median {statistics.median(shares):5.1%},"
            f" {sum(spills > 0 for _, spills in found)} with spills"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path, help="models, or folders of scripts/bench")
    parser.add_argument("--flags", action="append", default=[], help="for croft")
    parser.add_argument("--each", action="store_true", help="list each loop")
    parser.add_argument("--croft", default="build/croft")
    options = parser.parse_args()
    for case in options.cases:
        for core in CORES:
            report(options.croft, case, options.flags, core, options.each)


if __name__ == "__main__":
    main()
