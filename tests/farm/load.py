"""Measures one coordinator under load, on loopback. It is a benchmark, and no test runs it.

usage: python3 tests/farm/load.py [PART]...

A PART is jobs, blobs, history, crowd or transfer. It needs build/croft, Debian's wrk for blobs, and
9 GB in the folder for temporary files for transfer.
"""

import json
import re
import resource
import socket
import statistics
import struct
import subprocess
import sys
import time

import numpy as np
from harness import (
    TARGET,
    Farm,
    children,
    cpu_seconds,
    executables,
    peak_memory,
    result_of,
    temporary_site,
    wait_until,
)
from models import Network, tensor

WORKER_JOBS = 4


def park_workers(farm, count):
    """They are of another compiler, and wait for 30 seconds."""
    body = json.dumps({"worker": "idle", "compiler": "ab" * 32, "wait_seconds": 30})
    head = f"POST /v1/work HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {farm.token}\r\n"
    links = [socket.create_connection(("127.0.0.1", farm.port)) for _ in range(count)]
    for link in links:
        link.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    wait_until(lambda: farm.metric("idle_workers") == count + WORKER_JOBS)
    return links


def measure_jobs(farm, folder, count=3000):
    """Kernels for Vulkan that take next to no time, so that the farm is what is measured."""
    types = [tensor(size + 1) for size in range(count)]
    arguments = ", ".join(f"%a{i}: {type}" for i, type in enumerate(types))
    body = "".join(f"%r{i} = stablehlo.negate %a{i} : {type}\n" for i, type in enumerate(types))
    results = f"{', '.join(f'%r{i}' for i in range(count))} : {', '.join(types)}"
    path = folder / "many.mlir"
    path.write_text(
        f"func.func @main({arguments}) -> ({', '.join(types)}) {{{body}return {results}}}"
    )
    [worker] = (process.pid for process in farm.site.processes if "worker" in process.args)
    processes = {
        "coordinator": [farm.process.pid],
        "worker": [worker],
        "compiler": children(worker),
    }
    before = {name: sum(map(cpu_seconds, pids)) for name, pids in processes.items()}
    seconds = farm.admin.json("submit", path, "--name=many", "--target=vulkan")["compile_seconds"]
    spent = [
        f"{name} {1e3 * (sum(map(cpu_seconds, pids)) - before[name]) / count:.2f}"
        for name, pids in processes.items()
    ]
    print(f"jobs: {count / seconds:.0f} a second; ms of CPU for each: {', '.join(spent)}")


def measure_blobs(farm, _):
    variant = executables(farm.admin.json("show", "net"))[0]["variant"]
    command = ["wrk", "-t1", "-c16", "-d2", "-H", f"Authorization: Bearer {farm.token}"]
    before = cpu_seconds(farm.process.pid)
    report = subprocess.check_output([*command, f"{farm.url}/v1/blobs/{variant}"], text=True)
    assert "Non-2xx" not in report and "Socket errors" not in report, report
    count = int(re.search(r"(\d+) requests in", report)[1])
    each = 1e3 * (cpu_seconds(farm.process.pid) - before) / count
    print(f"small blobs: {count / 2:.0f} a second, at {each:.3f} ms of CPU")


def measure_crowd(farm, folder):
    farm.admin.submit(Network(folder / "medium", (1024, 2048)), name="medium")
    links = park_workers(farm, 1000)
    started = time.monotonic()
    pulls = [farm.machine().start("pull", "medium", "--json") for _ in range(200)]
    total = sum(result_of(pull)["downloaded_bytes"] for pull in pulls)
    print(
        f"200 devices beside 1,000 idle workers: {total / 1e9:.1f} GB in "
        f"{time.monotonic() - started:.1f} s, peak memory {peak_memory(farm.process.pid) >> 20} MiB"
    )
    for link in links:
        link.close()


def median_milliseconds(farm, path):
    times = []
    for _ in range(51):
        started = time.perf_counter()
        assert farm.call("GET", path)[0] == 200
        times.append(1e3 * (time.perf_counter() - started))
    return statistics.median(times)


def measure_history(farm, _):
    copied = "state, compiler, owner, created, finished, submitter, source, weights, manifest"
    for count in 100, 100_000:
        farm.host.sql(
            f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count}) "
            f"INSERT INTO builds (name, {copied}) "
            f"SELECT 'net', {copied} FROM n, builds WHERE id = 1"
        )
        history = median_milliseconds(farm, "/v1/builds?name=net")
        manifest = median_milliseconds(farm, "/v1/models/net/manifest")
        print(f"{count} builds: history in {history:.2f} ms, a manifest in {manifest:.2f} ms")


def write_large_weights(path, count, size):
    """Gaussian weights, which all differ, written one at a time."""
    values = np.random.default_rng(0).standard_normal(size, np.float32) / 50
    header = {
        f"w{i}": {
            "dtype": "F32",
            "shape": [size],
            "data_offsets": [i * values.nbytes, (i + 1) * values.nbytes],
        }
        for i in range(count)
    }
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for i in range(count):
            file.write((values * np.float32(1 + i / count)).data)


def measure_transfer(farm, folder, count=66, size=4096**2):
    """As many bytes as a decoder of 1.1 billion weights has."""
    model, weights = folder / "large.mlir", folder / "large.safetensors"
    write_large_weights(weights, count, size)
    arguments = ", ".join(f'%w{i}: {tensor(size)} loc("w{i}")' for i in range(count))
    model.write_text(
        f"func.func @main({arguments}) -> {tensor(size)} {{return %w0 : {tensor(size)}}}"
    )
    total = 4 * count * size

    def report(*words):
        started, before = time.monotonic(), cpu_seconds(farm.process.pid)
        result = farm.admin.json(*words)
        rate = total / (time.monotonic() - started)
        each = (cpu_seconds(farm.process.pid) - before) * 1e9 / total
        moved = result.get("uploaded_bytes") or result["downloaded_bytes"]
        print(
            f"{words[0]} of {total / 1e9:.1f} GB, {moved / 1e9:.1f} packed: {rate / 1e6:.0f} MB/s, "
            f"at {each:.1f} s of the coordinator's CPU for each GB"
        )

    report("submit", model, f"--weights={weights}", "--name=large", TARGET)
    weights.unlink()
    report("pull", "large", "--device=reference")
    print(f"peak memory {peak_memory(farm.process.pid) >> 20} MiB")


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    parts = {
        "jobs": measure_jobs,
        "blobs": measure_blobs,
        "history": measure_history,
        "crowd": measure_crowd,
        "transfer": measure_transfer,
    }
    for name in sys.argv[1:] or parts:
        with temporary_site() as site:
            farm = Farm(site, "--workers=0")
            farm.admin.start("worker", f"--jobs={WORKER_JOBS}", stderr=None)
            farm.admin.submit(Network(site.folder / "small"))
            parts[name](farm, site.folder)


if __name__ == "__main__":
    main()
