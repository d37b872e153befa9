"""Feeds that number their messages: recognition, gaps, lines and timing."""
import json
import random
import re
import shutil
import struct
import subprocess
from dataclasses import replace

import pytest

from tests.support import pcap
from tests.support.feeds import (GROUP, START, frame, iex, merged, mold, paced, rtp, transport_stream, with_arista,
                                 with_metamako, without)
from tests.support.harness import ROOT, SHARED, alarms, analyze, mcscope, needs_shared, require
from tests.support.packets import roce
from tests.support.tshark import PLUGINS, unprivileged_tshark

B = "239.2.2.2"
MOLD = [mold(1 + 3 * n, 3) for n in range(60)]


@pytest.fixture
def run(tmp_path):
    def analyze_points(*arguments, **points):
        for old in tmp_path.glob("*.pcap"):
            old.unlink()
        return analyze(*(pcap.write(tmp_path / f"{name}.pcap", frames) for name, frames in points.items()), *arguments)
    return analyze_points


def counts(report):
    sums = {}
    for finding in report["findings"]:
        if finding["severity"] != "info":
            sums[finding["code"]] = sums.get(finding["code"], 0) + finding["count"]
    return sums


@needs_shared
def test_the_shared_cases_hold():
    subprocess.run([SHARED / "cases" / "check", "feeds"], cwd=ROOT, check=True)


def test_a_gap_is_told_in_the_feeds_own_numbers(run):
    report = run(a=without(paced(MOLD), 30, 31))
    assert counts(report) == {"upstream-loss": 6}
    assert "sequence numbers 91-96" in report["findings"][0]["evidence"][0]["note"]
    assert [(feed["mgid"], feed["group_port"], feed["protocol"]) for feed in report["feeds"]] == [
        ("::ffff:" + GROUP, 5000, "moldudp64")]


def test_a_heartbeat_before_the_first_data_shows_a_gap(run):
    assert counts(run(a=paced([mold(1, 0)] * 30 + MOLD[2:]))) == {"upstream-loss": 6}


def test_why_finds_a_number_inside_a_wide_gap(run, tmp_path):
    assert counts(run(a=paced(MOLD + [mold(9_000_181 + n, 1) for n in range(9)]))) == {"upstream-loss": 9_000_000}
    answer = mcscope("why", tmp_path / "a.pcap", "--message", 4_321_987).stdout
    assert "4321987" in answer and "upstream-loss" in answer


@pytest.mark.parametrize("held, sent", [(30, 60), (17, 62)], ids=["by message", "by packet"])
def test_a_capture_without_the_numbers_fills_a_gap_once(tmp_path, held, sent):
    require("editcap")
    payloads = [iex(1 + n, 1) for n in range(60)]
    payloads[40:40] = [iex(41, 0)] * 3
    frames = [each.patched(18, struct.pack(">H", n)) for n, each in enumerate(paced(payloads))]
    subprocess.run(["editcap", "-s", str(42 + held), pcap.write(tmp_path / "whole", without(frames, 30)),
                    tmp_path / "a.pcap"], check=True)
    report = analyze(tmp_path / "a.pcap", pcap.write(tmp_path / "b.pcap", without(frames, 10, 30)))
    assert counts(report) == {"fabric-loss": 1, "upstream-loss": 1}
    assert [row["sent"] for row in report["deliveries"]] == [sent, sent]


def test_a_new_session_is_no_fault_but_its_lost_start_is(run):
    second = [mold(1 + 3 * n, 3, b"SESSION002") for n in range(90)]
    assert run(a=paced(MOLD + second))["verdict"] == "healthy"
    assert counts(run(a=paced(MOLD + second[2:]))) == {"upstream-loss": 6}


def test_a_session_that_is_first_seen_far_from_its_start_is_a_question(run):
    report = run(a=paced(MOLD + [mold(1201 + 3 * n, 3, b"SESSION002") for n in range(90)]))
    assert (report["verdict"], alarms(report)) == ("inconclusive", set())


