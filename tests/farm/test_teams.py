"""Names with slashes, and tokens for a prefix of names and for certain tags."""

import hashlib
import json
import re

import pytest
from harness import ROOT, executables, finish, message, pack, submission
from models import Network
from test_access import new_token
from test_tuning import add_winners, winner


def member(farm, scope, *flags):
    return farm.machine(CROFT_TOKEN=new_token(farm, scope, *flags))


def token_of(machine):
    return machine.environment["CROFT_TOKEN"]


@pytest.fixture
def vision(farm):
    return member(farm, "submit", "--prefix=vision/")


@pytest.fixture
def secret(farm, tmp_path):
    """Another team's model, as build 1."""
    network = Network(tmp_path / "secret", (12, 20, 6), seed=7, edits={0: "sine"})
    farm.admin.submit(network, "--tag=prod", "--label=team=speech", name="speech/net")
    return network


def test_a_name_with_slashes_goes_all_the_way(farm, vision, network, tmp_path):
    name = "vision/small/test"
    for _ in 1, 2:
        vision.submit(network, "--tag=prod", name=name)
    assert vision.json("rollback", f"{name}:prod")["build"] == 1
    assert vision.json("show", name)["build"] == 2
    assert vision.json("diff", f"{name}@1", name)["tensors_changed"] == []
    assert vision.json("rebuild", name)["build"] == 3
    device = member(farm, "read", f"--prefix={name}")
    for reference in name, f"{name}:prod", f"{name}@2":
        device.check(network, reference)
    assert device.json("verify", "--local")["problems"] == []
    assert device.run("key") == farm.admin.run("key")

    device.run("pull", name, "-o", tmp_path / "net.zip")
    offline = farm.site.machine()
    offline.run("trust", device.run("key").strip())
    assert f"{name}@3 is ready" in offline.run("pull", tmp_path / "net.zip")
    offline.check(network, f"{name}@3")


def test_a_file_goes_before_a_name_with_no_tag(site, network, tmp_path):
    machine = site.machine()
    machine.submit(network, "--tag=prod", name="team/net")
    (tmp_path / "team").mkdir()
    (tmp_path / "team/net").write_text(
        "func.func @main() -> tensor<i32> {\n"
        "  %0 = stablehlo.constant dense<42> : tensor<i32>\n  return %0 : tensor<i32>\n}\n"
    )
    assert "i32=42" in finish(machine.start("run", "team/net", cwd=tmp_path)).stdout
    words = "run", "team/net:prod", f"--input=@{network.input_path}"
    assert "2x4xf32" in finish(machine.start(*words, cwd=tmp_path)).stdout


@pytest.mark.parametrize("name", ["a/", "/a", "a//b", "a/../b", "a/b.onnx", "a/" + "b" * 127])
def test_a_bad_name_is_refused(site, network, name):
    assert "cannot be a model" in site.machine().refuse(*submission(network, name=name), status=2)


def test_a_limit_must_suit_its_scope(bare_farm):
    for flags, cause in [
        (["--scope=admin", "--prefix=a/"], "for the whole farm"),
        (["--scope=work", "--prefix=a/"], "for the whole farm"),
        (["--scope=read", "--tag=prod"], "needs --scope=submit"),
        (["--scope=read", "--prefix="], "needs a value"),
        (["--scope=read", "--prefix=a/*"], "cannot be a prefix"),
    ]:
        assert cause in bare_farm.admin.refuse("token", "create", *flags, status=2)
    assert bare_farm.call("POST", "/v1/tokens", {"scope": "admin", "prefix": "a"})[0] == 400
    new_token(bare_farm, "submit", "--prefix=a/", "--tag=x", "--tag=y")
    listed = [(row["prefix"], row["tags"]) for row in bare_farm.admin.json("token", "list")]
    assert listed == [(None, []), ("a/", ["x", "y"])]


