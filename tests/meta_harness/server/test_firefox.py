"""The whole job, in Firefox. `BTH_FIREFOX` names one that is not on the PATH."""

import json
import os
import shutil
import subprocess
import time
import zipfile

import pytest

from tests.polaris_cast import Cast

TABLE = "ticket,team\n" + "".join(f"a refund {n},billing\na crash {n},bug\n" for n in "abcdefgh")
SHOWN = "return [...document.querySelectorAll(arguments[0])].map((it) => it.value || it.innerText).join()"


def eventually(look):
    deadline = time.monotonic() + 90
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


class Firefox:
    def __init__(self, driver, passing):
        self.driver, self._passing = driver, passing

    def shows(self, selector, text=""):
        def look():
            try:
                return text in (self.driver.execute_script(SHOWN, [selector]) or "")
            except self._passing:  # The page is being replaced.
                return False

        eventually(look)

    def find(self, selector):
        """Marionette's own waiting does not outlast a change of page."""
        return eventually(lambda: self.driver.find_elements("css selector", selector))[0]


@pytest.fixture
def firefox(tmp_path):
    path = os.environ.get("BTH_FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox")
    if not path:
        pytest.skip("needs Firefox: install it, or set BTH_FIREFOX")
    marionette = pytest.importorskip("marionette_driver.marionette")
    from marionette_driver.errors import JavascriptException

    preferences = {
        "marionette.port": 0,
        "network.dns.disabled": True,  # It has no business anywhere but at the test's own server.
        "browser.download.folderList": 2,
        "browser.download.dir": str(tmp_path),
        "browser.download.alwaysOpenPanel": False,
    }
    (profile := tmp_path / "profile").mkdir()
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
    (profile / "user.js").write_text("".join(lines))
    command = [path, "--headless", "--marionette", "--no-remote", "--profile", profile]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | {"HOME": str(profile)}, **quiet) as process:
        try:
            announced = profile / "MarionetteActivePort"
            port = eventually(lambda: announced.exists() and announced.read_text().strip())
            driver = marionette.Marionette("127.0.0.1", port=int(port))
            driver.start_session()
            yield Firefox(driver, JavascriptException)
            driver.delete_session()
        finally:
            process.terminate()


@pytest.mark.timeout(300)
def test_the_pages_do_the_whole_job(firefox, start_server, tmp_path):
    server = start_server(specs=[], library=None)
    firefox.driver.navigate(server.url + "/new")
    firefox.find("#key").send_keys(server.admin.token)
    firefox.find("button").click()
    (table := tmp_path / "tickets.csv").write_text(TABLE)
    firefox.find("#cases-upload").send_keys(str(table))
    firefox.find("[name=evaluations]").send_keys("1500")
    firefox.find("#go").click()
    firefox.shows("#heading .state", "completed")
    firefox.find("#pick-best [download]").click()
    eventually(lambda: zipfile.is_zipfile(tmp_path / "tickets-best.zip"))

    firefox.find("#pick-best [href^='/playground']").click()
    firefox.find("#inputs input").send_keys("a crash")
    firefox.find("#go").click()
    firefox.shows("#outcome", '"bug"')
    firefox.find("#spec").send_keys("\noops")
    firefox.shows("#verdict", "Line")
    firefox.driver.refresh()
    firefox.shows("#spec", "oops")
    firefox.find("nav [href='/']").click()
    firefox.shows("#jobs", "completed")
    firefox.driver.go_back()
    firefox.shows("#inputs input", "a crash")

    with Cast() as cast:
        server.gateway.model = cast.model()
        firefox.find("nav [href='/council']").click()
        firefox.find("#question").send_keys("Should we?")
        firefox.find("#go").click()
        firefox.shows("#vote", "Libertarian")

    server.gateway.database.all(  # The next job waits, so that there is one to cancel.
        "UPDATE jobs SET status = 'RUNNING'"
    )
    firefox.find("nav [href='/new']").click()
    firefox.find("#search #go").click()
    firefox.find("#cancel").click()
    firefox.shows("#heading .state", "cancelled")
    firefox.find("#logout").click()
    firefox.shows("h1", "Log in")
