"""Devices that follow a tag, and ask what they would get."""

import json

from harness import CPU, TARGET, finish
from models import Network


def test_a_watching_device_follows_a_tag_through_all_that_goes_wrong(site, farm, network, tmp_path):
    device = farm.machine(CROFT_PATIENCE="0")
    alone = site.machine(CROFT_HOME=str(device.home))
    watcher = device.start("pull", "net:prod", "--watch", "--interval=0.02", "--json")

    def switched_to():
        return json.loads(watcher.stdout.readline())["build"]

    assert "still watching" in watcher.stderr.readline()
    first = farm.admin.submit(network, "--tag=prod")["build"]
    assert switched_to() == first
    alone.check(network, "net:prod")

    only_vulkan = "--name=net", "--target=vulkan", "--tag=prod", "--force"
    farm.admin.run("submit", *network.files, *only_vulkan)
    while "no variant" not in watcher.stderr.readline():
        assert watcher.poll() is None
    farm.stop()
    assert "unreachable" in watcher.stderr.readline()
    alone.check(network, "net:prod")

    farm.start()
    newer = Network(tmp_path / "newer", seed=1)
    assert farm.admin.submit(newer, "--tag=prod")["build"] == switched_to()
    alone.check(newer, "net:prod")
    farm.admin.run("tag", f"net@{first}", "prod")
    assert json.loads(watcher.stdout.readline())["downloaded_bytes"] == 0
    alone.check(network, "net:prod")
    watcher.terminate()
    done = finish(watcher)
    assert (done.returncode, done.stdout) == (0, "")


def test_a_watcher_ends_on_what_waiting_cannot_mend(farm):
    farm.machine(CROFT_TOKEN="wrong").refuse("pull", "net", "--watch")
    for flags in [["--watch", "--interval=soon"], ["--interval=1"], ["--watch", "-o", "a.zip"]]:
        farm.admin.refuse("pull", "net", *flags, status=2)


def test_a_farm_sends_no_manifest_that_the_device_has(farm, network):
    farm.admin.submit(network)
    device = farm.machine()
    device.run("pull", "net")
    digest = next((device.home / "device/records").iterdir()).read_text().split()[0]
    assert farm.call("GET", f"/v1/models/net/manifest?unless={digest}") == (200, b"")
    assert farm.call("GET", f"/v1/models/net/manifest?unless={'0' * 64}")[1][:5] == b"croft"


def test_devices_names_each_variant_or_what_is_lacking(site, tmp_path):
    model = tmp_path / "add.mlir"
    model.write_text(
        "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {\n"
        "  %y = stablehlo.add %x, %x : tensor<4xf32>\n  return %y : tensor<4xf32>\n}\n"
    )
    machine = site.machine()
    machine.run("submit", model, "--name=add", TARGET, "--target=x86-64-v4")
    has_v4 = "x86-64-v4" in machine.json("devices")[0]["targets"]
    cpu, gpu = machine.json("devices", "add")[:2]
    assert cpu["target"] == ("x86-64-v4" if has_v4 else CPU)
    assert has_v4 or CPU == "aarch64" or "AVX-512" in cpu["lacks"]["x86-64-v4"]
    assert cpu["target"] == machine.json("pull", "add")["target"]
    assert gpu["target"] is None
    assert "--target=vulkan" in gpu["reason"]
    assert f"gets {cpu['target']}" in machine.run("devices", "add")
    machine.refuse("devices", "other")