@pytest.mark.parametrize("skipped, verdict", [(0, "healthy"), (5, "inconclusive")])
def test_a_gap_where_the_sender_changes_its_port_is_a_question(run, skipped, verdict):
    frames = paced(mold(1 + n, 1) for n in range(200))
    report = run(a=frames[:100] + [each.patched(34, b"\x9c\x41") for each in frames[100 + skipped:]])
    assert (report["verdict"], alarms(report)) == (verdict, set())
    assert ("ends at number 100" in report["headline"]) == bool(skipped)


def test_a_text_among_a_feeds_packets_is_no_leap(run):
    payloads = [struct.pack(">III", 1 + n, 1_800_000_000, n) + bytes(20) for n in range(100)]
    payloads.insert(50, b"STATUS: all is well, and will be")
    assert alarms(run(a=[frame(n / 1000, payload, port=5001) for n, payload in enumerate(payloads)])) == set()


def test_a_session_that_begins_between_two_files_is_no_gap(tmp_path):
    first = pcap.write(tmp_path / "1.pcap", paced(MOLD))
    second = pcap.write(tmp_path / "2.pcap", paced([mold(9000 + n, 1, b"SESSION002") for n in range(40)], start=0.06))
    report = analyze(f"a={first}", f"a={second}")
    assert alarms(report) == set() and report["deliveries"][0]["sent"] == 220


def test_an_old_packet_opens_no_gap(run):
    assert "upstream-loss" not in counts(run(a=paced(MOLD[20:40] + [MOLD[10]] + MOLD[40:])))


def test_a_feed_in_rdma_payloads(run, tmp_path):
    frames = [pcap.Frame(START + n * 10**6, roce(n, payload=mold(1 + 4 * n, 4))) for n in range(50)]
    assert counts(run(a=without(frames, 7))) == {"upstream-loss": 4}
    assert mcscope("why", tmp_path / "a.pcap", "--psn", 9).stdout.startswith("PSN 9 ")


def test_a_feed_explains_the_psns_that_its_qp_skips_elsewhere(run):
    frames = [pcap.Frame(START + n * 10**6, roce(n, B) if n % 2 else roce(n, payload=mold(1 + 2 * n, 4)))
              for n in range(60)]
    assert run(a=frames, b=frames)["findings"] == []


@pytest.mark.parametrize("lost", [3, 3001, 40_000, 65_535, 65_537, 200_000])
def test_rtp_counts_an_outage_across_wraps(run, lost):
    numbers = [*range(65_500, 65_560), *range(65_560 + lost, 65_600 + lost)]
    assert counts(run(a=[frame(n / 1000, rtp(n)) for n in numbers])) == {"upstream-loss": lost}


def test_an_rtp_sender_that_starts_again_loses_nothing(run):
    assert run(a=paced([*map(rtp, range(50)), *(rtp(n, ssrc=8) for n in range(900, 950))]))["verdict"] == "healthy"


def test_rtp_captures_that_start_a_wrap_apart_agree(run):
    frames = [frame(n / 48_000, rtp(n, ticks=2)) for n in range(100_000)]
    assert counts(run(a=frames[:58_000], b=without(frames[40_000:], 500))) == {"fabric-loss": 1}


