"""The coordinator moves a tag in stages, and goes back by itself."""

import json
import time

import pytest
from devices import Puppet, await_row, fleet, outer_product, watch
from harness import TARGET, finish, wait_until


def last_rollout(farm):
    return farm.ask("/v1/rollouts")[0]


def settle(farm, act=lambda: time.sleep(0.1)):
    """The last rollout, once it has ended."""

    def has_ended():
        act()
        return (rollout := last_rollout(farm))["state"] != "running" and rollout

    return wait_until(has_ended, 200)


def test_200_watchers_take_a_good_build_in_stages_and_are_spared_a_bad_one(farm, tmp_path):
    def submit(operation, length, *flags):
        model = outer_product(tmp_path, operation), "--name=net", TARGET, "--target=vulkan"
        return farm.admin.json("submit", *model, f"--sample={length}xf32=1", *flags)["build"]

    def await_all(build):
        def have_it():
            time.sleep(0.2)
            rows = fleet(farm).values()
            return [(row["build"], row["state"]) for row in rows] == [(build, "ok")] * 200

        wait_until(have_it, 200)

    def pulls_of(build):
        return farm.host.sql("SELECT device, time FROM pulls WHERE build = ?", build)

    first = submit("add", 2, "--tag=prod")
    watchers = [watch(farm, f"cpu-{i}") for i in range(197)]
    watchers += [watch(farm, f"gpu-{i}", "net:prod", "--device=vulkan") for i in range(3)]
    await_all(first)

    good = submit("multiply", 2)
    command = farm.admin.start("rollout", f"net@{good}", "prod", "--soak=1")
    assert "5% of the devices" in command.stderr.readline()
    command.kill()
    wait_until(lambda: last_rollout(farm)["stage"] > 1, 200)
    farm.kill()
    assert farm.host.sql("SELECT state FROM rollouts") == [("running",)]
    farm.start()
    assert settle(farm)["state"] == "done"
    await_all(good)
    steps = farm.host.sql("SELECT share, time FROM tag_moves WHERE cause = 'rollout'")
    assert [share for share, _ in steps] == [5, 25, 100, None]
    reached = [{name for name, at in pulls_of(good) if at < end} for _, end in steps[1:]]
    assert 4 <= len(reached[0]) <= 20 and 35 <= len(reached[1]) <= 65 and len(reached[2]) == 200

    # Its sample's result has 144 MB: a CPU holds that, and Vulkan's baseline cannot bind it.
    bad = submit("subtract", 6000)
    farm.admin.run("rollout", f"net@{bad}", "prod", "--soak=1", "--detach")
    farm.kill()
    farm.start()
    halted = settle(farm)
    assert (halted["state"], halted["share"]) == ("halted", 5)
    assert f"net@{bad} does not work on this device" in halted["reason"]
    assert "gpu-" in halted["reason"]
    await_all(good)
    assert {name for name, _ in pulls_of(bad)} <= {n for n in reached[0] if n.startswith("cpu")}
    [halt] = (row for row in farm.admin.json("audit") if row["action"] == "halt")
    assert halted["reason"] in halt["subject"]
    for watcher in watchers[0], watchers[-1]:
        device = "vulkan" if watcher is watchers[-1] else "cpu"
        words = "run", "net:prod", "--input=1xf32=3", f"--device={device}"
        assert "1x1xf32=[81]" in watcher.machine.run(*words)
    assert all(watcher.poll() is None for watcher in watchers)


def test_a_build_that_gives_nan_for_its_sample_goes_back(farm, tmp_path):
    def submit(operation, sample, *flags):
        model = outer_product(tmp_path, operation), "--name=net", TARGET
        return farm.admin.json("submit", *model, f"--sample=2xf32={sample}", *flags)["build"]

    good = submit("add", "0,1", "--tag=prod")
    watch(farm, "kiosk")
    await_row(farm, "kiosk", state="ok", build=good)
    for operation, sample in ("divide", "0,1"), ("multiply", "1e10"):
        text = farm.admin.refuse("rollout", f"net@{submit(operation, sample)}", "prod", "--soak=1")
        assert "halted" in text and "result[0] is NaN or infinite" in text
        await_row(farm, "kiosk", state="ok", build=good)

    # Some infinities may be a mask, and a NaN may come from the input.
    for sample in "1e10,1", "nan,1":
        await_row(farm, "kiosk", state="ok", build=submit("multiply", sample, "--tag=prod"))


@pytest.fixture
def two_builds(farm, network):
    """net:prod is net@1."""
    farm.admin.submit(network, "--tag=prod")
    farm.admin.submit(network)


