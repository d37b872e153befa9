"""A feed that stops or pauses, where something else has happened in the same capture."""
import random

import pytest

from tests.support import pcap
from tests.support.feeds import GROUP, frame, merged, mold, rtp
from tests.support.harness import alarms, analyze

EXPECT = ["--expect", f"{GROUP}=h2,h3"]
OTHER = "239.2.2.2"
SECOND_SESSION = b"SESSION002"


def ticks(start, end):
    """Ten a second."""
    return range(round(start * 10), round(end * 10))


def numbered(start, end, first=None, session=b"SESSION001"):
    first = round(start * 10) + 1 if first is None else first
    return [frame(tick / 10, mold(first + index, 1, session)) for index, tick in enumerate(ticks(start, end))]


def heartbeats(start, end, number):
    return [frame(second, mold(number, 0)) for second in range(start, end)]


def plain(start, end, group=GROUP):
    return [frame(tick / 10, random.Random(tick).randbytes(40), group) for tick in ticks(start, end)]


def from_another_port(frames):
    return [each.patched(34, b"\xc3\x51") for each in frames]


@pytest.fixture
def run(tmp_path):
    """Another feed shows that each capture went on for two minutes."""
    def analyze_points(h2, *arguments, h3=None, until=120):
        for name, frames in ("h2", h2), ("h3", h2 if h3 is None else h3):
            pcap.write(tmp_path / f"{name}.pcap", merged(frames, plain(0, until, OTHER)))
        report = analyze(tmp_path, *arguments)
        return report["verdict"], alarms(report), " ".join(one["question"] for one in report["open_questions"])
    return analyze_points


HEALTHY = "healthy", set(), ""
SILENT = "faults", {"feed-silent"}, ""


@pytest.mark.parametrize("until, result", [(72, SILENT), (64, HEALTHY)])
def test_a_lull_that_heartbeats_filled_does_not_excuse_their_end(run, until, result):
    frames = numbered(0, 1) + heartbeats(1, 61, 11) + numbered(61, 62, first=11)
    assert run(frames, *EXPECT, until=until) == result


@pytest.mark.parametrize("until, result", [(160, SILENT), (130, HEALTHY)])
def test_one_long_stall_does_not_excuse_a_death(run, until, result):
    assert run(numbered(0, 10) + numbered(110, 120, first=101), *EXPECT, until=until) == result


@pytest.mark.parametrize("count", [2, 3, 6])
def test_a_slow_feed_has_not_died_between_its_messages(run, count):
    frames = [frame(60 * index, mold(1 + index, 1)) for index in range(count)]
    assert run(frames, *EXPECT, until=60 * count - 1)[1] == set()


@pytest.mark.parametrize("feed", [numbered, plain])
@pytest.mark.parametrize("lived, window, result", [
    ((0, 30), ["--from", "+60"], SILENT), ((0, 30), ["--from", "+29.85"], SILENT), ((0, 30), ["--to", "+30"], HEALTHY),
    ((110, 120), ["--to", "+100"], SILENT), ((110, 120), ["--from", "+110"], HEALTHY)])
def test_a_window_does_not_hide_that_an_expected_feed_is_absent(run, feed, lived, window, result):
    assert run(feed(*lived), *EXPECT, *window) == result


def test_a_feed_that_nobody_expects_may_be_absent_from_the_window(run):
    assert run(plain(0, 30), "--from", "+60") == HEALTHY


