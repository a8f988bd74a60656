"""The HTTP layer, as the coordinator uses it: streams, ranges, long polls and slow peers."""

import concurrent.futures
import hashlib
import http.client
import json
import os
import resource
import socket
import struct
import time

import pytest
from harness import message, pack, peak_memory, wait_until
from models import Network

OTHER_COMPILER = "ab" * 32


def send(farm, method, path, body=b"", token=None, length=None, window=None):
    """A connection with a request on it, whose reply is still to be read."""
    link = socket.socket()
    if window:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
    link.settimeout(60)
    link.connect(("127.0.0.1", farm.port))
    head = f"{method} {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token or farm.token}\r\n"
    link.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body)
    return link


def receive(link):
    with link:
        reply = http.client.HTTPResponse(link)
        reply.begin()
        return reply.status, reply.read()


def ask_for_work(farm, compiler=OTHER_COMPILER, **options):
    body = {"worker": "idle", "compiler": compiler, "wait_seconds": 30}
    return send(farm, "POST", "/v1/work", json.dumps(body).encode(), **options)


def threads(farm):
    return len(os.listdir(f"/proc/{farm.process.pid}/task"))


def chunk_path(network):
    first = network.weights["layers.0"].tobytes()[: 4 << 20]
    return f"/v1/blobs/{hashlib.sha256(first).hexdigest()}"


