"""Requests to `croft host`: good and bad ones, batches, a full queue, and who may send them."""

import contextlib
import gzip
import http.client
import json
import ssl

import numpy as np
import pytest
from harness import make_certificate, wait_until
from hosts import LENGTH, Host, encode, receive
from onnx_models import CENTER, SPIN, TURNED, embed, save, submit

INFER = "/v2/models/embed/infer"
ONE = np.array(1, np.float32)


@pytest.fixture(scope="module")
def machine(site):
    machine = site.machine()
    submit(machine, "embed", embed(), "--target=vulkan")
    for name, text in {"center": CENTER, "turned": TURNED, "spin": SPIN}.items():
        submit(machine, name, text)
    return machine


@pytest.fixture(scope="module")
def host(machine):
    with Host(machine, "embed", "center", "turned", "spin", "--max-batch=8") as started:
        # This shows how fast the model is, so that no small batch is cut short for its time.
        started.infer("embed", ids=np.ones((100, 1000), np.int64), gain=ONE)
        yield started


def check_embedding(answer, ids, gain=1):
    y, total = answer["arrays"]
    np.testing.assert_array_equal(y, np.stack([ids, -ids], -1) * gain)
    np.testing.assert_array_equal(total, np.zeros(len(ids)))


def together(host, model, feeds):
    """The responses to requests that all waited at once, and how many calls answered them."""
    for steps in (4**power for power in range(10, 18)):
        with contextlib.ExitStack() as stack:
            calls = host.metric("calls_total", model)
            spins = host.count("spin", "ok")
            links = [host.begin("spin", steps=np.array(steps))]
            wait_until(
                lambda before=spins: (
                    host.metric("held_requests", "spin") or host.count("spin", "ok") > before
                )
            )
            links += [host.begin(model, **feed) for feed in feeds]
            for link in links:
                stack.callback(link.close)
            waited = False
            while not waited and host.metric("held_requests", "spin"):
                waited = host.metric("held_requests", model) == len(feeds)
                waited = waited and host.metric("held_requests", "spin")
            responses = [receive(link) for link in links]
        if waited:
            return responses[1:], host.metric("calls_total", model) - calls
    raise AssertionError("the requests never waited together")


def request(**changes):
    ids = {"name": "ids", "datatype": "INT64", "shape": [2, 2], "data": [1, 2, 3, 4]} | changes
    return {"inputs": [ids, {"name": "gain", "datatype": "FP32", "shape": [], "data": [0.5]}]}


@pytest.mark.parametrize("data", [[1, 2, 3, 4], [[1, 2], [3, 4]]])
def test_json_is_answered_in_json(host, data):
    body = request(data=data) | {"id": 'a "data": [', "outputs": [{"name": "y"}]}
    status, answer = host.call(
        "POST", INFER, "\ufeff".encode() + json.dumps(body, indent=1).encode()
    )
    y = {"name": "y", "datatype": "FP32", "shape": [2, 2, 2]}
    y["data"] = [0.5, -0.5, 1, -1, 1.5, -1.5, 2, -2]
    assert status == 200
    assert answer == {"model_name": "embed", "model_version": "1", "id": body["id"], "outputs": [y]}


@pytest.mark.parametrize("shape", [(0, 3), (2, 0), (300, 1000)])
def test_empty_and_large_tensors(host, shape):
    ids = np.random.default_rng(0).integers(0, 10, shape)
    check_embedding(host.infer("embed", ids=ids, gain=ONE)[1], ids)
    body = request(shape=shape, data=ids.tolist())
    data = host.call("POST", INFER, body)[1]["outputs"][0]["data"]
    np.testing.assert_array_equal(data[::2], ids.ravel() / 2)


FAULTS = [
    (request(name="idz"), 400, 'no input "idz": it has "ids", "gain"'),
    (request(name="gain", datatype="FP32", shape=[], data=[1]), 400, '"gain" is given twice'),
    ({"inputs": request()["inputs"][1:]}, 400, 'missing input "ids" (INT64 [-1,-1])'),
    (request(datatype="INT32"), 400, "must be INT64, and is INT32"),
    (request(shape=[4]), 400, '"shape" must be [-1,-1]'),
    (request(shape=[-1, 4]), 400, "-1 stands for any size"),
    (request(shape=[0, 1 << 40], data=[]), 413, "too large"),
    (request(shape=[40000, 40000]), 400, "needs 1600000000 numbers"),
    (request(data=[1, 2, 3]), 400, "needs 4 numbers"),
    (request(data=[1, 2, 3, 4, 5]), 400, "needs 4 numbers"),
    (request(data=[[1], [2, 3, 4]]), 400, "does not match"),
    (request(data=[[[1, 2]], [3, 4]]), 400, "nested deeper"),
    (request(data=[1, 2, 3, 4.5]), 400, "'4.5' is not a number of type i64"),
    (request(data=[1, 2, 3, 1 << 63]), 400, "out of the range"),
    (request(data=[1, 2, 3, "4]"]), 400, "not a number"),
    (request(data=0), 400, '"data" must be a list'),
    (request(data=None), 400, 'either "data" or'),
    (request(data=None, parameters={"binary_data_size": 31}), 400, "must be 32"),
    (request(data=None, parameters={"binary_data_size": 32}), 400, "has only 0 left"),
    (request(data=[1, 2, 3, 10]), 400, "10"),
    (request() | {"outputs": [{"name": "z"}]}, 400, 'no output "z"'),
    (request() | {"outputs": [{"name": "y"}] * 2}, 400, "asked for twice"),
    (request() | {"id": "x" * (1 << 20)}, 413, "besides its inputs' data"),
    (json.dumps(request())[:-5], 400, "cut short"),
    ("[" * 10000, 400, "the request"),
    ("[]", 400, 'a list of "inputs"'),
    ("", 400, "no body"),
]