@pytest.mark.parametrize("frames, window, pause", [
    (plain(0, 30) + from_another_port(plain(90, 120)), [], "60.1 s"),
    (numbered(0, 30) + numbered(90, 120, 1, SECOND_SESSION), [], "60.1 s"),
    ([frame(tick / 10, rtp(tick, 7 + tick // 900, 4800)) for tick in [*ticks(0, 30), *ticks(90, 120)]], [], "60.1 s"),
    (plain(0, 40) + from_another_port(plain(40, 50) + plain(110, 120)), [], "60.1 s"),
    (numbered(60, 120), [], "60 s"),
    (plain(0, 30) + plain(90, 120), ["--from", "+40", "--to", "+80"], "40 s"),
    (plain(0, 30) + plain(90, 120), ["--to", "+80"], "50.1 s")],
    ids=["new port", "new session", "new SSRC", "after a restart", "first minute", "whole window", "window's end"])
def test_a_pause_that_no_numbers_vouch_for_is_a_question(run, frames, window, pause):
    verdict, raised, questions = run(frames, *EXPECT, *window)
    assert (verdict, raised) == ("inconclusive", set())
    assert f"h2 should get {GROUP}:5000 all the time, and nothing of it came for {pause}" in questions


@pytest.mark.parametrize("frames, window", [
    (plain(0, 30) + from_another_port(plain(31, 120)), []),
    (merged(plain(0, 120), from_another_port([frame(1, b"hello"), frame(100, b"goodbye")])), []),
    (numbered(0, 30) + heartbeats(30, 90, 301) + numbered(90, 120, 1, SECOND_SESSION), []),
    (numbered(0, 30) + numbered(90, 120, first=301), []),
    (numbered(0, 30) + numbered(90, 120, first=301), ["--from", "+40"]),
    (numbered(0, 30) + from_another_port(numbered(90, 120, first=301)), []),
    (numbered(60, 120, first=1), [])],
    ids=["quick restart", "stray sender", "heartbeats", "next number", "next number in a window",
         "next number on a new port", "first number"])
def test_a_pause_in_which_nothing_can_have_been_lost_is_none(run, frames, window):
    assert run(frames, *EXPECT, *window) == HEALTHY


def test_a_receivers_own_datagram_to_the_group_vouches_for_no_pause(run):
    own = from_another_port([frame(1, b"hello")])[0].patched(29, b"\2")
    verdict, _, questions = run(merged(plain(0, 30), [own], plain(90, 120)), *EXPECT, "--address", "h2=10.0.0.2")
    assert verdict == "inconclusive" and "nothing of it came for 60.1 s" in questions


@pytest.mark.parametrize("early, late", [("h2", "h3"), ("h3", "h2")])
def test_the_pause_is_that_of_the_point_which_waited_longest(tmp_path, early, late):
    pcap.write(tmp_path / f"{early}.pcap", [frame(0, b"unicast", "10.0.0.9"), *plain(60, 120)])
    pcap.write(tmp_path / f"{late}.pcap", plain(60, 120))
    assert [one["question"] for one in analyze(tmp_path, *EXPECT)["open_questions"]] == [
        f"{early} should get {GROUP}:5000 all the time, and nothing of it came for 60 s"]


@pytest.mark.parametrize("copies", [1, 5])
@pytest.mark.parametrize("until, result", [(104, HEALTHY), (120, SILENT)])
def test_slow_heartbeats_have_stopped_only_after_a_few_are_overdue(run, copies, until, result):
    beats = [frame(second + copy / 1000, mold(11, 0)) for second in range(5, 101, 5) for copy in range(copies)]
    assert run(numbered(0, 1) + beats + numbered(100.1, 100.2, first=11), *EXPECT, until=until) == result
    busy_first = [frame(index / 1000, mold(1 + index, 1)) for index in range(1000)]
    then_idle = [frame(second, mold(1001, 0)) for second in range(5, 101, 5)]
    assert run(busy_first + then_idle, *EXPECT, until=until)[:2] == result[:2]


def test_a_sender_that_never_sends_heartbeats_may_pause_as_it_did_before(run):
    bursts = [frame(60 * minute + index / 1000, mold(1 + 200 * minute + index, 1))
              for minute in range(3) for index in range(200)]
    assert run(bursts, until=170) == HEALTHY


@pytest.mark.parametrize("until", [110, 120])
def test_a_receiver_that_gets_nothing_after_a_restart_on_a_new_port_is_a_question(run, until):
    first, second = plain(0, 60), from_another_port(plain(61, 120))
    verdict, raised, questions = run(first, h3=first + second, until=until)
    assert (verdict, raised) == ("inconclusive", set()) and "none of the 590 messages" in questions
    assert run(first + second) == HEALTHY


@pytest.mark.parametrize("ends, verdict", [
    ((6, 6, 10, 10), "inconclusive"), ((6, 7, 10, 10), "healthy"), ((6, 10, 10, 10), "healthy"),
    ((9.5, 9.5, 10, 10), "healthy"), ((3, 3, 4, 4), "healthy")])
def test_files_that_end_at_one_message_while_others_go_on_may_be_a_dead_switch(tmp_path, ends, verdict):
    for host, end in enumerate(ends):
        pcap.write(tmp_path / f"h{host}.pcap", plain(0, end))
    assert analyze(tmp_path)["verdict"] == verdict


@pytest.mark.parametrize("end, told", [(6, True), (9.5, False)])
def test_healthy_names_a_point_that_was_judged_for_only_a_part(tmp_path, end, told):
    pcap.write(tmp_path / "h1.pcap", plain(0, 10))
    pcap.write(tmp_path / "h2.pcap", plain(0, end))
    report = analyze(tmp_path)
    assert report["verdict"] == "healthy"
    assert ("; over a tenth of the messages are unknown at h2" in report["headline"]) == told
