"""The Python package, in this process, against real farms."""

import concurrent.futures
import os
import pathlib
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc

import croft
import ml_dtypes
import numpy as np
import pytest
from harness import BUILD, CPU, finish, wait_until
from link import Link
from models import Network

X = np.arange(4, dtype=np.float32)
TARGETS = [CPU]
pytestmark = pytest.mark.usefixtures("own_process")


@pytest.fixture(params=["cpu", "vulkan"])
def device(request):
    return request.param


def assert_runs(model, network):
    np.testing.assert_allclose(model(network.input), network.expected(), 1e-4, 1e-5)


def test_a_model_takes_arrays_of_any_layout_by_place_or_by_name(device):
    model = croft.load("model", device, function="add")
    assert model.inputs[0] == croft.Port("total", np.dtype(np.int32), (None,))
    a = np.arange(6, dtype=np.int32)
    a.flags.writeable = False
    odd = np.frombuffer(b"\0" + a.tobytes(), np.int32, offset=1)
    assert model(a, odd).tolist() == [0, 2, 4, 6, 8, 10]
    assert model(a[::-2], total=a[:3]).tolist() == [5, 4, 3]
    assert model.run({"x": [1, 2], "total": (3, 4.0)})[0].tolist() == [4, 6]
    assert model(a[:0], a[:0]).shape == (0,)
    first, second = model(a, a), model(a, a[::-1])
    model.close()
    first += 1
    assert (first[-1], second[-1]) == (11, 5)
    with pytest.raises(croft.InvalidError, match="closed"):
        model(a, a)


def test_each_type_and_rank_comes_back_as_numpy_has_it(device):
    halves = np.array([1.5, -3], ml_dtypes.bfloat16)
    x, again, twice, negated = croft.load("model", device, function="echo")(
        [1, -2, 3], halves, True
    )
    assert x.dtype == np.int8 and x.tolist() == again.tolist() == [1, -2, 3]
    assert twice.dtype == halves.dtype and twice.tolist() == [3, -6]
    assert negated.shape == () and negated.dtype == bool and not negated


def test_nothing_is_converted_or_cut_without_a_word():
    model, add = croft.load("model"), croft.load("model", function="add")
    cases = [
        (lambda: model(X.astype(np.float64)), r"input 0 \(x\) must be float32, but is float64"),
        (lambda: model(X.astype(">f4")), "must be float32"),
        (lambda: model(X[:3]), r"must be float32\[4\], but is float32\[3\]"),
        (lambda: model(["1", "2", "3", "4"]), "must be float32"),
        (lambda: model(np.zeros((1,) * 20, np.float32)), "rank"),
        (lambda: model(X, X), "takes 1 inputs, not 2"),
        (lambda: model(y=X), "no input 'y'"),
        (lambda: model(X, x=X), "takes 1 inputs, not 2"),
        (lambda: add(x=[1]), r'missing input "total" \(int32\[\?\]\)'),
        (lambda: add([1.5], [1]), "must be int32"),
        (lambda: add([2**31], [1]), "must be int32"),
        (lambda: add([1, 2], [1]), "is 1, but must equal dimension 0"),
        (lambda: model.run([X], out={0: X}), "overlaps input 0"),
        (lambda: model.run([X], out={0: np.zeros(8, np.float32)[::2]}), "contiguous"),
        (lambda: model.run([X], keep=[1]), "no output 1"),
        (lambda: add.run([[1, 2], [1, 2]], out={0: np.zeros(1, np.int32)}), "needs 8 bytes"),
    ]
    for call, message in cases:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(croft.NotFoundError, match="other"):
        croft.load("other")


def test_arrays_are_read_and_written_where_they_are():
    model = croft.load("model", function="add")
    a, room = np.ones(1 << 20, np.int32), np.zeros(1 + (1 << 20), np.int32)
    tracemalloc.start()
    [result] = model.run([a, a], out={0: room})
    fresh = model(a, a)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1 << 16
    assert result.base is room and result.shape == a.shape
    assert (room[:-1] == 2).all() and room[-1] == 0 and (fresh == 2).all()