def test_ten_thousand_long_polls_wait_with_no_threads(serve, network):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most < 11000:
        pytest.skip("this user may open too few files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    farm = serve("--workers=0")
    build = farm.admin.submit(network, "--detach")["build"]
    links = [send(farm, "GET", f"/v1/builds/{build}?wait=30") for _ in range(10000)]
    wait_until(lambda: farm.metric("parked_requests") == len(links))
    assert threads(farm) < 64
    for link in links[5000:]:
        link.close()
    wait_until(lambda: farm.metric("parked_requests") == 5000)
    farm.admin.run("cancel", f"net@{build}")
    assert {json.loads(receive(link)[1])["state"] for link in links[:5000]} == {"cancelled"}


def test_each_job_goes_to_one_of_many_idle_workers_and_none_to_one_that_left(bare_farm, network):
    links = [ask_for_work(bare_farm) for _ in range(200)]
    wait_until(lambda: bare_farm.metric("idle_workers") == 200)
    for link in links[:100]:
        link.close()
    wait_until(lambda: bare_farm.metric("idle_workers") == 100)
    jobs = 3
    bare_farm.admin.submit(network, "--detach", "--target=x86-64-v3", "--target=x86-64-v4")
    wait_until(lambda: bare_farm.metric("leased_jobs") == jobs)
    wait_until(lambda: bare_farm.metric("idle_workers") <= 100 - jobs)
    bare_farm.stop()


def test_a_revoked_worker_gets_no_job_through_its_open_poll(serve, network):
    farm = serve("--workers=0")
    token = farm.ask("/v1/tokens", {"scope": "work"})["token"]
    revoked = ask_for_work(farm, token=token)
    wait_until(lambda: farm.metric("idle_workers") == 1)
    honest = ask_for_work(farm)
    wait_until(lambda: farm.metric("idle_workers") == 2)
    farm.ask("/v1/tokens/revoke", {"token": token})
    farm.admin.submit(network, "--detach")
    status, reply = receive(revoked)
    assert status == 401 and b"was revoked" in reply
    assert b'"job"' in receive(honest)[1]


def test_a_revoked_runner_gets_no_test_through_its_open_poll(farm, network):
    farm.admin.submit(network)
    revoked = farm.runner("revoked")
    farm.runner("honest")
    [(token,)] = farm.host.sql("SELECT min(id) FROM tokens WHERE scope = 'run'")
    farm.ask("/v1/tokens/revoke", {"token": str(token)})
    [run] = farm.admin.json("test", "net", *network.test_flags())
    assert (run["runner"], run["passed"]) == ("honest", True)
    assert revoked.wait(60) == 1 and "was revoked" in revoked.stderr.read()


def test_an_upload_whose_token_is_revoked_on_the_way_is_dropped(bare_farm):
    token = bare_farm.ask("/v1/tokens", {"scope": "submit"})["token"]
    plain = os.urandom(100_000)
    body = message({"chunks": [hashlib.sha256(plain).hexdigest()]}, pack(plain))
    link = send(bare_farm, "POST", "/v1/chunks", body[:-1], token, len(body))
    bare_farm.ask("/v1/tokens/revoke", {"token": token})
    link.sendall(body[-1:])
    assert receive(link)[0] == 401
    assert bare_farm.host.sql("SELECT count(*) FROM blobs", database="weights") == [(0,)]


def test_readers_that_stall_hold_little_memory_and_nobody_up(farm, network, tmp_path):
    large = Network(tmp_path / "large", (1024, 1024))
    farm.admin.submit(large)
    whole = farm.call("GET", chunk_path(large))[1]
    before = peak_memory(farm.process.pid)
    links = []
    for _ in range(200):
        links.append(send(farm, "GET", chunk_path(large), window=4096))
        links[-1].recv(1, socket.MSG_PEEK)
    farm.admin.submit(Network(tmp_path / "other", (1024, 1024), seed=1), name="other")
    farm.machine().check(large, "net")
    if "sanitize" not in farm.host.program.parent.name:  # AddressSanitizer keeps what is freed
        assert peak_memory(farm.process.pid) - before < len(links) * len(whole) / 5
    assert receive(links[-1]) == (200, whole)
    for link in links:
        link.close()


def test_uploads_that_crawl_give_their_memory_back_and_still_arrive(bare_farm):
    plains = [os.urandom(120_000) for _ in range(80)]
    digests = [hashlib.sha256(plain).hexdigest() for plain in plains]
    body = message({"chunks": digests}, *map(pack, plains))
    # Together they are as large as the budget.
    links = [send(bare_farm, "POST", "/v1/chunks", body[:1], length=len(body)) for _ in range(10)]
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        fast = pool.submit(bare_farm.call, "POST", "/v1/chunks", body)
        sent = 1
        while not fast.done():
            time.sleep(0.1)
            for link in links:
                link.sendall(body[sent : sent + 1])
            sent += 1
        assert fast.result()[0] == 200
    bare_farm.host.sql("DELETE FROM blobs", database="weights")
    for link in links:
        link.sendall(body[sent:])
        assert receive(link)[0] == 200
    assert bare_farm.call("GET", f"/v1/blobs/{digests[-1]}") == (200, pack(plains[-1]))


def test_a_batch_is_its_blobs_and_any_range_of_it_is_served(farm, tmp_path):
    network = Network(tmp_path / "wide", (600, 2048, 3))
    farm.admin.submit(network)
    [(digest,)] = farm.host.sql("SELECT lower(hex(manifest)) FROM builds")
    manifest = json.loads(farm.call("GET", "/v1/models/net/manifest")[1].partition(b"\n")[2])
    blobs = [manifest["source"]]
    for function in manifest["targets"][0]["functions"]:
        blobs += [function["plan"], *function["variants"]]
    blobs += [chunk for weight in manifest["weights"] for chunk in weight["chunks"]]
    first = len(blobs) - 5
    packed = [farm.call("GET", f"/v1/blobs/{blobs[first + bit]}")[1] for bit in (0, 2, 3, 4)]
    whole = b"".join(struct.pack("<I", len(blob)) + blob for blob in packed)
    path = f"/v1/blobs/batch/{digest}.{first}.d1"
    assert farm.call("GET", path) == (200, whole)

    edge = 4 + len(packed[0])
    for start in 0, 1, 4, 5, edge - 1, edge, edge + 3, edge + 4, edge + 99999, len(whole) - 1:
        assert farm.call("GET", path, Range=f"bytes={start}-") == (206, whole[start:])
        end = start + 200_000
        assert farm.call("GET", path, Range=f"bytes={start}-{end}") == (206, whole[start : end + 1])
    assert farm.call("GET", path, Range=f"bytes={len(whole)}-") == (416, b"")
    for headers in (
        {"Range": "bytes=5-", "If-Range": '"other"'},
        {"Range": "bytes=5-2"},
        {"Range": "bytes=1-2,5-"},
        {"Range": "bytes=-5"},
    ):
        assert farm.call("GET", path, **headers) == (200, whole)

    for wrong in (
        "",
        "0",
        "0.",
        "0.0",
        "0.G",
        "-1.1",
        f"{first}.02",
        f"{2**64}.1",
        "0." + "1" * 5000,
    ):
        assert farm.call("GET", f"/v1/blobs/batch/{digest}.{wrong}")[0] == 400, wrong
    assert farm.call("GET", f"/v1/blobs/batch/{'0' * 64}.0.1")[0] == 404
    assert farm.call("GET", f"/v1/blobs/batch/{manifest['source']}.0.1")[0] in (400, 422)
