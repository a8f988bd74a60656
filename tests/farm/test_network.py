"""What lies between a client and its farm."""

import pytest
from harness import TARGET, finish, submission
from models import Network
from proxy import Proxy


def test_a_farm_works_under_a_path_prefix(farm, network):
    with Proxy(farm, lambda _, forward: forward(), prefix="/tools/croft") as proxy:
        proxy.machine.submit(network)
        proxy.machine.check(network, "net")


@pytest.mark.parametrize("route", ["/manifest", "/v1/blobs/"])
@pytest.mark.parametrize(
    "answer",
    [
        (200, {"Content-Type": "text/html"}, b"<html>Please sign in</html>"),
        (200, {"Croft-Version": "0"}, b"<html>Please sign in</html>"),
        (302, {"Location": "/elsewhere"}, b""),
        (502, {}, b"<html>Bad gateway</html>"),
    ],
)
def test_a_proxy_that_answers_by_itself_gets_nothing_cached(farm, network, route, answer):
    farm.admin.submit(network)
    paths = []

    def meddle(path, forward):
        paths.append(path)
        return answer if route in path and broken else forward()

    with Proxy(farm, meddle) as proxy:
        broken = True
        proxy.machine.environment["CROFT_PATIENCE"] = "0"
        assert proxy.machine.attempt("pull", "net").returncode in (1, 3)
        assert "/elsewhere" not in paths
        broken = False
        proxy.machine.check(network, "net")


def cut_once(route, seen):
    """Lets the first request to each such path through, and then loses half of its reply."""

    def meddle(path, forward):
        status, headers, reply = forward()
        first = route(path) and path not in seen
        seen.append(path)
        if first:
            return status, {**headers, "Content-Length": len(reply)}, reply[: len(reply) // 2]
        return status, headers, reply

    return meddle


def test_half_a_blob_is_fetched_again(farm, network):
    farm.admin.submit(network)
    with Proxy(farm, cut_once(lambda path: "/blobs/" in path, [])) as proxy:
        proxy.machine.check(network, "net")


@pytest.mark.parametrize(("route", "suspects_tls"), [("/v1/", True), ("/v1/builds", False)])
def test_https_is_suggested_only_if_the_farm_has_never_answered(farm, network, route, suspects_tls):
    def hang_up(path, forward):
        if path.startswith(route):
            raise ConnectionAbortedError
        return forward()

    with Proxy(farm, hang_up) as proxy:
        proxy.machine.environment["CROFT_PATIENCE"] = "0"
        words = "submit", *network.files, "--name=net", TARGET
        message = proxy.machine.refuse(*words, status=3)
    assert "Empty reply" in message and ("does it serve https?" in message) == suspects_tls


def test_a_retried_submission_is_one_build(farm, network):
    seen = []
    with Proxy(farm, cut_once(lambda path: path == "/v1/builds", seen)) as proxy:
        assert proxy.machine.submit(network)["build"] == 1
    assert seen.count("/v1/builds") == 2 and len(farm.admin.json("history")) == 1


def test_a_retried_rollback_is_one_step(farm, network):
    for _ in range(3):
        farm.admin.submit(network, "--tag=prod")
    key = {"Idempotency-Key": "once"}
    replies = [farm.call("POST", "/v1/models/net:prod/rollback", {}, **key) for _ in range(2)]
    assert replies[0] == replies[1] and farm.admin.json("show", "net:prod")["build"] == 2


def test_a_chunk_collected_just_before_its_build_is_uploaded_again(farm, network):
    first = farm.admin.submit(network)
    collected = []

    def meddle(path, forward):
        if path == "/v1/builds" and not collected:
            collected.extend(farm.admin.json("gc", "--max-size=0")["builds"])
        return forward()

    with Proxy(farm, meddle) as proxy:
        again = proxy.machine.submit(network)
    assert collected == ["net@1"]
    assert (again["uploaded_bytes"], again["compiled"]) == (
        first["uploaded_bytes"],
        first["compiled"],
    )
    farm.machine().check(network, "net")


def test_an_upload_that_was_cut_off_goes_on_from_where_it_was(farm, tmp_path):
    network = Network(tmp_path / "large", (1024, 5120))
    uploads = []

    def meddle(path, forward):
        if path == "/v1/chunks":
            uploads.append(path)
            if len(uploads) > 1:
                return 502, {}, b""
        return forward()

    with Proxy(farm, meddle) as proxy:
        proxy.machine.environment["CROFT_PATIENCE"] = "0"
        proxy.machine.refuse(*submission(network), status=3)
    assert farm.admin.json("history") == []
    farm.admin.run("gc", "--max-size=0")  # it spares an upload under way
    [(stored,)] = farm.host.sql("SELECT sum(packed_bytes) FROM blobs", database="weights")
    rest = farm.admin.submit(network)["uploaded_bytes"]
    assert farm.host.sql("SELECT sum(packed_bytes) FROM blobs", database="weights") == [
        (stored + rest,)
    ]


@pytest.mark.parametrize("truncate", [False, True])
def test_weights_that_change_while_they_are_read_are_an_error(farm, network, truncate):
    asked = []

    def meddle(path, forward):
        asked.append(path)
        if len(asked) == 2:  # the chunks are hashed, and not yet sent
            with network.weights_path.open("r+b") as file:
                file.seek(-4, 2)
                file.truncate(0) if truncate else file.write(b"1234")
        return forward()

    with Proxy(farm, meddle) as proxy:
        done = finish(proxy.machine.start(*submission(network)))
    assert done.returncode == 1 and "changed while it was being read" in done.stderr
    assert farm.admin.json("history") == []


@pytest.mark.parametrize("trick", ["other name", "other build", "changed"])
def test_a_device_refuses_a_manifest_that_is_not_the_one_it_asked_for(farm, network, trick):
    for name in "net", "net", "other":
        farm.admin.submit(network, name=name)

    def meddle(path, forward):
        if "/manifest" not in path:
            return forward()
        if trick == "changed":
            status, headers, reply = forward()
            return status, headers, reply.replace(b'"layers.0"', b'"layers.-"')
        return forward(path.replace("net@1", "other" if trick == "other name" else "net@2"))

    with Proxy(farm, meddle) as proxy:
        said = (
            "not the one that the farm signed" if trick == "changed" else "not what was asked for"
        )
        assert said in proxy.machine.refuse("pull", "net@1")
