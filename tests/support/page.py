"""`gangline serve` as a process, and a browser for its page."""

import json
import shutil
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager
from typing import NamedTuple

from playwright.sync_api import expect, sync_playwright

from tests.support.live import GANGLINE, eventually, isolated_environment

PHONE, DESK = {"width": 360, "height": 740}, {"width": 1280, "height": 900}
_QUIET = (
    *("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_LIMIT_MILLISECONDS = 60_000  # it only ends a test that has failed


class Answer(NamedTuple):
    status: int
    text: str
    headers: dict

    @property
    def json(self):
        return json.loads(self.text)


class Served:
    """It listens on loopback. `address` is what it printed, and `token` is the one in that, if any."""

    def __init__(self, log, *flags, port=0, tls=None):
        self._log, self._tls = log, tls
        with log.open("a") as output:
            command = [*GANGLINE, "serve", f"--listen=127.0.0.1:{port}", *map(str, flags)]
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=output, text=True, env=isolated_environment()
            )
        self.address = self.process.stdout.readline().strip()
        assert self.address, self.log
        self.base, _, self.token = self.address.partition("?token=")
        self.port = int(self.base.rstrip("/").rpartition(":")[2])
        eventually(lambda: self.get("readyz").status == 200)

    @property
    def log(self):
        return self._log.read_text()

    def get(self, path, token=None, data=None, **headers):
        token = self.token if token is None else token
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._tls)
        try:
            response = urllib.request.build_opener(*handlers).open(
                urllib.request.Request(self.base + path, data, headers)
            )
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return Answer(response.status, response.read().decode(), dict(response.headers))

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def stop(self):
        """It must stop cleanly."""
        if self.process.returncode is None:
            self.process.terminate()
            self.process.communicate(timeout=40)
            assert self.process.returncode == 0, self.log
        assert "Traceback" not in self.log, self.log


@contextmanager
def browser_tab():
    """A page in the chromium on PATH. It must have had no script error, and asked nothing of any other host."""
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "the browser tests need chromium on PATH"
    expect.set_options(timeout=_LIMIT_MILLISECONDS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_QUIET) as browser:
        page, faults = browser.new_page(viewport=DESK), []
        page.set_default_timeout(_LIMIT_MILLISECONDS)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: "://127.0.0.1:" in request.url or faults.append(request.url))
        yield page
        assert faults == []