def test_a_device_that_falls_silent_on_the_new_build_halts_it(farm, two_builds):
    watchers = {name: watch(farm, name) for name in ("a", "b")}
    for name in watchers:
        await_row(farm, name, state="ok", build=1)
    flags = "--stages=100", "--soak=1h", "--silence=3", "--json"
    command = farm.admin.start("rollout", "net@2", "prod", *flags)
    await_row(farm, "a", state="ok", build=2)
    watchers["a"].kill()
    done = finish(command)
    assert done.returncode == 1 and "a: it stopped reporting" in done.stderr
    assert json.loads(done.stdout)["state"] == "halted"
    await_row(farm, "b", state="ok", build=1)

    # One that was gone before a rollout says nothing about it.
    text = farm.admin.run("rollout", "net@2", "prod", "--soak=0")
    assert text == "net:prod is now net@2\n"
    assert [row["state"] for row in farm.admin.json("rollout", "net:prod")] == ["done", "halted"]
    assert farm.admin.json("rollback", "net:prod")["build"] == 1


def served(latency_ms, failures=0):
    return {"requests": 1000, "failures": failures, "latency_ms": latency_ms}


@pytest.mark.parametrize(
    ("usage", "flags", "reason"),
    [
        (served(12), [], None),
        (served(13), [], "slower on rare: a request takes 13 ms, against 10 ms"),
        (served(13), ["--max-slowdown=50%"], None),
        ({**served(50), "requests": 5}, [], None),
        (served(10, failures=9), [], None),
        (served(10, failures=10), [], "1 of 1 devices with rare. odd: 10 of 1000 requests failed"),
        (served(10, failures=10), ["--max-failures=100"], None),
        ({"build": 1}, ["--update-time=2"], "odd: it did not switch to the build in time"),
    ],
)
def test_each_kind_of_device_is_judged_by_its_own_reports(farm, two_builds, usage, flags, reason):
    odd = Puppet(farm, "odd", "rare")
    others = [Puppet(farm, f"usual-{i}") for i in range(10)]

    def obey():
        odd.obey({1: served(10), 2: usage})
        return [puppet.obey({1: served(100), 2: served(100)}) for puppet in others]

    obey()
    farm.admin.run("rollout", "net@2", "prod", "--stages=1", "--soak=0", "--detach", *flags)
    ended = settle(farm, obey)
    assert ended["state"] == ("halted" if reason else "done")
    assert not reason or (reason in ended["reason"] and ended["stage"] == 1)
    assert obey() == [1 if reason else 2] * 10


def test_a_rollout_can_count_only_the_devices_of_certain_tokens(farm, two_builds):
    token = farm.admin.run("token", "create", "--scope=read", "--name=line").strip()
    trusted, stranger = Puppet(farm, "kiosk", token=token), Puppet(farm, "made-up")

    def report():
        stranger.obey({2: served(10, failures=1000)})
        trusted.obey()

    report()
    start = "rollout", "net@2", "prod", "--stages=100", "--soak=0", "--detach"
    assert "a token of --reports-from" in farm.admin.refuse(*start, "--reports-from=other")
    for flags, state in ([], "halted"), (["--reports-from=other", "--reports-from=line"], "done"):
        farm.admin.run(*start, *flags)
        assert settle(farm, report)["state"] == state


def test_a_stage_passes_only_once_its_devices_have_answered_the_roll_call(farm, two_builds):
    puppet = Puppet(farm, "kiosk")
    puppet.obey()
    farm.admin.run("rollout", "net@2", "prod", "--stages=100", "--soak=0", "--detach")
    puppet.poll(build=2)
    wait_until(lambda: farm.host.sql("SELECT 1 FROM rollouts WHERE called"))
    time.sleep(1)
    assert last_rollout(farm)["state"] == "running"
    puppet.poll(build=2)
    assert settle(farm)["state"] == "done"


def test_any_other_move_ends_a_rollout(farm, two_builds, network):
    start = "rollout", "net@2", "prod", "--detach"
    assert "no device follows" in farm.admin.refuse(*start)
    assert "no build to go back to" in farm.admin.refuse("rollout", "net@2", "new")
    assert "already" in farm.admin.refuse("rollout", "net@1", "prod")
    for words in ["net@2"], ["net", "--soak=1"], ["net@2", "prod", "--stages=25,5"]:
        farm.admin.refuse("rollout", *words, status=2)
    puppet = Puppet(farm, "kiosk")
    puppet.obey()
    farm.admin.submit(network)
    for words, state, reason, build in [
        (["rollback", "net:prod"], "cancelled", "admin rolled it back", 1),
        (["tag", "net@2", "prod", "--share=99.999"], "cancelled", "admin set a share by hand", 2),
        (["tag", "net@3", "prod"], "cancelled", "admin moved the tag to build 3", 3),
        (["tag", "net@2", "prod"], "done", None, 2),
    ]:
        farm.admin.run(*start)
        assert puppet.poll() == 2 and "is running" in farm.admin.refuse(*start)
        farm.admin.run(*words)
        rollout = last_rollout(farm)
        assert (rollout["state"], rollout["reason"], puppet.poll()) == (state, reason, build)
    # The third began where a share had been set by hand.
    assert [row["stages"] for row in farm.admin.json("rollout")][1] == [100]
