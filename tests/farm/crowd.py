"""Measures one coordinator with many simulated watchers, and with a long history. It is a
benchmark, and no test runs it.

usage: python3 tests/farm/crowd.py [PART[=COUNT]]...

A PART is devices, tls or queries. A simulated watcher sends the requests of a real one, over
loopback, but downloads no blobs and checks no signature.
"""

import json
import random
import re
import resource
import selectors
import shlex
import socket
import ssl
import sys
import time

from devices import Puppet
from harness import (
    CPU,
    Farm,
    cpu_seconds,
    executables,
    make_certificate,
    peak_memory,
    temporary_site,
)
from models import Network
from pages import blocks

POLL_SECONDS = 30


def behave(puppet, switched):
    """Yields each request of a watcher, and is sent the reply."""
    mark, report, wait_seconds = "", {}, POLL_SECONDS
    while True:
        reply = yield "POST", "/v1/fleet/follow", puppet.request(mark, wait_seconds, **report)
        wait_seconds = POLL_SECONDS
        answer = json.loads(reply.partition(b"\0")[0])
        mark, build = answer["mark"], answer["follows"][0]["build"]
        if build != report.get("build"):
            yield "POST", "/v1/fleet/follow", puppet.request(**report, coming=build)
            query = f"nonce={'0' * 64}&asker={puppet.device['asker']}"
            yield "GET", f"/v1/models/net:prod/manifest?{query}", None
            pull = {**puppet.device, "tag": "prod", "target": CPU, "downloaded_bytes": 0}
            yield "POST", f"/v1/builds/{build}/pulls", pull
            report = {"build": build, "target": CPU}
            # Real devices do not start together, so their polls end evenly over the period.
            wait_seconds = random.uniform(0, POLL_SECONDS)
            switched.setdefault(build, []).append(time.monotonic())


