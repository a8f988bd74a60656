"""Bad input gets one clear message and the right exit status, and leaves nothing half stored."""

import re
import subprocess

import pytest
from harness import CPU, TARGET, submission


def assert_nothing_stored(farm):
    assert farm.admin.json("history") == []
    for database in "index", "weights":
        assert farm.host.sql("SELECT count(*) FROM blobs", database=database) == [(0,)]


def test_a_model_that_is_cut_short(farm, network):
    text = network.path.read_text()
    network.path.write_text(text[: text.index("stablehlo.tanh %d1") + 18])
    assert re.match(r".*model\.mlir:5:\d+: error: ", farm.admin.refuse(*submission(network)))
    assert_nothing_stored(farm)


def test_an_unknown_op(farm, network):
    network.path.write_text(network.path.read_text().replace("tanh %d1", "frobnicate %d1"))
    message = farm.admin.refuse(*submission(network))
    assert re.match(r".*model\.mlir:5:\d+: error: .*stablehlo\.frobnicate", message)
    assert_nothing_stored(farm)


def test_a_missing_weight(farm, network):
    del network.weights["layers.1"]
    network.save_weights()
    assert "layers.1" in farm.admin.refuse(*submission(network))
    assert_nothing_stored(farm)


def test_a_weight_of_the_wrong_shape(farm, network):
    network.weights["layers.1"] = network.weights["layers.1"].T.copy()
    network.save_weights()
    message = farm.admin.refuse(*submission(network))
    assert "layers.1" in message and "4x16xf32" in message and "16x4xf32" in message
    assert_nothing_stored(farm)


def test_a_weights_file_that_is_cut_short(farm, network):
    network.weights_path.write_bytes(network.weights_path.read_bytes()[:-5])
    assert "weights.safetensors" in farm.admin.refuse(*submission(network))
    assert_nothing_stored(farm)


def test_a_wrong_input_shape(farm, network):
    farm.admin.submit(network)
    for words in ["net"], network.files:
        message = farm.admin.refuse("run", *words, "--input=3x8xf32=1")
        assert "3x8xf32" in message and "2x8xf32" in message


def test_forgotten_weights_are_not_taken_for_forgotten_inputs(site, network):
    machine = site.machine()
    assert "--weights" in machine.refuse("run", network.path, "--input=2x8xf32")
    assert "--weights" not in machine.refuse("run", *network.files)
    done = machine.attempt("submit", network.path, "--name=net", TARGET)
    assert done.returncode == 0 and "is --weights missing?" in done.stderr
    assert machine.attempt(*submission(network)).stderr == ""


def test_a_forgotten_farm_is_named_as_the_cause(bare_farm, site, tmp_path):
    machine = site.machine()
    for command in "run", "pull", "show", "test", "devices", "rebuild", "rollback":
        assert "CROFT_FARM is not set" in machine.refuse(command, "net:prod")
        assert "CROFT_FARM" not in bare_farm.admin.refuse(command, "net:prod")
    assert "has no builds" in machine.attempt("backup", tmp_path / "backup").stderr


def test_units_and_a_key_saved_on_windows(site):
    machine = site.machine()
    machine.run("token", "create", "--scope=read", "--expires=90d")
    assert machine.sql("SELECT round(expires - created) FROM tokens") == [(90 * 86400,)]
    machine.run("gc", "--max-size=200GB")
    assert machine.json("trust", " " + "ab" * 32 + " \r") == {"key": "ab" * 32}


def test_a_device_that_fits_no_variant(farm, network):
    farm.admin.run("submit", *network.files, "--name=net", "--target=vulkan")
    assert TARGET.removesuffix("2") in farm.machine().refuse("pull", "net")


def test_a_device_is_told_the_features_that_it_lacks(farm, network):
    farm.admin.run("submit", *network.files, "--name=net", "--target=x86-64-v4")
    device = farm.machine()
    has_v4 = "x86-64-v4" in device.json("devices")[0]["targets"]
    message = device.refuse("pull", "net", TARGET)
    assert "built for x86-64-v4" in message and TARGET in message
    assert ("lacks x86-64-v4 (AVX-512 F" in message) != has_v4 or CPU == "aarch64"


def test_an_unknown_model(farm):
    for command in "pull", "run", "show":
        assert "no model called nothing" in farm.admin.refuse(command, "nothing")


def test_a_farm_that_is_down(farm, network):
    farm.admin.submit(network)
    device = farm.machine()
    device.run("pull", "net")
    farm.stop()
    impatient = farm.machine(CROFT_PATIENCE="0")
    for words in submission(network), ["pull", "net"], ["run", "net"], ["history"], ["worker"]:
        assert f"{farm.url} is unreachable" in impatient.refuse(*words, status=3)
    device.check(network, "net")


@pytest.mark.parametrize(
    "words, said",
    [
        (["frob"], 'unknown command "frob"'),
        (["submit"], "needs MODEL"),
        (["submit", "m.mlir"], "needs --name"),
        (["submit", "m.mlir", "--name"], "--name needs a value"),
        (["submit", "m.mlir", "--name=a", "--name", "b"], "--name is given twice"),
        (["submit", "m.mlir", "--name=a", "--target=arm"], "arm"),
        (["submit", "m.mlir", "--name=a", "--label=x"], "KEY=VALUE"),
        (["submit", "m.mlir", "--name=a", "--detach"], "needs a farm"),
        (["history", "a", "b"], 'does not expect "b"'),
        (["history", "--weights=w"], "no flag --weights"),
        (["history", "--json=1"], "takes no value"),
        (["history", "--farm=localhost:7420"], "not a farm's URL"),
        (["gc", "--max-size=lots"], "whole number"),
        (["gc", "--keep=1K"], "whole number"),
        (["token", "create", "--scope=read", "--expires=1M"], "a unit: s, m, h, d"),
        (["history", "net:prod"], "cannot be a model's name"),
        (["serve", "--listen=7420"], "not an address and a port"),
        (["worker"], "needs a farm"),
        (["pull", "a b"], "a b"),
        (["pull", "a b", "-o", "a.zip"], "a b"),
        (["run", "a b"], "a b"),
    ],
)
def test_wrong_usage(site, words, said):
    assert said in site.machine().refuse(*words, status=2)


@pytest.mark.parametrize("library", ["libcurl.so.4", "libmicrohttpd.so.12"])
def test_a_library_that_does_not_load_is_named(site, network, tmp_path, library):
    (tmp_path / library).touch()
    machine = site.machine(LD_LIBRARY_PATH=str(tmp_path))
    assert re.search(f"cannot load .*{library}", machine.refuse(*submission(network)))


def test_a_function_that_a_library_lacks_is_named(site, network, tmp_path):
    empty = ["cc", "-shared", "-x", "c", "/dev/null", "-o", tmp_path / "libcurl.so.4"]
    subprocess.run(empty, check=True)
    machine = site.machine(LD_LIBRARY_PATH=str(tmp_path))
    for words in (submission(network), ["history", "--label=a=b"]):
        assert "libcurl.so.4: it is too old to have curl_" in machine.refuse(*words)


def test_every_command_has_help_with_an_example(site):
    machine = site.machine()
    commands = re.findall(r"^  (\w+(?: [a-z]+)?) +[A-Z]", machine.run("--help"), re.MULTILINE)
    assert {"submit", "run", "token create"} < set(commands)
    for command in commands:
        text = machine.run(*command.split(), "--help")
        assert f"Examples:\n  croft {command}" in text and "--json" in text
    assert "one of: create, list, revoke" in machine.refuse("token", "delete", status=2)
    assert not machine.home.exists()