def test_a_team_cannot_name_another_teams_model(farm, vision, secret, network):
    vision.submit(network, name="vision/net")
    for words in [
        submission(network, name="speech/net"),
        submission(network, name="vision"),
        ["pull", "speech/net:prod"],
        ["history", "speech/net"],
        ["diff", "vision/net", "speech/net"],
        ["tag", "speech/net@1", "other"],
        ["test", "vision/net", *network.test_flags(), "--baseline=speech/net:prod"],
    ]:
        assert "limited to the prefix vision/" in vision.refuse(*words), words
    assert "has no build 1" in vision.refuse("pull", "vision/net@1")
    # The cache of 0.1.0 serves any blob to a token that this route accepts.
    assert farm.call("GET", "/v1/farm", token=token_of(vision))[0] == 403


def test_history_shows_a_team_nothing_of_another(farm, vision, secret, network):
    farm.runner("shared")
    vision.submit(network, "--tag=prod", "--label=team=vision", name="vision/net")
    kernels = {}
    for name, model in ("speech/net", secret), ("vision/net", network):
        farm.admin.run("test", name, *model.test_flags())
        farm.machine().run("pull", f"{name}:prod")
        kernels[name] = executables(farm.admin.json("show", name))[0]["digest"]
        add_winners(farm.admin, winner(kernels[name], "", "any"))
    assert [row["build"] for row in vision.json("history")] == [2]
    assert vision.json("history", "--label=team=speech") == []
    assert vision.json("history", f"--digest={kernels['speech/net']}") == []
    assert [row["key"] for row in vision.json("winners")] == [kernels["vision/net"]]

    overview = farm.call("GET", "/v1/overview", token=token_of(vision))[1]
    assert b"speech" not in overview and b"weights_bytes" not in overview
    assert json.loads(overview)["models"] == ["vision/net"] and json.loads(overview)["latency"]

    views = re.findall(r"CREATE TEMP VIEW (\w+)", (ROOT / "schema/views.sql").read_text())
    for view in views:
        everything = farm.admin.json("query", f"SELECT * FROM {view}")
        own = [row for row in everything if row.get("name") != "speech/net"]
        seen = vision.json("query", f"SELECT * FROM {view}")
        assert sorted(seen, key=str) == sorted(own, key=str), view
    # A condition that fails on a hidden row would tell of it.
    fails = "SELECT 1 FROM labels WHERE json(iif(value = 'speech', '{', '1'))"
    assert "malformed JSON" in farm.admin.refuse("query", fails)
    assert len(vision.json("query", fails)) == 1


def test_a_digest_gives_a_team_nothing_of_another(farm, vision, secret, network):
    vision.submit(network, name="vision/net")
    signed = farm.call("GET", "/v1/models/speech/net/manifest")[1]
    manifest = json.loads(signed.partition(b"\n")[2])
    [function] = manifest["targets"][0]["functions"]
    chunks = [chunk for weight in manifest["weights"] for chunk in weight["chunks"]]
    named = hashlib.sha256(signed).hexdigest()
    token = token_of(vision)

    def get(path, digest):
        status, reply = farm.call("GET", path.format(digest), token=token)
        return status, reply.replace(digest.encode(), b"")

    for digest in named, manifest["source"], function["plan"], *function["variants"], *chunks:
        assert farm.call("GET", f"/v1/blobs/{digest}")[0] == 200
        for path in "/v1/blobs/{}", "/v1/may-read/{}", "/v1/blobs/batch/{}.0.1":
            assert get(path, digest) == get(path, "0" * 64) and get(path, digest)[0] == 403

    def submit(source, **fields):
        digest = hashlib.sha256(source).hexdigest()
        recipe = json.dumps({"source": digest, "function": "main", "weights": []}).encode()
        order = {"name": "vision/x", "targets": ["x86-64-v2"], "source": digest, **fields}
        return farm.call("POST", "/v1/builds", message(order, pack(source), recipe), token)

    absent = [{**weight, "chunks": ["0" * 64]} for weight in manifest["weights"]]
    assert submit(b"", weights=manifest["weights"]) == submit(b"", weights=absent)
    assert b"lacks a chunk" in submit(b"", weights=absent)[1]
    # With the manifest as its own source, it may read that blob, and still none that it names.
    assert submit(signed)[0] == 200 and get("/v1/blobs/{}", named)[0] == 200
    assert get("/v1/blobs/batch/{}.0.1", named)[0] == 403
    assert get("/v1/may-read/{}?batch=1", named)[0] == 403


