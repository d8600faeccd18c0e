"""Chromium and promtool for tests, and a client of a gate's `--listen` port."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.gates import until

HOSTILE = ["<script>document.title='run'</script>", "=1+1", "<!channel>", '"><img src=x>', "{{7*7}}&amp;"]
_CLIENT = httpx.Client(trust_env=False, timeout=30)


def program(name, package):
    if not (path := shutil.which(name)):
        reason = f"{name} is not on the PATH; Debian has it in {package}"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    return path


@contextmanager
def browsing(url, **settings):
    """A page that must not complain, nor ask for anything but its own address."""
    from playwright.sync_api import sync_playwright

    path = program("chromium", "chromium")
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=flags) as browser,
    ):
        page = browser.new_page(**{"viewport": {"width": 1240, "height": 900}, **settings})
        complaints, asked = [], set()
        page.on("console", lambda said: "net::ERR_" in said.text or complaints.append(said.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: asked.add(request.url))
        page.goto(url)
        yield page
        assert not complaints, complaints
        assert asked == {url}, asked


def picture(page, name):
    """For people to look at, if TICKGATE_SCREENSHOTS names a folder."""
    if folder := os.environ.get("TICKGATE_SCREENSHOTS"):
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=f"{folder}/{name}-{scheme}.png", full_page=True, caret="initial")


def assert_themed_and_fitting(page):
    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return sum(map(int, colour[4:-1].split(","))) / 3

    assert brightness("dark") < 50 and brightness("light") > 200
    for width in (400, 1240):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


class Port:
    """What a gate serves, found by the line in its log."""

    def __init__(self, gate):
        def said():
            assert gate.poll() is None, gate.log.read_text()
            return [line for line in gate.log.read_text().splitlines() if '"listening"' in line]

        self.gate, self.url = gate, json.loads(until(said, what="a port")[0])["url"]

    def get(self, path=""):
        return _CLIENT.get(self.url + path)

    def series(self):
        families = text_string_to_metric_families(self.get("metrics").text)
        return [each for family in families for each in family.samples if each.name.startswith("tickgate_")]

    def values(self, name, by, **labels):
        """One metric's values by one of its labels."""
        fitting = (
            s for s in self.series() if s.name == f"tickgate_{name}" and labels.items() <= s.labels.items()
        )
        return {each.labels[by]: each.value for each in fitting}

    def value(self, name, **labels):
        return next(iter(self.values(name, "dataset", **labels).values()), None)

    def await_value(self, name, wanted, **labels):
        until(lambda: self.value(name, **labels) == wanted, what=f"{name} {labels} to be {wanted}")

    def assert_promtool_is_content(self):
        command = [program("promtool", "prometheus"), "check", "metrics"]
        done = subprocess.run(command, input=self.get("metrics").text, capture_output=True, text=True)
        assert (done.returncode, done.stdout + done.stderr) == (0, "")


def listening(data, *arguments):
    return Port(data.spawn("run", "--listen", "127.0.0.1:0", *arguments))
