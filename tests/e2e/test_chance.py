"""Captures so long that 16 bits of two messages agree by chance: a short digest, a sum or an IP ID."""
import random
import struct
from dataclasses import replace

import pytest

from tests.support import packets
from tests.support.harness import alarms, codes
from tests.support.pcap import Frame
from tests.support.plain_feeds import START, compare, counts, feed, in_order, noise

HEADER = b"the same start in every datagram"


def summed(frame):
    covered = frame.data[26:34] + b"\0\x11" + frame.data[38:40] + frame.data[34:]
    return frame.patched(40, packets._checksum(covered).replace(bytes(2), b"\xff\xff"))


def pseudo_header_sum(data):
    return int.from_bytes(data[26:34] + b"\0\x11" + data[38:40], "big") % 0xffff


def lossy(frames, share, seed):
    dice = random.Random(seed)
    return frames[:20] + [frame for frame in frames[20:-20] if dice.random() > share] + frames[-20:]


def assert_lost(report, point, got, sent):
    """A few may be in doubt, but nothing else may have happened."""
    row = counts(report, point)
    unknown = row.pop("unknown", 0)
    assert (row.pop("received"), row.pop("missing", 0) + unknown, row) == (got, sent - got, {})
    assert unknown <= (sent - got) / 20 and alarms(report) == {"fabric-loss"}


def long_and_short(count, long_in_ten, header):
    dice = random.Random(3)
    sizes = (500 if 0 < index < count - 1 and dice.randrange(10) < long_in_ten else 100 for index in range(count))
    return [header + dice.randbytes(size - len(header)) for size in sizes]


@pytest.mark.parametrize("header", [b"", HEADER], ids=["heads", "sums"])
@pytest.mark.parametrize("ip_ids", [False, True])
@pytest.mark.parametrize("long_in_ten", [3, 8])
def test_lost_long_datagrams_are_not_taken_for_joined_short_ones(tmp_path, header, ip_ids, long_in_ten):
    sent = feed(long_and_short(10_000, long_in_ten, header), 1e-4, ip_ids)
    short = [frame for frame in sent if len(frame.data) < 200]
    report = compare(tmp_path, sent, short)
    assert counts(report, "a") == {"received": 10_000}
    assert_lost(report, "b", len(short), 10_000)


@pytest.mark.parametrize("header", [b"", HEADER], ids=["heads", "sums"])
def test_nor_are_they_in_a_fast_stream(tmp_path, header):
    sent = feed(long_and_short(6000, 3, header), 1e-5, ip_ids=True)
    got = lossy(sent, 0.02, 1)
    report = compare(tmp_path, sent, got, "--address", "a=10.0.0.1")
    assert counts(report, "a") == {"received": 6000}
    assert_lost(report, "b", len(got), 6000)


@pytest.mark.parametrize("ip_ids", [False, True])
def test_one_joined_datagram_among_losses_is_split(tmp_path, ip_ids):
    payloads = noise(3000, 100)
    apart = feed(payloads, 1e-4, ip_ids)
    joined = replace(feed([b"".join(payloads[2005:2008])], 1)[0], time=apart[2005].time)
    sent = apart[:2005] + [joined.patched(18, apart[2005].data[18:20])] + apart[2008:]
    report = compare(tmp_path, sent, [frame for index, frame in enumerate(apart) if index % 10 != 1])
    assert counts(report, "a") == {"received": 3000} and counts(report, "b") == {"received": 2700, "missing": 300}


