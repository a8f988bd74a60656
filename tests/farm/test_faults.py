"""Workers, coordinators and disks that fail."""

import hashlib
import itertools
import json
import os
import pathlib
import re
import resource
import shutil
import signal
import time

from harness import (
    CPU,
    Puppet,
    children,
    executables,
    finish,
    pack,
    preloading,
    result_of,
    submission,
    wait_until,
)
from models import Network

OTHER_COMPILER = "ab" * 32
FAILING_DISK = preloading("failing_disk")


def puppet_for(farm, build):
    return Puppet(farm, farm.admin.json("show", f"net@{build}")["compiler"])


def with_variants_lost(farm, network):
    """Builds the network, and drops its variants, so that the next build's jobs all compile."""
    farm.admin.submit(network, "--detach")
    farm.worker("--exit-when-idle=0").wait()
    farm.host.sql(
        "DELETE FROM blobs WHERE digest IN (SELECT output FROM jobs WHERE kind='compile')"
    )


def test_a_silent_workers_job_moves_on_and_its_late_answer_does_no_harm(bare_farm, network):
    with_variants_lost(bare_farm, network)
    build = bare_farm.admin.submit(network, "--detach")["build"]
    puppet = puppet_for(bare_farm, build)
    job = puppet.take()
    bare_farm.worker()
    assert bare_farm.wait_for(build) == "ready"
    assert not puppet.beat(job)

    forged = hashlib.sha256(b"forged").hexdigest()
    for lease in job, {"lease": 12345}:
        puppet.hand_in(lease, pack(b"forged"), output=forged, demands=CPU)
    assert bare_farm.call("GET", f"/v1/blobs/{forged}")[0] == 404
    bare_farm.machine().check(network, "net")


def test_heartbeats_keep_a_lease_even_through_a_pause_of_the_coordinator(bare_farm, network):
    puppet = puppet_for(bare_farm, bare_farm.admin.submit(network, "--detach")["build"])
    job = puppet.take()
    for _ in range(6):
        time.sleep(0.2)
        assert puppet.beat(job)
    bare_farm.process.send_signal(signal.SIGSTOP)
    time.sleep(1.2)
    bare_farm.process.send_signal(signal.SIGCONT)
    time.sleep(0.2)
    assert puppet.beat(job) and bare_farm.metric("lost_leases_total") == 0


def test_wrong_clocks_neither_lose_a_lease_nor_keep_it(serve, site, network, tmp_path):
    def clock(name, years):
        (tmp_path / name).unlink(missing_ok=True)
        (tmp_path / name).symlink_to(str(years * 365 * 86400))
        return {**preloading("wrong_clock"), "CLOCK_OFFSET": str(tmp_path / name)}

    farm = serve("--workers=0", "--lease-seconds=1", host=site.machine(**clock("farm", 0)))
    build = farm.machine(**clock("client", 10)).submit(network, "--detach")["build"]
    puppet = puppet_for(farm, build)
    job = puppet.take()
    clock("farm", 1)
    time.sleep(0.25)
    assert puppet.beat(job)
    assert farm.admin.json("token", "create", "--scope=read", "--name=ahead")
    [(created,)] = farm.host.sql("SELECT created FROM tokens WHERE name = 'ahead'")
    assert created > time.time() + 86400

    clock("farm", -1)
    farm.machine(**clock("worker", -10)).start("worker", "--jobs=1")
    assert farm.wait_for(build) == "ready" and farm.metric("lost_leases_total") == 1
    farm.machine(**clock("device", -50)).check(network, "net")


def test_a_failed_job_fails_only_its_builds_and_names_the_users_line(bare_farm, network, tmp_path):
    with_variants_lost(bare_farm, network)
    network.path.write_text("// a\n" * 100 + network.path.read_text())
    client = bare_farm.admin.start(*submission(network))
    puppet = puppet_for(bare_farm, 1)
    job = puppet.take()
    other = bare_farm.admin.submit(Network(tmp_path / "other", (5, 6)), "--detach", name="other")
    puppet.hand_in(job, failure={"status": "failed", "message": "out of cheese"})

    done = finish(client)
    [blamed] = [
        item
        for item in executables(bare_farm.admin.json("show", "net@2"))
        if item["digest"] == job["input"]
    ]
    assert done.returncode == 1 and blamed["line"] > 100
    assert done.stderr.splitlines() == [
        f"{network.path}:{blamed['line']}:3: error: "
        f"cannot compile {blamed['name']} for {CPU}: out of cheese",
        network.path.read_text().splitlines()[blamed["line"] - 1][:200],
    ]
    bare_farm.worker()
    assert bare_farm.wait_for(other["build"]) == "ready"
    assert bare_farm.admin.submit(network)["compiled"] > 0  # a failure is not cached


