"""`healthy` says how far the evidence reaches, and needs silences and edges to be explained."""
import subprocess

import pytest

from tests.support import pcap
from tests.support.harness import MCSCOPE, ROOT, SAMPLES, SHARED, alarms, analyze, mcscope, needs_shared
from tests.support.packets import GROUP, roce, udp

START = 1_800_000_000 * 10**9
EXPECT = ["--expect", f"{GROUP}=h2"]


def write(path, numbers, watched_until=None):
    """A message every 10 ms. Unicast shows that the capture went on."""
    frames = [(psn * 10**7, roce(psn)) for psn in numbers]
    frames += [(round(watched_until * 10**9), udp("10.0.0.9", 22, b"unicast"))] if watched_until else []
    pcap.write(path, [pcap.Frame(START + time, frame) for time, frame in frames])


def test_healthy_says_what_was_not_checked():
    report = analyze(SAMPLES / "healthy")
    assert report["verdict"] == "healthy"
    assert "on the wire at" in report["headline"] and "the programs were not observed" in report["headline"]
    checked = {(entry["stage"], entry["checked"]) for entry in report["coverage"]}
    assert {("wire", True), ("qp", False)} <= checked and ("qp", True) not in checked


@pytest.mark.parametrize("received, arguments, verdict", [
    (97, EXPECT, "healthy"), (60, EXPECT, "inconclusive"), (5, EXPECT, "inconclusive"),
    (60, [], "healthy"), (5, [], "inconclusive")])
def test_a_file_that_just_ends_is_excused_only_as_far_as_stopping_explains(tmp_path, received, arguments, verdict):
    write(tmp_path / "h1.pcap", range(100))
    write(tmp_path / "h2.pcap", range(received))
    assert analyze(tmp_path, *arguments)["verdict"] == verdict


@pytest.mark.parametrize("watched_until, arguments, raised", [
    (30, EXPECT, {"feed-silent"}), (2, EXPECT, set()), (30, [], set()), (30, [*EXPECT, "--to", "+2"], set())])
def test_a_wanted_feed_that_stops_is_silent(tmp_path, watched_until, arguments, raised):
    for name in ("h1", "h2"):
        write(tmp_path / f"{name}.pcap", range(100), watched_until)
    report = analyze(tmp_path, *arguments)
    assert (alarms(report), report["verdict"]) == (raised, "faults" if raised else "healthy")
    assert [row["missing"] for row in report["deliveries"]] == [0, 0]


def test_an_expected_group_that_brings_nothing_is_silent(tmp_path):
    for name in ("h1", "h2"):
        write(tmp_path / f"{name}.pcap", range(100))
    (finding,) = analyze(tmp_path, "--expect", "239.9.9.9=h2")["findings"]
    assert (finding["code"], finding["point"], finding["mgid"]) == ("feed-silent", "h2", "::ffff:239.9.9.9")


def test_an_empty_file_is_total_loss_only_where_the_group_is_expected(tmp_path):
    write(tmp_path / "h0.pcap", range(100))
    write(tmp_path / "h1.pcap", range(100))
    write(tmp_path / "h2.pcap", [])
    assert analyze(tmp_path)["verdict"] == "inconclusive"
    assert [(one["code"], one["count"]) for one in analyze(tmp_path, *EXPECT)["findings"]] == [("fabric-loss", 100)]


def test_a_stray_last_frame_does_not_show_that_the_capture_was_stopped(tmp_path):
    write(tmp_path / "h1.pcap", range(1000))
    write(tmp_path / "h2.pcap", range(100), watched_until=0.995)
    assert analyze(tmp_path, *EXPECT)["verdict"] == "inconclusive"


@pytest.mark.parametrize("numbers, verdict", [
    ([*range(100), *range(6000, 6100)], "inconclusive"), (range(200), "healthy")])
def test_a_long_pause_in_an_expected_feed_is_a_question(tmp_path, numbers, verdict):
    for name in ("h1", "h2"):
        frames = [pcap.Frame(START + number * 10**7, roce(psn)) for psn, number in enumerate(numbers)]
        pcap.write(tmp_path / f"{name}.pcap", frames)
    assert analyze(tmp_path, *EXPECT)["verdict"] == verdict


@pytest.mark.parametrize("senders, verdict", [((1, 2), "healthy"), ((1,), "inconclusive")])
def test_a_receiver_that_lacks_one_of_two_senders_is_a_question(tmp_path, senders, verdict):
    for name, heard in (("h1", (1, 2)), ("h2", senders)):
        pcap.write(tmp_path / f"{name}.pcap", [
            pcap.Frame(START + psn * 10**7 + sender, roce(psn)).patched(29, bytes([sender])).with_right_icrc()
            for psn in range(100) for sender in heard if sender == 1 or 20 < psn < 80])
    assert analyze(tmp_path)["verdict"] == verdict


@needs_shared
def test_everyday_captures():
    if MCSCOPE != ROOT / "build" / "bin" / "mcscope":
        pytest.skip("the cases' script runs the default build")
    done = subprocess.run([SHARED / "cases" / "check", "everyday"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_no_stage_is_both_checked_and_not_checked_at_a_point():
    report = analyze(SAMPLES / "cases" / "lossy-link")
    assert [one["checked"] for one in report["coverage"] if one["stage"] == "join"] == [True]


def test_a_stage_that_was_checked_for_some_streams_says_so(tmp_path):
    write(tmp_path / "h1.pcap", range(100))
    pcap.write(tmp_path / "h2.pcap", [pcap.Frame(START + psn * 10**7, frame) for psn in range(100)
                                      for frame in (roce(psn), udp("239.7.7.7", 5000, bytes([psn]) * 9))])
    assert "the rest of wire at h2" in " ".join(mcscope("analyze", tmp_path).stdout.split())


def test_a_silent_feed_raises_no_question_besides(tmp_path):
    pcap.write(tmp_path / "h2.pcap", [pcap.Frame(START + n * 10**9, udp("10.0.0.9", 22, b"unicast")) for n in range(5)])
    report = analyze(tmp_path, *EXPECT, "--group", GROUP)
    assert (alarms(report), report["open_questions"]) == ({"feed-silent"}, [])


@pytest.mark.parametrize("number, told", [(1035, "of 80, in no capture, due about"), (1001, " bytes, at ")])
def test_why_gives_no_length_for_a_message_that_nobody_saw(number, told):
    assert told in mcscope("why", SAMPLES / "upstream-loss", "--message", number).stdout
