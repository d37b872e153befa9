"""mcscope-gui's command line, without a display."""
import os
import struct
import subprocess

import pytest

from tests.support.harness import BUILD, SAMPLES

GUI = BUILD / "bin" / "mcscope-gui"
CASE = SAMPLES / "cases" / "two-listeners"
pytestmark = pytest.mark.skipif(not GUI.exists(), reason="built without the GUI")


@pytest.fixture
def gui(tmp_path):
    def run(*arguments, **variables):
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "LANG": "C.UTF-8", **variables}
        return subprocess.run([GUI, *arguments], env=environment, cwd=tmp_path, capture_output=True, text=True,
                              timeout=120)
    return run


@pytest.mark.parametrize("scale", [1, 2])
def test_screenshot_has_the_size_asked_for(gui, tmp_path, scale):
    done = gui(CASE, "--screenshot", "a.png", "--size", "1366x768", "--theme", "dark", QT_SCALE_FACTOR=str(scale))
    assert done.returncode == 0, done.stderr
    assert struct.unpack(">II", (tmp_path / "a.png").read_bytes()[16:24]) == (1366 * scale, 768 * scale)


@pytest.mark.parametrize("arguments, message", [
    (["absent.pcap", "--screenshot", "a.png"], "absent.pcap"),
    ([CASE, "--screenshot", "no/folder/a.png"], "cannot be written"),
    ([CASE, "--screenshot", "a.png", "--view", "map"], "'map' is not one of findings"),
    ([CASE, "--screenshot", "a.png", "--address", "h2"], "h2"),
    (["--colour"], "colour"),
    ([CASE], "there is no display"),
])
def test_what_cannot_be_done_exits_with_2(gui, tmp_path, arguments, message):
    done = gui(*arguments)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "a.png").exists()
