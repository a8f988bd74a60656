"""The parts in which the farm, its fleet or a device's cache grows."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from bench.commands.trial import Trial, time_libraries, time_upkeep
from bench.folder import input_flags, model_words
from bench.processes import Farm, Machine
from bench.synthetic import Network

Fill = Callable[[Trial, Machine, int], None]


def time_history(trial: Trial) -> None:
    admin = trial.farm.admin
    trial.command("history", admin, "history")
    trial.command("history --label", admin, "history", "net", "--label=first=yes")
    trial.command("history --since", admin, "history", "--since=9999-01-01")
    trial.command("history --json", admin, "history", "--json")
    trial.command("show", admin, "show", "net@1")
    trial.command("diff", admin, "diff", "net@1", "net")
    trial.command(
        "query", admin, "query", "SELECT max(compiled) FROM builds JOIN tags USING (build)"
    )
    trial.command("audit", admin, "audit")
    for _ in range(trial.rounds):
        trial.once("the dashboard's data", trial.farm.ask, "/v1/overview")


def time_names(trial: Trial, folder: Path) -> None:
    admin = trial.farm.admin
    trial.command(
        "submit, unchanged", admin, "submit", *model_words(folder), "--name=net", trial.target
    )
    trial.command("rebuild", admin, "rebuild", "net")
    for turn in range(trial.rounds):
        trial.once("tag", admin.run, "tag", "net", "prod")
        trial.once("rollback", admin.run, "rollback", "net:prod")
        trial.once("token create", admin.run, "token", "create", "--scope=read", f"--name=t{turn}")
        trial.once("token revoke", admin.run, "token", "revoke", f"t{turn}")
    trial.command("token list", admin, "token", "list")
    trial.command("status", admin, "status")
    trial.command("key", admin, "key")
    trial.command("worker", admin, "worker", "--jobs=1", "--exit-when-idle=0")
    trial.command("runner", admin, "runner", "--exit-when-idle=0", "--name=real")
    trial.once("backup", trial.farm.host.run, "backup", copy := trial.site.new_folder())
    idle: list[Farm] = []
    trial.once("serve", lambda: idle.append(Farm(trial.site, Machine(trial.site, copy, {}))))
    # It has no workers, so a build stays in flight.
    for _ in range(trial.rounds):
        build = idle[0].admin.json("rebuild", "net@1", "--detach", "--target=vulkan")["build"]
        trial.once("cancel", idle[0].admin.run, "cancel", f"net@{build}")


def time_device(trial: Trial, folder: Path, device: Machine) -> None:
    inputs = input_flags(folder)
    trial.once("pull, first", device.run, "pull", "net:prod")
    trial.command("pull, again", device, "pull", "net")
    trial.command("run REF", device, "run", "net:prod", *inputs)
    trial.command("run NAME@BUILD", device, "run", "net@1", *inputs)
    trial.command("trust", device, "trust", trial.farm.ask("/v1/farm")["key"])
    trial.command("devices", device, "devices")
    trial.command("ops", device, "ops")
    trial.command("manual", device, "manual")
    trial.command("completion", device, "completion", "bash")
    time_libraries(trial, device)
    trial.command("verify --local", device, "verify", "--local")
    trial.command("gc --local --dry-run", device, "gc", "--local", "--dry-run")
    trial.once("gc --local", device.run, "gc", "--local", "--max-size=0")


def time_fleet(trial: Trial, device: Machine) -> None:
    admin = trial.farm.admin
    add_device(trial, device, 0)  # a rollout needs one
    trial.command("fleet", admin, "fleet")
    for _ in range(trial.rounds):
        trial.once("/metrics", trial.farm.fetch, "/metrics")
        trial.once("tag --share", admin.run, "tag", "net", "prod", "--share=10")
        trial.once("tag --on", admin.run, "tag", "net", "prod", "--on=canary")
        admin.run("tag", "net", "prod", "--share=0")
        trial.once("rollout --detach", admin.run, "rollout", "net", "prod", "--detach")
        trial.once("a device's report in a rollout", add_device, trial, device, 0)
        trial.once("rollout, listing", admin.run, "rollout")
        trial.once("rollback of a rollout", admin.run, "rollback", "net:prod")
        admin.run("tag", "net", "doomed")
        trial.once("tag --delete", admin.run, "tag", "net:doomed", "--delete")


def time_teams(trial: Trial, folder: Path, device: Machine) -> None:
    admin, creation = trial.farm.admin, ("token", "create", "--scope=read", "--prefix=team/")
    trial.submit(folder, "team/net")
    trial.command("token create --prefix", admin, *creation)
    token = admin.run(*creation).decode().strip()
    member = trial.site.machine(CROFT_FARM=trial.farm.url, CROFT_TOKEN=token)
    trial.command("history, with a prefix", member, "history")
    trial.command("fleet, with a prefix", member, "fleet")
    trial.once("pull, with a prefix", member.run, "pull", "team/net")
    for _ in range(trial.rounds):
        trial.once("key --rotate", admin.run, "key", "--rotate")
        trial.once("pull, after that", device.run, "pull", "net:prod")


def grow_farm(trial: Trial, fill: Fill, count: int) -> None:
    folder = Network().write(trial.site.new_folder())
    device, admin = trial.farm.machine(), trial.farm.admin
    trial.submit(folder, "net", "--tag=prod", "--label=first=yes")
    for index in range(count):
        fill(trial, device, index)
    trial.start_runner()
    trial.command("test", admin, "test", "net", *input_flags(folder), "--calls=1")
    for turn in range(trial.rounds):
        add_runner(trial, device, count + turn, leaving=True)
        trial.once("forget", admin.run, "forget", f"runner{count + turn}")
    time_history(trial)
    time_device(trial, folder, device)
    time_names(trial, folder)
    time_fleet(trial, device)
    time_teams(trial, folder, device)
    time_upkeep(trial)


def add_build(trial: Trial, _: Machine, index: int) -> None:
    """With a pull, and with the tag `staging` moved to it."""
    order = {"tags": ["staging"], "labels": {"first": "no", "commit": f"{index:040x}"}}
    build = trial.farm.ask("/v1/models/net@1/rebuild", order)["build"]
    pull = {"device": f"device{index}", "target": "x86-64-v2", "downloaded_bytes": 0}
    trial.farm.ask(f"/v1/builds/{build}/pulls", pull)


def add_tagged_build(trial: Trial, _: Machine, index: int) -> None:
    """With a token too."""
    trial.farm.ask("/v1/models/net@1/rebuild", {"tags": [f"v{index}"], "labels": {"first": "no"}})
    trial.farm.ask("/v1/tokens", {"scope": "read"})


def add_pulled_model(trial: Trial, device: Machine, index: int) -> None:
    trial.submit(Network().write(trial.site.new_folder(), seed=1 + index), f"model{index}")
    device.run("pull", f"model{index}")


def add_runner(trial: Trial, _: Machine, index: int, leaving: bool = False) -> None:
    """It has only Vulkan, so that no test of the model waits for it."""
    session = {"session": f"{index:064x}"}
    texts = {"name": f"runner{index}", "device": "vulkan", "hardware": f"kind {index % 10}"}
    rest = {"version": "", "offers": "vulkan", "forced": "", "threads": 0, "labels": []}
    trial.farm.ask("/v1/runs", session | {"runner": texts | rest, "checks_results": True})
    if leaving:
        trial.farm.ask("/v1/runs", session | {"leaving": True})


def add_device(trial: Trial, _: Machine, index: int) -> None:
    """It follows net:prod and has its first build, as `pull --watch` would report."""
    secret = hashlib.sha256(str(index).encode()).hexdigest()
    device = {"device": f"device{index}", "key": secret, "asker": secret[:16]}
    kind = {"hardware": f"kind {index % 10}", "offers": trial.target.partition("=")[2]}
    waiting = {"mark": "", "wait_seconds": 0, "interval_seconds": 600, "nonce": secret}
    follows = {"plan_format": 1000, "follows": [{"reference": "net:prod", "build": 1}]}
    trial.farm.fetch("/v1/fleet/follow", device | kind | waiting | follows)


def add_key(trial: Trial, _: Machine, __: int) -> None:
    trial.farm.admin.run("key", "--rotate")
