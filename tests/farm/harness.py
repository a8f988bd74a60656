"""Machines, farms and workers as real processes, each with a home of its own."""

import contextlib
import http.client
import json
import os
import pathlib
import platform
import re
import shutil
import socket
import sqlite3
import struct
import subprocess
import tempfile
import time

import numpy as np
import pytest

ROOT = pathlib.Path(__file__).resolve().parents[2]
BUILD = pathlib.Path(os.environ.get("CROFT_BUILD", ROOT / "build"))
CROFT = BUILD / "croft"
os.environ["PATH"] += f":/usr/sbin:{ROOT}/build/tools/bin"  # see scripts/install
# Every machine of this architecture runs it, and one target keeps the tests short.
CPU = "aarch64" if platform.machine() == "aarch64" else "x86-64-v2"
TARGET = f"--target={CPU}"


def preloading(module):
    """The variables that put one of this folder's C modules into a process."""
    path = BUILD / f"tests/farm/lib{module}.so"
    return {"LD_PRELOAD": str(path), "ASAN_OPTIONS": "verify_asan_link_order=0"}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return result


def needs(program):
    """CI installs them all, so there a test whose program is missing fails."""
    skips = not shutil.which(program) and not os.environ.get("CROFT_TEST_DEPLOY")
    return pytest.mark.skipif(skips, reason=f"{program} is not installed")


PORT_CLAIMS = []


def free_port():
    """For a program that binds it later. Linux gives no connection a port below 32,768, and a
    socket of that name keeps other tests off it for as long as this process lives."""
    for port in range(20000, 32768):
        claim = socket.socket(socket.AF_UNIX)
        with socket.socket() as probe, contextlib.suppress(OSError):
            claim.bind(f"\0croft-test-port-{port}")
            probe.bind(("127.0.0.1", port))
            PORT_CLAIMS.append(claim)
            return port
        claim.close()
    raise OSError("no port is free")


def children(pid):
    found = []
    for path in pathlib.Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += map(int, path.read_text().split())
    return found


def peak_memory(pid):
    status = pathlib.Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) << 10


def cpu_seconds(pid):
    """Of all its threads. The number of a process's clock is as clock_getcpuclockid makes it."""
    return time.clock_gettime(~pid << 3 | 2)


def is_running(pid):
    try:
        return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def fill(disk):
    with contextlib.suppress(OSError), (disk / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 16))
    assert shutil.disk_usage(disk).free == 0


class Site:
    """The folder and the processes of one test."""

    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.variables = {}  # for all of its machines

    def machine(self, **variables):
        """One with a new home and no farm: what it does is embedded."""
        return Machine(self, pathlib.Path(tempfile.mkdtemp(dir=self.folder)) / "home", variables)

    def close(self):
        for process in reversed(self.processes):
            process.kill()
            process.wait()


@contextlib.contextmanager
def temporary_site():
    with (
        tempfile.TemporaryDirectory() as name,
        contextlib.closing(Site(pathlib.Path(name))) as site,
    ):
        yield site


