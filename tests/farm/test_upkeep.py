"""Collection, verification, backups, versions of the store, and what monitoring sees."""

import concurrent.futures
import gzip
import hashlib
import json
import pathlib
import re

import pytest
from harness import CPU, ROOT, executables, submission, wait_until
from models import Network

FIXTURES = pathlib.Path(__file__).with_name("stores")


def states(machine):
    return {row["build"]: row["state"] for row in machine.json("history")}


def disk_bytes(machine):
    return sum(path.stat().st_size for path in machine.home.glob("farm/*.db*"))


def tables(machine, database):
    """The statements that make a database, without comments and layout."""
    rows = machine.sql("SELECT name, sql FROM sqlite_schema WHERE sql NOT NULL", database=database)
    return {name: re.sub(r"--.*|\s", "", text) for name, text in rows}


def test_gc_keeps_the_newest_the_young_the_tagged_and_what_a_rollback_needs(farm, tmp_path):
    networks = [Network(tmp_path / str(seed), seed=seed) for seed in range(6)]
    for number, network in enumerate(networks, 1):
        farm.admin.submit(network, *(["--tag=prod"] if number <= 3 else []))
    assert farm.admin.json("gc", "--keep=1")["builds"] == []

    rules = ["gc", "--keep=2", "--keep-days=0"]
    foreseen = farm.admin.json(*rules, "--dry-run")
    assert set(states(farm.admin).values()) == {"ready"}
    assert farm.admin.json(*rules) == foreseen and foreseen["builds"] == ["net@1", "net@4"]
    assert [build for build, state in states(farm.admin).items() if state == "collected"] == [4, 1]
    device = farm.machine()
    assert "collected" in device.refuse("pull", "net@1")
    assert executables(farm.admin.json("show", "net@1"))  # its history stays
    farm.admin.run("rollback", "net:prod")
    device.check(networks[1], "net:prod")
    farm.admin.run("verify")


def test_a_size_cap_takes_the_oldest_and_gives_the_space_back(farm, tmp_path):
    networks = [Network(tmp_path / str(seed), (512, 1024), seed) for seed in range(5)]
    for number, network in enumerate(networks, 1):
        farm.admin.submit(network, *(["--tag=prod"] if number == 1 else []))
    before = disk_bytes(farm.host)
    report = farm.admin.json("gc", "--max-size=4M")
    assert report["builds"] == ["net@2", "net@3", "net@4"] and report["kept_bytes"] <= 4 << 20
    assert disk_bytes(farm.host) < min(5 << 20, before - report["freed_bytes"] * 0.9)
    device = farm.machine()
    device.check(networks[0], "net:prod")
    device.check(networks[4], "net")


def test_gc_spares_a_build_in_flight(bare_farm, network):
    build = bare_farm.admin.submit(network, "--detach")["build"]
    assert bare_farm.admin.json("gc", "--max-size=0", "--keep-days=0")["freed_bytes"] == 0
    bare_farm.worker()
    assert bare_farm.wait_for(build) == "ready"
    bare_farm.machine().check(network, "net")


def test_gc_empties_the_cache_of_files_that_were_run(site, network):
    machine = site.machine()
    machine.check(network)
    assert machine.json("gc")["freed_bytes"] == 0
    assert machine.json("gc", "--keep-days=0")["kept_bytes"] == 0
    assert machine.sql("SELECT count(*) FROM jobs") == [(0,)]
    machine.check(network)


def test_gc_on_a_device_leaves_the_farm_alone(farm, network, tmp_path):
    device = farm.machine(CROFT_TOKEN=farm.admin.run("token", "create", "--scope=read").strip())
    retrained = Network(tmp_path / "retrained", seed=1)
    for version in network, retrained:
        farm.admin.submit(version)
        device.run("pull", "net")
    assert "--local" in device.refuse("gc")
    farm.stop()
    assert device.json("gc", "--local", "--keep-days=0")["device"]["freed_bytes"] > 0
    assert not (device.home / "farm").exists()
    device.check(retrained, "net")


def test_verify_reports_damage_until_it_is_mended(farm, network):
    farm.admin.submit(network)
    assert farm.admin.json("verify")["problems"] == []
    chunk = hashlib.sha256(network.weights["layers.1"].tobytes()).hexdigest()
    farm.host.damage(chunk, "weights")
    for said in f"{chunk} is damaged", "net@1 lacks 1":
        done = farm.admin.attempt("verify")
        assert done.returncode == 1 and said in done.stdout
    farm.admin.submit(network)
    farm.admin.run("verify")


