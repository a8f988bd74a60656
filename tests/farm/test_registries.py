"""oci:// addresses, against docker-registry and skopeo: see `scripts/install deploy`."""

import hashlib
import json
import types

import pytest
from harness import finish, make_certificate, needs, wait_until
from link import Link
from models import Biased, Network
from registries import BASIC, PASSWORD, USER, Registry, TokenService, exchange, web_service

pytestmark = [needs("docker-registry"), needs("skopeo")]


def log_in(machine, *hosts, **settings):
    """As `docker login` does, saved as Windows would. It returns the machine."""
    folder = machine.home.with_name("docker config")
    folder.mkdir(exist_ok=True)
    settings = {"auths": {host: {"auth": BASIC} for host in hosts}, **settings}
    text = json.dumps(settings, indent=1).replace("\n", "\r\n")
    (folder / "new").write_text(text, encoding="utf-8-sig")
    (folder / "new").replace(folder / "config.json")
    machine.environment.update(DOCKER_CONFIG=str(folder), REGISTRY_AUTH_FILE="")
    return machine


def new_device(farm, *hosts, **settings):
    """It trusts the farm's key, and knows nothing else of the farm."""
    device = log_in(farm.site.machine(), *hosts, **settings)
    device.run("trust", farm.ask("/v1/farm")["key"])
    return device


@pytest.fixture
def registry(site):
    return Registry(site)


@pytest.fixture
def ci(farm, registry):
    return log_in(farm.machine(), registry.host)


def link_to(registry, **settings):
    link = Link(
        types.SimpleNamespace(url=f"http://{registry.host}", port=registry.port), **settings
    )
    link.host = link.url.removeprefix("http://")
    return link


def test_a_build_is_pushed_copied_pulled_and_run_with_no_farm(
    farm, ci, registry, network, tmp_path
):
    ci.run("submit", *network.files, "--name=team/net", "--tag=prod")
    pushed = ci.json("push", "team/net:prod", f"oci://{registry.host}/models/net:v1")
    assert ci.json("push", "team/net:prod", f"oci://{registry.host}/models/net:v1") == pushed | {
        "uploaded_bytes": 0,
        "downloaded_bytes": 0,
    }
    device, pinned, stranger = (new_device(farm, registry.host) for _ in range(3))
    farm.stop()
    registry.copy("models/net:v1", f"oci:{tmp_path}/layout:v1")
    registry.copy(f"oci:{tmp_path}/layout:v1", "mirror/net:latest")

    address = f"oci://{registry.host}/mirror/net"
    pulled = device.json("pull", address)
    assert pulled["build"] == 1 and 0 < pulled["downloaded_bytes"] < pushed["uploaded_bytes"] / 2
    device.check(network, "team/net:latest")
    assert device.json("pull", address)["downloaded_bytes"] == 0
    assert "`croft pull` it" in device.refuse("run", address, status=2)
    pinned.run("pull", f"{address}@{pushed['digest']}", "--device=reference")
    pinned.check(network, "team/net@1", "--device=reference")

    stranger.environment["CROFT_HOME"] += "-new"
    assert "does not trust" in stranger.refuse("pull", address)
    assert "has no tag v2" in device.refuse("pull", f"{address}:v2")
    registry.stop()
    assert "is unreachable" in device.refuse("pull", address, status=3)


