"""UDP multicast between real sockets over a snooping bridge. The truth is what the sockets themselves got."""
import os
import shutil
from pathlib import Path

import pytest

from tests.lab.netns.feed_lab import PORT, feed_lab, numbered
from tests.support.harness import SAMPLES, alarms, analyze, codes
from tests.support.host_records import records
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab
SMALL_BUFFER = 8192


@pytest.fixture(scope="module")
def running_lab():
    with feed_lab() as started:
        yield started


@pytest.fixture
def lab(running_lab):
    yield running_lab
    running_lab.reset()


def row(report, point):
    (found,) = (one for one in report["deliveries"] if (one["point"], one["place"]) == (point, "wire"))
    return found


def finding(report, code):
    (found,) = (one for one in report["findings"] if one["code"] == code)
    return found


def keep_as_sample(name, folder):
    if os.environ.get("MCSCOPE_WRITE_SAMPLES"):
        for capture in folder.glob("*.pcapng"):
            shutil.copy(capture, SAMPLES / name)


def test_identical_heartbeats_are_healthy(lab, tmp_path):
    group = lab.new_group()
    listeners = lab.h2.listen(group), lab.h3.listen(group)
    with lab.recording(tmp_path):
        lab.send(group, [b"heartbeat"] * 30 + numbered(range(20)) + [b"heartbeat"] * 30)
    report = analyze(tmp_path)
    assert (report["verdict"], codes(report)) == ("healthy", set())
    for point, listener in zip(("h2", "h3"), listeners):
        assert (row(report, point)["received"], row(report, point)["duplicated"]) == (listener.read(), 0) == (80, 0)
    keep_as_sample("healthy-udp-feed", tmp_path)


def test_loss_at_one_host_and_a_second_path_to_another(lab, tmp_path):
    group = lab.new_group()
    lab.drop(lab.h2, [*range(20, 27), 99])
    lab.bridge.duplicate(lab.h1.link, lab.h3.link)
    with lab.recording(tmp_path):
        lossy, doubled = lab.h2.listen(group), lab.h3.listen(group)
        lab.send(group, numbered(range(100)))
    report = analyze(tmp_path)
    assert codes(report) == {"fabric-loss", "fabric-duplicate"}
    assert row(report, "h2")["received"] == lossy.read() == 92
    assert row(report, "h2")["causes"] == {"fabric-loss": 8}
    assert (row(report, "h3")["received"], row(report, "h3")["duplicated"]) == (100, doubled.read() - 100) == (100, 100)


def test_a_late_join(lab, tmp_path):
    group = lab.new_group()
    with lab.recording(tmp_path):
        lab.h2.listen(group)
        lab.send(group, numbered(range(40)))
        late = lab.h3.listen(group)
        lab.send(group, numbered(range(40, 100)))
    report = analyze(tmp_path)
    assert (codes(report), alarms(report)) == ({"late-join"}, set())
    assert (finding(report, "late-join")["point"], finding(report, "late-join")["count"]) == ("h3", 40)
    assert (row(report, "h3")["received"], row(report, "h3")["not_member"]) == (late.read(), 40) == (60, 40)


def test_a_membership_expires_when_the_querier_falls_silent(lab, tmp_path):
    group = lab.new_group()
    with lab.recording(tmp_path, hosts=(lab.h1, lab.h2)):
        listener = lab.h2.listen(group)
        lab.send(group, numbered(range(30)), pause=0.05)
        lab.silence_querier()
        sent = 30
        while lab.h2.is_member(group) and sent < 1000:
            lab.send(group, numbered(range(sent, sent + 5)), pause=0.05)
            sent += 5
        lab.send(group, numbered(range(sent, sent + 20)), pause=0.025)
        sent += 20
    report = analyze(tmp_path)
    assert codes(report) == {"querier-absent"}
    assert row(report, "h2")["received"] == listener.read() <= sent - 20
    assert row(report, "h2")["causes"] == {"querier-absent": sent - listener.read()}
    keep_as_sample("querier-absent", tmp_path)


