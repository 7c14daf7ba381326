"""A short run in the Firefox on PATH. Playwright drives only its own build, so this speaks Firefox's Marionette."""

import json
import shutil
import socket
import subprocess

import pytest

from tests.support.harness import TOKEN, eventually
from tests.web.pages import GATE, phases

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
# With no names resolved and no proxy, it cannot call its maker's servers.
SETTINGS = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0}


class Firefox:
    def __init__(self, stream):
        self._stream = stream
        self._receive()
        self.call("NewSession", timeouts={"implicit": 20_000})

    def _receive(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def call(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, error["message"]
        return result

    def find(self, xpath):
        """Waits for the element."""
        [element] = self.call("FindElement", using="xpath", value=xpath)["value"].values()
        return element

    def click(self, xpath):
        self.call("ElementClick", id=self.find(f"{xpath}[not(@aria-disabled)]"))

    def type(self, xpath, text):
        self.call("ElementSendKeys", id=self.find(xpath), text=text)


@pytest.fixture
def firefox(tmp_path):
    if not FIREFOX:
        pytest.skip("There is no Firefox on PATH.")
    (tmp_path / "user.js").write_text("".join(f"user_pref({json.dumps(each)[1:-1]});\n" for each in SETTINGS.items()))
    command = [FIREFOX, "--headless", "--marionette", "--profile", tmp_path]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env={"HOME": str(tmp_path)}, **quiet) as process:
        try:
            chosen = tmp_path / "MarionetteActivePort"
            port = int(eventually(lambda: chosen.exists() and chosen.read_text(), seconds=60))
            with socket.create_connection(("127.0.0.1", port), 60) as link, link.makefile("rwb") as stream:
                yield Firefox(stream)
        finally:
            process.terminate()


def test_a_plan_is_run_from_firefox(firefox, api):
    api.plan([{"id": "ask", "priority": 1}, {"id": "gate", **GATE}, *phases(3, 15)])
    api.report(*api.take(), "released", question="Which port?")
    firefox.call("Navigate", url=f"{api.url}/#/plans/p")
    firefox.type("//input[@type='password']", TOKEN)
    firefox.click("//button[.='Sign in']")
    firefox.click("//button[@data-stop='phase0']")
    firefox.find("//a[@data-stop='t0.0'][contains(., 'Next')]")
    firefox.click("//button[.='Approve']")
    firefox.find("//a[@data-stop='gate'][contains(., 'Next')]")
    firefox.click("//a[.='Time']")
    firefox.find("//a[@aria-label='ask, attempt 1: asks']")
    firefox.click("//a[.='Inbox 1']")
    firefox.click("//div[@class='inbox']//button[.='Answer']")
    firefox.type("//textarea", "8000")
    firefox.click("//dialog//button[.='Answer']")
    firefox.find("//b[.='Nothing waits for a person.']")
    assert api.task("ask")["notes"][-1]["text"] == "8000"