def test_a_changed_tensor_of_21_kb_moves_little(farm, registry, tmp_path):
    network = Biased(tmp_path / "large", (1024, 5376, 1024, *[384] * 12))
    assert network.biases[0].nbytes == 21_504
    with link_to(registry) as link, Link(farm) as to_farm:
        ci, device = log_in(to_farm.machine(), link.host), new_device(farm, link.host)

        def moved(machine, *words):
            before = link.up + link.down + to_farm.down
            report = machine.json(*words)
            return report, link.up + link.down + to_farm.down - before

        for step, tag in enumerate(["v9", "v9", "v10"]):
            network.biases[0] += 1
            network.save_weights()
            farm.admin.submit(network, "--tag=prod")
            address = f"oci://{link.host}/net:{tag}"
            pushed, push_bytes = moved(ci, "push", "net:prod", address)
            pulled, pull_bytes = moved(device, "pull", address)
            print(f"push {pushed['uploaded_bytes']}, pull {pulled['downloaded_bytes']}")
            device.check(network, f"net:{tag}")
            if step == 0:
                assert min(pushed["uploaded_bytes"], pulled["downloaded_bytes"]) > 40e6
            else:
                assert pushed["uploaded_bytes"] < push_bytes < 500_000
                assert pulled["downloaded_bytes"] < 21_504 and pull_bytes < 60_000

        # A row in the midst of a large tensor.
        network.weights["layers.0"][500] += 1
        network.save_weights()
        farm.admin.submit(network, "--tag=prod")
        assert ci.json("push", "net:prod", address)["uploaded_bytes"] < 5e6
        assert moved(device, "pull", address)[1] < 5e6
        device.check(network, "net:v10")


def test_push_warns_of_what_a_device_that_pulled_each_push_refuses(farm, ci, registry, network):
    device = new_device(farm, registry.host)
    address = f"oci://{registry.host}/net:prod"
    for _ in range(4):
        ci.submit(network)
    for build, is_refused in (3, False), (1, True), (2, True), (3, False), (4, False):
        pushed = ci.attempt("push", f"net@{build}", address)
        assert pushed.returncode == 0 and ("will refuse it" in pushed.stderr) == is_refused
        assert device.attempt("pull", address).returncode == is_refused

    ci.run("key", "--rotate")
    assert ci.attempt("push", "net@4", address).stderr == ""
    other_farm = log_in(farm.site.machine(), registry.host)
    other_farm.submit(network)
    assert "signed with another key" in other_farm.attempt("push", "net", address).stderr
    assert other_farm.attempt("push", "net", address).stderr == ""


def test_a_registry_cannot_send_a_device_back_or_aside(farm, ci, registry, network):
    device = new_device(farm, registry.host)
    address = f"oci://{registry.host}/net:prod"

    def push(reference, tag="prod"):
        done = ci.attempt("push", reference, f"oci://{registry.host}/net:{tag}")
        assert done.returncode == 0, done.stderr
        return registry.call("GET", f"net/manifests/{tag}"), done.stderr

    def refusal(manifest):
        registry.call("PUT", "net/manifests/prod", manifest)
        return device.refuse("pull", address)

    served = []
    for build in 1, 2:
        ci.submit(network, "--tag=prod")
        served.append(push("net:prod")[0])
        assert device.json("pull", address)["build"] == build
    assert "without a rollback on the farm" in refusal(served[0])

    ci.run("rollback", "net:prod")
    assert push("net:prod")[1] == ""
    assert device.json("pull", address)["build"] == 1
    assert "without a rollback on the farm" in refusal(served[1])
    assert "without a rollback on the farm" in refusal(push("net@2")[0])

    ci.submit(network, "--tag=staging")
    ci.submit(network, name="other")
    assert "copied from another registry tag" in refusal(push("net:staging", "staging")[0])
    assert "now holds the model other" in refusal(push("other")[0])
    assert "net@1 is kept" in device.run("pull", "net:prod", "--local")

    push("net@3")
    assert device.json("pull", address)["build"] == 3
    assert "will refuse it" in push("net@1")[1]
    assert "without a rollback on the farm" in device.refuse("pull", address)
    ci.run("key", "--rotate")
    push("net@3")
    assert device.json("pull", address)["build"] == 3


