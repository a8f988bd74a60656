"""Measures pulls over slow, distant and unreliable links. It is a benchmark, and no test runs it.

usage: python3 tests/farm/slow_links.py [PART]...

A PART is crowd, distance, cuts or polls. It needs build/croft, or the one in CROFT_BUILD, and exits
1 if a figure misses its goal.
"""

import contextlib
import os
import pathlib
import re
import resource
import shutil
import statistics
import sys
import time

from harness import Farm, cpu_seconds, submission, temporary_site, wait_until
from link import Link
from models import Network
from test_serving import receive, send

MEGABIT = 125_000  # in bytes
ROUND_TRIP = 0.1
MODELS = {
    "300 weights of 256 B": [8] * 301,
    "150 weights of 256 B to 5 MB, 14 MB in all": [
        *[16, 16, 96, 160, 48] * 29,
        320,
        1280,
        1000,
        960,
        8,
        8,
    ],
    "12 weights of 8 MB": [1024, 2048] * 6 + [1024],
}


def timed(machine, *words):
    """The home is removed afterwards."""
    started = time.monotonic()
    machine.run(*words)
    seconds = time.monotonic() - started
    shutil.rmtree(machine.home, ignore_errors=True)
    return seconds


def judge(line, figure, goal):
    print(f"{line} (goal: {goal} at most){'' if figure <= goal else ': MISSED'}", flush=True)
    return figure <= goal


def measure_crowd(farm, folder, devices=50, repeats=7):
    """Medians of a pull and of a submit of 32 MiB: alone, beside slow devices, and alone again."""
    widths = 2048, 4096
    farm.admin.submit(Network(folder / "large", widths))
    seeds = iter(range(1, 1000))

    def measure():
        pulls, submits = [], []
        for _ in range(repeats):
            fresh = Network(folder / "fresh", widths, next(seeds))
            pulls.append(timed(farm.machine(), "pull", "net"))
            submits.append(timed(farm.machine(), *submission(fresh, name="fresh")))
        return pulls, submits

    before = measure()
    with contextlib.ExitStack() as stack:
        links = [stack.enter_context(Link(farm, rate=MEGABIT)) for _ in range(devices)]
        slow = [link.machine().start("pull", "net") for link in links]
        wait_until(lambda: all(link.down > 4 * MEGABIT for link in links))
        pids = {"the coordinator": [farm.process.pid], "the links": [os.getpid()]}
        pids["the devices"] = [process.pid for process in slow]
        spent = {name: sum(map(cpu_seconds, group)) for name, group in pids.items()}
        time.sleep(5)
        shares = ", ".join(
            f"{name} {(sum(map(cpu_seconds, group)) - spent[name]) / 5:.1%}"
            for name, group in pids.items()
        )
        started, moved = time.monotonic(), sum(link.down for link in links)
        beside = measure()
        rate = (sum(link.down for link in links) - moved) / (time.monotonic() - started) / devices
        assert all(process.poll() is None for process in slow)
        for process in slow:
            process.kill()
    print(f"{devices} devices pulled at {rate / MEGABIT:.2f} Mbit/s each, and none gave up")
    print(f"shares of a core that this took: {shares}")
    after = measure()
    for i, name in enumerate(["pull", "submit"]):
        alone, crowded = statistics.median(before[i] + after[i]), statistics.median(beside[i])
        line = f"a fast {name}: {alone:.3f} s alone, {crowded:.3f} s beside them"
        yield judge(f"{line}, {crowded / alone:.2f} times as long", crowded / alone, 1.5)


def each_transfer(farm, folder):
    for name, widths in MODELS.items():
        farm.admin.submit(Network(folder / "model", widths))
        yield f"pull of {name}", ["pull", "net"]
        yield f"bundle of {name}", ["pull", "net", "-o", folder / "net.zip"]


def measure_distance(farm, folder):
    """Its bytes need its time on the same link with no delay. Connecting is a round trip."""
    for name, words in each_transfer(farm, folder):
        for speed, rate in ("100 Mbit/s", 100 * MEGABIT), ("unlimited", None):
            seconds = []
            for round_trip in 0, ROUND_TRIP:
                with Link(farm, rate, round_trip) as link:
                    seconds.append(timed(link.machine(), *words))
            trips = (seconds[1] - seconds[0]) / ROUND_TRIP
            line = f"{name}, {speed}: {seconds[0]:.2f} s, and {seconds[1]:.2f} s at 100 ms"
            yield judge(f"{line}, {trips:.1f} round trips more", trips, 10)


def measure_cuts(farm, folder):
    """It counts all bytes in both directions, against those of the same pull on a sound link."""
    for name, words in each_transfer(farm, folder):
        moved = []
        for cut in None, 256_000:
            with Link(farm, cut=cut) as link:
                seconds = timed(link.machine(), *words)
                moved.append(link.down + link.up)
        line = f"{name}, cut every 256 kB: {link.connections} connections in {seconds:.1f} s"
        ratio = moved[1] / moved[0]
        yield judge(f"{line}, {ratio:.3f} times its {moved[0] / 1e6:.1f} MB", ratio, 1.3)


def resident_bytes(pid):
    return (
        int(re.search(r"VmRSS:\s+(\d+)", pathlib.Path(f"/proc/{pid}/status").read_text())[1]) << 10
    )


def request_milliseconds(farm):
    times = []
    for _ in range(201):
        started = time.perf_counter()
        farm.ask("/v1/farm")
        times.append(1e3 * (time.perf_counter() - started))
    return statistics.median(times)


def measure_polls(farm, folder, count=10_000, idle_seconds=10):
    """Clients that wait for a build. They have 30 seconds, in which all is measured."""
    pid = farm.process.pid
    build = farm.admin.submit(Network(folder / "small"), "--detach")["build"]
    alone, memory = request_milliseconds(farm), resident_bytes(pid)
    links = [send(farm, "GET", f"/v1/builds/{build}?wait=30") for _ in range(count)]
    wait_until(lambda: farm.metric("parked_requests") == count)
    before = cpu_seconds(pid)
    time.sleep(idle_seconds)
    share = (cpu_seconds(pid) - before) / idle_seconds
    print(
        f"{count} long polls: {(resident_bytes(pid) - memory) / count / 1e3:.1f} kB each, "
        f"{len(os.listdir(f'/proc/{pid}/task'))} threads in all, {share:.1%} of a core while idle; "
        f"a request takes {request_milliseconds(farm):.2f} ms beside them and {alone:.2f} ms alone"
    )
    before = cpu_seconds(pid)
    farm.admin.run("cancel", f"net@{build}")
    assert all(b"cancelled" in receive(link)[1] for link in links)
    print(f"answering them all at once took {cpu_seconds(pid) - before:.2f} s of CPU")
    return []


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    parts = {
        "crowd": measure_crowd,
        "distance": measure_distance,
        "cuts": measure_cuts,
        "polls": measure_polls,
    }
    met = []
    for name in sys.argv[1:] or parts:
        with temporary_site() as site:
            farm = Farm(
                site, "--workers=0" if name == "polls" else "--workers=2", "--lease-seconds=60"
            )
            met += parts[name](farm, site.folder)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