class Crowd:
    def __init__(self, farm):
        self.farm, self.selector, self.switched = farm, selectors.DefaultSelector(), {}
        authority = farm.admin.environment.get("CROFT_CA_FILE")
        self.tls = authority and ssl.create_default_context(cafile=authority)

    def add(self, number):
        puppet = Puppet(self.farm, f"device-{number}", f"board {number % 5}")
        puppet.interval_seconds = 2
        link = socket.create_connection(("127.0.0.1", self.farm.port))
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link = self.tls.wrap_socket(link, server_hostname="127.0.0.1") if self.tls else link
        link.setblocking(False)
        behaviour = behave(puppet, self.switched)
        self.selector.register(link, selectors.EVENT_READ, (behaviour, bytearray()))
        self.send(link, *next(behaviour))

    def send(self, link, method, path, body):
        text = json.dumps(body) if body else ""
        head = f"{method} {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {self.farm.token}"
        link.sendall(f"{head}\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())

    def turn(self, seconds):
        for key, _ in self.selector.select(seconds):
            behaviour, unread = key.data
            try:
                part = key.fileobj.recv(1 << 16)
            except ssl.SSLWantReadError:
                continue
            assert part, "the farm hung up"
            unread += part
            head, blank, body = unread.partition(b"\r\n\r\n")
            if blank and len(body) == int(re.search(rb"Content-Length: (\d+)", head)[1]):
                assert head.startswith(b"HTTP/1.1 200"), unread
                unread.clear()
                self.send(key.fileobj, *behaviour.send(bytes(body)))

    def run(self, seconds, until=lambda: False):
        end = time.monotonic() + seconds
        while time.monotonic() < end and not until():
            self.turn(0.01)


def timed(action, *words):
    started = time.monotonic()
    action(*words)
    return time.monotonic() - started


def written_bytes(pid):
    with open(f"/proc/{pid}/io") as counts:
        return int(re.search(r"^write_bytes: (\d+)", counts.read(), re.M)[1])


def measure_devices(farm, folder, count=10_000):
    network, pid = Network(folder / "small"), farm.process.pid
    farm.admin.submit(network, "--tag=prod")
    farm.admin.submit(network)
    crowd = Crowd(farm)
    before = cpu_seconds(pid)
    for number in range(count):
        crowd.add(number)
        crowd.turn(0)
    crowd.run(60, lambda: len(crowd.switched.get(1, ())) == count)
    crowd.run(1)
    print(f"connecting and the first pull: {cpu_seconds(pid) - before:.1f} s of CPU")

    before, written = cpu_seconds(pid), written_bytes(pid)
    seconds = timed(crowd.run, POLL_SECONDS)
    share = (cpu_seconds(pid) - before) / seconds
    rate = (written_bytes(pid) - written) / seconds
    print(f"{count} quiet devices: {share:.1%} of a core, {rate / 1e3:.0f} kB/s to the disk")

    print(f"fleet --json {timed(farm.admin.run, 'fleet', '--json'):.2f} s")
    for path in () if crowd.tls else ("/v1/fleet/summary", "/metrics"):
        print(f"{path} {timed(farm.call, 'GET', path):.2f} s")

    def report_cost(what, action, *words):
        before = cpu_seconds(pid)
        action(*words)
        crowd.run(2)
        print(f"{what}: {cpu_seconds(pid) - before:.2f} s of CPU")

    def move():
        started = time.monotonic()
        farm.admin.run("tag", "net@2", "prod")
        crowd.run(60, lambda: len(crowd.switched.get(2, ())) == count)
        times = sorted(at - started for at in crowd.switched[2])
        print(f"99% had switched {times[count * 99 // 100]:.1f} s after a move")

    report_cost("a move of another tag", farm.admin.run, "tag", "net@2", "other")
    report_cost("that move", move)
    print(f"peak memory {peak_memory(pid) / 1e6:.0f} MB")


def multiply_history(farm, count):
    """Copies build 1 with its tests and its tag's move. Each copy has 160 weights, and is
    pulled by 20 of 1,000 devices."""

    def copy(table, where, **changes):
        names = [row[1] for row in farm.host.sql(f"PRAGMA table_info({table})")]
        values = ", ".join(changes.get(name, f"{table}.{name}") for name in names)
        farm.host.sql(
            f"WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < {count}) "
            f"INSERT INTO {table} ({', '.join(names)}) SELECT {values} FROM n CROSS JOIN {table} "
            f"WHERE {where}"
        )

    weights = "CAST(printf('%032d', i) AS BLOB)"
    own = "weights = (SELECT weights FROM builds WHERE id = 1)"
    copy("builds", "id = 1", id="i", request="NULL", weights=weights)
    digest = "iif(i % 2, digest, randomblob(32))"
    for suffix in "", "-b", "-c", "-d":
        copy("weight_tensors", own, weights=weights, name=f"name || '{suffix}'", digest=digest)
    copy("weight_chunks", own, weights=weights, chunk="iif(i % 2, chunk, randomblob(32))")
    copy("build_plans", "build = 1", build="i")
    copy("build_jobs", "build = 1", build="i", fresh="(i + job) % 10 = 0")
    copy("tag_moves", "id = 1", id="i", build="i", request="NULL")
    copy("tests", "id = 1", id="i", build="i", request="NULL")
    copy("runs", "test = 1", id="10 * i + id", test="i")
    time_taken = "median_ms * iif(i % 50 = 0, 1.3, 1 + i % 7 / 100.0)"
    ids = {"id": "10 * i + id", "run": "10 * i + run"}
    copy("measurements", "build = 1", **ids, build="i", median_ms=time_taken)
    copy("kernel_times", "measurement < 10", measurement="10 * i + measurement")
    for turn in range(20):
        copy("pulls", "pulls.rowid = 1", build="i", device=f"'device-' || (i % 50 * 20 + {turn})")
    farm.host.sql("INSERT OR IGNORE INTO devices (key, name) SELECT device, device FROM pulls")
    farm.host.sql(
        "INSERT OR IGNORE INTO follows (device, name, tag, kind, who, offers, forced, plan_format, "
        "build, target, pulled) SELECT devices.id, follows.name, tag, kind, who, offers, forced, "
        "plan_format, build, target, pulled FROM devices, follows WHERE follows.id = 1"
    )


def measure_queries(farm, folder, count=10_000):
    """The commands of docs/history.md, on one model of 40 kernels that two runners have timed."""
    network = Network(folder / "deep", range(8, 49))
    farm.admin.submit(network, "--target=vulkan", "--tag=prod", name="resnet")
    farm.runner("cpu")
    farm.runner("gpu", "--device=vulkan")
    farm.admin.run("test", "resnet", *network.test_flags())
    farm.host.sql("DELETE FROM pulls")
    farm.machine().run("pull", "resnet:prod")
    multiply_history(farm, count)
    digest = executables(farm.admin.json("show", "resnet@1"))[0]["digest"]
    script = "".join(blocks("docs/history", "sh")).replace("DIGEST", digest)
    script = script.replace("head.kernel", next(iter(network.weights)))
    token = farm.admin.run("token", "create", "--scope=read", "--prefix=resnet").strip()
    team = farm.machine(CROFT_TOKEN=token)
    for command in re.findall(r"^croft ((?:.*\n +)*.*)", script, re.M):
        seconds = [timed(machine.run, *shlex.split(command)) for machine in (farm.admin, team)]
        print("{:.2f} s, and {:.2f} s with a prefix:".format(*seconds), *command.split()[:9])


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    parts = {"devices": measure_devices, "tls": measure_devices, "queries": measure_queries}
    for name, *count in (word.split("=") for word in sys.argv[1:] or parts):
        with temporary_site() as site:
            flags = ["--workers=2"]
            if name == "tls":
                certificate, key = make_certificate(site.folder)
                site.variables["CROFT_CA_FILE"] = str(certificate)
                flags += [f"--certificate={certificate}", f"--private-key={key}"]
            farm = Farm(site, *flags)
            parts[name](farm, site.folder, *map(int, count))


if __name__ == "__main__":
    main()