def test_two_sources_on_one_port_are_compared_by_content(run):
    frames = paced(rtp(n // 2 + 1000 * (n % 2), ssrc=n % 2) for n in range(80))
    assert counts(run(a=frames, b=without(frames, 33))) == {"fabric-loss": 1}


def test_datagrams_that_an_offload_merged_are_no_gap(run):
    packets = [rtp(n) for n in range(80)]
    report = run(a=paced(packets[:40] + [b"".join(packets[40:44])] + packets[44:]))
    assert alarms(report) == set() and report["deliveries"][0]["missing"] == 0


def test_mpegts_tells_loss_before_the_captures_from_loss_between_them(run):
    frames = without(paced(transport_stream(7 * n) for n in range(60)), 20)
    assert counts(run(a=frames)) == {"upstream-loss": 7}
    assert counts(run(a=frames, b=without(frames, 40))) == {"upstream-loss": 7, "fabric-loss": 1}
    assert counts(run(a=merged(frames, [frames[40].later(1e-5)]))) == {"upstream-loss": 7, "fabric-duplicate": 7}


def test_messages_outside_the_sequence_are_still_compared(run):
    payloads = MOLD[:]
    for at in (50, 30, 10):
        payloads.insert(at, b"note %d" % at)
    frames = paced(payloads)
    assert counts(run(a=frames, b=without(frames, 31))) == {"fabric-loss": 1}


def test_an_idle_feeds_heartbeats_are_compared(run):
    frames = [each.patched(18, struct.pack(">H", n)) for n, each in enumerate(paced([mold(5, 0)] * 40, pause=1))]
    assert counts(run(a=frames, b=without(frames, 20, 21))) == {"fabric-loss": 2}


def test_sequence_names_one_feed_or_switches_it_off(run):
    own = [b"hd" + struct.pack("<IB", 100 + 2 * n, 2) + bytes(9) for n in range(60)]
    frames = merged(without(paced(MOLD), 9), without(paced(own, B), 20))
    assert counts(run("--sequence", f"{B}:5000=2:4:le,count=6:1", a=frames)) == {"upstream-loss": 5}
    assert counts(run("--sequence", f"{B}:5001=2:4:le,count=6:1", a=frames)) == {"upstream-loss": 3}
    assert counts(run("--sequence", "none", "--sequence", f"{B}=2:4:le,count=6:1", a=frames)) == {"upstream-loss": 2}
    assert run("--sequence", "none", a=frames)["feeds"] == []


@pytest.mark.parametrize("option, value, cause", [
    ("--sequence", "rtpx", "neither a protocol"), ("--sequence", "0:9", "width of 1 to 8"),
    ("--sequence", "0:4,size=4:1", "count=OFFSET"), ("--sequence", "host=rtp", "is not GROUP"),
    ("--lines", GROUP, "is not A,B"), ("--lines", f"{GROUP},{B}", "no stream goes to")])
def test_a_bad_option_says_why(tmp_path, option, value, cause):
    assert cause in mcscope("analyze", pcap.write(tmp_path / "a.pcap", paced(MOLD)), option, value, status=2).stderr


@pytest.mark.parametrize("layout", [">I", "<I", ">H", "<Q"])
def test_a_plain_counter_is_offered_with_the_option_to_paste(run, layout):
    noise = random.Random(1)
    frames = paced(noise.randbytes(5) + struct.pack(layout, 900 + n) + noise.randbytes(9) for n in range(400))
    report = run(a=without(frames, 10, 350))
    assert report["verdict"] == "inconclusive" and report["feeds"] == []
    option = re.search(r"--sequence ([^\s\"]+)", json.dumps(report["open_questions"]))[1]
    assert counts(run("--sequence", option, a=without(frames, 10, 350))) == {"upstream-loss": 2}


def test_lines_say_what_each_lost_and_which_led(run):
    report = run(a=merged(without(paced(MOLD), 10, 20, 21), without(paced(MOLD, B, start=0.0002), 21, 22, 23, 40)))
    assert counts(report) == {"line-loss": 15, "upstream-loss": 3}
    line = report["feeds"][0]["other_line"]
    assert [line[key] for key in ("mgid", "lost_here_only", "lost_there_only", "lost_on_both", "lead_ns")] == [
        "::ffff:" + B, 6, 9, 3, 200_000]
    assert [row["causes"] for row in report["deliveries"]] == [
        {"line-loss": 6, "upstream-loss": 3}, {"line-loss": 9, "upstream-loss": 3}]


@pytest.mark.parametrize("lag", [0, 0.002])
def test_a_line_that_dies_has_lost_the_rest(run, lag):
    report = run(a=merged(paced(MOLD, pause=0.01), paced(MOLD[:30], B, pause=0.01, start=lag)))
    assert counts(report)["line-loss"] == 90


def test_lines_names_a_pair_whose_bytes_differ(run):
    other = [payload.replace(b"\0\x09A", b"\0\x09B") for payload in MOLD]
    frames = merged(without(paced(MOLD), 30), paced(other, B))
    assert counts(run(a=frames)) == {"upstream-loss": 3}
    assert counts(run("--lines", f"{GROUP},{B}", a=frames)) == {"line-loss": 3}


def bursty(lost_in_burst):
    """A packet each millisecond, and five times 20 packets within 40 microseconds."""
    times = sorted([n / 1000 for n in range(1000)] + [b / 5 + 0.1005 + n * 2e-6 for b in range(5) for n in range(21)])
    last = [times.index(b / 5 + 0.1005 + 20 * 2e-6) for b in range(5)]
    return without([frame(time, mold(1 + n, 1)) for n, time in enumerate(times)],
                   *(last if lost_in_burst else [index + 50 for index in last]))


def test_losses_that_follow_bursts_are_said_to(run, tmp_path):
    assert "burst" not in run(a=bursty(False))["findings"][0]["summary"]
    report = run(a=bursty(True))
    assert "follow bursts" in report["findings"][0]["summary"]
    (timing,) = report["timing"]
    bits = 8 * (len(mold(1, 1)) + 66)
    assert [loss["peak_100us"] for loss in timing["losses"]] == [20 * bits * 10_000] * 5
    assert [loss["peak_1ms"] for loss in timing["losses"]] == [21 * bits * 1000] * 5
    assert timing["usual_rate"] == pytest.approx(1105 * bits, rel=0.01)
    mcscope("analyze", tmp_path / "a.pcap", "--html", tmp_path / "page.html")
    assert "peak before loss" in (tmp_path / "page.html").read_text()


def test_delay_is_given_above_the_least(run, tmp_path):
    sent = paced([mold(1 + n, 1) for n in range(1000)])
    late = [each.later(7 + (400e-6 if n % 20 == 7 else 0)) for n, each in enumerate(sent)]
    (timing,) = run("--address", "a=10.0.0.1", a=sent, b=late)["timing"]
    assert timing["point"] == "b" and timing["delay"]["p90_ns"] < 5000
    assert timing["delay"]["p99_ns"] == pytest.approx(400_000, abs=5000)
    mcscope("analyze", tmp_path, "--address", "a=10.0.0.1", "--html", tmp_path / "page.html")
    assert "99th percentile" in (tmp_path / "page.html").read_text()


def test_one_capture_has_delay_from_the_time_in_the_header(run):
    def iperf(n):
        return struct.pack(">3I", n + 1, START // 10**9, n * 1000) + bytes(20)

    (timing,) = run(a=[frame(3 + n / 1000 + n % 10 * 1e-5, iperf(n), port=5001) for n in range(100)])["timing"]
    assert [timing["delay"][key] for key in ("p50_ns", "p90_ns", "max_ns")] == [40_000, 80_000, 90_000]


def test_a_taps_stamps_replace_the_captures(run):
    frames = [with_arista(replace(each, time=each.time // 10**7 * 10**7), each.time + 37 * 10**9)
              for each in bursty(True)]
    assert run(a=frames)["timing"][0]["losses"] == run(a=bursty(True))["timing"][0]["losses"]


@pytest.mark.parametrize("extension", [b"", b"\0\0\x07\x20"])
def test_a_metamako_port_is_a_point_even_when_it_falls_silent(run, extension):
    frames = paced(MOLD)
    report = run("--expect", f"{GROUP}=tap:port9", tap=merged(
        [with_metamako(each, 3, each.time, extension) for each in frames],
        [with_metamako(each, 9, each.time + 500, extension) for each in frames[:40]]))
    assert {row["point"]: row["received"] for row in report["deliveries"]} == {"tap:port3": 180, "tap:port9": 120}
    assert counts(report)["fabric-loss"] >= 57


@pytest.mark.skipif(not PLUGINS.is_dir() or not shutil.which("tshark"), reason="the plugin is not built")
@pytest.mark.parametrize("reading", [[], ["-2", "-o", "mcscope.read_ahead:0"]], ids=["ahead", "along"])
def test_wireshark_shows_numbers_and_gaps(tmp_path, reading):
    own = paced((struct.pack("<HI", 0, 500 + n) for n in range(60)), B, start=1)
    capture = pcap.write(tmp_path / "a.pcap", without(paced(MOLD), 30, 31) + without(own, 9))
    names = ["mcscope.feed", "mcscope.sequence", "mcscope.sequence.gap", "mcscope.sequence.gap_after"]
    with unprivileged_tshark() as tshark:
        rows = tshark.fields(capture, names, "-o", f"mcscope.sequence:{B}=2:4:le", *reading)
        refused = tshark.fields(capture, ["mcscope.failure"], "-o", "mcscope.sequence:2:9", *reading)
    assert rows[29] == ["moldudp64", "88", "", ""]
    assert [row for row in rows if row[2]] == [["moldudp64", "97", "6", "30"], ["custom", "510", "1", "67"]]
    assert "width of 1 to 8" in refused[0][0]


@pytest.mark.parametrize("window, first, end", [([], 0, 9000), (["--from", "+1.9995", "--to", "+6.9995"], 2000, 7000)])
def test_faults_are_counted_amid_long_stretches_in_order(run, window, first, end):
    frames = paced(mold(1 + 3 * n, 3) for n in range(9000))
    chosen = random.Random(1).sample(range(10, 8990, 20), 60)
    lost, doubled, late = chosen[:20], chosen[20:40], chosen[40:]
    for index in late:
        frames[index] = replace(frames[index], time=frames[index].time + 1_500_000)
    row, = run(*window, h=merged(without(frames, *lost), [frames[index] for index in doubled]))["deliveries"]
    assert [row[column] for column in ("sent", "missing", "duplicated", "reordered")] == [
        3 * sum(first <= index < end for index in indexes) for indexes in (range(9000), lost, doubled, late)]


def one_program(index, clocked):
    """Seven packets of one PID. Every fourth datagram starts with a PCR, at 90 ticks to a millisecond."""
    def packet(number):
        if clocked and number % 28 == 0:
            return struct.pack(">BHBBBIH172xI", 0x47, 256, 0x30 | number % 16, 7, 0x10, 45 * index, 0, number)
        return struct.pack(">BHB180xI", 0x47, 256, 0x10 | number % 16, number)
    return b"".join(map(packet, range(7 * index, 7 * index + 7)))


@pytest.mark.parametrize("clocked, fate, verdict", [
    (True, "lost", "inconclusive"), (False, "lost", "inconclusive"), (True, "held up", "healthy"),
    (True, "whole", "healthy"), (False, "whole", "healthy"), (False, "bursts", "healthy")])
def test_an_outage_that_leaves_the_continuity_counters_whole_is_not_healthy(run, clocked, fate, verdict):
    frames = paced(one_program(index, clocked) for index in range(400))
    if fate == "lost":
        frames = without(frames, *range(201, 217))
    elif fate == "held up":
        frames[201:] = [replace(each, time=each.time + 16 * 10**6) for each in frames[201:]]
    elif fate == "bursts":
        frames = [replace(each, time=START + index // 40 * 40 * 10**6 + index % 40 * 10**4)
                  for index, each in enumerate(frames)]
    report = run(h=frames)
    assert (report["verdict"], counts(report)) == (verdict, {})


@pytest.mark.parametrize("clocked", [True, False])
@pytest.mark.parametrize("starts", [[5], [201], [381], [101, 201, 301]])
def test_such_outages_show_anywhere_and_amid_jitter(run, clocked, starts):
    frames = paced(one_program(index, clocked) for index in range(400))
    frames[50:] = [each.later(0.003) for each in frames[50:]]
    assert run(h=frames)["verdict"] == "healthy"
    report = run(h=without(frames, *(start + index for start in starts for index in range(16))))
    assert (report["verdict"], counts(report)) == ("inconclusive", {})


@pytest.mark.parametrize("lost", [0, 2])
def test_continuity_counters_go_on_across_the_files_of_a_ring(tmp_path, lost):
    frames = paced(transport_stream(7 * n) for n in range(200))
    pcap.write(tmp_path / "h_00001_20270115080000.pcap", frames[:100])
    pcap.write(tmp_path / "h_00002_20270115080001.pcap", frames[100 + lost:])
    assert counts(analyze(tmp_path)) == ({"upstream-loss": 7 * lost} if lost else {})


def test_a_restart_is_seen_although_its_first_packet_fills_an_old_gap(run):
    first, second = without(paced(MOLD), 1), paced(MOLD[1:], start=1)
    assert "sender-restart" in counts(run(h=first + second)) and "fabric-duplicate" not in counts(run(h=first + second))


def test_a_part_that_lacks_frames_of_another_is_another_point(tmp_path):
    pcap.write(tmp_path / "rx-part1.pcap", paced(MOLD))
    pcap.write(tmp_path / "rx-part2.pcap", without(paced(MOLD), 20, 30))
    assert counts(analyze(tmp_path)) == {"fabric-loss": 6}


def spead(heap, part):
    items = {1: heap, 2: 300, 3: 100 * part, 4: 100}
    return struct.pack(">4BxxH4Q100x", 0x53, 4, 2, 6, 4, *(1 << 63 | key << 48 | value for key, value in items.items()))


@pytest.mark.parametrize("lost, words", [([91, 92], "2 packets of heap 620 "), ([90, 91, 92], "3 packets of heap 620 "),
                                         (range(92, 97), "5 packets of heaps 620-628 ")])
def test_lost_spead_packets_name_their_heaps(run, lost, words):
    frames = paced(spead(heap, part) for heap in range(500, 700, 4) for part in range(3))
    report = run(h=without(frames, *lost))
    assert counts(report) == {"upstream-loss": len(lost)}
    assert words in json.dumps(report["findings"][0])


@pytest.mark.parametrize("late, messages", [(2, 5), (30, 100)], ids=["near the start", "a full packet"])
def test_a_late_packet_of_many_messages_is_no_restart(run, late, messages):
    frames = paced((mold(1 + messages * n, messages) for n in range(60)), pause=0.05)
    frames[late] = frames[late].later(0.06)
    assert counts(run(h=merged(frames))) == {"reordered": messages}


def test_lines_pair_although_one_ends_before_the_other_begins(run):
    first, second = paced(MOLD, pause=1e-5), paced(MOLD, B, pause=1e-5, start=0.002)
    assert counts(run(h=merged(without(first, 20), second))) == {"line-loss": 3}


def test_a_reset_from_a_high_number_is_no_wrap(run):
    numbers = [*range(2**32 - 10**6, 2**32 - 10**6 + 30), *range(1, 30)]
    frames = paced(struct.pack("<IQ5H", number, START + index, 10, 0, 46, 1, 9) for index, number in enumerate(numbers))
    report = run(h=frames)
    assert (report["verdict"], report["feeds"][0]["protocol"]) == ("healthy", "mdp3")


def test_a_wrong_checksum_in_a_feed_that_also_sends_outside_its_sequence(run):
    def summed(each):
        covered = each.data[26:34] + b"\0\x11" + each.data[38:40] + each.data[34:] + bytes(len(each.data) % 2)
        return each.patched(40, struct.pack(">H", 0xffff - int.from_bytes(covered, "big") % 0xffff))
    sound = [summed(each) for each in paced([*MOLD[:30], b"status 1", *MOLD[30:]])]
    damaged = [*sound[:40], sound[40].patched(len(sound[40].data) - 1, b"\xff"), *sound[41:]]
    report = run(a=sound, b=damaged)
    assert counts(report) == {"corrupt-packet": 3}
    assert [(row["sent"], row["received"]) for row in report["deliveries"]] == [(180, 180), (180, 177), (1, 1), (1, 1)]
