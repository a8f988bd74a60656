"""The dashboard, in a real browser."""

import pytest
from browser import Browser
from devices import Puppet, await_row, watch
from harness import finish, wait_until
from models import Network

MARKUP = "<img src=x onerror=\"document.title='taken'\"></td><b>&amp;語"


@pytest.fixture
def browser(tmp_path):
    opened = Browser(tmp_path)
    yield opened
    opened.close()


def test_the_dashboard_shows_the_farm_to_a_token_and_keeps_text_as_text(
    serve, browser, network, tmp_path
):
    farm = serve("--workers=0")
    workers = [farm.worker(), farm.worker()]
    farm.runner(MARKUP, f"--label={MARKUP}")
    first = farm.admin.submit(network, "--tag=prod", f"--label={MARKUP[:7]}={MARKUP}")
    farm.admin.submit(network)
    for build in 1, 2:
        farm.admin.run("test", f"net@{build}", *network.test_flags())
    for worker in workers:
        worker.terminate()
        finish(worker)
    farm.admin.submit(Network(tmp_path / "other", (5, 6)), "--detach", name="other")
    token = farm.admin.run("token", "create", "--scope=read", "--name=viewer").strip()

    status, page = farm.call("GET", "/", token=None)
    assert status == 401 and b"net@" not in page
    browser.resize(1280, 900)
    browser.send("Page.navigate", url=farm.url)
    browser.sign_in("croft_wrong")
    browser.wait_for("#notice", "does not know this token")
    browser.sign_in(token)
    browser.wait_for("#builds a")

    assert browser.texts("#builds a") == ["other@3", "net@2", "net@1"]
    assert browser.texts("#builds .tag") == ["prod"]
    assert browser.texts("#builds td:nth-child(3)") == ["", "passed", "passed"]
    hit_rate, store, queue, _, runners = browser.texts("#figures strong")
    assert (hit_rate, queue, runners) == ("50%", "1 job", "1 online") and store.endswith("kB")
    assert browser.texts("#queue td") == ["other@3", "1", "0", "0"]
    assert sum(map(int, browser.texts("#workers td:nth-child(3)"))) == first["compiled"] + 1
    assert [text[:6] for text in browser.texts("#latency circle")] == ["net@1:", "net@2:"]
    assert len(browser.texts("#timeline rect")) == first["compiled"] + 1
    assert browser.texts("#runners td")[0:3:2] == [MARKUP, MARKUP]
    assert f"{MARKUP[:7]}={MARKUP}" in browser.texts("#builds .chip")
    assert browser.texts("img, b") == [] and browser.texts("head title") == ["croft"]
    axis = "const axis = latencyAxis([0.0004, 0.3]); axis.ticks.map(axis.share)"
    assert browser.evaluate(f"{{ {axis} }}") == pytest.approx([0, 0.25, 0.5, 0.75, 1])

    browser.click("#builds tr:nth-child(2) a")
    browser.wait_for("#timeline", f"0 compiled and {first['cached'] + first['compiled']} cached")
    browser.resize(400, 800)
    browser.evaluate("location.hash = 'model=other'")
    browser.wait_for("#latency", "No timings yet")
    assert browser.texts("#builds a") == ["other@3"]
    assert browser.evaluate("document.documentElement.scrollWidth") <= 400

    farm.admin.run("token", "revoke", "viewer")
    browser.evaluate("location.hash = ''")
    browser.wait_for("#notice", "was revoked")
    assert browser.texts("#builds a") == []

    assert browser.heard("Runtime.exceptionThrown") == []
    assert all("401" in event["entry"]["text"] for event in browser.heard("Log.entryAdded"))
    asked = [event["request"]["url"] for event in browser.heard("Network.requestWillBeSent")]
    assert all(url.startswith((farm.url, "data:")) and token not in url for url in asked)


def test_the_page_of_the_fleet_puts_trouble_first_and_keeps_text_as_text(farm, browser, network):
    farm.admin.submit(network, "--tag=prod")
    farm.admin.submit(network)
    watch(farm, MARKUP, CROFT_DEVICE_LABELS="site=ulm")
    await_row(farm, MARKUP, state="ok", build=1)
    hostile = "</script><script>document.title='taken'</script>\u202e" + "W" * 180
    broken = Puppet(farm, hostile, MARKUP)
    broken.poll(build=1)
    farm.admin.run("rollout", "net@2", "prod", "--detach")
    broken.poll(build=1, coming=2, failed=True, error=MARKUP)
    wait_until(lambda: farm.ask("/v1/rollouts")[0]["state"] == "halted")
    await_row(farm, MARKUP, state="ok", build=1)
    farm.admin.run("tag", "net@2", "prod", "--on=lab")
    for i in range(120):
        usage = {"requests": 500, "failures": 1, "latency_ms": 2.5}
        Puppet(farm, f"kiosk-{i}", labels=["lab"] * (i < 30)).obey({1: usage, 2: usage})

    browser.resize(1280, 900)
    browser.send("Page.navigate", url=farm.url)
    browser.sign_in(farm.token)
    browser.wait_for("#builds a")
    browser.click("#to-fleet")
    browser.wait_for("#devices td")
    browser.screenshot(farm.site.folder / "fleet.png")

    assert browser.texts("#fleet-figures strong") == ["121", "0", "1", "0", "0"]
    assert browser.texts("#spread .legend span") == ["@2: 30", "@1: 92"]
    assert browser.texts("#spread td")[2] == "@2 for those labelled lab"
    reason = f"{MARKUP}. {hostile}: {MARKUP}".replace("\u202e", "\ufffd")
    assert browser.texts("#rollouts td")[-1].endswith(reason)
    names = browser.texts("#devices td:first-child")
    assert names[:2] == [hostile, MARKUP] and len(names) == 100
    first = browser.texts("#devices tr:first-child td")
    assert (first[1], first[3], first[5], first[10]) == ("failing", "@1 → @2", MARKUP, MARKUP)
    assert browser.texts("#devices tr:last-child td")[8:10] == ["2.5 ms", "1 of 500"]
    assert browser.texts("img, b, body script:not([nonce])") == []
    assert browser.texts("head title") == ["croft"]
    assert browser.evaluate("document.getElementById('farm').hidden")
    assert browser.evaluate("document.documentElement.scrollWidth") <= 1280

    browser.evaluate("document.getElementById('search').focus()")
    browser.send("Input.insertText", text="SITE=ulm")
    wait_until(lambda: browser.texts("#devices td:first-child") == [MARKUP])
    browser.resize(400, 800)
    assert browser.evaluate("document.documentElement.scrollWidth") <= 400
    browser.click("#sign-out")
    assert browser.texts("#devices td") == []
    assert browser.heard("Runtime.exceptionThrown") == []


def test_a_team_sees_its_own_devices_on_the_page_of_the_fleet(farm, browser, network):
    for team in "vision", "speech":
        farm.admin.submit(network, "--tag=prod", name=f"{team}/net")
        farm.machine(CROFT_DEVICE_NAME=f"{team}-kiosk").run("pull", f"{team}/net:prod")
    token = farm.admin.json("token", "create", "--scope=read", "--prefix=vision/")["token"]

    browser.send("Page.navigate", url=farm.url)
    browser.sign_in(token)
    browser.wait_for("#builds a")
    browser.click("#to-fleet")
    browser.wait_for("#devices td")
    assert browser.texts("#devices td:first-child") == ["vision-kiosk"]
    assert "speech" not in browser.texts("body")[0]
