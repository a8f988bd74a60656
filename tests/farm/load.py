"""Measures one coordinator under load, on loopback. It is a benchmark, and no test runs it.

usage: python3 tests/farm/load.py [GIGABYTES]      It needs build/croft, and Debian's wrk.
"""

import json
import pathlib
import re
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time

from harness import Farm, Site, children, executables, peak_memory, result_of, wait_until
from models import Network, tensor


def cpu_seconds(pid):
    fields = pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / 100


def park_workers(farm, count):
    """They are of another compiler, and wait for 30 seconds."""
    body = json.dumps({"worker": "idle", "compiler": "ab" * 32, "wait_seconds": 30})
    head = f"POST /v1/work HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {farm.token}\r\n"
    links = [socket.create_connection(("127.0.0.1", farm.port)) for _ in range(count)]
    for link in links:
        link.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    wait_until(lambda: farm.metric("idle_workers") >= count)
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
    [worker] = children(farm.process.pid)
    before = cpu_seconds(farm.process.pid) + cpu_seconds(worker)
    seconds = farm.admin.json("submit", path, "--name=many", "--target=vulkan")["compile_seconds"]
    spent = cpu_seconds(farm.process.pid) + cpu_seconds(worker) - before
    print(
        f"jobs: {count / seconds:.0f} a second, at {1e3 * spent / count:.2f} ms of the farm's CPU"
    )


def measure_blobs(farm):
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
        f"{time.monotonic() - started:.1f} s, peak memory {peak_memory(farm.process) >> 20} MiB"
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


def measure_history(farm):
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


def measure_transfer(site, folder, gigabytes):
    farm = Farm(site)
    network = Network(folder / "large", [4096] * (1 + round(gigabytes * 1e9 / (4 * 4096**2))))
    size = network.weights_path.stat().st_size
    for words in (
        ["submit", *network.files, "--name=large"],
        ["pull", "large", "--device=reference"],
    ):
        started = time.monotonic()
        farm.admin.run(*words)
        rate = size / (time.monotonic() - started)
        print(f"{words[0]} of {size / 1e9:.1f} GB: {rate / 1e6:.0f} MB/s")
    print(f"peak memory {peak_memory(farm.process) >> 20} MiB")


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        site = Site(folder)
        try:
            farm = Farm(site)
            farm.admin.submit(Network(folder / "small"))
            measure_jobs(farm, folder)
            measure_blobs(farm)
            measure_history(farm)
            measure_crowd(farm, folder)
            measure_transfer(site, folder, float(sys.argv[1]) if len(sys.argv) > 1 else 1)
        finally:
            site.close()


if __name__ == "__main__":
    main()
