"""How much of its disk a device takes, and what it does when that is full."""

import os
import shutil
import subprocess
import time

import numpy as np
import pytest
from harness import TARGET, fill, finish, wait_until
from link import Link
from models import Network, write_safetensors

LARGE = (2048, 4096)  # 32 MiB


def cache_bytes(device):
    files = (path for path in device.home.rglob("*") if path.is_file())
    return sum(path.stat().st_size for path in files if path.name != "identity")


def device_on(disk, farm, **variables):
    device = farm.machine(**variables)
    device.home.symlink_to(disk)
    return device


def test_a_device_keeps_only_the_packed_form_of_a_weight_and_still_fetches_nothing_twice(
    farm, tmp_path
):
    network = Network(tmp_path / "first", (1500, 2001, 37))  # of three chunks, and padded
    size = sum(weight.nbytes for weight in network.weights.values())
    farm.admin.submit(network, "--target=vulkan")
    device = farm.machine()
    device.check(network, "net")
    assert size < cache_bytes(device) < 1.1 * size

    network.weights["layers.0"][-1] += 1
    network.save_weights()
    farm.admin.submit(network, "--target=vulkan")
    assert 0 < device.json("pull", "net")["downloaded_bytes"] < 4 << 20
    device.check(network, "net")

    # Each of these has its weights only from the form that the other packed.
    on_gpu = farm.machine()
    on_gpu.run("pull", "net", "--device=vulkan")
    for machine, kind in (device, "vulkan"), (device, "reference"), (on_gpu, "cpu"):
        assert machine.json("pull", "net", f"--device={kind}")["downloaded_bytes"] < 100_000
        machine.check(network, "net", f"--device={kind}")


@pytest.mark.parametrize("name", ["q4_0", "q4_k", "q8_0"])
def test_a_quantised_model_takes_its_own_size_and_a_changed_layer_comes_alone(farm, tmp_path, name):
    network = Network(tmp_path, (2048, 2048, 256))
    size = farm.admin.submit(network, f"--quantize={name}")["uploaded_bytes"]
    device = farm.machine()
    device.run("pull", "net")
    assert size < cache_bytes(device) < 1.35 * size  # what is sent is compressed

    network.weights["layers.1"] *= -1
    network.save_weights()
    farm.admin.submit(network, f"--quantize={name}")
    assert 0 < device.json("pull", "net")["downloaded_bytes"] < size / 6
    results = []
    for kind in "cpu", "reference":
        words = f"--input=@{network.input_path}", f"--output=@{tmp_path}/y.npy", f"--device={kind}"
        device.run("run", "net", *words)
        results.append(np.load(tmp_path / "y.npy"))
    np.testing.assert_allclose(*results, atol=1e-4)


@pytest.mark.parametrize(("element", "width"), [("i8", 1), ("bf16", 2), ("f16", 2), ("f64", 8)])
def test_a_weight_of_any_width_is_unpacked_bit_for_bit(farm, tmp_path, element, width):
    """Its bits are random, so it has NaNs of all kinds."""
    bits = np.random.default_rng(0).integers(0, 256, (700, 500 * width), np.uint8)
    write_safetensors(tmp_path / "w.safetensors", {"w": bits.view(f"u{width}")}, element.upper())
    w, x, y = (f"tensor<{shape}x{element}>" for shape in ["700x500", "8x700", "8x500"])
    (tmp_path / "model.mlir").write_text(f"""
        func.func public @main(%w: {w} loc("w"), %x: {x} loc("x")) -> {y} {{
          %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : ({x}, {w}) -> {y}
          return %y : {y}
        }}""")
    files = tmp_path / "model.mlir", f"--weights={tmp_path}/w.safetensors"
    farm.admin.run("submit", *files, "--name=net", TARGET)
    device = farm.machine()
    device.run("pull", "net")
    plain = bits.tobytes()
    assert not any(path.read_bytes() == plain for path in device.home.glob("device/objects/*"))
    assert device.json("pull", "net", "--device=reference")["downloaded_bytes"] < 1000


def test_a_weight_stays_where_more_was_done_than_to_move_it(farm, tmp_path):
    network = Network(tmp_path, (512, 512))
    text = network.path.read_text().replace("%x0, %w0,", "%x0, %square,")
    square = "  %square = stablehlo.multiply %w0, %w0 : tensor<512x512xf32>\n"
    network.path.write_text(text.replace("  %d0 = ", f"{square}  %d0 = "))
    farm.admin.submit(network)
    device = farm.machine()
    device.run("pull", "net")
    assert cache_bytes(device) > 2 << 20
    assert device.json("pull", "net", "--device=reference")["downloaded_bytes"] < 1000


