"""croft tune, and the builds that take up winners. No test here depends on which is faster."""

import json
import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from harness import CPU, TARGET, children, finish, result_of, wait_until
from models import Network, tensor, write_safetensors

WIDTHS = (64, 96, 32, 16)


def digests_run(machine, network, reference, *flags):
    words = reference, f"--input=@{network.input_path}", "--calls=1", "--profile"
    return {row["digest"] for row in machine.json("bench", *words, *flags)["profile"]}


def plans(machine, reference):
    return {plan["hardware"]: plan for plan in machine.json("show", reference)["plans"]}


def own_hardware(machine, kind="cpu"):
    return next(d["hardware"] for d in machine.json("devices") if d["device"].startswith(kind))


def winner(key, schedule, hardware, target=CPU):
    figures = {"default_ms": 2, "ms": 1, "share": 0.5, "name": "contraction"}
    return {"key": key, "schedule": schedule, "hardware": hardware, "target": target, **figures}


def add_winners(machine, *winners):
    path = machine.home.with_name("winners.json")
    path.write_text(json.dumps(winners, indent=1).replace("\n", "\r\n"), encoding="utf-8-sig")
    assert machine.json("winners", f"--import={path}")["imported"] == len(winners)


def products(machine, reference):
    listed = plans(machine, reference)[None]["executables"]
    return [row["digest"] for row in listed if row["name"].startswith("contraction")]


def test_later_builds_are_born_tuned_and_only_that_hardware_takes_the_plan(farm, tmp_path):
    admin, network = farm.admin, Network(tmp_path / "first", WIDTHS)
    admin.submit(network)
    hardware, (first, second, third) = own_hardware(admin), products(admin, "net@1")
    add_winners(
        admin,
        winner(first, "task_blocks=1", hardware),
        winner(second, "task_blocks=1", "another processor"),
        winner(third, "a_decision_that_is_gone=1", hardware),
    )
    retrained = Network(tmp_path / "second", WIDTHS, seed=1)
    assert admin.submit(retrained)["compiled"] == 2
    assert set(plans(admin, "net@2")) == {None, hardware, "another processor"}
    device = farm.machine()
    device.check(retrained, "net@2")
    ran = digests_run(device, retrained, "net@2")
    assert first not in ran and {second, third} < ran
    device.run("verify", "--local")

    edited = Network(tmp_path / "third", WIDTHS, edits={1: "sine", 2: "sine"})
    admin.submit(edited, name="other")
    assert len(digests_run(device, edited, "other") & ran) == 1

    diff = admin.json("diff", "net@1", "net@2")
    assert diff["tuning_changed"] and {row["key"] for row in diff["winners"]} > {first, second}
    assert "the tuning changed" in admin.run("diff", "net@1", "net@2")
    sql = f"SELECT hardware, gain FROM tuned_kernels WHERE build = 2 AND digest = '{first}'"
    assert admin.json("query", sql) == [{"hardware": hardware, "gain": 2}]

    for flag in "--device=cpu", TARGET:
        admin.run("pull", "net@2", "-o", tmp_path / "net.zip", flag)
        assert digests_run(admin, retrained, tmp_path / "net.zip") == ran


def test_a_rebuild_keeps_the_winners_that_its_build_had(farm, network):
    admin = farm.admin
    admin.submit(network)
    hardware, key = own_hardware(admin), products(admin, "net")[0]
    add_winners(admin, winner(key, "task_blocks=2", hardware))
    admin.submit(network)
    add_winners(admin, winner(key, "task_blocks=4", hardware))

    def code(reference):
        listed = plans(admin, reference).items()
        return {k: (v["plan"], [row["variant"] for row in v["executables"]]) for k, v in listed}

    for old in "net@1", "net@2":
        new = f"net@{admin.json('rebuild', old)['build']}"
        assert code(new) == code(old) and not admin.json("diff", old, new)["tuning_changed"]
    assert code(f"net@{admin.submit(network)['build']}") != code("net@2")
    farm.host.run("gc", "--keep=1", "--keep-days=0")
    farm.host.run("verify", "--rebuild")
    farm.machine().check(network, "net")


