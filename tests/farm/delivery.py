"""Measures how fast a model gets from CI to a device, on loopback. No test runs it.

usage: python3 tests/farm/delivery.py [MODELS [PART]...]

MODELS is the folder that `scripts/bench --export-only` fills; build/bench/models by default. A PART
is transfer, size, workers or layers. Each time is the least of several rounds.
"""

import contextlib
import hashlib
import json
import mmap
import os
import pathlib
import shutil
import sqlite3
import struct
import sys
import time

import numpy as np
from harness import ROOT, Farm, children, cpu_seconds, peak_memory, temporary_site, wait_until
from models import Network, tensor

ROUNDS = 3
CHUNK_BYTES = 4 << 20
TARGET = "--target=x86-64-v3"


def timed(action, *arguments):
    os.sync()  # so that it does not pay for the writes of what came before
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def mapped(path):
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))


def files_of(folder):
    return folder / "model.mlir", folder / "weights.safetensors"


def submission(folder):
    model, weights = files_of(folder)
    return "submit", model, f"--weights={weights}", "--name=model", TARGET


def write_blobs(path, data):
    """SQLite alone, with the store's settings: no hash, no compression and no network."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(
            "PRAGMA page_size = 65536; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "PRAGMA secure_delete = OFF; CREATE TABLE blobs (bytes BLOB)"
        )
        for number, start in enumerate(range(0, len(data), CHUNK_BYTES)):
            database.execute("INSERT INTO blobs VALUES (?)", [data[start : start + CHUNK_BYTES]])
            if number % 2:
                database.commit()
        database.commit()


def transfer_once(site, folder):
    model, weights = map(mapped, files_of(folder))
    farm = Farm(site, "--workers=0")
    times = {"hash": timed(lambda: [hashlib.sha256(data) for data in (model, weights)])}
    times["SQLite"] = timed(write_blobs, site.folder / "plain.db", weights)
    times["first upload"] = timed(farm.admin.run, *submission(folder), "--detach")
    farm.worker()
    farm.wait_for(1)
    times["unchanged"] = timed(farm.admin.run, *submission(folder))
    for name, device in ("first pull, download alone", "reference"), ("first pull", "cpu"):
        machine = farm.machine()
        times[name] = timed(machine.run, "pull", "model", f"--device={device}")
        shutil.rmtree(machine.home)
    return times


def measure_transfer(models):
    folder = models / "gpt2"
    rounds = []
    for _ in range(ROUNDS):
        with temporary_site() as site:
            rounds.append(transfer_once(site, folder))
    least = {name: min(times[name] for times in rounds) for name in rounds[0]}
    unchanged, hashing, plain = (least.pop(name) for name in ("unchanged", "hash", "SQLite"))
    print(f"unchanged gpt2: {1e3 * unchanged:.0f} ms; SHA-256 of its files: {1e3 * hashing:.0f} ms")
    megabytes = files_of(folder)[1].stat().st_size / 1e6
    print(f"SQLite writes its {megabytes:.0f} MB at {megabytes / plain:.0f} MB/s")
    for name, seconds in least.items():
        print(f"{name}: {megabytes / seconds:.0f} MB/s, {plain / seconds:.0%} of SQLite's rate")


def stored_share(values, element):
    with temporary_site() as site:
        model, weights = files_of(site.folder)
        type = f"tensor<{values.size}x{element}>"
        model.write_text(f'func.func @main(%w: {type} loc("w")) -> {type} {{ return %w : {type} }}')
        entry = {
            "dtype": element.upper(),
            "shape": values.shape,
            "data_offsets": [0, values.nbytes],
        }
        header = json.dumps({"w": entry}).encode()
        with weights.open("wb") as file:
            file.writelines([struct.pack("<Q", len(header)), header, values.data])
        farm = Farm(site, "--workers=0")
        farm.admin.run(*submission(site.folder), "--detach")
        farm.stop()
        return (farm.host.home / "farm/weights.db").stat().st_size / values.nbytes


def measure_size(models):
    """The size of the database's file, against that of the weights."""
    for name, path in [
        ("trained", models / "onnx_gpt2/model.onnx.data"),
        ("random", models / "gpt2/weights.safetensors"),
    ]:
        data = mapped(path)
        start = 8 + struct.unpack("<Q", data[:8])[0] if path.suffix == ".safetensors" else 0
        bits = np.frombuffer(data[start:], np.uint32)
        halves = ((bits + np.uint32(0x8000)) >> 16).astype(np.uint16)
        f32, bf16 = stored_share(bits, "f32"), stored_share(halves, "bf16")
        print(f"gpt2's {name} weights are stored in {f32:.1%} as f32, and {bf16:.1%} as bf16")


