"""What a farm sees of its devices."""

import json
import re
import time

from devices import Puppet, await_row, fleet, submit_picky, watch
from harness import CPU, submission, wait_until
from link import Link
from models import Network
from proxy import Proxy
from test_upkeep import machine_with_store


def test_a_watcher_of_several_references_is_listed_with_each(farm, network):
    farm.admin.submit(network, "--tag=prod")
    farm.admin.submit(network, name="other")
    references = "net:prod", "other", "later:prod"
    watcher = watch(farm, "kiosk", *references, quiet=False, CROFT_DEVICE_LABELS="lab, site=ulm")
    lines = [json.loads(watcher.stdout.readline()) for _ in range(2)]
    assert {(line["name"], line["tag"], line["build"]) for line in lines} == {
        ("net", "prod", 1),
        ("other", None, 2),
    }
    farm.machine(CROFT_DEVICE_NAME="once").run("pull", "net:prod")

    def listed(*words):
        keys = "device", "name", "tag", "build", "target", "state", "error"
        return [tuple(row[key] for key in keys) for row in farm.admin.json("fleet", *words)]

    expected = [
        ("kiosk", "later", "prod", None, None, "failing", "the farm has no model called later"),
        ("kiosk", "net", "prod", 1, CPU, "ok", None),
        ("kiosk", "other", None, 2, CPU, "ok", None),
        ("once", "net", "prod", 1, CPU, "pulled", None),
    ]
    wait_until(lambda: listed() == expected)
    assert listed("other") == expected[2:3]
    assert listed("net:prod") == listed("net@1") == [expected[1], expected[3]]
    assert listed("net:staging") == listed("net@2") == listed("other:prod") == []
    [row] = farm.admin.json("fleet", "other")
    assert row["labels"] == ["lab", "site=ulm"]
    assert row["hardware"] in watcher.machine.run("devices")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", row["last_seen"])
    assert re.search(r"kiosk +net +prod +1 ", farm.admin.run("fleet"))
    assert len(farm.admin.json("query", "SELECT * FROM fleet WHERE device = 'kiosk'")) == 3

    farm.admin.submit(network, name="other")
    assert json.loads(watcher.stdout.readline())["build"] == 3
    farm.admin.submit(network, "--tag=prod", name="later")
    assert json.loads(watcher.stdout.readline())["name"] == "later"
    wait_until(lambda: listed("later")[0][3:] == (4, CPU, "ok", None))
    assert "later" in farm.admin.json("fleet", "later")[0]["last_error"]
    farm.admin.refuse("pull", "net", "other", status=2)
    farm.admin.refuse("pull", "net", "net", "--watch", status=2)
    farm.machine(CROFT_DEVICE_LABELS="a;b").refuse("pull", "net", "--watch", status=2)


def test_one_watcher_follows_several_references_of_the_embedded_farm(site, network):
    machine = site.machine()
    for name in "a", "b":
        machine.submit(network, name=name)
    watcher = machine.start("pull", "a", "b", "--watch", "--interval=0.05", "--json")
    assert {json.loads(watcher.stdout.readline())["build"] for _ in range(2)} == {1, 2}
    machine.submit(network, name="a")
    assert json.loads(watcher.stdout.readline())["build"] == 3


def test_a_quiet_watcher_waits_in_one_request_whatever_other_tags_do(farm, network):
    farm.admin.submit(network, "--tag=prod")
    paths = []
    with Proxy(farm, lambda path, forward: paths.append(path) or forward()) as proxy:
        watcher = proxy.machine.start("pull", "net:prod", "--watch", "--interval=0.01")
        assert "net@1" in watcher.stdout.readline()
        wait_until(lambda: [(r["state"], r["build"]) for r in fleet(farm).values()] == [("ok", 1)])
        started, before = time.monotonic(), paths.count("/v1/fleet/follow")
        for number in range(20):
            farm.admin.run("tag", "net@1", f"other-{number}")
            time.sleep(0.05)
        # The one in which it waits may have been on its way.
        assert paths.count("/v1/fleet/follow") - before <= 1 + (time.monotonic() - started) // 29
        watcher.kill()
        farm.stop()


def test_a_stuck_device_does_not_look_like_a_dead_one(farm, network, tmp_path):
    farm.admin.submit(network, "--tag=prod")
    dead = watch(farm, "dead")
    await_row(farm, "dead", state="ok", build=1)
    dead.kill()
    hung_up = "SELECT 1 FROM heartbeats WHERE due < heard + 30"
    wait_until(lambda: fleet(farm) and farm.host.sql(hung_up))
    farm.host.sql("UPDATE heartbeats SET due = due - 60, heard = heard - 60")
    farm.host.sql("UPDATE follows SET pulled = pulled - 60")
    with Link(farm) as link:
        watch(farm, "stuck", CROFT_FARM=link.machine().environment["CROFT_FARM"])
        await_row(farm, "stuck", state="ok", build=1)
        link.rate = 100_000
        farm.admin.submit(Network(tmp_path / "large", (8, 2048, 2048, 4)), "--tag=prod")
        await_row(farm, "stuck", state="updating", build=1, coming=2)
        assert fleet(farm)["dead"]["state"] == "silent"
        farm.admin.run("rollback", "net:prod")
        await_row(farm, "stuck", state="ok", build=1, coming=None)


