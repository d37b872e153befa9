"""Sets mcscope's answers against what the programs counted."""
import json
from ipaddress import IPv6Address
from pathlib import Path
from typing import Any, Sequence

from tests.lab.soft_ib.packet import Packet
from tests.lab.soft_ib.recording import Count, Truth
from tests.support import pcap
from tests.support.harness import alarms, analyze, mcscope
from tests.support.host_records import ERF, frames

# The lab's feeds do stop, and on a slow machine the captures go on for long after that.
STOPPED = "feed-silent"
MOST_FOLLOWED = 12  # each costs an analysis


def inputs_in(folder: Path) -> list[Path]:
    """What mcscope itself wrote in a Recording."""
    return [part for part in (folder / "capture", folder / "run", folder / "snapshot") if any(part.iterdir())]


def mads_in(path: Path) -> list[bytes]:
    """Of a cable's recording or one of mcscope's, without mcscope's decoder."""
    records = [frame.data for frame in pcap.read(path)] if path.suffix == ".pcap" else frames(path, ERF)
    return [packet.payload for packet in (Packet(record[16:]) for record in records) if packet.qpn < 2]


def joins_in(path: Path) -> set[str]:
    """The MGIDs of the SA's Set requests."""
    return {str(IPv6Address(mad[56:72])) for mad in mads_in(path) if (mad[1], mad[3]) == (3, 2)}


def _rows(report: Any, truth: Truth, listener: Count) -> list[Any]:
    """A program's own rows, or else its host's: a socket gets all that its wire gets, unless it overflows."""
    rows = [row for row in report["deliveries"] if row["point"] == listener.point]
    own = [row for row in rows if row["pid"] == listener.pid and row["place"] in ("qp", "socket")]
    # A socket's row comes from counters that are read now and then, and may leave messages open.
    if any(row["place"] == "socket" and row["unknown"] for row in own):
        assert all(row["received"] <= listener.received <= row["received"] + row["unknown"] for row in own)
        own = []
    return own or [row for row in rows if row["place"] in ("wire", "mirror")]


def _states(inputs: Sequence[Path], truth: Truth, number: int, point: str) -> set[str]:
    shown = mcscope("why", "--json", "--group", truth.group, "--message", number + 1, *inputs).stdout
    [message] = json.loads(shown)["messages"]
    return {step["state"] for step in message["steps"] if step["point"] == point and step["stage"] in ("wire", "qp")}


def assert_same_messages(inputs: Sequence[Path], truth: Truth, listener: Count) -> None:
    """The counts are equal, so it is enough to follow the messages on both sides of each gap's edges."""
    missed = set(listener.missed or ())
    edges = [number for number in range(truth.sent)
             if {number - 1 in missed, number + 1 in missed} != {number in missed}]
    for number in edges[:MOST_FOLLOWED]:
        assert _states(inputs, truth, number, listener.point) == {"failed" if number in missed else "ok"}, number


def assert_agrees(inputs: Sequence[Path], truth: Truth) -> None:
    report = analyze("--group", truth.group, *inputs)
    assert alarms(report) - {*truth.allowed, STOPPED} == set(truth.codes), report["findings"]
    questions = [each["question"] for each in report["open_questions"]]
    outlasted = questions and all("the sender may have finished" in question for question in questions)
    assert report["verdict"] == ("faults" if alarms(report) else "inconclusive" if outlasted else "healthy"), questions
    if truth.sent == 0:
        return
    for listener in truth.listeners:
        rows = _rows(report, truth, listener)
        assert sum(row["received"] for row in rows) == listener.received, (listener, rows)
        assert sum(row["sent"] for row in rows) % truth.sent == 0 and rows, (truth.sent, rows)
        assert all(row["received"] + row["missing"] == row["sent"] and not row["duplicated"] for row in rows), rows
        # A socket's counter says how many it lost, and not which.
        if all(row["place"] != "socket" or not row["missing"] for row in rows):
            assert_same_messages(inputs, truth, listener)