@pytest.mark.parametrize("group, bind, confidence", [("239.3.0.1", None, "proven"), ("ff15::301", "::", "likely")])
def test_one_of_two_sockets_overflows(lab, tmp_path, group, bind, confidence):
    slow, fast = lab.h2.listen(group, SMALL_BUFFER, bind), lab.h2.listen(group)
    lab.send(group, numbered(range(50)))  # drops from before the recording are not its findings
    before = slow.read()
    with lab.recording(tmp_path, hosts=(lab.h1, lab.h2)):
        lab.send(group, numbered(range(50, 150)))
    report = analyze(tmp_path)
    assert (report["verdict"], codes(report)) == ("faults", {"socket-drop"})
    assert row(report, "h2")["received"] == fast.read() - 50 == 100
    dropped = finding(report, "socket-drop")
    assert (dropped["point"], dropped["severity"], dropped["confidence"]) == ("h2", "error", confidence)
    assert dropped["count"] == 100 - (slow.read() - before) > 0
    assert dropped["mgid"] == row(report, "h2")["mgid"]
    assert f"{Path('/proc/self/comm').read_text().strip()} (pid {os.getpid()})" in dropped["summary"]
    if bind is None:
        keep_as_sample("socket-drop", tmp_path)


def test_an_overflowing_unicast_socket_is_no_finding(lab, tmp_path):
    group = lab.new_group()
    lab.h2.listen(group)
    unicast, sender = lab.h2.socket(), lab.h1.socket()
    unicast.bind(("", PORT + 1))
    with lab.recording(tmp_path, hosts=(lab.h1, lab.h2)):
        for payload in numbered(range(5000), size=1400):
            sender.sendto(payload, (lab.h2.address, PORT + 1))
        lab.send(group, numbered(range(20)))
    assert records(tmp_path / "h2.pcapng", "socket_drops", port=PORT + 1)
    assert codes(analyze(tmp_path)) == set()


def test_the_senders_netdev_drops(lab, tmp_path):
    group = lab.new_group()
    # A veth counts what its peer has no room for as tx_dropped, after a capture has seen it.
    lab.bridge.shell(f"ip link set {lab.h1.link} mtu 500", undo=f"ip link set {lab.h1.link} mtu 1500")
    listener = lab.h2.listen(group)
    with lab.recording(tmp_path, hosts=(lab.h1, lab.h2)):
        lab.send(group, numbered(range(20)) + numbered(range(20, 26), size=600) + numbered(range(26, 40)))
    report = analyze(tmp_path)
    assert codes(report) == {"sender-drop"}
    assert row(report, "h2")["causes"] == {"sender-drop": 40 - listener.read()} == {"sender-drop": 6}
    assert (finding(report, "sender-drop")["point"], finding(report, "sender-drop")["count"]) == ("h1", 6)
    keep_as_sample("sender-drop", tmp_path)


def test_one_file_of_a_ring_explains_its_own_faults(lab, tmp_path):
    group = lab.new_group()
    listener = lab.h2.listen(group, buffer=64 * 1024)
    sent = 0

    def feed(datagrams, size):
        nonlocal sent
        lab.send(group, numbered(range(sent, sent + datagrams), size), pause=0)
        sent += datagrams
        return listener.read()

    def files():
        return sorted(tmp_path.iterdir())

    def fill(number):
        """Sends a little more than one file holds, and waits for the next one's own copy of the host's state."""
        for _ in range(40):
            feed(20, size=1400)
        wait_until(lambda: len(files()) > number and records(files()[-1], "host_group", group=group), "a new file")

    with lab.recording(tmp_path, "--ring-files", 9, "--ring-size", "1M", hosts=[lab.h2]):
        fill(1)
        faulty = files()[1]
        lab.drop(lab.h2, range(sent + 5, sent + 12))
        received = feed(500, size=64)
        overflowed = sent - 7 - received
        wait_until(lambda: sum(one.rise for one in records(faulty, "socket_drops")) == overflowed, "a reading")
        fill(2)
    for path in files():
        report = analyze(path, "--sequence", "0:4")
        expected = {"upstream-loss": 7, "socket-drop": overflowed} if path == faulty else {}
        assert {one["code"]: one["count"] for one in report["findings"]} == expected
