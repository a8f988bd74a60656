"""Machines and farms as real processes on loopback, each with a home of its own."""

import contextlib
import dataclasses
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Word = str | Path


def children(process: int) -> list[int]:
    lists = Path(f"/proc/{process}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


def cpu_seconds(process: int) -> float:
    """Of all its threads. The number of a process's clock is as clock_getcpuclockid makes it."""
    return time.clock_gettime(~process << 3 | 2)


@dataclasses.dataclass
class Site:
    """A temporary folder, and the processes that end with it."""

    croft: Path
    folder: Path
    cleanup: contextlib.ExitStack

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def machine(self, **variables: str) -> "Machine":
        return Machine(self, self.new_folder(), variables)


@contextlib.contextmanager
def temporary_site(croft: Path) -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        yield Site(croft, Path(folder), cleanup)


class Machine:
    def __init__(self, site: Site, home: Path, variables: dict[str, str]) -> None:
        self.site = site
        self.home = home
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("CROFT_")}
        self.environment = inherited | {"CROFT_HOME": str(home)} | variables

    def offline(self) -> "Machine":
        """The same home, with no farm named."""
        return Machine(self.site, self.home, {})

    def start(self, *words: Word, messages: int = subprocess.DEVNULL) -> "subprocess.Popen[str]":
        """For a command that goes on until the site ends."""
        command = [self.site.croft, *words]
        process = subprocess.Popen(
            command, env=self.environment, stdout=subprocess.PIPE, stderr=messages, text=True
        )
        self.site.cleanup.enter_context(process)
        self.site.cleanup.callback(process.terminate)
        return process

    def run(self, *words: Word, program: Path | None = None) -> bytes:
        command = [program or self.site.croft, *words]
        done = subprocess.run(command, env=self.environment, capture_output=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))[:300]}: {done.stderr.decode()}")
        return done.stdout

    def json(self, *words: Word) -> Any:
        return json.loads(self.run(*words, "--json"))

    def moments(self, *words: Word) -> tuple[float, float]:
        """The seconds from before a command starts until it first prints, and until it ends."""
        source, sink = os.pipe()
        command = [str(word) for word in (self.site.croft, *words)]
        start = time.perf_counter()
        process = os.posix_spawn(
            command[0], command, self.environment, file_actions=[(os.POSIX_SPAWN_DUP2, sink, 1)]
        )
        os.close(sink)
        with open(source, "rb", buffering=0) as output:
            output.read(1)
            printed = time.perf_counter()
            output.readall()
        if os.waitpid(process, 0)[1]:
            raise RuntimeError(f"{' '.join(command)} failed")
        return printed - start, time.perf_counter() - start

    def library_seconds(self, reference: str, *source: Word) -> dict[str, float]:
        """Of each call of libcroft and of the Python package, on a build that has been pulled."""
        build = self.site.croft.parent
        native = self.offline().run(reference, program=build / "bench-library")
        paths = {"PYTHONPATH": f"{build}/python", "PATH": f"{build}:{os.environ['PATH']}"}
        script = Path(__file__).with_name("library.py")
        python = Machine(self.site, self.home, paths).run(
            script, reference, *source, program=Path(sys.executable)
        )
        return {**json.loads(native), **json.loads(python)}

    def best_target(self) -> str:
        """As a flag."""
        return f"--target={self.json('devices')[0]['targets'][-1]}"


def start_registry(site: Site) -> str:
    """Debian's docker-registry, which `scripts/install deploy` installs. Returns HOST:PORT."""
    folder = site.new_folder()
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    storage = {"filesystem": {"rootdirectory": str(folder)}}
    settings = {"version": "0.1", "storage": storage, "http": {"addr": f"{host}:{port}"}}
    (folder / "config.yml").write_text(json.dumps(settings))
    with (folder / "log").open("w") as log:
        command: list[Word] = ["docker-registry", "serve", folder / "config.yml"]
        process = site.cleanup.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
    site.cleanup.callback(process.terminate)
    while "listening on" not in (said := (folder / "log").read_text()):
        if process.poll() is not None:
            raise RuntimeError(f"docker-registry: {said}")
        time.sleep(0.005)
    return f"{host}:{port}"


class Farm:
    """`croft serve` with no workers. `admin` is a machine with its admin token."""

    def __init__(self, site: Site, host: Machine | None = None) -> None:
        self.site = site
        self.host = host or site.machine()
        self.process = self.host.start("serve", "--listen=127.0.0.1:0", "--workers=0")
        assert self.process.stdout
        self.url = self.process.stdout.readline().split()[-1]
        self.token = (self.host.home / "admin.token").read_text().strip()
        self.admin = self.machine()

    def machine(self) -> Machine:
        return self.site.machine(CROFT_FARM=self.url, CROFT_TOKEN=self.token)

    def add_workers(self, count: int) -> list[int]:
        """Each has one job at a time. Returns their processes, once they all wait for work."""
        workers = [self.admin.start("worker", "--jobs=1").pid for _ in range(count)]
        while self.ask("/v1/farm")["idle_workers"] < count:
            time.sleep(0.005)
        return workers

    def ask(self, path: str, body: Any = None) -> Any:
        return json.loads(self.fetch(path, body))

    def fetch(self, path: str, body: Any = None) -> bytes:
        with contextlib.closing(http.client.HTTPConnection(self.url.split("/")[-1])) as link:
            method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
            link.request(method, path, text, {"Authorization": f"Bearer {self.token}"})
            reply = link.getresponse()
            if reply.status != http.HTTPStatus.OK:
                raise RuntimeError(f"{path}: {reply.read().decode()}")
            return reply.read()

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()
