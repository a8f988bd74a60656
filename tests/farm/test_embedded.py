"""With no farm named, the same coordinator runs inside croft."""

import concurrent.futures
import os
import shutil
import signal

from harness import TARGET, children, executables, finish, is_running, submission, wait_until
from models import Network


def test_the_whole_job_needs_no_set_up(site, network):
    machine = site.machine()
    assert machine.submit(network, "--tag=prod")["compiled"] > 0
    assert machine.submit(network)["compiled"] == 0
    assert machine.json("pull", "net:prod")["build"] == 1
    machine.check(network, "net")
    assert [row["build"] for row in machine.json("history")] == [2, 1]


def test_running_a_file_stores_no_weights_or_history_and_fills_the_cache(site, network):
    machine = site.machine()
    machine.check(network, *network.files, TARGET)
    assert not (machine.home / "farm/weights.db").exists()
    assert machine.sql("SELECT count(*) FROM builds") == [(0,)]
    built = machine.submit(network)
    assert (built["build"], built["compiled"]) == (1, 0)


def test_what_is_cached_needs_no_server_and_no_compiler(site, network, tmp_path):
    machine = site.machine()
    machine.check(network)
    machine.program = shutil.copy(machine.program, tmp_path)
    (machine.home / "farm/peers").unlink()
    machine.check(network)
    assert not (machine.home / "farm/peers").exists()
    new = Network(tmp_path / "new", (5, 6))
    assert "no compiler" in machine.refuse("run", *new.files, f"--input=@{new.input_path}")


def test_running_a_file_sends_nothing_to_a_farm(farm, network):
    requests = farm.metric("requests_total")
    farm.host.check(network)  # even in the farm's own home, its workers get none of it
    farm.machine().check(network)
    assert farm.metric("done_jobs_total") == 0
    assert farm.metric("received_bytes_total") < 1000 and requests < 10


def test_sixteen_processes_share_a_new_home(site, tmp_path):
    machine = site.machine()
    networks = [Network(tmp_path / str(i), (8, 16, 4 + i % 4), seed=i) for i in range(16)]
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        list(pool.map(machine.check, networks))
    assert machine.sql("SELECT count(*) FROM builds") == [(0,)]


def start_and_freeze(machine, network):
    """Starts a submission, and stops its worker with a job in hand. Returns both processes."""
    machine.run("history")
    process = machine.start(*submission(network))
    [worker] = wait_until(lambda: children(process.pid))
    wait_until(lambda: machine.sql("SELECT 1 FROM jobs WHERE lease IS NOT NULL"))
    os.kill(worker, signal.SIGSTOP)
    return process, worker


def test_the_death_of_one_process_frees_its_jobs_and_ends_its_workers(site, tmp_path):
    machine = site.machine()
    network = Network(tmp_path / "wide", range(8, 60))
    first, worker = start_and_freeze(machine, network)
    sandboxes = children(worker)
    first.kill()
    first.wait()
    try:
        machine.submit(network)
    finally:
        os.kill(worker, signal.SIGCONT)
    assert [row["state"] for row in machine.json("history")] == ["ready", "cancelled"]
    assert machine.sql("SELECT max(lost_leases) FROM jobs") == [(0,)]  # none had to expire
    wait_until(lambda: not any(map(is_running, [worker, *sandboxes])))


def test_a_worker_that_dies_fails_the_command(site, tmp_path):
    process, worker = start_and_freeze(site.machine(), Network(tmp_path / "wide", range(8, 60)))
    os.kill(worker, signal.SIGKILL)
    done = finish(process)
    assert done.returncode == 1 and "(croft-worker) exited" in done.stderr


def test_damage_in_the_cache_is_compiled_again(site, network):
    machine = site.machine()
    machine.submit(network)
    shown = machine.json("show", "net")
    machine.damage(executables(shown)[0]["variant"])
    machine.check(network, "net")

    for item in executables(shown):
        machine.damage(item["variant"])
        machine.damage(item["digest"])
    machine.damage(shown["plans"][0]["plan"])
    machine.check(network, *network.files, TARGET)


def test_the_body_of_a_custom_call_is_not_a_function_of_the_model(site, tmp_path):
    path = tmp_path / "model.mlir"
    path.write_text("""
      !s = tensor<f32>
      !n = tensor<1xi32>
      func.func public @pairs(%x: tensor<?xf32>) -> tensor<?xf32> {
        %zero = stablehlo.constant dense<0.0> : !s
        %one = stablehlo.constant dense<1> : !n
        %two = stablehlo.constant dense<2> : !n
        %padding = stablehlo.constant dense<[[1, 0]]> : tensor<1x2xi32>
        %0 = stablehlo.custom_call
            @stablehlo.dynamic_reduce_window(%x, %zero, %two, %one, %one, %one, %padding)
            {called_computations = [@reducer]}
            : (tensor<?xf32>, !s, !n, !n, !n, !n, tensor<1x2xi32>) -> tensor<?xf32>
        return %0 : tensor<?xf32>
      }
      func.func @reducer(%a: !s, %b: !s) -> !s {
        %0 = stablehlo.add %a, %b : !s
        return %0 : !s
      }""")
    machine = site.machine()
    assert [item["name"] for item in machine.json("check", path)["functions"]] == ["pairs"]
    machine.run("submit", path, "--name=net", TARGET)
    assert machine.run("run", "net", "--input=3xf32=1,2,4") == "result[0]: 3xf32=1 3 6\n"