def test_a_build_that_fails_its_sample_is_not_switched_to_and_no_value_is_told(farm, tmp_path):
    good = submit_picky(farm, tmp_path, "4xf32=1", "--tag=prod")
    watcher = watch(farm, "kiosk", quiet=False)
    once = farm.machine(CROFT_DEVICE_NAME="once\r")
    once.run("pull", "net:prod")
    await_row(farm, "kiosk", state="ok", build=good)

    bad = submit_picky(farm, tmp_path, "7531xf32=1", "--tag=prod")
    assert "7531 is odd" in farm.admin.refuse("run", f"net@{bad}", "--input=7531xf32=1")
    row = await_row(farm, "kiosk", state="failing", build=good, coming=bad)
    assert f"net@{bad} does not work on this device" in row["error"] and "sample" in row["error"]
    assert "7531" not in row["error"]
    assert row["error"] in watcher.stderr.readline()
    assert "sample" in once.refuse("pull", "net:prod")
    await_row(farm, "once", state="failing", build=good, coming=bad, error=row["error"])
    assert farm.host.sql("SELECT * FROM pulls WHERE build = ? AND device = 'once'", bad) == []
    for machine in once, watcher.machine:
        done = machine.attempt("run", "net:prod", "--input=2xf32=1")
        assert (
            done.returncode == 0 and f"running net@{good}, which may be out of date" in done.stderr
        )

    better = submit_picky(farm, tmp_path, "6xf32=1", "--tag=prod")
    await_row(farm, "kiosk", state="ok", build=better, error=None, last_error=row["error"])
    assert [json.loads(watcher.stdout.readline())["build"] for _ in range(2)] == [good, better]


def test_no_device_reports_under_the_name_of_another(farm, network):
    for _ in range(2):
        farm.admin.submit(network)
    farm.admin.run("tag", "net@1", "prod")
    real = farm.machine(CROFT_DEVICE_NAME="kiosk")
    real.run("pull", "net:prod")
    before = fleet(farm)["kiosk"]

    twin = farm.machine(CROFT_DEVICE_NAME="kiosk")
    twin.run("pull", "net@2")
    Puppet(farm, "kiosk").poll(build=2, error="it is on fire")
    farm.ask("/v1/builds/2/pulls", {"device": "kiosk", "target": CPU, "downloaded_bytes": 0})
    rows = fleet(farm)
    assert rows.pop("kiosk") == before
    assert len(rows) == 3 and all(re.fullmatch("kiosk~[0-9a-f]{6}", name) for name in rows)
    query = "SELECT build FROM pulls WHERE device = 'kiosk'"
    assert farm.admin.json("query", query) == [{"build": 1}]

    reader = farm.ask("/v1/tokens", {"scope": "read"})["token"]
    as_runner = {"device": "runner:lab", "target": CPU, "downloaded_bytes": 0}
    assert farm.call("POST", "/v1/builds/1/pulls", as_runner, reader)[0] == 403
    real.environment["CROFT_TOKEN"] = reader
    real.run("pull", "net:prod")
    assert len(fleet(farm)) == 4 and fleet(farm)["kiosk"]["who"] != before["who"]

    farm.admin.run("forget", "kiosk")
    twin.run("pull", "net@2")
    assert fleet(farm)["kiosk"]["build"] == 2 and len(fleet(farm)) == 3


def test_a_forgotten_device_holds_back_no_tag(farm, network, tmp_path):
    farm.admin.submit(network, "--tag=prod")
    farm.machine(CROFT_DEVICE_NAME="old kiosk").run("pull", "net:prod")
    words = submission(Network(tmp_path / "other", (7, 4)), "--tag=prod")
    assert "old kiosk" in farm.admin.refuse(*words)
    assert farm.admin.json("forget", "old kiosk") == {"device": "old kiosk"}
    assert farm.admin.json("fleet") == farm.admin.json("query", "SELECT * FROM devices") == []
    assert farm.admin.json("audit")[0]["action"] == "forget device"
    assert "no runner or device" in farm.admin.refuse("forget", "old kiosk")
    farm.admin.run(*words)


