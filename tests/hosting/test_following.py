"""`croft host` on a farm: promotions under load, samples, outages, and what the farm is told."""

import concurrent.futures
import contextlib
import http.client
import json
import threading

import numpy as np
import pytest
from harness import TARGET, Farm, wait_until
from hosts import Host, encode, receive
from onnx_models import embed, save, submit

SAMPLE = "--sample=ids=1x2xi64=3,9", "--sample=f32=1"
LISTEN = "--listen=127.0.0.1:0"
FEED = {"ids": np.array([[0, 1]]), "gain": np.array(1, np.float32)}


@pytest.fixture
def farm(site):
    started = Farm(site, "--workers=1")
    yield started
    started.stop()


def version(host):
    return int(host.call("GET", "/v2/models/embed")[1]["versions"][0])


def test_ten_promotions_under_load_lose_no_request(farm):
    offsets = {submit(farm.admin, "embed", embed(100 * i), *SAMPLE): 100 * i for i in range(11)}
    first, *later = offsets
    farm.admin.run("tag", f"embed@{first}", "prod")
    done = threading.Event()

    def client(host, token):
        """Returns the builds that answered, in order."""
        request = encode(FEED | {"ids": np.array([[token, 0]])})
        builds = []
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", host.port, 60)) as link:
            while not done.is_set():
                link.request("POST", "/v2/models/embed/infer", *request)
                status, answer = receive(link)
                assert status == 200, answer
                builds.append(int(answer["model_version"]))
                offset = offsets[builds[-1]]
                assert answer["arrays"][0].tolist() == [[[token + offset, -token], [offset, 0]]]
        return builds

    with (
        Host(farm.machine(), "embed:prod") as host,
        concurrent.futures.ThreadPoolExecutor(8) as pool,
    ):
        clients = [pool.submit(client, host, token) for token in range(8)]
        try:
            for build in later:
                farm.admin.run("tag", f"embed@{build}", "prod")
                wait_until(lambda wanted=build: version(host) == wanted)
                count = host.count("embed", "ok")
                wait_until(lambda before=count: host.count("embed", "ok") > before + 16)
        finally:
            done.set()
        seen = [each.result() for each in clients]
        assert all(builds == sorted(builds) for builds in seen)
        assert set().union(*seen) >= set(later)
        assert host.count("embed", "ok") == sum(map(len, seen))
        assert host.metric("loads_total", "embed") == 11


def test_a_build_that_fails_its_sample_is_never_served(farm):
    good = submit(farm.admin, "embed", embed(), *SAMPLE, "--tag=prod")
    device = farm.machine()
    with Host(device, "embed:prod") as host:
        submit(farm.admin, "embed", embed(), "--sample=1x1xi64=4242", SAMPLE[1], "--tag=prod")
        wait_until(lambda: "sample" in host.log())
        assert version(host) == good and host.infer("embed", **FEED)[0] == 200
        assert host.metric("update_failures_total", "embed") >= 1
        report = wait_until(lambda: farm.admin.json("fleet", "embed")[0]["error"])
        assert "sample" in report and "4242" not in report
        submit(farm.admin, "embed", embed(1), SAMPLE[0], "--sample=f32=3e38", "--tag=prod")
        wait_until(lambda: "NaN or infinite" in host.log())
        assert version(host) == good
    with Host(device, "embed:prod") as host:
        assert version(host) == good
        mended = submit(farm.admin, "embed", embed(1), *SAMPLE, "--tag=prod")
        wait_until(lambda: version(host) == mended)


def test_the_farm_hears_of_requests_but_not_of_those_that_a_client_got_wrong(farm):
    name = "team/embed"
    build = submit(farm.admin, name, embed(), "--tag=prod")
    submit(farm.admin, "other", embed())
    with Host(farm.machine(), f"{name}:prod", "other") as host:
        assert host.infer(name, **FEED | {"ids": np.array([[4242]])})[0] == 400
        assert host.infer(name, ids=FEED["ids"])[0] == 400
        for _ in range(3):
            assert host.infer(f"{name}/versions/{build}", **FEED)[0] == 200
        submit(farm.admin, "other", embed(1))  # a switch sends the next report early
        [row] = wait_until(lambda: [r for r in farm.admin.json("fleet") if r["requests"] == 3])
        assert (row["build"], row["failures"]) == (build, 0)
        assert row["latency_ms"] > 0 and not row["error"]


