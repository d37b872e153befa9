"""Real agents while a link goes down or one of them is killed. The truth is what the sockets got."""
import os
import shutil

import pytest

from tests.lab.netns.feed_lab import PORT, feed_lab, numbered
from tests.support.harness import SAMPLES, alarms, analyze
from tests.support.recordings import entries, packets_in
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def running_lab():
    with feed_lab() as started:
        yield started


@pytest.fixture
def lab(running_lab):
    yield running_lab
    running_lab.reset()


def keep_as_sample(folder, code):
    """MCSCOPE_RECORD=1 renews the samples."""
    if os.environ.get("MCSCOPE_RECORD"):
        shutil.copytree(folder, SAMPLES / code, dirs_exist_ok=True)


def wire_rows(report):
    return {row["point"]: (row["received"], row["missing"], row["unknown"])
            for row in report["deliveries"] if row["place"] == "wire"}


@pytest.mark.parametrize("noticed", [True, False], ids=["long", "while the agent does not look"])
def test_a_link_that_flaps_is_the_cause(lab, noticed, tmp_path):
    group = lab.new_group()
    victim, _ = (host.listen(group) for host in (lab.h2, lab.h3))
    agents = [host.capture(tmp_path) for host in lab.hosts]
    sender = lab.h1.socket()

    def send(numbers):
        for payload in numbered(numbers):
            sender.sendto(payload, (group, PORT))

    send(range(30))
    wait_until(lambda: victim.read() == 30, "the first messages")
    if not noticed:
        agents[1].pause()
    lab.bridge.shell(f"ip link set {lab.h2.link} down")
    send(range(30, 50))
    if noticed:
        wait_until(lambda: entries(agents[1].path, "drops"), "the agent to notice")
    lab.bridge.shell(f"ip link set {lab.h2.link} up")
    wait_until(lambda: lab.h2.is_member(group) and "state UP" in lab.h2.network.run("ip", "link", "show", "eth0"),
               "the link and the membership to come back")
    agents[1].resume()
    send(range(50, 80))
    wait_until(lambda: victim.read() == 60, "the last messages")
    lab.send(group, [])
    for agent in agents:
        agent.stop()

    report = analyze(tmp_path)
    assert wire_rows(report) == {"h1": (80, 0, 0), "h2": (60, 20, 0), "h3": (80, 0, 0)}
    assert report["verdict"] == "faults" and alarms(report) == {"link-down"}
    finding, = (each for each in report["findings"] if each["code"] == "link-down")
    assert (finding["point"], finding["count"]) == ("h2", 20)
    if noticed:
        keep_as_sample(tmp_path, "link-down")


def test_a_killed_agent_is_never_healthy(lab, tmp_path):
    group = lab.new_group()
    for host in (lab.h2, lab.h3):
        host.listen(group)
    agents = [host.capture(tmp_path) for host in lab.hosts]
    lab.send(group, numbered(range(30)))
    wait_until(lambda: any(numbered([29])[0] in frame for frame in packets_in(agents[2].path)), "h3's file to fill")
    agents[2].process.kill()
    agents[2].process.wait()
    lab.send(group, numbered(range(30, 50)))
    for agent in agents[:2]:
        agent.stop()

    report = analyze(tmp_path)
    assert wire_rows(report) == {"h1": (50, 0, 0), "h2": (50, 0, 0), "h3": (30, 0, 20)}
    assert report["verdict"] == "inconclusive" and alarms(report) == {"capture-missing"}
    assert all(agent.path.stat().st_mode & 0o077 == 0 for agent in agents)
    keep_as_sample(tmp_path, "capture-missing")