def test_a_result_that_is_not_what_it_claims_is_never_stored(bare_farm, network):
    with_variants_lost(bare_farm, network)
    build = bare_farm.admin.submit(network, "--detach")["build"]
    puppet = puppet_for(bare_farm, build)
    puppet.hand_in(puppet.take(), pack(b"code"), output="cd" * 32, demands=CPU)
    assert bare_farm.state(build) == "failed"
    assert bare_farm.call("GET", f"/v1/blobs/{'cd' * 32}")[0] == 404


def warm_sandbox(farm, worker, network):
    farm.admin.submit(network)
    [sandbox] = children(worker.pid)
    return sandbox


def test_the_compiler_runs_confined_and_one_process_serves_many_jobs(bare_farm, network, tmp_path):
    worker = bare_farm.worker()
    sandbox = warm_sandbox(bare_farm, worker, network)
    assert warm_sandbox(bare_farm, worker, Network(tmp_path / "other", (5, 6))) == sandbox
    status = pathlib.Path(f"/proc/{sandbox}/status").read_text()
    assert "Seccomp:\t2" in status and "NoNewPrivs:\t1" in status and "Uid:\t0" not in status
    if os.geteuid() == 0:
        variables = pathlib.Path(f"/proc/{sandbox}/environ").read_text().split("\0")[:-1]
        assert all(re.match(r"LD_|\w+SAN_OPTIONS=", variable) for variable in variables)


def test_a_worker_that_cannot_start_the_compiler_leaves_its_job_to_others(bare_farm, network):
    worker = bare_farm.worker()
    wait_until(lambda: bare_farm.metric("idle_workers") == 1)
    [sandbox] = children(worker.pid)
    resource.prlimit(worker.pid, resource.RLIMIT_NOFILE, (4, 4))
    os.kill(sandbox, signal.SIGKILL)
    build = bare_farm.admin.submit(network, "--detach")["build"]
    assert worker.wait(60) == 1
    bare_farm.worker()
    assert bare_farm.wait_for(build) == "ready"


def test_a_hung_compiler_fails_its_build_and_the_worker_goes_on(bare_farm, network, tmp_path):
    worker = bare_farm.worker("--job-seconds=2")
    os.kill(warm_sandbox(bare_farm, worker, network), signal.SIGSTOP)
    bare_farm.host.sql("DELETE FROM blobs WHERE digest = (SELECT output FROM jobs WHERE id = 2)")
    message = bare_farm.admin.refuse(*submission(network))
    assert re.match(r".*model.mlir:\d+:3: error: cannot compile .*more than 2 seconds", message)
    assert bare_farm.metric("lost_leases_total") == 0  # its heartbeats outlasted the lease
    assert bare_farm.admin.submit(network)["compiled"] == 1


def test_a_compiler_that_was_killed_is_replaced_unseen(bare_farm, network, tmp_path):
    os.kill(warm_sandbox(bare_farm, bare_farm.worker(), network), signal.SIGKILL)
    assert bare_farm.admin.submit(Network(tmp_path / "other", (5, 6)))["compiled"] > 0


def test_a_job_past_its_memory_fails_its_build(bare_farm, tmp_path):
    bare_farm.worker("--job-memory=1")
    message = bare_farm.admin.refuse(*submission(Network(tmp_path / "deep", [2] * 6000)))
    assert "memory" in message or "ended with status" in message


def test_a_restarted_coordinator_carries_on(bare_farm, tmp_path):
    network = Network(tmp_path / "wide", range(8, 40))
    client = bare_farm.admin.start(*submission(network, "--json"))
    worker = bare_farm.worker()
    wait_until(lambda: bare_farm.metric("done_jobs_total") > 2)
    bare_farm.kill()
    bare_farm.start()
    assert result_of(client)["build"] == 1 and worker.poll() is None
    bare_farm.machine().check(network, "net")


def test_serve_replaces_its_own_worker(farm, network):
    [worker] = wait_until(lambda: children(farm.process.pid))
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: worker not in children(farm.process.pid))
    farm.process.send_signal(signal.SIGCHLD)  # as comes late from one that was paused first
    assert farm.admin.submit(network)["compiled"] > 0


def test_a_build_that_no_worker_takes_says_so_and_ends(serve, network):
    farm = serve("--workers=0", "--worker-wait=3")
    message = farm.admin.refuse(*submission(network))
    assert "the farm has no worker" in message and "no worker connected within 3 seconds" in message


def test_a_build_can_be_cancelled(bare_farm, network):
    client = bare_farm.admin.start(*submission(network, "--tag=prod"))
    wait_until(lambda: bare_farm.metric("waiting_jobs") == 1)
    bare_farm.admin.run("cancel", "net@1")
    done = finish(client)
    assert done.returncode == 1 and "cancelled by admin" in done.stderr
    assert bare_farm.metric("waiting_jobs") == 0
    assert "its latest, net@1, is cancelled" in bare_farm.admin.refuse("pull", "net")
    assert bare_farm.admin.json("history")[0]["tags"] == []