def test_a_start_takes_the_newest_build_or_in_an_outage_the_one_that_it_has(farm):
    submit(farm.admin, "embed", embed(), "--tag=prod")
    device = farm.machine()
    device.run("pull", "embed:prod")
    newest = submit(farm.admin, "embed", embed(1), "--tag=prod")
    with Host(device, "embed:prod") as host:
        assert version(host) == newest
    farm.stop()
    assert "unreachable" in farm.machine().refuse("host", "embed:prod", LISTEN, status=3)
    for _ in range(10):  # the farm's failure and the load from the cache come in either order
        with Host(device, "embed:prod") as host:
            assert version(host) == newest and "still serving" in host.log()
    with Host(device, "embed:prod", "--interval=0.1") as host:
        assert version(host) == newest and "still serving" in host.log()
        farm.start()
        later = submit(farm.admin, "embed", embed(2), "--tag=prod")
        wait_until(lambda: version(host) == later)


def test_a_sample_must_suit_the_model_and_may_come_from_a_project(site):
    machine = site.machine()
    path = save(site.folder, embed())
    refusal = machine.refuse("submit", path, "--name=embed", SAMPLE[0])
    assert "the sample: missing input" in refusal and "with --sample" in refusal
    assert "must be f32" in machine.refuse(
        "submit", path, "--name=embed", SAMPLE[0], "--sample=i8=1"
    )
    np.savez(site.folder / "a sample.npz", **FEED | {"ids": np.array([[10]])})
    project = {"models": [{"name": "embed", "model": path, "sample": "a sample.npz"}]}
    (site.folder / "croft.json").write_text(json.dumps(project))
    machine.run("submit", site.folder / "croft.json", TARGET)
    assert "rejects its sample" in machine.refuse("host", "embed", LISTEN)


def test_a_rollout_goes_back_from_a_build_that_hosts_find_slower(farm):
    def submit_waves(count, *flags):
        path, wide = farm.site.folder / "waves.mlir", f"tensor<4x{count}xf32>"
        path.write_text(f"""
func.func @main(%x: tensor<4xf32> loc("x")) -> tensor<4xf32> {{
  %rows = stablehlo.broadcast_in_dim %x, dims = [0] : (tensor<4xf32>) -> {wide}
  %steps = stablehlo.iota dim = 1 : {wide}
  %angles = stablehlo.multiply %rows, %steps : {wide}
  %waves = stablehlo.sine %angles : {wide}
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %y = stablehlo.reduce(%waves init: %zero) applies stablehlo.add across dimensions = [1] :
      ({wide}, tensor<f32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}}""")
        return farm.admin.json("submit", path, "--name=waves", TARGET, *flags)["build"]

    def serves(host):
        return int(host.infer("waves", x=np.ones(4, np.float32))[1]["model_version"])

    quick, slow = submit_waves(2, "--tag=prod"), submit_waves(1_000_000)
    farm.admin.run("tag", f"waves@{slow}", "prod", "--on=canary")
    words = "waves:prod", "--threads=1", "--interval=0.1"
    with (
        Host(farm.machine(CROFT_DEVICE_NAME="plain"), *words) as plain,
        Host(farm.machine(CROFT_DEVICE_LABELS="canary"), *words) as canary,
    ):
        wait_until(lambda: [row["state"] for row in farm.admin.json("fleet")] == ["ok", "ok"])
        assert {serves(plain) for _ in range(200)} == {quick}
        assert {serves(canary) for _ in range(20)} == {slow}
        text = farm.admin.refuse("rollout", f"waves@{slow}", "prod", "--stages=0", "--soak=1")
        assert "was halted at 0%: it is slower on" in text
        wait_until(lambda: serves(canary) == quick)
