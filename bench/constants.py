"""How fast croft reads a large constant in each of its spellings. Needs numpy.

usage: python bench/constants.py CROFT
"""

import os
import pathlib
import subprocess
import sys
import tempfile

import numpy as np


def measure(croft: str, name: str, count: int, literal: str, ending: str = "") -> None:
    kind = f"tensor<{count}xf32>"
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "model.mlir")
        path.write_text(
            f"func.func @main() -> {kind} {{\n%c = stablehlo.constant {literal} : {kind}\n"
            f"return %c : {kind}\n}}\n{ending}"
        )
        before = os.times()
        subprocess.run([croft, "check", path], check=True, stdout=subprocess.DEVNULL)
        after = os.times()
        megabytes = path.stat().st_size / 1e6
    seconds = after.children_user + after.children_system
    seconds -= before.children_user + before.children_system
    print(f"{name}: {megabytes:.0f} MB of text, {megabytes / seconds:.0f} MB/s of CPU time")


def main(croft: str) -> None:
    values = np.random.default_rng(0).standard_normal(40_000_000, np.float32)
    digits = values.tobytes().hex().upper()
    measure(croft, "hex", values.size, f'dense<"0x{digits}">')
    blob = f'{{-# dialect_resources: {{ builtin: {{ w: "0x04000000{digits}" }} }} #-}}\n'
    measure(croft, "dense_resource", values.size, "dense_resource<w>", blob)
    some = ", ".join(f"{value:.8e}" for value in values[:100_000])
    measure(croft, "decimal", 18_000_000, f"dense<[{', '.join([some] * 180)}]>")


if __name__ == "__main__":
    main(sys.argv[1])