class Machine:
    def __init__(self, site, home, variables):
        self.site = site
        self.home = home
        self.program = CROFT
        foreign = "CROFT_", "AWS_", "GITHUB_", "GITLAB_"
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(foreign)}
        self.environment = {**inherited, "CROFT_HOME": str(home), **site.variables, **variables}

    def start(self, *words, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [self.program, *map(str, words)]
        process = subprocess.Popen(command, env=self.environment, text=True, **options)
        self.site.processes.append(process)
        return process

    def attempt(self, *words):
        return finish(self.start(*words))

    def run(self, *words):
        done = self.attempt(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, *words):
        return json.loads(self.run(*words, "--json"))

    def refuse(self, *words, status=1):
        """The message of a command that must fail."""
        done = self.attempt(*words)
        assert done.returncode == status, done.stderr
        assert done.stderr.count("error: ") == 1, done.stderr
        return done.stderr

    def submit(self, network, *flags, name="net"):
        return self.json(*submission(network, *flags, name=name))

    def check(self, network, *words):
        """Runs a reference, or else the network's file, and compares the result with numpy's."""
        with tempfile.NamedTemporaryFile(suffix=".npy", dir=self.site.folder) as output:
            flags = [f"--input=@{network.input_path}", f"--output=@{output.name}"]
            self.run("run", *(words or network.files), *flags)
            np.testing.assert_allclose(np.load(output.name), network.expected(), 1e-4, 1e-5)

    def sql(self, statement, *parameters, database="index"):
        path = self.home / "farm" / f"{database}.db"
        with contextlib.closing(sqlite3.connect(path, timeout=60)) as connection, connection:
            return connection.execute(statement, parameters).fetchall()

    def damage(self, digest, database="index"):
        """Flips a bit of a stored blob, as a bad disk would."""
        where = "WHERE digest = ?", bytes.fromhex(digest)
        [(packed,)] = self.sql(f"SELECT packed FROM blobs {where[0]}", where[1], database=database)
        packed = packed[:-9] + bytes([packed[-9] ^ 4]) + packed[-8:]
        self.sql(f"UPDATE blobs SET packed = ? {where[0]}", packed, where[1], database=database)


def submission(network, *flags, name="net"):
    return ["submit", *network.files, f"--name={name}", TARGET, *flags]


def finish(process):
    stdout, stderr = process.communicate(timeout=120)
    assert "Sanitizer" not in (stderr or "") and "runtime error" not in (stderr or ""), stderr
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def result_of(process):
    done = finish(process)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


class Farm:
    """`croft serve` on a port of its choice. `admin` is a machine with its admin token."""

    def __init__(self, site, *flags, host=None):
        self.site = site
        self.host = host or site.machine()
        self.flags = flags
        self.log_path = self.host.home.with_name("log")
        self.port = 0
        self.start()
        self.token = (self.host.home / "admin.token").read_text().strip()
        self.admin = self.machine()

    def start(self):
        with self.log_path.open("a") as log:
            listen = f"--listen=127.0.0.1:{self.port}"
            self.process = self.host.start("serve", listen, *self.flags, stderr=log)
        line = self.process.stdout.readline()
        assert line.startswith("listening on "), self.log_path.read_text()
        self.url = line.split()[-1]
        self.port = int(self.url.rpartition(":")[2])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log_path.read_text()

    def machine(self, **variables):
        return self.site.machine(**{"CROFT_FARM": self.url, "CROFT_TOKEN": self.token, **variables})

    def worker(self, *flags):
        return self.admin.start("worker", "--jobs=1", *flags, stderr=subprocess.DEVNULL)

    def runner(self, name, *flags):
        """One with a token of the scope run, once the farm knows it."""
        machine = self.machine(CROFT_TOKEN=self.ask("/v1/tokens", {"scope": "run"})["token"])
        process = machine.start("runner", f"--name={name}", "--threads=1", *flags)
        assert "takes tests" in (line := process.stderr.readline()), line
        return process

    def call(self, method, path, body=None, token="", **headers):
        """The status and the body of a reply. The token is the admin's, or none if None."""
        if token is not None:
            headers["Authorization"] = f"Bearer {token or self.token}"
        body = json.dumps(body) if isinstance(body, dict) else body
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 60)) as link:
            link.request(method, path, body, headers)
            reply = link.getresponse()
            return reply.status, reply.read()

    def ask(self, path, body=None):
        """The JSON of a reply that must be a success."""
        status, reply = self.call("GET" if body is None else "POST", path, body)
        assert status == 200, reply
        return json.loads(reply.partition(b"\0")[0])

    def state(self, build):
        return self.ask(f"/v1/builds/{build}")["state"]

    def wait_for(self, build):
        return wait_until(lambda: (state := self.state(build)) != "building" and state)

    def metric(self, name):
        lines = self.call("GET", "/metrics")[1].decode().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"croft_{name} "))


def message(value, *attachments):
    """A body as artifacts/message.h describes it."""
    parts = [struct.pack("<I", len(part)) + part for part in attachments]
    return json.dumps(value).encode() + (b"\0" if parts else b"") + b"".join(parts)


def pack(plain, claimed=None):
    """A blob as artifacts/chunk.h describes it: one zstd frame, of one block stored as it is."""
    frame = b"\x28\xb5\x2f\xfd\x00\x50" + struct.pack("<I", len(plain) << 3 | 1)[:3] + plain
    return struct.pack("<BBI", 1, 1, len(plain) if claimed is None else claimed) + frame


class Puppet:
    """A worker that does only what the test tells it, with the real compiler's name or another."""

    def __init__(self, farm, compiler):
        self.farm = farm
        self.greeting = {"worker": "puppet", "compiler": compiler}

    def take(self, wait_seconds=20):
        return self.farm.ask("/v1/work", {**self.greeting, "wait_seconds": wait_seconds}).get("job")

    def hand_in(self, job, *attachments, **result):
        """Returns the next job, which the farm may give with its answer."""
        result = {"lease": job["lease"], "seconds": 0, **result}
        request = message({**self.greeting, "result": result}, *attachments)
        return self.farm.ask("/v1/work", request).get("job")

    def beat(self, job):
        return self.farm.ask("/v1/work/heartbeat", {**self.greeting, "lease": job["lease"]})["held"]


def executables(build):
    """Those of `croft show`, for all of its plans."""
    return [executable for plan in build["plans"] for executable in plan["executables"]]


def make_certificate(folder):
    """A self-signed one for farm.example, 127.0.0.1 and 0.0.0.0, and its key."""
    certificate, key = folder / "farm.pem", folder / "farm.key"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=farm"
    names = "subjectAltName=DNS:farm.example,IP:127.0.0.1,IP:0.0.0.0"
    command = ["openssl", *request.split(), "-addext", names, "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key
