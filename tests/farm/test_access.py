"""No entry without a token, and quick refusals of what is too large or too slow."""

import hashlib
import json
import re
import socket
import stat
import struct
import time

import pytest
from harness import (
    ROOT,
    finish,
    make_certificate,
    message,
    pack,
    peak_memory,
    submission,
    wait_until,
)

API = json.loads((ROOT / "schema/openapi.json").read_text())
ROUTES = [
    (method.upper(), path, operation.get("x-scope"))
    for path, operations in API["paths"].items()
    for method, operation in operations.items()
    if method != "parameters"
]
TEAMS = {
    (method, path): API["paths"][path][method.lower()]["x-teams"]
    for method, path, scope in ROUTES
    if scope
}
MAY = {
    "read": {"read"},
    "submit": {"read", "submit"},
    "run": {"read", "run"},
    "work": {"work"},
    "admin": {"read", "submit", "run", "work", "admin"},
}


def new_token(farm, scope, *flags):
    return farm.admin.run("token", "create", f"--scope={scope}", *flags).removesuffix("\n")


def test_the_openapi_description_has_the_routes_of_the_code(bare_farm):
    table = "".join(path.read_text() for path in ROOT.glob("coordinator/routes/*.c"))
    rows = re.findall(r'\{"(\w+)", "([^"]+)",\s+\w+,\s+SCOPE_(\w+)([^}]*)\}', table)
    coded = [(m, p, None if "PUBLIC" in rest else scope.lower()) for m, p, scope, rest in rows]
    assert sorted(coded, key=str) == sorted(ROUTES, key=str)
    assert bare_farm.ask("/v1/openapi.json") == API
    for method, path, _, rest in (row for row in rows if "PUBLIC" not in row[3]):
        kind = "filters" if "filters" in rest else "refused"
        named = re.search("{(reference|build|test)}", path)
        assert TEAMS[method, path] == ("operand" if named else kind), path


def test_every_route_takes_its_scopes_and_no_others(bare_farm):
    tokens = {scope: new_token(bare_farm, scope) for scope in MAY}
    revoked = new_token(bare_farm, "admin")
    bare_farm.admin.run("token", "revoke", revoked)
    for method, pattern, needed in ROUTES:
        path = re.sub(r"\{\w+\}", "1", pattern)
        body = {} if method == "POST" else None
        for token in None, "croft_unknown", revoked:
            assert bare_farm.call(method, path, body, token)[0] == (401 if needed else 200), path
        for scope, token in tokens.items():
            status, reply = bare_farm.call(method, path, body, token)
            allowed = needed is None or needed in MAY[scope]
            assert status in ((200, 400, 404, 409) if allowed else (403,)), (path, scope)
            assert b"has no route" not in reply


def test_every_route_keeps_a_token_to_its_prefix(farm, network):
    farm.runner("shared")
    operands = {}
    for team in "vision", "visionary":
        name = f"{team}/net"
        build = farm.admin.submit(network, "--tag=prod", name=name)["build"]
        [run] = farm.admin.json("test", name, *network.test_flags())
        farm.machine().run("pull", f"{name}:prod")
        operands[team] = {"reference": f"{name}:prod", "build": build, "test": run["test"]}
    operands["absent"] = {"reference": "visionary/absent:prod", "build": 77, "test": 77}

    def call(method, pattern, team, token):
        path = re.sub(r"\{(\w+)\}", lambda key: str(operands[team].get(key[1], 1)), pattern)
        status, reply = farm.call(
            method, f"{path}?teams=1", {} if method == "POST" else None, token
        )
        return status, re.sub(rb"\d+|absent|net", b"", reply)

    for scope in "read", "submit", "run":
        token = new_token(farm, scope, "--prefix=vision")
        for method, pattern, needed in (route for route in ROUTES if route[2]):
            kind = TEAMS[method, pattern]
            status, reply = call(method, pattern, "vision", token)
            assert b"visionary" not in reply, pattern
            if needed not in MAY[scope] or kind == "refused":
                assert status == 403, (pattern, scope)
                continue
            assert status in (200, 400, 409) or b"has no route" not in reply and status == 404
            if kind == "operand":
                assert b"vision has no" not in reply, pattern
                foreign = call(method, pattern, "visionary", token)
                assert foreign[0] in (403, 404), pattern
                assert foreign == call(method, pattern, "absent", token), pattern


def test_no_name_can_be_taken_for_a_route(bare_farm):
    words = [re.fullmatch(r"/v1/models/\{reference\}/(.+)", p) for m, p, _ in ROUTES if m == "GET"]
    assert any(words)
    for word in filter(None, words):
        assert "reserves the ending" in bare_farm.admin.refuse("show", f"a/{word[1]}", status=2)


def test_tokens_are_private_stored_hashed_and_can_expire(bare_farm):
    assert stat.S_IMODE((bare_farm.host.home / "admin.token").stat().st_mode) == 0o600
    assert stat.S_IMODE((bare_farm.host.home / "farm").stat().st_mode) == 0o700
    brief = new_token(bare_farm, "read", "--expires=1", "--name=brief")
    assert re.fullmatch(r"croft_[0-9a-f]{64}", brief)
    for path in (bare_farm.host.home / "farm").iterdir():
        assert brief[6:].encode() not in path.read_bytes()
    wait_until(lambda: bare_farm.call("GET", "/v1/builds", token=brief)[0] == 401)
    assert "brief has expired" in bare_farm.machine(CROFT_TOKEN=brief).refuse("history")
    listed = bare_farm.admin.json("token", "list")
    assert [(row["name"], row["state"]) for row in listed] == [
        ("admin", "active"),
        ("brief", "expired"),
    ]
    assert brief not in bare_farm.log_path.read_text()