def test_a_bad_request_is_told_why_and_is_no_failure_of_the_model(host):
    before = host.count("embed", "refused")
    for body, code, message in FAULTS:
        status, answer = host.call("POST", INFER, body)
        assert status == code and message in answer["error"], (message, status, answer)
    assert host.count("embed", "refused") - before == len(FAULTS)
    assert host.count("embed", "failed") == host.metric("held_requests", "embed") == 0


def test_the_framing_of_a_body_is_checked(host):
    body, headers = encode({"ids": np.ones((1, 1), np.int64), "gain": ONE})
    packed = headers | {"Content-Encoding": "gzip"}
    for sent, sent_headers, code, message in [
        (body + b"!", headers, 400, "1 bytes at the end"),
        (body, {LENGTH: len(body) + 1}, 400, LENGTH),
        (body, {LENGTH: "-1"}, 400, LENGTH),
        (gzip.compress(body)[:-3], packed, 400, "cut short"),
        (body, headers | {"Content-Encoding": "br"}, 400, "gzip or deflate"),
        (gzip.compress(bytes(258 << 20), 1), packed, 413, "256 MiB"),
        (None, {"Content-Length": 257 << 20}, 413, "256 MiB"),
    ]:
        status, answer = host.call("POST", INFER, sent, sent_headers)
        assert status == code and message in answer["error"], (message, status, answer)


def test_routes_that_do_not_exist(host):
    for path, code, message in [
        ("/v2/models/embedder", 404, "the models are embed, center"),
        ("/v2/models/embed/versions/9/ready", 404, "at version 1"),
        (INFER, 405, "takes only POST"),
        ("/v1/%ff", 404, "no route"),
    ]:
        status, answer = host.call("GET", path)
        assert status == code and message in answer["error"]


def test_requests_share_a_call_if_their_other_sizes_and_shared_inputs_are_the_same(host):
    random = np.random.default_rng(0)
    kinds = [(1, 3, 1), (2, 3, 1), (1, 4, 1), (1, 3, 2), (3, 3, 1), (2, 4, 1), (9, 3, 1), (0, 3, 1)]
    feeds = [
        {"ids": random.integers(0, 10, (rows, length)), "gain": np.array(gain, np.float32)}
        for rows, length, gain in kinds
    ]
    responses, calls = together(host, "embed", feeds)
    for feed, (_, answer) in zip(feeds, responses, strict=True):
        check_embedding(answer, **feed)
    assert calls == 5


def test_a_batch_has_a_limit(host):
    feeds = [{"ids": np.full((1, 2), i % 10), "gain": ONE} for i in range(17)]
    assert together(host, "embed", feeds)[1] == 3


def test_one_bad_request_of_a_batch_fails_alone(host):
    feeds = [{"ids": np.array([[token]]), "gain": ONE} for token in (0, 1, 2, 77, 4, 5, 88, 7)]
    responses, calls = together(host, "embed", feeds)
    for feed, (status, answer) in zip(feeds, responses, strict=True):
        if (token := feed["ids"].item()) < 10:
            check_embedding(answer, feed["ids"])
        else:
            assert status == 400 and str(token) in answer["error"]
    assert calls < 6


def test_rows_along_any_axis_are_joined_and_split(host):
    inputs = [np.arange(3 * rows, dtype=np.float32).reshape(3, rows) + rows for rows in (2, 1, 3)]
    responses, calls = together(host, "turned", [{"x": x} for x in inputs])
    for x, (_, answer) in zip(inputs, responses, strict=True):
        for got, wanted in zip(answer["arrays"], [x.cumsum(0), x.T.ravel(), [7, 8]], strict=True):
            np.testing.assert_array_equal(got, wanted)
    assert calls == 1


