"""Which packets are one message, at sizes and in shapes that the random scenes of tests/unit/everyday leave out."""
import json
import struct
import subprocess
from dataclasses import replace

import pytest

from tests.support.harness import ROOT, SAMPLES, SHARED, alarms, analyze, codes, needs_shared, require
from tests.support.plain_feeds import compare, counts, feed, in_order, noise


@pytest.mark.parametrize("ip_ids", [False, True])
def test_a_copy_is_recognised_tens_of_thousands_of_messages_later(tmp_path, ip_ids):
    sent = feed(noise(45_000), 1e-4, ip_ids)
    report = compare(tmp_path, sent, in_order(sent + [frame.later(3) for frame in sent[5000:5400:40]]))
    assert counts(report, "a") == {"received": 45_000}
    assert counts(report, "b") == {"received": 45_000, "duplicated": 10}


def test_a_queue_may_hold_tens_of_thousands_of_messages(tmp_path):
    sent = feed(noise(60_000), 1e-4)
    held = sent[:5000] + [frame.later(max(0, 2.5 - index * 0.8e-4)) for index, frame in enumerate(sent[5000:])]
    report = compare(tmp_path, sent, held[:20_000] + held[20_003:])
    assert counts(report, "a") == {"received": 60_000} and counts(report, "b") == {"received": 59_997, "missing": 3}
    assert codes(report) == {"fabric-loss", "delayed"}


@pytest.mark.parametrize("spacing", [2e-5, 1.25e-4, 0.01])
def test_a_hole_among_identical_datagrams_is_loss_and_a_pause_is_not(tmp_path, spacing):
    sent = feed([b"the same every time, and no IP ID"] * 400, spacing)
    report = compare(tmp_path, sent, sent[:200] + sent[205:], "--same-clock")
    assert counts(report, "b") == {"received": 395, "missing": 5}
    paused = [replace(frame, time=sent[205].time - 500 * (205 - index)) for index, frame in enumerate(sent[:205])]
    report = compare(tmp_path, sent, sent[:200] + paused[200:] + sent[205:], "--same-clock")
    assert counts(report, "b") == {"received": 400} and not alarms(report)


def test_two_receivers_of_identical_datagrams_each_have_their_own_loss(tmp_path):
    sent = feed([b"the same every time, and no IP ID"] * 120, 1e-3)
    report = compare(tmp_path, sent[:50] + sent[57:], sent[:81] + sent[84:])
    assert counts(report, "a") == {"received": 113, "missing": 7}
    assert counts(report, "b") == {"received": 117, "missing": 3}


def with_heartbeats(count):
    return [b"heartbeat" * 3 if index % 3 == 0 else payload for index, payload in enumerate(noise(count))]


@pytest.mark.parametrize("late, early", [(6, 4), (3, 9), (7, 1)])
def test_heartbeats_that_only_one_capture_was_running_for_are_no_fault(tmp_path, late, early):
    sent = feed(with_heartbeats(100), 1e-3)
    report = compare(tmp_path, sent[:-early], sent[late:])
    assert report["verdict"] == "healthy"
    assert counts(report, "a") == {"received": 100 - early, "unknown": early}
    assert counts(report, "b") == {"received": 100 - late, "unknown": late}


def test_a_doubled_heartbeat_does_not_make_up_for_a_lost_one(tmp_path):
    sent = feed(with_heartbeats(100), 1e-3)
    report = compare(tmp_path, sent, sent[:50] + [sent[57], sent[57].later(9e-6)] + sent[58:])
    assert counts(report, "b") == {"received": 93, "missing": 7, "duplicated": 1}


@pytest.mark.parametrize("victim, other", ["ab", "ba"])
def test_a_datagram_is_out_of_order_where_it_came_late(tmp_path, victim, other):
    sent = feed(noise(100), 1e-3)
    logs = {other: sent, victim: in_order(sent[:40] + [sent[40].later(2.5e-3)] + sent[41:])}
    report = compare(tmp_path, logs["a"], logs["b"])
    assert counts(report, victim) == {"received": 100, "reordered": 1} and counts(report, other) == {"received": 100}


def test_a_queue_that_stands_until_the_end_is_no_step_of_the_clock(tmp_path):
    sent = feed(noise(100), 0.2)
    held = [frame.later(min(2, max(0, index - 40) / 2)) for index, frame in enumerate(sent)]
    report = compare(tmp_path, sent, held, "--address", "a=10.0.0.1")
    assert report["verdict"] == "healthy" and codes(report) == {"delayed"}


def test_a_lone_datagram_that_looks_like_a_pgm_request_is_still_a_message(tmp_path):
    payloads = noise(30, 100)
    payloads[15] = bytes.fromhex("7df91eb604c3452e0a9a424c683e97be612469e8b43fb6c707354b822e82002d4f12568975d9fd93"
                                 "2c2f53ded30327999c517319d0383298fd3c").ljust(100)
    sent = [frame.patched(34, struct.pack(">H", 30000 + index)) for index, frame in enumerate(feed(payloads, 1e-3))]
    compare(tmp_path, sent, sent)
    require("editcap")
    subprocess.run(["editcap", "-s", "96", "b.pcap", "cut.pcap"], cwd=tmp_path, check=True)
    assert counts(analyze(tmp_path / "a.pcap", tmp_path / "cut.pcap"), "cut") == {"received": 30}