def joined_and_apart(count):
    """Segments so short that only their heads show which datagram they begin, and no IP IDs."""
    payloads = noise(count, 64)
    joined = feed([b"".join(payloads[index:index + 3]) for index in range(0, count, 3)], 1e-4)
    return joined, [replace(frame, time=joined[index // 3].time + index % 3 * 1000)
                    for index, frame in enumerate(feed(payloads, 0))]


def test_lost_first_segments_are_not_taken_for_copies(tmp_path):
    joined, apart = joined_and_apart(30_000)
    report = compare(tmp_path, joined, [frame for index, frame in enumerate(apart) if index % 90 != 30])
    assert counts(report, "a") == {"received": 30_000} and codes(report) == {"fabric-loss"}


def test_a_copy_of_a_joined_datagram_is_a_duplicate(tmp_path):
    joined, apart = joined_and_apart(3000)
    report = compare(tmp_path, apart, in_order(joined + [joined[200].later(2e-3)]))
    assert [(one["code"], one["point"]) for one in report["findings"]] == [("fabric-duplicate", "b")]


@pytest.mark.parametrize("header", [b"", HEADER], ids=["heads", "sums"])
def test_two_lossy_receivers_with_different_snap_lengths_have_only_losses(tmp_path, header):
    sent = [summed(frame) for frame in feed(noise(20_000, 200, header), 1e-4)]
    whole, cut = lossy(sent, 0.015, 1), lossy(sent, 0.02, 2)
    report = compare(tmp_path, whole, cut, snap=128)
    seen = len({frame.time for frame in whole + cut})
    assert_lost(report, "a", len(whole), seen)
    assert_lost(report, "b", len(cut), seen)


@pytest.mark.parametrize("late", [[1000], range(1000, 3000, 20)])
def test_stragglers_in_a_cut_capture_are_not_losses(tmp_path, late):
    sent = feed(noise(5000, 200), 1e-4)
    got = in_order(frame.later(0.1 * (index in late)) for index, frame in enumerate(sent))
    report = compare(tmp_path, sent, got, snap=128)
    assert counts(report, "a") == {"received": 5000}
    assert counts(report, "b") == {"received": 5000, "reordered": len(late)}


@pytest.mark.parametrize("first_join", [50, 2000])
@pytest.mark.parametrize("header", [b"", HEADER], ids=["heads", "sums"])
def test_receive_offload_that_joins_only_short_datagrams(tmp_path, header, first_join):
    dice = random.Random(5)
    payloads = [header + dice.randbytes((1200 if index % 10 == 9 else 200) - len(header)) for index in range(3000)]
    sent = [summed(frame) for frame in feed(payloads, 1e-4, ip_ids=True)]
    got = list(sent)
    for index in reversed(range(first_join, 2900, 100)):
        data = packets.udp("239.9.9.9", 5000, payloads[index] + payloads[index + 1])
        joined = Frame(sent[index].time, data).patched(18, sent[index].data[18:20])
        got[index:index + 2] = [joined.patched(40, struct.pack(">H", pseudo_header_sum(data)))]
    report = compare(tmp_path, sent, got, snap=128)
    assert report["verdict"] == "healthy" and counts(report, "a") == counts(report, "b") == {"received": 3000}


@pytest.mark.parametrize("first_join", [50, 2000])
def test_a_sender_that_seldom_joins_keeps_its_long_datagrams_beside_a_lossy_receiver(tmp_path, first_join):
    dice = random.Random(5)
    payloads = [dice.randbytes(1200 if index % 10 == 9 else 200) for index in range(5000)]
    apart = feed(payloads, 1e-4, ip_ids=True)
    sent = list(apart)
    for index in reversed(range(first_join, 4900, 200)):
        data = packets.udp("239.9.9.9", 5000, payloads[index] + payloads[index + 1])
        sent[index:index + 2] = [Frame(sent[index].time, data).patched(18, sent[index].data[18:20])]
    got = lossy(apart, 0.02, 1)
    report = compare(tmp_path, sent, got, "--address", "a=10.0.0.1")
    assert counts(report, "a") == {"received": 5000}
    assert_lost(report, "b", len(got), 5000)


def test_a_checksum_that_looks_unfinished_does_not_cost_the_others_their_use(tmp_path):
    sent = [summed(frame) for frame in feed(noise(3000, 200, HEADER * 4), 1e-4)]
    # Only the payload's last word changes, so that its checksum is the pseudo-header's sum.
    data = sent[900].data
    pseudo = pseudo_header_sum(data)
    word = (int.from_bytes(data[-2:], "big") + int.from_bytes(data[40:42], "big") - pseudo) % 0xffff
    sent[900] = summed(sent[900].patched(40, bytes(2)).patched(len(data) - 2, struct.pack(">H", word)))
    assert sent[900].data[40:42] == struct.pack(">H", pseudo)
    swapped = in_order([frame.later(2.5e-4 * (index == 2000)) for index, frame in enumerate(sent)])
    assert counts(compare(tmp_path, sent, swapped, snap=128), "b") == {"received": 3000, "reordered": 1}


def test_messages_that_only_their_lengths_tell_apart_are_not_called_lost(tmp_path):
    dice = random.Random(4)
    times = [START]
    for _ in range(5999):
        times.append(times[-1] + 1500 + int(dice.expovariate(1e-4)))
    sent = [Frame(time, packets.udp("239.9.9.9", 5000, HEADER * 4 + dice.randbytes(dice.randrange(30, 370))))
            for time in times]
    whole, cut = lossy(sent, 0.015, 1), lossy(sent, 0.02, 2)
    report = compare(tmp_path, whole, cut, snap=128)
    assert report["verdict"] != "healthy" and alarms(report) <= {"fabric-loss"}
    assert counts(report, "a").get("missing", 0) <= 6000 - len(whole)
    assert counts(report, "b").get("missing", 0) <= 6000 - len(cut)


def fragments_with_repeating_ids():
    sent = {}
    for index, whole in enumerate(feed(noise(300, 2992), 1e-3)):
        for piece, offset in enumerate(range(0, 3000, 1200)):
            frame = Frame(whole.time + piece * 1000, packets.ip("239.9.9.9", 17, whole.data[34:][offset:offset + 1200]))
            flags = offset // 8 | 0x2000 * (piece < 2)
            sent[index, piece] = frame.patched(18, struct.pack(">HH", 1 + index % 100, flags))
    return sent


@pytest.mark.parametrize("piece", [0, 1])
def test_a_late_copy_of_one_fragment_is_no_loss(tmp_path, piece):
    sent = fragments_with_repeating_ids()
    report = compare(tmp_path, sent.values(), in_order([*sent.values(), sent[250, piece].later(0.02)]))
    assert counts(report, "b") == {"received": 300} and report["verdict"] == "healthy"


@pytest.mark.parametrize("lost_before", [None, 1, 2])
def test_an_ip_id_that_comes_again_begins_another_datagram(tmp_path, lost_before):
    sent = fragments_with_repeating_ids()
    got = [frame for key, frame in sent.items() if key not in ((50, lost_before), (150, 1))]
    report = compare(tmp_path, sent.values(), got)
    lost = 1 if lost_before is None else 2
    assert counts(report, "b") == {"received": 300 - lost, "missing": lost} and alarms(report) == {"fragment-loss"}