@pytest.mark.parametrize("embedded", [False, True])
def test_verify_rebuild_finds_a_variant_that_the_compiler_would_not_make(farm, network, embedded):
    machine = farm.host if embedded else farm.admin
    variants = machine.submit(network)["compiled"]
    assert machine.json("verify", "--rebuild")["rebuilt"] == variants
    farm.host.sql("UPDATE jobs SET output = input WHERE id = 2")
    done = machine.attempt("verify", "--rebuild")
    assert done.returncode == 1 and done.stdout.count("to different bytes") == 1


def test_a_backup_taken_while_serving_restores_all_that_it_lists(serve, site, tmp_path):
    farm = serve("--workers=2")
    networks = [Network(tmp_path / str(seed), seed=seed) for seed in range(8)]
    farm.admin.submit(networks[0], "--tag=prod")
    device = farm.machine()
    device.run("pull", "net")
    spare = site.machine()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        later = [pool.submit(farm.admin.submit, network) for network in networks[1:]]
        later[1].result()
        farm.host.run("backup", spare.home)
    assert "already holds a farm" in farm.host.refuse("backup", spare.home)
    farm.stop()

    restored = serve("--workers=1", host=spare)
    device.environment["CROFT_FARM"] = restored.url  # its token and its pinned key still hold
    assert len(states(device)) >= 3
    for build in states(device):
        assert restored.wait_for(build) == "ready"
        device.check(networks[build - 1], f"net@{build}")
    restored.admin.run("verify")


def machine_with_store(site, version):
    machine = site.machine()
    (machine.home / "farm").mkdir(parents=True)
    for path in (FIXTURES / str(version)).iterdir():
        (machine.home / "farm" / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    return machine


def test_a_tag_stays_on_a_plan_format_that_its_followers_read(site, serve, network):
    host = machine_with_store(site, 1)
    host.run("key", "--replace")
    farm = serve("--workers=1", host=host)
    wait_until(lambda: farm.admin.json("status")["idle_workers"])
    farm.ask("/v1/builds/1/pulls", {"device": "old", "target": CPU, "downloaded_bytes": 0})
    text = farm.admin.refuse(*submission(network, "--tag=prod"))
    assert "old: its croft is too old for this build (plan format 4)" in text
    farm.machine(CROFT_DEVICE_NAME="old").run("pull", "net:prod")
    farm.admin.submit(network, "--tag=prod")


@pytest.mark.parametrize("version", range(1, len(list(ROOT.glob("schema/index/*.sql"))) + 1))
def test_a_store_of_each_format_is_read(site, network, version):
    """Each fixture is the two databases after `network` was submitted as net:prod. So it is like
    a backup that lacks its key."""
    machine = machine_with_store(site, version)
    assert machine.json("history")[0]["tags"] == ["prod"]
    assert "signing.key, is missing" in machine.refuse("key")
    machine.run("key", "--replace")
    machine.run("verify")
    machine.check(network, "net:prod", "--device=reference")
    built = machine.submit(network)
    assert built["uploaded_bytes"] == 0 and built["build"] > 2
    assert machine.json("diff", "net@1", "net")["tensors_changed"] == []

    # A change to the tables of a stored format, with no migration, shows here.
    fresh = site.machine()
    fresh.submit(network)
    for database in "index", "weights":
        assert tables(machine, database) == tables(fresh, database)


def test_a_store_from_a_newer_release_is_refused_untouched(site, network):
    machine = site.machine()
    machine.submit(network)
    machine.sql("PRAGMA user_version = 99")
    before = {path: path.read_bytes() for path in (machine.home / "farm").iterdir()}
    run = ["run", *network.files, f"--input=@{network.input_path}"]
    backup = ["backup", site.folder / "backup"]
    for words in submission(network), run, backup, ["gc"], ["serve", "--listen=127.0.0.1:0"]:
        assert re.search("has format 99, .* up to format", machine.refuse(*words))
    assert {path: path.read_bytes() for path in (machine.home / "farm").iterdir()} == before


def test_health_metrics_and_logs(farm, network):
    assert farm.call("GET", "/healthz", token=None) == (200, b'{"status":"ok"}')
    built = farm.admin.submit(network)
    assert farm.metric("done_jobs_total") == built["compiled"] + 1
    sample = r"# HELP (\w+) .+\n# TYPE \1 (counter|gauge)\n\1 \d+\n"
    assert re.fullmatch(f"(?:{sample})+", farm.call("GET", "/metrics")[1].decode())
    farm.stop()
    events = [json.loads(line)["event"] for line in farm.log_path.read_text().splitlines()]
    assert events == ["starting", "build submitted", "build ready"]