def test_a_feed_that_sends_everything_twice_has_losses_and_no_duplicates(tmp_path):
    payloads = noise(100)
    sent = feed([payloads[index + back] for index in range(3, 100) for back in (0, -3)], 0.01)
    report = compare(tmp_path, sent, sent[:101] + sent[102:])
    assert counts(report, "a") == {"received": 194} and counts(report, "b") == {"received": 193, "missing": 1}


def test_long_datagrams_that_do_not_fit_a_link_are_lost_and_not_segmented(tmp_path):
    payloads = [b"x" * (1200 if index % 10 == 5 else 400) for index in range(200)]
    sent = feed(payloads, 0.001, ip_ids=True)
    report = compare(tmp_path, sent, [frame for frame in sent if len(frame.data) < 1000])
    assert counts(report, "b") == {"received": 180, "missing": 20}


def test_a_segment_that_gro_joined_to_an_earlier_send_is_known_by_its_ip_id():
    """tcpdump's files of the offload lab. At h3, message 24 bears the stamp of the three before it."""
    report = analyze(ROOT / "tests/e2e/data/gro")
    assert [(row["received"], row["missing"]) for row in report["deliveries"]] == [(100, 0), (96, 4), (100, 0)]
    assert (alarms(report), report["open_questions"]) == ({"fabric-loss"}, [])


def test_duplicates_within_one_microsecond_stamp_are_the_networks(tmp_path):
    sent = [replace(frame, time=frame.time // 1000 * 1000) for frame in feed(noise(100), 0.001, ip_ids=True)]
    assert counts(compare(tmp_path, sent, in_order(sent + sent[10:90:8])), "b") == {"received": 100, "duplicated": 10}
    report = compare(tmp_path, sent, in_order(sent + sent))
    assert counts(report, "b") == {"received": 100} and codes(report) == {"capture-duplicate"}


def test_cuts_that_overlap_by_a_minute_are_no_step_of_the_clock(tmp_path):
    sent = feed(noise(200), 1)
    report = compare(tmp_path, sent, sent[:150] + sent[80:])
    assert counts(report, "b") == {"received": 200} and report["verdict"] == "healthy"
    assert [(finding["code"], finding["count"]) for finding in report["findings"]] == [("capture-duplicate", 70)]


def test_a_few_sockets_with_streams_of_their_own_stay_apart(tmp_path):
    one_port = feed(noise(200), 0.001)
    sent = [frame.patched(34, struct.pack(">H", 4000 + index % 4)) for index, frame in enumerate(one_port)]
    assert {row["sender"]["port"] for row in compare(tmp_path, sent, sent)["deliveries"]} == {4000, 4001, 4002, 4003}


def test_a_queue_is_no_offset_of_the_clock_and_is_reported_as_a_delay():
    report = analyze(SAMPLES / "delayed")
    assert all(abs(point["clock_offset_ns"]) < 10**6 for point in report["points"])
    assert [(finding["code"], finding["point"]) for finding in report["findings"]] == [("delayed", "h3")]


@pytest.mark.parametrize("offset", [0, 1234.5])
def test_what_is_still_queued_when_the_captures_end_is_not_lost(tmp_path, offset):
    sent = feed(noise(100), 0.1)
    held = [frame.later(offset + min(2, max(0, index - 20) * 0.2)) for index, frame in enumerate(sent)]
    report = compare(tmp_path, sent, held[:80], "--expect", "239.9.9.9=b")
    assert counts(report, "b") == {"received": 80, "unknown": 20} and not alarms(report)


@needs_shared
@pytest.mark.parametrize("name", [
    "any-cooked-v1", "ip-id-rewritten", "late-duplicates", "merged-appended", "merged-twice", "mixed-snaplen",
    "mixed-snaplen-loss", "port-per-datagram", "quick-restart", "same-prefix-hole", "sender-gso", "queueing",
    "queueing-heartbeats"])
def test_shared_case(name):
    case = SHARED / "cases" / "everyday" / name
    expected = json.loads((case / "expect.json").read_text())
    report = analyze(case / "in", *expected.get("arguments", []))
    wanted = set(expected.get("codes", []))
    assert report["verdict"] in expected["verdict"] and alarms(report) <= wanted <= codes(report)
    for code, count in expected.get("counts", {}).items():
        assert sum(finding["count"] for finding in report["findings"] if finding["code"] == code) == count
    for row in expected.get("rows", []):
        (found,) = [each for each in report["deliveries"] if each["point"] == row["point"]]
        assert {key: found[key] for key in row} == row
