"""What is compiled, uploaded and downloaded, and what is not."""

import hashlib
import os
import pty
import re
import shutil
import signal
import subprocess

import pytest
from harness import TARGET, executables, finish, result_of, submission, wait_until
from models import Network

MANY_WIDTHS = range(8, 40)


def test_a_build_has_five_targets_and_runs_on_a_device_with_no_compiler(farm, network, tmp_path):
    built = farm.admin.json("submit", *network.files, "--name=net")
    shown = farm.admin.json("show", "net")
    assert shown["targets"] == ["x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64", "vulkan"]
    assert built["compiled"] == len(executables(shown)) > 0
    assert built["executables"] == max(len(plan["executables"]) for plan in shown["plans"])
    assert shown["functions"][0]["inputs"] == [{"name": "x", "type": "2x8xf32"}]

    device = farm.machine()
    device.program = shutil.copy(device.program, tmp_path)
    for name in "cpu", "vulkan", "reference":
        device.check(network, "net", f"--device={name}")


def test_two_workers_both_compile_part_of_one_model(bare_farm, tmp_path):
    workers = [bare_farm.worker(), bare_farm.worker()]
    wait_until(lambda: bare_farm.metric("idle_workers") == 2)
    network = Network(tmp_path / "wide", MANY_WIDTHS)
    bare_farm.admin.submit(network)
    names = {item["worker"] for item in executables(bare_farm.admin.json("show", "net"))}
    assert {int(name.rpartition(":")[2]) for name in names} == {worker.pid for worker in workers}
    bare_farm.machine().check(network, "net")


def test_submitting_again_compiles_and_uploads_nothing(farm, network):
    first = farm.machine().submit(network)
    again = farm.machine().submit(network)
    assert first["compiled"] > 0 and first["cached"] == 0 and first["uploaded_bytes"] > 0
    assert (again["compiled"], again["cached"]) == (0, first["compiled"])
    assert again["uploaded_bytes"] == 0 and again["build"] == first["build"] + 1


def test_retrained_weights_compile_nothing(farm, network, tmp_path):
    farm.admin.submit(network)
    retrained = Network(tmp_path / "retrained", seed=1)
    built = farm.admin.submit(retrained)
    assert built["compiled"] == 0 and built["uploaded_bytes"] > 0
    device = farm.machine()
    device.check(retrained, "net")
    device.check(network, "net@1")


def test_an_edited_layer_compiles_only_what_changed(farm, tmp_path):
    first = farm.admin.submit(Network(tmp_path / "first", range(8, 20)))
    edited = Network(tmp_path / "edited", range(8, 20), edits={5: "abs"})
    built = farm.admin.submit(edited)
    assert 1 <= built["compiled"] <= 3 < first["compiled"]
    assert built["uploaded_bytes"] == 0
    farm.machine().check(edited, "net")


def test_repeated_layers_share_their_executables(farm, tmp_path):
    few = farm.admin.submit(Network(tmp_path / "few", [16] * 5))
    many = farm.admin.submit(Network(tmp_path / "many", [16] * 41))
    assert many["executables"] == few["executables"] and many["compiled"] == 0


def test_moving_the_file_or_adding_comments_changes_no_key(farm, network, tmp_path):
    farm.admin.submit(network)
    before = farm.admin.json("show", "net")
    text = "// one\n// two\n\n" + network.path.read_text().replace("\n", " // more\r\n")
    network.path = tmp_path / "another name.mlir"
    network.path.write_text("\ufeff" + text, newline="")
    assert farm.admin.submit(network, name="other")["compiled"] == 0

    after = farm.admin.json("show", "other")
    assert after["source"] == before["source"] and after["plans"][0]["cached"]
    # The lines are still those of each file.
    lines = [[item["line"] for item in executables(build)] for build in (before, after)]
    assert all(2 <= line <= 5 for line in lines[0])
    assert lines[1] == [line + 3 for line in lines[0]]


def test_only_changed_chunks_travel(farm, tmp_path):
    network = Network(tmp_path / "large", (1100, 2048, 4))  # the first weight is three chunks
    first = farm.admin.submit(network)
    plain_bytes = network.weights_path.stat().st_size
    assert 0.8 * plain_bytes < first["uploaded_bytes"] < 0.86 * plain_bytes
    device = farm.machine()
    assert device.json("pull", "net")["downloaded_bytes"] > first["uploaded_bytes"]
    assert device.json("pull", "net")["downloaded_bytes"] == 0

    network.weights["layers.0"][-1, -1] += 1
    network.save_weights()
    assert 0 < farm.admin.submit(network)["uploaded_bytes"] < 1 << 20
    device.check(network, "net")
    assert len(farm.admin.json("show", "net@1")["pulls"]) >= 1


def test_a_changed_file_of_the_same_size_and_time_is_read_again(farm, network):
    farm.admin.submit(network)
    facts = network.weights_path.stat()
    network.weights["layers.1"] *= -1
    network.save_weights()
    os.utime(network.weights_path, ns=(facts.st_atime_ns, facts.st_mtime_ns))
    farm.admin.submit(network)
    farm.machine().check(network, "net")


