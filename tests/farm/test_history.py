"""Names, tags, labels and the lists of what happened."""

import concurrent.futures

import pytest
from harness import executables
from models import Network


def builds(machine, *words):
    return [row["build"] for row in machine.json("history", *words)]


def tagged(farm, tag="prod"):
    return farm.admin.json("show", f"net:{tag}")["build"]


def test_history_lists_the_newest_first_and_filters(farm, network, tmp_path):
    admin = farm.admin
    admin.submit(network, "--label=branch=main", "--label=os=a", "--tag=prod")
    admin.submit(Network(tmp_path / "other", (5, 6)), "--label=branch=main", name="other")
    admin.submit(network, "--label=branch=next")
    first = admin.json("history")[-1]
    assert first["name"] == "net" and first["state"] == "ready" and first["tags"] == ["prod"]
    assert first["labels"] == {"branch": "main", "os": "a"}
    assert builds(admin) == [3, 2, 1]
    assert builds(admin, "net") == [3, 1]
    assert builds(admin, "none") == []
    assert builds(admin, "--limit=2") == [3, 2]
    assert builds(admin, "--label=branch=main") == [2, 1]
    assert builds(admin, "--label=branch=main", "--label=os=a") == [1]
    assert builds(admin, "other", "--label=branch=next") == []
    assert builds(admin, f"--since={first['created']}") == [3, 2, 1]
    assert builds(admin, "--since=2999-01-01") == []
    assert "not a date" in admin.refuse("history", "--since=yesterday")

    shown = admin.json("show", "other")
    [(chunk,)] = farm.host.sql(
        "SELECT digest FROM blobs WHERE plain_bytes = 120", database="weights"
    )
    for digest in executables(shown)[-1]["digest"], shown["source"], chunk.hex():
        assert builds(admin, f"--digest={digest}") == [2]


def test_a_label_stays_text(farm, network):
    value = "'); DROP TABLE builds; -- <b>&\"../%2F=ñ語"
    farm.admin.submit(network, f"--label=n&o'te={value}")
    [row] = farm.admin.json("history", f"--label=n&o'te={value}")
    assert row["labels"] == {"n&o'te": value}
    assert value in farm.admin.run("history")
    words = ["submit", *network.files, "--name=net", "--label=a=\x1b[2J"]
    assert "control character" in farm.admin.refuse(*words)


@pytest.mark.parametrize("name", ["../up", "a//b", "a b", "<b>", "naïve", "a:b", "x" * 129])
def test_a_name_outside_the_rule_is_refused(site, network, name):
    message = site.machine().refuse("submit", *network.files, f"--name={name}", status=2)
    assert "cannot be a model's name" in message


def test_rollback_retraces_a_tag_step_by_step(farm, network):
    for _ in range(3):
        farm.admin.submit(network, "--tag=prod")
    assert farm.admin.json("rollback", "net:prod")["build"] == tagged(farm) == 2
    farm.admin.run("tag", "net@3", "prod")
    assert [farm.admin.json("rollback", "net:prod")["build"] for _ in range(2)] == [2, 1]
    assert "no earlier build" in farm.admin.refuse("rollback", "net:prod")
    assert "no tag other" in farm.admin.refuse("rollback", "net:other")
    assert "no build 9" in farm.admin.refuse("tag", "net@9", "prod")
    moves = farm.admin.json("show", "net@2")["tag_moves"]
    assert [move["cause"] for move in moves] == ["rollback", "rollback", "submit"]


def test_of_many_who_move_a_tag_from_one_build_one_wins(farm, network):
    for _ in range(5):
        farm.admin.submit(network)
    farm.admin.run("tag", "net@1", "prod", "--if-at=0")

    def move(build):
        return farm.admin.attempt("tag", f"net@{build}", "prod", "--if-at=1").returncode == 0

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        won = dict(zip(range(2, 6), pool.map(move, range(2, 6)), strict=True))
    assert [build for build in won if won[build]] == [tagged(farm)]


def test_an_older_build_that_ends_later_leaves_the_tag_on_the_newer(bare_farm, network, tmp_path):
    bare_farm.admin.submit(network, "--detach")
    bare_farm.worker("--exit-when-idle=0").wait()
    older = bare_farm.admin.submit(Network(tmp_path / "slow", (5, 6)), "--tag=prod", "--detach")
    newer = bare_farm.admin.submit(network, "--tag=prod")
    assert "not ready" in bare_farm.admin.refuse("pull", f"net@{older['build']}")
    bare_farm.worker()
    assert bare_farm.wait_for(older["build"]) == "ready"
    assert tagged(bare_farm) == bare_farm.admin.json("show", "net")["build"] == newer["build"]


def test_the_audit_log_says_who_did_what(farm, network):
    token = farm.admin.run("token", "create", "--scope=submit", "--name=ci").strip()
    ci = farm.machine(CROFT_TOKEN=token)
    ci.submit(network, "--tag=prod")
    ci.submit(network)
    farm.admin.run("tag", "net", "prod")
    farm.admin.run("gc", "--max-size=0")
    log = [(row["who"], row["action"], row["subject"]) for row in farm.admin.json("audit")]
    assert log[-2::-1] == [
        ("admin", "create token", "ci"),
        ("ci", "submit", "net@1"),
        ("ci", "tag", "net:prod to build 1"),
        ("ci", "submit", "net@2"),
        ("admin", "tag", "net:prod to build 2"),
        ("admin", "collect", "net@1"),
    ]
