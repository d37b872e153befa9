"""Several hosts' captures that mergecap put on one interface are told from duplicates by their frames."""
import random
import struct
from dataclasses import replace
from pathlib import Path
from typing import Container

import pytest

from tests.e2e.test_points import LOSS, SECOND, run
from tests.support import packets, pcap
from tests.support.harness import alarms, analyze

GROUP = "239.1.1.1"
START = 1_790_000_000 * SECOND
MESSAGES = 120


def message(kind: str, number: int) -> bytes:
    if kind == "roce":
        return packets.roce(number)
    header = struct.pack(">BBHII", 0x80, 96, number, 160 * number, 7) if kind == "rtp" else b""
    return packets.udp(GROUP, 5000, header + random.Random(number).randbytes(100))


def feed(kind: str = "rtp", delay: int = 0, lost: Container[int] = ()) -> list[pcap.Frame]:
    """The sender's pauses are uneven, and each host stamps with a jitter of its own."""
    pauses, jitter = random.Random(1), random.Random(delay)
    times = [START + number * 10**6 + pauses.randrange(300_000) for number in range(MESSAGES)]
    return [pcap.Frame(time + delay + jitter.randrange(4000), message(kind, number))
            for number, time in enumerate(times) if number not in lost]


def merged(path: Path, *hosts: list[pcap.Frame], form: str = "pcap", append: bool = False) -> Path:
    files = [pcap.write(path.parent / ".hosts" / f"{number}.pcap", sorted(frames, key=lambda frame: frame.time))
             for number, frames in enumerate(hosts)]
    run("mergecap", "-F", form, *["-a"] * append, "-w", path, *files)
    return path


def assert_not_judged(report: dict, sign: str = "") -> None:
    assert (report["verdict"], alarms(report)) == ("inconclusive", set())
    assert "mergecap" in report["headline"] and sign in report["headline"]
    assert "mergecap -I none" in report["open_questions"][0]["settle"]


def with_mac(frame: bytes, source: int, destination: int | None = None) -> bytes:
    to = frame[:6] if destination is None else bytes([2, 0, 0, 0, 0, destination])
    return to + bytes([2, 0, 0, 0, 0, source]) + frame[12:]


def unicast(source: int, destination: int, hop_limit: int = 64) -> pcap.Frame:
    frame = pcap.Frame(START, with_mac(packets.udp(f"10.0.0.{destination}", 53, b"?"), source, destination))
    return frame.patched(22, bytes([hop_limit]))


def report_of(host: int, delay: int = 0) -> pcap.Frame:
    report = packets.ip(GROUP, 2, bytes([0x16, 0, 0xf9, 0xfc, 239, 1, 1, 1]))
    return pcap.Frame(START - SECOND + delay, with_mac(report, host))


def test_a_pcapng_file_says_that_mergecap_wrote_it(tmp_path: Path) -> None:
    run("mergecap", "-w", tmp_path / "x.pcapng", *sorted(LOSS.glob("*.pcap")))
    assert_not_judged(analyze(tmp_path / "x.pcapng"), "mergecap wrote it")


@pytest.mark.parametrize("kind", ["roce", "rtp", "plain"])
@pytest.mark.parametrize("offset", [50_000, 700_000, 30 * 10**6, 3600 * SECOND])
@pytest.mark.parametrize("loser", [0, 1])
def test_a_loss_at_one_host_is_neither_health_nor_another_fault(kind: str, offset: int, loser: int,
                                                                tmp_path: Path) -> None:
    hosts = [feed(kind, host * offset, range(40, 50) if host == loser else ()) for host in (0, 1)]
    assert_not_judged(analyze(merged(tmp_path / "x.pcap", *hosts)))


SIGNS = {
    "apart": lambda: [feed(), feed(delay=400_000)],
    "more copies": lambda: [feed(), feed(delay=20_000), feed(delay=40_000)],
    "some once": lambda: [feed(lost=range(9)), feed(delay=20_000, lost=range(110, MESSAGES))],
    "hop limits": lambda: [feed(), [frame.patched(22, b"\x3f") for frame in feed(delay=20_000)]],
    "unicast": lambda: [[*feed(), unicast(1, 9), unicast(9, 1, 60)], [*feed(delay=20_000), unicast(9, 2, 60)]],
    "joins": lambda: [[*feed(), report_of(1)], [*feed(delay=20_000), report_of(2)]],
    "view of the group's joins": lambda: [[*feed(), report_of(2, 20_000)], [*feed(delay=20_000), report_of(2)]],
}


@pytest.mark.parametrize("sign", SIGNS)
def test_each_sign_of_a_merge(sign: str, tmp_path: Path) -> None:
    assert_not_judged(analyze(merged(tmp_path / "x.pcap", *SIGNS[sign]())), sign)


def test_hosts_with_different_snap_lengths(tmp_path: Path) -> None:
    run("editcap", "-F", "nsecpcap", "-s", 96, pcap.write(tmp_path / "a", feed(delay=20_000)), tmp_path / "cut")
    run("mergecap", "-F", "pcap", "-w", tmp_path / "x.pcap", pcap.write(tmp_path / "b", feed()), tmp_path / "cut")
    assert_not_judged(analyze(tmp_path / "x.pcap"), "snap lengths")


