"""IPoIB holds a sender's first datagrams until its join is answered, and then hands them to the interface again."""
import struct

import pytest

from tests.support import packets, pcap
from tests.support.harness import alarms, analyze
from tests.support.pcap import Frame

GROUPS = {4: "239.1.1.1", 6: "ff05::6:1"}
versions = pytest.mark.parametrize("version", [4, 6])


def datagram(version, number):
    """Without its Ethernet addresses. The payload holds nothing that looks like a sequence number."""
    data = packets.udp(GROUPS[version], 5000, struct.pack(">Q", number * 0x9e3779b97f4a7c15 % 2**64) * 8)[12:]
    return data if version == 6 else data[:6] + struct.pack(">H", number + 1) + data[8:]


def write(path, version, timed, outgoing=False):
    """As `tcpdump -i ib0` records it: in a cooked header, with InfiniBand's hardware type."""
    frames = []
    for time, number in sorted(timed):
        data = datagram(version, number)
        header = struct.pack(">HHH8x", 4 if outgoing else 2, 32, 20)
        frames.append(Frame(1_700_000_000 * 10**9 + round(time * 1e9), header + data))
    pcap.write(path, frames, link=113)


def report_of(folder, version, sent, received):
    write(folder / "sender.pcap", version, sent, outgoing=True)
    for name in ("a", "b"):
        write(folder / f"{name}.pcap", version, [(time + 1e-5, number) for time, number in received])
    report = analyze(folder)
    return report, {(row["sent"], row["received"], row["duplicated"])
                    for row in report["deliveries"] if row["point"] != "sender"}


def held(first, count, pending):
    """The send times of 200 messages, and of the repeats of `count` of them after a join that lasts for `pending`."""
    sent = [(number / 1000, number) for number in range(200)]
    again = [((first + pending - 0.5) / 1000 + number * 1e-6, number) for number in range(first, first + count)]
    return sent + again, sent[:first] + again + sent[first + pending:]


@versions
@pytest.mark.parametrize("first, count", [(0, 1), (0, 64), (90, 5)])
def test_held_datagrams_are_sent_once(tmp_path, version, first, count):
    report, rows = report_of(tmp_path, version, *held(first, count, count))
    assert (alarms(report), rows) == (set(), {(200, 200, 0)})


def test_a_program_that_repeats_itself_sends_again(tmp_path):
    sent, _ = held(0, 20, 20)
    report, rows = report_of(tmp_path, 6, sent, sent)
    assert (alarms(report), rows) == (set(), {(220, 220, 0)})


@versions
def test_what_did_not_fit_into_the_queue_is_the_senders_loss(tmp_path, version):
    report, rows = report_of(tmp_path, version, *held(0, 64, 100))
    assert rows == {(200, 164, 0)}
    assert [(found["code"], found["point"], found["count"], found["confidence"])
            for found in report["findings"] if found["severity"] != "info"] == [
        ("sender-drop", "sender", 36, "possible")]


@versions
def test_a_later_hole_is_not_the_joins(tmp_path, version):
    sent, received = held(0, 64, 64)
    report, _ = report_of(tmp_path, version, sent, [one for one in received if not 120 <= one[1] < 130])
    assert alarms(report) == {"fabric-loss"}
