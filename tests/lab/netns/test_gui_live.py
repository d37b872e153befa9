"""The real window starts real agents on two veth pairs, and shows a loss while they run."""
import subprocess
from contextlib import ExitStack

import pytest

from tests.support.agent import Link
from tests.support.harness import BUILD, namespace, require

pytestmark = pytest.mark.lab
GUI_TEST = BUILD / "bin" / "gui-test"


@pytest.mark.skipif(not GUI_TEST.exists(), reason="built without the GUI")
def test_live_capture_from_the_start_page():
    require("xvfb-run")
    with namespace() as network, ExitStack() as cleanup:
        for name in ("near", "far"):
            Link(network, name, cleanup)
        command = network.command("xvfb-run", "-a", "-s", "-screen 0 1366x768x24", GUI_TEST,
                                  "--gtest_also_run_disabled_tests", "--gtest_filter=*LiveCapture*")
        done = subprocess.run(command, capture_output=True, text=True, timeout=240)
        assert done.returncode == 0 and "[  PASSED  ] 1 test." in done.stdout, done.stdout + done.stderr