@pytest.mark.parametrize("offset", [3 * 10**6, 500 * SECOND])
def test_a_merged_file_that_was_cut_into_parts(offset: int, tmp_path: Path) -> None:
    whole = merged(tmp_path / ".whole", feed(), feed(delay=offset, lost=[7]))
    run("editcap", "-F", "pcap", "-c", 90, whole, tmp_path / "x.pcap")
    assert_not_judged(analyze(tmp_path))


def test_a_short_capture_within_a_long_one(tmp_path: Path) -> None:
    assert_not_judged(analyze(merged(tmp_path / "x.pcap", feed(), feed(delay=10**6)[50:85])), "apart")
    report = analyze(merged(tmp_path / "y.pcap", feed(), feed(delay=20_000)[:20]))
    assert [one["confidence"] for one in report["findings"]] == ["possible"] and report["open_questions"]


def test_hosts_that_were_appended(tmp_path: Path) -> None:
    assert_not_judged(analyze(merged(tmp_path / "x.pcap", feed(), feed(delay=20_000, lost=[7]), append=True)))


def test_a_senders_outgoing_frames_do_not_fill_a_receivers_holes(tmp_path: Path) -> None:
    frames = [*(pcap.cooked2(frame, 2, outgoing=True) for frame in feed()),
              *(pcap.cooked2(frame, 2) for frame in feed(delay=20_000, lost=[7]))]
    assert_not_judged(analyze(pcap.write(tmp_path / "x.pcap", sorted(frames, key=lambda frame: frame.time), link=276)))


@pytest.mark.parametrize("offset, lost", [(20_000, [7]), (5 * 10**6, [])])
def test_merged_receivers_beside_the_senders_capture(offset: int, lost: list[int], tmp_path: Path) -> None:
    pcap.write(tmp_path / "sender.pcap", feed())
    merged(tmp_path / "x.pcap", feed(delay=30_000), feed(delay=30_000 + offset, lost=lost))
    assert_not_judged(analyze(tmp_path))


def copied(copies: int, *more: pcap.Frame, kind: str = "rtp") -> list[pcap.Frame]:
    frames = [replace(frame, time=frame.time + copy * 5000) for frame in feed(kind) for copy in range(copies)]
    return sorted([*frames, *more], key=lambda frame: frame.time)


@pytest.mark.parametrize("name", ["h2.pcap", "all.pcap", "merged.pcap"])
def test_a_file_that_cannot_tell_says_so_under_any_name(name: str, tmp_path: Path) -> None:
    own = [unicast(2, 9), unicast(9, 2, 60), unicast(1, 2), report_of(2), report_of(2, 10**8)]
    report = analyze(pcap.write(tmp_path / name, copied(2, *own)))
    assert [(one["code"], one["count"], one["confidence"]) for one in report["findings"]] == [
        ("fabric-duplicate", MESSAGES, "possible")]
    assert "merged" in report["headline"] and "mergecap" in report["open_questions"][0]["question"]


@pytest.mark.parametrize("copies", [2, 3])
def test_a_file_that_is_said_to_be_one_hosts_has_duplicates(copies: int, tmp_path: Path) -> None:
    report = analyze(pcap.write(tmp_path / "all.pcap", copied(copies)), "--address", "all=10.0.0.2")
    assert [(one["code"], one["confidence"]) for one in report["findings"]] == [("fabric-duplicate", "proven")]
    assert not report["open_questions"]


@pytest.mark.parametrize("frames", [copied(100, kind="roce"),
                                    sorted(feed() + feed(delay=20_000)[40:50], key=lambda frame: frame.time)],
                         ids=["a loop", "for a while"])
def test_other_duplicates_at_one_host_are_reported(frames: list[pcap.Frame], tmp_path: Path) -> None:
    assert alarms(analyze(pcap.write(tmp_path / "all.pcap", frames))) == {"fabric-duplicate"}


def test_a_few_duplicates_in_merged_parts_are_still_found(tmp_path: Path) -> None:
    frames = feed()
    first = [*frames[:60], replace(frames[59], time=frames[59].time + 900)]
    assert alarms(analyze(merged(tmp_path / "h2.pcapng", first, frames[60:], form="pcapng"))) == {"fabric-duplicate"}


def test_a_sender_that_starts_over_is_no_second_host(tmp_path: Path) -> None:
    pauses = random.Random(2)
    again = [replace(frame, time=frame.time + SECOND + pauses.randrange(300_000)) for frame in feed("roce")]
    assert alarms(analyze(pcap.write(tmp_path / "h2.pcap", feed("roce") + again))) == {"sender-restart"}


@pytest.mark.parametrize("hosts", [2, 3])
def test_dated_files_of_hosts_whose_clocks_differ_by_their_length(hosts: int, tmp_path: Path) -> None:
    for host in range(hosts):
        pcap.write(tmp_path / f"feed-20270115-08000{host}.pcap",
                   feed("roce", host * (MESSAGES + 1) * 10**6, range(40, 50) if host == 1 else ()))
    report = analyze(tmp_path)
    assert alarms(report) == {"fabric-loss"}
    assert [row["missing"] for row in report["deliveries"]] == [0, 10, 0][:hosts]