def test_metrics_show_each_device_and_keep_its_text_as_text(farm, network):
    farm.admin.submit(network, "--tag=prod")
    name = 'a"} 1 \\'
    Puppet(farm, name, labels=["lab"]).poll(build=1, requests=50, failures=2, latency_ms=250)
    text = farm.call("GET", "/metrics")[1].decode()
    key = 'device="a\\"} 1 \\\\",name="net",tag="prod",kind="cpu"'
    rest = 'target="",state="failing",hardware="board",labels="lab",error="2 of 50 requests failed"'
    assert f'croft_device_info{{{key},build="1",{rest}}} 1\n' in text
    assert f'croft_device_requests_total{{{key},build="1"}} 50\n' in text
    assert f'croft_device_failures_total{{{key},build="1"}} 2\n' in text
    assert f'croft_device_latency_seconds{{{key},build="1"}} 0.25\n' in text
    assert re.search(re.escape(f"croft_device_last_seen_seconds{{{key}}} ") + r"\d{10}\n", text)


def test_a_bad_report_is_refused_and_leaves_nothing(bare_farm):
    puppet = Puppet(bare_farm, "kiosk")
    for change in [
        {"device": "a\nb"},
        {"device": "a" * 300},
        {"asker": '0123456789abcdef,"'},
        {"nonce": "1"},
        {"follows": []},
        {"follows": [{"reference": "net"}] * 65},
        {"follows": [{"reference": "../net"}]},
        {"follows": [{"reference": "net", "error": "\x1b[2J"}]},
        {"follows": [{"reference": "net", "failures": -1}]},
    ]:
        assert bare_farm.call("POST", "/v1/fleet/follow", puppet.request() | change)[0] == 400
    assert fleet(bare_farm) == {}


def test_a_team_sees_and_forgets_only_its_own(farm, network):
    for name in "net", "vision/net":
        farm.admin.submit(network, "--tag=prod", name=name)
    watch(farm, "both", "net:prod", "vision/net:prod")
    wait_until(lambda: [row["state"] for row in farm.admin.json("fleet")] == ["ok", "ok"])
    farm.admin.submit(network)
    farm.admin.run("rollout", "net@3", "prod", "--detach")
    token = farm.admin.run("token", "create", "--scope=submit", "--prefix=vision").strip()
    team = farm.machine(CROFT_TOKEN=token)
    assert [row["name"] for row in team.json("fleet")] == ["vision/net"]
    assert team.json("rollout") == []
    assert b'"net"' not in farm.call("GET", "/v1/fleet/summary", token=token)[1]
    team.refuse("fleet", "net")
    assert Puppet(farm, "spy", token=token).poll() is None and "spy" not in fleet(farm)
    team.run("forget", "both")
    assert "net" in [row["name"] for row in farm.admin.json("fleet")]


def test_a_long_list_comes_whole_in_pages(bare_farm):
    bare_farm.host.sql(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000) "
        "INSERT INTO devices SELECT i, i, 'device & ' || i FROM n"
    )
    bare_farm.host.sql(
        "INSERT INTO follows (device, name, tag, kind, who, offers, forced, plan_format, pulled) "
        "SELECT devices.id, value, '', 'cpu', '', '', '', 1, 1 "
        """FROM devices, json_each('["a", "b", "c"]')"""
    )
    rows = [(row["device"], row["name"]) for row in bare_farm.admin.json("fleet")]
    assert rows == sorted((f"device & {i + 1}", name) for i in range(3000) for name in "abc")


def test_the_devices_of_an_older_store_are_listed_and_keep_their_names(site, serve, tmp_path):
    host = machine_with_store(site, 3)
    for device, who, target in [
        ("kiosk", "retired", CPU),
        ("kiosk", "admin", CPU),
        ("kiosk", "admin", "vulkan"),
        ("runner:lab", "admin", CPU),
    ]:
        host.sql("INSERT INTO pulls VALUES (1, 86400, ?, ?, ?, 0, NULL)", who, device, target)
    host.sql("INSERT INTO followers VALUES ('net', 'prod', 'kiosk', 'admin', ?, '', 1, 1)", CPU)
    host.run("key", "--replace")
    farm = serve("--workers=1", host=host)

    def listed():
        keys = "device", "tag", "target", "last_seen"
        return [tuple(row[key] for key in keys) for row in farm.admin.json("fleet")]

    long_ago = "1970-01-02T00:00:00Z"
    assert listed() == [
        ("kiosk", None, "vulkan", long_ago),
        ("kiosk", "prod", CPU, long_ago),
        ("kiosk~retired", None, CPU, long_ago),
    ]
    other = Network(tmp_path / "other", (7, 4))
    assert "kiosk: " in farm.admin.refuse(*submission(other, "--tag=prod"))
    farm.machine(CROFT_DEVICE_NAME="kiosk").run("pull", "net:prod", "--device=reference")
    assert [row[:3] for row in listed()][2] == ("kiosk", "prod", "reference")