def compile_jobs(folder, workers):
    """How many there are, the time from the first's start to the last's end, and their sum."""
    with temporary_site() as site:
        farm = Farm(site, "--workers=0")
        for _ in range(workers):
            farm.worker()
        wait_until(lambda: farm.metric("idle_workers") == workers)
        farm.admin.submit(Network(site.folder / "warm", range(3, 12)))
        os.sync()
        build = farm.admin.json(*submission(folder))["build"]
        return farm.host.sql(
            "SELECT count(*), max(started + seconds) - min(started), sum(seconds) "
            "FROM jobs WHERE build = ? AND kind = 'compile'",
            build,
        )[0]


def measure_workers(models):
    for name in "mobilenet_v2", "resnet50", "gpt2":
        rounds = [[compile_jobs(models / name, count) for count in (1, 2)] for _ in range(ROUNDS)]
        (jobs, one, _), (_, two, busy) = map(min, zip(*rounds, strict=True))
        print(
            f"the {jobs} compile jobs of {name}: {1e3 * one:.0f} ms on one worker, "
            f"{1e3 * two:.0f} ms on two, {one / two:.2f}x; {busy / two:.2f} ran at once"
        )


def transformer(layers):
    x, w, row, scores = tensor(32, 64), tensor(64, 64), tensor(32), tensor(32, 32)
    layer = f"""
  %sq# = stablehlo.multiply %x#, %x# : {x}
  %sum# = stablehlo.reduce(%sq# init: %zero) applies stablehlo.add across dimensions = [1]
      : ({x}, tensor<f32>) -> {row}
  %r# = stablehlo.rsqrt %sum# : {row}
  %rs# = stablehlo.broadcast_in_dim %r#, dims = [0] : ({row}) -> {x}
  %n# = stablehlo.multiply %x#, %rs# : {x}
  %q# = stablehlo.dot %n#, %wq# : ({x}, {w}) -> {x}
  %k# = stablehlo.dot %n#, %wk# : ({x}, {w}) -> {x}
  %v# = stablehlo.dot %n#, %wv# : ({x}, {w}) -> {x}
  %s# = stablehlo.dot_general %q#, %k#, contracting_dims = [1] x [1] : ({x}, {x}) -> {scores}
  %e# = stablehlo.exponential %s# : {scores}
  %t# = stablehlo.reduce(%e# init: %zero) applies stablehlo.add across dimensions = [1]
      : ({scores}, tensor<f32>) -> {row}
  %ts# = stablehlo.broadcast_in_dim %t#, dims = [0] : ({row}) -> {scores}
  %p# = stablehlo.divide %e#, %ts# : {scores}
  %a# = stablehlo.dot %p#, %v# : ({scores}, {x}) -> {x}
  %h# = stablehlo.dot %a#, %wh# : ({x}, {w}) -> {x}
  %g# = stablehlo.tanh %h# : {x}
  %x+ = stablehlo.add %x#, %g# : {x}"""
    weights = "".join(f", %w{part}{i}: {w}" for i in range(layers) for part in "qkvh")
    body = "".join(layer.replace("#", str(i)).replace("+", str(i + 1)) for i in range(layers))
    return (
        f"func.func @main(%x0: {x}{weights}) -> {x} {{\n"
        f"  %zero = stablehlo.constant dense<0.0> : tensor<f32>{body}\n"
        f"  return %x{layers} : {x}\n}}\n"
    )


def shard(layers):
    """The executables that two layers lack, and the CPU time and peak memory of the shard job."""
    with temporary_site() as site:
        farm = Farm(site, "--workers=0")
        worker = farm.worker()

        def submit(count):
            (site.folder / "model.mlir").write_text(transformer(count))
            return farm.admin.json("submit", site.folder / "model.mlir", "--name=model", TARGET)

        submit(2)
        [sandbox] = children(worker.pid)
        seconds, memory = cpu_seconds(sandbox), peak_memory(sandbox)
        new = submit(layers)["compiled"]
        return new, cpu_seconds(sandbox) - seconds, peak_memory(sandbox) - memory


def measure_layers(_):
    earlier = None
    for layers in 30, 300, 3000:
        executables, seconds, memory = min(shard(layers) for _ in range(ROUNDS))
        growth = f"; {seconds / earlier[0]:.1f}x and {memory / earlier[1]:.1f}x" if earlier else ""
        print(
            f"{layers} layers: {executables} new executables, imported and sharded in "
            f"{1e3 * seconds:.1f} ms of CPU and {memory / 1e6:.1f} MB{growth}"
        )
        earlier = seconds, memory


def main():
    models = pathlib.Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "build/bench/models"
    parts = {
        "transfer": measure_transfer,
        "size": measure_size,
        "workers": measure_workers,
        "layers": measure_layers,
    }
    for name in sys.argv[2:] or parts:
        parts[name](models)


if __name__ == "__main__":
    main()