def test_a_kept_result_feeds_later_calls_and_other_models(device):
    add, top = (croft.load("model", device, function=name) for name in ["add", "top"])
    total = first = add.device.put(np.zeros(3, np.int32))
    for _ in range(5):
        [total] = add.run([total, [1, 2, 3]], keep=[0])
    assert isinstance(total, croft.DeviceArray)
    assert (np.asarray(total).tolist(), first.numpy().tolist()) == ([5, 10, 15], [0, 0, 0])
    values, places = top.run([[3, 9, 1, 7, 5], 3], keep=[1])
    assert values.tolist() == [9, 7, 5]
    assert add(places, total).tolist() == [6, 13, 19]
    with pytest.raises(croft.InvalidError, match="another device"):
        add(croft.Device().put(np.zeros(3, np.int32)), total)


def test_other_threads_run_during_a_call():
    model = croft.load("model", function="count", threads=1)
    calling, seen = threading.Event(), threading.Event()

    def call_until_seen():
        calling.set()
        return any(model([0, 0], 1000)[0] == 1000 and seen.is_set() for _ in range(100_000))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # now a thread runs only when another gives up the GIL
    try:
        with concurrent.futures.ThreadPoolExecutor() as pool:
            called = pool.submit(call_until_seen)
            calling.wait()
            seen.set()
            assert called.result()
            sums = pool.map(lambda n: model([n, n], 2).tolist(), range(200))
            assert list(sums) == [[n + 2, n + 2] for n in range(200)]
    finally:
        sys.setswitchinterval(interval)


def test_a_forked_child_calls_and_closes_a_model():
    model = croft.load("model", function="add")
    a = np.ones(1 << 20, np.int32)
    model(a, a)
    if (child := os.fork()) == 0:
        right = (model(a, a) == 2).all()
        del model
        os._exit(0 if right else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_another_threads_call_can_call():
    model = croft.load("model", function="add")
    a, is_done = np.ones(1 << 20, np.int32), threading.Event()

    def keep_calling():
        while not is_done.is_set():
            model(a, a)

    threading.Thread(target=keep_calling).start()
    try:
        for _ in range(5):
            if (child := os.fork()) == 0:
                signal.alarm(60)  # which ends it if it hangs
                os._exit(0 if (model(a, a) == 2).all() else 1)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        is_done.set()


def test_submit_takes_a_file_with_its_weights_or_with_arrays(tmp_path):
    network = Network(tmp_path / "-my net")
    first = croft.submit(network.path, weights=network.weights_path, name="net", targets=TARGETS)
    assert first.compiled > 0
    assert_runs(croft.load("net"), network)
    newer = Network(tmp_path / "newer", seed=1)
    params = {key: np.asfortranarray(array) for key, array in newer.weights.items()}
    second = croft.submit(newer.path, params, name="net", tags="prod", targets=TARGETS)
    assert (second.compiled, second.build > first.build) == (0, True)
    assert_runs(croft.load("net"), newer)
    assert_runs(croft.load("net:prod"), newer)
    assert_runs(croft.load(first), network)
    with pytest.raises(TypeError, match="weights="):
        croft.submit(network.path, network.weights_path, name="net")
    network.path.write_text("func.func @main( {")
    with pytest.raises(croft.Error, match=r"model.mlir:1:\d+: error"):
        croft.submit(network.path, name="net")


def test_an_open_model_is_not_disturbed_by_what_is_pulled_and_collected(site, farm, tmp_path):
    networks = [Network(tmp_path / str(seed), (64, 512, 4), seed) for seed in range(3)]
    owner = farm.machine()
    device = croft.Device(threads=1, home=owner.home, farm=farm.url, token=farm.token)
    farm.admin.submit(networks[0], "--tag=prod")
    old = device.load("net:prod")
    assert not old.is_replaced()
    for network in networks[1:]:
        farm.admin.submit(network, "--tag=prod")
        assert_runs(device.load("net:prod"), network)
    assert old.is_replaced()
    farm.admin.run("pull", "net:prod", "-o", tmp_path / "net.zip")
    with pytest.raises(croft.DeniedError):
        croft.Device(home=tmp_path / "home", farm=farm.url, token="wrong").load("net")
    farm.stop()
    with pytest.warns(
        croft.StaleBuildWarning, match="opened net@3, which may be out of date: .*unreachable"
    ):
        assert_runs(device.load("net:prod"), networks[2])
    with pytest.raises(ConnectionError):
        device.load("other")
    with pytest.raises(croft.DeniedError, match="croft trust"):
        croft.load(tmp_path / "net.zip")
    bundled = device.load(tmp_path / "net.zip")
    shutil.rmtree(owner.home)
    (tmp_path / "net.zip").unlink()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_runs, [old, bundled] * 50, [networks[0], networks[2]] * 50))