def test_many_clients_with_one_model_compile_each_variant_once(bare_farm, network):
    clients = [bare_farm.admin.start(*submission(network, "--json")) for _ in range(20)]
    wait_until(lambda: bare_farm.metric("builds_in_flight") == 20)
    bare_farm.worker()
    bare_farm.worker()
    builds = [result_of(client) for client in clients]
    variants = builds[0]["executables"]
    assert sum(build["compiled"] for build in builds) == variants
    assert bare_farm.metric("done_jobs_total") == variants + 1
    assert len({build["build"] for build in builds}) == 20


def test_a_small_build_does_not_wait_for_a_large_one(bare_farm, network, tmp_path):
    large = bare_farm.admin.submit(Network(tmp_path / "large", MANY_WIDTHS), "--detach")
    small = bare_farm.admin.submit(network, "--detach", name="small")
    bare_farm.worker()
    assert bare_farm.wait_for(large["build"]) == bare_farm.wait_for(small["build"]) == "ready"
    started = [
        [item["started"] for item in executables(bare_farm.admin.json("show", name))]
        for name in ("net", "small")
    ]
    assert sum(time < max(started[1]) for time in started[0]) <= len(started[1]) + 1


def test_an_idle_worker_leaves_when_asked_to(bare_farm, network):
    build = bare_farm.admin.submit(network, "--detach")["build"]
    assert finish(bare_farm.worker("--exit-when-idle=0")).returncode == 0
    assert bare_farm.state(build) == "ready"
    # What is cached needs no worker.
    assert bare_farm.admin.submit(network)["compiled"] == 0

    worker = bare_farm.worker()
    wait_until(lambda: bare_farm.metric("idle_workers") == 1)
    worker.send_signal(signal.SIGTERM)
    assert finish(worker).returncode == 0


@pytest.mark.skipif(not os.path.exists("/dev/pts/ptmx"), reason="a bare chroot has no terminals")
def test_progress_shows_only_on_a_terminal(farm, network, tmp_path):
    assert farm.admin.attempt(*submission(network)).stderr == ""
    screen, terminal = pty.openpty()
    process = farm.admin.start(*submission(Network(tmp_path / "new", seed=1)), stderr=terminal)
    assert finish(process).returncode == 0
    assert "weights   [####" in os.read(screen, 4096).decode()


def test_dump_prints_each_stage_and_the_variants_that_the_farm_makes(farm, network, tmp_path):
    assert "define" in farm.admin.run("dump", *network.files, "--after=llvm")
    assert "assembly, variant, or all" in farm.admin.refuse(
        "dump", *network.files, "--after=nothing", status=2
    )
    farm.admin.run("dump", *network.files, TARGET, f"--to={tmp_path / 'stages'}")
    endings = {path.suffix for path in (tmp_path / "stages").iterdir()}
    assert endings == {".txt", ".schedule", ".loop", ".ll", ".s", ".o"}
    farm.admin.submit(network)
    dumped = {hashlib.sha256(path.read_bytes()).hexdigest() for path in tmp_path.glob("*/*.o")}
    assert dumped == {item["variant"] for item in executables(farm.admin.json("show", "net"))}


MIXED = """
func.func @main(%a: tensor<64x64xi8>, %h: tensor<64x64xf16>, %b: tensor<64x64xbf16>)
    -> (tensor<64x64xi32>, tensor<64x64xf16>, tensor<64x64xbf16>) {
  %0 = stablehlo.dot %a, %a : (tensor<64x64xi8>, tensor<64x64xi8>) -> tensor<64x64xi32>
  %1 = stablehlo.count_leading_zeros %0 : tensor<64x64xi32>
  %2 = stablehlo.exponential %h : tensor<64x64xf16>
  %3 = stablehlo.dot %b, %b : (tensor<64x64xbf16>, tensor<64x64xbf16>) -> tensor<64x64xbf16>
  return %1, %2, %3 : tensor<64x64xi32>, tensor<64x64xf16>, tensor<64x64xbf16>
}
"""


def test_a_variant_has_no_instruction_of_a_newer_cpu_than_its_target(site, tmp_path):
    (tmp_path / "mixed.mlir").write_text(MIXED)
    found = {}
    for level in 2, 3, 4:
        folder = tmp_path / str(level)
        flags = f"--target=x86-64-v{level}", "--after=variant", f"--to={folder}"
        site.machine().run("dump", tmp_path / "mixed.mlir", *flags)
        listing = subprocess.check_output(["objdump", "-dw", *folder.iterdir()], text=True)
        # In 64-bit code, these first bytes mean the encodings of AVX, and of AVX-512.
        signs = {3: r":\tc[45] |\t(lzcnt|movbe) ", 4: r":\t62 |%k\d", "vnni": r"\tvp?dp"}
        found[level] = [name for name, sign in signs.items() if re.search(sign, listing)]
    assert found == {2: [], 3: [3], 4: [3, 4]}