def test_a_missing_or_weak_token_is_explained(farm, network):
    assert "set CROFT_TOKEN" in farm.machine(CROFT_TOKEN="").refuse(*submission(network))
    # On the farm's own machine, tokens are made with no token.
    reader = farm.machine(CROFT_TOKEN=farm.host.run("token", "create", "--scope=read").strip())
    assert "needs a token with the scope submit" in reader.refuse(*submission(network))
    assert "needs a token with the scope work" in reader.refuse("worker")


def test_a_token_is_not_sent_in_clear_to_another_host(bare_farm):
    # This address reaches the test's own farm, and yet is not spelled as loopback.
    url = f"http://0.0.0.0:{bare_farm.port}"
    elsewhere = bare_farm.machine(CROFT_FARM=url, no_proxy="*")
    requests = bare_farm.metric("requests_total")
    assert "unencrypted" in elsewhere.refuse("history")
    assert bare_farm.metric("requests_total") == requests + 1
    elsewhere.environment["CROFT_INSECURE_HTTP"] = "1"
    assert elsewhere.json("history") == []


def test_tls_with_ones_own_certificate(serve, network, tmp_path):
    certificate, key = make_certificate(tmp_path)
    farm = serve("--workers=1", f"--certificate={certificate}", f"--private-key={key}")
    assert farm.url.startswith("https://")
    assert "cannot verify the TLS certificate" in farm.admin.refuse("history")
    for wrong in key, tmp_path / "missing.pem":
        mistaken = farm.machine(CROFT_CA_FILE=str(wrong))
        assert "must name a readable PEM" in mistaken.refuse("history")
    trusting = farm.machine(CROFT_CA_FILE=str(certificate))
    unlisted = f"--farm={farm.url.replace('127.0.0.1', 'localhost')}"
    assert "name that the certificate lists" in trusting.refuse("history", unlisted)
    trusting.submit(network)
    trusting.check(network, "net")
    assert finish(trusting.start("worker", "--exit-when-idle=0")).returncode == 0


def test_a_device_takes_a_second_farms_builds_only_once_it_trusts_its_key(serve, network):
    first, second = serve("--workers=1"), serve("--workers=1")
    for farm in first, second:
        farm.admin.submit(network)
    device = first.machine()
    device.run("pull", "net")
    device.environment.update(CROFT_FARM=second.url, CROFT_TOKEN=second.token)
    key = device.run("key").strip()
    assert device.json("key") == {"key": key}
    assert key in device.refuse("pull", "net")
    device.run("trust", key)
    device.check(network, "net")


@pytest.mark.parametrize("length", ["Content-Length: 99999999999", "Transfer-Encoding: chunked"])
def test_an_oversized_body_is_refused_before_it_is_sent(bare_farm, length):
    with socket.create_connection(("127.0.0.1", bare_farm.port), 30) as link:
        head = f"POST /v1/chunks HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {bare_farm.token}"
        link.sendall(f"{head}\r\n{length}\r\n\r\n".encode())
        assert link.recv(100).startswith(b"HTTP/1.1 413")


def test_a_blob_that_unpacks_to_gigabytes_is_refused(bare_farm):
    run_of_zeros = struct.pack("<I", (128 << 10) << 3 | 2)[:3] + b"\0"
    frame = b"\x28\xb5\x2f\xfd\x00\x50" + run_of_zeros * 65536 + b"\x01\x00\x00"  # 8 GiB
    before = peak_memory(bare_farm.process.pid)
    for claimed, status in (4096, 422), (32 << 20, 413), (2**32 - 1, 422):
        bomb = struct.pack("<BBI", 1, 1, claimed) + frame
        body = message({"chunks": ["00" * 32]}, bomb)
        assert bare_farm.call("POST", "/v1/chunks", body)[0] in (status, 413)
    assert peak_memory(bare_farm.process.pid) - before < 32 << 20
    assert bare_farm.host.sql("SELECT count(*) FROM blobs", database="weights") == [(0,)]


def test_a_chunk_is_stored_only_under_its_own_digest(bare_farm):
    digest = hashlib.sha256(b"right").hexdigest()
    for plain, status, served in (b"wrong", 422, 404), (b"right", 200, 200):
        body = message({"chunks": [digest]}, pack(plain))
        assert bare_farm.call("POST", "/v1/chunks", body)[0] == status
        assert bare_farm.call("GET", f"/v1/blobs/{digest}")[0] == served


def test_stalled_connections_hold_nobody_up_and_are_closed(farm, network):
    links = [socket.create_connection(("127.0.0.1", farm.port), 60) for _ in range(100)]
    for link in links:
        link.sendall(b"POST /v1/builds HTTP/1.1\r\nHost: a\r\nContent-Length: 999\r\n\r\n{")
    opened = time.monotonic()
    farm.admin.submit(network)
    assert all(link.recv(100) == b"" for link in links) and time.monotonic() - opened > 5
