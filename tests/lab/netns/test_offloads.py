"""Real segmentation and receive offload, as the agent and tcpdump see them. The truth is what the sockets got."""
import os
import socket
import struct
from contextlib import contextmanager

import pytest

from tests.lab.netns.feed_lab import PORT, feed_lab, numbered
from tests.support import pcap
from tests.support.bridge import Tcpdump
from tests.support.harness import alarms, analyze, require
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab
UDP_SEGMENT = 103
UDP_GRO = 104
SIZE = 300
# Each send's segments; the very last is shorter.
SENDS = [3, 1, 5, 2, 1, 8] * 5
MESSAGES = sum(SENDS)


@pytest.fixture(scope="module")
def running_lab():
    require("ethtool", "tcpdump")
    with feed_lab() as started:
        # A link without the offload cuts h1's sends, as its adapter would, and h3's port joins them again.
        started.bridge.shell("ip link add br1 up type bridge mcast_snooping 0;"
                             "ip link add whole up master br1 type veth peer name cut; ip link set cut up master br0;"
                             f"ip link set {started.h1.link} master br1; ethtool -K whole tx-udp-segmentation off;"
                             f"ethtool -K {started.h3.link} tso off")
        started.h3.network.run("ethtool", "-K", "eth0", "gro", "on", "rx-udp-gro-forwarding", "on")
        started.h3.network.run("sh", "-c", "echo 2000000 > /sys/class/net/eth0/gro_flush_timeout")
        yield started


@pytest.fixture
def lab(running_lab):
    yield running_lab
    running_lab.reset()


@contextmanager
def recording(lab, folder, tool):
    if tool == "agent":
        with lab.recording(folder):
            yield
        return
    dumps = []
    try:
        for host in lab.hosts:
            dumps.append(Tcpdump(host.network, "eth0", folder / f"{host.name}.pcap", f"udp port {PORT}"))
        yield
    finally:
        for dump in dumps:
            dump.stop()


class Reader:
    """Counts a socket's messages, which UDP_GRO hands over several at a time."""

    def __init__(self, listener, gro):
        self.socket, self.messages = listener.socket, 0
        self.socket.setsockopt(socket.SOL_UDP, UDP_GRO, gro)

    def read(self):
        try:
            while True:
                self.messages += -(-len(self.socket.recv(65536, socket.MSG_DONTWAIT)) // SIZE)
        except BlockingIOError:
            return self.messages


def send_segmented(lab, group):
    sender = lab.h1.socket()
    payloads = numbered(range(MESSAGES), SIZE)
    payloads[-1] = payloads[-1][:100]
    # On one core, no datagram can overtake another.
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        for count in SENDS:
            segment_size = (socket.SOL_UDP, UDP_SEGMENT, struct.pack("H", SIZE))
            sender.sendmsg([b"".join(payloads[:count])], [segment_size], 0, (group, PORT))
            del payloads[:count]
    finally:
        os.sched_setaffinity(0, cores)


def received(report):
    return {row["point"]: (row["received"], row["missing"]) for row in report["deliveries"] if row["place"] == "wire"}


@pytest.mark.parametrize("tool", ["agent", "tcpdump"])
@pytest.mark.parametrize("lost", [[], [21, 24, 25, 40]], ids=["whole", "lossy"])
def test_segments_are_counted_as_the_sockets_got_them(lab, tmp_path, tool, lost):
    group = lab.new_group()
    plain, joining = Reader(lab.h2.listen(group), False), Reader(lab.h3.listen(group), True)
    if lost:
        lab.drop(lab.h2, lost)
    with recording(lab, tmp_path, tool):
        send_segmented(lab, group)
        wait_until(lambda: plain.read() == MESSAGES - len(lost) and joining.read() == MESSAGES, "the datagrams")
    if tool == "tcpdump":
        frames = {host.name: len(pcap.read(tmp_path / f"{host.name}.pcap")) for host in lab.hosts}
        assert frames["h1"] == len(SENDS) and frames["h2"] == plain.messages and frames["h3"] < MESSAGES
    report = analyze(tmp_path)
    assert received(report) == {"h1": (MESSAGES, 0), "h2": (plain.messages, len(lost)), "h3": (MESSAGES, 0)}
    assert alarms(report) == ({"fabric-loss"} if lost else set())
    # The kernel counts a joined datagram once, so its counters cannot vouch for a socket with UDP_GRO.
    questions = [each["question"] for each in report["open_questions"]]
    assert all(tool == "agent" and "h3" in question and "sockets" in question for question in questions)
    assert report["verdict"] == ("faults" if lost else "inconclusive" if questions else "healthy")
