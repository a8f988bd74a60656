"""When a tag moves, and when it must not."""

import signal

import pytest
from harness import CPU, TARGET, finish, submission, wait_until
from models import Network
from proxy import Proxy


def tagged(farm):
    return {row["tag"]: row["build"] for row in farm.admin.json("query", "SELECT * FROM tags")}


@pytest.fixture
def kiosk(farm, network):
    """A device that follows net:prod, which is net@1."""
    farm.admin.submit(network, "--tag=prod")
    device = farm.machine(CROFT_DEVICE_NAME="kiosk")
    device.run("pull", "net:prod")
    return device


@pytest.mark.parametrize(
    ("old", "new", "difference"),
    [
        ("2x", "3x", "input 0 was x=2x8xf32, and would be x=3x8xf32"),
        ('loc("x")', 'loc("y")', "input 0 was x=2x8xf32, and would be y=2x8xf32"),
        ('loc("x")', 'loc("x"), %m: tensor<i1> loc("m")', "input 1 was absent, and would be m=i1"),
        ("@main", "@serve", "function main: the new build lacks this function"),
    ],
)
def test_other_inputs_or_functions_are_refused(farm, kiosk, network, old, new, difference):
    network.path.write_text(network.path.read_text().replace(old, new))
    farm.admin.submit(network)
    text = farm.admin.refuse("tag", "net@2", "prod")
    assert "\n  kiosk: " in text and difference in text and tagged(farm) == {"prod": 1}


def test_a_size_may_become_dynamic_but_not_static(farm, tmp_path):
    def words(shape):
        kind, path = f"tensor<{shape}xf32>", tmp_path / "model.mlir"
        path.write_text(
            f"func.func @main(%x: {kind}) -> {kind} {{\n"
            f"%y = stablehlo.negate %x : {kind}\nreturn %y : {kind}\n}}"
        )
        return "submit", path, "--name=net", TARGET, "--tag=prod"

    farm.admin.run(*words("2x3"))
    device = farm.machine()
    device.run("pull", "net:prod")
    assert "would be ?x4xf32" in farm.admin.refuse(*words("?x4"))
    farm.admin.run(*words("?x3"))
    assert "2x3xf32=[-1 -1 -1]" in device.run("run", "net:prod", "--input=2x3xf32=1")
    assert "was ?x3xf32, and would be 2x3xf32" in farm.admin.refuse(*words("2x3"))


def test_a_farm_that_cannot_hold_back_tags_is_to_be_upgraded(farm, network):
    def without_the_route(path, forward):
        return forward(path.replace("wanted-tags", "unknown"))

    with Proxy(farm, without_the_route) as proxy:
        assert "upgrade the farm" in proxy.machine.refuse(*submission(network, "--tag=prod"))


def test_every_way_of_moving_a_tag_needs_force_and_a_rollback_does_not(farm, kiosk, tmp_path):
    wider = Network(tmp_path / "wider", (8, 16, 5))
    farm.runner("cpu")
    farm.admin.submit(wider)
    for words in [
        ["tag", "net@2", "prod"],
        ["test", "net@2", *wider.test_flags(), "--promote=prod"],
        submission(wider, "--tag=other", "--tag=prod"),
        ["rebuild", "net@2", "--tag=prod"],
    ]:
        before = tagged(farm)
        text = farm.admin.refuse(*words)
        assert "kiosk: function main: result 0 was 2x4xf32, and would be 2x5xf32" in text
        assert tagged(farm) == before
        farm.admin.run(*words, "--force")
        kiosk.check(wider, "net:prod")
        farm.admin.run("rollback", "net:prod")
        assert kiosk.json("pull", "net:prod")["build"] == 1

    build = farm.admin.submit(wider, "--tag=prod", "--detach")["build"]
    assert farm.wait_for(build) == "failed" and tagged(farm)["prod"] == 1
    assert "kiosk" in farm.admin.run("show", f"net@{build}")
    build = farm.admin.submit(wider, "--tag=prod", "--detach", "--force")["build"]
    assert farm.wait_for(build) == "ready" and tagged(farm)["prod"] == build


def test_only_the_followers_that_would_have_no_variant_are_named(farm, network):
    farm.admin.submit(network, "--target=vulkan", "--tag=prod", "--tag=lab")
    farm.machine(CROFT_DEVICE_NAME="plain").run("pull", "net:prod")
    farm.machine(CROFT_DEVICE_NAME="gpu").run("pull", "net:prod", "--device=vulkan")
    farm.machine(CROFT_DEVICE_NAME="pinned").run("pull", "net@1", "--device=vulkan")
    pulls = farm.admin.json("query", "SELECT tag FROM pulls")
    assert [row["tag"] for row in pulls] == ["prod", "prod", None]
    text = farm.admin.refuse(*submission(network, "--tag=prod"))
    assert "break 1 of" in text and "gpu: the build is not compiled for vulkan" in text
    farm.admin.run("tag", "net@2", "lab")
    farm.admin.run("tag", "net@2", "prod", "--force")
    farm.admin.submit(network, "--tag=prod")  # it hurts nobody anew
    assert tagged(farm) == {"prod": 3, "lab": 2}


def test_a_device_that_is_held_to_a_target_needs_that_one(farm, network):
    farm.admin.submit(network, "--target=vulkan", "--tag=prod")
    farm.machine().run("pull", "net:prod", "--device=vulkan", "--target=vulkan")
    words = submission(network, "--target=vulkan+int64", "--tag=prod")
    assert "not compiled for vulkan" in farm.admin.refuse(*words)


def test_a_device_that_does_not_name_its_tag_follows_those_on_its_build(farm, network, tmp_path):
    farm.admin.submit(network, "--tag=prod")
    farm.ask("/v1/builds/1/pulls", {"device": "old", "target": CPU, "downloaded_bytes": 0})
    farm.admin.submit(network, "--tag=prod")
    other = Network(tmp_path / "other", (7, 4))
    assert "old: " in farm.admin.refuse(*submission(other, "--tag=prod"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_submit_that_is_interrupted_moves_no_tag(bare_farm, network, number):
    submitting = bare_farm.admin.start(*submission(network, "--tag=prod"))
    wait_until(lambda: bare_farm.ask("/v1/builds"))
    submitting.send_signal(number)
    done = finish(submitting)
    assert done.returncode == -number
    assert number == signal.SIGKILL or "net:prod will not be moved" in done.stderr
    bare_farm.worker()
    assert bare_farm.wait_for(1) == "ready" and tagged(bare_farm) == {}


def test_a_build_is_not_collected_before_its_client_moves_the_tag(bare_farm, network):
    submitting = bare_farm.admin.start(*submission(network, "--tag=prod"))
    wait_until(lambda: bare_farm.ask("/v1/builds"))
    submitting.send_signal(signal.SIGSTOP)
    bare_farm.worker()
    assert bare_farm.wait_for(1) == "ready"
    bare_farm.admin.run("gc", "--keep-days=0", "--max-size=0")
    submitting.send_signal(signal.SIGCONT)
    assert finish(submitting).returncode == 0
    bare_farm.machine().check(network, "net:prod", TARGET)
