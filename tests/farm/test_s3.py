"""`serve --blobs=s3://...`, against SeaweedFS on loopback: see `scripts/install deploy`."""

import fcntl
import hashlib
import http.client
import http.server
import itertools
import json
import pathlib
import re
import socket
import subprocess
import threading
import types

import pytest
from harness import children, free_port, needs, submission, wait_until
from link import Link
from models import Network
from registries import exchange
from test_access import new_token
from test_chaos import Chaos
from test_serving import receive, send

pytestmark = needs("weed")
IDENTITY = {
    "name": "farm",
    "credentials": [{"accessKey": "key", "secretKey": "secret"}],
    "actions": ["Admin", "Read", "Write", "List"],
}


class Service:
    def __init__(self, folder):
        (folder / "s3.json").write_text(json.dumps({"identities": [IDENTITY]}))
        parts = "master", "volume", "filer", "s3"
        ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
        flags = (
            "-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=64 "
            "-volume.max=20 -s3 -s3.config=s3.json -s3.port.iceberg=0 -dir=. "
            "-volume.minFreeSpace=10MiB -master.peers=none"  # so that it holds no election
        ).split() + [f"-{flag}={port}" for flag, port in ports.items()]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(["weed", "server", *flags], cwd=folder, stderr=log)
        self.url = f"http://127.0.0.1:{ports['s3.port']}"
        self.variables = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "no_proxy": "*",
        }
        self.prefixes = itertools.count()

    def call(self, method, path, body=b""):
        command = ["curl", "-sf", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3"]
        command += ["-u", "key:secret", "-X", method, f"{self.url}/{path}"]
        command += ["-H", f"x-amz-content-sha256: {hashlib.sha256(body).hexdigest()}"]
        command += ["-H", "Content-Type: text/plain", "--data-binary", "@-"] if body else []
        return subprocess.run(command, input=body, capture_output=True)


class Shelf:
    """A prefix of the bucket, for one test."""

    def __init__(self, service):
        self.service = service
        self.prefix = f"farm{next(service.prefixes)}-"
        self.flag = f"--blobs=s3://weights/{self.prefix}"

    def keys(self):
        listing = self.service.call("GET", f"weights?prefix={self.prefix}")
        assert listing.returncode == 0
        return re.findall(r"<Key>([^<]*[^</])</Key>", listing.stdout.decode())


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    started = Service(tmp_path_factory.mktemp("s3"))
    try:
        wait_until(lambda: started.call("PUT", "weights").returncode == 0, 120)
        wait_until(lambda: started.call("PUT", "weights/ready", b"yes").returncode == 0, 120)
        yield started
    finally:
        started.process.kill()
        started.process.wait()


@pytest.fixture
def shelf(service):
    return Shelf(service)


@pytest.fixture
def farm(serve, site, shelf):
    return serve("--workers=1", shelf.flag, host=site.machine(**shelf.service.variables))


def digests(network):
    return sorted(hashlib.sha256(w.tobytes()).hexdigest() for w in network.weights.values())


def chunks(shelf):
    return sorted(re.search("[0-9a-f]{64}", key)[0] for key in shelf.keys())


def test_weights_are_in_the_bucket_and_not_on_the_farms_disk(farm, shelf, tmp_path):
    network = Network(tmp_path / "large", (1024, 2048, *[8] * 20))
    uploaded = farm.admin.submit(network)["uploaded_bytes"]
    assert len(shelf.keys()) == 22 and uploaded > 7_000_000
    assert farm.host.sql("SELECT sum(length(packed)) FROM blobs", database="weights") == [(0,)]
    assert farm.admin.submit(network)["uploaded_bytes"] == 0
    [worker] = children(farm.process.pid)
    assert b"AWS_" not in pathlib.Path(f"/proc/{worker}/environ").read_bytes()
    farm.stop()
    farm.start()
    farm.machine().check(network, "net")
    assert farm.admin.json("verify")["problems"] == []


def test_gc_deletes_objects_that_no_build_needs_and_those_of_lost_uploads(farm, shelf, tmp_path):
    old, new = (Network(tmp_path / str(seed), seed=seed) for seed in range(2))
    farm.admin.submit(old)
    farm.admin.submit(new, "--tag=prod")
    lost = f"weights/{shelf.prefix}/{'0' * 64}"
    shelf.service.call("PUT", lost, b"its coordinator was killed")
    farm.host.sql("INSERT INTO objects VALUES (?, NULL, 1)", f"s3://{lost}", database="weights")
    farm.admin.run("gc", "--max-size=0", "--dry-run")
    assert len(shelf.keys()) == 5
    with (farm.host.home / "farm/objects.lock").open("a") as backup:
        fcntl.flock(backup, fcntl.LOCK_SH)
        assert farm.admin.json("gc", "--max-size=0")["builds"] == ["net@1"]
        assert len(shelf.keys()) == 5
        assert farm.admin.submit(old, "--tag=again")["uploaded_bytes"] > 0
    farm.admin.run("gc")
    assert chunks(shelf) == sorted(digests(old) + digests(new))
    farm.machine().check(old, "net:again")
    farm.machine().check(new, "net:prod")


def test_a_changed_or_lost_object_is_found_never_served_and_restored(farm, shelf, network):
    farm.admin.submit(network)
    changed, lost = shelf.keys()
    shelf.service.call("PUT", f"weights/{changed}", b"something else")
    assert "submit its model again" in farm.machine().refuse("pull", "net")
    shelf.service.call("DELETE", f"weights/{lost}")
    assert "`croft verify` first" in farm.host.refuse("backup", farm.site.folder / "backup")
    done = farm.admin.attempt("verify")
    assert done.returncode == 1 and "is missing" in done.stdout and "lacks 2" in done.stdout
    farm.admin.submit(network)
    farm.admin.run("gc")
    assert chunks(shelf) == digests(network)
    farm.machine().check(network, "net@1")


def test_a_backup_holds_the_objects_and_needs_no_bucket(farm, serve, site, shelf, tmp_path):
    network = Network(tmp_path / "deep", [8] * 12)
    farm.admin.submit(network)
    spare = site.machine()
    farm.host.run("backup", spare.home)
    restored = serve("--workers=1", host=spare)
    restored.machine().check(network, "net")
    restored.admin.run("verify")
    restored.admin.run("gc", "--max-size=0")
    assert chunks(shelf) == digests(network)


def test_a_farm_that_takes_up_a_bucket_or_leaves_it_still_serves_its_old_weights(
    serve, site, shelf, tmp_path
):
    host = site.machine(**shelf.service.variables)
    networks = [Network(tmp_path / str(seed), seed=seed) for seed in range(3)]
    for count, flags in enumerate(([], [shelf.flag], []), 1):
        farm = serve("--workers=1", *flags, host=host)
        farm.admin.submit(networks[count - 1])
        for build in range(1, count + 1):
            farm.machine().check(networks[build - 1], f"net@{build}")
        farm.stop()
    assert chunks(shelf) == digests(networks[1])

    # One build with chunks in both places.
    farm = serve("--workers=1", shelf.flag, host=host)
    networks[0].weights["layers.1"] *= 2
    networks[0].save_weights()
    farm.admin.submit(networks[0])
    farm.machine().check(networks[0], "net")


@pytest.fixture
def amazon(service):
    """SeaweedFS, with the answers that Amazon documents for those who may not list the bucket.

    Its `fault(method, key)` may return the status, code and message of an error to answer with.
    `requests` lists each path with its headers.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            front.requests.append((self.path, dict(self.headers)))
            if not (fault := front.fault(self.command, self.path)):
                link = http.client.HTTPConnection(service.url.removeprefix("http://"))
                link.request(self.command, self.path, body or None, dict(self.headers))
                reply = link.getresponse()
                status, body = reply.status, reply.read()
                link.close()
                fault = status == 404 and (403, "AccessDenied", "Access Denied")
            if fault:
                status, code, text = fault
                body = f"<Error><Code>{code}</Code><Message>{text}</Message></Error>".encode()
            self.send_response(status)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler, False) as front:
        front.request_queue_size = 64
        front.server_bind()
        front.server_activate()
        front.fault = lambda *_: None
        front.requests = []
        url = f"http://127.0.0.1:{front.server_port}"
        front.variables = service.variables | {"AWS_ENDPOINT_URL": url}
        threading.Thread(target=front.serve_forever, args=(0.01,)).start()
        yield front
        front.shutdown()


def test_a_lost_object_heals_where_s3_hides_it_and_a_denied_one_is_kept(
    amazon, serve, site, shelf, network
):
    farm = serve("--workers=1", shelf.flag, host=site.machine(**amazon.variables))
    farm.admin.submit(network)
    keys = shelf.keys()
    for denies, text in (
        (lambda method, _: method == "GET", "Access Denied"),
        (lambda *_: True, "Access Denied"),
        (lambda _, key: keys[0] in key, "User: a is not authorized to perform: kms:Decrypt"),
    ):
        denial = 403, "AccessDenied", text
        amazon.fault = lambda *request, d=denies, answer=denial: d(*request) and answer
        assert "HTTP 403" in farm.machine().refuse("pull", "net")
        assert "HTTP 403" in farm.admin.refuse("verify")
    amazon.fault = lambda *_: None
    farm.machine().check(network, "net")
    assert shelf.keys() == keys

    for finder in ["pull", "net"], ["verify"]:
        shelf.service.call("DELETE", f"weights/{shelf.keys()[0]}")
        assert farm.machine().attempt(*finder).returncode == 1
        assert farm.admin.submit(network)["uploaded_bytes"] > 0
        farm.machine().check(network, "net@1")
    assert chunks(shelf) == digests(network)


def test_timeouts_and_an_outage_at_the_start_are_waited_out(amazon, serve, site, shelf, network):
    faults = [(503, "SlowDown", "")] * 7
    amazon.fault = lambda *_: faults and faults.pop()
    farm = serve("--workers=1", shelf.flag, host=site.machine(**amazon.variables))
    assert faults == []
    faults += [(400, "RequestTimeout", "")] * 2
    farm.machine(CROFT_PATIENCE="0").submit(network)
    faults += [(400, "RequestTimeout", "")] * 8
    farm.machine().check(network, "net")
    assert faults == []


def test_a_bucket_that_hangs_holds_up_only_those_who_need_it(amazon, serve, site, shelf, network):
    farm = serve("--workers=1", shelf.flag, host=site.machine(**amazon.variables))
    farm.admin.submit(network)
    released, asked = threading.Event(), []
    amazon.fault = lambda *request: asked.append(request) or not released.wait(20)
    links = [send(farm, "GET", f"/v1/blobs/{digests(network)[0]}") for _ in range(100)]
    waiting = wait_until(lambda: len(asked) >= 32 and len(asked))
    farm.admin.submit(network, "--tag=prod")
    assert len(asked) == waiting
    released.set()
    assert {receive(link)[0] for link in links} == {200}


def test_a_device_takes_chunks_straight_from_the_bucket(serve, site, amazon, shelf, tmp_path):
    farm = serve("--workers=1", shelf.flag, host=site.machine(**amazon.variables))
    network = Network(tmp_path / "large", (1024, 4096, 1024, *[16] * 70))
    uploaded = farm.admin.submit(network, name="team/net")["uploaded_bytes"]
    token = new_token(farm, "read", "--prefix=team/")
    for words in [], ["-o", tmp_path / "net.zip"]:
        amazon.requests.clear()
        with Link(farm) as link:
            device = link.machine(CROFT_TOKEN=token)
            assert device.json("pull", "team/net", *words)["downloaded_bytes"] > uploaded
            print(f"the coordinator sent {link.down} bytes, of {uploaded}")
            assert link.down < 0.01 * uploaded
            assert len({path.partition("?")[0] for path, _ in amazon.requests}) == len(shelf.keys())
            for path, headers in amazon.requests:
                assert "Authorization" not in headers and token not in f"{path} {headers}"
            device.check(network, words[-1] if words else "team/net")

    def status(path):
        return exchange(amazon.server_port, "GET", path, None, {})[0]

    path, other = list(dict(amazon.requests))[:2]
    assert status(path) == 200 and "X-Amz-Expires=300&" in path and "secret" not in path
    assert status(path.replace("Expires=300", "Expires=3000")) == 403
    assert status(f"{other.partition('?')[0]}?{path.partition('?')[2]}") == 403
    manifest = hashlib.sha256(farm.call("GET", "/v1/models/team/net/manifest")[1]).hexdigest()
    stranger = new_token(farm, "read", "--prefix=other/")
    assert farm.call("GET", f"/v1/locations/{manifest}.0.f", token=stranger)[0] == 403


def test_the_farm_passes_on_what_a_device_cannot_get_from_the_bucket(
    serve, site, amazon, shelf, network
):
    host = site.machine(**amazon.variables)
    farm = serve("--workers=1", shelf.flag, host=host)
    farm.admin.submit(network)
    for fault in (403, "AccessDenied", ""), (200, "Wrong", "bytes"), (503, "SlowDown", ""):
        amazon.fault = lambda _, path, answer=fault: "X-Amz-Signature" in path and answer
        farm.machine().check(network, "net")
    farm.stop()
    amazon.requests.clear()
    serve("--workers=0", shelf.flag, "--relay-blobs", host=host).machine().check(network, "net")
    assert not any("X-Amz-Signature" in path for path, _ in amazon.requests)


def test_a_download_from_the_bucket_is_resumed_inside_a_chunk(serve, site, shelf, tmp_path):
    service = shelf.service
    network = Network(tmp_path / "large", (1024, 1024, 8))
    port = int(service.url.rpartition(":")[2])
    host = site.machine(**service.variables)
    farm = serve("--workers=1", shelf.flag, host=host)
    uploaded = farm.admin.submit(network)["uploaded_bytes"]
    farm.stop()
    with Link(types.SimpleNamespace(url=service.url, port=port), cut=500_000) as link:
        host.environment["AWS_ENDPOINT_URL"] = link.url
        farm.start()
        farm.machine().check(network, "net")
        assert uploaded < link.down < 1.1 * uploaded
        assert farm.metric("sent_bytes_total") < 0.05 * uploaded


def test_a_relayed_pull_is_resumed_inside_a_chunk(serve, site, shelf, tmp_path):
    host = site.machine(**shelf.service.variables)
    farm = serve("--workers=1", shelf.flag, "--relay-blobs", host=host)
    network = Network(tmp_path / "large", (1024, 1024, *[8] * 40))
    uploaded = farm.admin.submit(network)["uploaded_bytes"]
    with Link(farm, cut=500_000) as link:
        link.machine().check(network, "net")
        assert uploaded < link.down < 1.1 * uploaded


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_a_bucket_out_of_reach_is_not_taken_for_damage(farm, site, shelf, network, closed_port):
    farm.admin.submit(network)
    for wrong, said, status in (
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "HTTP 403", 1),
        ({"AWS_ACCESS_KEY_ID": ""}, "set AWS_ACCESS_KEY_ID", 1),
        ({"AWS_ENDPOINT_URL": farm.url}, "HTTP 404", 1),
        ({"AWS_ENDPOINT_URL": f"http://127.0.0.1:{closed_port}"}, "is unreachable", 3),
    ):
        host = site.machine(**{**shelf.service.variables, **wrong}, CROFT_PATIENCE="0")
        assert said in host.refuse("serve", "--listen=127.0.0.1:0", shelf.flag, status=status)
        host.environment |= {"CROFT_HOME": str(farm.host.home)}
        assert said in host.refuse("verify", status=status)
        assert said in host.refuse("backup", site.folder / "backup", status=status)
    assert "s3://BUCKET" in farm.host.refuse("serve", "--blobs=/mnt/blobs", status=2)
    assert farm.admin.json(*submission(network))["uploaded_bytes"] == 0
    farm.machine().check(network, "net")


def test_chaos_loses_no_build_and_leaves_no_stray_object(serve, site, shelf, tmp_path):
    host = site.machine(**shelf.service.variables)
    farm = serve("--workers=0", "--lease-seconds=1", shelf.flag, host=host)
    Chaos(farm, tmp_path).run()
    host.sql("UPDATE objects SET begun = begun - 7200", database="weights")  # hours go by
    farm.admin.run("gc")
    listed = host.sql("SELECT lower(hex(digest)) FROM blobs ORDER BY digest", database="weights")
    assert chunks(shelf) == [digest for (digest,) in listed]
