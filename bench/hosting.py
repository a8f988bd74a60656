"""`croft host` on a text encoder in ONNX, beside the model alone and ONNX Runtime behind FastAPI.

The clients are wrk's, on the same machine. Each sends one row in binary, and awaits the response.
"""

import argparse
import contextlib
import dataclasses
import http.client
import json
import os
import socket
import statistics
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bench.processes import Machine, cpu_seconds, temporary_site

LENGTH = "Inference-Header-Content-Length"
PATH = "/v2/models/model/infer"
CLIENTS = 64
BATCHES = {16: [8, 16, 32, 64], 128: [2, 4, 8, 32]}  # that the model alone is tried with
SCRIPT = """
wrk.method = "POST"
wrk.body = io.open("{body}", "rb"):read("*a")
wrk.headers["{header}"] = "{length}"
function done(summary, latency)
  local e = summary.errors
  io.write(string.format("\\n[%d, %d, %d, %d]\\n", summary.requests, summary.duration,
           latency:percentile(50), e.connect + e.read + e.write + e.status + e.timeout))
end
"""


@dataclasses.dataclass
class Server:
    port: int
    processes: list[int]

    def ask(self, path: str) -> Any:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as link:
            link.request("GET", path)
            return json.load(link.getresponse())

    def cpu_seconds(self) -> float:
        return sum(map(cpu_seconds, self.processes))

    def await_idleness(self) -> None:
        """It may be starting, or still have requests of clients that have left."""
        before = -1.0
        while (now := self.cpu_seconds()) - before > 0.005:
            before = now
            time.sleep(0.1)


@dataclasses.dataclass
class Load:
    rate: float
    median_ms: float
    cpu_ms: float  # the server's, for each request


@dataclasses.dataclass
class Bench:
    machine: Machine
    names: list[str]  # of the inputs
    seconds: int

    def load(self, server: Server, tokens: int, clients: int) -> Load:
        """The CPU time is of the run alone, so the requests that are left waiting add none."""
        described = {"datatype": "INT64", "shape": [1, tokens]}
        inputs = [
            {"name": name, **described, "parameters": {"binary_data_size": 8 * tokens}}
            for name in self.names
        ]
        text = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
        body, script = self.machine.site.folder / "body", self.machine.site.folder / "wrk.lua"
        body.write_bytes(text + struct.pack("<q", 1) * tokens * len(self.names))
        script.write_text(SCRIPT.format(body=body, header=LENGTH, length=len(text)))
        flags = ["-t1", f"-c{clients}", f"-d{self.seconds}", "--timeout=30", f"-s{script}"]
        server.await_idleness()
        before = server.cpu_seconds()
        printed = subprocess.check_output(["wrk", *flags, f"http://127.0.0.1:{server.port}{PATH}"])
        used = server.cpu_seconds() - before
        server.await_idleness()
        requests, microseconds, median, errors = json.loads(printed.splitlines()[-1])
        if errors:
            raise RuntimeError(printed.decode())
        return Load(1e6 * requests / microseconds, median / 1e3, 1e3 * used / requests)

    def time_calls(self, rows: int, tokens: int) -> Any:
        inputs = [f"--input={name}={rows}x{tokens}xi64=1" for name in self.names]
        return self.machine.json("bench", "model", *inputs)


@contextlib.contextmanager
def peer(python: str, model: Path, workers: int, threads: int) -> Iterator[Server]:
    """Each worker has a socket on one port, and the kernel deals the clients out among them."""
    variables = {"PEER_MODEL": str(model), "PEER_THREADS": str(threads)}
    server = Server(0, [])
    with contextlib.ExitStack() as stack:
        for _ in range(workers):
            listener = stack.enter_context(
                socket.create_server(("127.0.0.1", server.port), reuse_port=True)
            )
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server.port = listener.getsockname()[1]
            flags = [f"--fd={listener.fileno()}", "--log-level=error"]
            process = subprocess.Popen(
                [python, "-B", "-m", "uvicorn", "hosting_peer:app", *flags],
                cwd=Path(__file__).parent,
                env=os.environ | variables | {"ORT_DISABLE_TELEMETRY": "1"},
                pass_fds=[listener.fileno()],
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            server.processes.append(process.pid)
        server.ask("/openapi.json")
        yield server


def measure_rates(bench: Bench, host: Server, _: argparse.Namespace) -> dict[str, float]:
    figures = {}
    for tokens, batches in BATCHES.items():
        times = {rows: bench.time_calls(rows, tokens) for rows in batches}
        served = bench.load(host, tokens, CLIENTS).rate
        figures[f"{tokens} tokens: requests a second, `host`"] = served
        for kind in "mean", "median":
            alone = max(1e3 * rows / each[f"{kind}_ms"] for rows, each in times.items())
            figures[f"{tokens} tokens: rows a second, the model's best batch, {kind} call"] = alone
            figures[f"{tokens} tokens: `host` over that {kind}"] = served / alone
    return figures


def measure_lone(bench: Bench, host: Server, _: argparse.Namespace) -> dict[str, float]:
    alone, served = bench.time_calls(1, 16)["median_ms"], bench.load(host, 16, 1).median_ms
    return {
        "one client: ms of a call of the model": alone,
        "one client: ms of a request": served,
        "one client: ms added": served - alone,
    }


def measure_cost(bench: Bench, host: Server, options: argparse.Namespace) -> dict[str, float]:
    cores = len(os.sched_getaffinity(0))
    loads = {"`host`": bench.load(host, 16, CLIENTS)}
    for name, workers, threads in ("one process", 1, cores), ("a process a core", cores, 1):
        with peer(options.python, options.model.resolve(), workers, threads) as server:
            loads[f"FastAPI, {name}"] = bench.load(server, 16, CLIENTS)
    own, *others = (load.cpu_ms for load in loads.values())
    figures = {f"16 tokens: requests a second, {name}": load.rate for name, load in loads.items()}
    figures |= {f"16 tokens: CPU ms a request, {name}": load.cpu_ms for name, load in loads.items()}
    return figures | {"16 tokens: CPU time of `host` over FastAPI's least": own / min(others)}


PARTS: dict[str, Callable[[Bench, Server, argparse.Namespace], dict[str, float]]] = {
    "rates": measure_rates,
    "lone": measure_lone,
    "cost": measure_cost,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="such as all-MiniLM-L6-v2's model.onnx")
    parser.add_argument("--croft", type=Path, default=Path("build/croft"))
    parser.add_argument("--python", default=sys.executable, help="has FastAPI and ONNX Runtime")
    parser.add_argument("--part", choices=PARTS, action="append")
    parser.add_argument("--seconds", type=int, default=4, help="of each load")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with temporary_site(options.croft.resolve()) as site:
        machine = site.machine()
        machine.run("submit", options.model, "--name=model", machine.best_target())
        process = machine.start("host", "model", "--listen=127.0.0.1:0")
        assert process.stdout
        host = Server(int(process.stdout.readline().rpartition(":")[2]), [process.pid])
        names = [port["name"] for port in host.ask("/v2/models/model")["inputs"]]
        bench = Bench(machine, names, options.seconds)
        print("| measure | median | least | most |\n|---|---:|---:|---:|")
        for part in options.part or PARTS:
            rounds = [PARTS[part](bench, host, options) for _ in range(options.rounds)]
            for name in rounds[0]:
                values = [figures[name] for figures in rounds]
                cells = (f"{pick(values):.4g}" for pick in (statistics.median, min, max))
                print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