def test_tuning_an_older_build_does_not_bring_its_weights_back(farm, tmp_path):
    admin = farm.admin
    old, new = (Network(tmp_path / str(seed), seed=seed) for seed in (1, 2))
    for network in old, new:
        admin.submit(network)
    add_winners(admin, winner(products(admin, "net")[0], "task_blocks=2", own_hardware(admin)))
    for tuned, newest in (1, 2), (2, 4), (3, 4):
        made = farm.ask(f"/v1/models/net@{tuned}/rebuild", {"retuned": [own_hardware(admin)]})
        farm.wait_for(made["build"])
        assert admin.json("show", "net")["build"] == newest
    farm.host.run("gc", "--keep=1", "--keep-days=0")
    farm.machine().check(new, "net")


def write_network(folder):
    """A convolution, and a product with a dynamic number of rows."""
    random = np.random.default_rng(0)
    shapes = {"filter": (3, 3, 32, 32), "matrix": (512, 256), "x": (1, 12, 12, 32), "y": (6, 512)}
    values = {name: random.normal(size=shape).astype("f4") for name, shape in shapes.items()}
    types = {name: tensor(*shape) for name, shape in shapes.items()} | {"y": "tensor<?x512xf32>"}
    image, rows = tensor(1, 10, 10, 32), "tensor<?x256xf32>"
    ports = ", ".join(f'%{name}: {text} loc("{name}")' for name, text in types.items())
    (folder / "model.mlir").write_text(f"""
        func.func public @main({ports}) -> ({image}, {rows}) {{
          %a = stablehlo.convolution(%x, %filter)
            dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {{}}
            {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}}
            : ({types["x"]}, {types["filter"]}) -> {image}
          %b = stablehlo.dot_general %y, %matrix, contracting_dims = [1] x [0]
            : ({types["y"]}, {types["matrix"]}) -> {rows}
          return %a, %b : {image}, {rows}
        }}""")
    write_safetensors(folder / "w.safetensors", {k: values[k] for k in ("filter", "matrix")})
    patches = np.lib.stride_tricks.sliding_window_view(values["x"], (3, 3), (1, 2))
    values["a"] = np.einsum("nhwcij,ijco->nhwo", patches, values["filter"])
    values["b"] = values["y"] @ values["matrix"]
    flags = []
    for name, flag in zip("xyab", ["input"] * 2 + ["expected_output"] * 2, strict=True):
        np.save(folder / f"{name}.npy", values[name])
        flags.append(f"--{flag}=@{folder}/{name}.npy")
    return [folder / "model.mlir", f"--weights={folder}/w.safetensors"], flags


@pytest.mark.parametrize(
    ("kind", "target", "records"),
    [
        ("cpu", CPU, ["winograd_1x10x10x32_3x3x32=0", "bucket_1=8", "panel_nx256_512=4"]),
        ("vulkan", "vulkan", ["split_k_10x10x32_3x96=2", "bucket_1=4", "weights_along_steps=no"]),
    ],
)
def test_a_winner_may_change_what_a_pass_decides(site, tmp_path, kind, target, records):
    machine = site.machine()
    files, values = write_network(tmp_path)
    machine.run("submit", *files, "--name=net", f"--target={target}")
    ((key,),) = machine.sql("SELECT lower(hex(recipe)) FROM build_plans")
    hardware = own_hardware(machine, kind)
    for record in records:
        add_winners(machine, winner(key, record, hardware, target))
        machine.run("submit", *files, "--name=net", f"--target={target}")
        both = plans(machine, "net")
        assert both[hardware]["plan"] != both[None]["plan"], record
        machine.run("run", "net", f"--device={kind}", *values)


def test_a_build_lists_no_winner_of_a_kernel_that_a_pass_no_longer_makes(site, tmp_path):
    machine = site.machine()
    submit = "submit", *write_network(tmp_path)[0], "--name=net", TARGET
    machine.run(*submit)
    ((passes,),) = machine.sql("SELECT lower(hex(recipe)) FROM build_plans")
    hardware = own_hardware(machine)

    def kernels(hardware):
        return {row["digest"] for row in plans(machine, "net")[hardware]["executables"]}

    add_winners(machine, winner(passes, "winograd_1x10x10x32_3x3x32=0", hardware))
    machine.run(*submit)
    general, kept = kernels(None), kernels(None) & kernels(hardware)
    assert general > kept > set()
    add_winners(machine, *(winner(key, "task_blocks=1", hardware) for key in general))
    machine.run(*submit)
    assert {row["key"] for row in machine.json("show", "net")["winners"]} == kept | {passes}