def test_a_model_whose_rows_mix_gets_each_request_alone(host):
    inputs = [np.array([[0, 2], [4, 8]], np.float32) * scale for scale in (1, 2, 3)]
    responses, calls = together(host, "center", [{"x": x} for x in inputs])
    for x, (_, answer) in zip(inputs, responses, strict=True):
        np.testing.assert_array_equal(answer["arrays"][0], x - x.mean(0))
    assert calls == 3 and "center: serving build 2, without batching" in host.log()


def test_a_full_queue_answers_429_while_the_device_is_busy(machine):
    host = Host(machine, "spin", "--queue=2")
    with contextlib.ExitStack() as stack:
        stack.callback(host.process.kill)
        for _ in range(2):
            stack.callback(host.begin("spin", steps=np.array(1 << 46)).close)
        wait_until(lambda: host.metric("held_requests", "spin") == 2)
        status, answer = host.infer("spin", steps=np.array(1))
        assert status == 429 and "queue is full" in answer["error"]
        assert host.count("spin", "busy") == 1
        assert host.call("GET", "/v2/health/ready") == (200, {"ready": True})


def test_a_stop_answers_what_has_come(machine):
    with Host(machine, "spin") as host, contextlib.ExitStack() as stack:
        links = [host.begin("spin", steps=np.array(1 << 22)) for _ in range(4)]
        for link in links:
            stack.callback(link.close)
        wait_until(lambda: host.metric("held_requests", "spin") + host.count("spin", "ok") >= 4)
        host.process.terminate()
        assert [receive(link)[0] for link in links] == [200] * 4
        host.process.wait(60)


@pytest.mark.parametrize("flag", ["--device=vulkan", "--threads=1"])
def test_other_devices_answer_many_at_once(machine, flag):
    with Host(machine, "embed", flag) as host:
        inputs = [np.full((1 + i % 3, 5), i % 10) for i in range(40)]
        links = [host.begin("embed", ids=ids, gain=ONE) for ids in inputs]
        for ids, link in zip(inputs, links, strict=True):
            with contextlib.closing(link):
                check_embedding(receive(link)[1], ids)


def test_with_no_key_only_this_machine_s_programs_are_served(machine, host):
    assert "needs an API key: set CROFT_API_KEY" in machine.refuse(
        "host", "embed", "--listen=0.0.0.0:0", status=2
    )
    for name in "localhost:1", "127.0.0.2", "[::1]:80":
        assert host.call("GET", "/v2", None, {"Host": name})[0] == 200
    for headers in {"Origin": "https://a.example"}, {"Host": "127.0.0.1.a.example"}:
        assert host.call("POST", INFER, request(), headers)[0] == 403


def test_a_key_is_asked_for_everywhere_but_in_health(machine, site):
    keyed = site.machine(CROFT_HOME=str(machine.home), CROFT_API_KEY="secret")
    with Host(keyed, "embed") as host:
        large = request(shape=[1, 50000], data=[1] * 50000)
        for call in [
            ("POST", INFER, request()),
            ("POST", INFER, large),
            ("GET", "/v2/models/none", None),
            ("GET", "/metrics", None),
        ]:
            for headers in {}, {"Authorization": "Bearer secre"}, {"Authorization": "secret"}:
                assert host.call(*call, headers)[0] == 401
        headers = {"Authorization": "bearer secret", "Host": "device.example"}
        assert host.call("POST", INFER, large, headers)[0] == 200
        assert (
            host.call("GET", "/v2/health/live")[0] == host.call("GET", "/v2/health/ready")[0] == 200
        )


def test_https(machine, site):
    certificate, key = make_certificate(site.folder)
    with Host(machine, "embed", f"--certificate={certificate}", f"--private-key={key}") as host:
        context = ssl.create_default_context(cafile=certificate)
        link = http.client.HTTPSConnection("127.0.0.1", host.port, context=context)
        with contextlib.closing(link):
            link.request("POST", INFER, json.dumps(request()))
            assert host.url.startswith("https://") and receive(link)[0] == 200


def test_a_bundle_is_served_under_its_name(machine, site):
    machine.run("pull", "embed", "-o", site.folder / "a.zip", "--device=cpu")
    with Host(machine, site.folder / "a.zip") as host:
        assert host.call("POST", INFER, request())[0] == 200


def test_what_cannot_be_served_ends_the_command(machine, site):
    def refuse(*words, status=1):
        return machine.refuse("host", *words, "--listen=127.0.0.1:0", status=status)

    assert "nothing" in refuse("embed", "nothing")
    assert "two models are called embed" in refuse("embed", "embed@1", status=2)
    assert "croft submit" in refuse(save(site.folder, CENTER), status=2)
    assert "no function 'other'" in refuse("embed", "--function=other")
    assert "cpu or vulkan" in refuse("embed", "--device=reference", status=2)