def test_a_watcher_follows_a_registry_through_all_that_goes_wrong(farm, ci, registry, tmp_path):
    networks = [Network(tmp_path / str(seed), seed=seed) for seed in range(2)]
    device = new_device(farm, registry.host)
    address, other = (f"oci://{registry.host}/{name}:prod" for name in ("net", "other"))
    ci.submit(networks[0], name="other")
    ci.run("push", "other", other)
    device.environment["CROFT_PATIENCE"] = "10"
    watcher = device.start("pull", address, other, "--watch", "--interval=0.02", "--json")

    def switched_to():
        line = json.loads(watcher.stdout.readline())
        return f"{line['name']}:{line['tag']}@{line['build']}"

    def warns(text):
        while text not in (line := watcher.stderr.readline()):
            assert "still watching" in line

    assert switched_to() == "other:prod@1"
    warns("has no tag prod")
    served = []
    for build, network in enumerate(networks, 2):
        ci.submit(network, "--tag=prod")
        ci.run("push", "net:prod", address)
        assert switched_to() == f"net:prod@{build}"
        device.check(network, "net:prod")
        served.append(registry.call("GET", "net/manifests/prod").decode())

    registry.call("PUT", "net/manifests/prod", served[0])
    warns("without a rollback on the farm")
    registry.call("PUT", "net/manifests/prod", served[1].replace("croft.build", "other"))
    warns("is not a build")
    registry.stop()
    warns("is unreachable")
    log_in(device)
    (registry.folder / "users").write_text("")
    registry.start()
    warns("needs credentials")
    device.check(networks[1], "net:prod")

    registry.stop()
    registry.admit_user()
    registry.start()
    log_in(device, registry.host)
    ci.run("rollback", "net:prod")
    ci.run("push", "net:prod", address)
    assert switched_to() == "net:prod@2"
    device.check(networks[0], "net:prod")
    watcher.terminate()
    assert finish(watcher).returncode == 0
    assert "needs credentials" in new_device(farm).refuse("pull", address, "--watch")


def test_a_watcher_records_a_move_to_the_build_that_it_has(farm, ci, registry, network):
    device = new_device(farm, registry.host)
    address = f"oci://{registry.host}/net:prod"

    def notes():
        return [path.read_text() for path in (device.home / "device/moves").glob("[0-9a-f]*")]

    def push_unchanged():
        before = notes()
        ci.run("push", "net:prod", address)
        wait_until(lambda: notes() != before)

    def switched_to():
        return json.loads(watcher.stdout.readline())["build"]

    served = []
    for _ in range(2):
        ci.submit(network, "--tag=prod")
        ci.run("push", "net:prod", address)
        served.append(registry.call("GET", "net/manifests/prod"))

    # The registry keeps a build from the device, and serves it once it has been rolled back.
    registry.call("PUT", "net/manifests/prod", served[0])
    watcher = device.start("pull", address, "--watch", "--interval=0.02", "--json")
    assert switched_to() == 1
    ci.run("rollback", "net:prod")
    push_unchanged()
    registry.call("PUT", "net/manifests/prod", served[1])
    assert "without a rollback on the farm" in watcher.stderr.readline()

    # A build that was pushed by its number is left by way of the farm's tag.
    ci.submit(network)
    ci.run("push", "net@3", address)
    assert switched_to() == 3
    assert "move that tag to net@3" in ci.attempt("push", "net:prod", address).stderr
    ci.run("tag", "net@3", "prod")
    push_unchanged()
    ci.run("rollback", "net:prod")
    ci.run("push", "net:prod", address)
    assert switched_to() == 1


def test_host_serves_from_a_registry_and_starts_again_without_it(farm, ci, registry, network):
    ci.submit(network, name="team/net")
    address = f"oci://{registry.host}/net:prod"
    ci.run("push", "team/net", address)
    device = new_device(farm, registry.host)
    for _round in "with the registry", "without":
        host = device.start("host", address, "--listen=127.0.0.1:0")
        port = int(host.stdout.readline().rpartition(":")[2])
        status, _, reply = exchange(port, "GET", "/v2/models/team/net", None, {})
        assert (status, json.loads(reply)["name"]) == (200, "team/net")
        host.terminate()
        assert finish(host).returncode == 0
        registry.stop()


