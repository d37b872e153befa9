"""The real window starts real agents, on this host and through ssh, and shows a loss while they run."""
import os
import socket
import subprocess
from contextlib import ExitStack

import pytest

from tests.lab.netns.cluster import GROUP, Cluster
from tests.lab.netns.steady_feed import PORT, lose_marked, steady_feed
from tests.support.agent import Link, socket_in
from tests.support.harness import BUILD, namespace, require
from tests.support.waiting import wait_until

SO_RCVBUFFORCE = 33
GUI_TEST = BUILD / "bin" / "gui-test"
pytestmark = [pytest.mark.lab, pytest.mark.skipif(not GUI_TEST.exists(), reason="built without the GUI")]


def window_test(network, name):
    require("xvfb-run")
    return network.command("xvfb-run", "-a", "-s", "-screen 0 1366x768x24", GUI_TEST,
                           "--gtest_also_run_disabled_tests", f"--gtest_filter=*{name}*")


def test_live_capture_from_the_start_page():
    with namespace() as network, ExitStack() as cleanup:
        for name in ("near", "far"):
            Link(network, name, cleanup)
        done = subprocess.run(window_test(network, "LiveCapture"), capture_output=True, text=True, timeout=240)
        assert done.returncode == 0 and "[  PASSED  ] 1 test." in done.stdout, done.stdout + done.stderr


def test_a_watch_on_hosts_from_the_start_page(tmp_path):
    with ExitStack() as cleanup:
        cluster = Cluster(tmp_path, cleanup)
        for host in "node02", "node03":
            cluster.join(host)
            listener = cleanup.enter_context(socket_in(cluster.nodes[host], socket.AF_INET, socket.SOCK_DGRAM))
            listener.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 28)  # it holds all, so nobody need read
            listener.bind((GROUP, PORT))
        lose_marked(cluster.bridge, ["p2", "p3"])
        feed = cleanup.enter_context(steady_feed(cluster.nodes["node01"], cluster.sender_address, GROUP))
        said = ""
        with subprocess.Popen(window_test(cluster.head, "RealHosts"), stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                              env={**os.environ, "LAB_SSH_CONFIG": str(tmp_path / "ssh_config")}, text=True) as window:
            for line in window.stdout:
                said += line
                if line == "lose 25 messages\n":
                    assert len(cluster.agents()) == 3
                    feed.send(25, marked=True)
                elif line == "see that no agent runs\n":
                    wait_until(lambda: not cluster.agents(), "the agents to end")
                else:
                    continue
                print(file=window.stdin, flush=True)
        assert window.returncode == 0 and "[  PASSED  ] 1 test." in said, said