def test_a_build_never_mixes_compilers_and_starts_again_if_its_own_goes(bare_farm, network):
    worker = bare_farm.worker()
    wait_until(lambda: bare_farm.metric("idle_workers") == 1)
    newer = Puppet(bare_farm, OTHER_COMPILER)
    newer.take(wait_seconds=0)
    build = bare_farm.admin.submit(network, "--detach")["build"]
    job = newer.take()
    assert job["kind"] == "shard" and newer.beat(job)
    assert bare_farm.metric("done_jobs_total") == 0 and worker.poll() is None

    assert bare_farm.wait_for(build) == "ready"  # the puppet fell silent
    compiler = bare_farm.admin.json("show", "net")["compiler"]
    used = bare_farm.host.sql("SELECT DISTINCT compiler FROM jobs JOIN build_jobs ON id = job")
    assert used == [(bytes.fromhex(compiler),)] and compiler != OTHER_COMPILER


def test_a_damaged_variant_or_plan_is_made_again(farm, network):
    farm.admin.submit(network)
    shown = farm.admin.json("show", "net")
    first = executables(shown)[0]
    for digests in [shown["plans"][0]["plan"]], [first["variant"], first["digest"]]:
        for digest in digests:
            farm.host.damage(digest)
        farm.machine().check(network, "net")
    farm.admin.run("verify")


def test_a_damaged_chunk_is_never_served_and_a_submission_restores_it(farm, network):
    farm.admin.submit(network)
    chunk = hashlib.sha256(network.weights["layers.0"].tobytes()).hexdigest()
    farm.host.damage(chunk, "weights")
    assert "submit its model again" in farm.machine().refuse("pull", "net")
    assert farm.admin.submit(network)["uploaded_bytes"] > 0
    farm.machine().check(network, "net@1")


def test_a_full_disk_refuses_writes_and_serves_reads(serve, site, network, tmp_path):
    mark = tmp_path / "full"
    farm = serve("--workers=1", host=site.machine(**FAILING_DISK, FULL_MARK=str(mark)))
    farm.admin.submit(network)
    mark.touch()
    retrained = Network(tmp_path / "retrained", seed=1)
    for words in submission(retrained), submission(network), ["tag", "net", "prod"]:
        assert "disk is full" in farm.admin.refuse(*words)
    farm.machine().check(network, "net")
    assert len(farm.admin.json("history")) == 1
    mark.unlink()
    farm.admin.submit(retrained)
    farm.machine().check(retrained, "net")


def test_a_build_waits_out_a_full_disk_and_says_so(serve, site, network, tmp_path):
    mark = tmp_path / "full"
    host = site.machine(**FAILING_DISK, FULL_MARK=str(mark))
    farm = serve("--workers=0", "--lease-seconds=1", host=host)
    puppet = puppet_for(farm, farm.admin.submit(network, "--detach")["build"])
    job = puppet.take()
    client = farm.admin.start(*submission(network, "--json"))
    wait_until(lambda: puppet.beat(job) and farm.metric("builds_in_flight") == 2)
    mark.touch()
    assert any("is its disk full?" in line for line in client.stderr)
    mark.unlink()
    farm.worker()
    assert result_of(client)["build"] == 2


def failing_each_call(site, start, *words):
    """Runs a command in copies of a home, failing another write or sync of the store in each.
    Yields each machine and outcome. CROFT_TEST_STRIDE=1 fails every call, and not a sample."""
    for call in itertools.count(1, int(os.environ.get("CROFT_TEST_STRIDE", 37))):
        mark = site.folder / f"failed-{words[0]}-{call}"
        machine = site.machine(**FAILING_DISK, FAIL_CALL=str(call), FAIL_MARK=str(mark))
        if start:
            shutil.copytree(start.home, machine.home)
        done = machine.attempt(*words)
        if not mark.exists():
            assert call > 1
            return
        del machine.environment["FAIL_CALL"]
        assert done.returncode in (0, 1), done.stderr
        yield machine, done
        machine.run("verify")
        shutil.rmtree(machine.home)


def test_no_failed_write_or_sync_loses_what_was_acknowledged(site, network):
    outcomes = set()
    for machine, done in failing_each_call(site, None, *submission(network, "--json")):
        outcomes.add(done.returncode)
        built = json.loads(done.stdout) if done.returncode == 0 else machine.submit(network)
        machine.check(network, f"net@{built['build']}")
    assert 1 in outcomes


def test_no_failed_write_or_sync_of_tag_or_gc_harms_what_stays(site, network, tmp_path):
    start = site.machine()
    start.submit(Network(tmp_path / "old", (8, 9, 4)), "--tag=prod")
    start.submit(network)
    for machine, done in failing_each_call(site, start, "tag", "net@2", "prod"):
        assert machine.json("show", "net:prod")["build"] in ((1, 2) if done.returncode else (2,))
    start.run("tag", "net@2", "prod")
    for machine, _ in failing_each_call(site, start, "gc", "--max-size=0"):
        machine.check(network, "net:prod")