def test_gc_takes_a_numbered_build_once_it_has_gone_unused(farm, tmp_path):
    networks = [Network(tmp_path / str(seed), seed=seed) for seed in range(3)]
    device = farm.machine()
    for network in networks:
        device.run("pull", f"net@{farm.admin.submit(network)['build']}")
    device.run("pull", "net")
    month_ago = time.time() - 31 * 86400
    for record in device.home.glob("device/records/*"):
        os.utime(record, (month_ago, month_ago))
    alone = device.site.machine(CROFT_HOME=str(device.home))
    alone.check(networks[1], "net@2")
    assert alone.json("gc")["device"]["freed_bytes"] > 0
    alone.check(networks[1], "net@2")
    alone.check(networks[2], "net")
    alone.refuse("run", "net@1", f"--input=@{networks[0].input_path}")


def test_gc_frees_a_full_disk(small_disk, farm, tmp_path):
    device = device_on(small_disk, farm)
    for seed in range(2):
        network = Network(tmp_path / str(seed), (1024, 1024), seed)
        farm.admin.submit(network)
        device.run("pull", "net")
    fill(small_disk)
    device.run("pull", "net")
    assert device.json("gc", "--local", "--keep-days=0")["device"]["freed_bytes"] >= 4 << 20
    device.check(network, "net")
    fill(small_disk)
    assert device.json("gc", "--local", "--max-size=1")["device"]["kept_bytes"] == 0
    assert shutil.disk_usage(small_disk).free >= 4 << 20


def test_a_pull_gives_up_the_build_before_to_make_room(small_disk, farm, tmp_path):
    device = device_on(small_disk, farm)
    for seed in range(3):
        network = Network(tmp_path / str(seed), (2048, 3584), seed)  # 28 MiB, twice as it is packed
        farm.admin.submit(network)
        device.run("pull", "net")
    device.check(network, "net")


def test_a_pull_makes_room_on_a_disk_that_is_quite_full(small_disk, farm, network, tmp_path):
    device = device_on(small_disk, farm)
    for seed in range(2):
        farm.admin.submit(Network(tmp_path / str(seed), (1024, 1024), seed))
        device.run("pull", "net")
    farm.admin.submit(network)
    fill(small_disk)
    device.run("pull", "net")
    device.check(network, "net")


def test_a_full_disk_rolls_back_again_and_again(small_disk, farm, tmp_path):
    device = device_on(small_disk, farm)
    networks = [Network(tmp_path / str(seed), seed=seed) for seed in range(2)]
    for network in networks:
        farm.admin.submit(network, "--tag=prod")
        device.run("pull", "net:prod")
    [last_move] = small_disk.glob("device/moves/*")
    for build in 1, 2, 1, 2:
        before = last_move.read_text()
        farm.admin.run("tag", f"net@{build}", "prod")
        fill(small_disk)
        if build == 1:
            assert device.json("pull", "net:prod")["downloaded_bytes"] == 0
        device.check(networks[build - 1], "net:prod")
        assert last_move.read_text() != before
    (small_disk / "filler").unlink()
    device.run("pull", "net:prod")
    assert (small_disk / "device/reserve").stat().st_size == 128 << 10


@pytest.mark.parametrize("free_bytes", [0, 8 << 10, 16 << 20])
def test_a_pull_with_no_room_fetches_no_weight_and_takes_nothing_away(
    small_disk, farm, tmp_path, free_bytes
):
    with Link(farm) as link:
        device = device_on(small_disk, farm, CROFT_FARM=link.url)
        for seed in range(2):
            network = Network(tmp_path / str(seed), (512, 512), seed)
            farm.admin.submit(network)
            device.run("pull", "net")
        farm.admin.submit(Network(tmp_path / "large", (2048, 2048)))
        fill(small_disk)
        os.truncate(small_disk / "filler", (small_disk / "filler").stat().st_size - free_bytes)
        link.down = 0
        before = sorted(small_disk.rglob("*"))
        assert "disk space for net@3: it needs at least 33." in device.refuse("pull", "net")
        assert link.down < 100_000 and sorted(small_disk.rglob("*")) == before
        device.check(network, "net")


def test_a_pull_cleans_up_when_the_disk_fills_under_it(small_disk, farm, tmp_path):
    network = Network(tmp_path / "large", LARGE)
    farm.admin.submit(network)
    with Link(farm, stall=20 << 20) as link:
        device = device_on(small_disk, farm, CROFT_FARM=link.url)
        pull = device.start("pull", "net")
        wait_until(lambda: link.down >= link.stall and shutil.disk_usage(small_disk).used > 4 << 20)
        fill(small_disk)
        link.stall = None
        assert "No space left" in finish(pull).stderr
        assert cache_bytes(device) == (small_disk / "filler").stat().st_size
        (small_disk / "filler").unlink()
        device.check(network, "net")


def test_a_home_that_cannot_be_written_is_named_as_such(site, network):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode != 0:
        pytest.skip("this system allows no private mounts")
    machine = site.machine()
    machine.submit(network)
    script = 'mount --bind -o ro "$CROFT_HOME" "$CROFT_HOME" && exec "$@"'
    prefix = "--map-root-user", "--mount", "sh", "-c", script, "sh", machine.program
    machine.program = "unshare"
    run = "run", f"--input=@{network.input_path}"
    for words in ["history"], ["pull", "net"], [*run, "net"], [*run, *network.files]:
        assert "Read-only file system" in machine.refuse(*prefix, *words)
