"""Clients submit while workers and the coordinator are killed, and gc runs throughout.

CROFT_CHAOS=BUILDS,KILLS,SEED sets the size. The full run is 200,100,1.
"""

import concurrent.futures
import json
import os
import random
import threading
import time

from harness import submission
from models import Network

BUILDS, KILLS, SEED = map(int, os.environ.get("CROFT_CHAOS", "16,8,1").split(","))
CLIENTS = 8


def test_every_acknowledged_build_survives(bare_farm, tmp_path):
    run_chaos(bare_farm, tmp_path)


def run_chaos(farm, tmp_path):
    workers = [farm.worker() for _ in range(3)]
    acknowledged = []
    over = threading.Event()

    def submit(network, *flags):
        # Status 3 is the only failure allowed: the farm was down when the command began.
        while (done := farm.admin.attempt(*submission(network, "--json", *flags))).returncode == 3:
            time.sleep(0.05)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["build"]

    def build(number):
        chance = random.Random(f"{SEED} {number}")
        widths = [chance.randrange(4, 24) for _ in range(4)]
        # An untagged twin gives gc something to take, and shares blobs with what must stay.
        submit(Network(tmp_path / f"twin{number}", widths, seed=number % 4))
        network = Network(tmp_path / str(number), widths, seed=number % 8)
        acknowledged.append((submit(network, f"--tag=t{number}"), network))

    def collect():
        collected = 0
        while not over.wait(0.05):
            done = farm.admin.attempt("gc", "--max-size=0", "--json")
            assert done.returncode in (0, 3), done.stderr
            collected += len(json.loads(done.stdout)["builds"]) if done.returncode == 0 else 0
        return collected

    def kill_one(chance):
        victim = chance.randrange(len(workers) + 2)
        if victim < len(workers):
            workers[victim].kill()
            workers[victim] = farm.worker()
        else:
            farm.kill()
            farm.start()

    with concurrent.futures.ThreadPoolExecutor(CLIENTS + 1) as pool:
        collector = pool.submit(collect)
        clients = [pool.submit(build, number) for number in range(BUILDS)]
        try:
            chance = random.Random(SEED)
            for kill in range(KILLS):
                # The kills are spread over the builds, however fast the machine is.
                while sum(client.done() for client in clients) < kill * (BUILDS - CLIENTS) // KILLS:
                    time.sleep(0.005)
                time.sleep(chance.uniform(0, 0.1))
                kill_one(chance)
            for client in clients:
                client.result()
        finally:
            over.set()
        assert collector.result() > 0

    device = farm.machine()
    for number, network in acknowledged:
        device.check(network, f"net@{number}")
    assert len(acknowledged) == BUILDS and farm.admin.json("verify")["problems"] == []
