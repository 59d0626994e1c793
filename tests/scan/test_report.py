"""The report in a real Chromium, opened as a file."""

import json
import os
import re
import shutil
import subprocess
import urllib.request

import pytest

from avforensics import scan
from avforensics.media.decode import probe
from avforensics.report import scan as report
from avforensics.report import scan_preview

NAME = "<img src=x onerror=alert(1)>.mp4"
FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
)


class Browser:
    """As much of the WebDriver protocol as these tests need."""

    def __init__(self, port, binary):
        self.url = f"http://127.0.0.1:{port}/session"
        flags = FLAGS.split() + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        wanted = {
            "goog:chromeOptions": {"binary": binary, "args": [f"--{flag}" for flag in flags]},
            "goog:loggingPrefs": {"browser": "ALL"},
        }
        self.url += "/" + self.send("", {"capabilities": {"alwaysMatch": wanted}})["sessionId"]

    def send(self, path, body=None, method="POST"):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as reply:
            return json.load(reply)["value"]

    def value(self, expression):
        return self.send("/execute/sync", {"script": f"return {expression}", "args": []})

    def wait_for(self, condition):
        self.value(f"new Promise(done => setInterval(() => ({condition}) && done(), 20))")

    def open(self, path):
        self.send("/url", {"url": path.as_uri()})
        self.wait_for("video.readyState >= 2")

    def click(self, selector):
        """In the element's middle."""
        (element,) = self.send("/element", {"using": "css selector", "value": selector}).values()
        self.send(f"/element/{element}/click", {})


@pytest.fixture(scope="module")
def browser():
    binary = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not (binary and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver on PATH")
    with subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            ports = (re.search(r"successfully on port (\d+)", line) for line in driver.stdout)
            session = Browser(next(filter(None, ports))[1], binary)
            yield session
            session.send("", method="DELETE")
        finally:
            driver.terminate()


def test_the_timeline_seeks_and_the_name_stays_text(browser, head, wall, film, toy, tmp_path):
    scan(film(wall(head(forged=(20, 30))), NAME), toy, tmp_path)
    browser.open(tmp_path / "report.html")
    assert browser.value("[document.title, document.querySelector('h1').textContent]") == [NAME, NAME]
    assert browser.value("[...document.images].map(i => [i.naturalWidth, i.naturalHeight])") == [[75, 31]]
    assert browser.value("performance.getEntriesByType('resource').length") == 0
    browser.click("#timeline")
    assert browser.value("video.currentTime") == pytest.approx(1.5, abs=0.05)
    browser.click("#findings button")
    assert browser.value("video.currentTime") == pytest.approx(0.8)
    assert browser.value("timeline.querySelector('.finding').offsetLeft - playhead.offsetLeft") in range(3)
    browser.click("#zoom")
    assert browser.value("timeline.clientWidth > 1.2 * scroller.clientWidth")
    assert browser.send("/se/log", {"type": "browser"}) == []


def test_a_codec_that_browsers_lack_plays_from_beside_the_page(
    browser, head, film, toy, tmp_path, monkeypatch
):
    monkeypatch.setattr(report, "MAX_EMBEDDED_BYTES", 0)
    scan(film(head(), "lossless.mkv", codecs=("ffv1", "pcm_s16le")), toy, tmp_path)
    browser.open(tmp_path / "report.html")
    browser.value("(video.muted = true, video.play())")
    browser.wait_for("video.currentTime > 0.1 && playhead.offsetLeft > 0")
    assert browser.value("[video.getAttribute('src'), video.videoWidth]") == [report.PREVIEW, 128]
    assert browser.value("video.duration") == pytest.approx(3, abs=0.1)


def test_a_long_videos_preview_has_fewer_pictures(head, film, toy, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MAX_EMBEDDED_BYTES", 0)
    monkeypatch.setattr(scan_preview, "TOTAL_PIXELS", 25 * 128 * 128)
    scan(film(head()), toy, tmp_path)
    made = probe(str(tmp_path / report.PREVIEW))
    assert made.fps == pytest.approx(25 / 3, rel=0.05) and made.duration_s == pytest.approx(3, abs=0.1)
