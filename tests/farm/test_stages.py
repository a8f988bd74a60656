"""A build for some of a tag's devices, and deleting a tag."""

import re
import zipfile

import pytest
from devices import Puppet, await_row, watch
from harness import CPU, submission
from models import Network
from proxy import Proxy


@pytest.fixture
def two_builds(farm, network):
    """net:prod is net@1."""
    farm.admin.submit(network, "--tag=prod")
    farm.admin.submit(network)


def moves(farm):
    rows = farm.admin.json("query", "SELECT build, cause, share, labels FROM tag_moves")
    return [tuple(row.values()) for row in rows]


def test_a_share_is_stable_and_a_larger_one_keeps_its_devices(farm, two_builds):
    puppets = [Puppet(farm, f"device-{i}") for i in range(400)]

    def having(share):
        farm.admin.run("tag", "net@2", "prod", f"--share={share}")
        return {i for i, puppet in enumerate(puppets) if puppet.poll() == 2}

    few, more = having("5%"), having(50)
    assert few < more and 8 <= len(few) <= 35 and 170 <= len(more) <= 230
    farm.kill()
    farm.start()
    assert having(5) == few and having(0) == set() and len(having(100)) == 400
    assert moves(farm)[1:] == [
        (2, "tag", 5, None),
        (2, "tag", 50, None),
        (2, "tag", 5, None),
        (1, "tag", None, None),
        (2, "tag", None, None),
    ]
    assert "net:prod to build 2 for 50% of its devices" in farm.admin.run("audit")
    assert farm.admin.json("rollback", "net:prod")["build"] == 1


def test_labelled_devices_get_a_stage_and_nothing_else_does(farm, two_builds, network, tmp_path):
    canary, plain = farm.machine(CROFT_DEVICE_LABELS="x,canary"), farm.machine()
    canary.run("pull", "net:prod")
    assert "those labelled canary" in farm.admin.run("tag", "net@2", "prod", "--on=canary")
    farm.admin.run("tag", "net@2", "prod", "--share=1e-9")
    assert canary.json("run", "net:prod", f"--input=@{network.input_path}")["build"] == 2
    assert plain.json("pull", "net:prod")["build"] == 1
    assert farm.machine(CROFT_DEVICE_LABELS="canary2").json("pull", "net:prod")["build"] == 1
    # A bundle, and a question as croft 0.1.0 asks it, are of the tag's own build.
    assert canary.json("pull", "net:prod", "-o", tmp_path / "net.zip")["build"] == 1
    assert zipfile.is_zipfile(tmp_path / "net.zip")
    assert b'"build":1' in farm.call("GET", "/v1/models/net:prod/manifest")[1]

    farm.admin.submit(network)
    farm.admin.run("gc", "--keep=1", "--keep-days=0", "--max-size=0")
    assert farm.state(2) == "ready"
    assert farm.admin.json("rollback", "net:prod")["build"] == 1
    assert canary.json("pull", "net:prod")["build"] == 1
    assert "no earlier build" in farm.admin.refuse("rollback", "net:prod")


def test_no_proxy_sends_a_device_back_by_asking_in_anothers_place(farm, two_builds):
    farm.admin.run("tag", "net@2", "prod", "--on=canary")
    changes = [("", "")]
    with Proxy(farm, lambda path, forward: forward(re.sub(*changes[-1], path))) as proxy:
        device = proxy.machine
        device.environment["CROFT_DEVICE_LABELS"] = "canary"
        assert device.json("pull", "net:prod")["build"] == 2
        for change in ("%2Ccanary", ""), ("&asker=.*", ""):
            changes.append(change)
            assert "meant for another device" in device.refuse("pull", "net:prod")


def test_each_change_of_a_stage_is_a_later_move(farm, two_builds):
    def counter():
        answer = farm.call("GET", f"/v1/models/net:prod/manifest?nonce={'0' * 64}")[1]
        return int(re.search(rb'"counter":(\d+)', answer)[1])

    counters = [counter()]
    for words in ["tag", "net@2", "prod", "--share=5"], ["rollback", "net:prod"]:
        farm.admin.run(*words)
        counters.append(counter())
    farm.admin.run("tag", "net:prod", "--delete")
    farm.admin.run("tag", "net@1", "prod")
    assert [*counters, counter()] == [1, 2, 3, 5]


def test_a_stage_is_refused_only_if_it_hurts_its_own_devices(farm, network, tmp_path):
    farm.admin.submit(network, "--tag=prod")
    farm.admin.submit(Network(tmp_path / "other", (7, 4)))
    farm.machine(CROFT_DEVICE_NAME="kiosk", CROFT_DEVICE_LABELS="shop").run("pull", "net:prod")
    farm.ask("/v1/builds/1/pulls", {"device": "old", "target": CPU, "downloaded_bytes": 0})
    farm.admin.run("tag", "net@2", "prod", "--on=lab")
    text = farm.admin.refuse("tag", "net@2", "prod", "--on=shop")
    assert "break 1 of" in text and "kiosk: " in text
    assert "break 2 of" in farm.admin.refuse("tag", "net@2", "prod", "--share=100")
    farm.admin.run("tag", "net@2", "prod", "--on=shop", "--force")


def test_a_stage_needs_a_tag_another_build_and_the_right_to_move_it(farm, two_builds):
    assert "create the tag first" in farm.admin.refuse("tag", "net@2", "new", "--share=5")
    assert "already" in farm.admin.refuse("tag", "net@1", "prod", "--share=5")
    assert "not a label" in farm.admin.refuse("tag", "net@2", "prod", "--on=a,b")
    assert "not on 2" in farm.admin.refuse("tag", "net@2", "prod", "--share=5", "--if-at=2")
    for share in "101", "-1", "nan", "half", "5%%":
        farm.admin.refuse("tag", "net@2", "prod", f"--share={share}", status=2)
    for words in ["net@2"], ["net", "--delete"], ["net:prod", "prod", "--delete"]:
        farm.admin.refuse("tag", *words, status=2)
    token = farm.admin.run("token", "create", "--scope=submit", "--tag=staging").strip()
    for words in [
        ["tag", "net@2", "prod", "--share=5"],
        ["tag", "net:prod", "--delete"],
        ["rollout", "net@2", "prod"],
    ]:
        assert "staging" in farm.machine(CROFT_TOKEN=token).refuse(*words)
    assert len(moves(farm)) == 1


def test_the_devices_of_a_deleted_tag_keep_their_build_until_it_is_back(farm, two_builds, network):
    watcher = watch(farm, "kiosk")
    await_row(farm, "kiosk", state="ok", build=1)
    farm.admin.run("tag", "net@2", "prod", "--on=lab")
    assert farm.admin.json("tag", "net:prod", "--delete")["build"] == 1
    for view in "tags", "stages":
        assert farm.admin.json("query", f"SELECT * FROM {view}") == []
    assert moves(farm)[-1] == (1, "delete", None, None)
    assert farm.admin.json("audit")[0]["action"] == "delete tag"
    assert "no tag prod" in farm.admin.refuse("tag", "net:prod", "--delete")
    await_row(farm, "kiosk", build=1, error="net has no tag prod")
    watcher.machine.check(network, "net:prod")
    farm.admin.run(*submission(network, "--tag=prod"))
    await_row(farm, "kiosk", state="ok", build=3)