def test_a_registry_cannot_alter_a_build(farm, ci, registry, network):
    ci.submit(network)
    address = f"oci://{registry.host}/net:prod"
    ci.run("push", "net", address)
    listing = json.loads(registry.call("GET", "net/manifests/prod"))

    def forge(descriptor, change):
        """Serves other bytes, with a digest and a manifest to match."""
        contents = change(registry.blob_path(descriptor).read_bytes())
        digest = f"sha256:{hashlib.sha256(contents).hexdigest()}"
        login = {"Authorization": f"Basic {BASIC}"}
        place = exchange(registry.port, "POST", "/v2/net/blobs/uploads/", b"", login)[1]["Location"]
        assert exchange(registry.port, "PUT", f"{place}&digest={digest}", contents, login)[0] == 201
        forged = json.dumps(descriptor | {"digest": digest, "size": len(contents)})
        text = json.dumps(listing).replace(json.dumps(descriptor), forged)
        registry.call("PUT", "net/manifests/prod", text)
        return new_device(farm, registry.host).refuse("pull", address)

    answer, *_, weights = listing["layers"]
    assert "signature" in forge(answer, lambda b: b.replace(b'"counter":0', b'"counter":9'))
    assert "not the one that" in forge(answer, lambda b: b.replace(b'"build":1', b'"build":9'))
    assert "damaged" in forge(weights, lambda b: b[:-9] + bytes([b[-9] ^ 4]) + b[-8:])
    assert "size differs" in forge(weights, lambda b: b[:-1])
    assert "lacks 1 of" in forge(listing["config"], lambda b: b.replace(b"[[1,", b"[[9999,"))
    assert "its index" in forge(listing["config"], lambda _: b"{}")
    image = listing["config"] | {"mediaType": "application/vnd.oci.image.config.v1+json"}
    registry.call("PUT", "net/manifests/prod", json.dumps(listing | {"config": image}))
    assert "is not a build" in new_device(farm, registry.host).refuse("pull", address)
    ci.run("push", "net", address)
    new_device(farm, registry.host).run("pull", address)


def test_credentials_come_from_dockers_file_or_its_helpers(farm, ci, registry, network, tmp_path):
    ci.submit(network)
    host = registry.host
    address = f"oci://{host}/net:prod"
    assert f"run `docker login {host}`" in log_in(farm.machine()).refuse("push", "net", address)
    wrong = log_in(farm.machine(), auths={host: {"username": USER, "password": "hunter2"}})
    said = wrong.refuse("push", "net", address)
    assert "refused the credentials" in said and "hunter2" not in said
    ci.run("push", "net", address)

    helper = tmp_path / "docker-credential-test"
    secret = json.dumps({"Username": USER, "Secret": PASSWORD})
    helper.write_text(
        f"""#!/bin/sh\n[ "$1 $(cat)" = "get {host}" ] && exec printf %s '{secret}'\n"""
        "echo credentials not found in native keychain; exit 1\n"
    )
    helper.chmod(0o755)
    farm.site.variables["PATH"] = f"{tmp_path}:{ci.environment['PATH']}"
    for settings in [
        {"auths": {f"http://{host}/v2/": {"username": USER, "password": PASSWORD}}},
        {"credsStore": "test"},
        {"credsStore": "missing", "credHelpers": {host: "test"}},
    ]:
        new_device(farm, **settings).run("pull", address)
    assert "docker-credential-missing" in new_device(farm, credsStore="missing").refuse(
        "pull", address
    )
    other = address.replace("127.0.0.1", "localhost")
    assert "has none for it" in new_device(farm, host, credsStore="test").refuse("pull", other)


def test_a_registry_with_a_token_service(site, farm, network, tmp_path):
    farm.admin.submit(network)
    service = TokenService(tmp_path)
    with web_service(service.answer) as port:
        registry = Registry(site, service.settings(f"http://127.0.0.1:{port}/token?a=b,c"))
        host = registry.host
        public, private = (f"oci://{host}/{kind}/net:prod" for kind in ("public", "private"))
        assert "needs credentials" in log_in(farm.machine()).refuse("push", "net", public)
        log_in(farm.machine(), host).run("push", "net", public)
        refreshing = {host: {"identitytoken": "re+fresh"}}
        log_in(farm.machine(), auths=refreshing).run("push", "net", private)
        new_device(farm).run("pull", public)
        assert "needs credentials" in new_device(farm).refuse("pull", private)
        expired = new_device(farm, auths={host: {"identitytoken": "old"}})
        assert "token service answered HTTP 401" in expired.refuse("pull", private)
        device = new_device(farm, host)
        device.run("pull", private)
        device.check(network, "net:prod")

        # This address is the test's own service, and yet is not spelled as loopback.
        registry.stop()
        registry.auth = service.settings(f"http://0.0.0.0:{port}/token")
        registry.start()
        assert "unencrypted" in device.refuse("pull", private)