def test_a_team_uploads_what_only_another_has_and_the_farm_keeps_it_once(farm, vision, secret):
    count = "SELECT count(*) FROM blobs"
    before = farm.host.sql(count, database="weights")
    assert vision.submit(secret, name="vision/net")["uploaded_bytes"] > 1000
    assert farm.host.sql(count, database="weights") == before
    farm.host.sql("DELETE FROM chunk_uploads")
    assert vision.submit(secret, name="vision/other")["uploaded_bytes"] == 0
    member(farm, "read", "--prefix=vision/").check(secret, "vision/other")


def test_a_token_moves_only_its_tags(farm, network):
    farm.runner("shared")
    for _ in 1, 2:
        farm.admin.submit(network, "--tag=prod")
    ci = member(farm, "submit", "--tag=staging", "--tag=production")
    assert ci.submit(network, "--tag=staging")["build"] == 3
    ci.run("tag", "net@3", "production")
    for words in [
        submission(network, "--tag=staging", "--tag=prod"),
        submission(network, "--tag=prod", "--detach"),
        ["tag", "net@3", "prod"],
        ["rollback", "net:prod"],
        ["rebuild", "net", "--tag=prod"],
        ["test", "net", *network.test_flags(), "--promote=prod"],
    ]:
        assert "the tag prod: it is limited to the tags staging production" in ci.refuse(*words)

    farm.machine(CROFT_DEVICE_NAME="kiosk").run("pull", "net:prod")
    assert "may not forget a device" in ci.refuse("forget", "kiosk")

    # Nor can it finish a move that another token has begun.
    waiting = farm.ask("/v1/models/net/rebuild", {"tags": ["prod"], "tags_wait": True})["build"]
    farm.wait_for(waiting)
    path = f"/v1/models/net@{waiting}/wanted-tags"
    assert farm.call("POST", path, {}, token_of(ci))[0] == 403
    [run] = farm.admin.json("test", "net", *network.test_flags())
    farm.host.sql(
        "UPDATE tests SET state = 'running', expires = 1e12, promote = 'prod', promote_from = 2"
    )
    path = f"/v1/tests/{run['test']}/verdict"
    assert farm.call("POST", path, {"faults": []}, token_of(ci))[0] == 403
    assert farm.admin.json("show", "net:prod")["build"] == 2


def test_a_teams_runner_tests_and_tunes_only_its_models(farm, vision, secret, network):
    runner = member(farm, "run", "--prefix=vision/").start("runner", "--name=own", "--threads=1")
    assert "takes tests" in runner.stderr.readline()
    vision.submit(network, name="vision/net")
    assert [run["runner"] for run in vision.json("test", "vision/net", *network.test_flags())] == [
        "own"
    ]
    tuned = vision.json("tune", "vision/net", f"--input=@{network.input_path}", "--seconds=2")
    assert tuned["measured"] > 0

    speech = member(farm, "submit", "--prefix=speech/")
    assert speech.json("query", "SELECT * FROM runners") == []
    assert speech.json("query", "SELECT * FROM timings") == []
    assert "has no runner" in speech.refuse("forget", "own")
    farm.runner("shared")  # of the same kind
    for _ in range(3):
        [run] = speech.json("test", "speech/net", *secret.test_flags())
        assert run["runner"] == "shared" and run["passed"]