def test_this_machine_is_tuned_once_and_its_winners_serve_another(site, tmp_path):
    machine, network = site.machine(), Network(tmp_path, WIDTHS)
    flags = "--seconds=2", "--threads=1"
    # A win among the passes' decisions would give other kernels, so those are settled beforehand.
    scout = site.machine()
    scout.submit(network, "--tune", "--seconds=1", "--threads=1")
    [passes] = [row for row in scout.json("winners") if row["name"] == "passes"]
    add_winners(machine, passes | {"schedule": ""})
    first = machine.submit(network, "--tune", "--tag=prod", *flags)
    (run,) = first["runs"]
    assert first["measured"] > 0 and first["reused"] == 0
    assert run["hardware"] == own_hardware(machine) and 0 < run["after_ms"] <= run["before_ms"]
    assert (first["build"] == 2) == run["changed"] == (run["after_ms"] < run["before_ms"])
    assert machine.json("show", "net:prod")["build"] == first["build"]
    assert len(machine.json("history")) == first["build"]
    machine.check(network, "net:prod")
    assert not list(machine.home.glob("device/records/_trial*"))

    again = machine.json("tune", "net", f"--input=@{network.input_path}", *flags)
    assert (again["measured"], again["build"]) == (0, first["build"])
    assert again["reused"] == first["measured"] or run["changed"]

    other = site.machine()
    add_winners(other, *machine.json("winners"))
    assert other.submit(Network(tmp_path, WIDTHS, seed=1), "--tune", *flags)["measured"] == 0

    stale = "a_decision_that_is_gone=1"
    add_winners(other, *(winner(key, stale, run["hardware"]) for key in products(other, "net")))
    assert other.json("tune", "net", *flags)["measured"] > len(WIDTHS)
    assert stale not in other.run("winners")


def timings(farm):
    return {tuple(row) for row in farm.host.sql("SELECT key, schedule FROM timings")}


def kill_a_candidate(runner):
    """Only a sample of a candidate writes results to be checked."""
    for pid in children(runner.pid):
        try:
            if b"/result-0.npy" in Path(f"/proc/{pid}/cmdline").read_bytes():
                os.kill(pid, signal.SIGKILL)
                return True
        except (FileNotFoundError, ProcessLookupError):
            pass
    return False


def test_runners_share_the_work_and_no_fault_loses_a_timing(serve, tmp_path):
    farm = serve("--workers=0", "--lease-seconds=2")
    worker, network = farm.worker(), Network(tmp_path, WIDTHS)
    farm.admin.submit(network)
    runners = [farm.runner(name) for name in ("first", "second")]
    tuning = farm.admin.start("tune", "net", "--seconds=10", "--json")
    sql = "SELECT count(DISTINCT runner) FROM runs WHERE phase = 1 AND state = 'running'"
    wait_until(lambda: farm.host.sql(sql)[0][0] == 2, 200)
    wait_until(lambda: kill_a_candidate(runners[0]), 200)
    before = timings(farm)
    for process in runners[1], worker:
        process.kill()
    farm.kill()
    farm.start()
    farm.worker()
    tuned = result_of(tuning)
    assert before < timings(farm) and tuned["measured"] == len(timings(farm))
    assert farm.admin.json("query", "SELECT * FROM timings WHERE outcome = 'failed'") == []
    assert farm.admin.json("query", "SELECT * FROM runs") == []
    farm.machine().check(network, "net")


def test_what_cannot_be_tuned_says_why(farm, network, tmp_path):
    admin = farm.admin
    admin.submit(network)
    assert "no runner is connected" in admin.refuse("tune", "net")
    assert "--on and --without" in admin.refuse("tune", "net", "--device=vulkan", status=2)
    assert "needs --tune" in admin.refuse("submit", *network.files, "--name=n", "--again", status=2)
    assert "no model called _trial" in admin.refuse("tag", "_trial@1", "prod")
    dynamic = "submit", *write_network(tmp_path)[0], "--name=dynamic", TARGET
    assert "needs a typical --input" in admin.refuse(*dynamic, "--tune", status=2)
    assert admin.json(*dynamic)["build"] == 2
    assert "give a typical --input" in admin.refuse("tune", "dynamic", status=2)

    path = tmp_path / "winners.json"
    path.write_text(json.dumps([winner("0" * 64, "a=1", "x"), winner("0" * 64, "a=1", "x", "z80")]))
    assert re.search("item 2: .*z80", admin.refuse("winners", f"--import={path}"))
    assert finish(admin.start("winners", "--json")).stdout.strip() == "[]"