def test_a_build_that_cannot_be_updated_opens_with_a_warning(farm, tmp_path, recwarn):
    token = farm.admin.run("token", "create", "--scope=read", "--name=reader").strip()
    device = croft.Device(home=tmp_path / "home", farm=farm.url, token=token)
    old = Network(tmp_path / "old")
    farm.admin.submit(old, "--tag=prod")
    assert device.load("net:prod").warning is None and not recwarn
    farm.admin.run("token", "revoke", "reader")
    farm.admin.submit(Network(tmp_path / "new", seed=1), "--tag=prod")
    model = croft.load("net:prod", device)
    assert_runs(model, old)
    [warning] = recwarn
    assert (warning.category, warning.filename) == (croft.StaleBuildWarning, __file__)
    assert str(warning.message) == model.warning and "token" in model.warning


def test_the_embedded_farm_does_not_take_the_place_of_a_pulled_build(farm, tmp_path, monkeypatch):
    own, released = Network(tmp_path / "own"), Network(tmp_path / "released", seed=1)
    owner = farm.site.machine()
    owner.submit(own, "--tag=prod")
    farm.admin.submit(released, "--tag=prod")
    monkeypatch.setenv("CROFT_TOKEN", farm.token)
    device = croft.Device(home=owner.home)
    assert_runs(device.load("net:prod"), own)
    croft.Device(home=owner.home, farm=farm.url).load("net:prod")
    with pytest.warns(croft.StaleBuildWarning, match="embedded farm has a different model"):
        assert_runs(device.load("net:prod"), released)


def test_so_does_one_of_the_embedded_farm(site, tmp_path):
    machine = site.machine()
    machine.submit(old := Network(tmp_path / "old"))
    device = croft.Device(home=machine.home)
    assert device.load("net").warning is None
    machine.run("submit", *old.files, "--name=net", "--target=vulkan")
    with pytest.warns(
        croft.StaleBuildWarning, match="opened net@1, which may be out of date: .*no variant"
    ):
        assert_runs(device.load("net"), old)


@pytest.mark.parametrize("has_older", [False, True])
def test_ctrl_c_ends_a_load_that_is_pulling(farm, tmp_path, has_older):
    with Link(farm) as link:
        machine = link.machine()
        if has_older:
            farm.admin.submit(Network(tmp_path / "old"))
            machine.run("pull", "net")
        farm.admin.submit(Network(tmp_path / "new", (512, 512)))
        link.stall = link.down + 200_000
        machine.program = sys.executable
        process = machine.start("-c", "import croft; croft.load('net'); print('opened')")
        wait_until(lambda: link.down >= link.stall)
        process.send_signal(signal.SIGINT)
        process.wait(20)  # while the link still stalls
        done = finish(process)
    assert done.stderr.endswith("KeyboardInterrupt\n") and not done.stdout


def test_a_load_does_not_wait_for_a_pull_that_is_downloading(farm, tmp_path):
    with Link(farm) as link:
        machine = link.machine(CROFT_PATIENCE="1000")
        farm.admin.submit(old := Network(tmp_path / "old"))
        machine.run("pull", "net")
        farm.admin.submit(Network(tmp_path / "new", (512, 512)))
        link.stall = link.down + 200_000
        pull = machine.start("pull", "net")
        wait_until(lambda: link.down >= link.stall)
        device = croft.Device(home=machine.home, farm=farm.url, token=farm.token)
        with pytest.warns(croft.StaleBuildWarning, match="another process is still pulling net"):
            assert_runs(device.load("net"), old)
        link.stall = None
        assert finish(pull).returncode == 0