def test_a_host_that_is_not_loopback_gets_https(site, farm, network, tmp_path):
    certificate, key = make_certificate(tmp_path)
    registry = Registry(site, tls={"certificate": str(certificate), "key": str(key)})
    host = f"0.0.0.0:{registry.port}"  # the test's own, and yet not spelled as loopback
    site.variables["no_proxy"] = "*"
    ci, device = log_in(farm.machine(), host), new_device(farm, host)
    ci.submit(network)
    assert "cannot verify the TLS certificate" in ci.refuse("push", "net", f"oci://{host}/net")
    for machine, words in (ci, ["push", "net"]), (device, ["pull"]):
        machine.environment["CROFT_CA_FILE"] = str(certificate)
        machine.run(*words, f"oci://{host}/net")
    device.check(network, "net:latest")


def test_a_registry_that_redirects_ignores_ranges_and_falters(farm, registry, tmp_path):
    network = Biased(tmp_path / "deep", [128] * 6)
    seen = {}

    def storage(request, _):
        assert "Authorization" not in request.headers
        seen["ranges"] = seen.get("ranges", 0) + ("Range" in request.headers)
        return 200, {}, registry.blob_path({"digest": request.path[1:]}).read_bytes()

    def front(request, body):
        key = request.command, request.path.partition("uploads/")[0]
        seen[key] = seen.get(key, 0) + 1
        if seen[key] == 1 and "/manifests/" not in request.path:
            return 429 if request.command == "GET" else 503, {}, b""
        reply = exchange(registry.port, request.command, request.path, body, dict(request.headers))
        if request.command == "GET" and "/blobs/" in request.path and reply[0] < 300:
            return 307, {"Location": f"http://127.0.0.1:{far}/{request.path[-71:]}"}, b""
        return reply

    with web_service(storage) as far, web_service(front) as port:
        host = f"127.0.0.1:{port}"
        ci, device = log_in(farm.machine(), host), new_device(farm, host)
        for _ in 1, 2:
            network.biases[2] += 1
            network.save_weights()
            ci.submit(network)
            ci.run("push", "net", f"oci://{host}/net:prod")
            device.run("pull", f"oci://{host}/net:prod")
            device.check(network, "net:prod")
    assert seen["ranges"] > 0


def test_a_pull_is_resumed_inside_a_layer(farm, ci, registry, tmp_path):
    network = Network(tmp_path / "large", (1024, 1536, 8))
    ci.submit(network)
    uploaded = ci.json("push", "net", f"oci://{registry.host}/net:prod")["uploaded_bytes"]
    with link_to(registry, cut=500_000) as link:
        device = new_device(farm, link.host)
        device.run("pull", f"oci://{link.host}/net:prod")
        assert link.down < 1.1 * uploaded
    device.check(network, "net:prod")


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("127.0.0.1/net", "is not oci://"),
        ("oci://127.0.0.1", "is not oci://"),
        ("oci://user@127.0.0.1/net", "is not oci://"),
        ("oci://127.0.0.1/Net", "cannot be a repository"),
        ("oci://127.0.0.1/a/../b", "cannot be a repository"),
        ("oci://127.0.0.1/net:a?b", "cannot be a tag"),
        ("oci://127.0.0.1/net@sha256:12", "64 lower-case hex digits"),
        (f"oci://127.0.0.1/net@sha256:{'0' * 64}", "cannot push to a digest"),
    ],
)
def test_a_bad_address_is_refused(site, address, cause):
    assert cause in site.machine().refuse("push", "net", address, status=2)