# Two steps read all of %a, one after the other.
SPREAD = """func.func public @main(%x: tensor<?x16xf32>, %wide: tensor<16x4096xf32>)
    -> tensor<?xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %a = stablehlo.dot_general %x, %wide, contracting_dims = [1] x [0]
      : (tensor<?x16xf32>, tensor<16x4096xf32>) -> tensor<?x4096xf32>
  %top = stablehlo.reduce(%a init: %zero) applies stablehlo.maximum across dimensions = [0]
      : (tensor<?x4096xf32>, tensor<f32>) -> tensor<4096xf32>
  %y = stablehlo.dot_general %a, %top, contracting_dims = [1] x [0]
      : (tensor<?x4096xf32>, tensor<4096xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}"""


def resident_megabytes():
    return (
        int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        >> 20
    )


def test_a_large_call_keeps_its_memory_only_while_calls_stay_large(tmp_path):
    (tmp_path / "model.mlir").write_text(SPREAD)
    model = croft.load(croft.submit(tmp_path / "model.mlir", name="spread", targets=TARGETS))

    wide = np.full((16, 4096), 1 / 16, np.float32)

    def growth_after(rows):
        assert (model(np.ones((rows, 16), np.float32), wide) == 4096).all()
        return resident_megabytes() - before

    before = resident_megabytes()
    assert growth_after(8192) < 32  # of the 128 MiB that it needs
    assert growth_after(8192) > 100
    assert growth_after(1) < 32


def test_a_released_result_is_kept_only_while_calls_stay_large(device):
    model = croft.load("model", device, function="add")
    large = np.ones(1 << 24, np.int32)
    small = large[:4]
    model(small, small)
    before = resident_megabytes()
    for array in large, large, small:
        assert model(array, array)[-1] == 2
    # A sanitizer holds on to what is freed.
    assert resident_megabytes() - before < 32 or "asan" in os.getenv("LD_PRELOAD", "")


RESET = """
import os, sys, croft, numpy as np, pytest
x, expected = np.load(sys.argv[1]), np.load(sys.argv[2])
device = croft.Device("vulkan")
models = [device.load(source) for source in sys.argv[3:]]
for _ in range(2):
    kept = device.put(x)
    os.environ["LOSE_DEVICE"] = "1"
    with pytest.raises(croft.Error, match="device was lost"):
        models[0](x)
    del os.environ["LOSE_DEVICE"]
    for model in models:
        np.testing.assert_allclose(model(x), expected, 1e-4, 1e-5)
    for use in kept.numpy, lambda: models[0](kept):
        with pytest.raises(croft.Error, match="contents were lost"):
            use()
    np.testing.assert_allclose(models[1](device.put(x)), expected, 1e-4, 1e-5)
"""


def test_models_go_on_after_their_gpu_is_reset(machine, tmp_path):
    network = Network(tmp_path, (256, 64, 4))
    machine.run("submit", *network.files, "--name=reset", "--target=vulkan")
    machine.run("pull", "reset", "-o", tmp_path / "reset.zip")
    np.save(tmp_path / "expected.npy", network.expected())
    operands = network.input_path, tmp_path / "expected.npy", "reset", tmp_path / "reset.zip"
    environment = {**os.environ, "LD_LIBRARY_PATH": str(BUILD / "tests/vulkan/separate_memory")}
    command = [sys.executable, "-c", RESET, *operands]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


class Foreign:
    """An array that has only DLPack's methods."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_arrays_go_in_and_out_through_dlpack(device):
    echo = croft.load("model", device, function="echo")
    halves = echo.device.put(np.array([1.5, -3], ml_dtypes.bfloat16))
    x, _, twice, _ = echo.run([Foreign(np.int8([3, 2, 1])[::-1]), Foreign(halves), True], keep=[0])
    assert twice.tolist() == [3, -6]
    assert np.from_dlpack(x).tolist() == [1, 2, 3]
    with pytest.raises(croft.InvalidError, match="writable"):
        echo.run([[1, 2, 3], halves, True], out={0: x})


def test_a_donation_leaves_memory_that_dlpack_has_lent():
    add = croft.load("model", function="add")
    total = add.device.put(np.int32([1, 2]))
    lent = np.from_dlpack(total)
    assert np.shares_memory(lent, np.from_dlpack(total))
    for _ in range(3):
        add.run([total, [5, 5]], donate=["total"], keep=[0])
    assert lent.tolist() == [1, 2]
